"""Mamba-2 and gated DeltaNet: a short convolution, linear attention, and a gated norm.

Axis letters: T tokens, D the model's width, N value heads, G key heads, J = N / G, K key size,
V value size, M = N * V.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from typing_extensions import override

from sakiko_jax.models.layers import Weights, unit_rms
from sakiko_jax.models.mixers.contexts import Chunk
from sakiko_jax.models.mixers.interface import CHUNK_TOKENS, Memory, Modules, Recurrence, State
from sakiko_jax.models.mixers.recurrent import linear_attention
from sakiko_jax.models.mixers.recurrent.convolution import convolve
from sakiko_jax.models.rope import Positions


class Gates(NamedTuple):
    """What tokens bring to their reading.

    Attributes:
      gate: `[T, M]`, after its SiLU.
      scale: The norm's weight.
    """

    gate: Float[Array, "T M"]
    scale: Float[Array, " size"]


@dataclasses.dataclass(frozen=True)
class _MatrixMemory(Recurrence):
    """What the two share.

    A token's state is the convolution's input, its log decay and how strongly it writes. The memory
    is the convolution's window and each head's matrix.

    Attributes:
      heads: N.
      key_heads: G. Each serves N / G heads.
      key_size: K.
      value_size: V.
      window: Of the convolution.
      norm_eps: Of the gated norm.
    """

    heads: int
    key_heads: int
    key_size: int
    value_size: int
    window: int
    norm_eps: float

    @property
    @override
    def state_shapes(self) -> tuple[tuple[int, int], ...]:
        return (1, self._channels), self._grouped, self._grouped

    @property
    @override
    def memory_shapes(self) -> tuple[tuple[int, ...], ...]:
        groups, each = self._grouped
        return (self.window - 1, self._channels), (groups, self.key_size, each, self.value_size)

    @property
    @override
    def output_width(self) -> int:
        return self.heads * self.value_size

    @override
    def query(self, modules: Modules, x: Float[Array, "T D"], positions: Positions) -> Gates:
        return Gates(jax.nn.silu(modules["read_gate"](x)), modules["read_norm"].value())

    @override
    def scratch_width(self, states: int) -> int:
        return 3 * (self._channels + self.heads * CHUNK_TOKENS)

    @override
    def mixing_flops(self, tokens: int, pairs: int) -> int:
        return 4 * tokens * self.key_size * self.output_width

    @property
    def _channels(self) -> int:
        return 2 * self.key_heads * self.key_size + self.output_width

    @property
    def _grouped(self) -> tuple[int, int]:
        return self.key_heads, self.heads // self.key_heads

    def _shared_modules(
        self, width: int, dense: Callable[..., nn.Module], bias: bool = False
    ) -> dict[str, nn.Module]:
        return {
            "read_gate": dense((self.output_width, width), bias),
            "convolved": dense((self._channels, width), bias),
            "step": dense((self.heads, width), bias),
            "step_bias": Weights((self.heads,)),
            "log_decay_rate": Weights((self.heads,)),
        }

    def _step(self, modules: Modules, x: Float[Array, "T D"]) -> Float[Array, "T N"]:
        return jax.nn.softplus(modules["step"](x) + modules["step_bias"].value())

    def _state(self, modules: Modules, x: Array, step: Array, strength: Array) -> State:
        log_decay = -jnp.exp(modules["log_decay_rate"].value()) * step
        by_head = (array.reshape(-1, *self._grouped) for array in (log_decay, strength))
        return modules["convolved"](x)[:, None], *by_head

    def _by_key_head(self, x: Float[Array, "T 2*G*K"]) -> Float[Array, "2 T G K"]:
        return x.reshape(len(x), 2, self.key_heads, self.key_size).swapaxes(0, 1)


@dataclasses.dataclass(frozen=True)
class Mamba2(_MatrixMemory):
    """Mamba-2's state space layer. Its x, B and C are the values, the keys and the queries.

    Attributes:
      step_limits: The least and the greatest time step.
      bias: Whether the projections have biases.
      kernel_bias: Whether the convolution has one.
    """

    step_limits: tuple[float, float] = (0.0, math.inf)
    bias: bool = False
    kernel_bias: bool = True

    @override
    def modules(
        self, width: int, dense: Callable[..., nn.Module], norm: Callable[[], nn.Module]
    ) -> dict[str, nn.Module]:
        return self._shared_modules(width, dense, self.bias) | {
            "kernel": Weights((self._channels, self.window), self.kernel_bias),
            "skip": Weights((self.heads,)),
            "read_norm": Weights((self.output_width,)),
        }

    @override
    def state(self, modules: Modules, x: Float[Array, "T D"], positions: Positions) -> State:
        step = jnp.clip(self._step(modules, x), *self.step_limits)
        return self._state(modules, x, step, step)

    @override
    def advance(
        self, modules: Modules, memory: Memory, state: State, chunk: Chunk
    ) -> tuple[Array, Memory]:
        x, log_decay, step = state
        x, latest = convolve(modules["kernel"].arrays(), memory[0], x[:, 0], chunk)
        values, rest = jnp.split(jax.nn.silu(x), [self.output_width], axis=1)
        values, (keys, queries) = values.reshape(*step.shape, -1), self._by_key_head(rest)
        inputs = linear_attention.Inputs(queries, keys, values * step[..., None], log_decay)
        outputs, matrix = linear_attention.advance(memory[1], inputs, chunk)
        outputs += modules["skip"].value().reshape(*self._grouped, 1) * values
        return outputs.reshape(len(x), -1), (latest, matrix)

    @override
    def read(self, query: Gates, recalled: Array) -> Array:
        by_group = (recalled * query.gate).reshape(len(recalled), self.key_heads, -1)
        return unit_rms(by_group, self.norm_eps).reshape(recalled.shape) * query.scale


@dataclasses.dataclass(frozen=True)
class GatedDeltaNet(_MatrixMemory):
    """Gated DeltaNet: the delta rule with decay, on queries and keys of unit length."""

    @override
    def modules(
        self, width: int, dense: Callable[..., nn.Module], norm: Callable[[], nn.Module]
    ) -> dict[str, nn.Module]:
        return self._shared_modules(width, dense) | {
            "kernel": Weights((self._channels, self.window)),
            "write_rate": dense((self.heads, width), False),
            "read_norm": Weights((self.value_size,)),
        }

    @override
    def state(self, modules: Modules, x: Float[Array, "T D"], positions: Positions) -> State:
        rate = jax.nn.sigmoid(modules["write_rate"](x))
        return self._state(modules, x, self._step(modules, x), rate)

    @override
    def advance(
        self, modules: Modules, memory: Memory, state: State, chunk: Chunk
    ) -> tuple[Array, Memory]:
        x, log_decay, rate = state
        x, latest = convolve(modules["kernel"].arrays(), memory[0], x[:, 0], chunk)
        rest, values = jnp.split(jax.nn.silu(x), [self._channels - self.output_width], axis=1)
        pair, values = self._by_key_head(rest), values.reshape(*rate.shape, -1)
        queries, keys = pair * jax.lax.rsqrt(jnp.sum(pair**2, axis=-1, keepdims=True) + 1e-6)
        queries *= self.key_size**-0.5
        inputs = linear_attention.Inputs(queries, keys, values, log_decay, rate)
        outputs, matrix = linear_attention.advance(memory[1], inputs, chunk)
        return outputs.reshape(len(x), -1), (latest, matrix)

    @override
    def read(self, query: Gates, recalled: Array) -> Array:
        by_head = unit_rms(recalled.reshape(len(recalled), self.heads, -1), self.norm_eps)
        return (by_head * query.scale).reshape(recalled.shape) * query.gate
