"""The scores of candidate replies."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from jaxtyping import Float

from sakiko_jax.engine import request, suffixes
from sakiko_jax.engine.batching import Batching
from sakiko_jax.engine.capturing import capture as capture  # Earlier releases had it here.
from sakiko_jax.engine.packing import PackedTree
from sakiko_jax.engine.request import Arms, Candidates, Point, Prompts, Row
from sakiko_jax.engine.wave import Wave, waves
from sakiko_jax.interventions import Edits, as_edits
from sakiko_jax.models.model import Model, check_model

Captures = dict[Point, Float[np.ndarray, "rows D"]]
"""Each row's activation at each point."""

Progress = Callable[[float], None]
"""Called as work finishes, with the share of the whole call that was just done."""


def scaled(progress: Progress, size: float) -> Progress:
    """The `progress` of a part of the work, whose whole counts for `size`."""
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

        score = mean over t of log p(candidate[t] | prompt, candidate[:t])

    Prefixes that rows share are computed once, and so are the layers below the lowest edit.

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

    Raises:
      InputError: If a row or an edit is malformed or does not fit the model, or float16 overflows.

    Examples:
      Two rows, each with two candidates, under three strengths. A strength of 0 changes nothing.

      >>> import numpy as np
      >>> import sakiko_jax as sj
      >>> prompts, candidates = [[3, 4, 5], [3, 4, 6]], [[[7], [8, 9]]] * 2
      >>> edit = sj.Edit("add", "mlp_out", 1, np.ones(model.width), np.array([0.0, 1.0, 2.0]))
      >>> scores = sj.score(model, prompts, candidates, edit)
      >>> scores.shape
      (3, 2, 2)
      >>> np.allclose(scores[0], sj.score(model, prompts, candidates), atol=1e-4)
      True
    """
    check_model(model)
    request.check_lists(candidates=candidates)
    rows, arms = request.check(model.spec, prompts, candidates, edit)
    if not arms.edits:
        return _unedited(model, rows, [], 1, batching, progress)[0]
    scores = np.zeros((arms.count, len(prompts), len(candidates[0])), np.float32)
    for _, chunk, row_indices, values in _edited(model, rows, [arms], batching):
        scores[chunk.start : chunk.stop, row_indices] = values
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
    """`score` under each of several edits, each alone. Lower layers run once for them all.

    Args:
      model: From `load`.
      prompts: A list of token ids for each row.
      candidates: K lists of token ids for each row.
      edits: Each is an `Edit` or a list. All must have the same positions and, if lists, length.
      batching: Sizes that trade memory for speed.
      progress: Called with each finished share of the work; the shares sum to one.

    Yields:
      An edit's index and its scores `[arms, rows, K]`, as each finishes.

    Raises:
      InputError: As `score` does.
    """
    rows = request.check_rows(model.spec, prompts, candidates, as_edits(edits[0]))
    branches = [request.check_arms(model.spec, as_edits(edit)) for edit in edits]
    shape, total = (len(prompts), len(candidates[0])), sum(arms.count for arms in branches)
    unfinished: dict[int, np.ndarray] = {}
    remaining = [arms.count * len(prompts) for arms in branches]
    for i, chunk, row_indices, values in _edited(model, rows, branches, batching):
        if i not in unfinished:
            unfinished[i] = np.zeros((branches[i].count, *shape), np.float32)
        unfinished[i][chunk.start : chunk.stop, row_indices] = values
        remaining[i] -= len(chunk) * len(row_indices)
        if progress:
            progress(len(chunk) * len(row_indices) / total / len(prompts))
        if not remaining[i]:
            yield i, unfinished.pop(i)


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
    """Unedited `score` and `capture`, for the price of one pass.

    Args:
      model: From `load`.
      prompts: A list of token ids for each row.
      candidates: K lists of token ids for each row.
      points: Each is a site and a layer, such as `("resid_post", 12)`.
      last: How many of each prompt's final tokens to average. A shorter prompt is averaged whole.
      batching: Sizes that trade memory for speed.
      progress: Called with each finished share of the work; the shares sum to one.

    Returns:
      The scores `[rows, K]`, and `[rows, D]` for each point.

    Raises:
      InputError: As those two do.
    """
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
    points = request.check_points(model.spec, points, last)
    options = len(rows[0].candidates)
    scores = np.zeros((len(rows), options), np.float32)
    widths = {(site, layer): model.spec.blocks[layer].width_at(site) for site, layer in points}
    captures = {point: np.zeros((len(rows), size), np.float32) for point, size in widths.items()}
    top = model.layers - 1
    for wave in waves(model, rows, batching):
        layer_share = len(wave.row_indices) / len(rows) / (top + 1)
        result = wave.forward(
            wave.schedule(lambda packed: packed.prompt_ends(last) + packed.predictors(), top=top),
            capture=captures.keys(),
            read=functools.partial(wave.mean_at_prompt_ends, last=last),
            on_layer=functools.partial(progress, layer_share) if progress else None,
        )
        for point, activations in result.captures.items():
            captures[point][wave.row_indices] = activations[0]
        scores[wave.row_indices] = wave.scorer()(result.output)[0]
        del result  # Or its stream would stay on the devices through the next wave.
    return scores, captures


def _edited(
    model: Model, rows: list[Row], branches: Sequence[Arms], batching: Batching
) -> Iterator[tuple[int, range, list[int], Float[np.ndarray, "chunk rows K"]]]:
    """Yields a branch's index, a chunk of its arms, some rows' indices, and their scores."""
    most_arms = max(arms.count for arms in branches)
    reply_only = all(arms.reply_only for arms in branches)
    for wave in waves(model, rows, batching, most_arms, Row.before_edits if reply_only else None):
        yield from (_over_suffixes if reply_only else _over_trees)(wave, branches)


def _over_suffixes(wave: Wave, branches: Sequence[Arms]) -> Iterator[tuple]:
    """One unedited pass serves all branches, which each run only the rows' suffixes."""
    cached = suffixes.CachedWave(wave, {arms.lowest for arms in branches})
    for i, arms in enumerate(branches):
        yield from ((i, *scored) for scored in cached.scores(arms))


def _over_trees(wave: Wave, branches: Sequence[Arms]) -> Iterator[tuple]:
    """Takes one unedited stream up the model. Each branch leaves it at its own first edit."""
    most_arms = max(arms.count for arms in branches)
    for_one_arm = wave.schedule(PackedTree.predictors)
    for_many = wave.schedule(PackedTree.predictors, most_arms)
    shared, reached, scorer = None, 0, wave.scorer(most_arms)
    for i, arms in sorted(enumerate(branches), key=lambda pair: pair[1].lowest):
        shared = wave.forward(for_one_arm, range(reached, arms.lowest), shared).output
        reached, above = arms.lowest, range(arms.lowest, wave.model.layers)
        for chunk in wave.arm_chunks(arms.count):
            scores = scorer(wave.forward(for_many, above, shared, edited=(arms, chunk)).output)
            yield i, chunk, wave.row_indices, scores[: len(chunk)]
