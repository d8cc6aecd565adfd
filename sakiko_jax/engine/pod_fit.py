"""Compiles the engine's passes for a TPU pod that is not there, to see whether they fit."""

import os
import re
from collections.abc import Sequence
from typing import Any, TypedDict

import jax
import numpy as np
from jax.experimental import topologies

from sakiko_jax.engine import head, tree_layer
from sakiko_jax.engine.batching import Sizes
from sakiko_jax.engine.programs import Layout
from sakiko_jax.engine.rehearsal import ProgramCost, ProgramTooLargeError, Rehearsal, Usage
from sakiko_jax.engine.workload import SWEEP, Pass, Workload, passes
from sakiko_jax.errors import InputError
from sakiko_jax.models.mesh import ARMS, MODEL, make_mesh, weight_bytes
from sakiko_jax.models.spec import Spec

_CHIP_GIB = {"v4": 32, "v5e": 16, "v5p": 95, "v6e": 32}


class PodFit(TypedDict):
    """Whether a sweep fits on a pod. Bytes are one chip's.

    Attributes:
      mesh: Chips along each axis.
      arms_at_once: Over the whole mesh.
      tree_tokens: The capacity of a full tree.
      weight_bytes: Of the weights.
      peak_bytes: The most at any time, with the weights.
      chip_bytes: What a chip has.
      fits: Whether the peak is within that.
      programs: The head, and the first layer of each kind.
    """

    mesh: dict[str, int]
    arms_at_once: int
    tree_tokens: int
    weight_bytes: int
    peak_bytes: int
    chip_bytes: int
    fits: bool
    programs: dict[str, ProgramCost]


class PassFit(TypedDict):
    """Whether one of the engine's passes fits on a pod.

    Attributes:
      peak_bytes: One chip's most at any time, with the weights. None if the compiler refused a
        program for its memory.
      peak_program: The program that runs at the peak, or that was refused.
      fits: Whether the peak is within a chip's memory.
      advice: What to change, if it is not.
    """

    peak_bytes: int | None
    peak_program: str
    fits: bool
    advice: str | None


class EngineFit(PodFit):
    """Whether a sweep fits on a pod, and whether every other pass does.

    Attributes:
      passes: By name. "scoring" is the sweep, which the fields of `PodFit` describe.
      all_fit: Whether each of them fits.
    """

    passes: dict[str, PassFit]
    all_fit: bool


def pod_devices(topology: str) -> tuple[list[Any], int]:
    """Stand-ins for the chips of a `topology` such as "v5e:8x8", and each one's bytes.

    Nothing is contacted. It confines this process's JAX to the CPU.

    Raises:
      InputError: If the topology is malformed, or libtpu cannot describe it.
    """
    named = re.fullmatch(r"(\w+):(\d{1,3}(?:x\d{1,3}){1,2})", topology)
    if not named or named[1] not in _CHIP_GIB:
        raise InputError(f"A topology is like v5e:8x8, with one of {', '.join(_CHIP_GIB)}.")
    chips = int(np.prod([int(n) for n in named[2].split("x")]))
    # Without these, libtpu asks the cloud's metadata server what it runs on.
    os.environ.update(
        TPU_SKIP_MDS_QUERY="1",
        TPU_ACCELERATOR_TYPE=f"{named[1].replace('v5e', 'v5litepod')}-{chips}",
        TPU_WORKER_HOSTNAMES="localhost",
    )
    jax.config.update("jax_platforms", "cpu")
    try:
        return topologies.get_topology_desc(topology, "tpu").devices, _CHIP_GIB[named[1]] * 2**30
    except RuntimeError as error:
        raise InputError(
            f"{topology} cannot be described ({str(error).splitlines()[0]}). This needs libtpu: "
            "install the `tpu` extra."
        ) from error


