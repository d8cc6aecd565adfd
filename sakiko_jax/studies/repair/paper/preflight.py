"""Is an audit worth running on these rows? Only the baseline runs, and only on train and dev."""

import math
from typing import Any

from sakiko_jax import stats
from sakiko_jax.engine.compilation import enable_cache
from sakiko_jax.errors import InputError
from sakiko_jax.runs import files, store
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import configs
from sakiko_jax.studies.checkpointing import prompts_and_candidates
from sakiko_jax.studies.repair.baseline import Baseline
from sakiko_jax.studies.repair.config import check, fits_gradient
from sakiko_jax.studies.repair.inputs import Audit
from sakiko_jax.studies.repair.paper import development
from sakiko_jax.studies.repair.verdicts.terms import Channel, rules_of, trains

# A good edit. What the real one does is unknown until it has been fitted.
_ASSUMED = {"hit": 0.8, "exit": 0.6, "exposure": 0.3, "harm": 0.01}
_GRADIENT_PASSES = 2.2  # What a row's gradient costs, against scoring it.


def preflight(config: configs.Config, workdir: store.Location, model: Any = None) -> dict[str, Any]:
    """Which channels have support, how many rows a verdict needs, and how long an audit takes.

    It freezes nothing, so the config may still change. A run in the same `workdir` reuses its work.
    """
    resolved, folder = configs.resolve(config), RunFolder(workdir)
    if resolved.study != "repair" or resolved.data.source == "log":
        raise InputError("A preflight is for a repair audit of a model.")
    if trains(resolved):
        raise InputError(
            "A preflight is for the paper's preset. With `sakiko repair`, --dry-run checks the "
            "rows, and --development-only runs everything but the test."
        )
    check(resolved)
    enable_cache()
    audit = Audit.read(resolved, model)
    with folder.writing():
        sealed = (
            folder.plan().get("splits", {}).get("test", ()) if folder.ledger.find("frozen") else ()
        )
        if set(sealed) & {row.decision.id for row in audit.rows["train"] + audit.rows["dev"]}:
            raise InputError(f"This would read test rows of the plan that is frozen in {workdir}.")
        files.write_json(folder.preflight_path, {})  # Marks the checkpoints as ours.
        train, dev = audit.development_baseline(audit.checkpointed(folder))
        both = Baseline.joined([train, dev])
        discovered = development.discover(train, dev, audit.config)
        channel = development.to_steer(discovered, audit.config)[0]
        found = development.baseline_summary(both, discovered, audit.config) | {
            "actions": list(audit.config.readout.actions),
            "candidates": audit.shared,
            "split_sizes": {name: len(rows) for name, rows in audit.rows.items()},
            "accuracy": float(both.correct.mean()),
            "channel": discovered[channel],
            "rows_needed": _rows_needed(audit, both, channel, discovered[channel]),
            "assumed": _ASSUMED,
            "seconds": _seconds(audit, train, both, channel),
        }
        files.write_json(folder.preflight_path, found)
    return found


def _rows_needed(
    audit: Audit, both: Baseline, channel: Channel, seen: dict
) -> dict[str, int | None]:
    """Rows in all, at the config's shares. None where no number of such rows would do."""
    config, total = audit.config, sum(map(len, audit.rows.values()))
    share, rules = float(both.cell(channel).mean()), rules_of(config)
    wanted = {key: least for key, least in config.support.items() if least}
    support = None
    if all(seen[key] for key in wanted):
        support = math.ceil(total * max(least / seen[key] for key, least in wanted.items()))
    scenario = stats.Scenario(
        **_ASSUMED, channel_share=share, correct_share=float(both.correct.mean())
    )
    certified = config.licence.binding == "certified"  # It has no fewest errors or least gain.
    in_test: dict[str, Any] = {} if certified else {"verdict": share and rules.min_errors / share}
    # A cross-fit is never admitted, and the planner simulates only a minimum gain of zero.
    if not config.data.folds and (certified or not rules.min_gain):
        in_test["admit"] = share and stats.rows_needed(scenario, config.licence.binding, rules)
    tested = 1 if config.data.folds else config.data.splits[2]
    in_all = {key: math.ceil(n / tested) if n else None for key, n in in_test.items()}
    return {"support": support} | in_all


def _seconds(audit: Audit, train: Baseline, both: Baseline, channel: Channel) -> float | None:
    """For the rest of the audit, if its router fires on just the channel's errors."""
    config, errors, layer = audit.config, both.cell(channel), audit.sites.inject[1]
    if audit.generated or not errors.any():
        return None
    tested = len(audit.rows["test"]) / len(both.examples)
    dosed = len(audit.rows["dev"]) / len(both.examples)
    nulls = config.arms.random + config.arms.covariance + config.arms.shuffled
    fitted = train.cell(channel).sum() / errors.sum() * fits_gradient(config)
    unseen = tested
    if config.data.folds:  # Every row is fitted on, dosed and tested.
        tested = dosed = 1 + unseen
        fitted = tested * bool(fitted)
    jobs = [
        (both.gold >= 0, {}, unseen),
        (errors, {}, fitted * _GRADIENT_PASSES),
        (errors, {layer: len(config.dose.grid)}, dosed),
        (errors, {layer: nulls + len(config.arms.controls)}, tested),
        (both.prediction == channel[1], {}, tested * ("ungated" in config.arms.controls)),
    ]
    total = 0.0
    for rows, arms, scale in jobs:
        if not (
            forecast := audit.model.forecast(*prompts_and_candidates(both.encoded(rows)), arms)
        ):
            return None
        total += float(scale * forecast.seconds)
    return total
