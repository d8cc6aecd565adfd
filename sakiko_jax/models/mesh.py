"""The device mesh, and how weights lie on it.

The mesh has three axes. Devices along "arms" take different arms of an edit, those along "data"
take different rows, and those along "model" each hold a shard of every large matrix.
"""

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
_SHARDED_AXIS = {
    **dict.fromkeys(("embedding", "head", "per_layer_table", "q", "k", "v", "gate", "up"), 0),
    **dict.fromkeys(("out", "down", "expert_gate", "expert_up"), 1),
    **dict.fromkeys(("heads_gate", "convolved", "read_gate", "write_gate"), 0),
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
    """A mesh over (arms, data, model) on which the model fits.

    Args:
      spec: The model's architecture.
      dtype: Of its weights.
      shape: Devices along each axis. By default the weights are sharded as little as they must be,
        and the other devices take different rows.
      devices: By default JAX's. A single CPU host uses one of them, unless `shape` asks for more.
      memory: One device's, in bytes. By default that of this host's first device.

    Raises:
      InputError: If the shape does not suit the devices, or the weights will not fit.
    """
    available = list(devices) or jax.devices()
    if not shape and available[0].platform == "cpu" and jax.process_count() == 1:
        available = available[:1]  # Virtual devices share the same cores.
    memory = memory or device_memory()
    if shape:
        _check_shape(shape, len(available), all_of_them=bool(devices) or jax.process_count() > 1)
    else:
        divisors = [n for n in range(1, len(available) + 1) if len(available) % n == 0]
        roomy = (n for n in divisors if weight_bytes(spec, dtype, n) <= _ROOMY * memory)
        shards = next(roomy, divisors[-1])
        shape = 1, len(available) // shards, shards
    if (needed := weight_bytes(spec, dtype, shape[2])) > _FULL * memory:
        advice = "bfloat16 or float16, " * (dtype == np.float32) + "a longer model axis"
        raise InputError(
            f"In {dtype.name} the model's weights need {needed / 2**30:.1f} GiB on each device, "
            f"which has {memory / 2**30:.1f} GiB. Use {advice} or a smaller model."
        )
    used = available[: math.prod(shape)]
    if available[0].platform == "tpu" and len(used) == len(available):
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
    """A device's bytes. All, not those free now, so that every host makes the same choices."""
    stats = jax.local_devices()[0].memory_stats()
    return stats["bytes_limit"] if stats else psutil.virtual_memory().total


def weight_layout(spec: Spec, dtype: np.dtype, mesh: Mesh) -> dict:
    """Where each weight will lie.

    Args:
      spec: The model's architecture.
      dtype: Of its matrices. Norms' scales and biases stay in float32.
      mesh: From `make_mesh`.

    Returns:
      The pytree of `Model.params`, with a sharded `ShapeDtypeStruct` at each leaf.
    """

    def layout(path: tuple, leaf: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        axis = _sharded_axis(path, leaf, mesh.shape[MODEL])
        axes = PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, MODEL)
        stored = dtype if _is_matrix(path, leaf) else np.float32
        return jax.ShapeDtypeStruct(leaf.shape, stored, sharding=NamedSharding(mesh, axes))

    return jax.tree.map_with_path(layout, parameter_shapes(spec))


@functools.cache
def weight_bytes(spec: Spec, dtype: np.dtype, shards: int = 1) -> int:
    """The size of the weights on one device.

    Args:
      spec: The model's architecture.
      dtype: Of its matrices.
      shards: The length of the mesh's model axis.
    """
    return sum(
        leaf.size
        * (dtype.itemsize if _is_matrix(path, leaf) else 4)
        // (1 if _sharded_axis(path, leaf, shards) is None else shards)
        for path, leaf in jax.tree.leaves_with_path(parameter_shapes(spec))
    )


def _is_matrix(path: tuple, leaf: jax.ShapeDtypeStruct) -> bool:
    return leaf.ndim > 1 and path[-1].key != "bias"


def _sharded_axis(path: tuple, leaf: jax.ShapeDtypeStruct, shards: int) -> int | None:
    module = path[-2 if path[-1].key == "weight" else -1].key
    axis = _SHARDED_AXIS.get(module)
    return axis if shards > 1 and axis is not None and leaf.shape[axis] % shards == 0 else None
