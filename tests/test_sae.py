"""Each format against its own formula. experiments/check_saes.py uses the real libraries."""

import json

import numpy as np
import pytest
import safetensors.numpy
import torch

import sakiko_jax as sj
from sakiko_jax import sae
from sakiko_jax.backends.interface import Identity
from sakiko_jax.sae.training import train_in_stages
from sakiko_jax.studies import configs
from sakiko_jax.studies.monitor import autoencoders

rng = np.random.default_rng(0)
D, M = 6, 10
X, ENC, DEC, B_ENC, B_DEC = (
    rng.normal(size=s).astype(np.float32) for s in ((20, D), (D, M), (M, D), M, D)
)
THRESHOLD = rng.uniform(0.2, 2, M).astype(np.float32)
PARTS = {"W_enc": ENC, "W_dec": DEC, "b_enc": B_ENC, "b_dec": B_DEC}
PLAIN, CENTRED = X @ ENC + B_ENC, (X - B_DEC) @ ENC + B_ENC


def top(raw, k):
    return np.maximum(raw, 0) * (raw >= np.sort(raw)[:, [-k]])


def save(folder, name, tensors, **settings):
    safetensors.numpy.save_file(
        {k: np.ascontiguousarray(x) for k, x in tensors.items()}, folder / name
    )
    (folder / "cfg.json").write_text(json.dumps(settings))
    return folder


def check(path, expected):
    model = sae.load(path)
    np.testing.assert_allclose(model.encode(X), expected, atol=1e-5)
    np.testing.assert_allclose(model.decode(expected), expected @ DEC + B_DEC, atol=1e-4)


def test_gemma_scope(tmp_path):
    np.savez(tmp_path / "params.npz", threshold=THRESHOLD, **PARTS)
    save(
        tmp_path,
        "params.safetensors",
        {k.lower(): x for k, x in PARTS.items()} | {"threshold": THRESHOLD},
    )
    for name in ("params.npz", "params.safetensors"):
        check(tmp_path / name, PLAIN * (PLAIN > THRESHOLD))


def test_sae_lens(tmp_path):
    name = "sae_weights.safetensors"
    check(save(tmp_path, name, PARTS, architecture="topk", k=3), top(CENTRED, 3))
    for key in ("activation_fn_str", "activation_fn"):
        older = {"architecture": "standard", key: "topk", "activation_fn_kwargs": {"k": 2}}
        check(save(tmp_path, name, PARTS, **older), top(CENTRED, 2))
    check(save(tmp_path, name, PARTS, apply_b_dec_to_input=False), np.maximum(PLAIN, 0))


def test_sparsify(tmp_path):
    tensors = {"encoder.weight": ENC.T, "encoder.bias": B_ENC, "W_dec": DEC, "b_dec": B_DEC}
    check(save(tmp_path, "sae.safetensors", tensors, k=4), top(CENTRED, 4))


def test_dictionary_learning(tmp_path):
    tensors = {
        "encoder.weight": ENC.T,
        "encoder.bias": B_ENC,
        "decoder.weight": DEC.T,
        "b_dec": B_DEC,
    }
    stored = tensors | {"threshold": 0.7, "k": 3}
    torch.save({name: torch.tensor(x) for name, x in stored.items()}, tmp_path / "ae.pt")
    (tmp_path / "config.json").write_text('{"trainer": {"dict_class": "BatchTopKSAE"}}')
    check(tmp_path, CENTRED * (CENTRED > 0.7))


@pytest.mark.parametrize(
    ("tensors", "settings", "message"),
    [
        (PARTS, {"architecture": "gated"}, "architecture = 'gated'"),
        (PARTS, {"normalize_activations": "layer_norm"}, "normalize_activations"),
        (PARTS | {"scaling_factor": THRESHOLD}, {}, "unknown kind, with the tensor scaling_factor"),
        (PARTS | {"W_dec": ENC}, {}, "w_dec has shape"),
        (PARTS, {"architecture": "jumprelu"}, "'threshold' is missing"),
        (PARTS, {"activation_fn": "tanh-relu"}, "activation_fn = 'tanh-relu'"),
        (PARTS, {"activation_fn_kwargs": {"k": 2, "signed": True}}, "keeps negative latents"),
        (PARTS, {"hook_name_out": "blocks.1.hook_mlp_out"}, "transcoder"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(tmp_path, tensors, settings, message):
    with pytest.raises(sj.InputError, match="no known kind"):
        sae.load(tmp_path)
    with pytest.raises(sj.InputError, match=message):
        sae.load(save(tmp_path, "sae_weights.safetensors", tensors, **settings))


@pytest.mark.parametrize(
    ("folder", "settings", "refusal"),
    [
        ("a", {}, None),
        ("a", {"metadata": {"hook_name": "blocks.4.hook_resid_post"}}, None),
        ("a", {"hook_point": "blocks.5.hook_resid_pre"}, None),
        ("a", {"hook_name": "blocks.4.hook_resid_pre"}, "resid_post of layer 3"),
        ("a", {"hook_name": "blocks.4.hook_mlp_out"}, "blocks.4.hook_mlp_out"),
        ("a", {"hf_hook_point_in": "model.layers.4.output"}, None),
        ("a", {"hf_hook_point_in": "model.layers.4.self_attn.o_proj.input"}, "model.layers.4.self"),
        ("a", {"trainer": {"submodule_name": "resid_post_layer_14"}}, "resid_post of layer 14"),
        ("layers.4", {}, None),
        ("layers.4.mlp", {}, "layers.4.mlp"),
        ("gemma-scope-2b-pt-res/layer_4/width_16k", {}, None),
        ("gemma-scope-2b-pt-res/layer_5/width_16k", {}, "resid_post of layer 5"),
        ("gemma-scope-2b-pt-mlp/layer_4/width_16k", {}, "gemma-scope-2b-pt-mlp"),
    ],
)
def test_an_sae_serves_only_the_point_that_its_files_name(tmp_path, folder, settings, refusal):
    (path := tmp_path / folder).mkdir(parents=True)
    save(path, "sae_weights.safetensors", PARTS, **settings)
    config = configs.resolve("monitor_demo", {"sae.path": str(path), "features.layers": "4"})
    model = Identity("m", "", "float32", 8, D, 99, 0, 99, ())
    if refusal:
        with pytest.raises(sj.InputError, match=f"trained on {refusal}"):
            autoencoders.load(config, [4], model)
    else:
        assert list(autoencoders.load(config, [4], model)) == [4]


def test_training_recovers_planted_atoms_in_their_own_units_and_resumes():
    atoms = np.linalg.qr(rng.normal(size=(16, 16)))[0][:8]
    x = 100 + 30 * rng.uniform(1, 2, (600, 1)) * atoms[rng.integers(8, size=600)]
    stored, options = {}, {"steps": 1200, "batch": 64, "learning_rate": 0.01}
    model = sae.train(x, 24, 1, **options)
    train_in_stages(lambda n, compute: stored.setdefault(n, compute()), x, 24, 1, **options, seed=0)
    assert np.square(model.decode(model.encode(x)) - x).mean() < 0.05 * x.var(axis=0).mean()
    assert (model.w_dec @ atoms.T).max(axis=0).min() > 0.85
    del stored[1200]
    again = train_in_stages(
        lambda n, compute: stored.get(n) or compute(), x, 24, 1, **options, seed=0
    )
    np.testing.assert_array_equal(again.w_dec, model.w_dec)
