"""What other tools' files for steering vectors have in common. None of them can hold a gate."""

import json
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from sakiko_jax.artifacts.direction import Direction
from sakiko_jax.errors import InputError
from sakiko_jax.models.model import check_point
from sakiko_jax.models.spec import Spec

Shifts = dict[int, Float[np.ndarray, " D"]]
"""What to add to each block's output."""

Notes = dict[str, str]
"""A direction's "verdict" and "caveat", where it has them, for whoever finds the file."""


def output_shifts(direction: Direction, spec: Spec) -> Shifts:
    """Restates a direction as additions to blocks' outputs, which is all that .gguf and .pt hold.

    A block's input is the output of the one before. Its MLP's output joins the residual stream
    times the residual multiplier, unless a norm comes between.

    Args:
      direction: Whose gate is ignored.
      spec: The architecture of the model that it is for.

    Returns:
      `[D]` by layer, with the budget folded in.

    Raises:
      InputError: If the direction does not fit the model, or no such additions equal it.
    """
    if direction.experts:
        raise InputError("The format cannot gate an edit on experts.")
    shifts = {}
    for layer, vector in direction.vectors.items():
        check_point(direction.site, layer, spec)
        block, shift = spec.blocks[layer], np.asarray(direction.budget * vector, np.float32)
        if len(vector) != block.width_at(direction.site):
            raise InputError(
                f"The direction has width {len(vector)}, which does not fit this model."
            )
        if direction.site == "resid_post":
            shifts[layer] = shift
        elif direction.site == "resid_pre" and layer:
            shifts[layer - 1] = shift
        elif direction.site == "mlp_out" and not block.post_norms:
            shifts[layer] = shift * np.float32(block.residual_multiplier)
        else:
            raise InputError(
                f"In this model, no shift of a block's output equals an edit at {direction.site} "
                f"of layer {layer}, and the format holds nothing else."
            )
    return shifts


def read_svec(path: Path, site: str | None) -> Direction:
    """Reads the JSON of IBM's activation-steering library, which adds before each block.

    That is the site `resid_pre`. Another `site` is obeyed, with a warning.
    """
    stored = json.loads(path.read_bytes())
    vectors = {int(layer): np.array(x, np.float32) for layer, x in stored["directions"].items()}
    family = str(stored.get("model_type") or "")
    direction = Direction(without_zeros(vectors), site or "resid_pre", family=family)
    if direction.site != "resid_pre":
        warnings.warn(
            f"{path} is added at {site}, as asked. The library that writes .svec files adds them "
            "at resid_pre.",
            stacklevel=2,
        )
    return direction


def by_layer(array: np.ndarray, layers: Sequence[int]) -> Shifts:
    """A bare vector at each of some `layers`, or the rows of a matrix that have those numbers."""
    if array.ndim > 2:
        raise InputError(f"its tensor has shape {array.shape}, not (width,) or (layers, width)")
    # Rows are not taken unasked, because they may or may not start with the embeddings'.
    if not layers:
        raise InputError(
            f"its tensor of shape {array.shape} does not record a layer. Name one with `layer=`, "
            "`--layer` or the config's layer key"
        )
    if array.ndim == 1:
        return dict.fromkeys(layers, array)
    if missing := [layer for layer in layers if layer >= len(array)]:
        raise InputError(f"it has {len(array)} rows, and so none for layer {missing[0]}")
    return {layer: array[layer] for layer in layers}


def at_site(vectors: Shifts, site: str | None) -> Direction:
    """The direction of a file that holds only `vectors`, so that the user must give the `site`."""
    if not site:
        raise InputError(
            "it does not record its site. Name one with `site=`, `--site` or the config's site key"
        )
    return Direction(without_zeros(vectors), site)


def without_zeros(vectors: Shifts) -> Shifts:
    """The `vectors` that are not zero, since some tools list the layers that they leave alone."""
    return {layer: vector for layer, vector in vectors.items() if vector.any()} or vectors
