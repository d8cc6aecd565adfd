"""Candidate scores and prompt activations."""

from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np
from jaxtyping import Array, Float

from sakiko_jax.engine import head, layer, request
from sakiko_jax.engine.batching import Batching
from sakiko_jax.engine.packing import Blocks, Pack, packs
from sakiko_jax.engine.request import Candidates, Prompts, Request
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import Edits, check_site
from sakiko_jax.models.model import Model, check_layer

Point = tuple[str, int]
Captures = dict[Point, Float[np.ndarray, "rows D"]]
Progress = Callable[[float], None]
"""Called as work finishes, with the share of the whole call that was just done."""


def score(
    model: Model,
    prompts: Prompts,
    candidates: Candidates,
    edit: Edits = None,
    *,
    batching: Batching = Batching(),
    progress: Progress | None = None,
) -> Float[np.ndarray, "*arms rows K"]:
    """The mean log-probability per token of each candidate after its prompt.

    Args:
      model: From `load`.
      prompts: A list of token ids for each row.
      candidates: K lists of token ids for each row.
      edit: An `Edit`, or several that apply in order.
      batching: Sizes that trade memory for speed.
      progress: Called with each finished share of the work; the shares sum to one.

    Returns:
      `[rows, K]`, or `[arms, rows, K]` if a direction or strength has an arm axis.
    """
    checked = request.check(model.spec, prompts, candidates, edit)
    if not checked.edits:
        return _unedited(model, checked, [], 1, batching, progress)[0]
    scores = np.zeros((checked.arms or 1, len(prompts), len(candidates[0])), np.float32)
    for pack in packs(checked, model.spec, batching):
        for arms, values in _edited(model, checked, pack, batching):
            scores[arms, pack.places] = values
            if progress:
                progress(values.size / scores.size)
    return scores if checked.arms else scores[0]


def capture(
    model: Model,
    prompts: Prompts,
    points: Sequence[Point],
    last: int = 1,
    *,
    batching: Batching = Batching(),
    progress: Progress | None = None,
) -> Captures:
    """The activation at each (site, layer), averaged over each prompt's `last` tokens.

    A prompt shorter than `last` is averaged whole. Layers above the highest point do not run.
    """
    if not points:
        raise InputError("Name at least one (site, layer) to capture.")
    checked = request.check(model.spec, prompts, None)
    return _unedited(model, checked, points, last, batching, progress)[1]


def score_and_capture(
    model: Model,
    prompts: Prompts,
    candidates: Candidates,
    points: Sequence[Point],
    *,
    batching: Batching = Batching(),
    progress: Progress | None = None,
) -> tuple[Float[np.ndarray, "rows K"], Captures]:
    """`score` and `capture` of the last prompt token, for the price of one pass."""
    checked = request.check(model.spec, prompts, candidates)
    return _unedited(model, checked, points, 1, batching, progress)


def _unedited(
    model: Model,
    checked: Request,
    points: Sequence[Point],
    last: int,
    batching: Batching,
    progress: Progress | None,
) -> tuple[Float[np.ndarray, "rows K"], Captures]:
    for site, index in points:
        check_site(site)
        check_layer(index, model.layers)
    if last < 1:
        raise InputError(f"`last` must be at least 1, not {last}.")
    rows, options = len(checked.rows), len(checked.rows[0].candidates)
    scores = np.zeros((rows, options), np.float32)
    widths = {(site, i): model.spec.blocks[i].width_at(site) for site, i in points}
    captures = {point: np.zeros((rows, width), np.float32) for point, width in widths.items()}
    top = model.layers - 1 if options else max(index for _, index in points)
    for pack in packs(checked, model.spec, batching):
        tails = [pack.prompt_nodes(row)[-last:] for row in range(len(pack.rows))]
        every, read = pack.blocks(pack.tree.paths), pack.blocks(tails + _predictors(pack))
        h = head.embed(model.spec, model.params["ends"], pack.nodes)
        for index in range(top + 1):
            work = layer.Work(pack.nodes, every, read if index == top else every)
            taps = tuple(site for site, i in captures if i == index)
            h, tapped, _ = layer.forward(*model.block(index), h, work, taps=taps)
            for site, values in jax.device_get(tapped).items():
                captures[site, index][pack.places] = [values[tail].mean(axis=0) for tail in tails]
            if progress:
                jax.block_until_ready(h)
                progress(len(pack.rows) / rows / (top + 1))
        if options:
            scores[pack.places] = _candidate_means(model, pack, h[None], read)[0]
    return scores, captures


def _edited(
    model: Model, checked: Request, pack: Pack, batching: Batching
) -> Iterator[tuple[slice, Float[np.ndarray, "chunk rows K"]]]:
    """Runs the layers below the first edit once, and the rest for each chunk of arms."""
    every, read = pack.blocks(pack.tree.paths), pack.blocks(_predictors(pack))
    split = min(edit.layer for edit in checked.edits)
    shared = head.embed(model.spec, model.params["ends"], pack.nodes)
    for index in range(split):
        shared = layer.forward(*model.block(index), shared, layer.Work(pack.nodes, every, every)).h
    size = batching.arms_at_once(model.spec, pack.capacity)
    for start in range(0, checked.arms or 1, size):
        arms, h = slice(start, start + size), shared
        for index in range(split, model.layers):
            work = layer.Work(pack.nodes, every, read if index == model.layers - 1 else every)
            which, edits = checked.edits_at(index, arms)
            masks = tuple(pack.edited[i] for i in which)
            h = layer.forward_arms(*model.block(index), h, work, edits, masks).h
        yield arms, _candidate_means(model, pack, h, read)


def _predictors(pack: Pack) -> list[np.ndarray]:
    return [part for row in range(len(pack.rows)) for part in pack.predictors(row)]


def _candidate_means(
    model: Model, pack: Pack, h: Float[Array, "arms C D"], read: Blocks
) -> Float[np.ndarray, "arms rows K"]:
    targets = pack.targets(range(len(pack.rows)))
    per_token = np.asarray(
        head.log_probabilities(model.spec, model.params["ends"], h, read, targets)
    )
    lengths = np.array([len(candidate) for row in pack.rows for candidate in row.candidates])
    sums = np.add.reduceat(per_token[:, : lengths.sum()], np.cumsum(lengths) - lengths, axis=1)
    check_overflow(sums, model)
    return (sums / lengths).reshape(len(h), len(pack.rows), -1)


def check_overflow(values: np.ndarray, model: Model) -> None:
    if model.dtype == np.float16 and not np.isfinite(values).all():
        raise InputError("The model overflowed in float16. Load it in bfloat16 or float32.")
