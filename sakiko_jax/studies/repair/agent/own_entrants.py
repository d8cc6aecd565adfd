"""The entrants of `contest.entrants`: the edit's gates, rows and grid, with another method's edits.

So the method is all that differs between one of these and the edit.
"""

import dataclasses
import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sakiko_jax import directions
from sakiko_jax.data import splits
from sakiko_jax.engine import request
from sakiko_jax.engine.prefill import Steering
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import Edit, as_edits
from sakiko_jax.interventions.edit import ARRAYS_OF_OP, direction_arrays
from sakiko_jax.report.progress import progress_bar
from sakiko_jax.runs import checkpoints
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.runs.files import digest
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.repair.agent import entrants, fitting, tuning
from sakiko_jax.studies.repair.agent.answers import Answers
from sakiko_jax.studies.repair.agent.choices import Tuned
from sakiko_jax.studies.repair.agent.edit import Fitted
from sakiko_jax.studies.repair.agent.entrants import Gated, Remedy, Setting
from sakiko_jax.studies.repair.agent.inputs import AgentInputs
from sakiko_jax.studies.repair.agent.method_sources import array_prefix
from sakiko_jax.studies.repair.agent.methods import TrainRows
from sakiko_jax.studies.repair.estimators import token_weights
from sakiko_jax.studies.repair.gates import Gate

_NOTHING = "nothing"  # The one array of a method that has no edit for an action.


def fit(
    ours: Fitted, train: Answers, inputs: AgentInputs, checkpointed: Checkpointed
) -> dict[str, Gated]:
    """Runs each method for each action that has a gate.

    Args:
      ours: The edit, whose gates they share. A bare direction is given its vector's length.
      train: The unedited model's replies to the train rows.
      inputs: The run's.
      checkpointed: The model, and where its work is kept.

    Returns:
      By name, each entrant with the edit's grid of settings. One with no edit at all is left out.

    Raises:
      InputError: If a method fails, or gives something that is no edit of this model.
    """
    rows_for = functools.cache(lambda action: _train_rows(action, train, inputs))
    settings, fitted = tuning.grid(tuning.doses(inputs.config), inputs.config), {}

    def compute(name: str, action: str) -> Arrays:
        rows = rows_for(action)
        with progress_bar(f"Fitting {name} for {action}", 1) as advance:
            try:
                made = inputs.entrants[name].method(rows)
                edits = _as_edits(made, rows, float(np.linalg.norm(ours.vectors[action])))
            except Exception as error:  # It may be the user's own code.
                raise InputError(f"The entrant {name} failed for {action}: {error}") from error
            advance(1)
        return _to_arrays(edits) or {_NOTHING: np.zeros(1)}

    for name in inputs.entrants:
        remedies = []
        for action, gate in ours.gates.items():
            # Not in the user's cache, since a function may depend on more than its own text.
            path = checkpointed.folder / f"entrant-{digest([name, action])[:24]}"
            arrays = checkpoints.restore_or_compute(path, functools.partial(compute, name, action))
            if _NOTHING not in arrays:
                remedies.append(_remedy(action, gate, _from_arrays(arrays), settings))
        if remedies:
            fitted[name] = Gated(settings, remedies)
        else:
            warnings.warn(
                f"The entrant {name} has no edit for any action, so it is left out.", stacklevel=1
            )
    return fitted


def sealed_arrays(name: str, entrant: Gated) -> Arrays:
    """The gates and the edits of the `entrant` of this `name`, for the seal."""
    arrays = entrants.gate_arrays([remedy.gate for remedy in entrant.remedies], array_prefix(name))
    for i, remedy in enumerate(entrant.remedies):
        arrays |= {
            f"{array_prefix(name)}{i}-{k}": x
            for k, x in _to_arrays(remedy.steerings[1.0].edits).items()
        }
    return arrays


