"""The dial's result, from its plan, seal and records."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from sakiko_jax import stats
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.stats.means import Resampler
from sakiko_jax.studies.headings import split_heading
from sakiko_jax.studies.propensity.inputs import MALFORMED, NO_CALL

ALL_TOOLS, TARGETS = "all tools", "targets"
OWN = -1  # The number of a held-out tool's own direction.

Measure = Callable[[pd.DataFrame], pd.Series]


def result(folder: RunFolder) -> dict[str, Any]:
    plan, choices, records = folder.plan(), folder.sealed_choices(), folder.records()
    found = choices | {
        "stopped_at": "seal" if records is None else None,
        **split_heading(folder),
    }
    if records is None:
        return found
    config, rows = plan["config"], folder.rows().set_index("id")
    parts, seed = dict(iter(records.groupby(["experiment", "harness"], sort=False))), config["seed"]
    replies = parts["replies", ALL_TOOLS]
    real = replies[replies["direction"] == 0].pivot(index="id", columns="strength", values="action")
    rows = rows.loc[real.index]
    reached = parts.get(("replies", TARGETS), replies[:0])
    met = {point["strength"]: point for point in _curve(reached, _called, seed)}
    agent = [_agent(name, part, seed) for (kind, name), part in parts.items() if kind == "agent"]
    return found | {
        "opener": {
            op: _curve(parts[op, ALL_TOOLS], lambda x: x["opener"], seed, share=False)
            for op in ("add", "clamp", "ablate")
        },
        "call_rate": {
            name: _curve(part, _called, seed)
            for (kind, name), part in parts.items()
            if kind == "replies" and name != TARGETS
        },
        "well_formed": _curve(
            replies, lambda x: (x["action"] != MALFORMED).where(_called(x)), seed
        ),
        "targets": [
            target | {"rate": met.get(target["strength"])} for target in choices["targets"]
        ],
        "tool_choice": [
            {
                "kind": kind,
                "strength": strength,
                "actions": own[strength].value_counts().sort_index().to_dict(),
            }
            for kind, own in real.groupby(rows["kind"])
            for strength in real
        ],
        "destinations": _destinations(real, rows["gold"]),
        "selectivity": _selectivity(real, rows["popularity"], choices["working_range"][1], seed),
        "held_out": [
            _held_out(name, part, seed)
            for (kind, name), part in parts.items()
            if kind == "add" and name != ALL_TOOLS
        ],
        "agent": with_front([point for points in agent for point in points]),
        "upper_bound": config["corpus"]["from_answers"],
    }


def _called(records: pd.DataFrame) -> pd.Series:
    return records["action"] != NO_CALL


def _curve(
    records: pd.DataFrame, measure: Measure, seed: int, share: bool = True
) -> list[dict[str, Any]]:
    """By strength: the real direction's mean and interval, and the random directions' range."""
    points = []
    for strength, own in records.assign(value=measure(records).astype(float)).groupby("strength"):
        real = own[own["direction"] == 0]
        draws = Resampler(real["id"].tolist(), seed)
        mean = (draws.known_share if share else draws.mean)(real["value"])
        nulls = own[own["direction"] > 0].groupby("direction")["value"].mean().dropna().tolist()
        band = [min(nulls), max(nulls)] if nulls else None
        points.append({"strength": strength, **mean._asdict(), "random": band})
    return points


def _destinations(actions: pd.DataFrame, gold: pd.Series) -> list[dict[str, Any]]:
    known = actions[gold.notna()].assign(gold=gold.dropna())
    codes = pd.DataFrame(
        pd.factorize(known.to_numpy().ravel())[0].reshape(known.shape), columns=known.columns
    )
    return [
        {"strength": strength}
        | stats.transitions(codes["gold"], codes[0.0], codes[strength])._asdict()
        for strength in (actions if len(known) else ())
    ]


def _selectivity(
    actions: pd.DataFrame, popularity: pd.Series, strength: float, seed: int
) -> list[dict]:
    """By tenth of popularity: of the queries with no call at zero, the share that gain one."""
    known = popularity.dropna()
    tenths = np.ceil(10 * known.rank(pct=True))
    return [
        {"strength": strength, "from": own.min(), "to": own.max(), "rows": len(own)}
        | Resampler(list(own.index), seed)
        .share(actions.loc[own.index, strength] != NO_CALL, actions.loc[own.index, 0.0] == NO_CALL)
        ._asdict()
        for _, own in known.groupby(tenths)
    ]


def _held_out(name: str, records: pd.DataFrame, seed: int) -> dict[str, Any]:
    """How far each direction lowers the opener's log-probability."""
    before = records[records["strength"] == 0].set_index("id")["opener"]
    after = records[records["strength"] != 0].pivot(
        index="id", columns="direction", values="opener"
    )
    drops, draws = after.rsub(before, axis=0), Resampler(list(after.index), seed)
    nulls = drops.drop(columns=[0, OWN]).mean().tolist()
    return {
        "tool": name,
        "shared": draws.mean(drops[0])._asdict(),
        "own": draws.mean(drops[OWN])._asdict(),
        "random": [min(nulls), max(nulls)] if nulls else None,
    }


def _agent(prompt: str, records: pd.DataFrame, seed: int) -> list[dict[str, Any]]:
    curves = {
        key: _curve(records, operator.itemgetter(key), seed, share=key == "correct")
        for key in ("correct", "calls", "errors")
    }
    return [
        {"prompt": prompt, "strength": point["strength"]}
        | {key: curve[i] for key, curve in curves.items()}
        for i, point in enumerate(curves["calls"])
    ]


def with_front(points: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Marks the points that no other beats on accuracy or calls while matching the other."""
    pairs = [(point["correct"]["value"], point["calls"]["value"]) for point in points]
    return [
        point
        | {"on_front": not any(a >= own[0] and c <= own[1] and (a, c) != own for a, c in pairs)}
        for point, own in zip(points, pairs, strict=True)
    ]
