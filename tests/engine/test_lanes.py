"""Replies that agree so far share the layers below the edit, and are still those of PyTorch."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sakiko_jax as sj
from sakiko_jax.engine import lanes, stage
from sakiko_jax.engine.batching import Sizes
from sakiko_jax.engine.prefill import Order, Steering, prefill
from tests import oracle
from tests.engine.test_generation import DIRECTIONS, OPTIONS, PROMPTS, greedy
from tests.engine.test_reply_positions import from_token

STRENGTHS = np.array([0.0, 0.02, 0.1, 0.3, 0.6, 3.0])
POINT = "mlp_out", 2


@pytest.fixture
def shared_tokens(monkeypatch):
    """How many different tokens each step takes through the layers below the edit."""
    real, counts = stage.Stage.forward, []

    def counted(self, stream, assigned, ends, *edits_at):
        if not edits_at:
            counts.append(len(np.unique(assigned.slot)))
        return real(self, stream, assigned, ends, *edits_at)

    monkeypatch.setattr(stage.Stage, "forward", counted)
    return counts


def beginnings(replies):
    return {tuple(reply[:length]) for reply in replies for length in range(len(reply))}


@pytest.mark.parametrize("mesh", [(), (2, 2, 2)], ids=str)
def test_arms_share_their_tokens_until_they_part(tiny, mesh, shared_tokens):
    model, reference = tiny("llama")
    model = sj.load(model.folder, "float32", mesh=mesh) if mesh else model
    found = sj.generate(model, PROMPTS, sj.Edit("add", *POINT, DIRECTIONS[0], STRENGTHS), **OPTIONS)
    for arm, strength in zip(found, STRENGTHS, strict=True):
        with oracle.hooked(reference, *POINT, oracle.change_for("add", DIRECTIONS[0], strength)):
            assert arm == [greedy(reference, prompt) for prompt in PROMPTS]
    distinct = sum(len(beginnings(replies)) for replies in zip(*found, strict=True))
    assert 12 * len(PROMPTS) < distinct < 12 * len(PROMPTS) * len(STRENGTHS) * 3 // 4
    assert mesh or sum(shared_tokens) == distinct


@pytest.mark.parametrize("slots", [16, 32], ids=["refilled", "dropped"])
def test_replies_that_part_and_meet_again_stay_apart_as_caches_grow_and_shrink(
    tiny, shared_tokens, monkeypatch, slots
):
    model, reference = tiny("llama")
    monkeypatch.setattr(Sizes, "slots", lambda *_: slots)
    monkeypatch.setattr("sakiko_jax.engine.scheduling._LEAST_ROOM", 4)
    vector, openings = DIRECTIONS[1].astype(np.float32), [(7, 8, 9), (7, 8, 9), (7, 5, 9), ()]
    change, prompts = oracle.change_for("add", vector, 1.0), [PROMPTS[0][:n] for n in range(2, 9)]
    orders, expected = [], []
    for place, prompt in enumerate(prompts):
        for i, opening in enumerate(openings):
            length, edited = 11 if (place, i) in {(0, 2), (6, 1)} else 4, i % 2
            steering = Steering(vector if edited else None, opening=opening)
            orders.append(Order(place, steering, lambda t, n=length: len(t) == n))
            start = len(prompt) - 1 if edited else 99
            with oracle.hooked(reference, *POINT, from_token(start, change)):
                rest = greedy(reference, [*prompt, *opening], length - len(opening))
            expected.append([*opening, *rest])
    (part,) = (
        [reply.tokens for reply in each.write(orders, POINT, 12, lambda _: None)]
        for each in prefill(model, prompts, POINT, OPTIONS["batching"], lambda _: None)
    )
    assert part == expected
    by_row = (expected[i : i + len(openings)] for i in range(0, len(expected), len(openings)))
    assert sum(shared_tokens) == sum(len(beginnings(replies)) for replies in by_row)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2), st.booleans()), min_size=1))
def test_busy_slots_share_a_lane_exactly_when_key_and_step_agree(slots):
    keys, steps, busy = (np.array(column)[None, None] for column in zip(*slots, strict=True))
    assigned = lanes.assign([keys], steps, busy, lambda needed: needed + 2)
    slot, of_slot, lane_steps = (array[0, 0] for array in assigned)
    wanted = sorted({(key, step) for key, step, is_busy in slots if is_busy})
    assert [slots[i][:2] for i in slot[: len(wanted)]] == wanted
    for (key, step, is_busy), lane in zip(slots, of_slot, strict=True):
        assert not is_busy or wanted[lane] == (key, step) == (key, lane_steps[lane])


def test_the_logits_of_a_step_count_against_the_arms_that_are_decoded_together(tiny):
    model = tiny("llama")[0]
    spec = dataclasses.replace(model.spec, vocab=150_000)
    arms = Sizes(sj.Batching(), spec, model.dtype, model.mesh).arms(2048, cached=1, slots=64)
    assert 1 < arms <= 2**30 / (2 * 4 * 64 * spec.vocab)
