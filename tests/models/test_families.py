"""What is particular to one family. tests/engine/test_parity.py covers what they share."""

import dataclasses
import json
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

import sakiko_jax as sj
from sakiko_jax.interventions import in_head
from sakiko_jax.models import mixture
from sakiko_jax.models.families import describe
from sakiko_jax.models.spec import Experts
from tests import oracle

TOKENS = list(range(3, 40))
BATCHING = sj.Batching(block=32)


def assert_same_logits(folder, reference):
    expected = reference(torch.tensor([TOKENS])).logits[0]
    logits = jax.jit(sj.forward)(sj.load(folder), np.array(TOKENS))
    np.testing.assert_allclose(logits, expected, atol=1e-3)


def test_the_text_stack_of_a_multimodal_gemma(tmp_path):
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.Gemma3Config(
        text_config=oracle.tiny_config("gemma3_text"),
        vision_config=vision | {"num_hidden_layers": 1, "image_size": 8, "patch_size": 4},
        mm_tokens_per_image=4,
    )
    reference = oracle.randomised(transformers.Gemma3ForConditionalGeneration(config))
    reference.save_pretrained(tmp_path)
    assert_same_logits(tmp_path, reference)


_VISION = {"hidden_size": 8, "intermediate_size": 8}
WRAPPERS = {
    "ministral3": ("mistral3", _VISION | {"num_hidden_layers": 1, "num_attention_heads": 1}),
    "qwen3_5_text": ("qwen3_5", _VISION | {"depth": 1, "num_heads": 1, "out_hidden_size": 32}),
    "qwen3_5_moe_text": ("qwen3_5_moe", _VISION | {"depth": 1, "num_heads": 1}),
    "gemma4_unified_text": ("gemma4_unified", {"mm_embed_dim": 8, "output_proj_dims": 8}),
}


@pytest.mark.parametrize("family", WRAPPERS)
def test_the_text_stack_of_other_multimodal_models(tmp_path, family):
    kind, vision = WRAPPERS[family]
    text = oracle.tiny_config(family)
    config = transformers.AutoConfig.for_model(kind, text_config=text, vision_config=vision)
    reference = oracle.randomised(transformers.AutoModelForImageTextToText.from_config(config))
    reference.save_pretrained(tmp_path)
    assert_same_logits(tmp_path, reference)


def test_experts_stored_in_one_tensor(tiny, tmp_path):
    reference = tiny("qwen3_5_moe_text")[1]
    reference.save_pretrained(tmp_path, save_original_format=False)
    assert any(
        "gate_up_proj" in n for n in safetensors.numpy.load_file(tmp_path / "model.safetensors")
    )
    assert_same_logits(tmp_path, reference)


@pytest.mark.parametrize(
    ("family", "dropped", "older"),
    [
        (
            "lfm2",
            ["layer_types", "intermediate_size", "tie_word_embeddings", "rope_parameters"],
            {"block_ff_dim": 48, "tie_embedding": True, "rope_theta": 1e6, "conv_dim_out": 32}
            | {"block_use_xavier_init": True, "block_out_init_scale": 1.0, "use_pos_enc": True},
        ),
        (
            "nemotron_h",
            ["layers_block_type", "time_step_limit"],
            {"hybrid_override_pattern": "M*-ME", "time_step_limit": [0.0, np.inf]},
        ),
        (
            "qwen3_5_text",
            [],
            {"attn_output_gate": True, "mlp_only_layers": [], "mtp_num_hidden_layers": 1}
            | {"full_attention_interval": 4, "mamba_ssm_dtype": "float32"},
        ),
    ],
)
def test_the_keys_of_published_configs_give_the_same_spec(tiny, family, dropped, older):
    new = json.loads(Path(tiny(family)[0].folder, "config.json").read_text())
    assert describe({k: v for k, v in new.items() if k not in dropped} | older) == describe(new)


def test_olmo_3s_older_scaling_is_of_its_global_layers_alone():
    scaling = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64}
    old = oracle.tiny_config("olmo3").to_diff_dict()
    del old["rope_parameters"]
    old |= {"rope_theta": 5e5, "rope_scaling": scaling}
    assert describe(old) == describe(transformers.Olmo3Config.from_dict(dict(old)).to_diff_dict())


def test_gemma_3s_older_keys_give_the_same_spec():
    new = oracle.tiny_config("gemma3_text").to_diff_dict()
    old = {k: v for k, v in new.items() if k not in ("rope_parameters", "layer_types")} | {
        "rope_theta": 900.0,
        "rope_scaling": {"rope_type": "linear", "factor": 4.0},
        "rope_local_base_freq": 50.0,
        "sliding_window_pattern": 2,
    }
    assert describe(old) == describe(new)


