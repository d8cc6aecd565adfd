"""Parity on downloaded checkpoints, in float32."""

import jax
import numpy as np
import pytest
import torch
import transformers

import sakiko_jax as sj
from sakiko_jax.interventions import SITES
from sakiko_jax.models.decoder import Embedder
from tests import oracle

SYSTEM = "You help travellers. Be brief, and ask when a request lacks something that you need."
QUESTIONS = "What is the weather in Oslo?", "Book me a flight."
REPLIES = "Sure", "Could you tell me where?"
BATCHING = sj.Batching(block=32)


def loaded(name):
    model = sj.load(name, "float32")
    reference = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompts = [
        sj.encode(model, [{"role": "system", "content": SYSTEM}, {"role": "user", "content": q}])
        for q in QUESTIONS
    ]
    options = [model.tokenizer.encode(reply, add_special_tokens=False) for reply in REPLIES]
    return model, reference.eval().requires_grad_(False), prompts, [options] * 2


@pytest.fixture(scope="module")
def granite():
    return loaded("ibm-granite/granite-4.0-350m")


def test_smollm2_scores():
    model, reference, *rows = loaded("HuggingFaceTB/SmolLM2-135M-Instruct")
    ours = sj.score(model, *rows, batching=BATCHING)
    np.testing.assert_allclose(ours, oracle.score(reference, *rows), atol=1e-3)


@pytest.mark.parametrize("site", SITES)
def test_granite_scores_with_each_op(granite, site, record_property):
    model, reference, prompts, candidates = granite
    rows = prompts[:1], [candidates[0][1:]]
    direction = np.random.default_rng(0).normal(size=model.width)
    unedited = oracle.score(reference, *rows)
    for op in ("add", "clamp", "ablate"):
        with oracle.hooked(reference, site, 16, oracle.change_for(op, direction, -0.5)):
            expected = oracle.score(reference, *rows)
        ours = sj.score(model, *rows, sj.Edit(op, site, 16, direction, -0.5), batching=BATCHING)
        record_property(op, float(np.abs(ours - expected).max()))
        record_property("effect", float(np.abs(expected - unedited).max()))
        assert np.abs(ours - expected).max() < min(1e-3, np.abs(expected - unedited).max() / 10)


def test_granite_where_float32_is_ill_conditioned(granite):
    """Its first token is a thousand times longer than the rest, and this edit upsets it."""
    model, reference, prompts, candidates = granite
    rows, point = (prompts[:1], [candidates[0][1:]]), ("resid_post", 16)
    direction = oracle.capture(reference, prompts[0], *point)[-1]
    with oracle.hooked(reference, *point, oracle.change_for("ablate", direction, 0)):
        expected = oracle.score(reference, *rows)
    ours = sj.score(model, *rows, sj.Edit("ablate", *point, direction), batching=BATCHING)
    np.testing.assert_allclose(ours, expected, atol=1e-2)


def test_granite_gradients_through_a_shared_prefix(granite, record_property):
    model, reference, prompts, candidates = granite
    ours = sj.gradient(model, prompts, candidates, [1, -1], "mlp_out", 16, batching=BATCHING)
    for row, prompt in enumerate(prompts):
        expected = oracle.gradient(reference, prompt, candidates[row], [1, -1], "mlp_out", 16)
        record_property("cosine", oracle.cosine(ours[row], expected))
        assert oracle.cosine(ours[row], expected) >= 0.999
    assert oracle.cosine(*ours) < 0.99


def test_granite_generates_what_hooks_do(granite):
    model, reference, prompts, _ = granite
    direction = np.random.default_rng(0).normal(size=model.width)
    edit = sj.Edit("add", "mlp_out", 16, direction, np.array([0.0, 1.0]))
    ours = sj.generate(model, prompts, edit, max_tokens=12, batching=BATCHING)
    for replies, strength in zip(ours, (0.0, 1.0), strict=True):
        with oracle.hooked(reference, "mlp_out", 16, oracle.change_for("add", direction, strength)):
            for prompt, reply in zip(prompts, replies, strict=True):
                ids = reference.generate(torch.tensor([prompt]), max_new_tokens=12, do_sample=False)
                assert reply == ids[0, len(prompt) :].tolist()
    assert ours[0] != ours[1]


def test_a_scored_tokens_logit_is_the_one_in_its_softmax():
    """Or, in 16 bits, a likely token gets a probability above one."""
    model = sj.load("ibm-granite/granite-4.0-350m", "bfloat16")
    h, tokens = np.random.default_rng(0).normal(size=(8, model.width)), np.arange(8)
    read = jax.jit(Embedder(model.spec).apply, static_argnames="method")
    params = model.embedder_params
    every = read({"params": params}, h, method="logits")
    picked = read({"params": params}, h, tokens, method="logit_of")
    np.testing.assert_allclose(picked, every[tokens, tokens], atol=1e-4)
