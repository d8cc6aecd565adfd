"""The dial's protocol: fit and calibrate it on train and dev, then measure it on sealed queries."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
from ml_collections import FrozenConfigDict

from sakiko_jax.artifacts import direction_file
from sakiko_jax.artifacts.direction import Direction
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.runs.files import digest
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import Prepared, Report, Study
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.models import portable_name
from sakiko_jax.studies.propensity import agent, development, report
from sakiko_jax.studies.propensity.config import default_config
from sakiko_jax.studies.propensity.inputs import Inputs
from sakiko_jax.studies.propensity.probing import SITE, Dial, arms_over
from sakiko_jax.studies.propensity.queries import HELD_OUT, held_out_queries
from sakiko_jax.studies.propensity.report import figures
from sakiko_jax.studies.propensity.result import ALL_TOOLS, OWN, TARGETS, result


def prepare(config: FrozenConfigDict, model: Any) -> Prepared:
    inputs = Inputs.read(config, model)
    queries = inputs.queries["test"]

    def develop(folder: RunFolder) -> None:
        folder.seal(*development.develop(inputs, Checkpointed(inputs.model, folder, config)))

    def test(folder: RunFolder) -> None:
        folder.open_test([digest(query.text)[:24] for query in queries])
        choices, arrays = folder.sealed_choices(), folder.sealed_arrays()
        dial = Dial(
            inputs, Checkpointed(inputs.model, folder, config), choices["layer"], arrays["vectors"]
        )
        logs = [_openers(dial, choices), *_replies(dial, choices), *_held_out(dial, arrays)]
        logs += agent.run(dial) if inputs.graded else []
        rows = pd.DataFrame(map(vars, queries)).drop(columns="origin").astype({"popularity": float})
        folder.finish(pd.concat(logs, ignore_index=True), rows)

    return Prepared(inputs.plan(), develop, test)


def _openers(dial: Dial, choices: dict[str, Any]) -> pd.DataFrame:
    settings = dial.inputs.config.dial
    directions = range(1 + settings.random)
    ops = {
        "add": arms_over(settings.strengths, settings.random),
        "clamp": [(i, value) for value in choices["clamp_values"] for i in directions],
        "ablate": [(i, 0.0) for i in directions],
    }
    return dial.openers(ALL_TOOLS, dial.inputs.queries["test"], ops)


def _replies(dial: Dial, choices: dict[str, Any]) -> list[pd.DataFrame]:
    inputs, config = dial.inputs, dial.inputs.config
    queries, arms = (
        inputs.queries["test"],
        arms_over(config.dial.strengths, config.generation.random),
    )
    logs = [dial.replies(ALL_TOOLS, queries, arms)]
    if solved := sorted({target["strength"] for target in choices["targets"]} - {None}):
        logs.append(dial.replies(TARGETS, queries, [(0, strength) for strength in solved]))
    if config.generation.alone and len(inputs.tools) > 1:
        alone = zip(inputs.tool_names, inputs.tools, strict=True)
        logs += [dial.replies(f"{name} alone", queries, arms, [tool]) for name, tool in alone]
    return logs


def _held_out(dial: Dial, arrays: Arrays) -> list[pd.DataFrame]:
    config, logs = dial.inputs.config, []
    arms = [
        *arms_over([config.held_out.strength], config.dial.random),
        (OWN, config.held_out.strength),
    ]
    for name in (name for name in HELD_OUT if name in arrays):
        queries = held_out_queries(name, config.held_out.queries, config.seed)[1::2]
        with_own = dataclasses.replace(dial, vectors=np.vstack([dial.vectors, arrays[name]]))
        logs.append(with_own.openers(name, queries, {"add": arms}, [HELD_OUT[name].tool]))
    return logs


def _report(folder: RunFolder, result: dict[str, Any]) -> Report:
    document = report.build(result)
    return Report(document.html, document.show, lambda: figures(result))


def _artifacts(folder: RunFolder, result: dict[str, Any]) -> dict[str, bytes]:
    """The saved direction's budget is 1, so that a scale is one of the report's strengths."""
    vectors = {result["layer"]: folder.sealed_arrays()["vectors"][0]}
    direction = Direction(vectors, SITE, model=portable_name(result["model"]))
    return {direction_file.NAME: direction_file.to_bytes(direction)}


STUDY = Study(default_config, prepare, result, _report, _artifacts)
