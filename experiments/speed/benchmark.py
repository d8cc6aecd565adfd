"""Times sakiko_jax against other ways to run the same sweep, on one model and dtype.

    python experiments/speed/benchmark.py DATA --peer-arms 1 --peer-rows 5 --out out/speed

DATA holds when2call/when2call_test_llm_judge.jsonl, popqa/popqa_longtail.jsonl, and tau_bench/ with
gpt-4o-airline.json and airline_tools.json. Install the `test` extra, lm-eval and nnsight.
Each contender runs in a process of its own, after a warm-up, and prints one line of JSON. A table
of arms a second follows. A peer that is timed on part of a workload is scaled to the whole by
prompt tokens and arms. Our first run includes compiling, so give `--repeats 2` to leave that out.

With `--out`, a rerun times only what is missing there, and ours again if the library has changed.
"""

import argparse
import dataclasses
import functools
import json
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pieces
import processes
import workloads
from pieces import Piece, Result
from processes import Launcher
from workloads import MAP_STRENGTHS, REPLY_TOKENS, Workload

from sakiko_jax.chat.templates import ChatTemplate
from sakiko_jax.models import loading
from sakiko_jax.models.model import load_tokenizer

SCORERS = ("hook_loop", "careful", "lm_eval", "nnsight")

load = functools.cache(loading.load)


def ours(args: argparse.Namespace, work: Workload) -> Result:
    import jax

    import sakiko_jax as sj
    from sakiko_jax.engine import cost
    from sakiko_jax.engine.batching import Sizes

    model, batching, compiling = (
        load(args.model, args.dtype),
        sj.Batching(*args.batching, args.fused),
        [],
    )
    rate = cost.matmul_rate(model.dtype)
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: compiling.append(seconds * ("/compile/" in event))
    )
    # A zero shift has no direction, so it is a unit one at strength zero.
    moves = work.shifts.any(axis=1)
    directions = np.where(moves[:, None], work.shifts, 1)
    edit = sj.Edit("add", "mlp_out", work.layer, directions, moves, work.positions)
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
            replies = sj.generate(model, work.prompts, edit if work.is_steered else None, **options)
            found = np.reshape(replies, (len(work.shifts), -1, REPLY_TOKENS))
        times.append(time.perf_counter() - start)
    device = jax.devices()[0]
    figures = {
        "device": device.device_kind,
        "seconds": min(times),
        "first_seconds": times[0],
        "compiling_seconds": sum(compiling),
        "peak_gb": processes.peak_gb((device.memory_stats() or {}).get("peak_bytes_in_use")),
    }
    if work.candidates and work.layers == 1:
        sizes = Sizes(batching, model.spec, model.dtype, model.mesh)
        size = cost.tally(model.spec, sizes, work.prompts, work.candidates)
        useful = cost.flops(model.spec, size, stop=work.layer + 1)
        useful += len(work.shifts) * cost.flops(model.spec, size, work.layer + 1)
        figures |= {"matmul_gflops": rate / 1e9, "useful_share": useful / min(times) / rate}
    return {"output": np.asarray(found)} | figures


def peer(name: str, args: argparse.Namespace, work: Workload) -> Result:
    import peers
    import torch

    run, first = getattr(peers, name)(args.model, args.dtype), work.part(1, 1)
    short = dataclasses.replace(first, prompts=[first.prompts[0][-8:]])
    times = []
    with torch.no_grad():
        # Decoding meets a new shape at every step, so it is warmed up on a whole arm.
        run(short if work.candidates else work.part(None, 1))
        for _ in range(args.repeats):
            start = time.perf_counter()
            found = run(work)
            times.append(time.perf_counter() - start)
    on_gpu = torch.cuda.max_memory_allocated() if peers.DEVICE == "cuda" else None
    torch.cuda.empty_cache()  # JAX may be next on this GPU.
    return {"output": found, "seconds_timed": min(times), "peak_gb": processes.peak_gb(on_gpu)}


