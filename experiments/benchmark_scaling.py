"""Time and peak memory at ten times the rows, arms and reply length, beside the growth in work.

    python experiments/random_model.py experiments/shapes/small out/small
    python experiments/benchmark_scaling.py out/small --out out/speed
    python experiments/benchmark_scaling.py out/small --extremes   # only the peaks of larger cases

Each case runs in its own process, on Linux, and prints one line of JSON. A table follows. Times
leave out compiling. Work is useful FLOPs, with attention and the head. Prompts are random, so rows
share nothing. Training has no arms, and its steps grow with its rows, so each is seen as often.
"""

import argparse
import functools
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from speed import pieces, processes

import sakiko_jax as sj
from sakiko_jax.engine import cost
from sakiko_jax.models.model import Model
from sakiko_jax.models.spec import Spec

GROWTH, REPEATS = 10, 2
CANDIDATES, BATCH_SIZE, EPOCHS = 2, 8, 4
AXES = {
    "scoring": ("rows", "arms", "reply"),
    "generation": ("rows", "arms", "reply"),
    "training": ("rows", "reply"),
}


class Case(NamedTuple):
    """A job. `tokens` is a prompt's length, and `reply` a candidate's, reply's or target's."""

    job: str
    arms: int = 4
    rows: int = 16
    tokens: int = 128
    reply: int = 16


EXTREMES = (
    Case("scoring", 8, 40, 200, 2),
    Case("scoring", 1000, 40, 200, 2),
    Case("scoring", 8, 400, 200, 2),
    Case("scoring", 8, 1, 16_000, 2),
    Case("capture", 0, 500, 200, 0),
    Case("capture", 0, 5000, 200, 0),
)


def runner(model: Model, case: Case) -> Callable[[], Any]:
    rng, layer = np.random.default_rng(0), _edited_layer(model.spec)

    def tokens(*shape: int) -> list:
        return rng.integers(model.spec.vocab, size=(case.rows, *shape)).tolist()

    prompts = tokens(case.tokens)
    if case.job == "capture":  # As the monitor does it.
        points = [("resid_post", i) for i in range(model.layers)]
        return functools.partial(sj.capture, model, prompts, points, last=32)
    if case.job == "training":
        zero = sj.Edit("add", "mlp_out", layer, np.zeros(model.width), positions="reply")
        options = {"steps": EPOCHS * case.rows // BATCH_SIZE, "batch_size": BATCH_SIZE}
        return functools.partial(sj.train, model, prompts, tokens(case.reply), zero, **options)
    edit = sj.Edit("add", "mlp_out", layer, rng.normal(size=(case.arms, model.width)))
    if case.job == "scoring":
        return functools.partial(sj.score, model, prompts, tokens(CANDIDATES, case.reply), edit)
    return functools.partial(sj.generate, model, prompts, edit, max_tokens=case.reply, stop=())


def flops(spec: Spec, case: Case) -> float:
    """What the job needs, with everything below the edit done once wherever arms agree on it."""
    above, end = _edited_layer(spec) + 1, case.tokens + case.reply - 1

    def tally(*spans: range) -> cost.Tally:
        """Of every row's tokens at these positions. From the prompt's last on, they need logits."""
        at = np.concatenate(spans)
        counts = len(at), (at + 1).sum(), (at >= case.tokens - 1).sum()
        return cost.Tally(*(case.rows * int(count) for count in counts), capacity=0)

    if case.job == "training":
        reply = tally(range(case.tokens - 1, end))
        once = cost.flops(spec, tally(range(case.tokens - 1))) + cost.flops(spec, reply, stop=above)
        # With no gradients for the weights, a backward pass costs about a forward one.
        return once + 2 * EPOCHS * cost.flops(spec, reply, above)
    replies = [range(case.tokens, end)] * (CANDIDATES if case.job == "scoring" else 1)
    shared = tally(range(case.tokens), *replies * (case.job == "scoring"))
    total = cost.flops(spec, shared, stop=above) + case.arms * cost.flops(spec, shared, above)
    if case.job == "generation":  # Arms write different tokens, so these go through every layer.
        total += case.arms * cost.flops(spec, tally(*replies))
    return total


def _edited_layer(spec: Spec) -> int:
    return len(spec.blocks) - 2


def measure(name: str, case: Case, is_timed: bool) -> pieces.Result:
    model = sj.load(name, "float32")
    run, loaded, times = runner(model, case), processes.peak_gb(), []
    for _ in range(1 + REPEATS * is_timed):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    figures = {"peak_gb": processes.peak_gb(), "above_loaded_gb": processes.peak_gb() - loaded}
    if is_timed:
        figures |= {"seconds": min(times[1:]), "first_seconds": times[0]}
        figures["gflop"] = flops(model.spec, case) / 1e9
    return figures


def result(args: argparse.Namespace, case: Case) -> pieces.Result:
    key = [args.model, case, args.extremes, pieces.library_digest()]
    compute = functools.partial(processes.alone, measure, args.model, case, not args.extremes)
    figures = pieces.Piece(args.out, f"scaling-{case.job}", key).read_or_compute(compute)
    print(json.dumps(case._asdict() | figures), flush=True)
    return figures


def line(job: str, grown: str, figures: pieces.Result, base: pieces.Result) -> str:
    columns = ("gflop", "seconds", "peak_gb", "above_loaded_gb")
    cells = [f"{figures[c]:.3g} ({figures[c] / base[c]:.1f}x)" for c in columns]
    return f"| {job} | {grown} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--jobs", nargs="+", default=[*AXES], choices=[*AXES])
    parser.add_argument("--extremes", action="store_true")
    parser.add_argument("--rows", type=int, nargs="+", help="other extremes: 16 arms on so many")
    parser.add_argument("--out", type=Path, help="keeps finished cases, which a rerun skips")
    args = parser.parse_args()
    if args.extremes:
        for case in [Case("scoring", 16, rows, 200, 2) for rows in args.rows or ()] or EXTREMES:
            result(args, case)
        return
    table = [
        "| Job | Ten times the | Work, GFLOP | Seconds | Peak, GB | Above the loaded model, GB |",
        "|---|---|---|---|---|---|",
    ]
    for job in args.jobs:
        case = Case(job, arms=1) if job == "training" else Case(job)
        base = result(args, case)
        table.append(line(job, "", base, base))
        for axis in AXES[job]:
            larger = case._replace(**{axis: GROWTH * getattr(case, axis)})
            table.append(line(job, axis, result(args, larger), base))
    print(*table, sep="\n")


if __name__ == "__main__":
    main()
