"""What the decoder and the engine need of a mixer.

Axis letters: T tokens, D the model's width, M the mixer's output width, C a tree's capacity, R rows
or slots, U lanes, P tokens of a prefix, L room for a reply's tokens.
"""

import abc
import math
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from typing_extensions import override

from sakiko_jax.models.mixers.contexts import Chunk, Lanes, Spans, TreeOptions, TreeView
from sakiko_jax.models.rope import Positions

State = tuple[Float[Array, "..."], ...]
"""What tokens leave for later ones to read: an array `[tokens, heads, size]` per state shape."""

Memory = tuple[Float[Array, "..."], ...]
"""All that a recurrence keeps of a sequence so far."""

Query = Any
"""What tokens bring to their own reading: any pytree, which only its mixer looks into."""

Modules = Mapping[str, Any]
"""The modules from `Mixer.modules`, bound to their weights."""

CHUNK_TOKENS = 64
"""So many tokens go through a recurrence together. The work within a chunk is quadratic."""


class Mixer(abc.ABC):
    """The sublayer through which a token reads earlier tokens, such as attention.

    A mixer is a frozen dataclass of sizes and options, held in `BlockSpec.mixer`. It works in two
    steps. `state` and `query` each look at one token alone. Each token's query is then combined
    with the states of its ancestors and itself, in the way of a `Lookup` or of a `Recurrence`. The
    block adds the norm before it, the output projection after it, and the hooks for edits.
    """

    @property
    @abc.abstractmethod
    def state_shapes(self) -> tuple[tuple[int, int], ...]:
        """For each array of the state, one token's `(heads, size)`."""

    @property
    @abc.abstractmethod
    def output_width(self) -> int:
        """The width M of the heads' outputs side by side, which is that of the site attn_heads."""

    @abc.abstractmethod
    def modules(
        self, width: int, dense: Callable[..., nn.Module], norm: Callable[[], nn.Module]
    ) -> dict[str, nn.Module]:
        """Declares the mixer's weights. A module that is never called gets no parameters.

        Args:
          width: Of the model, D.
          dense: Makes a `layers.Linear` from its shape `(out, in)` and whether it has a bias.
          norm: Makes the block's kind of RMS norm.

        Returns:
          The modules, by the names that they have in the block's parameters and in a family's
          table of tensor names.
        """

    @abc.abstractmethod
    def state(self, modules: Modules, x: Float[Array, "T D"], positions: Positions) -> State:
        """What each token leaves for later ones, such as its key and value.

        Args:
          modules: The mixer's own.
          x: The normed residual stream, `[T, D]`.
          positions: Of the tokens.

        Returns:
          Arrays `[T, heads, size]`, as in `state_shapes`.
        """

    @abc.abstractmethod
    def query(self, modules: Modules, x: Float[Array, "T D"], positions: Positions) -> Query:
        """All else that mixing needs, for the tokens whose output is wanted.

        Args:
          modules: The mixer's own.
          x: The normed residual stream, `[T, D]`.
          positions: Of the tokens.

        Returns:
          What the methods that mix get as `query`.
        """

    @abc.abstractmethod
    def mix_sequence(
        self, modules: Modules, query: Query, state: State, positions: Positions
    ) -> Float[Array, "T M"]:
        """Mixes one plain sequence, for `sj.forward`.

        Args:
          modules: The mixer's own.
          query: Of the T tokens.
          state: Of the same tokens, `[T, heads, size]`.
          positions: Of the same tokens.

        Returns:
          `[T, M]`.
        """

    @property
    def state_width(self) -> int:
        """How many numbers one token's state holds."""
        return sum(heads * size for heads, size in self.state_shapes)

    @property
    def short_length(self) -> int | None:
        """The length beyond which a sequence changes its position encoding, if there is one."""
        return None

    @property
    def reach(self) -> int | None:
        """How many tokens back a token reads, itself included. None is all of them."""
        return None

    def scratch_width(self, states: int) -> int:
        """About how many numbers a token holds while it reads this many `states` at once."""
        return states

    def mixing_flops(self, tokens: int, pairs: int) -> int:
        """The cost of mixing `tokens` that have `pairs` ancestors in all, less the projections."""
        return 0


