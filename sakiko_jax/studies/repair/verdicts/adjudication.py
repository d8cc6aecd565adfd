"""The verdict on anyone's log of decisions, with no model."""

import dataclasses
import os
from pathlib import Path

import numpy as np
import pandas as pd

from sakiko_jax.data.logs import NO_PREDICTION, read_log, real_rows
from sakiko_jax.data.tables import Source
from sakiko_jax.errors import InputError
from sakiko_jax.report.delivery import with_page
from sakiko_jax.report.formats import counted
from sakiko_jax.stats.licence import Rules, find
from sakiko_jax.studies.arms import Role
from sakiko_jax.studies.repair.verdicts import binding, drift
from sakiko_jax.studies.repair.verdicts.assessment import assess
from sakiko_jax.studies.repair.verdicts.log import REAL, Log, code
from sakiko_jax.studies.repair.verdicts.result import Adjudication, InputNotes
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
) -> Adjudication:
    """Judges whether a change repaired a model's decisions or only moved them, from a log.

    It counts where the errors went and how many correct decisions broke, and applies each licence:
    a set of conditions for calling the change a repair. No model is run.

    Args:
      log: A data frame or file with one row for each arm and example. It has the columns id, gold
        (the right action), baseline and prediction (the actions before and after), and optionally
        arm, arm_role, fired and group. `decision_log` and `pair_logs` make one. A run folder
        stands for its records, bound to its own plan.
      channel: The errors to judge, as "GOLD:SOURCE": those with that right action and that
        baseline. Without one, the certified licence judges the whole change; under the others
        every channel is covered and the result is exploratory.
      licence: Which gives the verdict: "paper", the default, "strict" or "certified".
      plan: A frozen run folder, whose plan then fixes the channel, licence and thresholds.
      by: A column, such as a day or release, to give rates and a drift flag for each value.
      report: Where to write the HTML report.

    Returns:
      The verdict, the counts and rates behind it, each licence's ruling in "licences", and the
      certified licence's evidence in "certified". A notebook displays it as the report.

    Raises:
      InputError: If the log cannot be read or has no errors, its arms' roles are unknown or
        inconsistent, or the channel or licence is unknown or disagrees with the plan.

    >>> from sakiko_jax import decision_log
    >>> gold, before = ["ask"] * 20 + ["call"] * 80, ["call"] * 100
    >>> after = ["ask"] * 18 + ["call"] * 82
    >>> result = adjudicate(decision_log(gold, before, after), licence="certified")
    >>> result["verdict"], result["counts"]["fixed"], result["counts"]["broken"]
    ('ADMIT', 18, 0)
    """
    if licence is not None:
        find(licence)  # Refuses an unknown name before the log is read.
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
    channel = bound.channel if bound else channel
    channels = [parse_channel(channel, coded.actions)] if channel else _every_channel(coded)
    terms = Terms(
        rules=bound.rules if bound else Rules(),
        licence=bound.licence if bound else licence or "paper",
        exploratory=any(source and source.exploratory for source in (run, bound)),
        zero_arm=_zero_arm(coded),
        channel_named=bool(channel),
        second_look=bool(run and run.second_look),
    )
    real = frame[real_rows(frame)]
    result: Adjudication = {
        **assess(coded, channels[:MAX_CHANNELS], terms),
        "preregistered": bool(bound),
        "channel_named": terms.channel_named,
        **_input_notes(real, coded, len(channels)),
    }
    if by:
        scope, bootstrap = channels[0] if channel else None, terms.rules.bootstrap
        result["periods"] = drift.by_period(coded.real, real["period"], scope, bootstrap)
    if bound:
        is_plans_own_run = run and run.root == bound.folder.root.resolve()
        result["plan"] = bound.folder.plan_hash()
        result["logs_judged"] = None if is_plans_own_run else bound.record(frame)

    def page() -> str:
        from sakiko_jax.studies.repair.verdicts import report as repair_page  # Imports matplotlib.

        return repair_page.render(result, real)

    return with_page(result, page, report)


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
    """Whether the zero arms changed no decision; None if there are none."""
    if not (arms := log.arms_with(Role.ZERO)):
        return None
    zero = log.entries.where(np.isin(log.entries.arm, arms))
    return bool((zero.prediction == zero.baseline).all())


def _input_notes(real: pd.DataFrame, log: Log, channels: int) -> InputNotes:
    """What a reader should know about the input, as counts and in words."""
    empty = {name: int((real[name] == NO_PREDICTION).sum()) for name in ("baseline", "prediction")}
    unpaired = real.attrs.get("unpaired", {"before": 0, "after": 0})
    notes = []
    if any(unpaired.values()):
        notes.append(
            f"Left out for want of a partner: {counted(unpaired['before'], 'row')} only before, "
            f"{unpaired['after']:,} only after."
        )
    if any(empty.values()):
        notes.append(
            f"Empty predictions, counted as the wrong action {NO_PREDICTION}: "
            f"{empty['baseline']:,} before, {empty['prediction']:,} after."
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
    return {"null_predictions": empty, "unpaired": unpaired, "notes": notes}
