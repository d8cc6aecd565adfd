"""The other ways to run a workload. Each loads its model, and returns a function that is timed."""

import contextlib
import functools
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers
from workloads import REPLY_TOKENS, Workload

Runner = Callable[[Workload], np.ndarray]

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_tensor = functools.partial(torch.tensor, device=DEVICE)


@functools.cache
def load(name: str, dtype: str) -> Any:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, dtype))
    return model.to(DEVICE)


def _mlp_name(model: Any) -> str:
    return "shared_mlp" if model.config.model_type == "granitemoehybrid" else "mlp"


def _hooked(
    model: Any, layer: int, shifts: np.ndarray, positions: str = "all"
) -> contextlib.AbstractContextManager:
    """The batch holds the arms in order, each as many times as the others."""
    if not shifts.any():
        return contextlib.nullcontext()
    shift, first = _tensor(shifts, dtype=model.dtype)[:, None], -1 if positions == "reply" else 0

    def add(_: Any, __: Any, out: torch.Tensor) -> None:
        out[:, first:] += shift.repeat_interleave(len(out) // len(shift), 0)

    return getattr(model.model.layers[layer], _mlp_name(model)).register_forward_hook(add)


def _mean(logits: torch.Tensor, candidate: list[int]) -> float:
    predicted = logits[-len(candidate) - 1 : -1].float().log_softmax(-1)
    return predicted[range(len(candidate)), candidate].mean().item()


def _one_by_one(work: Workload, score: Callable[[np.ndarray, list, list], float]) -> np.ndarray:
    rows = list(zip(work.prompts, work.candidates, strict=True))
    return np.array([[[score(v, p, c) for c in cs] for p, cs in rows] for v in work.shifts])


def hook_loop(name: str, dtype: str) -> Runner:
    """A forward hook, and one whole pass for each arm, row and candidate."""
    model = load(name, dtype)

    def score(layer: int, shift: np.ndarray, prompt: list[int], candidate: list[int]) -> float:
        with _hooked(model, layer, shift[None]):
            return _mean(model(_tensor([prompt + candidate]), use_cache=False).logits[0], candidate)

    return lambda work: _one_by_one(work, functools.partial(score, work.layer))


def careful(name: str, dtype: str) -> Runner:
    """The prompt is cached across candidates, arms are batched, and logits exist only if scored."""
    model = load(name, dtype)

    def row(arms: int, prompt: list[int], options: list[list[int]]) -> np.ndarray:
        cache = model.model(_tensor([prompt[:-1]] * arms), use_cache=True).past_key_values
        cache.batch_repeat_interleave(len(options))
        lengths = _tensor([len(option) for option in options])
        tokens = torch.nn.utils.rnn.pad_sequence([_tensor(prompt[-1:] + o) for o in options], True)
        scored = (torch.arange(tokens.shape[1] - 1, device=DEVICE) < lengths[:, None]).repeat(
            arms, 1
        )
        tokens = tokens.repeat(arms, 1)
        hidden = model.model(tokens[:, :-1], past_key_values=cache).last_hidden_state[scored]
        logits = model.lm_head(hidden).float() / getattr(model.config, "logits_scaling", 1)
        table = torch.zeros(scored.shape, device=DEVICE)
        table[scored] = logits.log_softmax(-1).gather(1, tokens[:, 1:][scored][:, None])[:, 0]
        return (table.sum(1).reshape(arms, -1) / lengths).cpu().numpy()

    def run(work: Workload) -> np.ndarray:
        with _hooked(model, work.layer, work.shifts):
            pairs = zip(work.prompts, work.candidates, strict=True)
            return np.stack([row(len(work.shifts), *pair) for pair in pairs], axis=1)

    return run


def lm_eval(name: str, dtype: str) -> Runner:
    """lm-evaluation-harness's `steered` model. Only a GPU has the memory to batch long rows."""
    from lm_eval.models.hf_steered import SteeredModel

    with tempfile.NamedTemporaryFile(suffix=".pt") as file:
        torch.save({}, file.name)
        batch = 4 if DEVICE == "cuda" else 1
        harness = SteeredModel(name, file.name, device=DEVICE, dtype=dtype, batch_size=batch)

    def arm(work: Workload, shift: np.ndarray) -> np.ndarray:
        vector = _tensor(shift, dtype=harness.model.dtype)
        add = functools.partial(harness.add, vector=vector, head_index=None)
        harness.hook_to_steer = {f"layers.{work.layer}.{_mlp_name(harness.model)}": add}
        rows = zip(work.prompts, work.candidates, strict=True)
        requests = [(None, prompt, c) for prompt, options in rows for c in options]
        found = harness._loglikelihood_tokens(requests, disable_tqdm=True)
        means = [total / len(c) for (total, _), (*_, c) in zip(found, requests, strict=True)]
        return np.reshape(means, (len(work.prompts), -1))

    return lambda work: np.array([arm(work, shift) for shift in work.shifts])


def nnsight(name: str, dtype: str) -> Runner:
    """One trace for each arm, row and candidate, with logits only where scored."""
    from nnsight import NNsight

    plain = load(name, dtype)
    model = NNsight(plain)

    def score(layer: int, shift: np.ndarray, prompt: list[int], candidate: list[int]) -> float:
        mlp = getattr(model.model.layers[layer], _mlp_name(plain))
        options = {"use_cache": False, "logits_to_keep": len(candidate) + 1}
        with model.trace(_tensor([prompt + candidate]), **options):
            mlp.output = mlp.output + _tensor(shift, dtype=plain.dtype)
            logits = model.output.logits.save()
        return _mean(logits[0], candidate)

    return lambda work: _one_by_one(work, functools.partial(score, work.layer))


def generate(name: str, dtype: str) -> Runner:
    """transformers' `generate`, with every arm and row in one left-padded batch."""
    model = load(name, dtype)

    def run(work: Workload) -> np.ndarray:
        rows = [_tensor(prompt) for prompt in work.prompts] * len(work.shifts)
        tokens = torch.nn.utils.rnn.pad_sequence(rows, True, -1, "left")
        options = {"max_new_tokens": REPLY_TOKENS, "do_sample": False, "eos_token_id": None}
        with _hooked(model, work.layer, work.shifts, work.positions):
            made = model.generate(tokens.clamp(0), attention_mask=(tokens >= 0).long(), **options)
        return made[:, tokens.shape[1] :].reshape(len(work.shifts), -1, REPLY_TOKENS).cpu().numpy()

    return run
