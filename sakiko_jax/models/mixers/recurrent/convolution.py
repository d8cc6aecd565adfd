"""A short causal convolution over a chunk that may branch, and LFM2's mixer, which gates one.

Axis letters: T tokens, D the model's width, F channels, W the convolution's window.
"""

import dataclasses
from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float
from typing_extensions import override

from sakiko_jax.models.layers import Weights
from sakiko_jax.models.mixers.contexts import Chunk
from sakiko_jax.models.mixers.interface import Memory, Modules, Recurrence, State
from sakiko_jax.models.rope import Positions


def convolve(
    kernel: dict, earlier: Float[Array, "W-1 F"], x: Float[Array, "T F"], chunk: Chunk
) -> tuple[Float[Array, "T F"], Float[Array, "W-1 F"]]:
    """Convolves each channel along each token's line of ancestors.

    Args:
      kernel: "weight" `[F, W]`, whose last column is for the token itself, and perhaps "bias".
      earlier: The inputs of the last tokens before the chunk, oldest first.
      x: The chunk's inputs, `[T, F]`.
      chunk: How its tokens descend from each other.

    Returns:
      The outputs `[T, F]`, and the inputs of the tokens up to the chunk's exit, like `earlier`.
    """
    inputs, tokens, kept = jnp.concatenate([earlier, x]), jnp.arange(len(x)), len(earlier)
    taps, bias = kernel["weight"].astype(jnp.float32).T, kernel.get("bias", 0)
    if len(x) == 1:  # A step of decoding, which gathers would slow down.
        return (taps * inputs).sum(axis=0, keepdims=True) + bias, inputs[1:]
    in_chunk = jnp.where(jnp.tril(chunk.ancestry, -1), tokens, -1).max(axis=1)
    parent = jnp.concatenate([jnp.arange(kept) - 1, kept + in_chunk])
    window = [kept + tokens]
    for _ in range(kept):
        window.insert(0, parent[window[0]])
    outputs = sum(tap * inputs[index] for tap, index in zip(taps, window, strict=True))
    return outputs + bias, inputs[jnp.stack(window)[1:, chunk.exit]]


@dataclasses.dataclass(frozen=True)
class ShortConvolution(Recurrence):
    """`read_gate(x) * convolve(write_gate(x) * convolved(x))`. It remembers one window.

    Attributes:
      channels: F.
      window: How many tokens it reads, its own included.
      bias: Whether the projections and the convolution have biases.
    """

    channels: int
    window: int
    bias: bool = False

    @property
    @override
    def state_shapes(self) -> tuple[tuple[int, int], ...]:
        return ((1, self.channels),)

    @property
    @override
    def memory_shapes(self) -> tuple[tuple[int, ...], ...]:
        return ((self.window - 1, self.channels),)

    @property
    @override
    def output_width(self) -> int:
        return self.channels

    @override
    def modules(
        self, width: int, dense: Callable[..., nn.Module], norm: Callable[[], nn.Module]
    ) -> dict[str, nn.Module]:
        names = "write_gate", "read_gate", "convolved"
        projections = {name: dense((self.channels, width), self.bias) for name in names}
        return projections | {"kernel": Weights((self.channels, self.window), self.bias)}

    @override
    def state(self, modules: Modules, x: Float[Array, "T D"], positions: Positions) -> State:
        return ((modules["write_gate"](x) * modules["convolved"](x))[:, None],)

    @override
    def query(self, modules: Modules, x: Float[Array, "T D"], positions: Positions) -> Array:
        return modules["read_gate"](x)

    @override
    def advance(
        self, modules: Modules, memory: Memory, state: State, chunk: Chunk
    ) -> tuple[Array, Memory]:
        outputs, latest = convolve(modules["kernel"].arrays(), memory[0], state[0][:, 0], chunk)
        return outputs, (latest,)

    @override
    def read(self, query: Array, recalled: Array) -> Array:
        return query * recalled

    @override
    def scratch_width(self, states: int) -> int:
        return 3 * self.channels
