"""Times a 16-arm sweep against the usual PyTorch hook loop, on every tenth When2Call row.

    python experiments/benchmark_sweep.py when2call_test_llm_judge.jsonl

Needs the `test` extra, for PyTorch. The loop makes one forward pass per candidate and arm. It is
timed on one arm and scaled to all. With `--loop-seconds` it stops after the row on which that time
runs out: the time of the other rows is then estimated from their token count, and `at_least`
gives the speed-up if they had cost nothing.
"""

import argparse
import json
import os
import time
from pathlib import Path

import jax
import numpy as np
import torch
import transformers

import sakiko_jax as sj
from sakiko_jax.data.chat import Chat

ARMS, LAYER, STRENGTH = 16, 16, 5.0


def read_rows(path: Path, chat: Chat) -> tuple[list, list]:
    prompts, candidates = [], []
    for line in path.read_text(encoding="utf-8").splitlines()[::10]:
        row = json.loads(line)
        tools = [json.loads(tool) for tool in row["tools"]]
        prompts.append(chat.prompt_ids([{"role": "user", "content": row["question"]}], tools))
        candidates.append([chat.text_ids(text) for text in row["answers"].values()])
    return prompts, candidates


def time_engine(model: object, prompts: list, candidates: list, directions: np.ndarray) -> tuple:
    """Scores, seconds in all, and the part of them spent tracing and compiling."""
    compiling = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: compiling.append(seconds * ("/compile/" in event))
    )
    start = time.perf_counter()
    edit = sj.Edit("add", "mlp_out", LAYER, directions, STRENGTH)
    scores = sj.score(model, prompts, candidates, edit)
    return scores, time.perf_counter() - start, sum(compiling)


@torch.inference_mode()
def time_loop(
    name: str, dtype: str, prompts: list, candidates: list, direction: np.ndarray, budget: float
) -> tuple:
    """Scores of the rows that were reached, and seconds."""
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, dtype))
    block, shift = model.model.layers[LAYER], torch.tensor(STRENGTH * direction, dtype=model.dtype)
    mlp = block.shared_mlp if hasattr(block, "shared_mlp") else block.mlp
    mlp.register_forward_hook(lambda _, __, output: output + shift)

    def score(prompt: list[int], candidate: list[int]) -> float:
        logits = model(torch.tensor([prompt + candidate]), use_cache=False).logits[0]
        predicted = logits[len(prompt) - 1 : -1].float().log_softmax(-1)
        return predicted[range(len(candidate)), candidate].mean().item()

    score(prompts[0][:8], candidates[0][0][:2])
    scores, start = [], time.perf_counter()
    for prompt, options in zip(prompts, candidates, strict=True):
        scores.append([score(prompt, option) for option in options])
        if time.perf_counter() - start > budget:
            break
    return np.array(scores), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--loop-dtypes", nargs="+", default=["bfloat16"])
    parser.add_argument("--loop-seconds", type=float, nargs="+", help="one for each loop dtype")
    args = parser.parse_args()

    model = sj.load(args.model, args.dtype)
    prompts, candidates = read_rows(args.file, Chat(model.tokenizer))
    tokens = [sum(len(p) + len(c) for c in cs) for p, cs in zip(prompts, candidates, strict=True)]
    directions = np.random.default_rng(0).normal(size=(ARMS, model.width))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)

    ours, seconds, compiling = time_engine(model, prompts, candidates, directions)
    setting = {"cores": os.cpu_count(), "backend": jax.default_backend(), "rows": len(prompts)}
    print(json.dumps(setting | {"seconds": seconds, "compiling": compiling}), flush=True)
    budgets = args.loop_seconds or [np.inf] * len(args.loop_dtypes)
    for dtype, budget in zip(args.loop_dtypes, budgets, strict=True):
        theirs, spent = time_loop(args.model, dtype, prompts, candidates, directions[0], budget)
        whole = ARMS * spent * sum(tokens) / sum(tokens[: len(theirs)])
        loop = {
            "loop_dtype": dtype,
            "rows_timed": len(theirs),
            "seconds_timed": spent,
            "seconds_scaled": whole,
            "speed_up": whole / seconds,
            "at_least": ARMS * spent / seconds,
            "largest_score_difference": float(np.abs(theirs - ours[0, : len(theirs)]).max()),
        }
        print(json.dumps(loop), flush=True)


if __name__ == "__main__":
    main()
