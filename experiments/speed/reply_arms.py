"""Times 65 arms that edit only the reply against one unedited pass, and checks them with PyTorch.

    python experiments/speed/reply_arms.py DATA

DATA is a folder with when2call/when2call_test_llm_judge.jsonl.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import optax
import torch
import transformers
import workloads

import sakiko_jax as sj
from sakiko_jax.chat.templates import ChatTemplate, call_opener
from sakiko_jax.studies.models import DEFAULT_MODEL

ARMS, LAYER, NORM = 65, 20, 8.0
CHECKED_ARMS, CHECKED_ROWS = (0, 32, 64), 3  # PyTorch takes a whole pass for each candidate.


def timed(work: Callable[[], np.ndarray]) -> tuple[float, np.ndarray]:
    start, result = time.perf_counter(), work()
    return time.perf_counter() - start, result


def hooked_score(
    model: torch.nn.Module, prompt: list[int], reply: list[int], vector: torch.Tensor
) -> torch.Tensor:
    """The reply's mean log-probability, with the vector added from the last prompt token on."""
    edited = (torch.arange(len(prompt) + len(reply)) >= len(prompt) - 1)[:, None]
    with model.model.layers[LAYER].register_forward_hook(lambda _, __, h: h + edited * vector):
        logits = model(torch.tensor([prompt + reply]), logits_to_keep=len(reply) + 1).logits[0]
    return logits[:-1].log_softmax(-1)[range(len(reply)), reply].mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=10, help="of every tenth When2Call row")
    args = parser.parse_args()
    model = sj.load(DEFAULT_MODEL, "float32")
    chat = ChatTemplate(model.tokenizer)
    prompts = workloads.when2call(args.data, chat)[0]
    prompts = prompts[:: len(prompts) // args.rows][: args.rows]
    openings = [chat.tokenize(text) for text in (call_opener(chat.call_text), *workloads.OPENINGS)]
    vectors = np.random.default_rng(0).normal(size=(ARMS, model.width)).astype(np.float32)
    vectors *= NORM / np.linalg.norm(vectors, axis=1, keepdims=True)
    edit = sj.Edit("add", "resid_post", LAYER, vectors, positions="reply")
    rows = prompts, [openings] * len(prompts)

    # The first of each pair of runs includes compiling.
    unedited = [timed(lambda: sj.score(model, *rows))[0] for _ in range(2)]
    edited, (scores, _) = zip(
        *(timed(lambda: sj.score(model, *rows, edit)) for _ in range(2)), strict=True
    )

    peer = transformers.AutoModelForCausalLM.from_pretrained(DEFAULT_MODEL, dtype=torch.float32)
    peer.requires_grad_(False)
    shortest = np.argsort([len(prompt) for prompt in prompts])[:CHECKED_ROWS]
    gaps = [
        abs(hooked_score(peer, prompts[i], reply, torch.tensor(vectors[arm])) - scores[arm, i, k])
        for arm in CHECKED_ARMS
        for i in shortest
        for k, reply in enumerate(openings)
    ]

    # One step of plain descent at rate 1 moves the vector by minus its gradient.
    few, target = [prompts[i] for i in shortest], openings[1]
    start = sj.Edit("add", "resid_post", LAYER, vectors[0], positions="reply")
    fitted = sj.train(model, few, [target] * len(few), start, steps=1, optimizer=optax.sgd(1.0))
    vector = torch.tensor(vectors[0], requires_grad=True)
    (-sum(hooked_score(peer, prompt, target, vector) for prompt in few) / len(few)).backward()
    gradient_gap = np.linalg.norm(vectors[0] - fitted.direction - vector.grad.numpy())

    found = {
        "rows": len(prompts),
        "prompt_tokens": sum(map(len, prompts)),
        "unedited_seconds": unedited,
        "edited_seconds": edited,
        "ratio": [a / b for a, b in zip(edited, unedited, strict=True)],
        "largest_score_gap": float(max(gaps)),
        "largest_change_by_an_arm": float(np.ptp(scores, axis=0).max()),
        "relative_gradient_gap": float(gradient_gap / vector.grad.norm()),
    }
    print(json.dumps(found, indent=1))


if __name__ == "__main__":
    main()
