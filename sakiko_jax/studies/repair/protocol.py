"""The repair protocol: freeze a plan, develop on train and dev, seal, and test once."""

from collections.abc import Mapping
from typing import Any

from ml_collections import FrozenConfigDict

from sakiko_jax.errors import InputError
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.stats.licence import LICENCES
from sakiko_jax.studies import DryRun, Prepared, Report, Study, configs
from sakiko_jax.studies.repair.config import KEYS, check
from sakiko_jax.studies.repair.paper import crossfit
from sakiko_jax.studies.repair.presets import preset_of
from sakiko_jax.studies.repair.steps import Steps


def _prepare(config: FrozenConfigDict, model: Any) -> Prepared:
    check(config)
    if config.data.source == "log":
        return _plan_for_logs(config)
    prepared = _plan_for_model(config, model)
    return prepared.with_parser_version() if config.readout.parser else prepared


def _plan_for_model(config: FrozenConfigDict, model: Any) -> Prepared:
    steps = preset_of(config).steps
    inputs = steps.read(config, model)
    if config.data.folds:  # With too few rows to seal any, each is tested in turn.
        return crossfit.prepare(inputs)

    def develop(folder: RunFolder) -> None:
        folder.note_fitted_rows([row.key for row in inputs.splits["train"] + inputs.splits["dev"]])
        folder.seal(*steps.develop(inputs, inputs.checkpointed(folder)))

    def test(folder: RunFolder) -> None:
        choices = folder.sealed_choices()
        # With nothing worth testing, the test rows stay unseen for another plan to use.
        if choices["stopped_at"] and not choices.get("rival_is_promising"):
            folder.finish()
            return
        arrays = folder.sealed_arrays()
        folder.open_test([row.key for row in inputs.splits["test"]], inputs.unplanned(arrays))
        folder.finish(*steps.test(inputs, choices, arrays, inputs.checkpointed(folder)))

    return Prepared(inputs.plan(), develop, test)


def _plan_for_logs(config: FrozenConfigDict) -> Prepared:
    """Terms that are frozen before a log exists, for `adjudicate` to apply."""
    licence = LICENCES[config.licence.binding]
    whole_change = licence.judges_whole_change and not config.channels.primary
    if ":" not in config.channels.primary and not whole_change:
        raise InputError("Name the channel with --config.channels.primary=GOLD:SOURCE.")
    terms = {key: configs.planned(config)[key] for key in ("study", "seed", "channels", "licence")}

    def refuse(folder: RunFolder) -> None:
        raise InputError(f"This plan runs no model: sakiko adjudicate LOG --plan {folder.root}")

    return Prepared({"config": terms}, refuse, refuse)


def _steps_of(folder: RunFolder) -> Steps[Any, Any, Any]:
    return preset_of(folder.plan()["config"]).steps


def _result(folder: RunFolder) -> Mapping[str, Any]:
    return _steps_of(folder).result(folder)


def _report(folder: RunFolder, result: Mapping[str, Any]) -> Report:
    return _steps_of(folder).report(folder, result)


def _artifacts(folder: RunFolder, result: Mapping[str, Any]) -> dict[str, bytes]:
    return _steps_of(folder).artifacts(folder, result)


def _dry_run(config: FrozenConfigDict) -> DryRun:
    check(config)
    return preset_of(config).steps.dry_run(config)


STUDY = Study(KEYS, _prepare, _result, _report, _artifacts, _dry_run)
