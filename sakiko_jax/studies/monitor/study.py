"""The monitor's protocol: fit on train and dev, then score sealed and transfer rows, frozen."""

from typing import Any

import numpy as np
import pandas as pd
from etils.epath import Path
from ml_collections import FrozenConfigDict

from sakiko_jax.data.calls import attempts_call
from sakiko_jax.engine.scoring import Progress
from sakiko_jax.report import monitor_page
from sakiko_jax.report.monitor_page import figures
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.runs.files import digest
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.steering.monitor import NAME, Monitor, head_from
from sakiko_jax.studies import Prepared
from sakiko_jax.studies.monitor import ablation, development
from sakiko_jax.studies.monitor.config import default_config
from sakiko_jax.studies.monitor.inputs import Inputs
from sakiko_jax.studies.monitor.outcome import result
from sakiko_jax.studies.openers import propensity
from sakiko_jax.studies.passes import Encoded, Passes, columns, fingerprint
from sakiko_jax.studies.subject import portable_name

__all__ = ["default_config", "figures", "outputs", "prepare", "result", "show"]


def prepare(config: FrozenConfigDict, model: Any) -> Prepared:
    inputs = Inputs.read(config, model)

    def develop(folder: RunFolder) -> None:
        folder.seal(*development.develop(inputs, Passes(inputs.subject, folder, config)))

    def test(folder: RunFolder) -> None:
        rows, passes = inputs.split("test", "transfer"), Passes(inputs.subject, folder, config)
        folder.open_test([digest(inputs.encoded[i].prompt)[:24] for i in rows.index])
        arrays, settings = folder.sealed_arrays(), config.ablation
        monitor = Monitor.from_arrays(arrays, config.features.last, config.probe.band)
        opener, seen = inputs.measure("Capture on test", rows, passes)
        read = {f"sae_{task}": list(table) for task, table in monitor.chances(seen).items()}
        for task in monitor.heads:
            for name, table in development.baselines(task, opener, seen).items():
                head = head_from(arrays, f"{name}_{task}")
                read[f"{name}_{task}"] = list(head.chances(table, development.TASKS[task][1]))
        order = folder.sealed_choices()["tasks"]["need"]["order"]
        sets = ablation.feature_sets(
            monitor, order, settings.features, settings.random, config.seed
        )
        records = rows.assign(
            opener=opener, ablated_in_probe=list(ablation.in_probe(monitor, seen, sets)), **read
        )
        if settings.rows:
            records["ablated_in_model"] = _ablated(inputs, passes, ablation.in_model(monitor, sets))
        records["actual"] = records["actual"].fillna(_replayed(inputs, passes))
        folder.finish(records)

    return Prepared(inputs.plan(), develop, test)


def _ablated(inputs: Inputs, passes: Passes, edits: list) -> pd.Series:
    """For the first test rows, the opener's log-probability under each arm."""

    def compute(part: list[Encoded], progress: Progress) -> Arrays:
        ((_, scores),) = inputs.subject.score_each(*columns(part), [edits], progress)
        return {"opener": propensity(scores, part[0].candidates).T}

    index = inputs.split("test").index[: inputs.config.ablation.rows]
    rows = [inputs.encoded[i] for i in index]
    found = passes.by_rows(
        "Ablation in the model",
        rows,
        [*map(fingerprint, edits)],
        compute,
        times=len(edits[0].strength),
    )
    return pd.Series(list(found["opener"]), index)


def _replayed(inputs: Inputs, passes: Passes) -> pd.Series:
    """Whether the model makes a call in the first test trajectories, if the log does not say."""
    rows, settings = inputs.split("test"), inputs.config.replay
    rows = rows[
        rows["trajectory"].isin(rows["trajectory"].unique()[: settings.trajectories])
        & rows["actual"].isna()
    ]
    if rows.empty:
        return pd.Series([], dtype=float)
    prompts = [inputs.encoded[i].prompt for i in rows.index]
    (replies,) = passes.generated("Replay", inputs.subject, prompts, None, settings.max_tokens)
    called = [attempts_call(inputs.subject.encoder.reply_text(ids)) for ids in replies]
    return pd.Series(np.array(called, float), rows.index)


def outputs(folder: RunFolder, result: dict[str, Any]) -> dict[Path, bytes]:
    config = folder.plan()["config"]
    monitor = Monitor.from_arrays(
        folder.sealed_arrays(), config["features"]["last"], config["probe"]["band"]
    )
    return {
        folder.report_path: monitor_page.build(result).html(),
        folder.root / NAME: monitor.to_bytes(
            result["model"] | {"name": portable_name(result["model"])}
        ),
    }


def show(result: dict[str, Any]) -> None:
    monitor_page.build(result).show()
