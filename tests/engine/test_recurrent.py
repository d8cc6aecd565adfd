"""Hybrids against transformers, where a recurrence is most easily got wrong: at branches."""

import jax
import numpy as np
import optax
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import sakiko_jax as sj
from sakiko_jax.engine import batching, chunking, tree
from sakiko_jax.interventions import HEADS
from tests import oracle

rng = np.random.default_rng(0)
LINE = rng.integers(3, oracle.VOCAB, 40).tolist()
# Prefixes of each other, a branch at each distance within a window, a repeat, and a single token.
PROMPTS = [LINE, LINE[:17], LINE[:16], *([*LINE[:n], 5, 6] for n in (23, 24, 25)), LINE[:17], [4]]
SHORT = [[[11], [12, 13, 14], [12, 13, 15]]] * len(PROMPTS)
LONG = [[LINE[5:17], [*LINE[5:8], *LINE[20:30]], [9]]] * len(PROMPTS)
DIRECTION = rng.normal(size=oracle.WIDTH).astype(np.float32)
SMALL = {"batching": sj.Batching(block=8)}
MIXERS = pytest.mark.parametrize("family", ["qwen3_5_text", "lfm2", "nemotron_h"])


def from_token(first, change):
    return lambda h: torch.cat([h[:, :first], change(h[:, first:])], dim=1)


def edited(reference, prompt, positions, vector):
    first = len(prompt) - 1 if positions == "reply" else 0
    return oracle.hooked(reference, "resid_pre", 0, from_token(first, lambda h: h + vector))


@MIXERS
@pytest.mark.parametrize(
    ("positions", "candidates"), [("all", LONG), ("reply", SHORT), ("reply", LONG)]
)
def test_scores_of_arms_and_gradients(tiny, family, positions, candidates, record_property):
    model, reference = tiny(family)
    strengths, weights = [0.0, 0.5], [1.0, -2.0, 0.5]
    edit = sj.Edit("add", "resid_pre", 0, DIRECTION, strengths, positions)
    scores = sj.score(model, PROMPTS, candidates, edit, **SMALL)
    arguments = PROMPTS, candidates, weights, "resid_pre", 0
    gradients = sj.gradient(model, *arguments, positions=positions, **SMALL)
    for row, prompt in enumerate(PROMPTS):
        for arm, strength in reversed(list(enumerate(strengths))):
            vector = torch.tensor(strength * DIRECTION, requires_grad=True)
            with edited(reference, prompt, positions, vector):
                expected = torch.stack(
                    [oracle.score_one(reference, prompt, c) for c in candidates[0]]
                )
            record_property(
                "difference", float(np.abs(scores[arm, row] - expected.detach().numpy()).max())
            )
            np.testing.assert_allclose(scores[arm, row], expected.detach(), atol=1e-4)
        (expected @ torch.tensor(weights)).backward()
        assert np.linalg.norm(gradients[row] - vector.grad.numpy()) < 1e-3 * vector.grad.norm()


@pytest.mark.parametrize("family", oracle.HYBRIDS)
def test_cached_decoding_equals_one_plain_pass(tiny, family, monkeypatch):
    """There are fewer slots than rows, so a slot's memory must not pass to its next reply."""
    monkeypatch.setattr(batching.Sizes, "slots", lambda *_: 4)
    model, reference = tiny(family)
    for positions in ("all", "reply"):
        edit = sj.Edit("add", "resid_post", 0, DIRECTION, [0.0, 1.0], positions)
        by_arm = sj.generate(model, PROMPTS, edit, max_tokens=9, stop=range(3, 15), **SMALL)
        assert by_arm[0] != by_arm[1] and len({*map(len, by_arm[0])}) > 1
        for strength, replies in zip((0.0, 1.0), by_arm, strict=True):
            for prompt, reply in zip(PROMPTS, replies, strict=True):
                first = len(prompt) - 1 if positions == "reply" else 0
                change = from_token(first, oracle.change_for("add", DIRECTION, strength))
                with oracle.hooked(reference, "resid_post", 0, change):
                    logits = reference(torch.tensor([prompt + reply]), use_cache=False).logits[0]
                assert reply == logits[len(prompt) - 1 : -1].argmax(-1).tolist()


def test_an_accelerators_route_writes_the_same(tiny, monkeypatch):
    model, edit = tiny("nemotron_h")[0], sj.Edit("add", "resid_post", 0, DIRECTION, [0.0, 1.0])
    expected = sj.generate(model, PROMPTS, edit, max_tokens=5, stop=(), **SMALL)
    monkeypatch.setattr(batching, "is_cpu", lambda _: False)
    assert sj.generate(model, PROMPTS, edit, max_tokens=5, stop=(), **SMALL) == expected


