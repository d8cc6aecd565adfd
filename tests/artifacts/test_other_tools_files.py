"""A file from another tool is applied at the site and layer that it names, or it is refused."""

import json

import gguf
import numpy as np
import pytest
import torch
import transformers

import sakiko_jax as sj
from sakiko_jax.cli import main
from tests import oracle, planted

ROWS = [[4, 5, 6, 7]], [[[8, 9], [10]]]
MATRIX = np.random.default_rng(0).normal(size=(3, oracle.WIDTH)).astype(np.float32)
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 9\n"


def control_vector(path, vectors, hint="llama", **glp):
    writer = gguf.GGUFWriter(path, "controlvector")
    writer.add_string("controlvector.model_hint", hint)
    for key, value in glp.items():
        (writer.add_string if isinstance(value, str) else writer.add_float32)(f"glp.{key}", value)
    for layer, vector in vectors.items():
        writer.add_tensor(f"direction.{layer}", np.float32(vector))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def saved(path, value):
    torch.save(value, path)
    return path


def hook(**changes):
    return {"steering_vector": torch.tensor(MATRIX[:1]), "action": "add"} | changes


def test_a_control_vector_keeps_its_site_and_strength_and_a_projection_is_refused(tmp_path):
    named = {"hook_point": "attn_out_pre_residual", "alpha_default": 2.0}
    direction = sj.load_direction(control_vector(tmp_path / "a.gguf", {2: MATRIX[0]}, **named))
    assert direction.site == "attn_out"
    np.testing.assert_array_equal(direction.budget * direction.vectors[2], 2 * MATRIX[0])
    with pytest.raises(sj.InputError, match="operation is 'project' at attn_out"):
        sj.load_direction(control_vector(tmp_path / "b.gguf", {2: [1]}, mode="project", **named))
    with pytest.raises(sj.InputError, match="hook 'elsewhere'"):
        sj.load_direction(control_vector(tmp_path / "c.gguf", {2: [1]}, hook_point="elsewhere"))


@pytest.mark.parametrize(("hint", "is_noted"), [("qwen2", True), ("llama", False)])
def test_a_sweep_notes_a_file_of_another_family(planted_files, tmp_path, recwarn, hint, is_noted):
    config = planted.sweep_config(*planted_files, tmp_path)
    vectors = {1: np.ones(planted.WIDTH)}
    config.direction.path = str(control_vector(tmp_path / "v.gguf", vectors, hint))
    config.direction.site = ""
    sj.freeze(config, tmp_path / "run")
    assert any("made for a qwen2 model" in str(note.message) for note in recwarn) == is_noted


def test_an_export_can_leave_out_layer_0(tiny, tmp_path, capsys):
    source = control_vector(tmp_path / "all.gguf", dict(enumerate(MATRIX)))
    command = ["export", str(source), str(tmp_path / "v.gguf"), "--model", tiny("llama")[0].folder]
    assert main(command) == 2
    assert "--layer" in capsys.readouterr().err
    assert main([*command, "--layer", "1-2"]) == 0
    np.testing.assert_equal(
        sj.load_direction(tmp_path / "v.gguf").vectors, {1: MATRIX[1], 2: MATRIX[2]}
    )


@pytest.mark.parametrize(
    "stored",
    [
        torch.tensor(MATRIX[2], requires_grad=True),
        torch.tensor(MATRIX[2:]),
        torch.tensor(MATRIX),
        torch.tensor(MATRIX[:, None]),
        dict(enumerate(torch.tensor(MATRIX))),
    ],
)
def test_bare_tensors_are_read_at_a_given_site_and_layer(tmp_path, stored):
    direction = sj.load_direction(saved(tmp_path / "v.pt", stored), site="mlp_out", layer=2)
    assert direction.site == "mlp_out"
    np.testing.assert_equal(direction.vectors, {2: MATRIX[2]})


