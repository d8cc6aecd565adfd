"""Compiles a function of one tree into a program that runs on every device of the mesh.

Each device gets a tree and some arms of its own, and loops as long as its tree needs. Only the
model axis is left to the compiler, so nothing crosses between trees or arms.

The engine reaches the devices only through `Layout.put`, `Layout.put_trees`, a `MeshProgram`,
`fetch` and `device_memory`. Those go through a `Runtime`, which `rehearsal` replaces.
"""

import contextlib
import contextvars
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Int, Shaped

from sakiko_jax.models import mesh as meshes
from sakiko_jax.models.mesh import ARMS, DATA, MODEL


class Runtime:
    """All that the engine asks of the devices. This one passes it on to JAX."""

    def memory(self) -> int:
        """One device's bytes."""
        return meshes.device_memory()

    def put(
        self,
        shape: tuple[int, ...],
        dtype: np.dtype,
        sharding: NamedSharding,
        values: Callable[[], np.ndarray],
    ) -> Any:
        """Makes an array on the devices.

        Args:
          shape: Of the whole array.
          dtype: Of its values.
          sharding: How it lies on the mesh.
          values: Builds the whole array on the host.
        """
        return jax.make_array_from_callback(shape, sharding, values().__getitem__)

    def run(self, program: "MeshProgram", layout: "Layout", arguments: "Arguments") -> Any:
        """Calls a program, and returns its result.

        Args:
          program: Which.
          layout: How trees and arms are spread over the devices.
          arguments: Its own.
        """
        return program.jitted(layout, *arguments)

    def fetch(self, values: Any) -> Any:
        """A pytree of device arrays, the `values`, as NumPy arrays that are whole on every host."""
        if jax.process_count() == 1:
            return jax.device_get(values)
        return jax.tree.map(np.asarray, multihost_utils.process_allgather(values, tiled=True))


_DEVICES = Runtime()
_runtime = contextvars.ContextVar("runtime", default=_DEVICES)


@contextlib.contextmanager
def running_on(runtime: Runtime) -> Iterator[None]:
    """Within this context, and in this thread, the engine uses this `runtime`."""
    token = _runtime.set(runtime)
    try:
        yield
    finally:
        _runtime.reset(token)


@dataclasses.dataclass(frozen=True)
class Layout:
    """How trees and arms are spread over a mesh.

    Arrays have a first axis of trees. Those that may differ by arm have a second, of arms. A device
    that holds one arm's worth of an array uses it for all of its arms.

    Attributes:
      mesh: Over (arms, data, model).
      has_arms: If not, the devices along the arms axis take trees too.
    """

    mesh: Mesh
    has_arms: bool

    @property
    def arms(self) -> int:
        """Over how many devices one tree's arms are spread."""
        return self.mesh.shape[ARMS] if self.has_arms else 1

    @property
    def trees(self) -> int:
        """How many trees the mesh works on at once."""
        return self.mesh.shape[ARMS] * self.mesh.shape[DATA] // self.arms

    @property
    def by_tree(self) -> PartitionSpec:
        """The sharding of an array `[trees, ...]`."""
        return PartitionSpec(DATA if self.has_arms else (ARMS, DATA))

    @property
    def by_arm(self) -> PartitionSpec:
        """The sharding of an array `[trees, arms, ...]`."""
        return PartitionSpec(DATA, ARMS) if self.has_arms else self.by_tree

    def put(self, values: Any, axes: PartitionSpec) -> Any:
        """Shards a pytree of NumPy `values`, which every host holds whole, along `axes`."""
        sharding, runtime = NamedSharding(self.mesh, axes), _runtime.get()
        return jax.tree.map(lambda x: runtime.put(x.shape, x.dtype, sharding, lambda: x), values)

    def put_trees(self, by_tree: list[Any]) -> Any:
        """Stacks one pytree for each tree onto that tree's devices. Spare devices repeat the last.

        An array that is shorter than another tree's is padded with zeros.
        """
        sharding, runtime = NamedSharding(self.mesh, self.by_tree), _runtime.get()

        def put(*arrays: np.ndarray) -> Any:
            shape, dtype = (len(arrays), *max(a.shape for a in arrays)), arrays[0].dtype
            return runtime.put(shape, dtype, sharding, lambda: _stacked(arrays, shape))

        return jax.tree.map(put, *by_tree, *by_tree[-1:] * (self.trees - len(by_tree)))


def fetch(values: Any) -> Any:
    """A pytree of device arrays as NumPy arrays, whole on every host."""
    return _runtime.get().fetch(values)


