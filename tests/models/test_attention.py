"""The ways to attend over a tree, against a plain softmax in NumPy."""

import jax.numpy as jnp
import numpy as np
import pytest

import sakiko_jax as sj
from sakiko_jax.engine import tree
from sakiko_jax.models.mixers.attention import chunked
from sakiko_jax.models.mixers.attention.softmax import Queries, Softmax
from sakiko_jax.models.mixers.contexts import Nodes, TreeView
from tests import oracle

HEADS, KEY_HEADS, SIZE = 6, 3, 8


@pytest.mark.parametrize("attend", [chunked.attend_tree, chunked.attend_tree_by_head])
@pytest.mark.parametrize(("window", "cap"), [(None, None), (5, 2.0)])
def test_each_node_attends_to_its_own_path(attend, window, cap):
    built = tree.build([np.arange(16), np.r_[0:7, 20:28]])
    rng, index = np.random.default_rng(0), np.arange(len(built.depth))
    # Exact in bfloat16, so that only the softmax's weights are rounded.
    q, k, v = (rng.integers(-8, 9, (24, n, SIZE)) / 8 for n in (HEADS, KEY_HEADS, KEY_HEADS))
    sinks = rng.normal(size=HEADS)
    nodes = Nodes(*map(jnp.asarray, (built.symbols, built.depth, built.end, index < 0)))
    view = TreeView(nodes, index, nodes.depth, jnp.asarray(index.reshape(3, 8)), 3)
    queries, state = Queries(jnp.asarray(q), jnp.asarray(sinks)), (jnp.asarray(k), jnp.asarray(v))
    outputs = attend(Softmax(HEADS, KEY_HEADS, window, cap), queries, state, view)
    for path in built.paths:
        for depth, node in enumerate(path):
            seen = path[: depth + 1][-(window or len(path)) :]
            keys, values = (np.repeat(x[seen], HEADS // KEY_HEADS, axis=1) for x in (k, v))
            logits = np.einsum("nh,snh->sn", q[node], keys)
            weights = np.exp(cap * np.tanh(logits / cap) if cap else logits)
            weights /= weights.sum(axis=0) + np.exp(sinks)
            bound = 1e-5 if attend is chunked.attend_tree else 2**-8
            expected = np.einsum("sn,snh->nh", weights, values)
            np.testing.assert_allclose(outputs[node], expected, atol=bound)


def test_a_long_tree_in_bfloat16_stays_close_to_pytorch(tiny):
    """It is long enough that a CPU attends a head at a time."""
    model, reference = tiny("qwen3")
    rows = [[*range(3, 80), 5], [*range(3, 80), 6]], [[[11], [12, 13, 14]]] * 2
    edit = sj.Edit("add", "resid_pre", 1, np.ones(model.width), np.zeros(2))
    found = sj.score(sj.load(model.folder, "bfloat16"), *rows, edit, batching=sj.Batching(block=16))
    assert 0 < np.abs(found - oracle.score(reference, *rows)).max() < 0.15
