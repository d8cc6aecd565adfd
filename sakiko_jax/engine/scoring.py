"""Candidate scores and prompt activations."""

from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np
from jaxtyping import Float

from sakiko_jax.engine import request, suffixes
from sakiko_jax.engine.batching import Batching
from sakiko_jax.engine.packing import Pack
from sakiko_jax.engine.request import Arms, Candidates, Prompts, Row
from sakiko_jax.engine.wave import waves
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import Edits, as_edits, check_site
from sakiko_jax.models.model import Model, check_layer

Point = tuple[str, int]
Captures = dict[Point, Float[np.ndarray, "rows D"]]
Progress = Callable[[float], None]
"""Called as work finishes, with the share of the whole call that was just done."""


def scaled(progress: Progress, size: float) -> Progress:
    """The progress of a part whose whole counts for `size`."""
    return lambda share: progress(share * size)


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
      edit: An `Edit`, or several that apply in order. If all have the positions "reply", the arms
        share one pass over the prompt, and each pays only for the candidates' tokens.
      batching: Sizes that trade memory for speed.
      progress: Called with each finished share of the work; the shares sum to one.

    Returns:
      `[rows, K]`, or `[arms, rows, K]` if a direction or strength has an arm axis.
    """
    rows, arms = request.check(model.spec, prompts, candidates, edit)
    if not arms.edits:
        return _unedited(model, rows, [], 1, batching, progress)[0]
    scores = np.zeros((arms.count, len(prompts), len(candidates[0])), np.float32)
    for _, chunk, places, values in _branched(model, rows, [arms], batching):
        scores[chunk.start : chunk.stop, places] = values
        if progress:
            progress(values.size / scores.size)
    return scores if arms.has_axis else scores[0]


def score_each(
    model: Model,
    prompts: Prompts,
    candidates: Candidates,
    edits: Sequence[Edits],
    *,
    batching: Batching = Batching(),
    progress: Progress | None = None,
) -> Iterator[tuple[int, Float[np.ndarray, "arms rows K"]]]:
    """`score` under each edit alone, with its index, as it finishes. Lower layers run once for all.

    All must have the same positions and, if they are lists, the same length.
    """
    rows = request.check_rows(model.spec, prompts, candidates, as_edits(edits[0]))
    branches = [request.check_arms(model.spec, as_edits(edit)) for edit in edits]
    shape, total = (len(prompts), len(candidates[0])), sum(arms.count for arms in branches)
    unfinished: dict[int, np.ndarray] = {}
    left = [arms.count * len(prompts) for arms in branches]
    for i, chunk, places, values in _branched(model, rows, branches, batching):
        if i not in unfinished:
            unfinished[i] = np.zeros((branches[i].count, *shape), np.float32)
        unfinished[i][chunk.start : chunk.stop, places] = values
        left[i] -= len(chunk) * len(places)
        if progress:
            progress(len(chunk) * len(places) / total / len(prompts))
        if not left[i]:
            yield i, unfinished.pop(i)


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
    rows = request.check_rows(model.spec, prompts, None)
    return _unedited(model, rows, points, last, batching, progress)[1]


def score_and_capture(
    model: Model,
    prompts: Prompts,
    candidates: Candidates,
    points: Sequence[Point],
    last: int = 1,
    *,
    batching: Batching = Batching(),
    progress: Progress | None = None,
) -> tuple[Float[np.ndarray, "rows K"], Captures]:
    """`score` and `capture`, for the price of one pass."""
    rows = request.check_rows(model.spec, prompts, candidates)
    return _unedited(model, rows, points, last, batching, progress)


def _unedited(
    model: Model,
    rows: list[Row],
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
    options = len(rows[0].candidates)
    scores = np.zeros((len(rows), options), np.float32)
    widths = {(site, i): model.spec.blocks[i].width_at(site) for site, i in points}
    captures = {point: np.zeros((len(rows), size), np.float32) for point, size in widths.items()}
    top = model.layers - 1 if options else max(index for _, index in points)
    for wave in waves(model, rows, batching):
        h, works = wave.embed(), wave.works(lambda p: p.tails(last) + p.predictors(), top=top)
        for index, work in enumerate(works):
            taps = tuple(site for site, i in captures if i == index)
            h, tapped, _ = wave.through(index, h, work, taps=taps)
            for site in taps:
                captures[site, index][wave.places] = wave.pooled(tapped[site], last)
            if progress:
                jax.block_until_ready(h)
                progress(len(wave.places) / len(rows) / len(works))
        if options:
            scores[wave.places] = wave.scorer()(h)[0]
    return scores, captures


def _branched(
    model: Model, rows: list[Row], branches: Sequence[Arms], batching: Batching
) -> Iterator[tuple[int, range, list[int], Float[np.ndarray, "chunk places K"]]]:
    """Takes one unedited stream up the model. Each branch leaves it at its own first edit."""
    most = max(arms.count for arms in branches)
    for wave in waves(model, rows, batching, most):
        if all(arms.reply_only for arms in branches):
            cached = suffixes.CachedWave(wave, {arms.lowest for arms in branches})
            for i, arms in enumerate(branches):
                yield from ((i, *scored) for scored in cached.scores(arms))
            continue
        alone, together = wave.works(Pack.predictors), wave.works(Pack.predictors, most)
        shared, reached, scorer = wave.embed(), 0, wave.scorer(most)
        for i, arms in sorted(enumerate(branches), key=lambda pair: pair[1].lowest):
            for index in range(reached, arms.lowest):
                shared = wave.through(index, shared, alone[index]).h
            reached = arms.lowest
            for chunk in wave.chunks(arms.count):
                h = shared
                for index in range(reached, model.layers):
                    h = wave.through(index, h, together[index], (arms, chunk)).h
                yield i, chunk, wave.places, scorer(h)[: len(chunk)]