@MIXERS
@pytest.mark.parametrize("positions", ["all", "reply"])
def test_a_step_of_training_follows_autograd(tiny, family, positions, monkeypatch):
    monkeypatch.setattr(batching, "_CPU_MEMORY_BYTES", 1)  # So that each row has its own tree.
    model, reference = tiny(family)
    start = sj.Edit("add", "resid_pre", 0, DIRECTION, positions=positions)
    options = {"steps": 1, "optimizer": optax.sgd(1.0)} | SMALL
    fitted = sj.train(model, PROMPTS, [[7, 8, 9]] * len(PROMPTS), start, **options)
    vector = torch.tensor(DIRECTION, requires_grad=True)
    for prompt in PROMPTS:
        with edited(reference, prompt, positions, vector):
            (oracle.score_one(reference, prompt, [7, 8, 9]) / len(PROMPTS)).backward()
    np.testing.assert_allclose(fitted.direction - DIRECTION, vector.grad, atol=1e-4, rtol=1e-3)


@MIXERS
def test_a_plain_pass_of_several_chunks_and_the_mixers_own_site(tiny, family):
    model, reference = tiny(family)
    tokens = np.random.default_rng(1).integers(oracle.VOCAB, size=150)
    vector = np.linspace(-1, 1, model.spec.blocks[0].width_at(HEADS))
    with oracle.hooked(reference, HEADS, 0, oracle.change_for("clamp", vector, 2.0)):
        expected = reference(torch.tensor(tokens[None]), use_cache=False).logits[0]
    logits = jax.jit(sj.forward)(model, tokens, sj.Edit("clamp", HEADS, 0, vector, 2.0))
    np.testing.assert_allclose(logits, expected, atol=1e-3)


@pytest.mark.parametrize("family", ["qwen3_5_text", "nemotron_h"])
def test_eight_devices_give_what_one_does(tiny, family):
    model = tiny(family)[0]
    spread = sj.load(model.folder, "float32", mesh=(2, 2, 2))
    edit = sj.Edit("add", "resid_post", 0, DIRECTION, [0.0, 0.5, 1.0])
    reply = sj.Edit("add", "resid_post", 0, DIRECTION, positions="reply")

    def results(model):
        return [
            sj.score(model, PROMPTS, SHORT, edit, **SMALL),
            sj.gradient(model, PROMPTS, SHORT, [1, -1, 0], "resid_pre", 0, **SMALL),
            sj.generate(model, PROMPTS, edit, max_tokens=4, stop=(), **SMALL),
            sj.train(model, PROMPTS, [LINE[:10]] * len(PROMPTS), reply, steps=2, **SMALL).direction,
        ]

    for ours, expected in zip(results(spread), results(model), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-3)


def test_a_site_that_a_layer_lacks_is_refused_with_the_layers_that_have_it(tiny):
    model = tiny("nemotron_h")[0]
    with pytest.raises(sj.InputError, match=r"Layer 0 has no mlp_out.*layers 2, 4\."):
        sj.score(model, PROMPTS, SHORT, sj.Edit("add", "mlp_out", 0, DIRECTION))
    with pytest.raises(sj.InputError, match=r"Layer 2 has no attn_out.*layers 0, 1, 3\."):
        sj.capture(model, PROMPTS, [("attn_out", 2)])


@given(
    st.lists(st.lists(st.integers(0, 1), min_size=1, max_size=30), min_size=1, max_size=30),
    st.integers(1, 9),
    st.data(),
)
def test_chunks_give_every_node_its_own_past(sequences, size, data):
    """The memory is the list of nodes so far."""
    built = tree.build([np.array(sequence) for sequence in sequences])
    count = len(built.end)
    keep = data.draw(st.lists(st.integers(-1, count - 1), max_size=9))
    chunks = chunking.cut(built.end, size, keep)
    slots, past = {chunking.START: []}, {}
    for members, exit_index, source, target in list(zip(*chunks[:4], strict=True))[: chunks.used]:
        nodes = members[members < count].tolist()
        for node in nodes:
            assert node not in past
            past[node] = slots[source] + [n for n in nodes if n <= node < built.end[n]]
        slots[target] = past[nodes[exit_index]]
    assert past == {node: built.ancestors(np.array([node])).tolist() for node in range(count)}
    assert [slots[slot] for slot in chunks.kept] == [past.get(node, []) for node in keep]
    assert max(slots) < chunking.slots(count, len(keep))


def test_many_short_branches_share_chunks():
    turns = [[*range(30 * n), 1000 + k, 7, 8] for n in range(1, 200) for k in range(4)]
    built = tree.build([np.array(turn) for turn in turns])
    assert chunking.cut(built.end, 64).used < 1.2 * len(built.end) / 64
