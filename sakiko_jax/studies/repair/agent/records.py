"""The tables that a run stores, and the counts that follow from them."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from sakiko_jax import stats
from sakiko_jax.chat.calls import attempts_call, parse_calls
from sakiko_jax.data.decisions import Decision
from sakiko_jax.runs.files import digest
from sakiko_jax.studies.repair.agent.answers import Answers, Written
from sakiko_jax.studies.repair.verdicts.log import Entries, as_own_channel

CALL_CHECKS = ("attempted", "well_formed", "gold_tool", "required_arguments")
_HISTORY_TURNS = 6


def count_groups(
    units: Sequence[str],
    gold: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
    fired: Bool[np.ndarray, " rows"],
) -> Int[np.ndarray, "groups 8"]:
    """The fields of `Counts` in each group, from actions' names, with all errors pooled."""
    groups, names = pd.factorize(np.asarray(units, object))
    recoded = as_own_channel(Entries(np.zeros_like(groups), gold, before, after, fired))
    return stats.count_by(groups, len(names), *recoded, (0, 1), fired)


def arm_log(
    arm: str, answers: Answers, replies: dict[int, Written], remedies: dict[int, str]
) -> pd.DataFrame:
    """A decision log of the rows in `replies`. Those in `remedies` fired, and keep their text."""

    def entry(i: int, written: Written) -> dict[str, Any]:
        decision, before, fired = answers.rows[i].decision, answers.baseline[i], i in remedies
        return {
            "id": decision.id,
            "arm": arm,
            "gold": decision.gold,
            "baseline": before.action,
            "prediction": written.action,
            "fired": fired,
            "group": decision.group,
            "remedy": remedies.get(i),
            "reply": written.text if fired else None,
            "baseline_reply": before.text if fired else None,
            "cut_off": written.cut_off,
        }

    log = pd.DataFrame([entry(*pair) for pair in replies.items()])
    texts = [name for name in ("group", "remedy", "reply", "baseline_reply") if name in log]
    return log.astype(dict.fromkeys(texts, "string"))


def row_table(answers: Answers, split: str) -> pd.DataFrame:
    """What a report needs to know of each row."""
    decisions = [row.decision for row in answers.rows]
    return pd.DataFrame(
        {
            "id": [d.id for d in decisions],
            "split": split,
            "gold": [d.gold for d in decisions],
            "baseline": list(answers.before),
            "group": pd.array([d.group for d in decisions], "string"),
            "text": [_conversation(d) for d in decisions],
            "tools": [d.tool_names for d in decisions],
            "prompt_tokens": [len(row.encoded.prompt) for row in answers.rows],
            "metadata": [json.dumps(d.metadata) for d in decisions],
        }
    )


def unseen_tools(test: Sequence[Decision], seen: Sequence[Decision]) -> list[bool]:
    """For each test row, whether it offers a tool whose schema is in none of the other rows."""
    known = {digest(tool) for decision in seen for tool in decision.tools}
    return [any(digest(tool) not in known for tool in decision.tools) for decision in test]


def call_checks(decision: Decision, reply: str) -> dict[str, bool | None]:
    """Each of `CALL_CHECKS` for one reply. `gold_tool` is None with no gold call to compare."""
    calls = parse_calls(reply) or []
    schemas = {tool["function"]["name"]: tool["function"] for tool in decision.tools}
    well_formed = bool(calls) and all(call["name"] in schemas for call in calls)
    wanted = {c["function"]["name"] for c in (decision.gold_reply or {}).get("tool_calls", ())}

    def is_complete(call: dict[str, Any]) -> bool:
        parameters = schemas[call["name"]].get("parameters")
        required = parameters.get("required") if isinstance(parameters, dict) else None
        names = required if isinstance(required, list) else []
        return all(call["arguments"].get(str(name)) not in (None, "") for name in names)

    return {
        "attempted": attempts_call(reply),
        "well_formed": well_formed,
        "gold_tool": (well_formed and calls[0]["name"] in wanted) if wanted else None,
        "required_arguments": well_formed and all(map(is_complete, calls)),
    }


def _conversation(decision: Decision) -> str:
    turns = [m for m in decision.messages if m["role"] != "system"]
    if len(turns) == 1:
        return turns[0]["content"]
    lines = [f"{m['role']}: {m['content'] or '(calls a tool)'}" for m in turns[-_HISTORY_TURNS:]]
    return "\n".join(["[...]"] * (len(turns) > _HISTORY_TURNS) + lines)
