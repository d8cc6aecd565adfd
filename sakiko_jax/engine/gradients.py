"""Each row's gradient with respect to an added vector."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import ArrayLike, Float

from sakiko_jax.engine import head, layer, request
from sakiko_jax.engine.batching import Batching, Sizes
from sakiko_jax.engine.packing import Listed, Pack
from sakiko_jax.engine.programs import fetch
from sakiko_jax.engine.request import Candidates, Prompts, Row
from sakiko_jax.engine.scoring import Point, Progress
from sakiko_jax.engine.suffixes import CachedWave
from sakiko_jax.engine.wave import Streams, Wave, check_overflow, waves
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import Edit, check_site
from sakiko_jax.models.model import Model, check_layer


def gradient(
    model: Model,
    prompts: Prompts,
    candidates: Candidates,
    weights: Float[ArrayLike, "rows K"],
    site: str,
    layer: int,
    *,
    positions: str = "all",
    batching: Batching = Batching(),
    progress: Progress | None = None,
) -> Float[np.ndarray, "rows D"]:
    """For each row, d(sum over k of `weights[row, k] * score`) / d(a vector added at the site).

    The vector is added at every position or, with `positions="reply"`, from the last prompt token
    on. Nothing then goes backwards through the prompt. `weights` may also be `[K]`, the same for
    all rows.
    """
    check_site(site)
    check_layer(layer, model.layers)
    if not isinstance(positions, str) or positions not in ("all", "reply"):
        raise InputError(f'A gradient takes the positions "all" or "reply", not {positions!r}.')
    width = model.spec.blocks[layer].width_at(site)
    edits = [Edit("add", site, layer, np.zeros(width), 1.0, "reply")] * (positions == "reply")
    rows = request.check_rows(model.spec, prompts, candidates, edits)
    shape = len(prompts), len(candidates[0])
    if np.shape(weights) not in (shape, shape[1:]):
        raise InputError(f"The weights have shape {np.shape(weights)}, not {shape}.")
    table = np.broadcast_to(np.asarray(weights, np.float32), shape)
    gradients = np.zeros((len(prompts), width), np.float32)
    if edits:
        found = _in_replies(model, rows, table, edits, batching)
    else:
        found = _everywhere(model, rows, table, (site, layer), batching)
    for place, own in found:
        gradients[place] = own
        if progress:
            progress(1 / len(prompts))
    return check_overflow(gradients, model)


def _in_replies(
    model: Model,
    rows: list[Row],
    weights: Float[np.ndarray, "rows K"],
    edits: list[Edit],
    batching: Batching,
) -> Iterator[tuple[int, Float[np.ndarray, " D"]]]:
    arms = request.check_arms(model.spec, edits, may_add_zero=True)
    for wave in waves(model, rows, batching):
        for batch, h, prefixes in CachedWave(wave, [arms.lowest]).batches(arms.lowest):
            members = [row for own in batch.rows for row in own]
            shares = {r.place: np.repeat(weights[r.place] / r.lengths, r.lengths) for r in members}
            _, ((by_row, _),) = batch.gradients(h, prefixes, arms, shares)
            yield from zip(shares, by_row, strict=True)


def _everywhere(
    model: Model,
    rows: list[Row],
    weights: Float[np.ndarray, "rows K"],
    point: Point,
    batching: Batching,
) -> Iterator[tuple[int, Float[np.ndarray, " D"]]]:
    # A row goes backwards alone and would leave big blocks half empty, and every layer above the
    # site keeps its input for the whole tree.
    sizes = Sizes(batching, model.spec, model.dtype, model.mesh)
    smaller = Batching(max(1, sizes.largest_block // 2), max(1, sizes.tree // 4))
    for wave in waves(model, rows, smaller):
        streams = _streams(wave, point[1])
        for row in range(max(len(pack.rows) for pack in wave.packs)):
            by_tree = fetch(_pull_back(wave, row, weights, streams)[point[0]])
            for pack, own in zip(wave.packs, by_tree, strict=False):
                if row < len(pack.rows):
                    yield pack.places[row], own[0]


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
    _, d_h = head.backward(
        wave.layout, model.spec, model.params["ends"], streams[model.layers], *scored
    )
    own = wave.blocks(lambda pack: pack.paths[row(pack)])
    outputs = wave.blocks(lambda pack: pack.predictors(row(pack)))
    for index in reversed(range(min(streams), model.layers)):
        work = layer.Work(wave.nodes, own, outputs)
        d_h, at_sites = layer.backward(wave.layout, *model.block(index), streams[index], work, d_h)
        outputs = own
    return at_sites
