"""The monitor's result, from its plan, seal and records. Intervals are bootstraps over groups."""

from typing import Literal, NotRequired, TypedDict, cast

import numpy as np
import pandas as pd

from sakiko_jax.artifacts.monitor import TIERS, flags
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.stats.bootstrap import EstimateFields
from sakiko_jax.stats.classifiers import ClassifierMetrics, assess, auroc_lead
from sakiko_jax.studies.headings import SplitHeading, split_heading
from sakiko_jax.studies.monitor import ablation_result
from sakiko_jax.studies.monitor.ablation_result import Ablations
from sakiko_jax.studies.monitor.alerts import AlertScores, Calibrated, score_alerts
from sakiko_jax.studies.monitor.autoencoders import Quality
from sakiko_jax.studies.monitor.explanation import Explanation
from sakiko_jax.studies.monitor.probing import RAW_MAIN, TASKS, Task
from sakiko_jax.studies.resampling import Resample, resampling

_DRAWS = 2000
_TIMELINES = 2
_THRESHOLD = 0.5  # The probability from which a call is predicted.


class FittedTask(Explanation):
    """What the seal holds of one task, beside its probes' arrays.

    Attributes:
      shares: Of each class among the train rows. The majority baseline predicts them.
    """

    shares: list[float]


class Choices(TypedDict):
    """What `seal.json` holds.

    Attributes:
      tasks: "need", and "risk" if the train rows have two or more tiers.
      autoencoders: One entry for each layer that is read.
      alert_thresholds: By alert. Absent from a seal that an earlier release made.
    """

    tasks: dict[str, FittedTask]
    autoencoders: list[Quality]
    alert_thresholds: NotRequired[dict[str, Calibrated]]


class ProbeScores(ClassifierMetrics):
    """How good one probe is.

    Attributes:
      sae_lead: For the need task's baseline probes, the SAE probe's AUROC less this one's.
    """

    sae_lead: NotRequired[EstimateFields]


class TaskScores(TypedDict):
    """One task on one split.

    Attributes:
      rows: That have a label.
      classes: The rows of each class, up to the last that occurs.
      probes: "sae", the task's baselines, and "majority".
      extra_gain: If `extra.path` is set, what training on it adds to the raw need probe's AUROC.
    """

    rows: int
    classes: list[int]
    probes: dict[str, ProbeScores]
    extra_gain: NotRequired[EstimateFields]


class Outcome(TypedDict):
    """The rows with one pair of required and actual behaviour.

    Attributes:
      rows: How many there are.
      probe_right: The share in which the need probe predicts what was required.
    """

    rows: int
    probe_right: EstimateFields


class Outcomes(TypedDict):
    """What the model did against what was required, on the test rows where that is known.

    Attributes:
      kinds: "correct_use", "correct_abstention", "missed_call" and "unnecessary_call".
      episodes: The trajectories that those rows are from.
      episode_success: The share of them with no missed or unnecessary call.
      first_failing_turn: The median over the others; None if there are none.
    """

    kinds: dict[str, Outcome]
    episodes: int
    episode_success: EstimateFields
    first_failing_turn: float | None


class Timeline(TypedDict):
    """One test trajectory, with an item in each list for each of its turns.

    Attributes:
      trajectory: Its id.
      turn: From 1.
      p_tool: The need probe's probability.
      risk: The name of the tier that the risk probe predicts, if there is such a probe.
      needed: 1 if the log calls a tool, else 0.
      tier: Of that call, as in `risk`.
    """

    trajectory: str
    turn: list[int]
    p_tool: list[float]
    risk: list[str | None]
    needed: list[int]
    tier: list[int]


class Developed(SplitHeading, Choices):
    """What every result of a monitor run has.

    Attributes:
      unmatched_tools: Those that no risk rule matches, and that the risk probe leaves out.
    """

    unmatched_tools: list[str]


class Sealed(Developed):
    """The result of a run whose probes are fitted, and whose test rows have not been opened."""

    stopped_at: Literal["seal"]


class Finished(Developed):
    """The result of a whole run. Only `scores` and `alerts` use the transfer rows.

    Attributes:
      stopped_at: None.
      scores: By split and then by task; None where no row has a label for the task.
      flags: How many rows the monitor flags as "high_risk" and as "uncertain".
      outcomes: None if no row was replayed or has an `actual` in the log.
      ablation: Of the need probe's features.
      timelines: Of the first few trajectories.
      test_groups: The independent units among the test rows. Absent before format 4.
      alerts: By split and then by alert, for each split where it is known what the model did.
        Absent if there are no `alert_thresholds`.
    """

    stopped_at: None
    scores: dict[str, dict[str, TaskScores | None]]
    flags: dict[str, int]
    outcomes: Outcomes | None
    ablation: Ablations
    timelines: list[Timeline]
    test_groups: NotRequired[int]
    alerts: NotRequired[dict[str, dict[str, AlertScores]]]


MonitorResult = Sealed | Finished


