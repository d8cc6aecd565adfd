"""Keeps JAX's CPU backend, which the statistics run on, beside whichever one the user names."""

import os
import sys


def keep_cpu() -> None:
    """Turns `JAX_PLATFORMS=cuda` into `cuda,cpu`. The first stays the default device.

    It imports nothing, and it has no effect once JAX has started its backends.
    """
    if jax := sys.modules.get("jax"):
        jax.config.update("jax_platforms", _with_cpu(jax.config.jax_platforms))
    elif platforms := os.environ.get("JAX_PLATFORMS"):
        os.environ["JAX_PLATFORMS"] = f"{_with_cpu(platforms)}"


def _with_cpu(platforms: str | None) -> str | None:
    return f"{platforms},cpu" if platforms and "cpu" not in platforms.split(",") else platforms
