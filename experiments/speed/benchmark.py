"""Times sakiko_jax against other ways to run the same sweep, on one model and dtype.

    python experiments/speed/benchmark.py DATA --peer-arms 1 --peer-rows 5

DATA holds when2call/when2call_test_llm_judge.jsonl, popqa/popqa_longtail.jsonl, and tau_bench/ with
gpt-4o-airline.json and airline_tools.json. Install the `test` extra, lm-eval and nnsight.
Each contender runs in a process of its own, after a warm-up, and prints one line of JSON. A peer
that is timed on part of a workload is scaled to the whole by prompt tokens and arms.
"""

import argparse
import concurrent.futures
import dataclasses
import json
import multiprocessing
import resource
import time
from pathlib import Path
from typing import Any

import numpy as np
import workloads
from workloads import MAP_STRENGTHS, REPLY_TOKENS, Workload

from sakiko_jax.chat.templates import ChatTemplate
from sakiko_jax.models import loading
from sakiko_jax.models.model import load_tokenizer

SCORERS = ("hook_loop", "careful", "lm_eval", "nnsight")


def ours(args: argparse.Namespace, work: Workload) -> tuple[np.ndarray, dict[str, Any]]:
    import jax

    import sakiko_jax as sj
    from sakiko_jax.engine import cost
    from sakiko_jax.engine.batching import Sizes

    model, batching, compiling = (
        sj.load(args.model, args.dtype),
        sj.Batching(*args.batching, args.fused),
        [],
    )
    rate = cost.matmul_rate(model.dtype)
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: compiling.append(seconds * ("/compile/" in event))
    )
    # A zero shift has no direction, so it is a unit one at strength zero.
    moves = work.shifts.any(axis=1)
    edit = sj.Edit("add", "mlp_out", work.layer, np.where(moves[:, None], work.shifts, 1), moves)
    times = []
    for _ in range(args.repeats):
        start = time.perf_counter()
        if work.layers > 1:
            options = {"site": "mlp_out", "strengths": MAP_STRENGTHS, "random": 0}
            vector = work.shifts[0] / MAP_STRENGTHS[0]
            grid = sj.sweep(
                model, work.prompts, work.candidates, vector, batching=batching, **options
            )
            found = grid.score.sel(layer=work.layer, op="add", direction=0).to_numpy()
        elif work.candidates:
            found = sj.score(model, work.prompts, work.candidates, edit, batching=batching)
        else:
            options = {"max_tokens": REPLY_TOKENS, "stop": (), "batching": batching}
            found = np.array(sj.generate(model, work.prompts, edit, **options))
        times.append(time.perf_counter() - start)
    device = jax.devices()[0]
    figures = {
        "device": device.device_kind,
        "seconds": min(times),
        "first_seconds": times[0],
        "compiling_seconds": sum(compiling),
        "peak_gb": _peak((device.memory_stats() or {}).get("peak_bytes_in_use")),
    }
    if work.candidates and work.layers == 1:
        sizes = Sizes(batching, model.spec, model.dtype, model.mesh)
        size = cost.tally(model.spec, sizes, work.prompts, work.candidates)
        useful = cost.flops(model.spec, size, stop=work.layer + 1)
        useful += len(work.shifts) * cost.flops(model.spec, size, work.layer + 1)
        figures |= {"matmul_gflops": rate / 1e9, "useful_share": useful / min(times) / rate}
    return found, figures


def peer(name: str, args: argparse.Namespace, work: Workload) -> tuple[np.ndarray, dict[str, Any]]:
    import peers
    import torch

    run, first = getattr(peers, name)(args.model, args.dtype), work.part(1, 1)
    times = []
    with torch.no_grad():
        run(dataclasses.replace(first, prompts=[first.prompts[0][-8:]]))
        for _ in range(args.repeats):
            start = time.perf_counter()
            found = run(work)
            times.append(time.perf_counter() - start)
    on_gpu = torch.cuda.max_memory_allocated() if peers.DEVICE == "cuda" else None
    return found, {"seconds_timed": min(times), "peak_gb": _peak(on_gpu)}


def _peak(on_device: int | None) -> float:
    return (on_device or 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss) / 1e9


def alone(function: Any, *args: Any) -> Any:
    spawn = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, spawn) as pool:
        return pool.submit(function, *args).result()


def compare(name: str, args: argparse.Namespace, work: Workload) -> None:
    expected, figures = alone(ours, args, work)
    print(json.dumps({"workload": name, "contender": "ours"} | figures), flush=True)
    for contender in args.peers if work.candidates else ["generate"] * bool(args.peers):
        # On a GPU, batching arms is what it is for.
        batched = contender == "careful" and figures["device"] != "cpu"
        rows = (contender == "hook_loop" and args.loop_rows) or args.peer_rows
        part = (
            work
            if contender == "generate"
            else work.part(rows, None if batched else args.peer_arms)
        )
        found, theirs = alone(peer, contender, args, part)
        mine = expected[: len(part.shifts), [work.prompts.index(p) for p in part.prompts]]
        seconds = theirs["seconds_timed"] * work.tokens / part.tokens
        theirs |= {"rows_timed": len(part.prompts), "arms_timed": len(part.shifts)}
        theirs |= {"seconds": seconds, "ours_is_faster_by": seconds / figures["seconds"]}
        if work.candidates:
            theirs["largest_score_difference"] = float(np.abs(found - mine).max())
        else:
            theirs["equal_replies"] = float((found == mine).all(axis=-1).mean())
        print(json.dumps({"workload": name, "contender": contender} | theirs), flush=True)
        if theirs.get("largest_score_difference", 0) > (1e-3 if args.dtype == "float32" else 0.25):
            raise SystemExit(f"{contender} and ours give different scores.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--workloads", nargs="+", default=[*workloads.READERS])
    parser.add_argument("--peers", nargs="*", default=SCORERS, choices=SCORERS)
    parser.add_argument("--peer-arms", type=int, help="by default all")
    parser.add_argument("--peer-rows", type=int, help="by default all")
    parser.add_argument("--loop-rows", type=int, help="for the hook loop, if it should differ")
    parser.add_argument("--repeats", type=int, default=1, help="the fastest counts")
    parser.add_argument("--batching", type=int, nargs=3, default=(0, 0, 0))
    parser.add_argument("--fused", action="store_true")
    args = parser.parse_args()
    folder = loading.locate(args.model)
    spec, chat = loading.read_architecture(folder)[0], ChatTemplate(load_tokenizer(str(folder)))
    for name in args.workloads:
        compare(name, args, workloads.build(name, args.data, chat, len(spec.blocks), spec.width))


if __name__ == "__main__":
    main()
