"""Edits from the last prompt token on, and training, against PyTorch hooks and autograd."""

import dataclasses

import numpy as np
import optax
import pytest
import torch

import sakiko_jax as sj
from sakiko_jax.engine import prefill, tree_layer
from tests import oracle

rng = np.random.default_rng(0)
PREFIX = rng.integers(3, oracle.VOCAB, 35).tolist()
# One prompt is another's start, one has a single token, and one straddles LongRoPE's switch.
PROMPTS = [[*PREFIX, 5, 6, 7], [4], [*PREFIX, 5], PREFIX * 2 + [8], [*PREFIX, 5, 6, 7]]
CANDIDATES = [[[9], rng.integers(3, oracle.VOCAB, 9).tolist(), [9, 4, 3 + i]] for i in range(5)]
TARGETS = [options[1][: 3 + i] for i, options in enumerate(CANDIDATES)]
DIRECTIONS = rng.normal(size=(3, oracle.WIDTH)).astype(np.float32)
SMALL = {"batching": sj.Batching(block=16)}


def from_token(first, change):
    return lambda h: torch.where(torch.arange(h.shape[1])[:, None] >= first, change(h), h)


def hooked_scores(reference, site, index, change):
    def row(prompt, options):
        with oracle.hooked(reference, site, index, from_token(len(prompt) - 1, change)):
            return torch.stack([oracle.score_one(reference, prompt, c) for c in options])

    return torch.stack([*map(row, PROMPTS, CANDIDATES)])


@pytest.mark.parametrize(
    ("family", "op", "site"),
    [
        ("llama", "clamp", "resid_pre"),
        ("gemma4_text", "add", "attn_out"),
        ("gpt_oss", "ablate", "mlp_out"),
        ("phi3", "add", "resid_post"),
        ("gemma2", "add", "resid_pre"),
    ],
)
def test_scores_match_hooks(tiny, family, op, site):
    model, reference = tiny(family)
    edit = sj.Edit(op, site, 1, DIRECTIONS, 2.0, "reply")
    expected = [
        hooked_scores(reference, site, 1, oracle.change_for(op, v, 2.0)) for v in DIRECTIONS
    ]
    found = sj.score(model, PROMPTS, CANDIDATES, edit, **SMALL)
    np.testing.assert_allclose(found, np.array(expected), atol=1e-3)
    assert np.abs(found[0] - found[1]).max() > 0.01


def test_no_arm_goes_through_the_prompt(tiny, monkeypatch):
    model, real, edited = tiny("llama")[0], tree_layer.forward, []
    monkeypatch.setattr(tree_layer, "forward", lambda *a: edited.append(len(a[5])) or real(*a))
    edit = sj.Edit("add", "resid_pre", 1, DIRECTIONS, 2.0, "reply")
    sj.score(model, PROMPTS, CANDIDATES, edit, **SMALL)
    sj.generate(model, PROMPTS, edit, max_tokens=2, **SMALL)
    assert edited == [0] * 2 * model.layers


@pytest.mark.parametrize(("family", "site"), [("phi3", "resid_pre"), ("gpt_oss", "mlp_out")])
def test_gradients_match_autograd(tiny, family, site):
    (model, reference), weights = tiny(family), [1.0, -0.5, 2.0]
    shift = torch.zeros(oracle.WIDTH, requires_grad=True)
    totals = hooked_scores(reference, site, 1, lambda h: h + shift) @ torch.tensor(weights)
    expected = [torch.autograd.grad(total, shift, retain_graph=True)[0] for total in totals]
    found = sj.gradient(model, PROMPTS, CANDIDATES, weights, site, 1, positions="reply", **SMALL)
    np.testing.assert_allclose(found, np.array(expected), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("family", "op", "positions"),
    [("llama", "add", "reply"), ("gemma4_text", "clamp", "reply"), ("llama", "add", "all")],
)
def test_training_takes_the_steps_that_pytorch_does(tiny, family, op, positions):
    model, reference = tiny(family)
    weights = [rng.uniform(0.5, 2, len(target)) for target in TARGETS]
    v, strength = torch.tensor(DIRECTIONS[0], requires_grad=True), torch.tensor(0.5)
    descent = torch.optim.SGD([v, strength.requires_grad_(op == "clamp")], lr=0.3)

    def change(h):
        u = v / v.norm()
        return h + strength * v if op == "add" else h + (strength - h @ u)[..., None] * u

    for _ in range(3):
        descent.zero_grad()
        for prompt, target, w in zip(PROMPTS, TARGETS, weights, strict=True):
            first = len(prompt) - 1 if positions == "reply" else 0
            with oracle.hooked(reference, "resid_post", 1, from_token(first, change)):
                logits = reference(torch.tensor([prompt + target]), use_cache=False).logits[0]
            misses = torch.nn.functional.cross_entropy(
                logits[len(prompt) - 1 : -1], torch.tensor(target), reduction="none"
            )
            (misses @ torch.tensor(w).float() / sum(map(sum, weights))).backward()
        descent.step()
    start = sj.Edit(op, "resid_post", 1, DIRECTIONS[0], 0.5, positions)
    options = {"steps": 3, "optimizer": optax.sgd(0.3), "weights": weights} | SMALL
    fitted = sj.train(model, PROMPTS, TARGETS, start, **options)
    moved = v.detach().numpy() - DIRECTIONS[0]
    assert np.linalg.norm(fitted.direction - v.detach().numpy()) < 1e-3 * np.linalg.norm(moved)
    assert fitted.strength == pytest.approx(strength.item(), abs=1e-4)
    assert fitted.positions == positions


