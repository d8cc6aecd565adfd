"""What scoring costs, worked out without the weights."""

import functools
import time
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sakiko_jax.engine import packing, request
from sakiko_jax.engine.batching import Sizes
from sakiko_jax.engine.request import Candidates, Prompts
from sakiko_jax.models import mlp
from sakiko_jax.models.layers import matmul
from sakiko_jax.models.spec import BlockSpec, Spec


class Tally(NamedTuple):
    """The size of some rows, once their prefixes are shared.

    Attributes:
      nodes: In all trees.
      pairs: Of a node and one that it may read.
      predictors: Nodes whose logits are needed.
      capacity: Of the largest tree.
    """

    nodes: int
    pairs: int
    predictors: int
    capacity: int


def tally(spec: Spec, sizes: Sizes, prompts: Prompts, candidates: Candidates) -> Tally:
    """Builds the trees that `score` would, and counts what is in them.

    Args:
      spec: The model's architecture.
      sizes: How large a tree should be.
      prompts: Token ids for each row.
      candidates: K lists of token ids for each row.
    """
    by_tree = [
        Tally(
            nodes=len(packed.tree.depth),
            pairs=int((packed.tree.depth + 1).sum()),
            predictors=len(np.unique(np.concatenate(packed.predictors()))),
            capacity=packed.capacity,
        )
        for (packed,) in packing.pack(request.check_rows(spec, prompts, candidates), spec, sizes, 1)
    ]
    nodes, pairs, predictors, capacities = zip(*by_tree, strict=True)
    return Tally(sum(nodes), sum(pairs), sum(predictors), max(capacities))


def flops(spec: Spec, size: Tally, first: int = 0, stop: int | None = None) -> float:
    """The floating-point operations of one arm. Padding, and keys that are masked, do not count.

    Args:
      spec: The model's architecture.
      size: From `tally`.
      first: The first layer to count.
      stop: The first layer not to count. By default all the rest count, and so does the head.
    """
    total = 0.0
    for layer, block in list(enumerate(spec.blocks))[first:stop]:
        outputs = size.predictors if layer == len(spec.blocks) - 1 else size.nodes
        state_weights = block.mixer.state_width * block.width
        total += 2 * (size.nodes * state_weights + outputs * _output_weights(block))
        total += block.mixer.mixing_flops(size.nodes, size.pairs) * outputs / size.nodes
    return total + 2 * size.predictors * spec.vocab * spec.width * (stop is None)


def _output_weights(block: BlockSpec) -> int:
    """Weights that a token is multiplied by, beyond those for its state."""
    hidden = block.mlp_width
    if block.experts:
        hidden = block.experts.per_token * hidden + block.experts.shared_width
    of_mixer = (2 + block.gated_heads) * block.mixer.output_width
    return block.width * (of_mixer + len(mlp.matrices(block.activation)) * hidden)


@functools.cache
def matmul_rate(dtype: np.dtype) -> float:
    """FLOPs a second on one device in this `dtype`: the best of a few large products."""
    n = 1024 if jax.default_backend() == "cpu" else 8192
    x = jax.random.normal(jax.random.key(0), (n, n), jnp.float32).astype(dtype)
    product, times = jax.jit(functools.partial(matmul, "td,fd->tf")), []
    for _ in range(12):
        start = time.perf_counter()
        product(x, x).block_until_ready()
        times.append(time.perf_counter() - start)
    return 2 * n**3 / min(times)
