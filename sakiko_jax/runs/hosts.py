"""On a pod every host runs the same program, and only the first touches the run folder."""

import contextvars
import functools
import pickle
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

P = ParamSpec("P")
T = TypeVar("T")

_alone = contextvars.ContextVar("alone", default=False)


def is_first() -> bool:
    return jax.process_index() == 0


def on_first_host(function: Callable[P, T]) -> Callable[P, T]:
    """Every host calls it, the first runs it, and all get what it returns or raises."""

    @functools.wraps(function)
    def shared(*args: P.args, **kwargs: P.kwargs) -> T:
        if jax.process_count() == 1 or _alone.get():
            return function(*args, **kwargs)
        value: Any = None
        error = None
        if is_first():
            token = _alone.set(True)
            try:
                value = function(*args, **kwargs)
            except Exception as raised:  # Or the other hosts would wait for ever.
                error = raised
            finally:
                _alone.reset(token)
        value, told = pickle.loads(_broadcast(pickle.dumps((value, error))))
        if told:
            raise error or told
        return value

    return shared


def _broadcast(content: bytes) -> bytes:
    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(content))))
    # One of few lengths, so that little is compiled.
    buffer = np.zeros(1 << max(12, size.bit_length()), np.uint8)
    if is_first():
        buffer[:size] = np.frombuffer(content, np.uint8)
    return multihost_utils.broadcast_one_to_all(buffer.view(np.int32)).tobytes()[:size]
