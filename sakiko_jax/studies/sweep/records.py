"""A sweep's records, one for each arm and row, and their totals."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from jaxtyping import Float

from sakiko_jax.studies.examples import Example
from sakiko_jax.studies.grid import Cell

ARM = ["layer", "op", "strength", "direction"]
SUMMED = ["gain", "harmed", "exposed"]


class Readout(NamedTuple):
    actions: Sequence[str]  # Empty if a token's log-probability is read.
    sign: int  # -1 if that should fall.


def table(
    arms: Sequence[tuple[Cell, int]],
    rows: Sequence[Example],
    scores: Float[np.ndarray, "arms rows K"],
    before: Float[np.ndarray, "rows K"],
    readout: Readout,
) -> pd.DataFrame:
    arm, row = np.divmod(np.arange(len(arms) * len(rows)), len(rows))
    names = pd.DataFrame([(*cell, direction) for cell, direction in arms], columns=ARM)
    flat, finite = scores.reshape(len(arm), -1), np.isfinite(scores).all(axis=-1).ravel()
    columns: dict[str, Any] = {"id": pd.Categorical.from_codes(row, [r.decision.id for r in rows])}
    if readout.actions:
        gold, baseline = np.array([r.gold for r in rows])[row], before.argmax(axis=-1)[row]
        decided = {
            "gold": gold,
            "baseline": baseline,
            "prediction": np.where(finite, flat.argmax(-1), -1),
        }
        columns |= {k: pd.Categorical.from_codes(x, readout.actions) for k, x in decided.items()}
        exposed = baseline == gold
        gain = (decided["prediction"] == gold) - exposed.astype(np.float32)
    else:
        # An edit that breaks the arithmetic gains nothing, and counts as harm.
        gain = np.where(finite, readout.sign * (flat - before[row])[:, 0], 0).astype(np.float32)
        exposed = np.ones(len(arm), bool)
    columns |= {"gain": gain, "harmed": exposed & ((gain < 0) | ~finite), "exposed": exposed}
    listed = pa.ListArray.from_arrays(np.arange(len(arm) + 1) * flat.shape[1], flat.ravel())
    columns["scores"] = pd.arrays.ArrowExtensionArray(listed)
    return names.astype({"op": "category"}).take(arm).reset_index(drop=True).assign(**columns)


def totals(shards: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """By arm, in order: `SUMMED` and the number of rows. Holds one shard at a time."""
    parts: list[pd.DataFrame] = []
    for shard in shards:
        numbers = shard[ARM].join(shard[SUMMED].astype(float)).assign(rows=1)
        parts.append(numbers.groupby(ARM, observed=True).sum().reset_index().astype({"op": str}))
        if len(parts) == 256:
            parts = [pd.concat(parts).groupby(ARM, as_index=False).sum()]
    return pd.concat(parts).groupby(ARM).sum()


def best_cells(sums: pd.DataFrame) -> list[Cell]:
    """For each direction: the most gain, then the least harm, then the gentlest strength."""
    arms = sums.reset_index().assign(loss=lambda x: -x["gain"], size=lambda x: x["strength"].abs())
    order = arms.sort_values(["direction", "loss", "harmed", "size"], kind="stable")
    firsts = order.drop_duplicates("direction")[ARM[:3]].itertuples(index=False)
    return [Cell(int(layer), op, float(strength)) for layer, op, strength in firsts]
