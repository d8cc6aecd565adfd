"""The sweep's protocol: every cell on dev, then each direction's best cell on sealed rows."""

import collections
import dataclasses
from typing import Any

import numpy as np
import pandas as pd
from etils.epath import Path
from ml_collections import ConfigDict, FrozenConfigDict

from sakiko_jax.artifacts.exchange import load_direction
from sakiko_jax.backends.interface import Identity, LanguageModel
from sakiko_jax.interventions import SITES
from sakiko_jax.models.model import check_experts
from sakiko_jax.runs import files, store
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import DryRun, Prepared, Report, Study, configs, examples
from sakiko_jax.studies.checkpointing import Checkpointed, fingerprint, prompts_and_candidates
from sakiko_jax.studies.examples import Example
from sakiko_jax.studies.grid import STRENGTHS, Cell, Grid
from sakiko_jax.studies.models import model_for, model_keys
from sakiko_jax.studies.scored_actions import CandidateTexts, with_actions
from sakiko_jax.studies.sweep import records, report
from sakiko_jax.studies.sweep.report import figures
from sakiko_jax.studies.sweep.result import result, summed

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
    model = model_for(config, model)
    grid = _grid(config, model.identity)
    config, rows = _rows(config, model)
    sign = -1 if config.readout.goal == "lower" else 1
    readout = records.Readout(() if config.readout.token else config.readout.actions, sign)

    def develop(folder: RunFolder) -> None:
        folder.fits_on([row.key for row in rows["dev"]])
        shards = _every_cell(
            grid, rows["dev"], readout, Checkpointed(model, folder, config), folder
        )
        best = records.best_cells(summed(shards))
        folder.seal({"cells": best}, rows=_table(rows["dev"], "dev"), shards=shards)

    def test(folder: RunFolder) -> None:
        folder.open_test([row.key for row in rows["test"]])
        checkpointed, encoded = (
            Checkpointed(model, folder, config),
            [row.encoded for row in rows["test"]],
        )
        before, _ = checkpointed.baseline("Baseline on test", encoded, [])
        runs = collections.defaultdict(list)
        for direction, cell in enumerate(folder.sealed_choices()["cells"]):
            runs[cell[0], cell[1]].append((Cell(*cell), direction))
        found = checkpointed.edited(
            "Best cells", encoded, [grid.edit(arms) for arms in runs.values()]
        )
        tables = [
            records.table(arms, rows["test"], scores, before, readout)
            for arms, scores in zip(runs.values(), found, strict=True)
        ]
        folder.finish(pd.concat(tables, ignore_index=True), _table(rows["test"], "test"))

    plan = examples.planned(config, model, rows)
    real = dataclasses.replace(grid, vectors={i: v[:1] for i, v in grid.vectors.items()})
    plan["direction"] = files.digest([fingerprint(edit) for edit in real.edits()])
    return Prepared(plan, develop, test)


def _grid(config: FrozenConfigDict, model: Identity) -> Grid:
    path, wanted = config.direction.path, config.sweep
    found = load_direction(path, config.direction.site or None)
    model.check_width(path, len(next(iter(found.vectors.values()))))
    settings = wanted.layers, wanted.ops, wanted.strengths, wanted.random, config.seed
    grid = Grid.of(found, model.layers, *settings)
    for layer in grid.vectors:
        check_experts(grid.experts, grid.site, model.experts[layer])
    return grid


def _rows(
    config: FrozenConfigDict, model: LanguageModel
) -> tuple[FrozenConfigDict, examples.Splits]:
    decisions = examples.read(config, labelled=not config.readout.token)
    if config.readout.token:
        ids = [model.tokenize(config.readout.token)]
        return config, examples.split_and_encode(decisions, SPLITS, config, model, lambda _: ids)
    config = with_actions(config, decisions)
    replies = CandidateTexts.of(config.readout, model, decisions).token_ids
    return config, examples.split_and_encode(decisions, SPLITS, config, model, replies)


def _every_cell(
    grid: Grid,
    rows: list[Example],
    readout: records.Readout,
    checkpointed: Checkpointed,
    folder: RunFolder,
) -> list[Path]:
    """Writes a shard as each piece finishes, so the shards are the checkpoints."""
    encoded, edits, runs = [row.encoded for row in rows], grid.edits(), grid.runs()
    before, _ = checkpointed.baseline("Baseline on dev", encoded, [])
    pieces, written = checkpointed.pieces(encoded, edits), set(store.names(folder.development))
    waiting = [piece for piece in pieces if f"{piece.name}.parquet" not in written]
    for piece, scores in checkpointed.stream("Every cell", encoded, edits, waiting):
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


def _forecast(grid: Grid, rows: examples.Splits, model: LanguageModel) -> dict[str, Any]:
    cells, layers = sum(map(len, grid.runs())), list(grid.vectors)
    # On test, each direction runs at one cell, whose layer is not known yet.
    arms = {"dev": cells * grid.directions, "test": grid.directions}
    found: Any = [
        model.forecast(
            *prompts_and_candidates([r.encoded for r in rows[s]]),
            dict.fromkeys(layers, n / len(layers)),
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


def _report(folder: RunFolder, result: dict[str, Any]) -> Report:
    document = report.build(result)
    return Report(document.html, document.show, lambda: figures(result))


def _dry_run(config: FrozenConfigDict) -> DryRun:
    configs.check(config, _RULES)
    model = model_for(config, None)
    grid = _grid(config, model.identity)
    cost = _forecast(grid, _rows(config, model)[1], model)
    return DryRun(cost, lambda: report.show_dry_run(cost))


STUDY = Study(default_config, prepare, result, _report, dry_run=_dry_run)
