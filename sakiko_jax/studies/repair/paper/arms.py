"""An audit's arms, and the direction that each one adds."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from sakiko_jax import directions
from sakiko_jax.errors import InputError
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.stats.precision import frozen_stream
from sakiko_jax.stats.selection import shuffle_by_group
from sakiko_jax.studies.arms import NULL_ROLES, REAL, ZERO, Arm, Role, null_arms
from sakiko_jax.studies.checkpointing import Checkpointed, Encoded
from sakiko_jax.studies.repair.estimators import ESTIMATORS, Contrast, Gradients, Vector
from sakiko_jax.studies.repair.paper.baseline import Baseline, Mask
from sakiko_jax.studies.repair.paper.choices import Choices
from sakiko_jax.studies.repair.paper.inputs import PaperInputs, needs_gradients
from sakiko_jax.studies.repair.verdicts.terms import Channel, parse_cell

REVERSED = Arm("reversed", Role.CONTROL)  # The real direction, negated.
WRONG_LAYER = Arm("wrong_layer", Role.CONTROL)  # The real one, added where the gate reads.
UNGATED = Arm("ungated", Role.CONTROL)  # The real one, wherever the model takes the source.
SCORE_SHIFT = Arm("score_shift", Role.CONTROL)  # No edit: the scores are moved by as much.
MEANS = Arm("difference_of_means", Role.CONTROL)  # The simplest estimate, made at the gate.

_UNIT_TOLERANCE = 1e-4


def sealed_arms(choices: Choices, settings: Mapping[str, Any]) -> list[Arm]:
    """The arms that a seal's test has, given the config's `arms` section."""
    primary = choices["channels"][0]
    controls = [REVERSED, WRONG_LAYER, UNGATED]
    if primary["margin_shift"] is not None:
        controls.append(SCORE_SHIFT)
    if MEANS.name in primary["directions"]:
        controls.append(MEANS)
    wanted = [arm for arm in controls if arm.name in settings["controls"]]
    nulls = [arm for role in NULL_ROLES for arm in null_arms(role, settings[role])]
    return [ZERO, REAL, *wanted, *nulls]


def can_estimate(channel: Channel, train: Baseline, inputs: PaperInputs) -> bool:
    """Whether train has at least one of each kind of row that a direction is made from.

    Args:
      channel: To repair.
      train: The baseline of the train rows.
      inputs: For the estimator.
    """
    errors_suffice = inputs.given is not None or needs_gradients(inputs.config)
    has_references = errors_suffice or _references(channel, train, inputs).any()
    return bool(train.cell(channel).any() and has_references)


def estimate_directions(
    channel: Channel, train: Baseline, inputs: PaperInputs, checkpointed: Checkpointed
) -> Arrays:
    """Estimates the real direction, and draws those of the null arms.

    Args:
      channel: To repair. `can_estimate` holds for it.
      train: The baseline of the train rows.
      inputs: For the estimator and the number of arms.
      checkpointed: The model, and where its work is kept.

    Returns:
      Unit vectors, `[D]`, by the name of their arm.

    Raises:
      InputError: If the real direction has no length in one of the edit's layers.
    """
    config, errors, references = inputs.config, train.cell(channel), train.references(channel)
    real, shuffled = inputs.given, []
    if real is None:
        fit = ESTIMATORS[config.direction.estimator].fit
        evidence = _evidence(channel, train, inputs, checkpointed)
        real = _as_unit(fit(evidence))
        if isinstance(evidence, Contrast):  # A gradient's shuffled arms are whole refits.
            stream = frozen_stream(config.seed)
            orders = (shuffle_by_group(train.units, stream) for _ in range(config.arms.shuffled))
            copies = (evidence._replace(values=evidence.values[order]) for order in orders)
            shuffled = [_as_unit(fit(copy)) for copy in copies]
    points = inputs.injected_at
    for (site, layer), part in zip(points, np.split(real, len(points)), strict=True):
        if np.linalg.norm(part) < _UNIT_TOLERANCE:
            raise InputError(
                f"The direction is zero at {site} of layer {layer}, as when every row has the same "
                "activation there. Leave that layer out of the edit, and run in a new folder."
            )
    vectors: dict[Arm, Any] = {REAL: real}
    if (toward := references if references.any() else ~errors).any():
        observed = train.injected if config.sites.more_layers else train.observed
        vectors[MEANS] = directions.difference_of_means(observed[toward], observed[errors])
    random_key, covariance_key = jax.random.split(jax.random.key(config.seed))
    nulls: dict[Role, Any] = {
        Role.RANDOM: directions.random(random_key, config.arms.random, len(real)),
        Role.COVARIANCE: directions.covariance_matched(
            covariance_key, config.arms.covariance, train.injected
        ),
        Role.SHUFFLED: shuffled,
    }
    if layers := len(config.sites.more_layers):
        for role in (Role.RANDOM, Role.COVARIANCE):
            nulls[role] = _with_lengths_of(real, nulls[role], 1 + layers)
    for role, drawn in nulls.items():
        vectors.update(zip(null_arms(role, len(drawn)), jax.device_get(drawn), strict=True))
    return {arm.name: np.asarray(vector) for arm, vector in vectors.items()}


def _with_lengths_of(
    real: Float[np.ndarray, " D"], nulls: Float[np.ndarray, "arms D"], layers: int
) -> Float[np.ndarray, "arms D"]:
    """Or the real direction could win by putting its length in the most sensitive layer."""
    lengths = np.linalg.norm(real.reshape(layers, -1), axis=1, keepdims=True)
    by_layer = directions.unit(nulls.reshape(len(nulls), layers, len(real) // layers))
    return np.asarray(by_layer * lengths).reshape(nulls.shape)


def _as_unit(vector: Vector) -> Float[np.ndarray, " D"]:
    """A longer one would beat the nulls by its length. A unit one is not rounded a second time."""
    is_unit = abs(np.linalg.norm(vector) - 1) < _UNIT_TOLERANCE
    return np.asarray(vector if is_unit else directions.unit(vector), np.float32)


def _evidence(
    channel: Channel, train: Baseline, inputs: PaperInputs, checkpointed: Checkpointed
) -> Contrast | Gradients:
    errors, settings = train.cell(channel), inputs.config.direction
    if not needs_gradients(inputs.config):
        return Contrast(train.injected, _references(channel, train, inputs), errors, settings)
    rows = [example.encoded for example in train.where(errors).examples]
    pairs = [Encoded(row.prompt, [row.candidates[action] for action in channel]) for row in rows]
    by_point = [
        checkpointed.gradients("Direction", pairs, (1.0, -1.0), x) for x in inputs.injected_at
    ]
    return Gradients(np.hstack(by_point), settings)


def _references(channel: Channel, train: Baseline, inputs: PaperInputs) -> Mask:
    if transition := inputs.config.direction.transition:
        return train.cell(parse_cell(transition, inputs.config.readout.actions))
    return train.references(channel)
