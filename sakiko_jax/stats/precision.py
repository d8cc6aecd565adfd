"""Float64 on the CPU for one call at a time, leaving the caller's JAX settings alone."""

import contextlib
from collections.abc import Iterator

import jax
import numpy as np


@contextlib.contextmanager
def float64() -> Iterator[None]:
    """A context or, called, a decorator. In float32, `betainc` is wrong at large n."""
    with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
        yield


def frozen_stream(seed: int) -> np.random.RandomState:
    """Random numbers that no library upgrade changes, so that old results still verify.

    NumPy guarantees this stream; JAX's samplers and NumPy's `Generator` may change.
    """
    return np.random.RandomState(seed)


def ratio(numerator: int, denominator: int) -> float | None:
    """None when undefined.

    Python rounds a quotient of integers correctly, so comparing it with a decimal threshold gives
    the same answer as comparing the integers would.
    """
    return int(numerator) / int(denominator) if denominator else None
