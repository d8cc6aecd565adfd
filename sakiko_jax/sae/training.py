"""Trains a TopK autoencoder with optax."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from sakiko_jax.errors import InputError
from sakiko_jax.sae.autoencoder import Autoencoder

Arrays = dict[str, np.ndarray]
Remember = Callable[[int, Callable[[], Arrays]], Arrays]

_STAGE = 1000  # Steps between checkpoints.


def train(
    activations: Float[ArrayLike, "rows D"],
    latents: int,
    k: int,
    *,
    steps: int = 2000,
    batch: int = 256,
    learning_rate: float = 1e-3,
    seed: int = 0,
) -> Autoencoder:
    """Minimises squared error, with decoder rows of unit length."""
    settings = latents, k, steps, batch, learning_rate, seed
    return train_in_stages(lambda _, compute: compute(), activations, *settings)


def train_in_stages(
    remember: Remember,
    activations: Float[ArrayLike, "rows D"],
    latents: int,
    k: int,
    steps: int,
    batch: int,
    learning_rate: float,
    seed: int,
) -> Autoencoder:
    """`remember(step, compute)` gives `compute()`, the state after that step, or a stored copy."""
    x = np.asarray(activations, np.float32)
    if not 0 < k <= latents or min(steps, batch) < 1:
        raise InputError(f"k must be from 1 to the {latents} latents, and steps and batch above 0.")
    mean = x.mean(axis=0)
    if not (scale := float((x - mean).std())) > 0:
        raise InputError("The activations are all the same, or not finite.")
    data, (first, order) = jnp.asarray((x - mean) / scale), jax.random.split(jax.random.key(seed))
    rows = _unit(jax.random.normal(first, (latents, x.shape[1])))
    params = {
        "w_enc": rows.T,
        "b_enc": jnp.zeros(latents),
        "w_dec": rows,
        "b_dec": jnp.zeros(x.shape[1]),
    }
    leaves, structure = jax.tree.flatten((params, optax.adam(learning_rate).init(params)))

    def stage(start: int, stop: int) -> Arrays:
        state = _steps(
            jax.tree.unflatten(structure, leaves), data, order, start, stop, learning_rate, k, batch
        )
        return {str(i): np.asarray(leaf) for i, leaf in enumerate(jax.tree.leaves(state))}

    for start in range(0, steps, _STAGE):
        stop = min(steps, start + _STAGE)
        stored = remember(stop, functools.partial(stage, start, stop))
        leaves = [stored[str(i)] for i in range(len(leaves))]
    fitted = jax.device_get(_autoencoder(jax.tree.unflatten(structure, leaves)[0], k))
    # Back to the activations' own units, so that nothing about them has to travel with it.
    centre = mean + scale * fitted.b_dec
    return dataclasses.replace(fitted, centre=centre, b_enc=scale * fitted.b_enc, b_dec=centre)


def _unit(rows: Float[Array, "M D"]) -> Float[Array, "M D"]:
    return rows / jnp.linalg.norm(rows, axis=1, keepdims=True)


def _autoencoder(params: dict, k: int) -> Autoencoder:
    return Autoencoder(params["b_dec"], threshold=jnp.zeros_like(params["b_enc"]), k=k, **params)


@functools.partial(jax.jit, static_argnames=("k", "batch"))
def _steps(
    state: tuple,
    data: Float[Array, "rows D"],
    key: PRNGKeyArray,
    start: int,
    stop: int,
    rate: float,
    k: int,
    batch: int,
) -> tuple:
    def loss(params: dict, x: Float[Array, "batch D"]) -> Float[Array, ""]:
        model = _autoencoder(params, k)
        return jnp.mean((model.decode(model.encode(x)) - x) ** 2)

    def step(index: Array, state: tuple) -> tuple:
        params, moments = state
        x = data[jax.random.randint(jax.random.fold_in(key, index), (batch,), 0, len(data))]
        updates, moments = optax.adam(rate).update(jax.grad(loss)(params, x), moments)
        params = optax.apply_updates(params, updates)
        return params | {"w_dec": _unit(params["w_dec"])}, moments

    return jax.lax.fori_loop(start, stop, step, state)
