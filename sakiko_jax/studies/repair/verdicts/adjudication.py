"""The verdict on anyone's log of decisions, with no model."""

import dataclasses
import os
from collections.abc import Mapping

import numpy as np
import pandas as pd

from sakiko_jax.data.evaluations.comparison import RIGHT, WRONG
from sakiko_jax.data.logs import NO_PREDICTION, read_log, real_rows
from sakiko_jax.data.tables import Source
from sakiko_jax.errors import InputError
from sakiko_jax.home import user_path
from sakiko_jax.report.delivery import with_page
from sakiko_jax.report.formats import counted
from sakiko_jax.stats.licence import Rules, find
from sakiko_jax.studies.arms import Role
from sakiko_jax.studies.repair.verdicts import binding, drift, open_answers
from sakiko_jax.studies.repair.verdicts.assessment import assess
from sakiko_jax.studies.repair.verdicts.log import REAL, Log, code
from sakiko_jax.studies.repair.verdicts.result import Adjudication, InputNotes
from sakiko_jax.studies.repair.verdicts.terms import Channel, Terms, parse_channel

MAX_CHANNELS = 500
_ANSWERS = ("actions", "open", "graded")
_MANY_CONTROLS = 10


def adjudicate(
    log: Source,
    channel: str | None = None,
    licence: str | None = None,
    *,
    plan: str | os.PathLike | None = None,
    by: str | None = None,
    report: str | os.PathLike | None = None,
    columns: Mapping[str, str] | None = None,
    real_arm: str | None = None,
    answers: str | None = None,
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
      columns: The log's own headers or dotted paths, such as `{"baseline": "before.action"}`.
      real_arm: The arm to judge, if it is not named "real".
      answers: "actions" gives each kind of error a channel. "open" judges each answer as right or
        wrong, which pools all errors in the channel "right:wrong". "graded" does so for a log whose
        baseline and prediction are flags for being right. By default answers are open if no
        channel is named, and they are so many that few errors share one.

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
    if answers not in (None, *_ANSWERS):
        raise InputError(f"answers must be one of {', '.join(_ANSWERS)}, not {answers!r}.")
    run = binding.origin(log)
    if run and (user_path(str(log)) / "plan.json").exists():
        log, plan = run.root / "records", plan or run.root
    frame = read_log(log, by, columns, real_arm, graded=answers == "graded")
    if by:
        drift.in_order(frame["period"].dropna())  # Refuses too many before anything is counted.
    if run and run.partial_arms:
        frame = frame[frame["arm"] == REAL]
    coded = code(frame)
    if run:
        coded = dataclasses.replace(coded, problems=coded.problems + run.faults)
    bound = binding.bind(plan, channel, licence) if plan else None
    channel = bound.channel if bound else channel
    zero_arm, real = _zero_arm(coded), frame[real_rows(frame)]
    as_written = coded
    if is_open := not run and _is_open(coded, channel, answers, frame.attrs.get("answers")):
        _every_channel(coded)  # Refuses a log with no errors.
        coded, channel = open_answers.as_right_or_wrong(coded), channel or open_answers.CHANNEL
    channels = [parse_channel(channel, coded.actions)] if channel else _every_channel(coded)
    gold, source = (coded.actions[action] for action in channels[0])
    off_plan = bool(run and channel and run.channel != {"gold": gold, "source": source})
    terms = Terms(
        rules=bound.rules if bound else Rules(),
        licence=bound.licence if bound else licence or "paper",
        exploratory=off_plan or any(origin and origin.exploratory for origin in (run, bound)),
        zero_arm=zero_arm,
        channel_named=bool(channel),
        second_look=bool(run and run.second_look),
    )
    result: Adjudication = {
        **assess(coded, channels[:MAX_CHANNELS], terms),
        "preregistered": bool(bound),
        "channel_named": terms.channel_named,
        "off_plan": off_plan,
        "second_look": terms.second_look,
        **_input_notes(real, as_written, len(channels)),
    }
    if not run:
        result["notes"] += _doubts(real, coded)
    if is_open:
        result["open_answers"] = True
        result["notes"] += [open_answers.NOTE] * (len(as_written.actions) > 2)
    if by:
        scope, bootstrap = channels[0] if channel else None, terms.rules.bootstrap
        result["periods"] = drift.by_period(coded, real["period"], scope, bootstrap)
    if bound:
        is_plans_own_run = run and run.root == bound.folder.root.resolve()
        result["plan"] = bound.folder.plan_hash()
        result["logs_judged"] = None if is_plans_own_run else bound.record(frame, as_written)

    def page() -> str:
        from sakiko_jax.studies.repair.verdicts import report as repair_page  # Imports matplotlib.

        return repair_page.render(result, real)

    return with_page(result, page, report)


def _is_open(log: Log, channel: str | None, asked: str | None, stated: str | None) -> bool:
    """By the caller's word, or else the channel's, the log's reader's, or the answers' look."""
    if asked:
        return asked != "actions"
    if channel:
        is_marked = stated == "open" or not {RIGHT, WRONG} <= set(log.actions)
        return channel == open_answers.CHANNEL and is_marked
    return stated == "open" if stated else open_answers.look_open(log)


def _doubts(real: pd.DataFrame, log: Log) -> list[str]:
    """Notes on what a user's log may have left out or misnamed."""
    notes = []
    if "fired" in real and log.real.fired.all():
        notes.append(
            "Every row fired. If the log leaves out the rows that did not, add them: without them "
            "the shares of errors fixed and of correct rows broken are too high."
        )
    controls = log.arms_with(Role.CONTROL)
    if len(controls) >= _MANY_CONTROLS and not log.arms_with(Role.RANDOM):
        notes.append(
            f"{len(controls)} arms, such as {log.arms[controls[0]]!r}, are only shown. If they are "
            "random directions, name them random_0, random_1 and so on, or give them that arm_role."
        )
    return notes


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
    notes = list(real.attrs.get("notes", ()))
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
        never_right = not np.isin(getattr(log.real, name), log.real.gold).any()
        if never_right and log.actions != [RIGHT, WRONG] and "answers" not in real.attrs:
            notes.append(
                f"No {name} (such as {real[name].iloc[0]!r}) is ever a gold label (such as "
                f"{real['gold'].iloc[0]!r}). Are the two columns spelt the same way?"
            )
    labels = pd.Series(log.actions)
    if (alike := labels[labels.str.casefold().duplicated(keep=False)]).size and (
        "answers" not in real.attrs  # An evaluation tool has already judged them.
    ):
        notes.append(f"Labels that differ only in case count as different: {', '.join(alike[:6])}.")
    if channels > MAX_CHANNELS:
        notes.append(f"Only the largest {MAX_CHANNELS} of {channels:,} channels are listed.")
    return {"null_predictions": empty, "unpaired": unpaired, "notes": notes}