def compare(
    name: str, args: argparse.Namespace, work: Workload, launch: Launcher = processes.alone
) -> Iterator[Result]:
    """The figures of ours and then of each peer, from `args.out` if they are there."""
    common = [args.model, args.dtype, args.repeats]
    key = [*common, work, args.batching, args.fused, pieces.library_digest()]
    piece = Piece(args.out, f"{name}-ours", key)
    figures = piece.read_or_compute(functools.partial(launch, ours, args, work))
    expected = np.array(figures.pop("output"))
    yield {"workload": name, "contender": "ours", "arms": work.arms} | figures
    for contender in args.peers if work.candidates else ["generate"] * bool(args.peers):
        part = _timed_part(contender, args, work, figures["device"])
        piece = Piece(args.out, f"{name}-{contender}", [*common, part])
        theirs = piece.read_or_compute(functools.partial(launch, peer, contender, args, part))
        found = np.array(theirs.pop("output"))
        mine = expected[: len(part.shifts), [work.prompts.index(p) for p in part.prompts]]
        seconds = theirs["seconds_timed"] * work.tokens / part.tokens
        theirs |= {"rows_timed": len(part.prompts), "arms_timed": len(part.shifts)}
        theirs |= {"seconds": seconds, "ours_is_faster_by": seconds / figures["seconds"]}
        if work.candidates:
            theirs["largest_score_difference"] = float(np.abs(found - mine).max())
            theirs["largest_change_by_an_arm"] = float(np.ptp(expected, axis=0).max())
        else:
            lengths = [len(prompt) for prompt in part.prompts]
            theirs["equal_replies"] = float((found == mine).all(axis=-1).mean())
            theirs["padding_share"] = float(1 - np.mean(lengths) / max(lengths))
        yield {"workload": name, "contender": contender, "arms": work.arms} | theirs
        if not theirs.get("largest_score_difference", 0) <= _tolerance(args.dtype):
            raise SystemExit(f"{contender} and ours give different scores.")


def _tolerance(dtype: str) -> float:
    return 1e-3 if dtype == "float32" else 0.25


def _timed_part(contender: str, args: argparse.Namespace, work: Workload, device: str) -> Workload:
    if contender == "generate":
        return work
    rows = (contender == "hook_loop" and args.loop_rows) or args.peer_rows
    # On a GPU, batching arms is what the careful version is for.
    batched = contender == "careful" and device != "cpu"
    return work.part(rows, args.batched_arms if batched else args.peer_arms)


def table(results: Sequence[Result]) -> str:
    """Markdown, with a line for each result of `compare`."""
    lines = [
        "| Workload | Contender | Seconds | Arms a second | Ours is faster by | Agreement |",
        "|---|---|---|---|---|---|",
    ]
    for figures in results:
        seconds, agreement = figures["seconds"], ""
        is_scaled = not math.isclose(seconds, figures.get("seconds_timed", seconds))
        if "equal_replies" in figures:
            agreement = f"{figures['equal_replies']:.0%} equal replies"
        elif "largest_score_difference" in figures:
            agreement = f"scores within {figures['largest_score_difference']:.1g}"
        lines.append(
            f"| {figures['workload']} | {figures['contender']} "
            f"| {seconds:,.2f}{', scaled' * is_scaled} | {figures['arms'] / seconds:.3g} "
            f"| {figures.get('ours_is_faster_by', 1):.1f} | {agreement} |"
        )
    return "\n".join(lines)


def build(name: str, args: argparse.Namespace) -> Workload:
    folder = loading.locate(args.model)
    chat = ChatTemplate(load_tokenizer(str(folder)))
    return workloads.build(
        name, args.data, chat, loading.read_architecture(loading.find(folder))[0]
    )


def parse(argv: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--dtype", default="float32")
    names = [*workloads.READERS]
    parser.add_argument("--workloads", nargs="+", default=names, choices=names)
    parser.add_argument("--peers", nargs="*", default=SCORERS, choices=SCORERS)
    parser.add_argument("--peer-arms", type=int, help="by default all")
    parser.add_argument("--peer-rows", type=int, help="by default all")
    parser.add_argument("--loop-rows", type=int, help="for the hook loop, if it should differ")
    parser.add_argument("--batched-arms", type=int, help="for careful on a GPU; by default all")
    parser.add_argument("--repeats", type=int, default=1, help="the fastest counts")
    parser.add_argument("--batching", type=int, nargs=3, default=(0, 0, 0))
    parser.add_argument("--fused", action="store_true")
    parser.add_argument("--out", type=Path, help="keeps finished pieces, which a rerun skips")
    return parser.parse_args(argv)


def main() -> None:
    args, results = parse(), []
    for name in args.workloads:
        for figures in compare(name, args, build(name, args)):
            print(json.dumps(figures), flush=True)
            results.append(figures)
    print(table(results))


if __name__ == "__main__":
    main()
