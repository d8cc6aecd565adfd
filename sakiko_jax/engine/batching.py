"""How work is cut up. None of it changes a result beyond rounding."""

import dataclasses
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from sakiko_jax.engine.programs import device_memory
from sakiko_jax.errors import InputError, expect
from sakiko_jax.models.mesh import MODEL, weight_bytes
from sakiko_jax.models.mixers.interface import CHUNK_TOKENS, Recurrence
from sakiko_jax.models.spec import BlockSpec, Spec

_CPU_WORKING_BYTES = 2**30
_CPU_MEMORY_BYTES = 2**31  # For the memories of a tree's rows, in a recurrent model.
_MOST_BLOCKS = 256  # Each lists its ancestors, so a long tree needs bigger ones.
_FULL_BLOCKS = 4
_FEW_LANES = 4  # With no more than this, a CPU only waits for the weights.
_PREFILL_TREE = 15360  # Under a power of two, since a dialogue may run past it.
MOST_SLOTS = 256
"""No device decodes more replies at once for one arm."""
BLOCK_LANES = 16
"""So many neighbouring lanes of a decoding step read their prompts together."""


@dataclasses.dataclass(frozen=True)
class Batching:
    """Sizes that trade memory for speed, on each device. None changes a result beyond rounding.

    Zero picks a value for the device. If memory runs out, lower `arms` or `tree`.

    Attributes:
      block: Tokens that go through a matmul together, per arm.
      tree: Tokens in one prefix tree. Rows in different trees share nothing.
      arms: Arms of an edit that are vmapped together.
      fused: Use cuDNN's fused attention, on the GPUs and layers that can.

    Raises:
      InputError: If a size is negative.

    Examples:
      >>> Batching(arms=8)
      Batching(block=0, tree=0, arms=8, fused=False)
    """

    block: int = 0
    tree: int = 0
    arms: int = 0
    fused: bool = False

    def __post_init__(self) -> None:
        if min(self.block, self.tree, self.arms) < 0:
            raise InputError(f"Batch sizes cannot be negative: {self}.")


def power_of_two(least: int) -> int:
    """The smallest power of two that is `least` or more."""
    return 1 << (max(1, int(least)) - 1).bit_length()


def kept_width(blocks: Iterable[BlockSpec], tokens: int, rows: int) -> int:
    """How many numbers some layers keep for later tokens to read.

    Args:
      blocks: The layers.
      tokens: How many there are. Attention keeps each one's state.
      rows: How many sequences they form. A recurrence keeps one memory for each.
    """
    return sum(
        rows * mixer.memory_width if isinstance(mixer, Recurrence) else tokens * mixer.state_width
        for mixer in (block.mixer for block in blocks)
    )


def _power_of_two_within(most: int) -> int:
    return 1 << (max(1, int(most)).bit_length() - 1)


def is_cpu(device: jax.Device) -> bool:
    """Whether to use a CPU's sizes and routes for this `device`, and not an accelerator's."""
    return device.platform == "cpu"


