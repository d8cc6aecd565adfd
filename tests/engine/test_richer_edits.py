"""Low-rank, rotating and conditional edits, and captures under edits, against PyTorch hooks."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import sakiko_jax as sj
from sakiko_jax.interventions import Conditional, LowRank, Plane, low_rank, rotate
from tests import oracle

D = oracle.WIDTH
PROMPTS, CANDIDATES = [[3, 9, 4, 5, 6], [3, 9, 4, 8], [4, 8]], [[[11], [12, 13, 14]]] * 3
BATCHING = sj.Batching(block=32)
OPS = pytest.mark.parametrize("op", ["low_rank", "rotate", "add_conditional"])


def arrays_for(op, seed=0):
    def normal(*shape):
        return rng.normal(0, 0.3, shape).astype(np.float32)

    rng = np.random.default_rng(seed)
    if op == "low_rank":
        return LowRank(normal(3, D), normal(3, D), normal(3))
    return Plane(normal(D), normal(D)) if op == "rotate" else Conditional(normal(D), normal(D), 0.2)


def orthonormal(rows):
    q, r = torch.linalg.qr(rows.T)
    return (q * r.diagonal().sign()).T


def change_for(op, arrays, strength):
    """The rotation is the exponential of its generator, and the bases come from QR."""
    if op == "low_rank":
        basis, (weight, bias) = orthonormal(arrays[0]), arrays[1:]
        return lambda h: h + strength * (h @ weight.T + bias - h @ basis.T) @ basis
    if op == "rotate":
        a, b = orthonormal(torch.stack([*arrays]))
        turn = torch.linalg.matrix_exp(strength * (torch.outer(b, a) - torch.outer(a, b)))
        return lambda h: h @ turn.T
    vector, weight, bias = arrays
    return lambda h: h + strength * torch.sigmoid(h @ weight + bias)[..., None] * vector


def hooked(reference, op, site, layer, arrays, strength):
    return oracle.hooked(
        reference, site, layer, change_for(op, [*map(torch.tensor, arrays)], strength)
    )


@OPS
@pytest.mark.parametrize("site", ["mlp_out", "resid_post"])
def test_scores_of_every_arm_equal_a_hooks(tiny, op, site, record_property):
    model, reference = tiny("llama")
    each, strengths = [arrays_for(op, seed) for seed in (0, 1)], [0.6, -1.1]
    stacked = jax.tree.map(lambda *x: np.stack(x), *each)
    edit = sj.grid(sj.Edit(op, site, 1, stacked, np.array(strengths)))
    ours = sj.score(model, PROMPTS, CANDIDATES, edit, batching=BATCHING).reshape(2, 2, 3, 2)
    plain = oracle.score(reference, PROMPTS, CANDIDATES)
    for i, k in np.ndindex(2, 2):
        with hooked(reference, op, site, 1, each[i], strengths[k]):
            expected = oracle.score(reference, PROMPTS, CANDIDATES)
        record_property("difference", float(np.abs(ours[i, k] - expected).max()))
        np.testing.assert_allclose(ours[i, k], expected, atol=5e-5)
        assert np.abs(expected - plain).max() > 2e-3


@OPS
def test_cached_decoding_equals_a_hooks(tiny, op):
    model, reference = tiny("llama")
    edit = sj.Edit(op, "resid_post", 1, arrays_for(op), np.array([0.0, 2.0]))
    plain, edited = sj.generate(model, PROMPTS, edit, max_tokens=5, stop=(), batching=BATCHING)
    assert plain != edited
    with hooked(reference, op, "resid_post", 1, arrays_for(op), 2.0), torch.no_grad():
        for prompt, reply in zip(PROMPTS, edited, strict=True):
            logits = reference(torch.tensor([prompt + reply])).logits[0]
            assert logits[len(prompt) - 1 : -1].argmax(-1).tolist() == reply


@OPS
def test_a_step_of_training_follows_autograd(tiny, op):
    (model, reference), targets = tiny("llama"), [[11, 12]] * 3
    start = sj.Edit(op, "resid_post", 1, arrays_for(op), 0.5)
    fitted = sj.train(
        model, PROMPTS, targets, start, steps=1, optimizer=optax.sgd(1.0), batching=BATCHING
    )
    arrays = [torch.tensor(x, requires_grad=True) for x in (*start.direction, 0.5)]
    loss = 0
    with oracle.hooked(reference, "resid_post", 1, change_for(op, arrays[:-1], arrays[-1])):
        for prompt, target in zip(PROMPTS, targets, strict=True):
            logits = reference(torch.tensor([prompt + target])).logits[0, len(prompt) - 1 : -1]
            loss += torch.nn.functional.cross_entropy(logits, torch.tensor(target)) / 3
    *gradients, of_strength = torch.autograd.grad(loss, arrays)
    for before, after, gradient in zip(start.direction, fitted.direction, gradients, strict=True):
        assert gradient.abs().max() > 1e-4
        np.testing.assert_allclose(before - after, gradient, atol=2e-5)
    assert 0.5 - fitted.strength == pytest.approx(of_strength.item() * (op == "rotate"), abs=2e-5)


@OPS
def test_the_default_optimiser_trains_each_from_no_change(tiny, op):
    model, _ = tiny("llama")
    arrays, strength = {
        "low_rank": (LowRank.identity(jax.random.key(0), 2, D), 1.0),
        "rotate": (arrays_for("rotate"), 0.0),
        "add_conditional": (Conditional(np.zeros(D), np.zeros(D), 0.0), 1.0),
    }[op]
    start, targets = sj.Edit(op, "resid_post", 1, arrays, strength, "reply"), [[11, 12]] * 3

    def likelihood(edit):
        return sj.score(model, PROMPTS, [[t] for t in targets], edit, batching=BATCHING).mean()

    assert likelihood(start) == pytest.approx(likelihood(None), abs=1e-5)
    fitted = sj.train(model, PROMPTS, targets, start, batching=BATCHING)
    assert likelihood(fitted) > likelihood(start) + 0.3


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.floats(-7, 7), st.floats(-7, 7))
def test_rotations_keep_length_and_add_up(seed, first, second):
    h, plane = (
        jnp.asarray(np.random.default_rng(seed).normal(size=D)),
        arrays_for("rotate", seed + 1),
    )
    twice = rotate(rotate(h, plane, first), plane, second)
    np.testing.assert_allclose(twice, rotate(h, plane, first + second), atol=1e-4)
    assert np.linalg.norm(twice) == pytest.approx(np.linalg.norm(h), rel=1e-5)


def test_the_pure_functions_vmap_and_keep_the_dtype():
    h, each = jnp.ones((4, D), jnp.bfloat16), [arrays_for("low_rank", seed) for seed in range(3)]
    stacked = jax.tree.map(lambda *x: jnp.stack(x), *each)
    together = jax.jit(jax.vmap(low_rank, (None, 0)))(h, stacked)
    assert together.dtype == jnp.bfloat16
    np.testing.assert_allclose(together[2].astype(float), low_rank(h, each[2]).astype(float), 0.01)


@pytest.mark.parametrize(
    ("op", "arrays", "message"),
    [
        ("low_rank", np.ones(D), r"takes LowRank\(basis, weight, bias\), and was given ndarray"),
        ("add", arrays_for("rotate"), "A Plane goes with the op 'rotate'"),
        ("rotate", Plane(np.ones(D), -2 * np.ones(D)), "linearly independent"),
        ("rotate", Plane(np.ones(D), np.ones(3)), r"Plane.toward has shape \(3,\)"),
        ("low_rank", arrays_for("low_rank")._replace(bias=np.ones(2)), r"needs \(3,\)"),
        ("low_rank", arrays_for("low_rank")._replace(basis=np.ones((3, D))), "independent"),
        ("add_conditional", Conditional(np.ones((2, D)), np.ones((3, D)), 0.0), "zipped"),
    ],
)
def test_wrong_arrays_are_named(tiny, op, arrays, message):
    with pytest.raises(sj.InputError, match=message):
        sj.score(tiny("llama")[0], PROMPTS, CANDIDATES, sj.Edit(op, "mlp_out", 1, arrays))


def test_captures_at_every_token_under_each_arm(tiny):
    (model, reference), strengths = tiny("llama"), np.array([0.0, 0.7, -2.0])
    edit = sj.Edit("add", "attn_out", 1, np.random.default_rng(0).normal(size=D), strengths)
    points = [("resid_post", 0), ("mlp_out", 1), ("resid_post", model.layers - 1)]
    options = {"edit": edit, "batching": dataclasses.replace(BATCHING, arms=2)}
    every = sj.capture(model, PROMPTS, points, every_token=True, **options)
    means = sj.capture(model, PROMPTS, points, last=3, **options)
    for arm, strength in enumerate(strengths):
        with oracle.hooked(
            reference, "attn_out", 1, oracle.change_for("add", edit.direction, strength)
        ):
            for point in points:
                for row, prompt in enumerate(PROMPTS):
                    expected = oracle.capture(reference, prompt, *point)
                    np.testing.assert_allclose(every[point][row][arm], expected, atol=1e-4)
                    np.testing.assert_allclose(
                        means[point][arm, row], expected[-3:].mean(0), atol=1e-4
                    )
    unedited = sj.capture(model, PROMPTS, points, every_token=True, batching=BATCHING)
    np.testing.assert_allclose(unedited[points[2]][0], every[points[2]][0][0], atol=1e-5)
