"""Finding a model, reading its config and tensors, and refusing what is not supported."""

import dataclasses
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

import sakiko_jax as sj
from sakiko_jax.models.families import FAMILIES, common, describe
from sakiko_jax.models.loading import find, revision_of
from tests import oracle, planted

LLAMA = {
    "model_type": "llama",
    "vocab_size": 9,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 64,
}
SCALING = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 16,
}


def test_every_family_has_a_tiny_model_to_be_checked_against():
    assert FAMILIES.keys() == {oracle.tiny_config(name).model_type for name in oracle.TINY}


def test_both_spellings_of_rope_give_one_spec():
    old = describe(LLAMA | {"rope_theta": 500, "rope_scaling": SCALING})[0]
    new = describe(LLAMA | {"rope_parameters": SCALING | {"rope_theta": 500}})[0]
    assert old == new != describe(LLAMA | {"rope_theta": 500})[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "mamba"}, "model type 'mamba'"),
        ({"attention_chunk_size": 4}, "unknown config keys attention_chunk_size"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "RoPE type 'dynamic'"),
        ({"rope_parameters": {"rope_theta": 1, "mscale": 2}}, "mscale"),
        ({"hidden_act": "relu"}, "hidden_act='relu'"),
        ({"hidden_size": None}, "'hidden_size' is missing"),
        ({"model_type": "granitemoehybrid", "layer_types": ["attention", "conv"]}, "type conv"),
        ({"model_type": "nemotron_h", "moe_latent_size": 4}, "moe_latent_size=4"),
        ({"sliding_window": 8}, "unknown config keys sliding_window"),
        ({"is_causal": False}, "unknown config keys is_causal"),
        ({"add_cross_attention": True}, "unknown config keys add_cross_attention"),
    ],
)
def test_what_is_unsupported_is_refused_by_name(changes, message):
    with pytest.raises(sj.InputError, match=message):
        describe(LLAMA | changes)


@pytest.mark.parametrize(
    "extra",
    [
        {"sliding_window": None, "mask_token_id": 5, "vision_start_token_id": 7},
        {"gradient_checkpointing": True, "hidden_dropout_prob": 0.1, "z_loss_coef": 1e-4},
        {"max_length": 20, "temperature": 0.6, "top_k": 50, "num_beams": 1, "do_sample": True},
        {"use_flash_attention_2": True, "mergekit_version": "0.1", "pruned_heads": {}},
    ],
)
def test_a_key_that_cannot_change_the_forward_pass_is_let_through(extra):
    assert describe(LLAMA | extra) == describe(LLAMA)


@pytest.fixture
def folder(tmp_path):
    planted.save_model(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.pop("lm_head.weight"), "lm_head.weight is missing"),
        (
            lambda t: t.update({"model.layers.0.mlp.up_proj.bias": np.ones(3)}),
            "no use.*up_proj.bias",
        ),
        (lambda t: t.update({"model.norm.weight": np.ones(3)}), r"norm.weight has shape \(3,\)"),
    ],
)
def test_every_tensor_is_accounted_for(folder, change, message):
    before = revision_of(find(folder))
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    change(tensors)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    assert revision_of(find(folder)) != before
    with pytest.raises(sj.InputError, match=message):
        sj.load(folder)


@pytest.mark.parametrize("read", [sj.load, lambda folder: revision_of(find(folder))])
@pytest.mark.parametrize(
    ("pattern", "keep", "message"),
    [
        ("model-00002-*", None, "has no model-00002-"),
        ("model-00002-*", -9, "model-00002-.* is not a whole safetensors file"),
        ("model-00002-*", 0, "model-00002-.* is not a whole safetensors file: it has 0 bytes"),
        ("*.index.json", -9, r"index\.json is not a whole index"),
    ],
)
def test_a_cut_or_missing_shard_is_named(tiny, tmp_path, read, pattern, keep, message):
    copy = shutil.copytree(tiny("llama")[0].folder, tmp_path / "copy")
    (path,) = copy.glob(pattern)
    path.unlink() if keep is None else path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(sj.InputError, match=message):
        read(copy)


def test_a_wrong_folder_or_dtype_is_named(folder):
    with pytest.raises(sj.InputError, match="is not a folder"):
        sj.load(folder / "nowhere")
    with pytest.raises(sj.InputError, match="Unknown dtype 'int8'"):
        sj.load(folder, "int8")


@pytest.mark.parametrize(
    ("family", "feature"),
    [
        ("qwen2", {"window": None}),
        ("llama", {"rope": None}),
        ("qwen3", {"qk_norm": False}),
        ("gemma2", {"attention_cap": None}),
    ],
)
def test_parity_would_notice_a_feature_switched_off(tiny, family, feature):
    model, reference = tiny(family)
    blocks = tuple(common.replace(block, **feature) for block in model.spec.blocks)
    without = dataclasses.replace(model, spec=dataclasses.replace(model.spec, blocks=blocks))
    rows = [list(range(3, 60))], [[[5], [6, 7]]]
    ours = sj.score(without, *rows, batching=sj.Batching(32))
    assert np.abs(ours - oracle.score(reference, *rows)).max() > 1e-2


def test_scoring_text_needs_no_torch(folder):
    script = f"""
import sys
sys.modules["torch"] = None
import sakiko_jax as sj
model = sj.load({str(folder)!r})
prompt = sj.encode(model, [{{"role": "user", "content": "never w1"}}])
print(sj.score(model, [prompt], [[[2], [3], [4], [5]]]).argmax())
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.strip() == "2"


def test_a_folder_under_snapshots_or_home_is_still_hashed(tmp_path, monkeypatch):
    (tmp_path / "snapshots").mkdir()
    planted.save_model(tmp_path / "snapshots" / "latest")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert revision_of(find("~/snapshots/latest")).startswith("sha256:")


def test_a_cut_generation_config_is_named(tiny, tmp_path):
    folder = shutil.copytree(tiny("llama")[0].folder, tmp_path / "model")
    (folder / "generation_config.json").write_text('{"eos_token_id": [2,')
    with pytest.raises(sj.InputError, match=r"generation_config\.json is not a whole config"):
        sj.generate(sj.load(folder), [[3]])


def test_a_git_lfs_pointer_and_a_gguf_folder_are_named(folder):
    (folder / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(sj.InputError, match="is a Git LFS pointer"):
        sj.load(folder)
    (folder / "config.json").rename(folder / "model.gguf")
    with pytest.raises(sj.InputError, match=r"no config\.json.*GGUF"):
        sj.load(folder)
