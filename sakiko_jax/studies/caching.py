"""What two runs must have in common before one may use the other's model work.

A checkpoint's name covers all that decides it except the software and the hardware, since a run
must resume on other devices or under a later release. The user's cache serves any plan by those
names, so it adds the rest, and misses after any change that could move a number.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import os
import platform
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax

from sakiko_jax.backends.interface import LanguageModel
from sakiko_jax.backends.ported import PortedModel
from sakiko_jax.runs import cache, files

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy", "transformers", "tokenizers")
_JAX_OPTIONS = (
    "jax_enable_x64",
    "jax_default_matmul_precision",
    "jax_default_prng_impl",
    "jax_threefry_partitionable",
)
_COMPILER_VARIABLES = ("XLA_FLAGS", "LIBTPU_INIT_ARGS")
_TOKENIZER_FILES = ("*token*", "vocab*", "merges*", "*.model")


def cache_for(model: LanguageModel, key: Any = None) -> cache.Cache:
    """The user's cache, as far as it holds the work of this model on this machine.

    It is off for a model of the user's own, whose identity is only what it says of itself.

    Args:
      model: That does the work.
      key: Whatever else decides every entry, such as a parser, as JSON.

    Raises:
      InputError: If the size that the user set for the cache is not one.
    """
    if type(model) is not PortedModel or not (limit := cache.size_limit()):
        return cache.Cache()
    return cache.Cache([_model(model), _software(), _hardware(), key], limit)


def _model(model: PortedModel) -> list[Any]:
    # The tokenizer and the end tokens decide where a reply stops, and are no part of an identity.
    folder = model.checkpoint.tokenizer_folder
    tokenizer = (path for pattern in _TOKENIZER_FILES for path in folder.glob(pattern))
    mesh = model.given.mesh.devices.shape if model.given else model.mesh_shape
    return [
        [vars(model.identity), repr(model.spec)],
        [model.end_tokens, _files_digest(folder, tokenizer)],
        [vars(model.batching), mesh],
    ]


def _software() -> list[Any]:
    return [
        SOURCE_DIGEST,
        [_version(name) for name in _LIBRARIES],
        [str(getattr(jax.config, name, None)) for name in _JAX_OPTIONS],
        [os.environ.get(name) for name in _COMPILER_VARIABLES],
    ]


def _hardware() -> list[Any]:
    device = jax.devices()[0]
    # JAX calls every CPU "cpu", yet their instructions round differently.
    kind = _processor() if device.platform == "cpu" else device.device_kind
    return [kind, device.client.platform_version, jax.device_count()]


@functools.cache
def _version(library: str) -> str | None:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(library)
    return None


def _processor() -> list[str]:
    with contextlib.suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text(errors="replace").splitlines()
        return sorted({x for x in lines if x.startswith(("model name", "flags", "Features"))})
    return [platform.machine(), platform.processor()]


def _files_digest(folder: Path, paths: Iterable[Path]) -> str:
    hashes = {}
    for path in paths:
        with contextlib.suppress(OSError):  # What cannot be read has no say in the work either.
            content = path.read_bytes()
            hashes[path.relative_to(folder).as_posix()] = hashlib.sha256(content).hexdigest()
    return files.digest(hashes)


# Taken on import, since a long-lived process goes on with its code after an upgrade or an edit.
_PACKAGE = Path(__file__).parent.parent
SOURCE_DIGEST = _files_digest(_PACKAGE, _PACKAGE.rglob("*.py"))
