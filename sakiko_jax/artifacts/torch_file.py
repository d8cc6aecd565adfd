"""Steering vectors that `torch.save` wrote: bare tensors, or lm-evaluation-harness's hooks."""

import io
import pickle
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sakiko_jax.artifacts.direction import Direction
from sakiko_jax.artifacts.foreign import Notes, Shifts, at_site, by_layer, without_zeros
from sakiko_jax.errors import InputError, import_optional

_MODULE = re.compile(r"(?:(?:language_)?model\.)*layers\.(\d+)(|\.mlp|\.self_attn)")
_SITE_OF_MODULE = {"": "resid_post", ".mlp": "mlp_out", ".self_attn": "attn_out"}


def read(path: Path, site: str | None, layers: Sequence[int]) -> Direction:
    """Reads a .pt file. It runs no code that the file holds.

    Args:
      path: Holds a vector `[D]`, a row for each layer `[layers, D]`, a dict of vectors by layer, or
        the hooks of lm-evaluation-harness's `steered` model.
      site: Where the vectors are added, if the file does not say.
      layers: Where a lone vector is added, or which rows to take.

    Raises:
      InputError: If it holds anything else, or the site or layer is neither in it nor given.
    """
    torch = import_optional("torch", "torch")
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            "it is damaged, or holds Python objects, which could run code. Save only the tensors"
        ) from error
    if isinstance(stored, dict) and all(isinstance(hook, dict) for hook in stored.values()):
        return _from_hooks(stored)
    if isinstance(stored, dict):
        return at_site({int(layer): _array(tensor) for layer, tensor in stored.items()}, site)
    return at_site(by_layer(_array(stored), layers), site)


def to_bytes(shifts: Shifts, blocks: str, notes: Notes) -> bytes:
    """A .pt file for lm-evaluation-harness's `steered` model.

    Args:
      shifts: By layer.
      blocks: The name of the list of blocks within transformers' `base_model`.
      notes: The harness takes every top-level key for a module's name, so these go inside each
        entry, as `sakiko_verdict` and `sakiko_caveat`. There it reads only the keys that it knows.
    """
    torch, buffer = import_optional("torch", "torch"), io.BytesIO()
    settings = {"steering_coefficient": 1.0, "action": "add", "head_index": None, "bias": None}
    settings |= {f"sakiko_{name}": text for name, text in notes.items()}
    hooks = {
        f"{blocks}.{layer}": settings | {"steering_vector": torch.tensor(shift[None])}
        for layer, shift in shifts.items()
    }
    torch.save(hooks, buffer)
    return buffer.getvalue()


def _array(tensor: Any) -> np.ndarray:
    """In float32, and without the axes of length one that a batch or a token leaves."""
    if not hasattr(tensor, "detach") or not tensor.is_floating_point():
        raise InputError(f"it holds a {type(tensor).__name__}, where a tensor of floats belongs")
    return np.atleast_1d(tensor.detach().float().numpy().squeeze())


def _from_hooks(hooks: dict[str, dict[str, Any]]) -> Direction:
    vectors, sites = {}, set()
    for name, hook in hooks.items():
        if not (module := _MODULE.fullmatch(name)):
            raise InputError(f"it steers the module {name!r}, which is no block, MLP or attention")
        if hook["action"] != "add" or hook.get("head_index") is not None:
            how = "adds to one head" if hook["action"] == "add" else f"does {hook['action']!r}"
            raise InputError(f"at {name} it {how}, and a Direction can only add to a whole site")
        sites.add(_SITE_OF_MODULE[module[2]])
        scale = np.float32(hook.get("steering_coefficient", 1))
        vectors[int(module[1])] = scale * _array(hook["steering_vector"])
    if len(sites) != 1:
        raise InputError(f"it steers {len(sites)} sites, and a Direction has one")
    verdict, caveat = (str(hook.get(f"sakiko_{name}", "")) for name in ("verdict", "caveat"))
    return Direction(without_zeros(vectors), sites.pop(), verdict=verdict, caveat=caveat)
