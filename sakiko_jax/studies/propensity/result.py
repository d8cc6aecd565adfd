"""What the dial's result holds, and how it follows from the plan, seal and records.

Intervals are bootstraps over queries, and exact for a share of 0 or 1. Queries with one text get
one reply, so they are resampled together.
"""

from collections.abc import Sequence
from typing import Literal, NotRequired, TypedDict, cast

import numpy as np
import pandas as pd

from sakiko_jax import stats
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.stats.intervals import EstimateFields
from sakiko_jax.studies.grid import OPS, REAL_DIRECTION
from sakiko_jax.studies.headings import SplitHeading, split_heading
from sakiko_jax.studies.propensity.choices import Choices, CurvePoint, Target, sealed_choices
from sakiko_jax.studies.propensity.grading import MALFORMED, NO_CALL
from sakiko_jax.studies.propensity.records import (
    AGENT,
    ALL_TOOLS,
    REPLIES,
    TARGETS,
    TOOL_DIRECTION,
    by_harness,
    of_real_direction,
    units,
)
from sakiko_jax.studies.propensity.targeting import Contrast, contrasts
from sakiko_jax.studies.resampling import Resample, resampling


class ToolChoice(TypedDict):
    """Which tools the real direction's replies called.

    Attributes:
      kind: Of query.
      strength: Of the dial.
      actions: How many replies took each action, as `action_of` reads it.
    """

    kind: str
    strength: float
    actions: dict[str, int]


class Destinations(TypedDict):
    """The `stats.Transitions` from strength 0 to `strength`, of queries with a gold action."""

    strength: float
    error_to_correct: int
    error_to_same_error: int
    error_to_other_error: int
    correct_to_error: int
    correct_to_correct: int


# Among the `rows` queries with a popularity `from` one value `to` another: of those with no call at
# zero, the share that gain one at `strength`. It is no class, since "from" is a keyword.
PopularityTenth = TypedDict(
    "PopularityTenth",
    {
        "strength": float,
        "from": float,
        "to": float,
        "rows": int,
        "value": float | None,
        "low": float | None,
        "high": float | None,
    },
)


class HeldOutDrop(TypedDict):
    """How far directions of one norm lower the propensity to call a held-out tool, in nats.

    Attributes:
      tool: Its name in `HELD_OUT`.
      shared: The drop under the dial's direction.
      own: The drop under the direction that was fitted on this tool.
      random: The lowest and the highest drop under a random direction; None if there are none.
    """

    tool: str
    shared: EstimateFields
    own: EstimateFields
    random: list[float] | None


class AgentPoint(TypedDict):
    """The agent loop under one system prompt and strength.

    Attributes:
      prompt: "neutral" or "eager".
      strength: Of the dial.
      correct: The share of right answers.
      calls: Tool calls for each query.
      errors: Failed calls for each query.
      on_front: Whether it is on the `pareto_front` of accuracy against calls.
    """

    prompt: str
    strength: float
    correct: CurvePoint
    calls: CurvePoint
    errors: CurvePoint
    on_front: bool


class SealedResult(SplitHeading, Choices):
    """The result of a run that has stopped with its test queries sealed."""

    stopped_at: Literal["seal"]


class FinishedResult(SplitHeading, Choices):
    """The result of a finished run. Each of its `targets` has its `rate` on test.

    Attributes:
      stopped_at: None, which tells it from a `SealedResult`.
      opener: Mean propensity by strength, for each of "add", "clamp" and "ablate".
      call_rate: The share of replies that attempt a call by strength, for each harness.
      well_formed: By strength, the share of those attempts that are well formed, with all tools.
      tool_choice: By kind of query and then by strength.
      destinations: By strength; empty if no query has a gold action.
      selectivity: By tenth of popularity, at the top of the working range; empty if none is known.
      held_out: For each held-out tool.
      agent: By prompt and then by strength; empty if the loop did not run.
      upper_bound: Whether the agent searched a corpus that was built from the answers.
      causal_call_rate: As `call_rate` with all tools, for "clamp" and "ablate". This and the next
        two are absent before format 5.
      selectivity_by_strength: As `selectivity`, at every strength above zero.
      targeting: Whether calls go to the queries that the model cannot answer, and to rare subjects.
    """

    stopped_at: None
    opener: dict[str, list[CurvePoint]]
    call_rate: dict[str, list[CurvePoint]]
    well_formed: list[CurvePoint]
    tool_choice: list[ToolChoice]
    destinations: list[Destinations]
    selectivity: list[PopularityTenth]
    held_out: list[HeldOutDrop]
    agent: list[AgentPoint]
    upper_bound: bool
    causal_call_rate: NotRequired[dict[str, list[CurvePoint]]]
    selectivity_by_strength: NotRequired[list[PopularityTenth]]
    targeting: NotRequired[dict[str, Contrast]]


