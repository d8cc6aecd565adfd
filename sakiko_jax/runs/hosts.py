"""On a pod every host runs the same program, and only the first touches the run folder."""

import contextlib
import contextvars
import functools
import pickle
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

P = ParamSpec("P")
T = TypeVar("T")

_inside_first_host_call = contextvars.ContextVar("inside_first_host_call", default=False)


def _is_first() -> bool:
    return jax.process_index() == 0


@contextlib.contextmanager
def on_this_host() -> Iterator[None]:
    """A context in which this host touches files by itself, and waits for no other."""
    token = _inside_first_host_call.set(True)
    try:
        yield
    finally:
        _inside_first_host_call.reset(token)


def on_first_host(function: Callable[P, T]) -> Callable[P, T]:
    """Decorates a function that touches files, so that only a pod's first host runs it.

    Every host must make the call, and all get what it returns or raises, which must be picklable.
    A call from within another decorated function simply runs, as does any call on a single host.
    """

    @functools.wraps(function)
    def shared(*args: P.args, **kwargs: P.kwargs) -> T:
        if jax.process_count() == 1 or _inside_first_host_call.get():
            return function(*args, **kwargs)
        value: Any = None
        error = None
        if _is_first():
            try:
                with on_this_host():
                    value = function(*args, **kwargs)
            except Exception as raised:  # Or the other hosts would wait for ever.
                error = raised
        value, shared_error = pickle.loads(_broadcast(pickle.dumps((value, error))))
        if shared_error:
            raise error or shared_error
        return value

    return shared


def _broadcast(content: bytes) -> bytes:
    """The first host's `content`, on every host."""
    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(content))))
    # A power of two, since each length of buffer is compiled anew.
    buffer = np.zeros(1 << max(12, size.bit_length()), np.uint8)
    if _is_first():
        buffer[:size] = np.frombuffer(content, np.uint8)
    return multihost_utils.broadcast_one_to_all(buffer.view(np.int32)).tobytes()[:size]
