"""Arithmetic and random numbers that come out the same wherever a result is recomputed."""

import contextlib
from collections.abc import Iterator

import jax
import numpy as np


@contextlib.contextmanager
def float64() -> Iterator[None]:
    """Makes JAX compute in float64 on the CPU, and then restores the caller's settings.

    Use it as `with float64():` or `@float64()`. In float32, `betainc` is wrong at large n.
    """
    with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
        yield


def frozen_stream(seed: int) -> np.random.RandomState:
    """Random numbers that no library upgrade changes, so that old results still verify.

    NumPy guarantees this stream; JAX's samplers and NumPy's `Generator` may change.
    """
    return np.random.RandomState(seed)


def ratio(numerator: int, denominator: int) -> float | None:
    """`numerator / denominator` as a Python float; None if the denominator is zero.

    Python rounds a quotient of integers correctly, so comparing it with a decimal threshold gives
    the same answer as comparing the integers would.
    """
    return int(numerator) / int(denominator) if denominator else None