def test_training_from_zero_makes_the_model_write_the_target(tiny):
    model, zero = tiny("llama")[0], np.zeros(oracle.WIDTH)
    edits = [sj.Edit("add", "resid_post", index, zero, positions="reply") for index in (1, 3)]
    options = {"steps": 80, "batch_size": 2} | SMALL
    fitted = sj.train(model, PROMPTS, [[11, 11]] * 5, edits, **options)
    assert sj.generate(model, PROMPTS, max_tokens=2, **SMALL) != [[11, 11]] * 5
    assert sj.generate(model, PROMPTS, fitted, max_tokens=2, **SMALL) == [[11, 11]] * 5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"targets": TARGETS[:2]}, "5 prompts, but 2 targets"),
        ({"targets": [[]] * 5}, "empty"),
        ({"steps": 0}, "at least 1"),
        ({"weights": [[1.0]] * 5}, "each token"),
        ({"edit": None}, "one direction"),
        ({"edit": sj.Edit("add", "mlp_out", 1, DIRECTIONS)}, "one direction"),
        ({"edit": sj.Edit("clamp", "mlp_out", 1, 0 * DIRECTIONS[0])}, "is zero"),
        ({"optimizer": optax.sgd(np.inf)}, "not finite at step 2"),
    ],
)
def test_bad_input_to_train(tiny, change, message):
    edit = sj.Edit("add", "resid_post", 1, DIRECTIONS[0], positions="reply")
    with pytest.raises(sj.InputError, match=message):
        sj.train(tiny("llama")[0], PROMPTS, **{"targets": TARGETS, "edit": edit} | SMALL | change)


def test_each_order_gets_its_own_vector_however_the_slots_are_refilled(tiny):
    model, prompts = tiny("qwen2")[0], [[*PREFIX[:n], 4] for n in range(30)]
    edit = sj.Edit("add", "resid_post", 1, DIRECTIONS[:2], 1.0, "reply")
    options = {"max_tokens": 40, **SMALL}
    expected = [
        *sj.generate(model, prompts, edit, **options),
        sj.generate(model, prompts, **options),
    ]
    part = next(prefill.prefill(model, prompts, ("resid_post", 1), sj.Batching(16), lambda _: None))
    lengths = rng.integers(1, 41, (3, 30))
    orders = [
        prefill.Order(place, prefill.Steering(vector), lambda tokens, n=n: len(tokens) == n)
        for vector, own in zip([*DIRECTIONS[:2], None], lengths, strict=True)
        for place, n in enumerate(own)
    ]
    found = [reply.tokens for reply in part.write(orders, ("resid_post", 1), 40, lambda _: None)]
    whole = [reply for arm in expected for reply in arm]
    assert found == [reply[:n] for reply, n in zip(whole, lengths.ravel(), strict=True)]


def test_a_mesh_trains_as_one_device_does(tiny):
    one = tiny("llama")[0]
    start = sj.Edit("add", "resid_post", 2, DIRECTIONS[0], positions="reply")
    options = {"steps": 2, "optimizer": optax.sgd(0.3), "batching": sj.Batching(16, 60)}
    many = sj.load(one.folder, "float32", mesh=(2, 2, 2))
    fitted = [sj.train(model, PROMPTS, TARGETS, start, **options) for model in (one, many)]
    np.testing.assert_allclose(*(edit.direction for edit in fitted), atol=1e-4)
    assert dataclasses.astuple(fitted[0])[:3] == ("add", "resid_post", 2)
