"""Each family, op and site against PyTorch hooks, on prompts several windows long."""

import numpy as np
import pytest

import sakiko_jax as sj
from sakiko_jax.interventions import SITES
from tests import oracle

rng = np.random.default_rng(0)
PREFIX = rng.integers(3, oracle.VOCAB, 70).tolist()
PROMPTS = [[*PREFIX, 5, 6, 7], [*PREFIX, 5, 9], [4, 8]]
CANDIDATES = [[[11], [12, 13, 14], [12, 13, 15, 16]]] * 3
DIRECTION = rng.normal(size=oracle.WIDTH)
BATCHING = sj.Batching(block=32)
FAMILIES = pytest.mark.parametrize("family", oracle.TINY)
ENDS = (0, oracle.LAYERS - 1)


@FAMILIES
def test_scores_with_each_op_at_each_site(tiny, family):
    model, reference = tiny(family)
    unedited = oracle.score(reference, PROMPTS, CANDIDATES)
    ours = sj.score(model, PROMPTS, CANDIDATES, batching=BATCHING)
    np.testing.assert_allclose(ours, unedited, atol=1e-4)
    for site in SITES:
        for op in ("add", "clamp", "ablate"):
            for layer in ENDS:
                edit = sj.Edit(op, site, layer, DIRECTION, 1.5)
                with oracle.hooked(reference, site, layer, oracle.change_for(op, DIRECTION, 1.5)):
                    expected = oracle.score(reference, PROMPTS, CANDIDATES)
                assert np.abs(expected - unedited).max() > 2e-3
                ours = sj.score(model, PROMPTS, CANDIDATES, edit, batching=BATCHING)
                np.testing.assert_allclose(
                    ours, expected, atol=1e-4, err_msg=f"{op} {site} {layer}"
                )


@FAMILIES
def test_captures_at_each_site(tiny, family):
    model, reference = tiny(family)
    points = [(site, layer) for site in SITES for layer in ENDS]
    captured = sj.capture(model, PROMPTS, points, last=3, batching=BATCHING)
    for point in points:
        expected = [oracle.capture(reference, p, *point)[-3:].mean(axis=0) for p in PROMPTS]
        np.testing.assert_allclose(captured[point], expected, atol=1e-3)


@FAMILIES
def test_each_row_has_its_own_gradient_through_a_shared_prefix(tiny, family):
    model, reference = tiny(family)
    weights = np.random.default_rng(1).normal(size=(3, 3))
    for site in SITES:
        for layer in ENDS:
            ours = sj.gradient(model, PROMPTS, CANDIDATES, weights, site, layer, batching=BATCHING)
            for row, prompt in enumerate(PROMPTS):
                expected = oracle.gradient(
                    reference, prompt, CANDIDATES[row], weights[row], site, layer
                )
                assert np.linalg.norm(ours[row] - expected) < 1e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize(("dtype", "bound"), [("bfloat16", 0.15), ("float16", 0.02)])
def test_narrow_dtypes_stay_close(tiny, dtype, bound):
    model, reference = tiny("qwen3")
    narrow = sj.load(model.folder, dtype)
    assert narrow.dtype == dtype
    ours = sj.score(narrow, PROMPTS, CANDIDATES, batching=BATCHING)
    assert 0 < np.abs(ours - oracle.score(reference, PROMPTS, CANDIDATES)).max() < bound
    pull = sj.gradient(narrow, PROMPTS, CANDIDATES, [1, -1, 0], "mlp_out", 1, batching=BATCHING)
    expected = oracle.gradient(reference, PROMPTS[0], CANDIDATES[0], [1, -1, 0], "mlp_out", 1)
    assert oracle.cosine(pull[0], expected) > 0.98
