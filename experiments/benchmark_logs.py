"""Times `sakiko adjudicate` and `sakiko slices` on generated CSV files, start-up included.

Run it as `python experiments/benchmark_logs.py`. Each command runs at a tenth of its size too.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

ACTIONS = np.array(["tool_call", "request_for_info", "cannot_answer", "direct"])
ARMS = ["real", "zero", *(f"random_{i}" for i in range(18))]


def write_log(path: Path, entries: int) -> None:
    rng, rows = np.random.default_rng(0), entries // len(ARMS)
    gold = rng.integers(4, size=rows)
    baseline = np.where(rng.random(rows) < 0.5, gold, rng.integers(4, size=rows))
    shared = {"id": np.arange(rows), "gold": ACTIONS[gold], "baseline": ACTIONS[baseline]}
    arms = []
    for arm in ARMS:
        moves = rng.random(rows) < {"real": 0.3, "zero": 0.0}.get(arm, 0.05)
        target = gold if arm == "real" else rng.integers(4, size=rows)
        decided = ACTIONS[np.where(moves, target, baseline)]
        arms.append(pd.DataFrame(shared | {"arm": arm, "prediction": decided}))
    pd.concat(arms).to_csv(path, index=False)


def write_table(path: Path, rows: int, descriptors: int = 2000) -> None:
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        file.write(",".join(["error", *(f"d{i}" for i in range(descriptors))]).encode() + b"\n")
        for _ in range(rows // 1000):
            cells = rng.random((1000, 1 + descriptors)) < 0.3
            cells[:, 0] = rng.random(1000) < 0.3 + 0.2 * cells[:, 1]
            text = np.full((1000, 2 * cells.shape[1]), ord(","), np.uint8)
            text[:, ::2], text[:, -1] = ord("0") + cells, ord("\n")
            file.write(text.tobytes())


def timed(*words: object) -> tuple[dict, dict]:
    """The command's cost, and its result."""
    command = [sys.executable, "-m", "sakiko_jax", *map(str, words), "--json"]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        result = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    cost = {
        "seconds": time.perf_counter() - start,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_gb": usage.ru_maxrss * 1024 / 1e9,
    }
    return cost, result


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "input.csv"
        for entries in (100_000, 1_000_000):
            write_log(path, entries)
            cost, result = timed("adjudicate", path)
            print(json.dumps({"log_rows": entries, "channels": len(result["channels"])} | cost))
        for rows in (10_000, 100_000):
            write_table(path, rows)
            cost, result = timed("slices", path, "--error", "error")
            confirmed = [finding["name"] for finding in result["confirmed"]]
            setting = {"table_rows": rows, "descriptors": result["descriptors"]}
            print(json.dumps(setting | {"confirmed": confirmed} | cost))


if __name__ == "__main__":
    main()
