"""The sizes and routes that an accelerator takes, against PyTorch. A CPU is made to take them."""

import os
import subprocess
import sys

import numpy as np
import optax
import pytest
import torch

import sakiko_jax as sj
from sakiko_jax.engine import batching
from sakiko_jax.models.mixers.attention import chunked
from tests import oracle
from tests.engine.test_generation import DIRECTIONS, OPTIONS, PROMPTS, greedy
from tests.engine.test_reply_positions import from_token


@pytest.fixture
def as_accelerator(monkeypatch):
    monkeypatch.setattr(batching, "is_cpu", lambda _: False)
    monkeypatch.delattr(chunked, "attend_reply")


# Between them: windows, sinks, a cap on the logits, and keys borrowed from a lower layer.
@pytest.mark.parametrize("family", ["gemma2", "gemma4_text", "gpt_oss"])
def test_decoding_over_the_whole_tree_matches_hooks(tiny, family, as_accelerator):
    model, reference = tiny(family)
    replies = sj.generate(model, PROMPTS, sj.Edit("add", "attn_out", 1, DIRECTIONS, 2.0), **OPTIONS)
    for arm, direction in zip(replies, DIRECTIONS, strict=True):
        with oracle.hooked(reference, "attn_out", 1, oracle.change_for("add", direction, 2.0)):
            assert arm == [greedy(reference, prompt) for prompt in PROMPTS]


@pytest.mark.parametrize("states_fit", [True, False])
def test_training_follows_autograd_wherever_the_prefixes_are_kept(tiny, monkeypatch, states_fit):
    model, reference = tiny("llama")
    monkeypatch.setattr(batching.Sizes, "holds_states", lambda *_: states_fit)
    target, start = [11, 12], sj.Edit("add", "mlp_out", 1, np.zeros(model.width), positions="reply")
    options = {"steps": 1, "optimizer": optax.sgd(1.0), "batching": sj.Batching(16, tree=20)}
    fitted = sj.train(model, PROMPTS, [target] * len(PROMPTS), start, **options)
    shift = torch.zeros(model.width, requires_grad=True)
    for prompt in PROMPTS:
        with oracle.hooked(reference, "mlp_out", 1, from_token(len(prompt) - 1, shift.add)):
            (oracle.score_one(reference, prompt, target) / len(PROMPTS)).backward()
    np.testing.assert_allclose(fitted.direction, shift.grad, atol=1e-4)


@pytest.mark.parametrize("imports", ["jax, sakiko_jax", "sakiko_jax, jax"])
def test_naming_one_platform_leaves_the_cpu_for_the_statistics(imports):
    """No backend starts, so the named one need not be there."""
    script = f"import {imports}; print(jax.config.jax_platforms)"
    printed = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | {"JAX_PLATFORMS": "cuda"}, text=True
    )
    assert printed.strip() == "cuda,cpu"