def unseal(tuned: Mapping[str, Tuned], arrays: Arrays, inputs: AgentInputs) -> dict[str, Gated]:
    """Rebuilds the entrants, each with its chain as its settings.

    Args:
      tuned: Of every rival, by name.
      arrays: Of the seal.
      inputs: The run's.
    """

    def entrant(name: str) -> Gated:
        actions, chain = tuned[name]["remedies"], tuning.chain_of(tuned[name])
        gates = entrants.sealed_gates(arrays, actions, inputs.config.router, array_prefix(name))
        remedies = []
        for i, (action, gate) in enumerate(zip(actions, gates, strict=True)):
            prefix = f"{array_prefix(name)}{i}-"
            its_arrays = {
                k.removeprefix(prefix): x for k, x in arrays.items() if k.startswith(prefix)
            }
            remedies.append(_remedy(action, gate, _from_arrays(its_arrays), chain))
        return Gated(chain, remedies)

    return {name: entrant(name) for name in inputs.entrants if name in tuned}


def _train_rows(action: str, train: Answers, inputs: AgentInputs) -> TrainRows:
    config, errors = inputs.config, fitting.training_errors(action, train, inputs)
    reply_to = {
        row.decision.id: reply for row, reply in zip(train.rows, train.baseline, strict=True)
    }
    references = sorted(
        (train.rows[i] for i in np.flatnonzero((train.gold == action) & (train.before == action))),
        key=lambda row: splits.shuffle_key(config.seed, f"train {row.decision.id}"),
    )
    targets, settings = fitting.targets(action, errors, inputs), config.training
    return TrainRows(
        model=inputs.model.weights,
        action=action,
        point=inputs.sites.inject,
        prompts=[row.encoded.prompt for row in errors],
        targets=targets,
        mistakes=[[*reply_to[row.decision.id].tokens[: settings.tokens]] for row in errors],
        references=[row.encoded.prompt for row in references[: len(errors)]],
        training={
            "steps": settings.steps,
            "batch_size": settings.batch_size,
            "weights": token_weights(targets, settings),
            "seed": config.seed,
            "batching": inputs.model.batching,
        },
    )


def _as_edits(made: Any, rows: TrainRows, length: float) -> tuple[Edit, ...]:
    if hasattr(made, "shape"):
        made = Edit("add", *rows.point, length * directions.unit(made), positions="reply")
    edits = as_edits(made)
    arms = request.check_arms(rows.model.spec, edits)
    if arms.has_axis or not arms.reply_only or any(callable(e.op) or e.experts for e in edits):
        raise InputError(
            'its edits must have one arm, positions="reply", no experts, and an op that has a name.'
        )
    return edits


def _remedy(action: str, gate: Gate, edits: Sequence[Edit], settings: list[Setting]) -> Remedy:
    """A dose multiplies each edit's strength. The dose of 1 is always there, to be sealed."""

    def at(dose: float) -> Steering:
        scaled = (dataclasses.replace(e, strength=np.float32(dose) * e.strength) for e in edits)
        return Steering(edits=tuple(scaled))

    return Remedy(action, gate, {dose: at(dose) for dose in {1.0, *(s.value for s in settings)}})


def _to_arrays(edits: Sequence[Edit]) -> Arrays:
    """The names say all that the arrays do not. Each gains an axis, since some are scalars."""
    return {
        f"{i}-{edit.op}-{edit.site}-{edit.layer}-{k}": np.asarray(x, np.float32)[None]
        for i, edit in enumerate(edits)
        for k, x in enumerate([*direction_arrays(edit), edit.strength])
    }


def _from_arrays(arrays: Arrays) -> list[Edit]:
    by_edit: dict[tuple[int, str, str, int], dict[int, np.ndarray]] = {}
    for name, x in arrays.items():
        i, op, site, depth, k = name.split("-")
        by_edit.setdefault((int(i), op, site, int(depth)), {})[int(k)] = x[0]
    edits = []
    for (_, op, site, layer), leaves in sorted(by_edit.items()):
        *parts, strength = (leaves[k] for k in sorted(leaves))
        direction = ARRAYS_OF_OP[op](*parts) if op in ARRAYS_OF_OP else parts[0]
        edits.append(Edit(op, site, layer, direction, strength, "reply"))
    return edits