def test_mxfp4_weights_mean_what_transformers_unpacks(tmp_path):
    reference, rng = oracle.tiny_model("gpt_oss"), np.random.default_rng(0)
    tensors = {name: value.numpy() for name, value in reference.state_dict().items()}
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, inputs, outputs = tensors.pop(name).shape
        blocks = rng.integers(256, size=(experts, outputs, inputs // 32, 16), dtype=np.uint8)
        scales = rng.integers(121, 125, size=blocks.shape[:-1], dtype=np.uint8)
        tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        unpacked = convert_moe_packed_tensors(torch.tensor(blocks), torch.tensor(scales))
        reference.get_parameter(name).copy_(unpacked)
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    config = reference.config.to_diff_dict() | {"quantization_config": {"quant_method": "mxfp4"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert_same_logits(tmp_path, reference)


def test_yarn_with_its_defaults(tiny, tmp_path):
    folder = shutil.copytree(tiny("qwen3")[0].folder, tmp_path / "copy")
    config = json.loads((folder / "config.json").read_text())
    config["rope_parameters"] |= {
        "rope_type": "yarn",
        "factor": 2.0,
        "original_max_position_embeddings": 256,
    }
    (folder / "config.json").write_text(json.dumps(config))
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder)
    assert_same_logits(folder, reference.requires_grad_(False))


@jax.jit
def tagged(chosen):
    """Expert e turns token t into 100 e + t."""
    tokens = jnp.arange(len(chosen), dtype=float)[:, None]
    return mixture.dispatch(Experts(4, 2, True), lambda e, x: 100 * e + x, tokens, chosen)[..., 0]


@given(st.lists(st.permutations(range(4)), min_size=21, max_size=21))
def test_no_routing_drops_a_token(orders):
    chosen = np.array(orders)[:, :2]
    np.testing.assert_array_equal(tagged(chosen), 100 * chosen + np.arange(21)[:, None])


def test_experts_cost_what_the_chosen_ones_cost():
    rows = []

    def expert(_, x):
        jax.debug.callback(lambda: rows.append(len(x)))
        return x

    chosen = np.random.default_rng(0).integers(32, size=(256, 2))
    mixture.dispatch(Experts(32, 2, True), expert, jnp.ones((256, 1)), jnp.asarray(chosen))
    jax.effects_barrier()
    assert chosen.size <= sum(rows) <= 1.5 * chosen.size


def test_an_edit_can_be_gated_on_experts(tiny):
    (model, reference), routing = tiny("mixtral"), []
    direction, rows = np.ones(oracle.WIDTH), ([TOKENS], [[[5], [6, 7]]])
    change = oracle.change_for("add", direction, 2.0)

    def gated(h):
        return torch.where(
            torch.isin(routing[-1], torch.tensor([0, 3])).any(-1)[:, None], change(h), h
        )

    router = reference.model.layers[1].mlp.gate
    with (
        router.register_forward_hook(lambda _, __, out: routing.append(out[-1])),
        oracle.hooked(reference, "mlp_out", 1, gated),
    ):
        expected = oracle.score(reference, *rows)
    with oracle.hooked(reference, "mlp_out", 1, change):
        assert np.abs(expected - oracle.score(reference, *rows)).max() > 1e-2
    edit = sj.Edit("add", "mlp_out", 1, direction, 2.0, experts=(0, 3))
    np.testing.assert_allclose(sj.score(model, *rows, edit, batching=BATCHING), expected, atol=1e-4)
    for changes, message in (
        ({"experts": (5,)}, "has 5 experts"),
        ({"site": "attn_out"}, "Routing"),
    ):
        with pytest.raises(sj.InputError, match=message):
            sj.score(model, *rows, dataclasses.replace(edit, **changes))


def test_a_single_head(tiny):
    (model, reference), rows = tiny("qwen3"), ([TOKENS], [[[5], [6, 7]]])
    v, point = np.linspace(-1, 1, 16), ("attn_heads", 1)

    def third_head(h):
        clamped = oracle.change_for("clamp", v, 9.0)(h[..., 32:48])
        return torch.cat([h[..., :32], clamped, h[..., 48:]], dim=-1)

    with oracle.hooked(reference, *point, third_head):
        expected = oracle.score(reference, *rows)
    edit = sj.Edit("clamp", *point, in_head(v, 2, heads=4), 9.0)
    np.testing.assert_allclose(sj.score(model, *rows, edit, batching=BATCHING), expected, atol=1e-4)
    seen = sj.capture(model, rows[0], [point], batching=BATCHING)[point]
    np.testing.assert_allclose(seen[0], oracle.capture(reference, TOKENS, *point)[-1], atol=1e-4)
    pull = sj.gradient(model, *rows, [1, -1], *point, batching=BATCHING)[0]
    expected = oracle.gradient(reference, TOKENS, rows[1][0], [1, -1], *point, width=64)
    np.testing.assert_allclose(pull, expected, atol=1e-4)
