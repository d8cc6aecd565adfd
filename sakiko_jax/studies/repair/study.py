"""The repair audit's protocol: plan, develop, seal, test once."""

from typing import Any

from etils.epath import Path
from ml_collections import FrozenConfigDict

from sakiko_jax.errors import InputError
from sakiko_jax.report import repair_page, repair_summary
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.steering import storage
from sakiko_jax.studies import Prepared, configs
from sakiko_jax.studies.repair import arms, crossfit, development, outcome, travel
from sakiko_jax.studies.repair.agent import protocol as agent_protocol
from sakiko_jax.studies.repair.agent import report as agent_report
from sakiko_jax.studies.repair.agent import result as agent_result
from sakiko_jax.studies.repair.audit import Audit
from sakiko_jax.studies.repair.config import check, default_config
from sakiko_jax.studies.repair.terms import trains

__all__ = ["default_config", "figures", "outputs", "prepare", "result", "show", "survey"]


def prepare(config: FrozenConfigDict, model: Any) -> Prepared:
    check(config)
    if trains(config):
        return agent_protocol.prepare(config, model)
    if config.data.source == "log":
        return _plan_for_logs(config)
    audit = Audit.read(config, model)
    if config.data.folds:
        return crossfit.prepare(audit)
    config, actions = audit.config, audit.config.readout.actions

    def develop(folder: RunFolder) -> None:
        folder.fits_on([row.key for row in audit.rows["train"] + audit.rows["dev"]])
        folder.seal(*development.develop(audit, audit.passes(folder)))

    def test(folder: RunFolder) -> None:
        choices, passes = folder.sealed_choices(), audit.passes(folder)
        if choices["stopped_at"]:
            folder.finish()
            return
        folder.open_test([row.key for row in audit.rows["test"]])
        baseline = audit.test_baseline(passes)
        treatments = arms.unseal(choices, folder.sealed_arrays(), actions)
        names = arms.arm_names(choices, config.arms.controls)
        records = arms.run_arms(baseline, treatments, names, audit.sites, config, passes)
        folder.finish(records, baseline.table("test", actions))

    return Prepared(audit.plan(), develop, test)


def survey(config: FrozenConfigDict) -> dict[str, Any] | None:
    """For a dry run of a trained edit: its rows, which may still be too few to split."""
    check(config)
    return agent_protocol.survey(config) if trains(config) else None


def _plan_for_logs(config: FrozenConfigDict) -> Prepared:
    """Terms that are frozen before a log exists, for `adjudicate` to apply."""
    whole_change = config.licence.binding == "certified" and not config.channels.primary
    if ":" not in config.channels.primary and not whole_change:
        raise InputError("Name the channel with --config.channels.primary=GOLD:SOURCE.")
    terms = {key: configs.planned(config)[key] for key in ("study", "seed", "channels", "licence")}

    def refuse(folder: RunFolder) -> None:
        raise InputError(f"This plan runs no model: sakiko adjudicate LOG --plan {folder.root}")

    return Prepared({"config": terms}, refuse, refuse)


def result(folder: RunFolder) -> dict[str, Any]:
    return (agent_result if trains(folder.plan()["config"]) else outcome).result(folder)


def show(result: dict[str, Any]) -> None:
    (agent_report if "fix" in result else repair_summary).show(result)


def figures(result: dict[str, Any]) -> dict[str, str]:
    return (agent_report if "fix" in result else repair_summary).figures(result)


def outputs(folder: RunFolder, result: dict[str, Any]) -> dict[Path, bytes]:
    if "fix" in result:
        return {folder.report_path: agent_report.page(folder, result)}
    real, made = folder.records(), {}
    if real is not None:
        real = real[real["arm"] == "real"].merge(folder.rows()[["id", "text", "tools"]], on="id")
    if real is not None and not result["folds"]:
        made[folder.root / storage.NAME] = storage.to_bytes(travel.audited(folder, result))
    return made | {folder.report_path: repair_page.render(result, real).encode(errors="replace")}
