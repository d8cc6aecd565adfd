"""Rows that go backwards side by side keep their own gradients, and share the passes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sakiko_jax as sj
from sakiko_jax.engine import tree_backward
from sakiko_jax.models import layers
from tests import oracle

rng = np.random.default_rng(0)
BATCHING = sj.Batching(block=32, tree=512)  # Trees have room for 128 nodes, and for 8 rows.


def rows_after(shared, count):
    """Rows with a common prefix. The first comes twice, and the second continues it."""
    prefix = rng.integers(3, oracle.VOCAB, shared).tolist()
    own = [[5], [5, 11, 12], *([6 + i] * (1 + i % 3) for i in range(count - 3)), [5]]
    return [prefix + tokens for tokens in own], [[[11, 12, 13], [11, 14], [15]]] * count


@pytest.mark.parametrize(
    ("shared", "count", "passes"),
    [(2, 8, 1), (2, 11, 2), (50, 5, 3), (100, 3, 3)],
    ids=["all at once", "too many rows", "too many nodes", "one row fills a tree"],
)
def test_rows_share_as_few_passes_as_hold_them(tiny, monkeypatch, shared, count, passes):
    (model, reference), calls, real = tiny("llama"), [], tree_backward.backward
    monkeypatch.setattr(tree_backward, "backward", lambda *a: calls.append(1) or real(*a))
    (prompts, candidates), weights = rows_after(shared, count), rng.normal(size=(count, 3))
    ours = sj.gradient(model, prompts, candidates, weights, "resid_pre", 1, batching=BATCHING)
    assert len(calls) == passes * (model.layers - 1)
    for gradient, *row in zip(ours, prompts, candidates, weights, strict=True):
        expected = oracle.gradient(reference, *row, "resid_pre", 1)
        assert np.linalg.norm(gradient - expected) < 1e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize("family", ["llama", "qwen3_moe"])
def test_gradients_in_bfloat16_stay_close_to_autograd_in_float32(tiny, family):
    (model, reference), (prompts, candidates) = tiny(family), rows_after(20, 4)
    narrow, weights = sj.load(model.folder, "bfloat16"), [1, -1, 0.5]
    ours = sj.gradient(narrow, prompts, candidates, weights, "mlp_out", 1, batching=BATCHING)
    rows = zip(prompts, candidates, strict=True)
    expected = np.array([oracle.gradient(reference, *row, weights, "mlp_out", 1) for row in rows])
    assert np.linalg.norm(ours - expected) < 0.1 * np.linalg.norm(expected)


def test_going_backwards_widens_no_weights():
    weight, x = jnp.ones((6, 4), jnp.bfloat16), jnp.ones((3, 4))

    def operands(product):
        program = jax.make_jaxpr(jax.grad(lambda x: product(weight, x).sum()))(x)
        products = (step for step in program.eqns if step.primitive.name == "dot_general")
        return {operand.aval.dtype.name for step in products for operand in step.invars}

    assert operands(layers.project_frozen) == {"bfloat16"} != operands(layers.project)
