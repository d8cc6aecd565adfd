"""Damages every file of every kind of run folder, and fails every write of a small repair.

    python -m experiments.check_integrity damage [--seeds 3]
    python -m experiments.check_integrity writes

It runs on the tests' tiny models, from the repository's root. tests/runs has quicker versions.
"""

import argparse
import collections
import copy
import itertools
import os
import random
import shutil
import tempfile
from pathlib import Path

import sakiko_jax as sj
from sakiko_jax.runs.folder import RunFolder
from tests import planted, planted_agent
from tests.runs import faults
from tests.stored import make, make_unfinished

STORED = Path(make.__file__).parent


def new_folders(scratch: Path) -> dict[str, list[Path]]:
    """Every study finished, and the other states in which a folder can be."""
    runs, root = make.runs(scratch), scratch / "new"
    for name, (config, model) in runs.items():
        sj.run(config, root / name, model)
    audit = runs["repair"][0]
    sj.freeze(audit, root / "frozen")
    terms = sj.load_config("own_log")
    terms.channels.primary = "ask:call"
    sj.freeze(terms, root / "adjudicated")
    log = sj.decision_log(["ask"] * 20 + ["call"] * 20, ["call"] * 40, ["ask"] * 40)
    sj.adjudicate(log, plan=root / "adjudicated")
    stopped, crossfit = copy.deepcopy(audit), copy.deepcopy(audit)
    stopped.dose.min_exits, crossfit.data.folds = 10_000, 3
    sj.run(stopped, root / "stopped")
    sj.run(crossfit, root / "crossfit")
    finished = sorted(root.iterdir())
    for name in ("repair", "contest", "sweep", "monitor"):
        sj.run(runs[name][0], root / f"{name} at the seal", development_only=True)
    make_unfinished.stop_after(2, audit, root / "killed")
    sj.preflight(audit, root / "preflight")
    sj.freeze(audit, root / "preflight")
    return {"finished or frozen": finished, "midway": sorted({*root.iterdir()} - {*finished})}


def damage(scratch: Path, seeds: int) -> None:
    """Prints how much of the damage `verify` catches, and each kind that it misses."""
    groups = new_folders(scratch)
    earlier = shutil.copytree(STORED, scratch / "stored").glob("format-[123]*/*")
    groups["earlier releases"] = sorted(earlier)
    every = [folder for folders in groups.values() for folder in folders]
    for title, folders in groups.items():
        tried, missed = 0, collections.Counter[str]()
        for folder, seed in itertools.product(folders, range(seeds)):
            assert sj.verify(folder) == [], folder
            others = [other for other in every if other != folder]
            last = f"ledger/{len(RunFolder(folder).ledger.entries()) - 1:06}.json"
            for name, kind in faults.damages(folder, others, random.Random(f"{folder.name}{seed}")):
                tried += 1
                if not faults.is_caught(folder):
                    missed[f"{kind} {_role(name, last)}"] += 1
        count = sum(len(faults.files_in(folder)) for folder in folders)
        print(f"{title}: {len(folders)} folders, {count} files, ", end="")
        print(f"caught {tried - missed.total()} of {tried}")
        for what, times in sorted(missed.items()):
            print(f"  missed {times}: {what}", flush=True)


def _role(name: str, last_entry: str) -> str:
    if name.startswith("checkpoints/") and name.count("/") > 1:
        return f"a checkpoint's {'list' if name.endswith('.json') else 'arrays'}"
    return "the last ledger entry" if name == last_entry else name


def writes(scratch: Path) -> None:
    """Runs a repair once for each of its writes. That write fails, and the run is then repeated."""
    planted_agent.save_model(scratch / "model")
    log = planted.write_rows(scratch / "log.jsonl", planted_agent.rows())
    config = planted_agent.config_for(scratch / "model", log)
    config.training.steps = 10
    (scratch / "plan.py").write_text(f"def get_config(): return {config.to_dict()!r}")
    command = ["run", scratch / "plan.py", "--workdir", workdir := scratch / "run", "--json"]
    assert faults.attempt(command).code == 0
    expected, wrong = faults.outcome(workdir), []
    print("With no fault:", *expected)
    for index in itertools.count():
        faults.emptied(workdir), faults.emptied(scratch / "ledger")
        answers = itertools.chain([False] * index, [True])
        failed = faults.attempt(command, lambda _, answers=answers: next(answers))
        if not failed.failed_at:
            break
        again = faults.attempt(command)
        seen = failed.code, len(failed.messages), again.code, again.messages, sj.verify(workdir)
        is_right = seen == (2, 1, 0, [], []) and faults.outcome(workdir) == expected
        wrong += [index] * (not is_right)
        print(index, failed.failed_at, "ok" if is_right else seen, flush=True)
    print(f"{index - len(wrong)} of {index} gave one message, and then the same bytes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["damage", "writes"])
    parser.add_argument("--seeds", type=int, default=3, help="of the damage")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"SAKIKO_HOME": folder, "SAKIKO_LEDGER": f"{folder}/ledger"}
        os.environ["SAKIKO_CACHE_GB"] = "0"  # Or a rerun would be served the first run's work.
        damage(Path(folder), args.seeds) if args.check == "damage" else writes(Path(folder))