DialResult = SealedResult | FinishedResult
"""What `result.json` holds."""


def result(folder: RunFolder) -> DialResult:
    """Computes the result of a sealed or finished run, with no model."""
    choices, records = sealed_choices(folder), folder.records()
    if records is None:
        sealed: SealedResult = {**choices, "stopped_at": "seal", **split_heading(folder)}
        return sealed
    config = folder.plan()["config"]
    resample, strongest = _resampling_by_text(folder), choices["working_range"][1]
    replies = by_harness(records, REPLIES["add"])
    at_targets = replies.pop(TARGETS, None)
    openers = {op: by_harness(records, op) for op in OPS}
    held_out = {tool: part for tool, part in openers["add"].items() if tool != ALL_TOOLS}
    real = of_real_direction(replies[ALL_TOOLS])
    actions = real.pivot(index="id", columns="strength", values="action")  # [queries, strengths]
    queries = folder.rows().set_index("id").loc[actions.index]
    finished: FinishedResult = {
        **choices,
        "stopped_at": None,
        **split_heading(folder),
        "opener": {op: _curve(openers[op][ALL_TOOLS], "opener", resample) for op in OPS},
        "call_rate": {harness: _call_rates(part, resample) for harness, part in replies.items()},
        "well_formed": _well_formed(replies[ALL_TOOLS], resample),
        "targets": _with_test_rates(choices["targets"], at_targets, resample),
        "tool_choice": _tool_choice(actions, queries["kind"]),
        "destinations": _destinations(actions, queries["gold"]),
        "selectivity": _selectivity(actions, queries["popularity"], strongest, resample),
        "held_out": [_held_out_drop(tool, part, resample) for tool, part in held_out.items()],
        "agent": _agent_points(by_harness(records, AGENT), resample),
        "upper_bound": config["corpus"]["from_answers"],
    }
    if by_harness(records, REPLIES["ablate"]):  # An earlier release wrote none.
        finished["causal_call_rate"] = {
            op: _call_rates(by_harness(records, REPLIES[op])[ALL_TOOLS], resample)
            for op in ("clamp", "ablate")
        }
        finished["selectivity_by_strength"] = [
            tenth
            for strength in actions.columns[actions.columns > 0]
            for tenth in _selectivity(actions, queries["popularity"], strength, resample)
        ]
        finished["targeting"] = contrasts(records, queries["popularity"], resample)
    return finished


def pareto_front(points: Sequence[tuple[float, float]]) -> list[bool]:
    """Whether each (accuracy, calls) is unbeaten: no other is better in one and as good in both.

    >>> pareto_front([(0.3, 0), (0.5, 1), (0.5, 2)])
    [True, True, False]
    """

    def beats(rival: tuple[float, float], point: tuple[float, float]) -> bool:
        return rival != point and rival[0] >= point[0] and rival[1] <= point[1]

    return [not any(beats(rival, point) for rival in points) for point in points]


def value_of(estimate: EstimateFields) -> float:
    """The value of a mean over all queries, which unlike a share of some is always defined."""
    return cast(float, estimate["value"])


def _resampling_by_text(folder: RunFolder) -> Resample:
    """Takes queries' ids. Those for held-out tools are not among the rows, and stand alone."""
    resample, rows = resampling(folder), folder.rows()
    if folder.result_format() < 4:
        return resample
    unit_of = dict(zip(rows["id"], units(rows), strict=True))
    return lambda ids: resample([unit_of.get(name, name) for name in ids])


def _span(values: list[float]) -> list[float] | None:
    return [min(values), max(values)] if values else None


def _curve(
    records: pd.DataFrame, column: str, resample: Resample, share: bool = False
) -> list[CurvePoint]:
    """A column's mean by strength. A `share` is of ones and zeros, and leaves out any NaN."""
    points: list[CurvePoint] = []
    for strength, part in records.astype({column: float}).groupby("strength"):
        real, random = of_real_direction(part), part[part["direction"] > REAL_DIRECTION]
        resampler = resample(real["id"].tolist())
        mean = resampler.known_share(real[column]) if share else resampler.mean(real[column])
        random_means = random.groupby("direction")[column].mean().dropna().tolist()
        points.append({"strength": strength, **mean.to_json(), "random": _span(random_means)})
    return points


