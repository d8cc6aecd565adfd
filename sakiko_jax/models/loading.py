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
from sakiko_jax.models import lora, quantisation
from sakiko_jax.models.families import describe, text_config
from sakiko_jax.models.families.common import Family
from sakiko_jax.models.mesh import make_mesh, weight_layout
from sakiko_jax.models.model import Checkpoint, Model
from sakiko_jax.models.spec import Spec
from sakiko_jax.models.tensors import Tensors, weight_files
from sakiko_jax.models.weights import read_weights

DTYPES = ("float32", "bfloat16", "float16")
_SMALL_FILES = ["*.json", "*.jinja", "merges.txt", "tokenizer.model", lora.WEIGHTS]
# A cache that another library filled may lack small files that nothing here reads.
_FILES_READ = [
    *("config.json", "generation_config.json", "model.safetensors.index.json"),
    *(
        "tokenizer.json",
        "tokenizer_config.json",
        "chat_template.jinja",
        lora.SETTINGS,
        lora.WEIGHTS,
    ),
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
        A LoRA that peft saved is merged into the base that it names.
      dtype: Of the weights and matmuls: "float32", "bfloat16" or "float16". "auto" is float32 on a
        CPU, float16 on a GPU that lacks bfloat16, and otherwise bfloat16.
      revision: A hub branch, tag or commit. A LoRA's may go on with "+" and its base's.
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
    spec, family = read_architecture(find(name, revision))
    devices = make_mesh(spec, resolved, mesh)  # Both may refuse, before the big download.
    checkpoint = find(name, revision, weights=True)
    stamps = _file_stamps(checkpoint)
    params = _read_params(checkpoint, family, weight_layout(spec, resolved, devices))
    adapter = str(checkpoint.adapter or "")
    model = Model(params, spec, str(name), str(checkpoint.folder), devices, adapter)
    _AS_LOADED[model] = jax.tree.leaves(params), stamps
    return model


def is_as_loaded(model: Model) -> bool:
    """Whether the `model` is from `load`, and its weights and their files are as they were."""
    leaves, stamps = _AS_LOADED.get(model, ([], []))
    has_its_weights = [*map(id, leaves)] == [*map(id, jax.tree.leaves(model.params))]
    return has_its_weights and stamps == _file_stamps(model.checkpoint)


def resolve_dtype(dtype: str) -> np.dtype:
    """The NumPy dtype that `load` uses for this `dtype`. Raises InputError for an unknown one."""
    if dtype == "auto":
        device = jax.local_devices()[0]
        old_gpu = float(getattr(device, "compute_capability", 8)) < 8
        dtype = "float32" if device.platform == "cpu" else "float16" if old_gpu else "bfloat16"
    if dtype not in DTYPES:
        raise InputError(f"Unknown dtype {dtype!r}: use {', '.join(DTYPES)} or auto.")
    return jnp.dtype(dtype)


def find(name: str | os.PathLike, revision: str | None = None, weights: bool = False) -> Checkpoint:
    """Where a model's files are: its own and, if it is a LoRA, its base's.

    Args:
      name: A hub name or a folder.
      revision: As in `load`, or from `revision_of`.
      weights: As in `locate`.

    Raises:
      InputError: If either cannot be found, or the adapter cannot be merged.
    """
    own, _, of_base = (revision or "").partition("+")
    folder = locate(name, own or None, weights=weights)
    if not (folder / lora.SETTINGS).exists() or any(folder.glob("model*.safetensors*")):
        return Checkpoint(folder)
    settings = lora.read_settings(folder)
    base, pinned = settings["base_model_name_or_path"], of_base.rpartition("@")[2]
    try:
        checkpoint = Checkpoint(
            locate(base, pinned or settings.get("revision"), weights=weights), folder
        )
        read_architecture(Checkpoint(checkpoint.folder))
    except InputError as error:
        raise InputError(
            f"The base of the LoRA {name} cannot be used. {error} To name another, change "
            f"base_model_name_or_path in its {lora.SETTINGS}."
        ) from error
    return checkpoint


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


def read_architecture(checkpoint: Checkpoint) -> tuple[Spec, Family]:
    """What the `checkpoint`'s configs describe. Raises InputError if it is not supported."""
    path = checkpoint.folder / "config.json"
    if not path.exists():
        raise InputError(
            f"{checkpoint.folder} has no config.json. If its weights are GGUF, load the checkpoint "
            "in safetensors that they were made from."
        )
    try:
        spec, family = describe(json.loads(path.read_bytes()))
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {error}.") from error
    return lora.Adapter(checkpoint.adapter).adapted(spec) if checkpoint.adapter else spec, family


def revision_of(checkpoint: Checkpoint) -> str:
    """What identifies the `checkpoint`'s weights: a hub's commit, or else a hash of the files.

    A LoRA's is its own, "+", and its base's. A base on the hub is named too, before an "@".
    """
    folder, adapter = checkpoint
    commit = _commit_of(folder)
    of_base = commit or _hash_of([folder / "config.json", *weight_files(folder)])
    if not adapter:
        return of_base
    settings = lora.read_settings(adapter)
    base = settings.pop("base_model_name_or_path")  # A path is no part of an identity.
    own = _commit_of(adapter) or _hash_of([adapter / lora.WEIGHTS], json.dumps(settings))
    return f"{own}+{f'{base}@' * bool(commit and not user_path(base).is_dir())}{of_base}"


def _commit_of(folder: Path) -> str:
    is_snapshot = folder.parent.name == "snapshots" and re.fullmatch("[0-9a-f]{40}", folder.name)
    return folder.name if is_snapshot else ""


def _hash_of(files: list[Path], settings: str = "") -> str:
    digest = hashlib.sha256(settings.encode())
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"sha256:{digest.hexdigest()}"


def _read_params(checkpoint: Checkpoint, family: Family, shapes: dict) -> dict:
    folder, adapter = checkpoint.folder, checkpoint.adapter and lora.Adapter(checkpoint.adapter)
    config = text_config(json.loads((folder / "config.json").read_bytes()))
    block = quantisation.block_shape(config.get("quantization_config") or {})
    tensors = Tensors(weight_files(folder), block, adapter.merged if adapter else None)
    params = read_weights(folder, tensors, describe(config)[0], family.tensor_names, shapes)
    if adapter:
        adapter.refuse_unread()
    return params


def _file_stamps(checkpoint: Checkpoint) -> list[tuple[int, int]]:
    """They change when a trainer saves another checkpoint into the folder."""
    patterns = "config.json", lora.SETTINGS, "*.safetensors"
    files = [path for f in filter(None, checkpoint) for p in patterns for path in sorted(f.glob(p))]
    return [(stat.st_size, stat.st_mtime_ns) for stat in map(os.stat, files)]
