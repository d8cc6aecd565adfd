"""Runs a function of one tree on every device of the mesh.

Each device gets a tree and some arms of its own, and loops as long as its tree needs. Only the
model axis is left to the compiler, so nothing crosses between trees or arms.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sakiko_jax.models.mesh import ARMS, DATA, MODEL


@dataclasses.dataclass(frozen=True)
class Layout:
    """Arrays have a first axis of trees. Those that may differ by arm have a second, of arms.

    A device that holds one arm's worth of an array uses it for all of its arms.
    """

    mesh: Mesh
    has_arms: bool  # If not, the devices along the arms axis take trees too.

    @property
    def arms(self) -> int:
        return self.mesh.shape[ARMS] if self.has_arms else 1

    @property
    def trees(self) -> int:
        return self.mesh.shape[ARMS] * self.mesh.shape[DATA] // self.arms

    @property
    def by_tree(self) -> PartitionSpec:
        return PartitionSpec(DATA if self.has_arms else (ARMS, DATA))

    @property
    def by_arm(self) -> PartitionSpec:
        return PartitionSpec(DATA, ARMS) if self.has_arms else self.by_tree

    def place(self, values: Any, axes: PartitionSpec) -> Any:
        """From arrays that every host holds whole."""
        sharding = NamedSharding(self.mesh, axes)
        return jax.tree.map(
            lambda x: jax.make_array_from_callback(x.shape, sharding, x.__getitem__), values
        )

    def stacked(self, by_tree: list[Any]) -> Any:
        """One value for each tree, on that tree's devices. Spare devices repeat the last."""

        def stack(*arrays: np.ndarray) -> np.ndarray:
            whole = np.zeros((len(arrays), *max(a.shape for a in arrays)), arrays[0].dtype)
            for i, array in enumerate(arrays):
                corner: Any = (i, *map(slice, array.shape))
                whole[corner] = array
            return whole

        repeated = by_tree + by_tree[-1:] * (self.trees - len(by_tree))
        return self.place(jax.tree.map(stack, *repeated), self.by_tree)


def fetch(values: Any) -> Any:
    """To NumPy, whole on every host."""
    if jax.process_count() == 1:
        return jax.device_get(values)
    return jax.tree.map(np.asarray, multihost_utils.process_allgather(values, tiled=True))


def over_arms(function: Callable[..., Any], *by_arm: Any) -> Any:
    """`vmap`, except that what depends only on arguments of one arm is computed once."""
    single = [all(len(x) == 1 for x in jax.tree.leaves(argument)) for argument in by_arm]
    arguments = [_first(a) if one else a for a, one in zip(by_arm, single, strict=True)]
    if all(single):
        return _as_only(function(*arguments))
    return jax.vmap(function, [None if one else 0 for one in single])(*arguments)


class Kernel:
    """A compiled function that takes a `Layout` and then its own arguments. Results are by arm."""

    _WHOLE = ("params",)  # The same on every device, but for the model axis.

    def __init__(
        self, function: Callable[..., Any], by_arm: str, static: str, donated: str
    ) -> None:
        self._function, self._signature = function, inspect.signature(function)
        self._groups = [static.split(), self._WHOLE, by_arm.split(), donated.split()]
        self._program = jax.jit(self._spread, static_argnums=(0, 1), donate_argnums=4)

    def __call__(self, layout: Layout, *args: Any, **kwargs: Any) -> Any:
        return self._program(layout, *self._sorted(args, kwargs))

    def lower(self, layout: Layout, *args: Any, **kwargs: Any) -> jax.stages.Lowered:
        return self._program.lower(layout, *self._sorted(args, kwargs))

    def _sorted(self, args: tuple, kwargs: dict[str, Any]) -> tuple:
        given = self._signature.bind(*args, **kwargs).arguments
        static, *others = ({n: given.pop(n) for n in names if n in given} for names in self._groups)
        return tuple(static.items()), *others, given

    def _spread(self, layout: Layout, static: tuple, *groups: dict) -> Any:
        def on_one_device(whole: dict, *own: dict) -> Any:
            local = {name: _first(value) for group in own for name, value in group.items()}
            with jax.named_scope(self._function.__name__):
                return _as_only(self._function(**dict(static), **whole, **local))

        return jax.shard_map(
            on_one_device,
            mesh=layout.mesh,
            in_specs=(PartitionSpec(), layout.by_arm, layout.by_arm, layout.by_tree),
            out_specs=layout.by_arm,
            axis_names={ARMS, DATA} if layout.mesh.shape[MODEL] > 1 else {ARMS, DATA, MODEL},
            check_vma=False,
        )(*groups)


def kernel(by_arm: str = "", static: str = "spec", donated: str = "") -> Callable[..., Kernel]:
    """Each names some arguments; donated ones are by arm. The others are by tree."""
    return functools.partial(Kernel, by_arm=by_arm, static=static, donated=donated)


def _first(values: Any) -> Any:
    return jax.tree.map(lambda x: x[0], values)


def _as_only(values: Any) -> Any:
    return jax.tree.map(lambda x: x[None], values)
