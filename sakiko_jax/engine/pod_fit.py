"""Compiles a sweep for a TPU pod that is not there, to see its memory and collectives."""

import collections
import os
import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import NamedSharding, PartitionSpec

from sakiko_jax.engine import attention, head, layer
from sakiko_jax.engine.batching import Batching, Sizes
from sakiko_jax.engine.packing import Blocks, Listed, Nodes, Targets
from sakiko_jax.engine.programs import Layout
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import Edit
from sakiko_jax.models.mesh import MODEL, make_mesh, weight_bytes, weight_layout
from sakiko_jax.models.spec import Spec

_CHIP_GIB = {"v4": 32, "v5e": 16, "v5p": 95, "v6e": 32}
_COLLECTIVE = re.compile(
    r" (all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)(?:-start)?\("
)


def pod_devices(topology: str) -> tuple[list[Any], int]:
    """Stand-ins for the chips of, say, "v5e:8x8", and each one's memory. Nothing is contacted."""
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
) -> dict[str, Any]:
    """Each kind of layer and the head, on a full tree and a chunk of arms. Bytes are a chip's."""
    mesh = make_mesh(spec, dtype, shape, devices, memory)
    layout, sizes = Layout(mesh, has_arms=True), Sizes(Batching(), spec, dtype, mesh, memory)
    capacity, params = sizes.capacity(sizes.tree), weight_layout(spec, dtype, mesh)
    chunk = min(sizes.arms(capacity), -(-arms // layout.arms))
    size = sizes.block(capacity, chunk)

    def placed(axes: PartitionSpec, kind: type, *dims: int) -> Any:
        return jax.ShapeDtypeStruct((layout.trees, *dims), kind, sharding=NamedSharding(mesh, axes))

    def ids(*dims: int, kind: type = np.int32) -> Any:
        return placed(layout.by_tree, kind, *dims)

    def per_arm(*dims: int) -> Any:
        return placed(layout.by_arm, np.float32, chunk * layout.arms, *dims)

    listed, h = Listed(ids(capacity // size, size), ids()), per_arm(capacity, spec.stream_width)
    keys = ids(capacity // size, capacity // sizes.key_chunk, sizes.key_chunk)
    blocks, flags = Blocks(*listed, keys, ids(capacity // size)), ids(capacity, kind=bool)
    work = layer.Work(Nodes(ids(capacity), ids(capacity), ids(capacity), flags), blocks, blocks)
    edited = (Edit("add", "mlp_out", 0, per_arm(spec.width), per_arm()),), (flags,)
    options = (), False, sizes.keys_dtype, attention.attend, False
    programs = {
        f"layer {i}": layer.forward.lower(
            layout, spec.blocks[i], params["blocks"][i], h, work, *edited, *options
        )
        for i in sorted({spec.blocks.index(block) for block in spec.blocks})
    }
    programs["head"] = head.log_probabilities.lower(
        layout, spec, params["ends"], h, listed, Targets(listed, listed)
    )
    compiled = {name: _compiled(program) for name, program in programs.items()}
    weights = weight_bytes(spec, dtype, mesh.shape[MODEL])
    # Beside a program's own memory: its input, and the unedited stream that all arms leave from.
    streams = 4 * (chunk + 1) * capacity * spec.stream_width
    peak = weights + streams + max(found["bytes"] for found in compiled.values())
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


def _compiled(program: jax.stages.Lowered) -> dict[str, Any]:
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
