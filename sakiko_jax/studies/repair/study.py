"""The repair audit's protocol: plan, develop, seal, test once."""

from typing import Any

from etils.epath import Path
from ml_collections import FrozenConfigDict

from sakiko_jax.errors import InputError
from sakiko_jax.report import repair_page
from sakiko_jax.report.repair_summary import figures, show
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.steering import storage
from sakiko_jax.studies import Prepared, configs
from sakiko_jax.studies.repair import arms, crossfit, development, travel
from sakiko_jax.studies.repair.audit import Audit
from sakiko_jax.studies.repair.config import check, default_config
from sakiko_jax.studies.repair.outcome import result

__all__ = ["default_config", "figures", "outputs", "prepare", "result", "show"]


def prepare(config: FrozenConfigDict, model: Any) -> Prepared:
    check(config)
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


def _plan_for_logs(config: FrozenConfigDict) -> Prepared:
    """Terms that are frozen before a log exists, for `adjudicate` to apply."""
    if ":" not in config.channels.primary:
        raise InputError("Name the channel with --config.channels.primary=GOLD:SOURCE.")
    terms = {key: configs.planned(config)[key] for key in ("study", "seed", "channels", "licence")}

    def refuse(folder: RunFolder) -> None:
        raise InputError(f"This plan runs no model: sakiko adjudicate LOG --plan {folder.root}")

    return Prepared({"config": terms}, refuse, refuse)


def outputs(folder: RunFolder, result: dict[str, Any]) -> dict[Path, bytes]:
    real, made = folder.records(), {}
    if real is not None:
        real = real[real["arm"] == "real"].merge(folder.rows()[["id", "text", "tools"]], on="id")
    if real is not None and not result["folds"]:
        made[folder.root / storage.NAME] = storage.to_bytes(travel.audited(folder, result))
    return made | {folder.report_path: repair_page.render(result, real).encode(errors="replace")}