def test_a_direction_takes_a_tensor_as_it_comes_from_a_model():
    tensor = torch.tensor([0.5, -2.0], dtype=torch.bfloat16, requires_grad=True)
    assert sj.Direction({1: tensor}, "resid_pre").vectors[1].tolist() == [0.5, -2.0]


@pytest.mark.parametrize("module", ["layers.1", "layers.1.mlp", "layers.1.self_attn"])
def test_the_harnesss_hooks_do_what_they_do_in_pytorch(tiny, tmp_path, module):
    model, reference = tiny("gemma2")  # Its norms after each branch tell the sites apart.
    path = saved(tmp_path / "v.pt", {module: hook(steering_coefficient=3.0)})

    def add(_, __, output):
        shift = 3 * torch.tensor(MATRIX[0])
        return (output[0] + shift, *output[1:]) if isinstance(output, tuple) else output + shift

    with reference.base_model.get_submodule(module).register_forward_hook(add):
        expected = oracle.score(reference, *ROWS)
    found = sj.score(model, *ROWS, sj.load_direction(path).edits(), batching=sj.Batching(32))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_an_export_names_a_module_that_a_multimodal_model_has(tmp_path):
    config = transformers.Gemma3Config(text_config=oracle.tiny_config("gemma3_text"))
    config.save_pretrained(tmp_path)
    sj.save_direction(sj.Direction({1: MATRIX[0]}, "resid_post"), tmp_path / "v.pt", tmp_path)
    with torch.device("meta"):
        base = transformers.Gemma3ForConditionalGeneration(config).base_model
    (name,) = torch.load(tmp_path / "v.pt")
    assert base.get_submodule(name) is base.language_model.layers[1]
    assert list(sj.load_direction(tmp_path / "v.pt").vectors) == [1]


@pytest.mark.parametrize(
    ("stored", "place", "message"),
    [
        (torch.ones(4), {"layer": 1}, "does not record its site"),
        (torch.ones(3, 4), {"site": "mlp_out"}, r"shape \(3, 4\) does not record a layer"),
        (torch.ones(3, 4), {"site": "mlp_out", "layer": 3}, "3 rows, and so none for layer 3"),
        (torch.ones(4), {"site": "mlp_out", "layer": -1}, "layer must be"),
        (torch.ones(4, dtype=torch.int64), {"site": "mlp_out", "layer": 1}, "tensor of floats"),
        (torch.nn.Linear(2, 2), {}, "Python objects"),
        ({"layers.1": hook(action="clamp")}, {}, "does 'clamp'"),
        ({"layers.1": hook(head_index=0)}, {}, "one head"),
        ({"layers.1.mlp.up_proj": hook()}, {}, "no block, MLP or attention"),
        ({"layers.1": hook(), "layers.2.mlp": hook()}, {}, "2 sites"),
        ({"layers.1": hook()}, {"site": "mlp_out"}, "for the site resid_post, not mlp_out"),
        ({"layers.1": hook()}, {"layer": 2}, r"layers \[1\], and not for 2"),
    ],
)
def test_a_pt_file_that_cannot_be_honoured_is_refused(tmp_path, stored, place, message):
    with pytest.raises(sj.InputError, match=message):
        sj.load_direction(saved(tmp_path / "v.pt", stored), **place)


def test_a_svec_is_added_before_the_block_unless_the_user_insists(tmp_path):
    (path := tmp_path / "v.svec").write_text(json.dumps({"directions": {"1": [1.0]}}))
    assert sj.load_direction(path).site == "resid_pre"
    with pytest.warns(UserWarning, match="adds them at resid_pre"):
        assert sj.load_direction(path, "resid_post").site == "resid_post"


@pytest.mark.parametrize("name", ["v.gguf", "v.pt", "v.safetensors"])
def test_a_git_lfs_pointer_is_named(tmp_path, name):
    (tmp_path / name).write_text(POINTER)
    with pytest.raises(sj.InputError, match="is a Git LFS pointer"):
        sj.load_direction(tmp_path / name)
