"""Compares a file that an earlier release wrote with what this one writes for the same run."""

import json
from typing import Any

import safetensors

from sakiko_jax.runs.differences import differences
from sakiko_jax.runs.files import digest


def differing(stored: bytes, fresh: bytes) -> list[str]:
    """Compares two safetensors files by what they hold, since releases lay that out differently.

    Args:
      stored: A direction, a fix or a monitor from a run folder.
      fresh: The same, as it follows from the run's seal and result.

    Returns:
      The tensors and settings that differ.
    """
    try:
        old = _content(stored)
    except (ValueError, safetensors.SafetensorError):
        return ["its header, which cannot be read"]
    new = _content(fresh)
    was, now = old.get("sakiko_direction"), new.get("sakiko_direction")
    # Earlier releases left out the verdict where this one adds a caveat.
    if now and isinstance(was, dict) and "caveat" not in was and now.pop("caveat"):
        now["verdict"] = ""
    return differences(old, new)


def _content(file: bytes) -> dict[str, Any]:
    tensors = {
        name: digest([tensor["dtype"], tensor["shape"], tensor["data"].hex()])
        for name, tensor in safetensors.deserialize(file)
    }
    header = json.loads(file[8 : 8 + int.from_bytes(file[:8], "little")])
    return tensors | {key: json.loads(text) for key, text in header.get("__metadata__", {}).items()}