def device_memory() -> int:
    """The bytes of one of the devices that the engine is using."""
    return _runtime.get().memory()


def take(buffer: Shaped[Array, "C ..."], index: Int[Array, "..."]) -> Shaped[Array, "..."]:
    """`buffer[index]`, with zeros where the index is padding, beyond the buffer's end."""
    return buffer.at[index].get(mode="fill", fill_value=0)


def over_arms(function: Callable[..., Any], *by_arm: Any) -> Any:
    """`jax.vmap(function)(*by_arm)`, except that an argument may have one arm for all.

    What depends only on such arguments is computed once.
    """
    is_shared = [all(len(x) == 1 for x in jax.tree.leaves(argument)) for argument in by_arm]
    pairs = zip(by_arm, is_shared, strict=True)
    arguments = [_drop_axis(argument) if shared else argument for argument, shared in pairs]
    if all(is_shared):
        return _add_axis(function(*arguments))
    return jax.vmap(function, [None if shared else 0 for shared in is_shared])(*arguments)


class Arguments(NamedTuple):
    """The arguments of one call of a `MeshProgram`, by name, grouped as `mesh_program` describes.

    Attributes:
      static: Pairs of a name and a value.
      weights: Those that all trees share.
      by_arm: Those that have an axis of arms, and are not donated.
      donated: Those whose buffers the result may reuse.
      by_tree: The rest.
    """

    static: tuple[tuple[str, Any], ...]
    weights: dict[str, Any]
    by_arm: dict[str, Any]
    donated: dict[str, Any]
    by_tree: dict[str, Any]


class MeshProgram:
    """A function of one tree under `jit` and `shard_map`. Make one with `mesh_program`.

    It is called with a `Layout` and then the function's own arguments, whose arrays have one more
    axis in front, of trees. So do its results, which are all by arm.

    Attributes:
      name: The function's module and name, such as "head.embed".
      jitted: Takes a `Layout` and then the fields of `Arguments`.
    """

    def __init__(
        self, function: Callable[..., Any], by_arm: str, static: str, donated: str
    ) -> None:
        self._function, self._signature = function, inspect.signature(function)
        self._groups = [static.split(), ["params"], by_arm.split(), donated.split()]
        self.name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        self.jitted = jax.jit(self._on_mesh, static_argnums=(0, 1), donate_argnums=4)

    def __call__(self, layout: Layout, *args: Any, **kwargs: Any) -> Any:
        return _runtime.get().run(self, layout, self._grouped(args, kwargs))

    def _grouped(self, args: tuple, kwargs: dict[str, Any]) -> Arguments:
        rest = self._signature.bind(*args, **kwargs).arguments
        static, *others = ({n: rest.pop(n) for n in names if n in rest} for names in self._groups)
        return Arguments._make([tuple(static.items()), *others, rest])

    def _on_mesh(self, layout: Layout, static: tuple, *groups: dict) -> Any:
        def on_one_device(weights: dict, *sharded: dict) -> Any:
            local = {name: _drop_axis(value) for group in sharded for name, value in group.items()}
            with jax.named_scope(self._function.__name__):
                return _add_axis(self._function(**dict(static), **weights, **local))

        return jax.shard_map(
            on_one_device,
            mesh=layout.mesh,
            in_specs=(PartitionSpec(), layout.by_arm, layout.by_arm, layout.by_tree),
            out_specs=layout.by_arm,
            axis_names={ARMS, DATA} if layout.mesh.shape[MODEL] > 1 else {ARMS, DATA, MODEL},
            check_vma=False,
        )(*groups)


def mesh_program(
    by_arm: str = "", static: str = "spec", donated: str = ""
) -> Callable[..., MeshProgram]:
    """A decorator that makes a `MeshProgram`.

    Each option lists names of the function's arguments, between spaces. An argument called `params`
    holds weights, which all trees share. Any other that is not listed is by tree.

    Args:
      by_arm: Those that have an axis of arms.
      static: Those that are static under `jit`.
      donated: Those that have an axis of arms, and whose buffers the result may reuse.
    """
    return functools.partial(MeshProgram, by_arm=by_arm, static=static, donated=donated)


def _stacked(arrays: tuple[np.ndarray, ...], shape: tuple[int, ...]) -> np.ndarray:
    whole = np.zeros(shape, arrays[0].dtype)
    for i, array in enumerate(arrays):
        corner: Any = (i, *map(slice, array.shape))
        whole[corner] = array
    return whole


def _drop_axis(values: Any) -> Any:
    return jax.tree.map(lambda x: x[0], values)


def _add_axis(values: Any) -> Any:
    return jax.tree.map(lambda x: x[None], values)
