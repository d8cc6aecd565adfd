"""How work is cut up. None of it changes a result beyond rounding."""

import dataclasses

import jax

from sakiko_jax.errors import InputError
from sakiko_jax.models.spec import Spec

_CPU_WORKING_BYTES = 2**30


@dataclasses.dataclass(frozen=True)
class Batching:
    """Sizes that trade memory for speed. Zero picks a value for the device.

    Attributes:
      block: Tokens that go through a matmul together, per arm.
      tree: Tokens in one prefix tree. Rows in different trees share nothing.
      arms: Arms vmapped together.
    """

    block: int = 0
    tree: int = 0
    arms: int = 0

    def __post_init__(self) -> None:
        if min(self.block, self.tree, self.arms) < 0:
            raise InputError(f"Batch sizes cannot be negative: {self}.")

    @property
    def block_tokens(self) -> int:
        return self.block or (256 if _on_cpu() else 512)

    @property
    def tree_tokens(self) -> int:
        return self.tree or (8192 if _on_cpu() else 16384)

    def capacity(self, nodes: int) -> int:
        """The buffer length for a tree: one of few sizes, so that little is compiled."""
        blocks = max(8, -(-nodes // self.block_tokens))
        return self.block_tokens << (blocks - 1).bit_length()

    def arms_at_once(self, spec: Spec, capacity: int, cached: int = 0) -> int:
        """`cached` counts the keys that each arm holds while decoding, over all layers."""
        if self.arms:
            return self.arms
        keys_values = (capacity + cached) * spec.blocks[0].keys_values_width
        per_arm = 4 * (
            3 * capacity * spec.stream_width + keys_values + 2 * self.block_tokens * spec.vocab
        )
        # A CPU's matmuls are at full speed with four arms, and more only spill its caches.
        return max(1, min(4 if _on_cpu() else 64, _working_bytes() // per_arm))

    def rows_at_once(self, spec: Spec, reply_tokens: int) -> int:
        """For decoding, where each row holds a cache for every layer: a power of two, up to 64."""
        per_row = 4 * reply_tokens * sum(block.keys_values_width for block in spec.blocks)
        return 1 << max(1, min(64, _working_bytes() // per_row)).bit_length() - 1


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def _working_bytes() -> int:
    memory = jax.local_devices()[0].memory_stats()
    return (memory["bytes_limit"] - memory["bytes_in_use"]) // 2 if memory else _CPU_WORKING_BYTES