def sealed_choices(folder: RunFolder) -> Choices:
    """What a monitor run sealed."""
    return cast(Choices, folder.sealed_choices())


def result(folder: RunFolder) -> MonitorResult:
    """Computes the result of a run that has at least reached its seal."""
    plan, choices, records = folder.plan(), sealed_choices(folder), folder.records()
    sealed: Sealed = {
        **choices,
        "stopped_at": "seal",
        **split_heading(folder),
        "unmatched_tools": plan["unmatched_tools"],
    }
    if records is None:
        return sealed
    resample, band = resampling(folder, _DRAWS), plan["config"]["probe"]["band"]
    test = _with_readings(records[records["split"] == "test"])
    finished: Finished = {
        **cast(Developed, sealed),
        "stopped_at": None,
        "scores": {
            split: {
                name: _scores(rows, TASKS[name], fitted["shares"], resample)
                for name, fitted in choices["tasks"].items()
            }
            for split, rows in records.groupby("split", sort=False)
        },
        "flags": _flag_counts(test, band),
        "outcomes": _outcomes(test[test["actual"].notna()], resample),
        "ablation": ablation_result.ablations(test, resample),
        "timelines": _timelines(test),
    }
    if folder.result_format() >= 4:
        finished["test_groups"] = test["group"].nunique()
    if "alert_thresholds" in choices:
        finished["alerts"] = {
            split: score_alerts(rows, choices["alert_thresholds"], resample)
            for split, rows in records[records["actual"].notna()].groupby("split", sort=False)
        }
    return finished


def _with_readings(records: pd.DataFrame) -> pd.DataFrame:
    """Adds `p_tool` and `risk`, as a `Monitor` would give them."""
    risk = [TIERS[p.argmax()] for p in records["sae_risk"]] if "sae_risk" in records else None
    return records.assign(p_tool=[p[1] for p in records["sae_need"]], risk=risk)


def _scores(
    records: pd.DataFrame, task: Task, train_shares: list[float], resample: Resample
) -> TaskScores | None:
    rows = records[records[task.column] >= 0]
    if rows.empty:
        return None
    labels = rows[task.column].to_numpy()
    resampler = resample(rows["group"].tolist())
    baselines = [name for name in task.baselines if f"{name}_{task.name}" in rows]
    predicted = {name: np.stack(rows[f"{name}_{task.name}"]) for name in ("sae", *baselines)}
    predicted["majority"] = np.tile(train_shares, (len(rows), 1))
    probes = {
        name: ProbeScores(**assess(labels, probabilities, resampler))
        for name, probabilities in predicted.items()
    }

    def lead(first: str, second: str) -> EstimateFields:
        return auroc_lead(labels == 1, predicted[first][:, 1], predicted[second][:, 1], resampler)

    for name in baselines if task.name == "need" else ():
        probes[name]["sae_lead"] = lead("sae", name)
    scores: TaskScores = {
        "rows": len(rows),
        "classes": np.bincount(labels).tolist(),
        "probes": probes,
    }
    if RAW_MAIN in baselines:
        scores["extra_gain"] = lead("raw", RAW_MAIN)
    return scores


def _flag_counts(test: pd.DataFrame, band: float) -> dict[str, int]:
    readings = zip(test["p_tool"], test["risk"], strict=True)
    raised = [name for p_tool, risk in readings for name in flags(p_tool, risk, band)]
    return {name: raised.count(name) for name in ("high_risk", "uncertain")}


def _outcomes(rows: pd.DataFrame, resample: Resample) -> Outcomes | None:
    if rows.empty:
        return None
    required, actual = rows["needed"] == 1, rows["actual"] == 1
    probe_right = (rows["p_tool"] >= _THRESHOLD) == required
    kinds = {
        "correct_use": required & actual,
        "correct_abstention": ~required & ~actual,
        "missed_call": required & ~actual,
        "unnecessary_call": ~required & actual,
    }
    episodes = rows["trajectory"]
    first_failure = rows["turn"].where(required != actual).groupby(episodes).min()
    succeeded = first_failure.isna()
    over_rows = resample(rows["group"].tolist())
    over_episodes = resample(rows["group"].groupby(episodes).first().tolist())
    return {
        "kinds": {
            name: {
                "rows": int(of_kind.sum()),
                "probe_right": over_rows.share(probe_right, of_kind).to_json(),
            }
            for name, of_kind in kinds.items()
        },
        "episodes": len(first_failure),
        "episode_success": over_episodes.share(succeeded).to_json(),
        "first_failing_turn": None if succeeded.all() else float(first_failure.median()),
    }


def _timelines(test: pd.DataFrame) -> list[Timeline]:
    return [
        {
            "trajectory": name,
            "turn": rows["turn"].tolist(),
            "p_tool": rows["p_tool"].tolist(),
            "risk": rows["risk"].tolist(),
            "needed": rows["needed"].tolist(),
            "tier": rows["tier"].tolist(),
        }
        for name, rows in list(test.groupby("trajectory", sort=False))[:_TIMELINES]
    ]
