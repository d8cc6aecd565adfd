"""Which quantised checkpoints can be read, and how FP8 weights become ordinary ones."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from sakiko_jax.errors import InputError

SCALE_ENDINGS = ("_scale_inv", "_scale")
"""An FP8 tensor's scales have its name and one of these. Both multiply it, whatever the name."""

ACTIVATION_SCALES = ("activation_scale", "input_scale", ".k_scale", ".v_scale")
"""Marks in the names of tensors that only serve to round activations, which is not done here."""


def check(settings: Mapping[str, Any], also: Sequence[str] = ()) -> None:
    """Raises InputError, with the method's name, unless it is FP8 or among those `also` known.

    Args:
      settings: A config's `quantization_config`.
      also: The methods that the model's family reads by itself.
    """
    method = settings.get("quant_method") or "an unnamed method"
    is_fp8 = method in ("fp8", "fbgemm_fp8") and settings.get("expert_dtype", "fp8") == "fp8"
    if method == "modelopt":
        algorithm = str(settings.get("quant_algo"))
        method, is_fp8 = f"modelopt ({algorithm})", algorithm.startswith("FP8")
    elif method == "compressed-tensors":
        groups = [
            group.get("weights") or {} for group in settings.get("config_groups", {}).values()
        ]
        kinds = sorted({f"{group.get('type')}{group.get('num_bits')}" for group in groups if group})
        kinds += ["rotated"] * bool(settings.get("transform_config"))
        method, is_fp8 = f"{method} ({', '.join(kinds)})", kinds == ["float8"]
    if not is_fp8 and method not in also:
        raise InputError(
            f"weights quantised with {method} are not supported. Load the checkpoint that they "
            "were made from, or one in FP8"
        )


def block_shape(settings: Mapping[str, Any]) -> Sequence[int] | None:
    """How many rows and columns share a scale, if the `settings` of a quantisation say."""
    groups = (group.get("weights") or {} for group in settings.get("config_groups", {}).values())
    given = [settings.get("weight_block_size"), *(group.get("block_structure") for group in groups)]
    return next((shape for shape in given if isinstance(shape, list)), None)


def dequantise(
    weight: Float[np.ndarray, "... F D"], scales: np.ndarray, block: Sequence[int] | None
) -> Float[np.ndarray, "... F D"]:
    """An FP8 weight times its scales, in float32.

    Args:
      weight: `[..., F, D]`.
      scales: One for the whole, for each row, or for each block. Bytes are powers of two.
      block: From `block_shape`. It is needed only where the last blocks are not whole.

    Raises:
      InputError: If the scales do not tile the weight.

    Examples:
      >>> dequantise(np.ones((2, 3)), np.array([[2.0, 3.0]]), [2, 2]).tolist()
      [[2.0, 2.0, 3.0], [2.0, 2.0, 3.0]]
    """
    factors: np.ndarray = scales.astype(np.float32)
    if scales.dtype == np.uint8:
        factors = np.exp2(factors - 127)
    factors = factors.reshape(factors.shape + (1,) * (weight.ndim - factors.ndim))
    for axis in (-2, -1):
        length, count = weight.shape[axis], int(factors.shape[axis])
        if block and -(-length // block[axis]) == count:
            size = block[axis]
        elif length % count == 0:
            size = length // count
        else:
            raise InputError(f"scales of shape {scales.shape} do not tile a {weight.shape} weight")
        factors = factors.take(np.arange(length if count > 1 else 1) // size, axis)
    return weight.astype(np.float32) * factors
