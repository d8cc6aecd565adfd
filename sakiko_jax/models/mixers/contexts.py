"""The layouts of tokens that a mixer reads: a prefix tree, suffixes, and replies being decoded.

A prefix tree holds many sequences, with each shared prefix stored once. Its nodes are tokens,
numbered depth first, so node `j` descends from node `i` exactly when `i <= j < end[i]`. A token may
read its ancestors, itself included, and nothing else.

Axis letters: C a tree's capacity, T tokens, S nodes in a chunk, R rows or slots, U lanes.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from sakiko_jax.models.rope import Positions


class Nodes(NamedTuple):
    """A prefix tree, padded to its capacity. Padding has an `end` of zero, so nothing reads it.

    Attributes:
      tokens: Each node's token id.
      depth: Its position in its sequence.
      end: One past the number of its last descendant.
      is_long: Whether its sequence uses LongRoPE's long table.
    """

    tokens: Int[Any, " C"]
    depth: Int[Any, " C"]
    end: Int[Any, " C"]
    is_long: Bool[Any, " C"]

    def positions(self, index: Int[Array, " T"]) -> Positions:
        """The positions of the nodes numbered `index`."""
        return Positions(self.depth[index], self.is_long[index])


class TreeView(NamedTuple):
    """The part of a tree that one block of tokens may read.

    Attributes:
      nodes: The whole tree.
      newest: For each token, the last node that it may read. That is its own, if it is in the tree.
      depth: Each token's position in its sequence.
      ancestors: Every node that any of the tokens may read, in chunks, padded with C.
      chunks: How many of those chunks hold anything.
    """

    nodes: Nodes
    newest: Int[Array, " T"]
    depth: Int[Array, " T"]
    ancestors: Int[Array, "chunks S"]
    chunks: Int[Array, ""]

    def may_read(self, index: Int[Array, " S"]) -> Bool[Array, "T S"]:
        """Whether each token may read each of the nodes numbered `index`."""
        newest = self.newest[:, None]
        return (index <= newest) & (newest < self.nodes.end[index])


class Chunk(NamedTuple):
    """Tokens that a recurrence takes together: a line, or branches that hang from one token.

    Attributes:
      ancestry: Whether each token descends from each other one, or is it. Ancestors come first.
      exit: The token whose memory later chunks start from.
    """

    ancestry: Bool[Array, "T T"]
    exit: Int[Array, ""]

    @classmethod
    def in_line(cls, tokens: int) -> "Chunk":
        """So many `tokens`, each after the one before."""
        return cls(jnp.tri(tokens, dtype=bool), jnp.int32(tokens - 1))


class Lanes(NamedTuple):
    """The tokens that one step of decoding computes, each in a lane.

    A slot holds one reply's cache. Slots whose replies agree so far may share a lane.

    Attributes:
      slot: For each lane, a slot that holds its reply.
      of_slot: For each slot, its lane. A free slot names any.
      steps: Which entry of its slot's cache each lane's token is.
    """

    slot: Int[Any, " U"]
    of_slot: Int[Any, " R"]
    steps: Int[Any, " U"]


class TreeOptions(NamedTuple):
    """Faster routes over a tree that a mixer may take if it has them. None needs a gradient.

    Attributes:
      cudnn: The user has asked for cuDNN's fused kernels, and the device can run them.
      by_head: On this device a loop over heads, in bfloat16, beats one batched matmul.
      without_loops: On this device a step of decoding is faster if it masks the whole tree than if
        it loops over each lane's ancestors.
    """

    cudnn: bool = False
    by_head: bool = False
    without_loops: bool = False


class Span(NamedTuple):
    """Some nodes of a tree for each row, in order. Padding has an `end` of zero.

    Attributes:
      node: Their numbers in the tree.
      end: As in `Nodes`.
      depth: As in `Nodes`.
    """

    node: Int[Any, "R length"]
    end: Int[Any, "R length"]
    depth: Int[Any, "R length"]


class Spans(NamedTuple):
    """Rows that are cut at their first edited token.

    Attributes:
      prefix: The nodes before the cut, whose state is cached.
      suffix: The nodes from the cut on. They branch where a row has several candidates.
      is_long: Whether each token of the suffix uses LongRoPE's long table.
    """

    prefix: Span
    suffix: Span
    is_long: Bool[Any, "R T"]
