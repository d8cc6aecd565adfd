"""Is an audit worth running on these rows? Only the baseline runs, and only on train and dev."""

import math
from typing import Any

from sakiko_jax import stats
from sakiko_jax.engine.compilation import enable_cache
from sakiko_jax.errors import InputError
from sakiko_jax.runs import files, store
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.stats.licence import LICENCES
from sakiko_jax.studies import configs
from sakiko_jax.studies.checkpointing import prompts_and_candidates
from sakiko_jax.studies.repair.config import check
from sakiko_jax.studies.repair.paper import baseline, channels
from sakiko_jax.studies.repair.paper.arms import UNGATED
from sakiko_jax.studies.repair.paper.baseline import Baseline
from sakiko_jax.studies.repair.paper.choices import BaselineSummary, Support
from sakiko_jax.studies.repair.paper.inputs import PaperInputs, needs_gradients
from sakiko_jax.studies.repair.presets import preset_of
from sakiko_jax.studies.repair.verdicts.terms import Channel, rules_of

# A good edit. What the real one does is unknown until it has been fitted.
_ASSUMED = {"hit": 0.8, "exit": 0.6, "exposure": 0.3, "harm": 0.01}
_GRADIENT_COST = 2.2  # Of a row's gradient, against scoring it.


class Preflight(BaselineSummary):
    """What `preflight` returns: a `BaselineSummary` of train and dev, and these.

    Attributes:
      actions: The labels of its confusion matrix.
      candidates: By action, the text that is scored for rows that bring none.
      split_sizes: The rows in each split.
      accuracy: Of the unedited model.
      channel: The one that an audit would repair.
      rows_needed: In all splits together: to have "support", to reach a "verdict", and to "admit"
        an edit with the `assumed` rates 80% of the time. None where no number of rows would do.
      assumed: Those rates, as in `stats.Scenario`.
      seconds: That the rest of the audit would take on this machine; None if that cannot be told.
    """

    actions: list[str]
    candidates: dict[str, str]
    split_sizes: dict[str, int]
    accuracy: float
    channel: Support
    rows_needed: dict[str, int | None]
    assumed: dict[str, float]
    seconds: float | None


def preflight(config: configs.Config, workdir: store.Location, model: Any = None) -> Preflight:
    """Says which channels have support, how many rows a verdict needs, and how long an audit takes.

    It freezes nothing, so the config may still change. A run in the same `workdir` reuses its work.

    Args:
      config: Of an audit with the paper's preset, as in `run`.
      workdir: The run folder.
      model: A loaded model, to use instead of the one that the config names.

    Returns:
      A dict with the fields of `Preflight`, which is also kept in the folder.

    Raises:
      InputError: If the input is wrong, or this would read the test rows of a plan in `workdir`.
    """
    resolved, folder = configs.resolve(config), RunFolder(workdir)
    if resolved.study != "repair" or resolved.data.source == "log":
        raise InputError("A preflight is for a repair audit of a model.")
    check(resolved)
    if not preset_of(resolved).audits_a_channel:
        raise InputError(
            "A preflight is for the paper's preset. With `sakiko repair`, --dry-run checks the "
            "rows, and --development-only runs everything but the test."
        )
    enable_cache()
    inputs = PaperInputs.read(resolved, model)
    actions, splits = inputs.config.readout.actions, inputs.splits
    with folder.writing():
        frozen = folder.plan().get("splits", {}) if folder.ledger.find("frozen") else {}
        to_read = {row.decision.id for row in splits["train"] + splits["dev"]}
        if to_read.intersection(frozen.get("test", ())):
            raise InputError(f"This would read test rows of the plan that is frozen in {workdir}.")
        files.write_json(folder.preflight_path, {})  # Marks the checkpoints as ours.
        folder.discard_damaged_work()
        train, dev = baseline.on_train_and_dev(inputs, inputs.checkpointed(folder))
        both = Baseline.joined([train, dev])
        discovered = channels.discover(train, dev, inputs.config)
        channel = channels.to_steer(discovered, inputs.config)[0]
        findings: Preflight = {
            **channels.summary(both, discovered, actions),
            "actions": list(actions),
            "candidates": inputs.readout.shared_candidates,
            "split_sizes": {name: len(rows) for name, rows in splits.items()},
            "accuracy": float(both.correct.mean()),
            "channel": discovered[channel],
            "rows_needed": _rows_needed(inputs, both, channel, dict(discovered[channel])),
            "assumed": _ASSUMED,
            "seconds": _seconds(inputs, train, both, channel),
        }
        files.write_json(folder.preflight_path, findings)
    return findings


def _rows_needed(
    inputs: PaperInputs, both: Baseline, channel: Channel, support: dict[str, Any]
) -> dict[str, int | None]:
    """Rows in all, at the config's shares. None where no number of such rows would do."""
    config, total = inputs.config, sum(map(len, inputs.splits.values()))
    share, rules = float(both.cell(channel).mean()), rules_of(config)
    wanted = {key: least for key, least in config.support.items() if least}
    for_support = None
    if all(support[key] for key in wanted):
        for_support = math.ceil(total * max(least / support[key] for key, least in wanted.items()))
    scenario = stats.Scenario(
        **_ASSUMED, channel_share=share, correct_share=float(both.correct.mean())
    )
    licence = LICENCES[config.licence.binding]
    in_test: dict[str, Any] = {}
    if licence.reads("min_errors"):
        in_test["verdict"] = share and rules.min_errors / share
    if licence.can_plan(rules) and not config.data.folds:  # A cross-fit is never admitted.
        in_test["admit"] = share and stats.rows_needed(scenario, config.licence.binding, rules)
    tested = 1 if config.data.folds else config.data.splits[2]
    in_all = {key: math.ceil(n / tested) if n else None for key, n in in_test.items()}
    return {"support": for_support} | in_all


def _seconds(
    inputs: PaperInputs, train: Baseline, both: Baseline, channel: Channel
) -> float | None:
    """For the rest of the audit, if its router fires on just the channel's errors."""
    config, errors, layer = inputs.config, both.cell(channel), inputs.sites.inject[1]
    if not inputs.readout.IS_CONTINUOUS or not errors.any():
        return None
    tested = len(inputs.splits["test"]) / len(both.examples)
    dosed = len(inputs.splits["dev"]) / len(both.examples)
    nulls = config.arms.random + config.arms.covariance + config.arms.shuffled
    fitted = train.cell(channel).sum() / errors.sum() * needs_gradients(config)
    unseen = tested
    if config.data.folds:  # Every row is fitted on, dosed and tested.
        tested = dosed = 1 + unseen
        fitted = tested * bool(fitted)
    jobs = [  # Each is some rows, the arms by layer, and how many times as many rows it will have.
        (both.gold >= 0, {}, unseen),
        (errors, {}, fitted * _GRADIENT_COST),
        (errors, {layer: len(config.dose.grid)}, dosed),
        (errors, {layer: nulls + len(config.arms.controls)}, tested),
        (both.prediction == channel[1], {}, tested * (UNGATED.name in config.arms.controls)),
    ]
    total = 0.0
    for rows, arms, scale in jobs:
        encoded = [example.encoded for example in both.where(rows).examples]
        if not (forecast := inputs.model.forecast(*prompts_and_candidates(encoded), arms)):
            return None
        total += float(scale * forecast.seconds)
    return total
