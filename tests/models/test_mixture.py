"""The tiles in which an accelerator runs experts. A CPU is made to take them."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sakiko_jax as sj
from sakiko_jax.models import mixture
from sakiko_jax.models.spec import Experts
from tests import oracle

rng = np.random.default_rng(0)
PROMPTS = [rng.integers(3, oracle.VOCAB, n).tolist() for n in (40, 9)]
CANDIDATES = [[[4], [5, 6, 7]]] * 2


@pytest.fixture
def as_accelerator(monkeypatch):
    jax.clear_caches()
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *args, default, **_: default(*args))
    yield
    jax.clear_caches()


@pytest.mark.parametrize("tokens", [1, 3, 128, 129, 300])
def test_no_routing_drops_a_token(tokens, as_accelerator):
    spec, place = Experts(8, 2, True), np.arange(tokens)[:, None]
    all_to_two, even = np.tile([7, 2], (tokens, 1)), (2 * place + [0, 1]) % 8
    one_each_and_the_rest_to_two = np.where(place < 3, even, [6, 7])
    routings = np.stack([all_to_two, even, one_each_and_the_rest_to_two])

    def tagged(chosen):
        return mixture.dispatch(spec, lambda e, x: 1000 * e + x, jnp.float32(place), chosen)[..., 0]

    np.testing.assert_array_equal(jax.jit(jax.vmap(tagged))(routings), 1000 * routings + place)


@pytest.mark.parametrize(
    ("platform", "tile", "tiles"), [("cpu", 16, 376), ("tpu", 128, 159), ("cuda", 128, 159)]
)
def test_each_platform_gets_its_own_tiles(platform, tile, tiles):
    def mixed(x, chosen):
        return mixture.dispatch(Experts(128, 8, True), lambda _, rows: jnp.sin(rows), x, chosen)

    traced = jax.jit(mixed).trace(jnp.ones((512, 7)), jnp.ones((512, 8), int))
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert re.findall(r"stablehlo.sine.*tensor<(\d+)x7x", text) == [str(tile)]
    assert f"tensor<{tiles}x{tile}x7x" in text


def test_large_tiles_match_pytorch_under_arms_gradients_and_sharding(tiny, as_accelerator):
    one, reference = tiny("gpt_oss")
    model, batching = sj.load(one.folder, "float32", mesh=(1, 1, 2)), sj.Batching(block=32)
    directions = rng.normal(size=(2, oracle.WIDTH))
    edit = sj.Edit("add", "attn_out", 1, directions, 2.0)
    scores = sj.score(model, PROMPTS, CANDIDATES, edit, batching=batching)
    for arm, direction in zip(scores, directions, strict=True):
        with oracle.hooked(reference, "attn_out", 1, oracle.change_for("add", direction, 2.0)):
            np.testing.assert_allclose(arm, oracle.score(reference, PROMPTS, CANDIDATES), atol=1e-3)
    ours = sj.gradient(model, PROMPTS, CANDIDATES, [1, -1], "attn_out", 1, batching=batching)
    for row, prompt, options in zip(ours, PROMPTS, CANDIDATES, strict=True):
        expected = oracle.gradient(reference, prompt, options, [1, -1], "attn_out", 1)
        assert np.linalg.norm(row - expected) < 1e-3 * np.linalg.norm(expected)
