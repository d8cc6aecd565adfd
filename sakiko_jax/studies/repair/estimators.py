"""A channel's direction and its control directions, from train rows alone."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from ml_collections import FrozenConfigDict

from sakiko_jax import directions
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.stats.precision import frozen_stream
from sakiko_jax.studies.checkpointing import Checkpointed, Encoded
from sakiko_jax.studies.repair.baseline import Baseline, Mask, Sites
from sakiko_jax.studies.repair.verdicts.terms import Channel, parse_cell


def contrast_rows(channel: Channel, train: Baseline, config: FrozenConfigDict) -> Mask:
    """The rows that an estimator other than the gradient points towards."""
    if config.direction.transition:
        return train.cell(parse_cell(config.direction.transition, config.readout.actions))
    return train.references(channel)


def estimate(
    channel: Channel,
    train: Baseline,
    sites: Sites,
    config: FrozenConfigDict,
    checkpointed: Checkpointed,
    given: Float[np.ndarray, " D"] | None,
) -> Arrays:
    """The real direction and each control's, by arm name."""
    errors, references = train.cell(channel), train.references(channel)
    stream = frozen_stream(config.seed)
    shuffled: list[Float[Array, " D"]] = []
    if given is not None:
        real = jnp.asarray(given)
    elif config.direction.estimator == "gradient":
        pairs = [
            Encoded(r.prompt, [r.candidates[k] for k in channel]) for r in train.encoded(errors)
        ]
        pulls = checkpointed.gradients("Direction", pairs, (1.0, -1.0), sites.inject)
        real = directions.mean_gradient(pulls)
        # Swapping a row's gold and source labels flips its gradient.
        signs = stream.choice([-1, 1], (config.arms.shuffled, len(pulls), 1))
        shuffled = [directions.mean_gradient(pulls * sign) for sign in signs]
    else:
        toward, name = contrast_rows(channel, train, config), config.direction.estimator
        real = _from_activations(name, train.injected, toward, errors)
        shuffled = [
            _from_activations(name, stream.permutation(train.injected), toward, errors)
            for _ in range(config.arms.shuffled)
        ]
    found = {"real": real}
    if (toward := references if references.any() else ~errors).any():
        found["difference_of_means"] = _from_activations(
            "difference_of_means", train.observed, toward, errors
        )
    random_key, covariance_key = jax.random.split(jax.random.key(config.seed))
    nulls = {
        "random": directions.random(random_key, config.arms.random, len(real)),
        "covariance": directions.covariance_matched(
            covariance_key, config.arms.covariance, train.injected
        ),
        "shuffled": shuffled,
    }
    for family, members in nulls.items():
        found |= {f"{family}_{i:02}": v for i, v in enumerate(jax.device_get(members))}
    return {name: np.asarray(direction) for name, direction in found.items()}


def _from_activations(
    estimator: str, activations: Float[np.ndarray, "rows D"], toward: Mask, errors: Mask
) -> Float[Array, " D"]:
    if estimator == "class_mean":
        return directions.difference_of_means(activations[toward], activations)
    if estimator == "principal_component":
        return directions.principal_component(activations[toward], activations[errors])
    return directions.difference_of_means(activations[toward], activations[errors])