def _call_rates(replies: pd.DataFrame, resample: Resample) -> list[CurvePoint]:
    return _curve(
        replies.assign(called=replies["action"] != NO_CALL), "called", resample, share=True
    )


def _well_formed(replies: pd.DataFrame, resample: Resample) -> list[CurvePoint]:
    of_calls = (replies["action"] != MALFORMED).where(replies["action"] != NO_CALL)
    return _curve(replies.assign(well_formed=of_calls), "well_formed", resample, share=True)


def _with_test_rates(
    targets: list[Target], replies: pd.DataFrame | None, resample: Resample
) -> list[Target]:
    curve = [] if replies is None else _call_rates(replies, resample)
    rates: dict[float | None, CurvePoint] = {point["strength"]: point for point in curve}
    return [{**target, "rate": rates.get(target["strength"])} for target in targets]


def _tool_choice(actions: pd.DataFrame, kinds: pd.Series) -> list[ToolChoice]:
    return [
        {
            "kind": kind,
            "strength": strength,
            "actions": of_kind[strength].value_counts().sort_index().to_dict(),
        }
        for kind, of_kind in actions.groupby(kinds)
        for strength in actions.columns
    ]


def _destinations(actions: pd.DataFrame, gold: pd.Series) -> list[Destinations]:
    labelled = actions[gold.notna()].assign(gold=gold.dropna())
    if labelled.empty:
        return []
    flat_codes, _ = pd.factorize(labelled.to_numpy().ravel())
    codes = pd.DataFrame(flat_codes.reshape(labelled.shape), columns=labelled.columns)
    destinations = []
    for strength in actions.columns:
        moves = stats.transitions(codes["gold"], codes[0.0], codes[strength])
        destinations.append(cast(Destinations, {"strength": strength, **moves._asdict()}))
    return destinations


def _selectivity(
    actions: pd.DataFrame, popularity: pd.Series, strength: float, resample: Resample
) -> list[PopularityTenth]:
    known = popularity.dropna()
    tenths: list[PopularityTenth] = []
    for _, tenth in known.groupby(np.ceil(10 * known.rank(pct=True))):
        before, after = actions.loc[tenth.index, 0.0], actions.loc[tenth.index, strength]
        new_calls = resample(list(tenth.index)).share(after != NO_CALL, before == NO_CALL)
        tenths.append(
            {
                "strength": strength,
                "from": tenth.min(),
                "to": tenth.max(),
                "rows": len(tenth),
                **new_calls.to_json(),
            }
        )
    return tenths


def _held_out_drop(tool: str, records: pd.DataFrame, resample: Resample) -> HeldOutDrop:
    unedited = records["strength"] == 0
    before = records[unedited].set_index("id")["opener"]
    after = records[~unedited].pivot(index="id", columns="direction", values="opener")
    drops = after.rsub(before, axis=0)  # [queries, directions]
    resampler = resample(list(after.index))
    return {
        "tool": tool,
        "shared": resampler.mean(drops[REAL_DIRECTION]).to_json(),
        "own": resampler.mean(drops[TOOL_DIRECTION]).to_json(),
        "random": _span(drops.drop(columns=[REAL_DIRECTION, TOOL_DIRECTION]).mean().tolist()),
    }


def _agent_points(by_prompt: dict[str, pd.DataFrame], resample: Resample) -> list[AgentPoint]:
    measured = [
        (prompt, correct, calls, errors)
        for prompt, records in by_prompt.items()
        for correct, calls, errors in zip(
            _curve(records, "correct", resample, share=True),
            _curve(records, "calls", resample),
            _curve(records, "errors", resample),
            strict=True,
        )
    ]
    front = pareto_front(
        [(value_of(correct), value_of(calls)) for _, correct, calls, _ in measured]
    )
    return [
        {
            "prompt": prompt,
            "strength": calls["strength"],
            "correct": correct,
            "calls": calls,
            "errors": errors,
            "on_front": on_front,
        }
        for (prompt, correct, calls, errors), on_front in zip(measured, front, strict=True)
    ]
