"""Compiles a sweep for a TPU pod that is not there, to see its memory and collectives."""

import collections
import os
import re
from collections.abc import Sequence
from typing import Any, TypedDict

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import NamedSharding, PartitionSpec

from sakiko_jax.engine import head, tree_layer
from sakiko_jax.engine.batching import Batching, Sizes
from sakiko_jax.engine.packing import Blocked, NodeBlocks, Targets
from sakiko_jax.engine.programs import Layout
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import Edit
from sakiko_jax.models.mesh import MODEL, make_mesh, weight_bytes, weight_layout
from sakiko_jax.models.mixers.contexts import Nodes
from sakiko_jax.models.spec import Spec

_CHIP_GIB = {"v4": 32, "v5e": 16, "v5p": 95, "v6e": 32}
_COLLECTIVE = re.compile(
    r" (all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)(?:-start)?\("
)


class ProgramCost(TypedDict):
    """What one compiled program needs on a chip.

    Attributes:
      bytes: Of its temporary arrays and its output.
      collectives: How many it has of each kind, such as "all-reduce".
    """

    bytes: int
    collectives: dict[str, int]


class PodFit(TypedDict):
    """Whether a sweep fits on a pod. Bytes are one chip's.

    Attributes:
      mesh: Chips along each axis.
      arms_at_once: Over the whole mesh.
      tree_tokens: The capacity of a full tree.
      weight_bytes: Of the weights.
      peak_bytes: Of the weights, the streams and the largest program.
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


def compile_sweep(
    spec: Spec,
    dtype: np.dtype,
    devices: Sequence[Any],
    memory: int,
    arms: int,
    shape: Sequence[int] = (),
) -> PodFit:
    """Compiles each kind of layer and the head, for a full tree and a chunk of arms.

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
    mesh = make_mesh(spec, dtype, shape, devices, memory)
    layout, sizes = Layout(mesh, has_arms=True), Sizes(Batching(), spec, dtype, mesh, memory)
    capacity, params = sizes.capacity(sizes.tree), weight_layout(spec, dtype, mesh)
    chunk = min(sizes.arms(capacity), -(-arms // layout.arms))
    size = sizes.block(capacity, chunk)

    def abstract(axes: PartitionSpec, kind: type, *dims: int) -> Any:
        return jax.ShapeDtypeStruct((layout.trees, *dims), kind, sharding=NamedSharding(mesh, axes))

    def ids(*dims: int, kind: type = np.int32) -> Any:
        return abstract(layout.by_tree, kind, *dims)

    def per_arm(*dims: int) -> Any:
        return abstract(layout.by_arm, np.float32, chunk * layout.arms, *dims)

    blocked, stream = (
        Blocked(ids(capacity // size, size), ids()),
        per_arm(capacity, spec.stream_width),
    )
    ancestors = ids(capacity // size, capacity // sizes.ancestor_chunk, sizes.ancestor_chunk)
    blocks, flags = NodeBlocks(*blocked, ancestors, ids(capacity // size)), ids(capacity, kind=bool)
    nodes = Nodes(ids(capacity), ids(capacity), ids(capacity), flags)
    work = tree_layer.Work(nodes, blocks, blocks)
    edited = (Edit("add", "mlp_out", 0, per_arm(spec.width), per_arm()),), (flags,)
    settings = tree_layer.Settings(sizes.state_dtype)
    programs = {
        f"layer {i}": tree_layer.forward.lower(
            layout, spec.blocks[i], params["blocks"][i], stream, work, *edited, settings
        )
        for i in sorted({spec.blocks.index(block) for block in spec.blocks})
    }
    programs["head"] = head.log_probabilities.lower(
        layout, spec, params["ends"], stream, blocked, Targets(blocked, blocked)
    )
    compiled = {name: _compiled(program) for name, program in programs.items()}
    weights = weight_bytes(spec, dtype, mesh.shape[MODEL])
    # Beside a program's own memory: its input, and the unedited stream that all arms leave from.
    streams = 4 * (chunk + 1) * capacity * spec.stream_width
    peak = weights + streams + max(program["bytes"] for program in compiled.values())
    return {
        "mesh": dict(mesh.shape),
        "arms_at_once": chunk * layout.arms,
        "tree_tokens": capacity,
        "weight_bytes": weights,
        "peak_bytes": peak,
        "chip_bytes": memory,
        "fits": peak <= memory,
        "programs": compiled,
    }


def _compiled(program: jax.stages.Lowered) -> ProgramCost:
    try:
        compiled: Any = program.compile()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise InputError(f"It does not fit: {str(error).splitlines()[0]}") from error
    used = compiled.memory_analysis()
    return {
        "bytes": used.temp_size_in_bytes + used.output_size_in_bytes,
        "collectives": dict(collections.Counter(_COLLECTIVE.findall(compiled.as_text()))),
    }
