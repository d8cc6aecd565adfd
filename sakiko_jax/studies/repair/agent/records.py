"""The tables that a run stores, and the counts that follow from them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int, Shaped

from sakiko_jax import stats
from sakiko_jax.data.decisions import Decision
from sakiko_jax.studies.arms import Arm
from sakiko_jax.studies.repair import rows
from sakiko_jax.studies.repair.agent.answers import Answers
from sakiko_jax.studies.repair.agent.choices import SettingCounts
from sakiko_jax.studies.repair.agent.entrants import Outcome, Setting
from sakiko_jax.studies.repair.verdicts.log import Entries, as_own_channel
from sakiko_jax.studies.repair.verdicts.result import counts_fields
from sakiko_jax.studies.replies import Reply

GroupCounts = Int[np.ndarray, "groups 8"]
"""The fields of `stats.Counts` for each independent group of rows, with all errors pooled."""

_HISTORY_TURNS = 6


def count_groups(
    units: Sequence[str],
    gold: Shaped[np.ndarray, " rows"],
    before: Shaped[np.ndarray, " rows"],
    after: Shaped[np.ndarray, " rows"],
    fired: Bool[np.ndarray, " rows"],
) -> GroupCounts:
    """Counts where the decisions went, group by group.

    Args:
      units: The name of each row's group.
      gold: The names of the right actions, `[rows]`.
      before: Those of the unedited model's, `[rows]`.
      after: Those of its actions under the fix, `[rows]`.
      fired: Which rows were edited, `[rows]`.
    """
    groups, names = pd.factorize(np.asarray(units, object))
    recoded = as_own_channel(Entries(np.zeros_like(groups), gold, before, after, fired))
    return stats.count_by(groups, len(names), *recoded, (0, 1), fired)


def count_outcome(answers: Answers, outcome: Outcome) -> GroupCounts:
    """`count_groups` for some rows under one setting."""
    units = [row.decision.unit for row in answers.rows]
    return count_groups(units, answers.gold, answers.before, outcome.after, outcome.fired)


def total(groups: GroupCounts) -> stats.Counts:
    """The sum over all groups."""
    return stats.Counts(*groups.sum(axis=0).tolist())


def setting_counts(setting: Setting, groups: GroupCounts) -> SettingCounts:
    """A setting and its total counts, as a seal or a result holds them."""
    counts = counts_fields(total(groups))
    return {"threshold": setting.threshold, "dose": setting.value, "counts": counts}


def arm_log(
    arm: Arm, answers: Answers, replies: dict[int, Reply], remedies: dict[int, str | None]
) -> pd.DataFrame:
    """One arm's entries of the decision log.

    Args:
      arm: Whose they are.
      answers: The test rows and their baseline.
      replies: Under this arm, by the index of each row that it lists.
      remedies: For each row that was fired on, the action of its remedy, or None with no gate.
        Only these rows keep their text.
    """

    def entry(i: int, reply: Reply) -> dict[str, Any]:
        decision, before, fired = answers.rows[i].decision, answers.baseline[i], i in remedies
        return {
            "id": decision.id,
            "arm": arm.name,
            "gold": decision.gold,
            "baseline": before.action,
            "prediction": reply.action,
            "fired": fired,
            "group": decision.group,
            "remedy": remedies.get(i),
            "reply": reply.text if fired else None,
            "baseline_reply": before.text if fired else None,
            "cut_off": reply.cut_off,
        }

    log = pd.DataFrame([entry(i, reply) for i, reply in replies.items()])
    texts = [name for name in ("group", "remedy", "reply", "baseline_reply") if name in log]
    return log.astype(dict.fromkeys(texts, "string"))


def outcome_log(arm: Arm, answers: Answers, outcome: Outcome, every_row: bool) -> pd.DataFrame:
    """`arm_log` for a fix at one setting.

    Args:
      arm: Whose entries they are.
      answers: The test rows and their baseline.
      outcome: Of that setting.
      every_row: Whether to list the rows that it did not fire on too.
    """
    fired = np.flatnonzero(outcome.fired).tolist()
    listed = range(len(answers.rows)) if every_row else fired
    replies = {i: outcome.replies[i] for i in listed}
    return arm_log(arm, answers, replies, {i: outcome.remedies[i] for i in fired})


def on_all_rows(log: pd.DataFrame, arm: Arm, real: pd.DataFrame) -> pd.DataFrame:
    """One arm of stored records, with every row that it does not list at its baseline.

    Args:
      log: The records.
      arm: To read.
      real: The real arm's entries, indexed by id.

    Returns:
      Those entries, with this arm's `prediction` and `fired`.
    """
    listed = log[log["arm"] == arm.name].drop_duplicates("id").set_index("id")
    prediction = listed["prediction"].reindex(real.index).fillna(real["baseline"])
    return real.assign(prediction=prediction, fired=real.index.isin(listed.index[listed["fired"]]))


def count_log(log: pd.DataFrame) -> GroupCounts:
    """`count_groups` for one arm's entries on all rows."""
    gold, before, after = (log[c].to_numpy(object) for c in ("gold", "baseline", "prediction"))
    return count_groups(rows.units(log).tolist(), gold, before, after, log["fired"].to_numpy(bool))


def row_table(answers: Answers, split: str) -> pd.DataFrame:
    """`rows.table` for one split, with the last few turns of each conversation as its text."""
    texts = [conversation(row.decision) for row in answers.rows]
    return rows.table(answers.rows, split, list(answers.before), texts)


def conversation(decision: Decision) -> str:
    """The last few turns of a row, as a report shows them."""
    turns = [m for m in decision.messages if m["role"] != "system"]
    if len(turns) == 1:
        return turns[0]["content"]
    lines = [f"{m['role']}: {m['content'] or '(calls a tool)'}" for m in turns[-_HISTORY_TURNS:]]
    return "\n".join(["[...]"] * (len(turns) > _HISTORY_TURNS) + lines)
