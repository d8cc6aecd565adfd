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
"""Called as `remember(step, compute)`, it gives `compute()` or a stored copy of that."""

_Params = dict[str, Array]  # The trained fields of an `Autoencoder`, by name.
_State = tuple[_Params, optax.OptState]

_STEPS_PER_STAGE = 1000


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
    """Trains a TopK sparse autoencoder.

    Adam minimises `mean((decode(encode(x)) - x)**2)`, and the decoder's rows are scaled back to
    unit length after each step. Activations are centred and scaled for training, but the result
    takes and gives them in their own units. Nothing revives a latent that has stopped firing.

    Args:
      activations: `[rows, D]`.
      latents: How many the autoencoder has.
      k: The most that one input keeps.
      steps: Of Adam.
      batch: Rows in each step, drawn with replacement.
      learning_rate: Constant throughout.
      seed: Of the initial weights and the batches.

    Returns:
      The autoencoder, with NumPy arrays in float32.

    Raises:
      InputError: If `k` is not from 1 to `latents`, `steps` or `batch` is below 1, or the
        activations are all the same or not finite.

    >>> x = np.random.default_rng(0).normal(size=(32, 4))
    >>> model = train(x, latents=8, k=2, steps=10, batch=8)
    >>> model.w_dec.shape, int((model.encode(x) > 0).sum(axis=1).max())
    ((8, 4), 2)
    """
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
    """`train`, in stages of 1,000 steps that a caller can checkpoint.

    A step's batch depends only on the seed and the step, so a resumed run ends as a whole one does.

    Args:
      remember: Called for each stage with its last step, and a function that computes the weights
        and Adam's state after that step.
      activations: `[rows, D]`.
      latents: As in `train`.
      k: As in `train`.
      steps: As in `train`.
      batch: As in `train`.
      learning_rate: As in `train`.
      seed: As in `train`.

    Returns:
      What `train` returns.

    Raises:
      InputError: As `train` does.
    """
    x = np.asarray(activations, np.float32)
    if not 0 < k <= latents or min(steps, batch) < 1:
        raise InputError(f"k must be from 1 to the {latents} latents, and steps and batch above 0.")
    mean = x.mean(axis=0)
    if not (scale := float((x - mean).std())) > 0:
        raise InputError("The activations are all the same, or not finite.")
    standardised = jnp.asarray((x - mean) / scale)
    init_key, batch_key = jax.random.split(jax.random.key(seed))
    params = _initial_params(init_key, latents, x.shape[1])
    leaves, structure = jax.tree.flatten((params, optax.adam(learning_rate).init(params)))

    def run_stage(start: int, stop: int) -> Arrays:
        state = jax.tree.unflatten(structure, leaves)
        state = _run_steps(state, standardised, batch_key, start, stop, learning_rate, k, batch)
        return {str(i): np.asarray(leaf) for i, leaf in enumerate(jax.tree.leaves(state))}

    for start in range(0, steps, _STEPS_PER_STAGE):
        stop = min(steps, start + _STEPS_PER_STAGE)
        stored = remember(stop, functools.partial(run_stage, start, stop))
        leaves = [stored[str(i)] for i in range(len(leaves))]
    params, _ = jax.tree.unflatten(structure, leaves)
    fitted = jax.device_get(_autoencoder(params, k))
    # Back to the activations' own units, so that their mean and scale need not be kept with it.
    centre = mean + scale * fitted.b_dec
    return dataclasses.replace(fitted, centre=centre, b_enc=scale * fitted.b_enc, b_dec=centre)


def _initial_params(key: PRNGKeyArray, latents: int, width: int) -> _Params:
    """Random unit directions, with the encoder as the decoder's transpose."""
    w_dec = _unit_rows(jax.random.normal(key, (latents, width)))
    return {
        "w_enc": w_dec.T,
        "b_enc": jnp.zeros(latents),
        "w_dec": w_dec,
        "b_dec": jnp.zeros(width),
    }


def _unit_rows(w_dec: Float[Array, "M D"]) -> Float[Array, "M D"]:
    return w_dec / jnp.linalg.norm(w_dec, axis=1, keepdims=True)


def _autoencoder(params: _Params, k: int) -> Autoencoder:
    threshold = jnp.zeros_like(params["b_enc"])
    return Autoencoder(centre=params["b_dec"], threshold=threshold, k=k, **params)


@functools.partial(jax.jit, static_argnames=("k", "batch"))
def _run_steps(
    state: _State,
    activations: Float[Array, "rows D"],
    key: PRNGKeyArray,
    start: int,
    stop: int,
    learning_rate: float,
    k: int,
    batch: int,
) -> _State:
    def loss(params: _Params, x: Float[Array, "batch D"]) -> Float[Array, ""]:
        model = _autoencoder(params, k)
        return jnp.mean((model.decode(model.encode(x)) - x) ** 2)

    def step(index: Array, state: _State) -> _State:
        params, moments = state
        rows = jax.random.randint(jax.random.fold_in(key, index), (batch,), 0, len(activations))
        gradients = jax.grad(loss)(params, activations[rows])
        updates, moments = optax.adam(learning_rate).update(gradients, moments)
        params = optax.apply_updates(params, updates)
        return params | {"w_dec": _unit_rows(params["w_dec"])}, moments

    return jax.lax.fori_loop(start, stop, step, state)
