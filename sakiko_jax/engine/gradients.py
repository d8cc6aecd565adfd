"""Each row's gradient with respect to an added vector."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float

from sakiko_jax.engine import head, layer, request
from sakiko_jax.engine.batching import Batching
from sakiko_jax.engine.packing import Pack, packs
from sakiko_jax.engine.request import Candidates, Prompts
from sakiko_jax.engine.scoring import Progress, check_overflow
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import check_site
from sakiko_jax.models.model import Model, check_layer


def gradient(
    model: Model,
    prompts: Prompts,
    candidates: Candidates,
    weights: Float[ArrayLike, "rows K"],
    site: str,
    layer: int,
    *,
    batching: Batching = Batching(),
    progress: Progress | None = None,
) -> Float[np.ndarray, "rows D"]:
    """For each row, d(sum over k of `weights[row, k] * score`) / d(a vector added at the site).

    The vector is added at every position. `weights` may also be `[K]`, the same for all rows.
    """
    check_site(site)
    check_layer(layer, model.layers)
    checked = request.check(model.spec, prompts, candidates)
    shape = len(prompts), len(candidates[0])
    if np.shape(weights) not in (shape, shape[1:]):
        raise InputError(f"The weights have shape {np.shape(weights)}, not {shape}.")
    table = np.broadcast_to(np.asarray(weights, np.float32), shape)
    # A row goes backwards alone and would leave big blocks half empty, and every layer above the
    # site keeps its input for the whole tree.
    smaller = Batching(max(1, batching.block_tokens // 2), max(1, batching.tree_tokens // 4))
    gradients = np.zeros((len(prompts), model.spec.blocks[layer].width_at(site)), np.float32)
    for pack in packs(checked, model.spec, smaller):
        streams = _streams(model, pack, layer)
        for row, place in enumerate(pack.places):
            gradients[place] = _pull_back(model, pack, row, table[place], streams)[site]
            if progress:
                progress(1 / len(prompts))
    check_overflow(gradients, model)
    return gradients


def _streams(model: Model, pack: Pack, lowest: int) -> dict[int, layer.Stream]:
    """The input of each layer from `lowest` up, and of the head. All rows share this pass."""
    every = pack.blocks(pack.tree.paths)
    h, streams = head.embed(model.spec, model.params["ends"], pack.nodes), {}
    for index in range(model.layers):
        if index >= lowest:
            streams[index] = h
        h = layer.forward(*model.block(index), h, layer.Work(pack.nodes, every, every)).h
    return streams | {model.layers: h}


def _pull_back(
    model: Model,
    pack: Pack,
    row: int,
    weights: Float[np.ndarray, " K"],
    streams: dict[int, layer.Stream],
) -> dict[str, Float[ArrayLike, " D"]]:
    """The gradient at each site of the lowest layer, through this row's nodes alone."""
    targets = pack.targets([row])
    lengths = np.array([len(candidate) for candidate in pack.rows[row].candidates])
    per_token = np.zeros(targets.node.shape, np.float32)
    per_token.flat[: lengths.sum()] = np.repeat(weights / lengths, lengths)
    d_h = head.backward(
        model.spec, model.params["ends"], streams[model.layers], targets, jnp.asarray(per_token)
    )
    own, outputs = pack.blocks(pack.paths[row]), pack.blocks(pack.predictors(row))
    for index in reversed(range(min(streams), model.layers)):
        work = layer.Work(pack.nodes, own, outputs)
        d_h, at_sites = layer.backward(*model.block(index), streams[index], work, d_h)
        outputs = own
    return at_sites
