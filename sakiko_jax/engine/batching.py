"""How work is cut up. None of it changes a result beyond rounding."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from sakiko_jax.errors import InputError
from sakiko_jax.models.mesh import MODEL, device_memory, weight_bytes
from sakiko_jax.models.spec import Spec

_CPU_WORKING_BYTES = 2**30
_MOST_BLOCKS = 256  # Each lists its ancestors, so a long tree needs bigger ones.
_FULL_BLOCKS = 4
_SLOTS = (1, 2, 4, 8, 16, 32, 64)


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
    return 1 << (max(1, least) - 1).bit_length()


class Sizes:
    """A `Batching` with its zeros filled in, for one model on one mesh.

    `memory` is one device's bytes, for a mesh whose devices are not there to be asked.

    Attributes:
      largest_block: Tokens that go through a matmul together, with one arm.
      by_head: Whether a loop over heads beats a batched matmul, as on a CPU in bfloat16.
      ancestor_chunk: How many of its ancestors a block reads at a time.
      tree: How many nodes a tree should have.
    """

    def __init__(
        self, batching: Batching, spec: Spec, dtype: np.dtype, mesh: Mesh, memory: int = 0
    ) -> None:
        device, self._batching, self._spec = mesh.devices.flat[0], batching, spec
        self._on_cpu, self._dtype = device.platform == "cpu", dtype
        self.largest_block = batching.block or (256 if self._on_cpu else 512)
        self.by_head = self._on_cpu and dtype == jnp.bfloat16 and mesh.shape[MODEL] == 1
        cpu_chunk = 256 if self.by_head else 128
        self.ancestor_chunk = batching.block or (cpu_chunk if self._on_cpu else 512)
        self.tree = batching.tree or (8192 if self._on_cpu else 16384)
        self._working_bytes = _CPU_WORKING_BYTES
        if not self._on_cpu:
            weights = weight_bytes(spec, dtype, mesh.shape[MODEL])
            self._working_bytes = ((memory or device_memory()) - weights) // 2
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

    def bytes_per_arm(self, capacity: int, cached: int = 0) -> int:
        """About how much memory one arm needs for a tree of this `capacity`.

        `cached` counts the tokens whose states it holds for decoding, summed over layers.
        """
        streams = 3 * capacity * self._spec.stream_width
        states = (capacity + cached) * self._spec.blocks[0].mixer.state_width
        scratch = self.block(capacity, 4) * self._scratch_width(self.ancestor_chunk)
        return 4 * (streams + states + scratch)

    def arms(self, capacity: int, cached: int = 0) -> int:
        """How many arms a device runs together. The arguments are those of `bytes_per_arm`."""
        # A CPU's matmuls are at full speed with four arms, and more only spill its caches.
        most = 4 if self._on_cpu and not cached else 64
        fitting = self._working_bytes // self.bytes_per_arm(capacity, cached)
        return self._batching.arms or max(1, min(most, fitting))

    def suffix_tokens(self, states: int) -> int:
        """How many suffix tokens run together, over all arms, if each reads so many `states`."""
        fitting = self._working_bytes // (4 * self._scratch_width(states))
        return max(1, min(4 * self.largest_block, fitting))

    def slots(self, reply_tokens: int) -> int:
        """How many replies are decoded at once, if each caches `reply_tokens` in every layer."""
        per_slot = 4 * reply_tokens * sum(block.mixer.state_width for block in self._spec.blocks)
        return max(n for n in _SLOTS if n == 1 or n * per_slot <= self._working_bytes)

    def _scratch_width(self, states: int) -> int:
        """How many numbers a token holds, in the head or in a layer like the first."""
        first = self._spec.blocks[0]
        return max(2 * self._spec.vocab, first.mixer.scratch_width(states) + 3 * first.mlp_width)


def padded_slots(slots: int) -> int:
    """A size of batch that holds this many `slots`: one of few, so that little is compiled."""
    return next(n for n in _SLOTS if n >= slots)
