"""Runs a contender in a process of its own, so that its peak memory is its own."""

import concurrent.futures
import multiprocessing
import resource
from collections.abc import Callable
from typing import Any

Launcher = Callable[..., Any]


def alone(function: Callable[..., Any], *args: Any) -> Any:
    spawn = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, spawn) as pool:
        return pool.submit(function, *args).result()


def here(function: Callable[..., Any], *args: Any) -> Any:
    """Saves the imports and the loading of weights. Peaks are then those of the run so far."""
    return function(*args)


def peak_gb(on_device: int | None = None) -> float:
    """The accelerator's peak if there is one, and otherwise this process's, on Linux."""
    return (on_device or 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss) / 1e9
