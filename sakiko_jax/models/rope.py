"""Rotary position embeddings, and the ways in which configs scale them."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from sakiko_jax.errors import InputError


class Positions(NamedTuple):
    """Where tokens stand in their sequences.

    Attributes:
      depth: Each token's position, from zero. In a prefix tree that is its depth.
      is_long: Whether its whole sequence is longer than `Rope.short_length`.
    """

    depth: Int[Array, " T"]
    is_long: Bool[Array, " T"]


@dataclasses.dataclass(frozen=True)
class Rope:
    """Rotary position embedding: pair i of a head turns by `position * frequencies[i]`.

    With n frequencies, pair i is dimensions i and n + i. Dimensions from 2n on stay still.

    Attributes:
      frequencies: Each pair's angle per position.
      scale: Multiplies the dimensions that turn.
      long_frequencies: LongRoPE's second table, for sequences longer than `short_length`.
      short_length: None but for LongRoPE.
    """

    frequencies: tuple[float, ...]
    scale: float = 1.0
    long_frequencies: tuple[float, ...] = ()
    short_length: int | None = None

    def rotate(self, x: Float[Array, "T N H"], positions: Positions) -> Float[Array, "T N H"]:
        """Turns the N heads of `x`, `[T, N, H]`, by their tokens' `positions`."""
        frequencies = jnp.asarray(self.frequencies, jnp.float32)
        if self.short_length:
            long_frequencies = jnp.asarray(self.long_frequencies, jnp.float32)
            frequencies = jnp.where(positions.is_long[:, None, None], long_frequencies, frequencies)
        angles = positions.depth.astype(jnp.float32)[:, None, None] * frequencies
        # Without the barrier, XLA works the table out again for every head.
        table = self.scale * jnp.concatenate([jnp.cos(angles), jnp.sin(angles)], axis=-1)
        cos, sin = jnp.split(jax.lax.optimization_barrier(table), 2, axis=-1)
        pairs = len(self.frequencies)
        first, second, still = jnp.split(x, [pairs, 2 * pairs], axis=-1)
        turned = first * cos - second * sin, second * cos + first * sin
        return jnp.concatenate([*turned, still], axis=-1)


def build(size: int, settings: Mapping[str, Any]) -> Rope:
    """The RoPE that a config describes.

    Args:
      size: How many dimensions of a head turn.
      settings: The keys of the config's `rope_parameters`.

    Raises:
      InputError: If the type of RoPE is unknown, or the keys are not those of that type.
    """
    given = {key: value for key, value in settings.items() if value is not None}
    kind = given.pop("rope_type", given.pop("type", "default"))
    if kind not in _KINDS:
        raise InputError(f"the RoPE type {kind!r} is not supported, only {', '.join(_KINDS)}")
    try:
        inspect.signature(_KINDS[kind]).bind(size, **given)
    except TypeError as error:
        raise InputError(f"the {kind} RoPE settings do not fit: {error}") from error
    return _KINDS[kind](size, **given)


def _frequencies(theta: float, size: int, factors: Any = 1.0) -> tuple[float, ...]:
    """`theta ** (-2i / size)` for each pair i, divided by `factors`."""
    return tuple((theta ** -(np.arange(0, size, 2) / size) / np.asarray(factors)).tolist())


def _blend(kept: Float[np.ndarray, " pairs"], factor: float) -> Float[np.ndarray, " pairs"]:
    """Factors from 1, where `kept` is 1 or more, to `factor`, where it is 0 or less."""
    share = np.clip(kept, 0, 1)
    return 1 / (share + (1 - share) / factor)


def _default(size: int, *, rope_theta: float) -> Rope:
    return Rope(_frequencies(rope_theta, size))


def _linear(size: int, *, rope_theta: float, factor: float) -> Rope:
    return Rope(_frequencies(rope_theta, size, factor))


def _proportional(size: int, *, rope_theta: float, partial_rotary_factor: float = 1.0) -> Rope:
    """Only the fastest pairs turn."""
    turns = np.arange(size // 2) < int(partial_rotary_factor * size // 2)
    return Rope(_frequencies(rope_theta, size, np.where(turns, 1, np.inf)))


def _llama3(
    size: int,
    *,
    rope_theta: float,
    factor: float,
    low_freq_factor: float,
    high_freq_factor: float,
    original_max_position_embeddings: int,
) -> Rope:
    """Slows long wavelengths by `factor`, keeps short ones, and blends those between."""
    turns = original_max_position_embeddings * np.array(_frequencies(rope_theta, size)) / math.tau
    kept = (turns - low_freq_factor) / (high_freq_factor - low_freq_factor)
    return Rope(_frequencies(rope_theta, size, _blend(kept, factor)))


def _yarn(
    size: int,
    *,
    rope_theta: float,
    factor: float,
    original_max_position_embeddings: int,
    beta_fast: float = 32,
    beta_slow: float = 1,
    truncate: bool = True,
    attention_factor: float | None = None,
    mscale: float = 0,
    mscale_all_dim: float = 0,
) -> Rope:
    """Like Llama 3's, but the blend is linear in the pair's index, and attention is sharpened."""
    first, last = (
        size / 2 * math.log(original_max_position_embeddings / (math.tau * turns), rope_theta)
        for turns in (beta_fast, beta_slow)
    )
    if truncate:
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, size - 1)
    kept = 1 - (np.arange(size // 2) - first) / max(last - first, 1e-3)
    above, below = (mscale, mscale_all_dim) if mscale and mscale_all_dim else (1, 0)
    growth = 0.1 * math.log(max(factor, 1))
    scale = attention_factor or (1 + above * growth) / (1 + below * growth)
    return Rope(_frequencies(rope_theta, size, _blend(kept, factor)), scale)


def _longrope(
    size: int,
    *,
    rope_theta: float,
    factor: float,
    short_factor: Sequence[float],
    long_factor: Sequence[float],
    original_max_position_embeddings: int,
    attention_factor: float | None = None,
) -> Rope:
    limit = original_max_position_embeddings
    return Rope(
        _frequencies(rope_theta, size, short_factor),
        attention_factor or math.sqrt(1 + math.log(max(factor, 1), limit)),
        _frequencies(rope_theta, size, long_factor),
        limit,
    )


_KINDS: dict[str, Callable[..., Rope]] = {
    "default": _default,
    "linear": _linear,
    "llama3": _llama3,
    "longrope": _longrope,
    "proportional": _proportional,
    "yarn": _yarn,
}
