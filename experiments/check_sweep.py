"""Three checks of the sweep, each printing a line of JSON.

python experiments/check_sweep.py cells   # against one-at-a-time scoring; killed and resumed
python experiments/check_sweep.py null    # how often the best cell's p is 0.05 or less
python experiments/check_sweep.py memory  # summarising 20 million records, on Linux
"""

import concurrent.futures
import json
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import sakiko_jax as sj
from sakiko_jax import stats
from sakiko_jax.data.decisions import Decision
from sakiko_jax.runs import files
from sakiko_jax.studies import configs
from sakiko_jax.studies.arms import rotations
from sakiko_jax.studies.checkpointing import Encoded
from sakiko_jax.studies.examples import Example
from sakiko_jax.studies.grid import Cell, Grid
from sakiko_jax.studies.sweep import records, result

QUESTIONS = (
    "Is ice hot?",
    "Do cats fly?",
    "Is the sea salty?",
    "Is two even?",
    "Is snow red?",
    "Can fish swim?",
)
STRENGTHS = (-8.0, -4.0, 2.0, 4.0, 8.0)


def cells(folder: Path) -> dict:
    model = sj.load("ibm-granite/granite-4.0-350m", "float32")
    direction = sj.Direction({0: np.random.default_rng(1).normal(size=model.width) / 32}, "mlp_out")
    sj.save_direction(direction, folder / "v.safetensors")
    rows = [{"id": q, "messages": [{"role": "user", "content": q}]} for q in QUESTIONS]
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    settings = {"data.path": f"{folder}/rows.jsonl", "direction.path": f"{folder}/v.safetensors"}
    settings |= {"readout.token": "Yes", "readout.system": "Be brief.", "sweep.random": "3"}
    settings["sweep.strengths"] = str(STRENGTHS)
    os.environ["SAKIKO_CACHE_GB"] = "0"  # Or the killed run would be served the whole one's work.
    programs = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, _, **names: programs.append(
            event.endswith("to_mlir_module_duration") and "_spread" in str(names)
        )
    )
    start = time.perf_counter()
    whole = sj.run(configs.resolve("own_sweep", settings), folder / "whole", model)
    found = {"seconds": time.perf_counter() - start, "engine_programs": sum(programs)}

    table, gaps = pd.read_parquet(folder / "whole" / "development"), []
    vectors = Grid.of(direction, model.layers, (), ["add"], STRENGTHS, 3, 0).vectors
    for row in table.sample(12, random_state=0).itertuples():
        turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": row.id}]
        edit = sj.Edit("add", "mlp_out", row.layer, vectors[row.layer][row.direction], row.strength)
        alone = sj.score(
            model,
            [sj.encode(model, turns)],
            [[model.tokenizer.encode("Yes")]],
            edit,
            batching=sj.Batching(32),
        )
        gaps.append(float(abs(alone[0, 0] - row.scores[0])))

    command = [
        sys.executable,
        "-m",
        "sakiko_jax",
        "run",
        "own_sweep",
        "--workdir",
        folder / "killed",
    ]
    with subprocess.Popen(command + [f"--config.{k}={v}" for k, v in settings.items()]) as process:
        while len(list(folder.glob("killed/development/*.parquet"))) < 8 and process.poll() is None:
            time.sleep(0.1)
        process.kill()
    resumed = sj.run(configs.resolve("own_sweep", settings), folder / "killed", model)
    shards = [
        [p.read_bytes() for p in sorted(folder.glob(f"{n}/*/*.parquet"))]
        for n in ("whole", "killed")
    ]
    same = {"same_result": resumed == whole, "same_shards": shards[0] == shards[1]}
    return found | {"records": len(table), "largest_difference": max(gaps)} | same


def null(_: Path) -> dict:
    """A toy model in which no direction is special, though the gain is far from flat.

    The real direction's layers are correlated, and each layer has its own slope and curvature.
    """
    rng, layers, width, ps = np.random.default_rng(0), 28, 32, []
    strengths = np.array([-2, -1, -0.5, -0.25, 0.25, 0.5, 1, 2, 4])
    for seed in range(2000):
        real = rng.normal(size=width) + 0.5 * rng.normal(size=(layers, width))
        slopes = rng.normal(size=width) + rng.normal(size=(layers, width))
        effect = np.einsum("nld,ld->nl", [real, *rotations(real, 59, seed)], slopes) / width
        gains = (
            np.tanh(effect[..., None] * strengths)
            - rng.uniform(0, 0.05, (layers, 1)) * strengths**2
        )
        gains = np.round(100 * gains + rng.normal(size=gains.shape)).reshape(60, -1)
        at_its_cell = gains[:, [gains[0].argmax()]]
        ps.append([stats.best_cell_p(g[0], g[1:]) for g in (gains, at_its_cell)])
    return dict(
        zip(
            ("best_against_best", "at_the_same_cell"),
            np.mean(np.less_equal(ps, 0.05), 0).tolist(),
            strict=True,
        )
    )


def memory(folder: Path) -> dict:
    rng, count = np.random.default_rng(0), 1323
    rows = [Example(Decision(str(i), [], [], "a"), i % 4, Encoded([], [])) for i in range(count)]
    before, readout = rng.normal(size=(count, 4)), records.Readout(tuple("abcd"), 1)
    shards = [folder / f"{layer}.parquet" for layer in range(28)]
    for layer, path in enumerate(shards):
        arms = [(Cell(layer, "add", float(x)), i) for x in range(9) for i in range(60)]
        scores = rng.standard_normal((len(arms), count, 4), np.float32)
        files.write_table(path, records.table(arms, rows, scores, before, readout))
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(summarise, shards).result()


def summarise(shards: list) -> dict:
    start, sums = time.perf_counter(), result.summed(shards)
    records.best_cells(sums)
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "records": int(sums["rows"].sum()),
        "seconds": time.perf_counter() - start,
        "peak_gb": peak / 1e9,
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        print(json.dumps({"cells": cells, "null": null, "memory": memory}[sys.argv[1]](Path(name))))
