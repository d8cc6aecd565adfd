"""The device mesh, and how weights lie on it."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import psutil
from jax.experimental import mesh_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sakiko_jax.errors import InputError
from sakiko_jax.models.decoder import parameter_shapes
from sakiko_jax.models.spec import Spec

AXES = ARMS, DATA, MODEL = "arms", "data", "model"

# The axis of each matrix that the model axis cuts: heads, features or vocabulary.
_CUT = {
    **dict.fromkeys(("embedding", "head", "own_table", "q", "k", "v", "gate", "up"), 0),
    **dict.fromkeys(("out", "down", "expert_gate", "expert_up"), 1),
    "expert_down": 2,
}
# Shares of a device's memory: weights above the first are cut further, above the second refused.
_ROOMY, _FULL = 0.6, 0.92


def make_mesh(
    spec: Spec,
    dtype: np.dtype,
    shape: Sequence[int] = (),
    devices: Sequence[Any] = (),
    memory: int = 0,
) -> Mesh:
    """A mesh of `shape`, or else one that cuts the weights as little as it must and gives the other
    devices different rows. Refuses a model that will not fit. `memory` is one device's.
    """
    found = list(devices) or jax.devices()
    if not shape and found[0].platform == "cpu" and jax.process_count() == 1:
        found = found[:1]  # Virtual devices share the same cores.
    memory = memory or device_memory()
    if shape:
        _check_shape(shape, len(found), all_of_them=bool(devices) or jax.process_count() > 1)
    else:
        ways = [n for n in range(1, len(found) + 1) if len(found) % n == 0]
        model = next((n for n in ways if weight_bytes(spec, dtype, n) <= _ROOMY * memory), ways[-1])
        shape = 1, len(found) // model, model
    if (needed := weight_bytes(spec, dtype, shape[2])) > _FULL * memory:
        advice = "bfloat16 or float16, " * (dtype == np.float32) + "a longer model axis"
        raise InputError(
            f"In {dtype.name} the model's weights need {needed / 2**30:.1f} GiB on each device, "
            f"which has {memory / 2**30:.1f} GiB. Use {advice} or a smaller model."
        )
    used = found[: math.prod(shape)]
    if found[0].platform == "tpu" and len(used) == len(found):
        return Mesh(
            mesh_utils.create_device_mesh(shape, used, allow_split_physical_axes=True), AXES
        )
    return Mesh(np.reshape(used, shape), AXES)


def _check_shape(shape: Sequence[int], devices: int, all_of_them: bool) -> None:
    if len(shape) != len(AXES) or not all(isinstance(n, int) and n > 0 for n in shape):
        raise InputError(f"A mesh is three whole numbers (arms, data, model), not {tuple(shape)}.")
    size = math.prod(shape)
    if size > devices or (size < devices and all_of_them):
        raise InputError(f"The mesh {tuple(shape)} has {size} devices, and JAX sees {devices}.")


def device_memory() -> int:
    """All of it, not what is free now, so that every host makes the same choices."""
    stats = jax.local_devices()[0].memory_stats()
    return stats["bytes_limit"] if stats else psutil.virtual_memory().total


def weight_layout(spec: Spec, dtype: np.dtype, mesh: Mesh) -> dict:
    """The weights' pytree, with the shape, dtype and sharding of each leaf."""

    def layout(path: tuple, leaf: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        cut = _cut(path, leaf, mesh.shape[MODEL])
        axes = PartitionSpec() if cut is None else PartitionSpec(*[None] * cut, MODEL)
        stored = dtype if _is_matrix(path, leaf) else np.float32
        return jax.ShapeDtypeStruct(leaf.shape, stored, sharding=NamedSharding(mesh, axes))

    return jax.tree.map_with_path(layout, parameter_shapes(spec))


@functools.cache
def weight_bytes(spec: Spec, dtype: np.dtype, ways: int = 1) -> int:
    """On one device, when the model axis has this length."""
    return sum(
        leaf.size
        * (dtype.itemsize if _is_matrix(path, leaf) else 4)
        // (1 if _cut(path, leaf, ways) is None else ways)
        for path, leaf in jax.tree.leaves_with_path(parameter_shapes(spec))
    )


def _is_matrix(path: tuple, leaf: jax.ShapeDtypeStruct) -> bool:
    return leaf.ndim > 1 and path[-1].key != "bias"


def _cut(path: tuple, leaf: jax.ShapeDtypeStruct, ways: int) -> int | None:
    module = path[-2 if path[-1].key == "weight" else -1].key
    axis = _CUT.get(module)
    return axis if ways > 1 and axis is not None and leaf.shape[axis] % ways == 0 else None
