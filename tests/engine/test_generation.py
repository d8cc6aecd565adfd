"""Cached decoding against one plain PyTorch pass for each token."""

import numpy as np
import pytest
import scipy.stats
import torch

import sakiko_jax as sj
from tests import oracle

rng = np.random.default_rng(0)
PREFIX = rng.integers(3, oracle.VOCAB, 35).tolist()
PROMPTS = [[*PREFIX, 5, 6, 7], [4, 8], [*PREFIX, 5, 9]]
DIRECTIONS = rng.normal(size=(2, oracle.WIDTH))
OPTIONS = {"max_tokens": 12, "stop": (), "batching": sj.Batching(block=32)}


def greedy(reference, prompt, steps=12):
    tokens = list(prompt)
    for _ in range(steps):
        tokens.append(
            int(reference(torch.tensor([tokens]), use_cache=False).logits[0, -1].argmax())
        )
    return tokens[len(prompt) :]


@pytest.mark.parametrize("family", ["llama", "gemma4_text", "gpt_oss", "phi3"])
def test_steered_replies_match_hooks(tiny, family):
    model, reference = tiny(family)
    prompts = [*PROMPTS, PREFIX * 3]  # The last is past LongRoPE's switch.
    replies = sj.generate(model, prompts, sj.Edit("add", "attn_out", 1, DIRECTIONS, 2.0), **OPTIONS)
    for arm, direction in zip(replies, DIRECTIONS, strict=True):
        with oracle.hooked(reference, "attn_out", 1, oracle.change_for("add", direction, 2.0)):
            assert arm == [greedy(reference, prompt) for prompt in prompts]
    assert replies[0] != replies[1]


def test_a_reply_outgrows_its_first_cache(tiny):
    model, reference = tiny("qwen2")
    found = sj.generate(model, PROMPTS[1:2], **OPTIONS | {"max_tokens": 110})
    assert found == [greedy(reference, PROMPTS[1], 110)]


@pytest.mark.parametrize("rule", ["prompt", "reply"])
@pytest.mark.parametrize(("op", "site"), [("clamp", "resid_pre"), ("ablate", "resid_post")])
def test_positions_keep_their_meaning_under_the_cache(tiny, rule, op, site):
    (model, reference), prompt = tiny("llama"), PROMPTS[0]
    direction = oracle.capture(reference, prompt, site, 2)[-1]
    change = oracle.change_for(op, direction, -9.0)

    def where_asked(h):
        place = torch.arange(h.shape[1])[:, None]
        inside = place < len(prompt) if rule == "prompt" else place >= len(prompt) - 1
        return torch.where(inside, change(h), h)

    with oracle.hooked(reference, site, 2, where_asked):
        expected = greedy(reference, prompt)
    edit = sj.Edit(op, site, 2, direction, -9.0, rule)
    assert sj.generate(model, [prompt], edit, **OPTIONS) == [expected]
    assert expected != greedy(reference, prompt)


def test_each_reply_ends_at_its_own_stop_token(tiny):
    model, reference = tiny("llama")
    whole = [greedy(reference, prompt) for prompt in PROMPTS]
    stop = whole[0][3]
    expected = [reply[: reply.index(stop) + 1] if stop in reply else reply for reply in whole]
    assert sj.generate(model, PROMPTS, **OPTIONS | {"stop": [stop]}) == expected
    assert len({len(reply) for reply in expected}) > 1
    assert model.end_tokens == [2]


def test_samples_follow_the_model_and_the_seed_but_not_the_batch(tiny):
    model, reference = tiny("llama")
    options, prompts = OPTIONS | {"max_tokens": 1, "temperature": 1.5}, [PROMPTS[1]] * 1920
    drawn = np.ravel(sj.generate(model, prompts, **options))
    chances = (reference(torch.tensor(prompts[:1])).logits[0, -1].double() / 1.5).softmax(-1)
    counts = np.bincount(drawn, minlength=oracle.VOCAB)
    assert scipy.stats.chisquare(counts, len(drawn) * chances.numpy()).pvalue > 0.01
    assert np.ravel(sj.generate(model, prompts[:3], **options)).tolist() == drawn[:3].tolist()
    assert (np.ravel(sj.generate(model, prompts[:64], seed=1, **options)) != drawn[:64]).any()


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("llama", {"max_tokens": 500}, "past 512, its limit"),
        ("phi3", {"max_tokens": 50}, "past 75, where LongRoPE"),
        ("llama", {"max_tokens": 0}, "at least 1"),
        ("llama", {"stop": ["</s>"]}, "token ids"),
        ("llama", {"temperature": -1}, "temperature"),
    ],
)
def test_bad_input(tiny, family, options, message):
    with pytest.raises(sj.InputError, match=message):
        sj.generate(tiny(family)[0], PROMPTS, **options)


def test_dropping_finished_rows_changes_no_reply(tiny):
    model, _ = tiny("llama")
    prompts = [[*PREFIX[:n], 4] for n in range(24)]
    options = OPTIONS | {"temperature": 2.0}
    stop = range(15)
    cut = [
        reply[: next((i + 1 for i, token in enumerate(reply) if token in stop), None)]
        for reply in sj.generate(model, prompts, **options)
    ]
    assert sj.generate(model, prompts, **options | {"stop": stop}) == cut
    assert 0 < sum(len(reply) == 12 for reply in cut) <= 8
