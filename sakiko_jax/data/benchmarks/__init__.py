"""Public benchmarks as decisions, prepared and cached by TensorFlow Datasets (TFDS).

To add one, write a module with a subclass of `builder.Benchmark` named `Builder`, and list the
module in `NAMES`.
"""

import importlib

from sakiko_jax.data.decisions import Decision

NAMES = ("acebench", "bfcl", "metatool", "sgd", "when2call")


def load(name: str, path: str = "") -> list[Decision]:
    """Reads a benchmark.

    Args:
      name: One of `NAMES`.
      path: A local file or folder in the benchmark's own schema. If empty, the files are
        downloaded from a pinned commit and their hashes are checked.

    Returns:
      All of its rows. A study makes its own splits.

    Raises:
      InputError: If a file is missing or malformed, or the download fails.
    """
    # Late, because TFDS is slow to import.
    return importlib.import_module(f"{__name__}.{name}").Builder.load(path)
