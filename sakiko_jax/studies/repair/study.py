"""The repair audit's protocol: plan, develop, seal, test once."""

import dataclasses
from pathlib import Path
from typing import Any

from ml_collections import FrozenConfigDict

from sakiko_jax.errors import InputError
from sakiko_jax.models.model import check_experts
from sakiko_jax.report import repair_page, repair_summary
from sakiko_jax.runs.files import digest
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.steering import storage
from sakiko_jax.studies import Prepared, configs
from sakiko_jax.studies.passes import Passes
from sakiko_jax.studies.repair import arms, development, examples, travel
from sakiko_jax.studies.repair.baseline import Baseline, sites_for
from sakiko_jax.studies.repair.config import check, default_config
from sakiko_jax.studies.repair.generated import Generated
from sakiko_jax.studies.repair.outcome import result
from sakiko_jax.studies.subject import subject_for

__all__ = ["default_config", "outputs", "prepare", "result", "show"]

show = repair_summary.show


def prepare(config: FrozenConfigDict, model: Any) -> Prepared:
    check(config)
    if config.data.source == "log":
        return _plan_for_logs(config)
    decisions = examples.read(config)
    subject = subject_for(config, model, config.readout.date)
    sites, given = sites_for(config, subject.identity.layers), None
    if config.direction.path:
        sites, given = travel.imported(config, sites, subject.identity)
    for site, layer in sites:  # The wrong-layer arm is gated too.
        check_experts(config.sites.experts, site, subject.identity.experts[layer])
    rows = examples.split_and_encode(decisions, config, subject)
    actions = config.readout.actions
    generated = Generated(subject, config.readout) if config.readout.parser else None
    plan = {
        "config": configs.planned(config),
        "parser": generated and generated.parser_hash(),
        "model": dataclasses.asdict(subject.identity),
        "rendering": subject.encoder.describe(),
        "sites": sites._asdict(),
        "direction": None if given is None else digest(given.tolist()),
        "own_candidates": any(decision.candidates for decision in decisions),
        "shared_candidates": examples.shared_candidates(config.readout, subject.encoder),
        "data": {
            "rows": digest([digest(decision.content()) for decision in decisions]),
            "tokens": digest([digest(row.encoded) for split in rows.values() for row in split]),
        },
        "splits": {name: [row.decision.id for row in split] for name, split in rows.items()},
    }

    def passes(folder: RunFolder) -> Passes:
        tokens = config.execution.checkpoint_tokens
        return Passes(generated or subject, folder.checkpoints, tokens, config.sites.experts)

    def develop(folder: RunFolder) -> None:
        splits = rows["train"], rows["dev"]
        folder.seal(*development.develop(*splits, sites, config, passes(folder), given))

    def test(folder: RunFolder) -> None:
        choices = folder.sealed_choices()
        if choices["stopped_at"]:
            folder.finish()
            return
        # Messages are part of a row's key, or unrelated files that number their rows would clash.
        folder.open_test([digest([r.decision.id, r.decision.messages])[:24] for r in rows["test"]])
        baseline = Baseline.measure("Baseline on test", rows["test"], sites, passes(folder))
        treatments = arms.unseal(choices, folder.sealed_arrays(), actions)
        names = arms.arm_names(choices)
        records = arms.run_arms(baseline, treatments, names, sites, config, passes(folder))
        folder.finish(records, baseline.table("test", actions))

    return Prepared(plan, develop, test)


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
        made[folder.root / storage.NAME] = storage.to_bytes(travel.audited(folder, result))
    return made | {folder.report_path: repair_page.render(result, real).encode(errors="replace")}
