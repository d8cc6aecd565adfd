"""Finds a model by hub name or folder, and loads it."""

import contextlib
import functools
import hashlib
import json
import os
import re
import weakref
from collections.abc import Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import snapshot_download
from huggingface_hub.errors import IncompleteSnapshotError, XetDownloadError
from huggingface_hub.utils import disable_progress_bars, httpx

from sakiko_jax.errors import InputError
from sakiko_jax.home import user_path
from sakiko_jax.models.families import describe
from sakiko_jax.models.families.common import Family
from sakiko_jax.models.mesh import make_mesh, weight_layout
from sakiko_jax.models.model import Model
from sakiko_jax.models.spec import Spec
from sakiko_jax.models.weights import read_weights, weight_files

DTYPES = ("float32", "bfloat16", "float16")
_SMALL_FILES = ["*.json", "*.jinja", "merges.txt", "tokenizer.model"]
# A cache that another library filled may lack small files that nothing here reads.
_FILES_READ = [
    *("config.json", "generation_config.json", "model.safetensors.index.json"),
    *("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"),
]
# The hub's client lets its transport's errors through, and trips over an answer of another shape.
_HUB_ERRORS = (
    *(OSError, httpx.HTTPError, XetDownloadError),
    *(ValueError, KeyError, TypeError, AttributeError, AssertionError),
)
_AS_LOADED: weakref.WeakKeyDictionary[Model, tuple[list, list]] = weakref.WeakKeyDictionary()


def load(
    name: str | os.PathLike,
    dtype: str = "auto",
    revision: str | None = None,
    mesh: Sequence[int] = (),
) -> Model:
    """Loads a Hugging Face model from a hub name or a folder.

    Args:
      name: Such as "ibm-granite/granite-4.0-350m", or a folder with `config.json` and safetensors.
      dtype: Of the weights and matmuls: "float32", "bfloat16" or "float16". "auto" is float32 on a
        CPU, float16 on a GPU that lacks bfloat16, and otherwise bfloat16.
      revision: A hub branch, tag or commit.
      mesh: How many devices along (arms, data, model). By default all accelerators.

    Returns:
      The model, with its weights on the devices.

    Raises:
      InputError: If it cannot be found, has a feature that is not supported, or will not fit.

    Examples:
      >>> import sakiko_jax as sj
      >>> narrow = sj.load(model.folder, "bfloat16")
      >>> narrow.layers, narrow.width, narrow.dtype.name
      (4, 16, 'bfloat16')
    """
    resolved = resolve_dtype(dtype)
    spec, family = read_architecture(locate(name, revision))
    devices = make_mesh(spec, resolved, mesh)  # Both may refuse, before the big download.
    folder = locate(name, revision, weights=True)
    shapes = weight_layout(spec, resolved, devices)
    stamps = _file_stamps(folder)
    params = read_weights(folder, spec, family.tensor_names, shapes)
    model = Model(params, spec, str(name), str(folder), devices)
    _AS_LOADED[model] = jax.tree.leaves(params), stamps
    return model


def is_as_loaded(model: Model) -> bool:
    """Whether the `model` is from `load`, and its weights and their files are as they were."""
    leaves, stamps = _AS_LOADED.get(model, ([], []))
    has_its_weights = [*map(id, leaves)] == [*map(id, jax.tree.leaves(model.params))]
    return has_its_weights and stamps == _file_stamps(Path(model.folder))


def resolve_dtype(dtype: str) -> np.dtype:
    """The NumPy dtype that `load` uses for this `dtype`. Raises InputError for an unknown one."""
    if dtype == "auto":
        device = jax.local_devices()[0]
        old_gpu = float(getattr(device, "compute_capability", 8)) < 8
        dtype = "float32" if device.platform == "cpu" else "float16" if old_gpu else "bfloat16"
    if dtype not in DTYPES:
        raise InputError(f"Unknown dtype {dtype!r}: use {', '.join(DTYPES)} or auto.")
    return jnp.dtype(dtype)


def locate(name: str | os.PathLike, revision: str | None = None, weights: bool = False) -> Path:
    """The folder that holds a model's files, after fetching them if it is on the hub.

    If the hub fails, it is the copy in the local cache.

    Args:
      name: A hub name or a folder.
      revision: A hub branch, tag or commit.
      weights: Whether to fetch the weights, as well as the config and the tokenizer.

    Raises:
      InputError: If it is not a folder, cannot be fetched, and is not whole in the hub's cache.
    """
    if (folder := user_path(name)).is_dir():
        return folder
    shards = ["model*.safetensors"] * weights
    fetch = functools.partial(snapshot_download, str(name), revision=revision)
    try:
        with contextlib.nullcontext() if weights else disable_progress_bars():
            return Path(fetch(allow_patterns=_SMALL_FILES + shards))
    except _HUB_ERRORS as error:
        failure = error
    try:
        return Path(fetch(allow_patterns=_FILES_READ + shards, local_files_only=True))
    except (OSError, ValueError) as miss:
        # The first sentence names the missing files. The rest is about our own call.
        lacks = f"{str(miss).partition('. ')[0]}. " * isinstance(miss, IncompleteSnapshotError)
        cause = str(failure).partition("\n")[0] or type(failure).__name__
        raise InputError(
            f"{str(name)!r} is not a folder, and could not be fetched from the Hugging Face hub "
            f"({cause}). {lacks}Check the name and the network, run `hf auth login` for a gated "
            "model, or give the folder of a downloaded copy."
        ) from failure


def read_architecture(folder: Path) -> tuple[Spec, Family]:
    """What the `config.json` in `folder` describes. Raises InputError if it is not supported."""
    path = folder / "config.json"
    if (folder / "adapter_config.json").exists() and not path.exists():
        raise InputError(
            f"{folder} holds a PEFT adapter, such as a LoRA, and no whole model. Merge it into its "
            "base with peft's `merge_and_unload`, and load what `save_pretrained` then writes."
        )
    try:
        return describe(json.loads(path.read_bytes()))
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {error}.") from error


def revision_of(folder: Path) -> str:
    """What identifies the weights: a hub snapshot's commit, or else a hash of the files."""
    if folder.parent.name == "snapshots" and re.fullmatch("[0-9a-f]{40}", folder.name):
        return folder.name
    digest = hashlib.sha256()
    for path in [folder / "config.json", *weight_files(folder)]:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"sha256:{digest.hexdigest()}"


def _file_stamps(folder: Path) -> list[tuple[int, int]]:
    """They change when a trainer saves another checkpoint into the folder."""
    files = [folder / "config.json", *sorted(folder.glob("*.safetensors"))]
    return [(stat.st_size, stat.st_mtime_ns) for stat in map(os.stat, files)]