def compile_passes(
    spec: Spec,
    dtype: np.dtype,
    devices: Sequence[Any],
    memory: int,
    workload: Workload,
    shape: Sequence[int] = (),
) -> EngineFit:
    """Rehearses scoring, capture, gradients, training and decoding, and finds each one's peak.

    Args:
      spec: The model's architecture. No weights are needed.
      dtype: Of its weights.
      devices: From `pod_devices`.
      memory: One chip's bytes.
      workload: The job's sizes.
      shape: Chips along (arms, data, model); empty to choose.

    Returns:
      What `compile_sweep` gives, and each pass's memory.

    Raises:
      InputError: If the mesh or the workload is malformed, or the weights or one of the sweep's
        programs alone do not fit.
    """
    pod = _Pod(spec, dtype, devices, memory, workload, shape)
    sweep = pod.sweep()
    by_name = {name: pod.fit_of(each) for name, each in pod.passes.items()}
    return {**sweep, "passes": by_name, "all_fit": all(p["fits"] for p in by_name.values())}


def compile_sweep(
    spec: Spec,
    dtype: np.dtype,
    devices: Sequence[Any],
    memory: int,
    arms: int,
    shape: Sequence[int] = (),
) -> PodFit:
    """Rehearses a sweep alone, over full trees.

    Args:
      spec: The model's architecture. No weights are needed.
      dtype: Of its weights.
      devices: From `pod_devices`.
      memory: One chip's bytes.
      arms: How many the sweep has.
      shape: Chips along (arms, data, model); empty to choose.

    Returns:
      The memory and the collectives.

    Raises:
      InputError: If the mesh is malformed, or the weights or one program alone do not fit.
    """
    return _Pod(spec, dtype, devices, memory, Workload.within(spec, arms), shape).sweep()


class _Pod:
    """A model and a job on a mesh. The arguments are those of `compile_passes`."""

    def __init__(
        self,
        spec: Spec,
        dtype: np.dtype,
        devices: Sequence[Any],
        memory: int,
        workload: Workload,
        shape: Sequence[int],
    ) -> None:
        workload.check(spec)
        mesh = make_mesh(spec, dtype, shape, devices, memory)
        sizes, along_arms = Sizes(workload.batching, spec, dtype, mesh, memory), mesh.shape[ARMS]
        self._spec, self._mesh, self._memory = spec, mesh, memory
        self._weights = weight_bytes(spec, dtype, mesh.shape[MODEL])
        self._capacity = sizes.capacity(max(sizes.tree, workload.prompt_tokens))
        on_chip = min(sizes.arms(self._capacity), -(-workload.arms // along_arms))
        self._arms_at_once = on_chip * along_arms
        self._rehearsal = Rehearsal(spec, dtype, mesh, memory)
        trees = Layout(mesh, has_arms=False).trees
        self.passes = passes(workload, spec, trees, sizes.tree, self._arms_at_once)

    def sweep(self) -> PodFit:
        usage = self._rehearsal.measure(self.passes[SWEEP].run)
        return {
            "mesh": dict(self._mesh.shape),
            "arms_at_once": self._arms_at_once,
            "tree_tokens": self._capacity,
            "weight_bytes": self._weights,
            "peak_bytes": usage.peak_bytes,
            "chip_bytes": self._memory,
            "fits": usage.peak_bytes <= self._memory,
            "programs": self._layers_and_head(usage),
        }

    def fit_of(self, each: Pass) -> PassFit:
        peak: int | None
        try:
            peak, program, _ = self._rehearsal.measure(each.run)
        except ProgramTooLargeError as error:
            peak, program = None, error.program
        fits = peak is not None and peak <= self._memory
        advice = None if fits else f"{each.advice}. A longer model axis also leaves more room."
        return {"peak_bytes": peak, "peak_program": program, "fits": fits, "advice": advice}

    def _layers_and_head(self, usage: Usage) -> dict[str, ProgramCost]:
        """The costliest form in which the head, and each kind of layer, was compiled."""
        layers, heads = {}, {}
        for compiled in sorted(usage.programs, key=lambda each: each.cost["bytes"]):
            if compiled.program is tree_layer.forward:
                layers[self._spec.blocks.index(compiled.static["spec"])] = compiled.cost
            elif compiled.program is head.log_probabilities:
                heads["head"] = compiled.cost
        return {f"layer {i}": layers[i] for i in sorted(layers)} | heads