class Sizes:
    """A `Batching` with its zeros filled in, for one model on one mesh.

    `memory` is one device's bytes, for a mesh whose devices are not there to be asked.
    `keeps_states` is whether the trees' states will outlast their pass.

    Attributes:
      largest_block: Tokens that go through a matmul together, with one arm.
      by_head: Whether a loop over heads beats a batched matmul, as on a CPU in bfloat16.
      ancestor_chunk: How many of its ancestors a block reads at a time.
      scan_chunk: How many nodes a recurrence takes at a time.
      tree: How many nodes a tree should have.
      tree_rows: The most rows in a tree, if each has memories to keep.
      without_loops: Whether decoding should mask the whole tree, as on an accelerator.
      least_slots: Dropping slots below this saves less than compiling for them costs.
    """

    def __init__(
        self,
        batching: Batching,
        spec: Spec,
        dtype: np.dtype,
        mesh: Mesh,
        memory: int = 0,
        keeps_states: bool = False,
    ) -> None:
        expect(isinstance(batching, Batching), "batching such as sj.Batching(arms=8)", batching)
        device, self._batching, self._spec = mesh.devices.flat[0], batching, spec
        self._on_cpu, self._dtype = is_cpu(device), dtype
        self.largest_block = batching.block or (256 if self._on_cpu else 512)
        self.by_head = self._on_cpu and dtype == jnp.bfloat16 and mesh.shape[MODEL] == 1
        cpu_chunk = 256 if self.by_head else 128
        self.ancestor_chunk = batching.block or (cpu_chunk if self._on_cpu else 512)
        self.scan_chunk = min(CHUNK_TOKENS, self.largest_block)
        self.tree = batching.tree or (8192 if self._on_cpu else 16384)
        self.without_loops = not self._on_cpu
        self.least_slots = 16 if self._on_cpu else 64
        self._working_bytes = _CPU_WORKING_BYTES
        if not self._on_cpu:
            weights = weight_bytes(spec, dtype, mesh.shape[MODEL])
            self._working_bytes = ((memory or device_memory()) - weights) // 2
        self.tree_rows = None
        if keeps_states and (per_row := kept_width(spec.blocks, tokens=0, rows=1)):
            room = _CPU_MEMORY_BYTES if self._on_cpu else self._working_bytes // 4
            self.tree_rows = _power_of_two_within(room // (4 * per_row))
        self._has_cudnn = (
            batching.fused
            and device.platform == "gpu"
            and "NVIDIA" in device.device_kind
            and float(device.compute_capability) >= 8
            and dtype != np.float32
            and mesh.shape[MODEL] == 1
        )

    @property
    def state_dtype(self) -> np.dtype:
        """The dtype in which mixers' states are stored."""
        # To touch a few rows of a 16-bit buffer, a CPU widens all of it.
        return np.dtype(np.float32) if self._on_cpu else self._dtype

    @property
    def cudnn(self) -> bool:
        """Whether a mixer may use cuDNN's fused kernels."""
        return self._has_cudnn and self.largest_block % 2 == 0

    def capacity(self, nodes: int) -> int:
        """The padded size of a tree of `nodes`: one of few, so that little is compiled."""
        return self.largest_block * power_of_two(max(8, -(-nodes // self.largest_block)))

    def prefill_tree(self, nodes: int, longest: int) -> int:
        """The size of a tree whose states are kept for one arm's replies.

        Each tree ends with steps that few replies fill, so they are large. They are equal, so that
        they have one capacity.

        Args:
          nodes: In all the prompts, with shared prefixes counted once.
          longest: A prompt's length, which each tree may have to repeat.
        """
        trees = -(-nodes // _PREFILL_TREE)
        return self._batching.tree or min(_PREFILL_TREE, nodes // trees + 2 * longest)

    def block(self, capacity: int, arms: int = 1) -> int:
        """The nodes in a block, for a tree of this `capacity` under this many `arms` a device."""
        size = self.largest_block
        if self._on_cpu and not self._batching.block:
            # Arms fill a CPU's matmuls, so blocks can be smaller, and waste less on padding.
            size //= min(4, power_of_two(arms))
        return max(size, capacity // _MOST_BLOCKS)

    def arms_in_turn(self, nodes: int) -> bool:
        """Whether arms should follow one another over a tree of this many `nodes`.

        A CPU's attention is slow under `vmap`, which pays there only when a tree is too small to
        fill large blocks.
        """
        return self._on_cpu and nodes > _FULL_BLOCKS * self.largest_block

    def bytes_per_arm(self, capacity: int, cached: int = 0, slots: int = 0) -> int:
        """About how much memory one arm needs.

        Args:
          capacity: Of its tree.
          cached: For decoding, how many numbers an arm keeps: see `kept_width`.
          slots: For decoding, how many replies an arm writes at once.
        """
        streams = 3 * capacity * self._spec.stream_width
        states = cached + max(_pass_width(block, capacity) for block in set(self._spec.blocks))
        block, chunk = self.block(capacity, 4), self.ancestor_chunk
        scratch = block * self._scratch_width(chunk)
        if slots:  # Only the steps make logits.
            step = slots * self._scratch_width(capacity if self.without_loops else chunk)
            scratch = max(step, block * self._layer_scratch_width(chunk))
        return 4 * (streams + states + scratch)

    def arms(self, capacity: int, cached: int = 0, slots: int = 0) -> int:
        """How many arms a device runs together.

        Args:
          capacity: Of its tree.
          cached: For decoding, how many numbers an arm keeps: see `kept_width`.
          slots: For decoding, how many replies an arm writes at once.
        """
        # A CPU's matmuls are at full speed with four arms, and more only spill its caches.
        most = 4 if self._on_cpu and not slots else 64
        fitting = self._working_bytes // self.bytes_per_arm(capacity, cached, slots)
        return self._batching.arms or max(1, min(most, fitting))

    def holds_states(self, size: int) -> bool:
        """Whether a device has room to keep states of this `size` in bytes."""
        return self._on_cpu or size <= self._working_bytes // 2

    def suffix_tokens(self, states: int) -> int:
        """How many suffix tokens run together, over all arms, if each reads so many `states`."""
        fitting = self._working_bytes // (4 * self._scratch_width(states))
        return max(1, min(4 * self.largest_block, fitting))

    def slots(self, reply_tokens: int, capacity: int) -> int:
        """How many replies of `reply_tokens` are decoded at once, after a tree of this `capacity`.

        It is a power of two, so that little is compiled.
        """
        per_slot = kept_width(self._spec.blocks, reply_tokens, rows=1)
        if self.without_loops:
            per_slot += self._scratch_width(capacity)
        fitting = _power_of_two_within(self._working_bytes // (4 * per_slot))
        return min(64 if self._on_cpu else MOST_SLOTS, fitting)

    def lanes(self, needed: int, slots: int) -> int:
        """The padded number of lanes, when a step has `needed` tokens to compute in its `slots`.

        It is one of few, so that little is compiled. On an accelerator, spare lanes cost less
        than another program.
        """
        if not self._on_cpu:
            needed = slots
        elif max(needed, slots // 4) <= _FEW_LANES:
            return min(slots, _FEW_LANES)
        needed = max(needed, min(slots, BLOCK_LANES), slots // 4)
        step = min(needed, max(BLOCK_LANES, power_of_two(needed) // 8))
        return step * -(-needed // step)

    def _scratch_width(self, states: int) -> int:
        """How many numbers a token holds, in the head or in a layer."""
        return max(2 * self._spec.vocab, self._layer_scratch_width(states))

    def _layer_scratch_width(self, states: int) -> int:
        return max(b.mixer.scratch_width(states) + 3 * b.mlp_width for b in self._spec.blocks)


def _pass_width(block: BlockSpec, capacity: int) -> int:
    """How many numbers one layer holds for a tree while it runs."""
    if isinstance(mixer := block.mixer, Recurrence):
        waiting = capacity.bit_length() * mixer.memory_width
        return capacity * (mixer.state_width + mixer.output_width) + waiting
    return capacity * mixer.state_width
