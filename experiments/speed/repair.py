"""Times the repair's own work on a sample of SGD, against careful PyTorch, stage by stage.

    python experiments/speed/repair.py DATA --out out/speed

DATA holds sgd/. The stages are those of `sakiko run sgd`:

  train     baseline replies and gate features
  vectors   a vector trained for each action
  dev       as train, and each dose on the fired rows
  test      as dev, with every reply written to its end
  controls  the zero arm and the random arms on a few fired test rows

repair_workload.py says how the sample stands for a whole run; repair_peer.py, what the peer does.
`careful` prefills each prompt whole. `shared_prefixes` also reuses what prompts have in common.
Each side steers with the vectors that it trained, so equal replies check the whole chain.

A contender runs in a process of its own. Ours goes through the stages twice, to be timed with and
without compiling. With `--out`, a rerun times only the stages that are missing there, and ours
again if the library has changed.
"""

import argparse
import functools
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pieces
import processes
import repair_workload
from pieces import Piece, Result
from repair_workload import STAGES, Repair

from sakiko_jax.chat.templates import ChatTemplate
from sakiko_jax.models import loading
from sakiko_jax.models.model import load_tokenizer

PEERS = ("careful", "shared_prefixes")

Stages = dict[str, Result]


def starter(name: str, args: argparse.Namespace, work: Repair) -> Callable[[], Any]:
    """Loads the weights, and gives a function that starts the contender with nothing cached."""
    chat = ChatTemplate(load_tokenizer(str(loading.locate(args.model))))
    if name == "ours":
        from repair_ours import Ours

        return functools.partial(Ours, loading.load(args.model, args.dtype), work, chat)
    import peers
    from repair_peer import Careful

    model = peers.load(args.model, args.dtype)
    return functools.partial(Careful, model, work, chat, args.slots, name == "shared_prefixes")


def time_stage(contender: Any, stage: str, work: Repair, done: Stages) -> Result:
    contender.prepare(stage)
    start = time.perf_counter()
    if stage == "vectors":
        output = {"vectors": contender.train()}
    else:
        trained = done.get("vectors", {}).get("vectors", {})
        vectors = {action: np.asarray(v, np.float32) for action, v in trained.items()}
        replies, features = contender.write(stage, work.requests(stage, vectors))
        output = {"replies": replies, "features": features}
    return output | {"seconds": time.perf_counter() - start, "peak_gb": processes.peak_gb()}


def piece_of(name: str, stage: str, args: argparse.Namespace, work: Repair) -> Piece:
    own = pieces.library_digest() if name == "ours" else args.slots
    return Piece(args.out, f"repair-{name}-{stage}", [args.model, args.dtype, own, work])


def finish(name: str, args: argparse.Namespace, work: Repair, stored: Stages) -> Stages:
    """Times the stages that are not `stored`, and keeps each as it ends."""
    start, missing = starter(name, args, work), [stage for stage in STAGES if stage not in stored]
    first, done = dict(stored), dict(stored)
    if name == "ours":
        contender = start()
        for stage in missing:
            first[stage] = time_stage(contender, stage, work, first)
    contender = start()
    for stage in missing:
        done[stage] = time_stage(contender, stage, work, done)
        done[stage]["first_seconds"] = first.get(stage, done[stage])["seconds"]
        piece_of(name, stage, args, work).write(done[stage])
        figures = {key: done[stage][key] for key in ("seconds", "first_seconds", "peak_gb")}
        print(json.dumps({"contender": name, "stage": stage} | figures), flush=True)
    return done


def results(name: str, args: argparse.Namespace, work: Repair) -> Stages:
    stored = {s: found for s in STAGES if (found := piece_of(name, s, args, work).read())}
    return (
        stored if len(stored) == len(STAGES) else processes.alone(finish, name, args, work, stored)
    )


def agreement(ours: Result, theirs: Result) -> str:
    def gap(mine: Any, other: Any) -> float:
        distance = np.linalg.norm(np.subtract(mine, other), axis=-1)
        return float(np.max(distance / np.linalg.norm(other, axis=-1)))

    if "vectors" in ours:
        gaps = [gap(vector, theirs["vectors"][a]) for a, vector in ours["vectors"].items()]
        return f"vectors within {np.max(gaps):.0e}"
    equal = [a == b for a, b in zip(ours["replies"], theirs["replies"], strict=True)]
    features = gap(ours["features"], theirs["features"])
    return f"{sum(equal)} of {len(equal)} replies equal, features within {features:.0e}"


def sizes_table(work: Repair, ours: Stages) -> str:
    lines = [
        "| Stage | Rows | Prompt tokens | With prefixes counted once | Replies | Reply tokens |",
        "|---|---|---|---|---|---|",
    ]
    lessons = work.lessons.values()
    trained_on = [each.targets[row] for each in lessons for rows in each.batches for row in rows]
    for stage in STAGES:
        prompts, replies = work.prompts(stage), ours[stage].get("replies", trained_on)
        counts = len(prompts), sum(map(len, prompts)), work.distinct_tokens(stage)
        counts += len(replies), sum(map(len, replies))
        lines.append(f"| {stage} | {' | '.join(f'{count:,}' for count in counts)} |")
    return "\n".join(lines)


def times_table(name: str, ours: Stages, theirs: Stages) -> str:
    """Gaps are relative to the norm of the peer's vector."""

    def line(title: str, stages: tuple[str, ...], agrees: str) -> str:
        warm, cold = (sum(ours[s][key] for s in stages) for key in ("seconds", "first_seconds"))
        peer, whole = (sum(theirs[s]["seconds"] for s in each) for each in (stages, STAGES))
        return (
            f"| {title} | {warm:.1f} ({cold:.1f}) | {peer:.1f} | {peer / whole:.0%} "
            f"| {peer / warm:.1f} ({peer / cold:.1f}) | {agrees} |"
        )

    lines = [
        f"| Stage | Ours, seconds (with compiling) | {name}, seconds | Share of its time "
        "| Ours is faster by (with compiling) | Agreement |",
        "|---|---|---|---|---|---|",
        *(line(stage, (stage,), agreement(ours[stage], theirs[stage])) for stage in STAGES),
        line("total", STAGES, ""),
    ]
    return "\n".join(lines)


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--rows", type=int, default=160, help="a whole run has 1300")
    parser.add_argument("--max-tokens", type=int, help="of a reply; by default the config's")
    parser.add_argument("--steps", type=int, help="of training; by default the config's")
    parser.add_argument("--peers", nargs="*", default=PEERS[:1], choices=PEERS)
    parser.add_argument("--slots", type=int, default=32, help="replies in the peer's batch")
    parser.add_argument("--out", type=Path, help="keeps finished stages, which a rerun skips")
    args = parser.parse_args()
    work = repair_workload.build(
        args.data, args.model, args.dtype, args.rows, args.max_tokens, args.steps
    )
    ours = results("ours", args, work)
    tables = [sizes_table(work, ours)]
    tables += [times_table(name, ours, results(name, args, work)) for name in args.peers]
    print(*tables, sep="\n\n")


if __name__ == "__main__":
    main()
