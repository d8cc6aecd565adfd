"""Rotary position embeddings."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int


@dataclasses.dataclass(frozen=True)
class Rope:
    """The angle per position of each pair of dimensions."""

    frequencies: tuple[float, ...]

    def rotate(
        self, x: Float[Array, "T N H"], positions: Int[Array, " T"]
    ) -> Float[Array, "T N H"]:
        frequencies = jnp.asarray(self.frequencies, jnp.float32)
        angles = positions.astype(jnp.float32)[:, None, None] * frequencies
        cos, sin = jnp.cos(angles), jnp.sin(angles)
        first, second = jnp.split(x, 2, axis=-1)
        return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def _frequencies(theta: float, head_dim: int) -> Float[np.ndarray, " half"]:
    return theta ** -(np.arange(0, head_dim, 2) / head_dim)


def default(head_dim: int, *, rope_theta: float) -> Rope:
    return Rope(tuple(_frequencies(rope_theta, head_dim).tolist()))


def llama3(
    head_dim: int,
    *,
    rope_theta: float,
    factor: float,
    low_freq_factor: float,
    high_freq_factor: float,
    original_max_position_embeddings: int,
) -> Rope:
    """Slows long wavelengths by `factor`, keeps short ones, and blends those between."""
    frequencies = _frequencies(rope_theta, head_dim)
    turns = original_max_position_embeddings * frequencies / (2 * np.pi)
    kept = np.clip((turns - low_freq_factor) / (high_freq_factor - low_freq_factor), 0, 1)
    return Rope(tuple((frequencies * (kept + (1 - kept) / factor)).tolist()))
