"""Any mesh gives one device's results."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sakiko_jax as sj
from sakiko_jax.engine import pod_fit, tree_layer
from sakiko_jax.models import loading, mesh
from tests import oracle

rng = np.random.default_rng(0)
PROMPTS = [rng.integers(3, oracle.VOCAB, n).tolist() for n in (5, 40, 17, 60, 9, 33, 21, 2, 50)]
CANDIDATES = [[[4], rng.integers(3, oracle.VOCAB, 1 + i).tolist()] for i in range(len(PROMPTS))]
EDIT = sj.Edit("clamp", "mlp_out", 1, rng.normal(size=(5, oracle.WIDTH)), 3.0, "reply")
SMALL = {"batching": sj.Batching(16, 100, 2)}

pytestmark = pytest.mark.skipif(jax.device_count() < 8, reason="needs eight devices")


@pytest.fixture(params=[("llama", (2, 2, 2)), ("gpt_oss", (1, 4, 2))], ids=str)
def pair(request, tiny):
    family, shape = request.param
    one, _ = tiny(family)
    return one, sj.load(one.folder, "float32", mesh=shape)


def test_scores_captures_and_gradients(pair):
    point = "attn_out", 2
    calls = [
        lambda model: sj.score(model, PROMPTS, CANDIDATES, EDIT, **SMALL),
        lambda model: sj.capture(model, PROMPTS, [point], last=3, **SMALL)[point],
        lambda model: sj.gradient(model, PROMPTS, CANDIDATES, [1, -1], *point, **SMALL),
    ]
    for call in calls:
        np.testing.assert_allclose(*map(call, pair), atol=1e-4, rtol=1e-4)


def test_sampled_replies(pair):
    options = {"max_tokens": 6, "temperature": 0.7, "stop": range(20)} | SMALL
    one, many = (sj.generate(model, PROMPTS, EDIT, **options) for model in pair)
    assert one == many
    assert len({len(reply) for arm in one for reply in arm}) > 2


def test_devices_that_get_no_rows_take_arms(tiny, monkeypatch):
    one, real, meshes = tiny("llama")[0], tree_layer.forward, set()
    rows = [[*PROMPTS[3], i] for i in range(4)], CANDIDATES[:4]
    expected = sj.score(one, *rows, EDIT, **SMALL)
    monkeypatch.setattr(
        tree_layer, "forward", lambda *a: meshes.add(a[0].mesh.devices.shape) or real(*a)
    )
    found = sj.score(sj.load(one.folder, mesh=(1, 4, 2)), *rows, EDIT, **SMALL)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert meshes == {(4, 1, 2)}


def test_no_device_holds_a_whole_matrix(tiny):
    block = sj.load(tiny("llama")[0].folder, mesh=(1, 2, 4)).params["blocks"][0]
    for name in ("q", "k", "v", "out", "gate", "up", "down"):
        weight = block[name]["weight"]
        assert {shard.data.size for shard in weight.addressable_shards} == {weight.size // 4}


def test_the_default_mesh_cuts_weights_only_as_far_as_it_must(tiny, monkeypatch):
    spec, dtype = tiny("llama")[0].spec, np.dtype("float32")
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    whole = mesh.weight_bytes(spec, dtype)
    assert whole == sum(x.nbytes for x in jax.tree.leaves(tiny("llama")[0].params))
    shapes = [mesh.make_mesh(spec, dtype, memory=int(whole * x)).devices.shape for x in (2, 1.2)]
    assert shapes == [(1, 8, 1), (1, 4, 2)]


def test_a_model_that_will_not_fit_is_refused_before_its_weights_are_fetched(tiny, monkeypatch):
    folder, asked, locate = tiny("llama")[0].folder, [], loading.locate
    monkeypatch.setattr(mesh, "device_memory", lambda: 1000)
    monkeypatch.setattr(loading, "locate", lambda *a, **k: asked.append(k) or locate(*a, **k))
    with pytest.raises(sj.InputError, match=r"on each device.*bfloat16"):
        sj.load(folder)
    assert asked == [{"weights": False}]


@pytest.mark.parametrize(("shape", "message"), [((2, 4), "three"), ((3, 3, 1), "JAX sees 8")])
def test_a_bad_mesh_is_named(tiny, shape, message):
    with pytest.raises(sj.InputError, match=message):
        sj.load(tiny("llama")[0].folder, mesh=shape)


def test_a_sweep_compiles_with_no_weights_and_never_copies_the_head(tiny):
    """Virtual devices stand in for a pod's chips."""
    spec, dtype = dataclasses.replace(tiny("qwen3")[0].spec, vocab=2**18), np.dtype(jnp.bfloat16)
    blocks = tuple(dataclasses.replace(block, width=2048) for block in spec.blocks)
    spec = dataclasses.replace(spec, blocks=blocks)
    found = pod_fit.compile_sweep(spec, dtype, jax.devices(), 2**34, 65, (1, 4, 2))
    heads_share = spec.vocab * spec.width * dtype.itemsize // 2
    assert found["programs"]["head"]["bytes"] < heads_share < found["weight_bytes"]
    assert all(set(p["collectives"]) == {"all-reduce"} for p in found["programs"].values())
    assert found["fits"]
    tight = found["weight_bytes"] * 5 // 4
    assert not pod_fit.compile_sweep(spec, dtype, jax.devices(), tight, 65, (1, 4, 2))["fits"]
