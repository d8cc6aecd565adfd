"""How work is cut up. None of it changes a result beyond rounding."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from sakiko_jax.errors import InputError
from sakiko_jax.models.mesh import MODEL, device_memory, weight_bytes
from sakiko_jax.models.spec import BlockSpec, Spec

_CPU_WORKING_BYTES = 2**30
_MOST_BLOCKS = 256  # Each lists the keys that it sees, so a long tree needs bigger ones.
_FULL_BLOCKS = 4
_ROWS = (1, 2, 4, 8, 16, 32, 64)


@dataclasses.dataclass(frozen=True)
class Batching:
    """Sizes that trade memory for speed, on each device. Zero picks a value for the device.

    Attributes:
      block: Tokens that go through a matmul together, per arm.
      tree: Tokens in one prefix tree. Rows in different trees share nothing.
      arms: Arms vmapped together.
      fused: Use cuDNN's fused attention, on the GPUs and layers that can.
    """

    block: int = 0
    tree: int = 0
    arms: int = 0
    fused: bool = False

    def __post_init__(self) -> None:
        if min(self.block, self.tree, self.arms) < 0:
            raise InputError(f"Batch sizes cannot be negative: {self}.")


def power_of_two(least: int) -> int:
    return 1 << (max(1, least) - 1).bit_length()


class Sizes:
    """A `Batching` with its zeros filled in, for one model on one mesh."""

    def __init__(
        self, batching: Batching, spec: Spec, dtype: np.dtype, mesh: Mesh, memory: int = 0
    ) -> None:
        device, self._batching, self._spec = mesh.devices.flat[0], batching, spec
        self._on_cpu, self._dtype = device.platform == "cpu", dtype
        self.largest_block = batching.block or (256 if self._on_cpu else 512)
        self.by_head = self._on_cpu and dtype == jnp.bfloat16 and mesh.shape[MODEL] == 1
        self.key_chunk = batching.block or (
            512 if not self._on_cpu else 256 if self.by_head else 128
        )
        self.tree = batching.tree or (8192 if self._on_cpu else 16384)
        self._room = _CPU_WORKING_BYTES
        if not self._on_cpu:
            weights = weight_bytes(spec, dtype, mesh.shape[MODEL])
            self._room = ((memory or device_memory()) - weights) // 2
        self._has_cudnn = (
            batching.fused
            and device.platform == "gpu"
            and "NVIDIA" in device.device_kind
            and float(device.compute_capability) >= 8
            and dtype != np.float32
            and mesh.shape[MODEL] == 1
        )

    @property
    def keys_dtype(self) -> np.dtype:
        """To touch a few rows of a 16-bit buffer, a CPU widens all of it."""
        return np.dtype(np.float32) if self._on_cpu else self._dtype

    def fused(self, block: BlockSpec) -> bool:
        """Whether cuDNN's attention can stand in for ours."""
        plain = not (block.attention_cap or block.sinks)
        shapes_fit = block.head_dim <= 128 and block.head_dim % 8 == self.largest_block % 2 == 0
        return self._has_cudnn and plain and shapes_fit

    def capacity(self, nodes: int) -> int:
        """The buffer length for a tree: one of few sizes, so that little is compiled."""
        return self.largest_block * power_of_two(max(8, -(-nodes // self.largest_block)))

    def block(self, capacity: int, arms: int = 1) -> int:
        """Arms fill a CPU's matmuls, so blocks can be smaller, and waste less on padding."""
        size = self.largest_block
        if self._on_cpu and not self._batching.block:
            size //= min(4, power_of_two(arms))
        return max(size, capacity // _MOST_BLOCKS)

    def in_turn(self, nodes: int) -> bool:
        """Whether arms should follow one another. A CPU's attention is slow under `vmap`, which
        pays there only when a tree is too small to fill large blocks.
        """
        return self._on_cpu and nodes > _FULL_BLOCKS * self.largest_block

    def bytes_per_arm(self, capacity: int, cached: int = 0) -> int:
        """`cached` counts the keys that each arm holds while decoding, over all layers."""
        spec, first, tokens = self._spec, self._spec.blocks[0], self.block(capacity, 4)
        per_token = max(2 * spec.vocab, 3 * first.heads * self.key_chunk + 3 * first.mlp_width)
        keys_values = (capacity + cached) * first.keys_values_width
        return 4 * (3 * capacity * spec.stream_width + keys_values + tokens * per_token)

    def arms(self, capacity: int, cached: int = 0) -> int:
        # A CPU's matmuls are at full speed with four arms, and more only spill its caches.
        most = 4 if self._on_cpu and not cached else 64
        fitting = self._room // self.bytes_per_arm(capacity, cached)
        return self._batching.arms or max(1, min(most, fitting))

    def suffix_tokens(self, keys: int) -> int:
        """Tokens that go through a layer together, over all arms, if each sees this many keys."""
        first = self._spec.blocks[0]
        per_token = max(2 * self._spec.vocab, 3 * first.heads * keys + 3 * first.mlp_width)
        return max(1, min(4 * self.largest_block, self._room // (4 * per_token)))

    def rows(self, reply_tokens: int) -> int:
        """Those decoded at once. Each holds a cache for every layer."""
        per_row = 4 * reply_tokens * sum(block.keys_values_width for block in self._spec.blocks)
        return max(n for n in _ROWS if n == 1 or n * per_row <= self._room)


def padded_rows(rows: int) -> int:
    """One of few sizes, so that little is compiled."""
    return next(n for n in _ROWS if n >= rows)
