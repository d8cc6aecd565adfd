"""The sweep's protocol: every cell on dev, then each direction's best cell on sealed rows."""

import collections
import dataclasses
import functools
from typing import Any

import numpy as np
import pandas as pd
from etils.epath import Path
from ml_collections import ConfigDict, FrozenConfigDict

from sakiko_jax.interventions import SITES
from sakiko_jax.models.model import check_experts
from sakiko_jax.report import sweep_page
from sakiko_jax.report.sweep_page import figures
from sakiko_jax.runs import files, store
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.steering.exchange import load_direction
from sakiko_jax.steering.sweeping import STRENGTHS, Cell, Grid
from sakiko_jax.studies import Prepared, candidates, configs, examples
from sakiko_jax.studies.examples import Example
from sakiko_jax.studies.own_model import subject_for
from sakiko_jax.studies.passes import Passes, columns, fingerprint
from sakiko_jax.studies.subject import Identity, Subject, model_keys
from sakiko_jax.studies.sweep import records
from sakiko_jax.studies.sweep.outcome import result, summed

__all__ = ["default_config", "figures", "outputs", "prepare", "result", "show"]

SPLITS = ("dev", "test")
_RULES = examples.RULES | {
    "seed": configs.SEED,
    "data.splits": configs.shares(*SPLITS),
    "readout.goal": configs.one_of("raise", "lower"),
    "direction.path": (bool, "the direction's file"),
    "direction.site": configs.one_of("", *SITES),
    "sweep.max_p": configs.SHARE,
}


def default_config() -> ConfigDict:
    shared = examples.keys((0.5, 0.5))
    keys = {
        "study": "sweep",
        "seed": 0,
        "data": shared["data"],
        "readout": shared["readout"] | {"actions": (), "token": "", "goal": "raise"},
        "direction": {"path": "", "site": ""},
        "sweep": {
            "layers": (),
            "ops": ("add",),
            "strengths": STRENGTHS,
            "random": 59,
            "max_p": 0.05,
        },
    }
    return ConfigDict(keys | model_keys())


def prepare(config: FrozenConfigDict, model: Any) -> Prepared:
    configs.check(config, _RULES)
    subject = subject_for(config, model)
    grid = _grid(config, subject.identity)
    config, rows = _rows(config, subject)
    sign = -1 if config.readout.goal == "lower" else 1
    readout = records.Readout(() if config.readout.token else config.readout.actions, sign)

    def develop(folder: RunFolder) -> None:
        folder.fits_on([row.key for row in rows["dev"]])
        shards = _every_cell(grid, rows["dev"], readout, Passes(subject, folder, config), folder)
        best = records.best_cells(summed(shards))
        folder.seal({"cells": best}, rows=_table(rows["dev"], "dev"), shards=shards)

    def test(folder: RunFolder) -> None:
        folder.open_test([row.key for row in rows["test"]])
        passes, encoded = Passes(subject, folder, config), [row.encoded for row in rows["test"]]
        before, _ = passes.baseline("Baseline on test", encoded, [])
        runs = collections.defaultdict(list)
        for direction, cell in enumerate(folder.sealed_choices()["cells"]):
            runs[cell[0], cell[1]].append((Cell(*cell), direction))
        found = passes.edited("Best cells", encoded, [grid.edit(arms) for arms in runs.values()])
        tables = [
            records.table(arms, rows["test"], scores, before, readout)
            for arms, scores in zip(runs.values(), found, strict=True)
        ]
        folder.finish(pd.concat(tables, ignore_index=True), _table(rows["test"], "test"))

    plan = examples.planned(config, subject, rows)
    real = dataclasses.replace(grid, vectors={i: v[:1] for i, v in grid.vectors.items()})
    plan["direction"] = files.digest([fingerprint(edit) for edit in real.edits()])
    return Prepared(plan, develop, test, forecast=functools.partial(_forecast, grid, rows, subject))


def _grid(config: FrozenConfigDict, model: Identity) -> Grid:
    path, wanted = config.direction.path, config.sweep
    found = load_direction(path, config.direction.site or None)
    model.check_width(path, len(next(iter(found.vectors.values()))))
    settings = wanted.layers, wanted.ops, wanted.strengths, wanted.random, config.seed
    grid = Grid.of(found, model.layers, *settings)
    for layer in grid.vectors:
        check_experts(grid.experts, grid.site, model.experts[layer])
    return grid


def _rows(config: FrozenConfigDict, subject: Subject) -> tuple[FrozenConfigDict, examples.Splits]:
    decisions = examples.read(config, labelled=not config.readout.token)
    if config.readout.token:
        ids = [subject.encoder.text_ids(config.readout.token)]
        return config, examples.split_and_encode(decisions, SPLITS, config, subject, lambda _: ids)
    config = examples.with_actions(config, decisions)
    shared = candidates.shared_texts(config.readout, subject.encoder, decisions)
    replies = functools.partial(examples.candidate_ids, config.readout, subject, shared)
    return config, examples.split_and_encode(decisions, SPLITS, config, subject, replies)


def _every_cell(
    grid: Grid, rows: list[Example], readout: records.Readout, passes: Passes, folder: RunFolder
) -> list[Path]:
    """Writes a shard as each piece finishes, so the shards are the checkpoints."""
    encoded, edits, runs = [row.encoded for row in rows], grid.edits(), grid.runs()
    before, _ = passes.baseline("Baseline on dev", encoded, [])
    pieces, written = passes.pieces(encoded, edits), set(store.names(folder.development))
    waiting = [piece for piece in pieces if f"{piece.name}.parquet" not in written]
    for piece, scores in passes.stream("Every cell", encoded, edits, waiting):
        arms = [(cell, i) for cell in runs[piece.edit] for i in range(grid.directions)][piece.arms]
        shard = records.table(
            arms, [rows[i] for i in piece.rows], scores, before[piece.rows], readout
        )
        files.write_table(folder.development / f"{piece.name}.parquet", shard)
    return [folder.development / f"{piece.name}.parquet" for piece in pieces]


def _table(rows: list[Example], split: str) -> pd.DataFrame:
    decisions = [row.decision for row in rows]
    listed = [(d.id, split, d.unit, d.messages[-1]["content"]) for d in decisions]
    return pd.DataFrame(listed, columns=["id", "split", "group", "text"])


def _forecast(grid: Grid, rows: examples.Splits, subject: Subject) -> dict[str, Any]:
    cells, layers = sum(map(len, grid.runs())), list(grid.vectors)
    # On test, each direction runs at one cell, whose layer is not known yet.
    arms = {"dev": cells * grid.directions, "test": grid.directions}
    found: Any = [
        subject.forecast(
            *columns([r.encoded for r in rows[s]]), dict.fromkeys(layers, n / len(layers))
        )
        for s, n in arms.items()
    ]
    return {
        "cells": cells,
        "arms": arms["dev"],
        "tokens": sum(part.tokens for part in found),
        "records": sum(count * len(rows[split]) for split, count in arms.items()),
        "peak_bytes": int(np.max([part.peak_bytes for part in found])),
        "seconds": sum(part.seconds for part in found),
    }


def outputs(folder: RunFolder, result: dict[str, Any]) -> dict[Path, bytes]:
    return {folder.report_path: sweep_page.build(result).html()}


def show(result: dict[str, Any]) -> None:
    sweep_page.build(result).show()
