"""FP8 checkpoints mean what PyTorch makes of their bytes, and other quantisations are named."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

import sakiko_jax as sj
from sakiko_jax.models.families import describe
from tests import oracle

ROWS = [list(range(3, 20))], [[[5], [6, 7]]]
SMALL = {"batching": sj.Batching(block=8)}


def compressed(kind, bits):
    groups = {"group_0": {"weights": {"type": kind, "num_bits": bits}}}
    return {"quant_method": "compressed-tensors", "config_groups": groups}


def save_in_fp8(reference, folder, settings, ending, block):
    """Rounds the model's projections too, to what the files hold."""
    reference.config.save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text()) | {"quantization_config": settings}
    (folder / "config.json").write_text(json.dumps(config))
    tensors = {name: x.clone() for name, x in reference.state_dict().items()}
    for name, weight in reference.named_parameters():
        if not name.endswith("proj.weight"):
            continue
        rows, columns = (size or whole for size, whole in zip(block, weight.shape, strict=True))
        tops = torch.nn.functional.max_pool2d(weight.abs()[None], (rows, columns), ceil_mode=True)
        scales = tops[0] / 448
        each = torch.kron(scales, torch.ones(rows, columns))[: len(weight), : weight.shape[1]]
        tensors[name] = (weight / each).to(torch.float8_e4m3fn)
        tensors[name + ending] = scales if any(block) else scales[0, 0]
        if not any(block):
            tensors[name.replace("weight", "activation_scale")] = torch.ones(())
        weight.copy_(tensors[name].float() * each)
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})


@pytest.mark.parametrize(
    ("settings", "ending", "block"),
    [
        ({"quant_method": "fp8", "weight_block_size": [12, 20]}, "_scale_inv", (12, 20)),
        ({"quant_method": "fp8", "weight_block_size": None}, "_scale_inv", (0, 0)),
        ({"quant_method": "modelopt", "quant_algo": "FP8"}, "_scale", (0, 0)),
        (compressed("float", 8), "_scale", (1, 0)),
    ],
)
def test_scales_of_blocks_rows_and_whole_tensors(tmp_path, settings, ending, block):
    reference = oracle.tiny_model("llama")
    save_in_fp8(reference, tmp_path, settings, ending, block)
    ours = sj.score(sj.load(tmp_path), *ROWS, **SMALL)
    np.testing.assert_allclose(ours, oracle.score(reference, *ROWS), atol=1e-4)


def test_transformers_dequantises_the_same(tmp_path):
    settings = {"quant_method": "fp8", "weight_block_size": [8, 16]}
    save_in_fp8(oracle.tiny_model("llama"), tmp_path, settings, "_scale_inv", (8, 16))
    reference = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path,
        dtype=torch.float32,
        quantization_config=transformers.FineGrainedFP8Config(dequantize=True),
    )
    ours = sj.score(sj.load(tmp_path), *ROWS, **SMALL)
    np.testing.assert_allclose(ours, oracle.score(reference, *ROWS), atol=1e-4)


def test_fp8_without_its_scales_is_refused(tmp_path):
    save_in_fp8(oracle.tiny_model("llama"), tmp_path, {"quant_method": "fp8"}, "_other", (0, 0))
    with pytest.raises(
        sj.InputError, match="is quantised to F8_E4M3, and only FP8 with its scales"
    ):
        sj.load(tmp_path)


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"quant_method": "awq", "bits": 4}, "awq"),
        ({"quant_method": "bitsandbytes"}, "bitsandbytes"),
        ({"quant_method": "mxfp4"}, "mxfp4"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, r"modelopt \(NVFP4\)"),
        (compressed("int", 8), r"compressed-tensors \(int8\)"),
        ({"bits": 4, "group_size": 64}, "an unnamed method"),
    ],
)
def test_any_other_quantisation_is_refused_by_name(settings, name):
    config = oracle.tiny_config("llama").to_diff_dict() | {"quantization_config": settings}
    with pytest.raises(sj.InputError, match=f"with {name} are not.*Load the checkpoint that"):
        describe(config)
