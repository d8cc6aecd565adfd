"""Runs an exported fix in transformers, and compares it with the test that certified it.

    python experiments/export/check.py out/exports/edit --fired 100 --unfired 24

The folder is from cases.py. This needs only torch and transformers, so that it can run in an
environment with no JAX. Batches are left-padded, in float32, and use the cache.
"""

import argparse
import contextlib
import importlib.util
import json
import random
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import safetensors
import torch
import transformers

BATCH, TIMED_TOKENS = 8, 32


def encode(tokenizer: Any, cases: list[dict], fix: Any) -> dict:
    """The left-padded prompts. With no `fix`, the conversations are taken as they are."""
    options = {"add_generation_prompt": True, "enable_thinking": False, "return_dict": False}
    prompts = [
        fix.encode(case["messages"], case["tools"])
        if fix
        else tokenizer.apply_chat_template(case["messages"], tools=case["tools"], **options)
        for case in cases
    ]
    return tokenizer.pad({"input_ids": prompts}, return_tensors="pt")


def write(model: Any, tokenizer: Any, cases: list[dict], fix: Any) -> tuple[list, list[bool]]:
    """Each case's reply as token ids, with no end token, and whether the `fix` fired on it."""
    replies, fired, end = [], [], tokenizer.eos_token_id
    for start in range(0, len(cases), BATCH):
        batch = encode(tokenizer, cases[start : start + BATCH], fix)
        output = model.generate(**batch, max_new_tokens=256, do_sample=False)
        for ids in output[:, batch["input_ids"].shape[1] :].tolist():
            replies.append(ids[: [*ids, end].index(end)])
        fired += fix.fired if fix else []
    return replies, fired


def seconds(model: Any, tokenizer: Any, case: dict, fix: Any) -> float:
    """The time of one request with a reply of a fixed length."""
    batch, start = encode(tokenizer, [case], fix), time.perf_counter()
    length = {"min_new_tokens": TIMED_TOKENS, "max_new_tokens": TIMED_TOKENS}
    model.generate(**batch, **length, do_sample=False)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--fired", type=int, default=100, help="rows on which the audit fired")
    parser.add_argument("--unfired", type=int, default=24, help="rows on which it did not")
    parser.add_argument("--timed", type=int, default=6, help="fired rows to time")
    args = parser.parse_args()
    sys.path.insert(0, str(args.folder))
    from sakiko_fix import attach

    path = args.folder / "fix.safetensors"
    with safetensors.safe_open(path, "pt") as file:
        audited = json.loads(file.metadata()["sakiko_fix"])["model"]
    source = {"pretrained_model_name_or_path": audited["name"], "revision": audited["revision"]}
    model = transformers.AutoModelForCausalLM.from_pretrained(**source, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(**source, padding_side="left")
    print(f"JAX is {'installed' if importlib.util.find_spec('jax') else 'not installed'}.")

    cases = json.loads((args.folder / "cases.json").read_bytes())
    random.Random(0).shuffle(cases)
    fired = [case for case in cases if case["fired"]][: args.fired]
    unfired = [case for case in cases if not case["fired"]][: args.unfired]
    # Like lengths waste less on padding. Fired and unfired rows still share batches.
    chosen = sorted(
        fired + unfired, key=lambda case: len(json.dumps(case["messages"] + case["tools"]))
    )
    with attach(model, path, tokenizer) as fix:
        replies, fires = write(model, tokenizer, chosen, fix)
    agreed = sum(case["fired"] == now for case, now in zip(chosen, fires, strict=True))
    print(f"Fires as in the test: {agreed} of {len(chosen)}")
    pairs = [*zip(chosen, replies, strict=True)]
    texts = [(case["reply"], tokenizer.decode(ids)) for case, ids in pairs if case["fired"]]
    print(f"Fired rows with the tested reply: {sum(a == b for a, b in texts)} of {len(texts)}")
    for tested, written in (pair for pair in texts if pair[0] != pair[1]):
        print(f"  tested {tested!r}\n  wrote  {written!r}")
    left = [(case, ids) for case, ids in pairs if not case["fired"]]
    plain, _ = write(model, tokenizer, [case for case, _ in left], None)
    same = sum(ids == other for (_, ids), other in zip(left, plain, strict=True))
    print(f"Unfired rows with the plain model's tokens: {same} of {len(left)}")

    times: dict[bool, list[float]] = {False: [], True: []}
    for i, case in enumerate(fired[: args.timed]):
        for is_fixed in (i % 2 == 0, i % 2 == 1):  # Each goes first in turn.
            with attach(model, path, tokenizer) if is_fixed else contextlib.nullcontext() as fix:
                times[is_fixed].append(seconds(model, tokenizer, case, fix))
    added = [a / b - 1 for a, b in zip(times[True], times[False], strict=True)]
    print(
        f"A request takes {statistics.mean(times[False]):.2f} s without the fix. The fix adds a "
        f"median of {statistics.median(added):+.1%} ({min(added):+.1%} to {max(added):+.1%})."
    )


if __name__ == "__main__":
    main()
