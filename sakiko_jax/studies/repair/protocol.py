"""The repair audit's protocol: plan, develop, seal, test once."""

from typing import Any

from ml_collections import FrozenConfigDict

from sakiko_jax.artifacts import direction_file
from sakiko_jax.errors import InputError
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import DryRun, Prepared, Report, Study, configs
from sakiko_jax.studies.repair.agent import protocol as agent_protocol
from sakiko_jax.studies.repair.agent import report as agent_report
from sakiko_jax.studies.repair.agent import result as agent_result
from sakiko_jax.studies.repair.config import check, default_config
from sakiko_jax.studies.repair.inputs import Audit
from sakiko_jax.studies.repair.paper import crossfit, development, exchange, sealed_test
from sakiko_jax.studies.repair.paper import result as outcome
from sakiko_jax.studies.repair.verdicts import report, summary
from sakiko_jax.studies.repair.verdicts.terms import trains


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
        folder.seal(*development.develop(audit, audit.checkpointed(folder)))

    def test(folder: RunFolder) -> None:
        choices, checkpointed = folder.sealed_choices(), audit.checkpointed(folder)
        if choices["stopped_at"]:
            folder.finish()
            return
        folder.open_test([row.key for row in audit.rows["test"]])
        baseline = audit.test_baseline(checkpointed)
        treatments = sealed_test.unseal(choices, folder.sealed_arrays(), actions)
        names = sealed_test.arm_names(choices, config.arms.controls)
        records = sealed_test.run_arms(
            baseline, treatments, names, audit.sites, config, checkpointed
        )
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


def _report(folder: RunFolder, result: dict[str, Any]) -> Report:
    pages: Any = agent_report if "fix" in result else summary

    def html() -> bytes:
        if "fix" in result:
            return agent_report.page(folder, result)
        if (real := folder.records()) is not None:
            real = real[real["arm"] == "real"].merge(
                folder.rows()[["id", "text", "tools"]], on="id"
            )
        return report.render(result, real).encode(errors="replace")

    return Report(html, lambda: pages.show(result), lambda: pages.figures(result))


def _artifacts(folder: RunFolder, result: dict[str, Any]) -> dict[str, bytes]:
    if "fix" in result or result["stopped_at"] or result["folds"]:
        return {}
    return {direction_file.NAME: direction_file.to_bytes(exchange.audited(folder, result))}


def _dry_run(config: FrozenConfigDict) -> DryRun:
    if not (rows := survey(config)):
        raise InputError("A dry run is for a sweep. For an audit, use `sakiko preflight`.")
    return DryRun(rows, lambda: agent_report.show_survey(rows))


STUDY = Study(default_config, prepare, result, _report, _artifacts, _dry_run)
