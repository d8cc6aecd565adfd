"""A reply's biased, banned and forced first tokens, against transformers' logits processors."""

import functools

import numpy as np
import pytest
import scipy.stats
import torch
import transformers

import sakiko_jax as sj
from sakiko_jax.engine.decoding import LogitBias
from sakiko_jax.engine.prefill import Order, Steering, prefill
from tests import oracle

rng = np.random.default_rng(0)
PROMPTS = [rng.integers(3, oracle.VOCAB, n).tolist() for n in (5, 40, 1, 17, 33, 9)]
VECTOR = rng.normal(size=oracle.WIDTH).astype(np.float32)
POINT, LONGEST, TOKEN = ("resid_post", 1), 6, 11
SMALL = sj.Batching(16, 64)


def quiet(_):
    pass


def first_logits(reference, prompt):
    return reference(torch.tensor([prompt])).logits[0, -1].double()


def expected_reply(reference, prompt, steering):
    def bias(ids, scores):
        if ids.shape[1] == len(prompt) and steering.bias.token >= 0:
            scores[:, steering.bias.token] += steering.bias.amount
        return scores

    def add(h):
        if steering.vector is None:
            return h
        return (
            h
            + torch.tensor(steering.vector) * (torch.arange(h.shape[1]) >= len(prompt) - 1)[:, None]
        )

    ids = torch.tensor([[*prompt, *steering.opening]])
    with oracle.hooked(reference, *POINT, add):
        written = reference.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            logits_processor=transformers.LogitsProcessorList([bias]),
            max_length=len(prompt) + LONGEST,
            use_cache=False,
            pad_token_id=0,
        )
    return written[0, len(prompt) :].tolist()


@pytest.fixture(scope="module")
def cases(tiny):
    """Each prompt's steerings, with the replies that transformers writes under them."""
    reference = tiny("llama")[1]

    def of(prompt):
        logits = first_logits(reference, prompt)
        best, gap = int(logits.argmax()), float(logits.max() - logits[TOKEN])
        steerings = [
            Steering(),
            Steering(bias=LogitBias(TOKEN, gap - 0.01)),
            Steering(bias=LogitBias(TOKEN, gap + 0.01)),
            Steering(bias=LogitBias(0, 99.0)),  # It would win every step, were it kept on.
            Steering(bias=LogitBias(best, -np.inf)),
            Steering(opening=(7,)),
            Steering(opening=(8, 9, 10)),
            Steering(VECTOR, LogitBias(best, -np.inf)),
            Steering(VECTOR, opening=(8, 9)),
        ]
        return [(steering, expected_reply(reference, prompt, steering)) for steering in steerings]

    return [*map(of, PROMPTS)]


@pytest.mark.parametrize("mesh", [(), (2, 2, 2)], ids=str)
def test_each_order_is_steered_as_in_transformers_in_refilled_slots(tiny, cases, mesh, monkeypatch):
    model, reference = tiny("llama")
    model = sj.load(model.folder, "float32", mesh=mesh) if mesh else model
    monkeypatch.setattr("sakiko_jax.engine.batching.Sizes.slots", lambda *_: 4)
    seen = []
    for part in prefill(model, PROMPTS, POINT, SMALL, quiet):
        orders, expected = [], []
        for place in part.places:
            for i, (steering, reply) in enumerate(cases[place]):
                length = 2 + (place + i) % LONGEST  # So that slots are at different steps.
                orders.append(Order(place, steering, lambda t, n=length: len(t) == n))
                expected.append(reply[:length])
        assert [reply.tokens for reply in part.write(orders, POINT, LONGEST, quiet)] == expected

        logits = np.array([first_logits(reference, PROMPTS[place]) for place in part.places])
        for token in (0, int(logits[0].argmax()), oracle.VOCAB - 1):
            leads = logits[:, token] - np.delete(logits, token, axis=1).max(axis=1)
            np.testing.assert_allclose(part.margins(token, POINT, LONGEST), leads, atol=1e-3)
        seen += part.places
    assert sorted(seen) == [*range(len(PROMPTS))]
    for (_, plain), (_, too_little), (_, enough), *_ in cases:
        assert too_little == plain and enough[0] == TOKEN != plain[0]


def test_an_opening_is_cut_by_the_limit_and_by_an_end_token(tiny):
    model = tiny("llama")[0]
    part = next(prefill(model, PROMPTS[:1], POINT, SMALL, quiet))
    openings = [range(10, 20), [7, *model.end_tokens, 8]]
    replies = part.write([Order(0, Steering(opening=o)) for o in openings], POINT, LONGEST, quiet)
    assert [reply.tokens for reply in replies] == [[*range(10, 16)], [7, *model.end_tokens]]


def test_a_sampled_reply_has_the_noise_of_its_row_in_generate(tiny):
    model = tiny("llama")[0]
    generate = functools.partial(
        sj.generate, model, PROMPTS, max_tokens=LONGEST, temperature=2.0, batching=SMALL
    )
    plain, edited = generate(seed=3), generate(sj.Edit("add", *POINT, VECTOR, 1, "reply"), seed=3)
    for part in prefill(model, PROMPTS, POINT, SMALL, quiet):
        for place in part.places:
            steerings = [Steering(VECTOR), Steering(), Steering(opening=plain[place][:2])]
            orders = [Order(place, steering) for steering in steerings]
            replies = part.write(orders, POINT, LONGEST, quiet, 2.0, 3)
            assert [reply.tokens for reply in replies] == [edited[place], *[plain[place]] * 2]
    assert generate(seed=4) != plain != edited


@pytest.mark.parametrize("amount", [4.0, -np.inf])
def test_a_biased_first_token_is_sampled_as_in_transformers(tiny, amount):
    (model, reference), prompt, draws = tiny("llama"), PROMPTS[0], 600
    logits, ids = first_logits(reference, prompt)[None], torch.tensor([prompt])
    token = int(logits.argmax())
    processors = [
        transformers.SequenceBiasLogitsProcessor({(token,): amount}),
        transformers.TemperatureLogitsWarper(2.0),
    ]
    chances = transformers.LogitsProcessorList(processors)(ids, logits).softmax(-1)[0].numpy()
    part = next(prefill(model, [prompt] * draws, POINT, SMALL, quiet))
    orders = [Order(place, Steering(bias=LogitBias(token, amount))) for place in part.places]
    first = [reply.tokens[0] for reply in part.write(orders, POINT, 1, quiet, 2.0)]
    counts, possible = np.bincount(first, minlength=oracle.VOCAB), chances > 0
    assert counts[possible].sum() == draws
    assert scipy.stats.chisquare(counts[possible], draws * chances[possible]).pvalue > 1e-3
    assert scipy.stats.binomtest(counts[token], draws, chances[token]).pvalue > 1e-3
