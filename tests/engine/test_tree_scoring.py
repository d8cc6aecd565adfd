"""Sharing prefixes and layers changes no result."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sakiko_jax as sj
from sakiko_jax.engine import tree, tree_layer
from sakiko_jax.engine.batching import Sizes
from sakiko_jax.engine.packing import PackedTree
from sakiko_jax.engine.request import check_rows
from sakiko_jax.engine.scoring import score_and_capture, score_each
from sakiko_jax.engine.wave import waves
from tests import oracle

DIRECTIONS = np.random.default_rng(0).normal(size=(3, oracle.WIDTH)).astype(np.float32)
LENGTH = 32
forward = jax.jit(sj.forward)

# Three symbols, so that prompts and candidates often coincide and overlap.
ids = lambda most: st.lists(st.integers(0, 2), min_size=1, max_size=most)  # noqa: E731
rows = st.lists(st.tuples(ids(24), st.tuples(ids(5), ids(5))), min_size=1, max_size=5)


def plain_score(model, prompt, candidate, edit=None, mask=None):
    tokens = np.pad([*prompt, *candidate], (0, LENGTH - len(prompt) - len(candidate)))
    if mask is not None:
        edit = dataclasses.replace(edit, positions=mask)
    predicted = np.asarray(jax.nn.log_softmax(forward(model, tokens, edit)))
    return predicted[len(prompt) - 1 + np.arange(len(candidate)), candidate].mean()


@given(st.lists(ids(8), min_size=1, max_size=8))
def test_a_node_sees_exactly_its_prefix(sequences):
    built = tree.build([np.array(s) for s in sequences])
    assert len(built.symbols) == len({tuple(s[: n + 1]) for s in sequences for n in range(len(s))})
    for sequence, path in zip(sequences, built.paths, strict=True):
        assert built.symbols[path].tolist() == sequence
        assert built.depth[path].tolist() == list(range(len(sequence)))
        for n in range(len(path)):
            assert built.ancestors(path[n : n + 1]).tolist() == path[: n + 1].tolist()


@given(st.lists(ids(12), min_size=1, max_size=8), st.integers(1, 5), st.integers(0, 40))
def test_a_window_drops_no_ancestor_that_a_block_reads(sequences, window, start):
    built = tree.build([np.array(s) for s in sequences])
    block = np.arange(len(built.depth))[start % len(built.depth) :][:4]
    read = {node for j in block for node in built.ancestors(np.array([j]))[-window:]}
    assert read <= set(built.ancestors(block, window))


def test_a_layer_with_a_window_visits_only_the_keys_in_it(tiny):
    model = tiny("gemma3_text")[0]
    (wave,) = waves(model, check_rows(model.spec, [[5] * 256], None), sj.Batching(block=8))
    schedule = wave.schedule(PackedTree.prompt_ends)
    # Each of 32 blocks reads itself and, under a window of 7, the one before, or else all before.
    expected = {7: 2 * 32 - 1, None: 32 * 33 // 2}
    visited = {
        block.mixer.window: int(work.inputs.chunks.sum())
        for block, work in zip(model.spec.blocks, schedule, strict=True)
    }
    assert visited == expected


@given(
    rows,
    st.sampled_from(["all", "prompt", "reply", "mask"]),
    st.sampled_from([("add", "resid_pre", 1), ("clamp", "mlp_out", 2)]),
    st.sampled_from([sj.Batching(4, 30, 2), sj.Batching(32, 200, 3)]),
    st.randoms(use_true_random=False),
)
def test_tree_scoring_equals_plain_scoring(tiny, table, rule, where, batching, random):
    model, _ = tiny("qwen2")
    prompts, candidates = zip(*table, strict=True)
    masks = [[random.random() < 0.5 for _ in p[1:]] + [True] for p in prompts]
    edit = sj.Edit(*where, DIRECTIONS, np.array([0.5, -1, 2]), masks if rule == "mask" else rule)
    scores = sj.score(model, prompts, candidates, edit, batching=batching)
    place = np.arange(LENGTH)
    for row, (prompt, options) in enumerate(table):
        mask = {
            "all": place >= 0,
            "prompt": place < len(prompt),
            "reply": place >= len(prompt) - 1,
            "mask": np.pad(masks[row], (0, LENGTH - len(prompt))),
        }[rule]
        for arm in range(3):
            one = sj.Edit(*where, DIRECTIONS[arm], edit.strength[arm])
            expected = [plain_score(model, prompt, option, one, mask) for option in options]
            np.testing.assert_allclose(scores[arm, row], expected, atol=1e-4)


PROMPTS, CANDIDATES = [[5, 6, 7, 8], [5, 6, 9]], [[[1], [2, 3]]] * 2
SMALL = {"batching": sj.Batching(32)}


def test_a_list_of_edits_applies_in_order_and_takes_a_users_op(tiny):
    model, _ = tiny("qwen2")
    edits = [
        sj.Edit("add", "resid_post", 2, DIRECTIONS[0], 2.0),
        sj.Edit(lambda h, v, a: h * a + v, "attn_out", 0, DIRECTIONS[1], 0.5),
        sj.Edit("ablate", "resid_post", 2, DIRECTIONS[0] + DIRECTIONS[2]),
    ]
    scores = sj.score(model, PROMPTS, CANDIDATES, edits, **SMALL)
    assert scores[0, 1] == pytest.approx(plain_score(model, PROMPTS[0], [2, 3], edits), abs=1e-4)
    assert abs(scores[0, 1] - plain_score(model, PROMPTS[0], [2, 3], edits[::-1])) > 1e-2


def test_steering_the_reply_moves_a_one_token_answer(tiny):
    model, _ = tiny("qwen2")
    edit = sj.Edit("add", "mlp_out", 3, DIRECTIONS[0], np.array([0.0, 3.0]), "reply")
    still, moved = sj.score(model, PROMPTS, CANDIDATES, edit, **SMALL)
    np.testing.assert_allclose(still, sj.score(model, PROMPTS, CANDIDATES, **SMALL), atol=1e-5)
    assert np.abs(moved - still)[:, 0].min() > 1e-2


def test_one_pass_gives_both_scores_and_captures(tiny):
    model, _ = tiny("qwen2")
    shares, point = [], ("mlp_out", 3)
    scores, captured = score_and_capture(
        model, PROMPTS, CANDIDATES, [point], progress=shares.append, **SMALL
    )
    np.testing.assert_allclose(scores, sj.score(model, PROMPTS, CANDIDATES, **SMALL), atol=1e-5)
    alone = sj.capture(model, PROMPTS, [point], **SMALL)
    np.testing.assert_allclose(captured[point], alone[point], atol=1e-4)
    assert sum(shares) == pytest.approx(1)


def test_layers_below_the_edit_run_once_for_all_arms(tiny, monkeypatch):
    model, _ = tiny("qwen3")
    real, arms_run = tree_layer.forward, []

    def counted(*args):
        result = real(*args)
        arms_run.append(result.stream.shape[1])
        return result

    monkeypatch.setattr(tree_layer, "forward", counted)
    edits = [sj.Edit("add", "mlp_out", i, DIRECTIONS[0], np.arange(6.0)) for i in (3, 2)]
    found = dict(score_each(model, PROMPTS, CANDIDATES, edits, batching=sj.Batching(32, arms=2)))
    assert arms_run == [1, 1, *[2] * 6, 1, *[2] * 3]
    for i, edit in enumerate(edits):
        alone = sj.score(model, PROMPTS, CANDIDATES, edit, batching=sj.Batching(32, arms=2))
        np.testing.assert_array_equal(found[i], alone)


def test_forward_works_under_vmap_and_grad(tiny):
    model, reference = tiny("llama")
    tokens = jnp.array([[5, 6, 7, 1]])

    def log_probability(v):
        logits = sj.forward(model, tokens, sj.Edit("add", "attn_out", 1, v))
        return jax.nn.log_softmax(logits)[0, 2, 1]

    gradients = jax.jit(jax.vmap(jax.grad(log_probability)))(jnp.zeros((2, oracle.WIDTH)))
    expected = oracle.gradient(reference, [5, 6, 7], [[1]], [1], "attn_out", 1)
    np.testing.assert_allclose(gradients[1], expected, atol=1e-4)


def adding(**changes):
    return sj.Edit(
        **{"op": "add", "site": "mlp_out", "layer": 1, "direction": DIRECTIONS} | changes
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"edit": adding(layer=4)}, "Layer 4 is out of range.*0 to 3"),
        ({"edit": adding(layer=-1)}, "Layer -1 is out of range"),
        ({"edit": adding(direction=np.ones(31))}, r"shape \(31,\).*\(32,\)"),
        ({"edit": adding(direction=np.zeros(32))}, "direction is zero"),
        ({"edit": adding(strength=np.nan)}, "NaN"),
        ({"edit": adding(strength=np.ones(2))}, "Use `grid`"),
        ({"edit": adding(positions=[[0] * 4, [1] * 3])}, "mask of row 0 is empty"),
        ({"edit": adding(positions=[[1] * 4, [1] * 4])}, "mask of row 1 needs 3"),
        ({"candidates": [[[1], []], [[1], [2]]]}, "Candidate 1 of row 0 is empty"),
        ({"candidates": [[[1], [2]], [[1]]]}, "Row 1 has 1 candidates"),
        ({"prompts": [[1], [97]]}, "row 1 has a token id outside"),
        ({"prompts": ["hello", "you"]}, "not a list of token ids"),
        ({"prompts": [[1], [1] * 600]}, "Row 1 has 602 tokens.*512"),
    ],
)
def test_bad_input_names_its_cause(tiny, changes, message):
    with pytest.raises(sj.InputError, match=message):
        sj.score(tiny("qwen2")[0], **{"prompts": PROMPTS, "candidates": CANDIDATES} | changes)


def test_float16_overflow_is_an_error(tiny):
    model = sj.load(tiny("qwen3")[0].folder, "float16")
    params = jax.tree.map(lambda x: x * 1e5 if x.ndim == 1 else x, model.params)
    with pytest.raises(sj.InputError, match="overflowed in float16"):
        sj.score(dataclasses.replace(model, params=params), PROMPTS, CANDIDATES, **SMALL)


def test_the_fused_path_gives_the_same_scores(tiny, monkeypatch):
    """With no GPU, JAX's plain attention stands in for cuDNN's, behind the same call."""
    model = sj.load(tiny("mistral")[0].folder, "float16")
    prompts = [[*range(3, 90)], [*range(3, 40), 5], [7]]
    rows = prompts, [[[1], [2, 3]]] * 3, sj.Edit("add", "resid_pre", 1, DIRECTIONS, 0.5)
    expected = sj.score(model, *rows, batching=sj.Batching(16))
    if jax.default_backend() != "gpu":
        plain = jax.nn.dot_product_attention
        monkeypatch.setattr(Sizes, "cudnn", True)
        monkeypatch.setattr(
            jax.nn,
            "dot_product_attention",
            lambda *qkv, mask, scale, **_: plain(
                *(x.astype(float) for x in qkv), mask=mask, scale=scale
            ),
        )
    found = sj.score(model, *rows, batching=sj.Batching(16, fused=True))
    assert 0 < np.abs(found - expected).max() < 0.05
