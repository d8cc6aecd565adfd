"""The tensors of a checkpoint's safetensors files, by name."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import safetensors

from sakiko_jax.errors import InputError
from sakiko_jax.lfs import refuse_pointer
from sakiko_jax.models import quantisation

Change = Callable[[str, Callable[[], np.ndarray]], np.ndarray]
"""From a tensor's name and a function that reads it, the tensor to use."""

# The hub's cache holds links, and would link to the damaged file again if only the link were gone.
_FETCH_AGAIN = "Copy it again, or for a hub model run `hf download NAME --force-download`."
_OUTSIDE_DECODER = (
    *("_tower.", "multi_modal_projector.", "embed_vision.", "embed_audio.", "vision_embedder."),
    *("visual.", "mtp."),
)
_FP8 = {"F8_E4M3": jnp.float8_e4m3fn, "F8_E5M2": jnp.float8_e5m2}


def is_outside_decoder(name: str) -> bool:
    """Whether the tensor of this `name` is for images, sound or speculative decoding."""
    return any(mark in name for mark in _OUTSIDE_DECODER)


def weight_files(folder: Path) -> dict[Path, list[str]]:
    """The safetensors files of the checkpoint in `folder`, each with the names of its tensors.

    Raises:
      InputError: If one is missing or cut short, or their index is. The message names the file.
    """
    index = folder / "model.safetensors.index.json"
    files = [folder / "model.safetensors"]
    if index.exists():
        try:
            names = set(json.loads(index.read_bytes())["weight_map"].values())
            files = [folder / name for name in sorted(names)]
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{index} is not a whole index ({error}). {_FETCH_AGAIN}") from error
    return {file: names_in(file) for file in files}


def names_in(path: Path) -> list[str]:
    """The tensors in the safetensors file at `path`. Raises InputError unless it is whole."""
    if not path.is_file():
        raise InputError(
            f"{path.parent} has no {path.name}, and only safetensors weights can be loaded. "
            + _FETCH_AGAIN
        )
    refuse_pointer(path)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return file.keys()
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(
            f"{path} is not a whole safetensors file: it has {path.stat().st_size:,} bytes "
            f"({error}). {_FETCH_AGAIN}"
        ) from error


class Tensors:
    """Tensors that are read on demand. Those in FP8 come back dequantised.

    Args:
      files: From `weight_files`.
      block: From `quantisation.block_shape`.
      change: What an adapter does to a tensor.

    Attributes:
      unread: The names of those that nothing has asked for yet.
    """

    def __init__(
        self,
        files: Mapping[Path, Sequence[str]],
        block: Sequence[int] | None = None,
        change: Change | None = None,
    ) -> None:
        self._folder, self._block, self._change = next(iter(files), Path()).parent, block, change
        self._files = {name: file for file, names in files.items() for name in names}
        self._aliases: dict[str, str] = {}
        self.unread = set(self._files)

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def ending_in(self, ending: str) -> str:
        """The decoder's tensor whose name has this `ending`: multimodal checkpoints nest it."""
        found = (name for name in self if name.endswith(ending) and not is_outside_decoder(name))
        return min(found, default=ending)

    def tie(self, name: str, other: str) -> None:
        """Makes the tensor `name` start out as the `other`, before any adapter changes it."""
        self._aliases[name] = other

    def shape(self, name: str) -> list[int]:
        """The shape of the tensor `name`, without reading it."""
        with safetensors.safe_open(self._files[name], "numpy") as file:
            return file.get_slice(name).get_shape()

    def read(self, name: str, *part: slice) -> np.ndarray:
        """The tensor `name`, or the slices `part` of it. Raises InputError if it is missing."""
        stored_as = self._aliases.get(name, name)
        if self._change and not part:
            return self._change(name, lambda: self._dequantised(stored_as))
        return self._dequantised(stored_as, *part)

    def _dequantised(self, name: str, *part: slice) -> np.ndarray:
        if name not in self:
            raise InputError(f"{self._folder}: the tensor {name} is missing.")
        self.unread.discard(name)
        # Opened for each tensor, so that the file's pages do not stay mapped beside the copy.
        with safetensors.safe_open(self._files[name], "numpy") as file:
            if not (dtype := file.get_slice(name).get_dtype()).startswith(("F8", "F6_", "F4")):
                return file.get_slice(name)[part] if part else file.get_tensor(name)
        if dtype == "F8_E8M0":  # Scales that are powers of two.
            return _bytes_of(self._files[name], name)
        scales = [name + ending for ending in quantisation.SCALE_ENDINGS if name + ending in self]
        if dtype not in _FP8 or not scales:
            raise InputError(
                f"{self._folder}: {name} is quantised to {dtype}, and only FP8 with its scales is "
                "supported. Load the checkpoint that it was made from."
            )
        weight = _bytes_of(self._files[name], name).view(_FP8[dtype])
        try:
            return quantisation.dequantise(weight, self._dequantised(scales[0]), self._block)[part]
        except InputError as error:
            raise InputError(f"{self._folder}: in {name}, {error}.") from error


def _bytes_of(path: Path, name: str) -> np.ndarray:
    """A tensor of one byte a number. safetensors cannot give those of FP8 to NumPy."""
    with path.open("rb") as file:
        entry = json.loads(file.read(int.from_bytes(file.read(8), "little")))[name]
        start, stop = entry["data_offsets"]
        return np.fromfile(file, np.uint8, stop - start, offset=start).reshape(entry["shape"])
