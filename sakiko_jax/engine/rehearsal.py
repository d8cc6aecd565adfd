"""Takes the real engine through a pass with no weights and no devices, to find its peak memory.

Each array on a device is replaced by a `Placeholder`, which has a shape and no values. Each program
is compiled and not run, and whatever the host fetches is zero. The engine's Python is unchanged, so
a placeholder lives just as long as its array would, and a device's memory during a program is

    the placeholders that are alive + the program's outputs and temporary arrays.

This asks two things of the engine: it computes on device arrays only in a `MeshProgram`, and each
of its loops on the host ends even if all that it fetches is zero.
"""

import collections
import dataclasses
import math
import re
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypedDict

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from typing_extensions import override

from sakiko_jax.engine.programs import Arguments, Layout, MeshProgram, Runtime, running_on
from sakiko_jax.errors import InputError
from sakiko_jax.models.mesh import MODEL, weight_bytes, weight_layout
from sakiko_jax.models.model import Model
from sakiko_jax.models.spec import Spec

_COLLECTIVE = re.compile(
    r" (all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)(?:-start)?\("
)


class ProgramTooLargeError(InputError):
    """The compiler refused a program, which alone needs more memory than a device has.

    Attributes:
      program: Its name.
    """

    def __init__(self, program: str, reason: str) -> None:
        super().__init__(f"It does not fit: {reason}")
        self.program = program


class ProgramCost(TypedDict):
    """What one compiled program needs on a chip.

    Attributes:
      bytes: Of its temporary arrays and its output.
      collectives: How many it has of each kind, such as "all-reduce".
    """

    bytes: int
    collectives: dict[str, int]


class Compiled(NamedTuple):
    """A program, compiled for one set of shapes.

    Attributes:
      program: Which.
      static: Its static arguments, by name.
      outputs: Its result, with a sharded `ShapeDtypeStruct` at each leaf.
      cost: What it needs beyond its arguments.
    """

    program: MeshProgram
    static: dict[str, Any]
    outputs: Any
    cost: ProgramCost


class Usage(NamedTuple):
    """What a pass needs on one device.

    Attributes:
      peak_bytes: The most at any time, with the weights.
      peak_program: The name of the program that runs at that time.
      programs: All that the pass calls.
    """

    peak_bytes: int
    peak_program: str
    programs: list[Compiled]


class Placeholder:
    """Stands for an array on the devices.

    Attributes:
      struct: Its shape, dtype and sharding.
      shape: Of the whole array.
      ndim: How many axes it has.
      dtype: Of its values.
      release: Stops counting its bytes. It is called when the last reference to it goes.
    """

    def __init__(self, struct: jax.ShapeDtypeStruct, add_bytes: Callable[[int], None]) -> None:
        self.struct, self.dtype = struct, struct.dtype
        self.shape, self.ndim = struct.shape, struct.ndim
        size = math.prod(struct.sharding.shard_shape(self.shape)) * self.dtype.itemsize
        add_bytes(size)
        self.release = weakref.finalize(self, add_bytes, -size)


class Rehearsal(Runtime):
    """A runtime that compiles programs and counts bytes, and runs nothing.

    Args:
      spec: The model's architecture.
      dtype: Of its weights.
      mesh: From `make_mesh`. Its devices need not be attached.
      memory: One device's bytes, by which the engine sizes its batches.
    """

    def __init__(self, spec: Spec, dtype: np.dtype, mesh: Mesh, memory: int) -> None:
        self._model = _WeightlessModel(weight_layout(spec, dtype, mesh), spec, "", "", mesh)
        self._memory, self._weights = memory, weight_bytes(spec, dtype, mesh.shape[MODEL])
        self._compiled: dict[Any, Compiled] = {}
        self._called: dict[Any, Compiled] = {}
        self._live, self._peak = 0, (0, "")

    def measure(self, work: Callable[[Model], Any]) -> Usage:
        """Rehearses one pass. Programs that an earlier one compiled are not compiled again.

        Args:
          work: Calls the engine on the model that it is given, as in `lambda m: score(m, ...)`.

        Raises:
          ProgramTooLargeError: If the compiler refuses a program for its memory.
        """
        self._called, self._peak, left_over = {}, (0, ""), self._live
        with running_on(self):
            work(self._model)
        peak, program = self._peak
        return Usage(self._weights + peak - left_over, program, list(self._called.values()))

    @override
    def memory(self) -> int:
        return self._memory

    @override
    def put(
        self,
        shape: tuple[int, ...],
        dtype: np.dtype,
        sharding: NamedSharding,
        values: Callable[[], np.ndarray],
    ) -> Placeholder:
        stored = jax.dtypes.canonicalize_dtype(dtype)
        return Placeholder(jax.ShapeDtypeStruct(shape, stored, sharding=sharding), self._add_bytes)

    @override
    def run(self, program: MeshProgram, layout: Layout, arguments: Arguments) -> Any:
        leaves, structure = jax.tree.flatten(arguments[1:])
        structs = tuple(map(_struct, leaves))
        key = program, layout, arguments.static, structure, structs
        if (compiled := self._compiled.get(key)) is None:
            abstract = Arguments(arguments.static, *jax.tree.unflatten(structure, structs))
            compiled = self._compiled[key] = _compile(program, layout, abstract)
        self._called[id(compiled)] = compiled
        for donated in jax.tree.leaves(arguments.donated):
            donated.release()
        self._peak = max(self._peak, (self._live + compiled.cost["bytes"], program.name))
        return jax.tree.map(lambda struct: Placeholder(struct, self._add_bytes), compiled.outputs)

    @override
    def fetch(self, values: Any) -> Any:
        # One number, broadcast, since a pod's arrays may not fit on this host.
        return jax.tree.map(lambda x: np.broadcast_to(np.zeros((), x.dtype), x.shape), values)

    def _add_bytes(self, size: int) -> None:
        self._live += size


class _WeightlessModel(Model):
    """A model with a `ShapeDtypeStruct` for each weight, and no files."""

    @property
    @override
    def end_tokens(self) -> list[int]:
        return []  # So that every reply reaches its full length.

    @override
    def regrouped(self, arms: int) -> Model:
        devices = self.mesh.devices
        mesh = Mesh(devices.reshape(arms, -1, devices.shape[-1]), self.mesh.axis_names)
        params = weight_layout(self.spec, self.dtype, mesh)
        return dataclasses.replace(self, params=params, mesh=mesh)


def _struct(leaf: Any) -> jax.ShapeDtypeStruct:
    if isinstance(leaf, Placeholder):
        return leaf.struct
    if isinstance(leaf, jax.ShapeDtypeStruct):
        return leaf
    on_host = jax.typeof(leaf)
    return jax.ShapeDtypeStruct(on_host.shape, on_host.dtype, weak_type=on_host.weak_type)


def _compile(program: MeshProgram, layout: Layout, arguments: Arguments) -> Compiled:
    lowered = program.jitted.lower(layout, *arguments)
    try:
        compiled: Any = lowered.compile()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise ProgramTooLargeError(program.name, str(error).splitlines()[0]) from error
    outputs = jax.tree.map(
        lambda x, sharding: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
        lowered.out_info,
        compiled.output_shardings,
    )
    used = compiled.memory_analysis()
    cost: ProgramCost = {
        "bytes": used.temp_size_in_bytes + used.output_size_in_bytes,
        "collectives": dict(collections.Counter(_COLLECTIVE.findall(compiled.as_text()))),
    }
    return Compiled(program, dict(arguments.static), outputs, cost)
