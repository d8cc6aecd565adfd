"""The dial's steps in order: fit and calibrate it on train and dev, then measure it on test."""

import functools
from typing import Any

import pandas as pd
from ml_collections import FrozenConfigDict

from sakiko_jax.artifacts import direction_file
from sakiko_jax.artifacts.direction import Direction
from sakiko_jax.runs.files import digest
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import Prepared, Report, Study
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.grid import REAL_DIRECTION
from sakiko_jax.studies.models import portable_name
from sakiko_jax.studies.propensity import (
    agent,
    call_rates,
    causal,
    held_out,
    records,
    report,
    unaided,
)
from sakiko_jax.studies.propensity.calibration import calibrate
from sakiko_jax.studies.propensity.choices import VECTORS, Choices, sealed_choices
from sakiko_jax.studies.propensity.config import KEYS, SITE, deepest_layer
from sakiko_jax.studies.propensity.dial import Dial
from sakiko_jax.studies.propensity.fitting import fit_directions, with_random_directions
from sakiko_jax.studies.propensity.inputs import Inputs
from sakiko_jax.studies.propensity.layer_map import choose_layer, map_layers
from sakiko_jax.studies.propensity.result import DialResult, result


def _prepare(config: FrozenConfigDict, model: Any) -> Prepared:
    inputs = Inputs.read(config, model)
    agent.check_template(inputs)
    return Prepared(
        inputs.plan(), functools.partial(_develop, inputs), functools.partial(_test, inputs)
    ).with_parser_version()


def _develop(inputs: Inputs, folder: RunFolder) -> None:
    checkpointed = Checkpointed(inputs.model, folder, inputs.config)
    folder.note_fitted_rows(_row_keys(inputs, "train", "dev"))

    # On train, a direction for every layer.
    train = inputs.encoded(inputs.queries["train"])
    fits = fit_directions(
        inputs, checkpointed, "train", train, inputs.layers, inputs.config.dial.pool
    )

    # On dev, the layer at which it works best.
    layer_map = map_layers(inputs, checkpointed, {i: fit.vector for i, fit in fits.items()})
    deepest = deepest_layer(inputs.config, inputs.model.identity.layers)
    layer = choose_layer(layer_map["layers"], deepest)

    # What the test will compare it with.
    vectors = with_random_directions(inputs, fits[layer].vector)
    tool_directions = held_out.fit_tool_directions(inputs, checkpointed, layer, fits[layer].vector)
    clamp_values = causal.choose_clamp_values(fits[layer], inputs.config.dial.clamps)

    # From whole replies, the working range and a strength for each requested rate.
    calibration = calibrate(Dial(inputs, checkpointed, layer, vectors))

    choices: Choices = {
        "layer": layer,
        "map": layer_map,
        "clamp_values": clamp_values,
        **calibration,
    }
    folder.seal(choices, {VECTORS: vectors, **tool_directions})


def _test(inputs: Inputs, folder: RunFolder) -> None:
    queries = inputs.queries["test"]
    folder.open_test(_row_keys(inputs, "test"))
    choices, arrays = sealed_choices(folder), folder.sealed_arrays()
    checkpointed = Checkpointed(inputs.model, folder, inputs.config)
    dial = Dial(inputs, checkpointed, choices["layer"], arrays[VECTORS])
    tables = [
        *causal.measure(dial, choices["clamp_values"]),
        *call_rates.measure(dial, choices["targets"]),
        *unaided.measure(dial),
        *held_out.measure(dial, arrays),
        *agent.measure(dial),
    ]
    folder.finish(pd.concat(tables, ignore_index=True), records.query_table(queries))


def _row_keys(inputs: Inputs, *splits: str) -> list[str]:
    return [digest(query.text)[:24] for split in splits for query in inputs.queries[split]]


def _report(folder: RunFolder, result: DialResult) -> Report:
    document = report.build(result)
    return Report(document.html, document.show, lambda: report.figures(result))


def _artifacts(folder: RunFolder, result: DialResult) -> dict[str, bytes]:
    """The saved direction's budget is 1, so that a scale is one of the report's strengths."""
    vectors = {result["layer"]: folder.sealed_arrays()[VECTORS][REAL_DIRECTION]}
    direction = Direction(vectors, SITE, model=portable_name(result["model"]))
    return {direction_file.NAME: direction_file.to_bytes(direction)}


STUDY: Study[DialResult] = Study(KEYS, _prepare, result, _report, _artifacts)
