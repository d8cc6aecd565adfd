"""Public benchmarks as TFDS data sets. Each module has one `Benchmark`, named `Builder`."""

import importlib

from sakiko_jax.data.decisions import Decision

NAMES = ("acebench", "bfcl", "metatool", "sgd", "when2call")


def load(name: str, path: str = "") -> list[Decision]:
    """From the local file or folder at `path`, or else from the pinned download."""
    # Late, because TFDS is slow to import.
    return importlib.import_module(f"{__name__}.{name}").Builder.load(path)
