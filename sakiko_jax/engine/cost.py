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
from sakiko_jax.models.layers import matmul
from sakiko_jax.models.spec import BlockSpec, Spec


class Tally(NamedTuple):
    """The size of some rows, once their prefixes are shared."""

    nodes: int
    pairs: int  # Of a node and one that it attends to.
    reads: int  # Nodes whose logits are needed.
    capacity: int  # Of the largest tree.


def tally(spec: Spec, sizes: Sizes, prompts: Prompts, candidates: Candidates) -> Tally:
    found = [
        (
            len(pack.tree.depth),
            int((pack.tree.depth + 1).sum()),
            len(np.unique(np.concatenate(pack.predictors()))),
            pack.capacity,
        )
        for (pack,) in packing.packs(request.check_rows(spec, prompts, candidates), spec, sizes, 1)
    ]
    nodes, pairs, reads, capacities = zip(*found, strict=True)
    return Tally(sum(nodes), sum(pairs), sum(reads), max(capacities))


def flops(spec: Spec, size: Tally, first: int = 0, stop: int | None = None) -> float:
    """Of one arm from layer `first` through the head, or else up to the layer `stop`.

    Only useful work counts: no padding, and no attention to keys that are masked.
    """
    total = 0.0
    for index, block in list(enumerate(spec.blocks))[first:stop]:
        outputs = size.reads if index == len(spec.blocks) - 1 else size.nodes
        pairs = min(size.pairs, size.nodes * (block.window or size.pairs)) * outputs / size.nodes
        total += 2 * (size.nodes * block.keys_values_width * block.width + outputs * _rest(block))
        total += 4 * pairs * block.heads * block.head_dim
    return total + 2 * size.reads * spec.vocab * spec.width * (stop is None)


def _rest(block: BlockSpec) -> int:
    """Weights that a token is multiplied by, beyond those for its keys and values."""
    experts = block.experts.per_token if block.experts else 1
    return block.width * (2 * block.heads * block.head_dim + 3 * experts * block.mlp_width)


@functools.cache
def matmul_rate(dtype: np.dtype) -> float:
    """FLOPs a second on one device: the best of a few large products."""
    n = 1024 if jax.default_backend() == "cpu" else 8192
    x = jax.random.normal(jax.random.key(0), (n, n), jnp.float32).astype(dtype)
    product, times = jax.jit(functools.partial(matmul, "td,fd->tf")), []
    for _ in range(12):
        start = time.perf_counter()
        product(x, x).block_until_ready()
        times.append(time.perf_counter() - start)
    return 2 * n**3 / min(times)
