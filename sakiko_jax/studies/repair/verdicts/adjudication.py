"""The verdict on anyone's log of decisions, with no model."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sakiko_jax.data.logs import NO_PREDICTION, read_log
from sakiko_jax.data.tables import Source
from sakiko_jax.errors import InputError
from sakiko_jax.report.delivery import delivered
from sakiko_jax.report.formats import counted
from sakiko_jax.stats.licence import LICENCES, Rules
from sakiko_jax.studies.repair.verdicts import binding, drift
from sakiko_jax.studies.repair.verdicts.assessment import assess
from sakiko_jax.studies.repair.verdicts.log import REAL, Log, code
from sakiko_jax.studies.repair.verdicts.terms import Channel, Terms, parse_channel

MAX_CHANNELS = 500


def adjudicate(
    log: Source,
    channel: str | None = None,
    licence: str | None = None,
    *,
    plan: str | os.PathLike | None = None,
    by: str | None = None,
    report: str | os.PathLike | None = None,
) -> dict[str, Any]:
    """Counts where decisions went and applies every licence.

    Args:
      log: A data frame or file with id, arm, gold, baseline, prediction, and optionally fired
        and group. A run folder stands for its records, bound to its own plan.
      channel: "GOLD:SOURCE". Without one, the certified licence judges the whole change; under the
        others every channel is covered and the result is exploratory.
      licence: Which gives the verdict: "paper", the default, "strict" or "certified".
      plan: A frozen run folder, whose plan then fixes the channel, licence and thresholds.
      by: A column, such as a day or release, to give rates and a drift flag for each value.
      report: Where to write the HTML report.

    Returns:
      The verdict, the counts and rates behind it, each licence's ruling in "licences", and the
      certified licence's evidence in "certified". A notebook displays it as the report.

    Raises:
      InputError: If the log cannot be read or has no errors, or the channel or licence is unknown
        or disagrees with the plan.
    """
    if licence not in (None, *LICENCES):
        raise InputError(f"Unknown licence {licence!r}: use one of {', '.join(LICENCES)}.")
    run = binding.origin(log)
    if run and (Path(str(log)).expanduser() / "plan.json").exists():
        log, plan = run.root / "records", plan or run.root
    frame = read_log(log, by)
    if run and run.partial_arms:
        frame = frame[frame["arm"] == REAL]
    coded = code(frame)
    if run:
        coded = dataclasses.replace(coded, problems=coded.problems + run.faults)
    bound = binding.bind(plan, channel, licence) if plan else None
    named = bound.channel if bound else channel
    channels = [parse_channel(named, coded.actions)] if named else _every_channel(coded)
    terms = Terms(
        rules=bound.rules if bound else Rules(),
        licence=bound.licence if bound else licence or "paper",
        exploratory=any(source and source.exploratory for source in (run, bound)),
        zero_arm=_zero_arm(coded),
        channel_named=bool(named),
        second_look=bool(run and run.second_look),
    )
    real = frame[frame["arm"] == REAL]
    result = assess(coded, channels[:MAX_CHANNELS], terms) | {
        "preregistered": bool(bound),
        "channel_named": bool(named),
    }
    result |= _accounts(real, coded, len(channels))
    if by:
        scope = channels[0] if named else None
        result["periods"] = drift.by_period(
            coded.real, real["period"], scope, terms.rules.bootstrap
        )
    if bound:
        own = run and run.root == bound.folder.root.resolve()
        result |= {
            "plan": bound.folder.plan_hash(),
            "logs_judged": None if own else bound.record(frame),
        }

    def page() -> str:
        from sakiko_jax.studies.repair.verdicts import report as repair_page  # Imports matplotlib.

        return repair_page.render(result, real)

    return delivered(result, page, report)


def _every_channel(log: Log) -> list[Channel]:
    """Those with errors, the largest first."""
    errors = log.real.where(log.real.baseline != log.real.gold)
    if not len(errors.gold):
        raise InputError("The baseline is right on every row, so there is nothing to repair.")
    cells, sizes = np.unique(errors.gold * len(log.actions) + errors.baseline, return_counts=True)
    return [
        divmod(int(cell), len(log.actions)) for cell in cells[np.argsort(-sizes, kind="stable")]
    ]


def _zero_arm(log: Log) -> bool | None:
    if "zero" not in log.arms:
        return None
    zero = log.entries.where(log.entries.arm == log.arms.index("zero"))
    return bool((zero.prediction == zero.baseline).all())


def _accounts(real: pd.DataFrame, log: Log, channels: int) -> dict[str, Any]:
    """What a reader should know about the input, as counts and in words."""
    nulls = {name: int((real[name] == NO_PREDICTION).sum()) for name in ("baseline", "prediction")}
    unpaired = real.attrs.get("unpaired", {"before": 0, "after": 0})
    notes = []
    if any(unpaired.values()):
        notes.append(
            f"Left out for want of a partner: {counted(unpaired['before'], 'row')} only before, "
            f"{unpaired['after']:,} only after."
        )
    if any(nulls.values()):
        notes.append(
            f"Empty predictions, counted as the wrong action {NO_PREDICTION}: "
            f"{nulls['baseline']:,} before, {nulls['prediction']:,} after."
        )
    if unfired := int((~log.real.fired & (log.real.prediction != log.real.baseline)).sum()):
        notes.append(f"{counted(unfired, 'row')} changed without firing, and count as exposed.")
    for name in ("baseline", "prediction"):
        if not np.isin(getattr(log.real, name), log.real.gold).any():
            notes.append(
                f"No {name} (such as {real[name].iloc[0]!r}) is ever a gold label (such as "
                f"{real['gold'].iloc[0]!r}). Are the two columns spelt the same way?"
            )
    labels = pd.Series(log.actions)
    if (alike := labels[labels.str.casefold().duplicated(keep=False)]).size:
        notes.append(f"Labels that differ only in case count as different: {', '.join(alike[:6])}.")
    if channels > MAX_CHANNELS:
        notes.append(f"Only the largest {MAX_CHANNELS} of {channels:,} channels are listed.")
    return {"null_predictions": nulls, "unpaired": unpaired, "notes": notes}
