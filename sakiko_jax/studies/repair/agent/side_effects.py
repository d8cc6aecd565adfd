"""What each fix does to traffic that has nothing to do with it."""

import dataclasses
from collections.abc import Mapping

import pandas as pd

from sakiko_jax.chat.calls import attempts_call
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.repair.agent import records, rivals
from sakiko_jax.studies.repair.agent.answers import answer
from sakiko_jax.studies.repair.agent.entrants import Entrant, Prompted, Tried
from sakiko_jax.studies.repair.agent.inputs import AgentInputs

TOKENS = 24  # Of each reply, that are written and compared.
_ROWS_NAME = "unrelated requests"


def table(
    shipped: Mapping[str, Tried], inputs: AgentInputs, checkpointed: Checkpointed
) -> pd.DataFrame | None:
    """Writes the start of a reply to each unrelated request, with and without each fix.

    Args:
      shipped: Each entrant at its shipped setting, by name.
      inputs: The run's.
      checkpointed: The model, and where its work is kept.

    Returns:
      A line for each entrant and request. None if the run has no unrelated requests.
    """
    if not (rows := inputs.unrelated):
        return None

    def at_shipped_setting(tried: Tried) -> Entrant:
        if isinstance(tried.entrant, Prompted):
            return rivals.prompted([tried.setting], inputs, checkpointed, _ROWS_NAME, TOKENS)
        return dataclasses.replace(tried.entrant, settings=[tried.setting])

    fixes = {name: at_shipped_setting(tried) for name, tried in shipped.items()}
    variants = [variant for fix in fixes.values() for variant in fix.variants()]
    title, margins = f"Replies on {_ROWS_NAME}", inputs.needs_margins
    answers = answer(title, rows, inputs, checkpointed, variants, tokens=TOKENS, margins=margins)
    entries = []
    for name, fix in fixes.items():
        fired, _, replies = fix.outcome(answers, fix.settings[0])
        for row, fires, before, after in zip(rows, fired, answers.baseline, replies, strict=True):
            entry = {
                "entrant": name,
                "id": row.decision.id,
                "source": str(row.decision.metadata.get("source", "")),
                "text": records.conversation(row.decision),
                "fired": fires,
                "baseline_reply": before.text,
                "reply": after.text,
                "called_before": attempts_call(before.text),
                "called_after": attempts_call(after.text),
            }
            entries.append(entry)
    return pd.DataFrame(entries)
