"""A sweep's result, from its plan, seal and records."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from etils.epath import Path

from sakiko_jax import stats
from sakiko_jax.runs import files
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.runs.hosts import on_first_host
from sakiko_jax.stats.means import Resampler
from sakiko_jax.studies.headings import split_heading
from sakiko_jax.studies.sweep import records


@on_first_host
def summed(shards: Iterable[Path]) -> pd.DataFrame:
    return records.totals(files.read_table(path, records.ARM + records.SUMMED) for path in shards)


def result(folder: RunFolder) -> dict[str, Any]:
    plan, tested = folder.plan(), folder.records()
    config, sums = plan["config"], summed(folder.shards("development/"))
    gains = (sums["gain"] / sums["rows"]).unstack("direction")
    harms = (sums["harmed"] / sums["exposed"]).unstack("direction")[0]
    cells = [
        {"layer": int(layer), "op": op, "strength": strength, "gain": own[0]}
        | {"harm": None if np.isnan(harm) else harm}
        | {"random_low": min(own[1:], default=None), "random_high": max(own[1:], default=None)}
        for (layer, op, strength), own, harm in zip(
            gains.index, gains.to_numpy().tolist(), harms, strict=True
        )
    ]
    best = cells[gains.index.get_loc(tuple(folder.sealed_choices()["cells"][0]))] | {
        "p_value": stats.best_cell_p(gains[0], gains.to_numpy().T[1:]),
        "nulls": gains.max().tolist()[1:],
    }
    test = None if tested is None else _tested(tested, folder.rows(), config["seed"])
    return {
        "verdict": test and _verdict(test, config["sweep"]["max_p"]),
        "stopped_at": None if test else "seal",
        "best": best,
        "test": test,
        "cells": cells,
        "ops": list(dict.fromkeys(config["sweep"]["ops"])),
        "token": config["readout"]["token"],
        **split_heading(folder),
    }


def _tested(tested: pd.DataFrame, rows: pd.DataFrame, seed: int) -> dict[str, Any]:
    gains = tested["gain"].astype(float).groupby(tested["direction"]).mean().to_numpy()
    real = tested[tested["direction"] == 0]
    draws = Resampler(rows.set_index("id")["group"][real["id"].astype(str)].tolist(), seed)
    found = {
        "gain": draws.mean(real["gain"])._asdict(),
        "harm": draws.share(real["harmed"], real["exposed"])._asdict(),
        "p_value": stats.best_cell_p(gains[:1], gains[1:]),
        "nulls": gains[1:].tolist(),
    }
    if "gold" not in real:
        return found
    fates = stats.transitions(
        *(real[name].cat.codes for name in ("gold", "baseline", "prediction"))
    )
    return found | {
        "fixed": fates.error_to_correct,
        "broken": fates.correct_to_error,
        "sideways": fates.error_to_other_error,
    }


def _verdict(test: dict[str, Any], max_p: float) -> str:
    if test["gain"]["low"] > 0 and 1 / (1 + len(test["nulls"])) > max_p:
        return "UNADJUDICABLE"
    return "CONFIRMED" if test["gain"]["low"] > 0 and test["p_value"] <= max_p else "UNCONFIRMED"
