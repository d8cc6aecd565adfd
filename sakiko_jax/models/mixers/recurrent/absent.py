"""The mixer of a block that is only an MLP."""

import dataclasses
from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array
from typing_extensions import override

from sakiko_jax.models.mixers.contexts import Chunk
from sakiko_jax.models.mixers.interface import Memory, Modules, Query, Recurrence, State
from sakiko_jax.models.rope import Positions


@dataclasses.dataclass(frozen=True)
class NoMixer(Recurrence):
    """A recurrence that keeps nothing and has no output, so that no pass needs a case for it."""

    state_shapes = ()
    memory_shapes = ()
    output_width = 0

    @override
    def modules(
        self, width: int, dense: Callable[..., nn.Module], norm: Callable[[], nn.Module]
    ) -> dict[str, nn.Module]:
        return {}

    @override
    def state(self, modules: Modules, x: Array, positions: Positions) -> State:
        return ()

    @override
    def query(self, modules: Modules, x: Array, positions: Positions) -> Query:
        return ()

    @override
    def advance(
        self, modules: Modules, memory: Memory, state: State, chunk: Chunk
    ) -> tuple[Array, Memory]:
        return jnp.zeros((len(chunk.ancestry), 0)), ()

    @override
    def read(self, query: Query, recalled: Array) -> Array:
        return recalled
