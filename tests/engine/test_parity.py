"""Each family, op and site against PyTorch hooks, on prompts several windows long."""

import contextlib
import itertools

import jax.numpy as jnp
import numpy as np
import pytest

import sakiko_jax as sj
from sakiko_jax.engine.batching import Sizes
from sakiko_jax.interventions import SITES
from tests import oracle

rng = np.random.default_rng(0)
PREFIX = rng.integers(3, oracle.VOCAB, 70).tolist()
PROMPTS = [[*PREFIX, 5, 6, 7], [*PREFIX, 5, 9], [4, 8]]
CANDIDATES = [[[11], [12, 13, 14], [12, 13, 15, 16]]] * 3
DIRECTION = rng.normal(size=oracle.WIDTH)
BATCHING = sj.Batching(block=32)
FAMILIES = pytest.mark.parametrize("family", oracle.TINY)


def first_and_last(model):
    """Each site of those two layers."""
    ends = 0, model.layers - 1
    return [(s, layer) for layer in ends for s in SITES if s in model.spec.blocks[layer].sites]


def hooked_scores(reference, edits, rows=slice(None)):
    with contextlib.ExitStack() as stack:
        for e in edits:
            change = oracle.change_for(e.op, e.direction, e.strength)
            stack.enter_context(oracle.hooked(reference, e.site, e.layer, change))
        return oracle.score(reference, PROMPTS[rows], CANDIDATES[rows])


@FAMILIES
def test_scores_with_every_op_at_every_site(tiny, family, record_property):
    """All in one pass, to compile once. Leaving any one out is shown to matter."""
    model, reference = tiny(family)
    vectors = np.random.default_rng(2)
    edits = [
        sj.Edit(op, site, layer, vectors.normal(size=oracle.WIDTH), 0.3)
        for (site, layer), op in itertools.product(
            first_and_last(model), ("add", "clamp", "ablate")
        )
    ]
    for used in ([], edits):
        expected = hooked_scores(reference, used)
        ours = sj.score(model, PROMPTS, CANDIDATES, used, batching=BATCHING)
        record_property("difference", float(np.abs(ours - expected).max()))
        np.testing.assert_allclose(ours, expected, atol=2e-4 if family in oracle.HYBRIDS else 5e-5)
    for left_out in edits:
        without = hooked_scores(reference, [e for e in edits if e is not left_out], slice(2, 3))
        assert np.abs(without - expected[2:]).max() > 2e-4


@FAMILIES
def test_captures_at_each_site(tiny, family):
    model, reference = tiny(family)
    points = first_and_last(model)
    captured = sj.capture(model, PROMPTS, points, last=3, batching=BATCHING)
    for point in points:
        expected = [oracle.capture(reference, p, *point)[-3:].mean(axis=0) for p in PROMPTS]
        np.testing.assert_allclose(captured[point], expected, atol=1e-3)


@FAMILIES
def test_each_row_has_its_own_gradient_through_a_shared_prefix(tiny, family):
    model, reference = tiny(family)
    weights = np.random.default_rng(1).normal(size=(3, 3))
    for point in first_and_last(model):
        ours = sj.gradient(model, PROMPTS, CANDIDATES, weights, *point, batching=BATCHING)
        for row, prompt in enumerate(PROMPTS):
            expected = oracle.gradient(reference, prompt, CANDIDATES[row], weights[row], *point)
            assert np.linalg.norm(ours[row] - expected) < 1e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize(("dtype", "bound"), [("bfloat16", 0.15), ("float16", 0.02)])
@pytest.mark.parametrize("narrow_keys", [False, True])
def test_narrow_dtypes_stay_close(tiny, dtype, bound, narrow_keys, monkeypatch):
    if narrow_keys:  # As on an accelerator.
        monkeypatch.setattr(Sizes, "state_dtype", jnp.dtype(dtype))
    model, reference = tiny("qwen3")
    narrow = sj.load(model.folder, dtype)
    assert narrow.dtype == dtype
    ours = sj.score(narrow, PROMPTS, CANDIDATES, batching=BATCHING)
    assert 0 < np.abs(ours - oracle.score(reference, PROMPTS, CANDIDATES)).max() < bound
    gradients = sj.gradient(
        narrow, PROMPTS, CANDIDATES, [1, -1, 0], "mlp_out", 1, batching=BATCHING
    )
    expected = oracle.gradient(reference, PROMPTS[0], CANDIDATES[0], [1, -1, 0], "mlp_out", 1)
    assert oracle.cosine(gradients[0], expected) > 0.98
