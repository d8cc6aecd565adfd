import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sakiko_jax import InputError
from sakiko_jax.interventions import Edit, ablate, add, apply, clamp, grid


def sample(seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(3, 5, 8)).astype(np.float32), rng.normal(size=8).astype(np.float32)


@given(st.integers(0, 1000), st.floats(-10, 10))
def test_clamp_sets_the_projection_and_nothing_else(seed, value):
    h, v = sample(seed)
    u, out = v / np.linalg.norm(v), np.asarray(clamp(h, v, value))
    np.testing.assert_allclose(out @ u, value, atol=1e-4)
    np.testing.assert_allclose(ablate(out, 3 * v), h - (h @ u)[..., None] * u, atol=1e-4)


def test_ops_work_under_jit_vmap_and_grad():
    h, v = sample(0)
    u, alphas = v / np.linalg.norm(v), jnp.arange(3.0)
    swept = jax.jit(jax.vmap(add, (None, None, 0)))(h, v, alphas)
    np.testing.assert_allclose(swept[2], h + 2 * v, atol=1e-6)
    assert jax.grad(lambda a: clamp(h, v, a).sum())(1.0) == pytest.approx(15 * u.sum(), abs=1e-4)
    pull = jax.jit(jax.grad(lambda x: ablate(x, v).sum()))(h)
    np.testing.assert_allclose(pull[0, 0], 1 - u.sum() * u, atol=1e-5)


def test_ops_round_once_and_keep_the_dtype():
    h = jnp.full(4, 256.0, jnp.bfloat16)
    # 1.003 is 1 in bfloat16, and 257 would round back down to 256.
    out = add(h, jnp.ones(4), 1.003)
    assert out.dtype == jnp.bfloat16
    assert out.tolist() == [258.0] * 4
    assert clamp(h, jnp.ones(4), 1.0).dtype == jnp.bfloat16


def test_apply_takes_a_traced_layer_and_a_mask():
    h, v = sample(1)
    mask = np.arange(5) >= 3
    edit = Edit("add", "mlp_out", 2, v, 0.5, mask)

    @jax.jit
    def stack(edit):
        def layer(x, i):
            return 2 * apply(edit, apply(edit, x, "attn_out", i), "mlp_out", i), None

        return jax.lax.scan(layer, h, jnp.arange(4))[0]

    np.testing.assert_allclose(stack(edit), 16 * h + 4 * 0.5 * mask[:, None] * v, atol=1e-5)


def test_an_edit_with_arms_can_be_vmapped():
    h, v = sample(2)
    edits = grid(Edit("add", "mlp_out", 0, np.stack([v, -v]), np.array([1.0, 3.0])))
    out = jax.vmap(lambda e: apply(e, h, "mlp_out", 0))(edits).reshape(2, 2, *h.shape)
    np.testing.assert_allclose(out[1, 1], h - 3 * v, atol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda h, v: add(h, v[:1], 1), r"shape \(1,\)"),
        (lambda h, v: ablate(h, 0 * v), "zero"),
        (lambda h, v: Edit("scale", "mlp_out", 0, v), "Unknown op"),
        (lambda h, v: Edit("add", "mlp", 0, v), "Unknown site"),
        (lambda h, v: Edit("add", "mlp_out", 0, v, 1, "last"), "Unknown positions"),
        (lambda h, v: apply(Edit("add", "mlp_out", 0, v, 1, "reply"), h, "mlp_out", 0), "mask"),
        (lambda h, v: apply(Edit("add", "mlp_out", 0, v, np.ones(8)), h, "mlp_out", 0), "vmap"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call(*sample(0))


def test_edits_and_statistics_load_nothing_beyond_jax():
    script = """
import sys, jax, jax.scipy.stats
packages = lambda: {name.partition(".")[0] for name in sys.modules} - sys.stdlib_module_names
before = packages()
import sakiko_jax.interventions, sakiko_jax.stats
print(*packages() - before, jax.config.jax_enable_x64)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.split() == ["sakiko_jax", "False"]