class Lookup(Mixer):
    """A mixer whose tokens read their ancestors' states one by one, as in attention.

    The engine stores, gathers, caches and differentiates states without knowing what they mean.
    It lays tokens out in three ways, and each has a `mix_` method that must agree with
    `mix_sequence`. States may arrive in the weights' dtype; outputs are float32.
    """

    @abc.abstractmethod
    def mix_tree(
        self, query: Query, state: State, view: TreeView, options: TreeOptions
    ) -> Float[Array, "T M"]:
        """Mixes one block of a prefix tree's nodes, for scoring, capture, prefill and gradients.

        Args:
          query: Of the block's T tokens.
          state: Of the whole tree, `[C, heads, size]`.
          view: Which nodes each token may read.
          options: With the defaults, the result must be differentiable in reverse.

        Returns:
          `[T, M]`.
        """

    @abc.abstractmethod
    def mix_suffix(
        self, query: Query, prefix_state: State, suffix_state: State, spans: Spans
    ) -> Float[Array, "R*T M"]:
        """Mixes rows' edited suffixes after their cached prefixes, for arms and for training.

        Args:
          query: Of the R*T suffix tokens, row after row.
          prefix_state: `[R, P, heads, size]`.
          suffix_state: `[R, T, heads, size]`.
          spans: Where all those tokens lie in their tree.

        Returns:
          `[R*T, M]`, differentiable in reverse.
        """

    @abc.abstractmethod
    def mix_reply(
        self,
        query: Query,
        prompt_state: State,
        reply_state: State,
        views: TreeView,
        lanes: Lanes,
        options: TreeOptions,
    ) -> Float[Array, "U M"]:
        """Mixes the newest token of each reply, for decoding.

        Args:
          query: Of one token in each of U lanes.
          prompt_state: Of the tree of prompts, `[C, heads, size]`.
          reply_state: Each slot's cache, `[R, heads, L, size]`. Entry 0 is the last prompt token.
            Entries after the slot's step are stale.
          views: The prompts, less their last tokens. Neighbouring lanes form blocks, and every
            field but `nodes` has a first axis of blocks.
          lanes: Each lane's slot and step.
          options: The faster routes that it may take.

        Returns:
          `[U, M]`.
        """


class Recurrence(Mixer):
    """A mixer that folds each token's state into a memory of fixed size.

    It only says how to `advance` the memory through a chunk of tokens. The engine cuts trees into
    chunks, and keeps one memory for each row or reply. States and memories are float32.
    """

    @property
    @abc.abstractmethod
    def memory_shapes(self) -> tuple[tuple[int, ...], ...]:
        """The shape of each array of the memory. A sequence starts from zeros."""

    @abc.abstractmethod
    def advance(
        self, modules: Modules, memory: Memory, state: State, chunk: Chunk
    ) -> tuple[Float[Array, "T M"], Memory]:
        """Takes a memory through a chunk of tokens, which may branch.

        Args:
          modules: The mixer's own.
          memory: After the token from which the chunk hangs.
          state: Of the chunk's T tokens, `[T, heads, size]`.
          chunk: How they descend from each other.

        Returns:
          What each token recalls, `[T, M]`, and the memory after the chunk's exit.
        """

    @abc.abstractmethod
    def read(self, query: Query, recalled: Float[Array, "T M"]) -> Float[Array, "T M"]:
        """The output of tokens that bring this `query`, and for which `advance` has `recalled`."""

    @override
    def mix_sequence(
        self, modules: Modules, query: Query, state: State, positions: Positions
    ) -> Float[Array, "T M"]:
        tokens = len(positions.depth)
        size = min(tokens, CHUNK_TOKENS)
        count, in_line = -(-tokens // size), Chunk.in_line(size)

        def in_chunks(array: Array) -> Array:
            padded = jnp.pad(array, ((0, count * size - tokens), (0, 0), (0, 0)))
            return padded.reshape(count, size, *array.shape[1:])

        def step(memory: Memory, state: State) -> tuple[Memory, Array]:
            recalled, memory = self.advance(modules, memory, state, in_line)
            return memory, recalled

        empty = tuple(map(jnp.zeros, self.memory_shapes))
        _, recalled = jax.lax.scan(step, empty, tuple(map(in_chunks, state)))
        return self.read(query, recalled.reshape(count * size, -1)[:tokens])

    @property
    def memory_width(self) -> int:
        """How many numbers the memory holds."""
        return sum(map(math.prod, self.memory_shapes))
