"""Each row's gradient with respect to an added vector."""

import numpy as np
from jaxtyping import ArrayLike, Float

from sakiko_jax.engine import head, layer, request
from sakiko_jax.engine.batching import Batching, Sizes
from sakiko_jax.engine.kernels import fetch
from sakiko_jax.engine.packing import Listed, Pack
from sakiko_jax.engine.request import Candidates, Prompts
from sakiko_jax.engine.scoring import Progress
from sakiko_jax.engine.wave import Streams, Wave, check_overflow, waves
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
    rows = request.check_rows(model.spec, prompts, candidates)
    shape = len(prompts), len(candidates[0])
    if np.shape(weights) not in (shape, shape[1:]):
        raise InputError(f"The weights have shape {np.shape(weights)}, not {shape}.")
    table = np.broadcast_to(np.asarray(weights, np.float32), shape)
    # A row goes backwards alone and would leave big blocks half empty, and every layer above the
    # site keeps its input for the whole tree.
    sizes = Sizes(batching, model.spec, model.dtype, model.mesh)
    smaller = Batching(max(1, sizes.largest_block // 2), max(1, sizes.tree // 4))
    gradients = np.zeros((len(prompts), model.spec.blocks[layer].width_at(site)), np.float32)
    for wave in waves(model, rows, smaller):
        streams = _streams(wave, layer)
        for row in range(max(len(pack.rows) for pack in wave.packs)):
            pulls = fetch(_pull_back(wave, row, table, streams)[site])
            for i, pack in enumerate(wave.packs):
                if row < len(pack.rows):
                    gradients[pack.places[row]] = pulls[i, 0]
                    if progress:
                        progress(1 / len(prompts))
    return check_overflow(gradients, model)


def _streams(wave: Wave, lowest: int) -> dict[int, Streams]:
    """The input of each layer from `lowest` up, and of the head. All rows share this pass."""
    h, streams = wave.embed(), {}
    for index, work in enumerate(wave.works(Pack.predictors)):
        if index >= lowest:
            streams[index] = h
        h = wave.through(index, h, work).h
    return streams | {wave.model.layers: h}


def _pull_back(
    wave: Wave, turn: int, weights: Float[np.ndarray, "rows K"], streams: dict[int, Streams]
) -> dict[str, Float[ArrayLike, "trees 1 D"]]:
    """The gradient at each site of the lowest layer, through one row's nodes in each tree."""
    model, size = wave.model, wave.sizes.block(wave.capacity)

    def row(pack: Pack) -> int:
        return min(turn, len(pack.rows) - 1)

    def per_token(pack: Pack) -> Listed:
        lengths = [len(candidate) for candidate in pack.candidates(row(pack))]
        return pack.listed(np.repeat(weights[pack.places[row(pack)]] / lengths, lengths), size, 0)

    scored = wave.each(lambda pack: (pack.targets(size, row(pack)), per_token(pack)))
    d_h = head.backward(
        wave.layout, model.spec, model.params["ends"], streams[model.layers], *scored
    )
    own = wave.blocks(lambda pack: pack.paths[row(pack)])
    outputs = wave.blocks(lambda pack: pack.predictors(row(pack)))
    for index in reversed(range(min(streams), model.layers)):
        work = layer.Work(wave.nodes, own, outputs)
        d_h, at_sites = layer.backward(wave.layout, *model.block(index), streams[index], work, d_h)
        outputs = own
    return at_sites
