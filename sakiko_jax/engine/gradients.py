"""Each row's gradient with respect to an added vector."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float

from sakiko_jax.engine import head, request, tree_backward, unmerging
from sakiko_jax.engine.batching import Batching, Sizes, is_cpu
from sakiko_jax.engine.packing import Blocked, PackedTree, Targets
from sakiko_jax.engine.programs import fetch
from sakiko_jax.engine.request import Candidates, Point, Prompts, Row
from sakiko_jax.engine.scoring import Progress
from sakiko_jax.engine.suffixes import CachedWave
from sakiko_jax.engine.unmerging import Unmerged
from sakiko_jax.engine.walk import Streams, walk
from sakiko_jax.engine.wave import ForwardPass, Wave, check_overflow, waves
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import Edit
from sakiko_jax.models.model import Model, check_model, check_point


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
    """The direction in which an added vector would most raise each row's weighted scores.

        gradient[row] = d/dv of sum over k of weights[row, k] * score(v)[row, k], at v = 0

    Here `score(v)` is `score` with the vector v added at the site.

    Args:
      model: From `load`.
      prompts: A list of token ids for each row.
      candidates: K lists of token ids for each row.
      weights: Of the candidates' scores: `[rows, K]`, or `[K]` for all rows.
      site: Where in the block the vector is added, such as "mlp_out".
      layer: Which block.
      positions: "all" adds it at every token. "reply" adds it from the last prompt token on, and
        is cheaper, because nothing then goes backwards through the prompt.
      batching: Sizes that trade memory for speed.
      progress: Called with each finished share of the work; the shares sum to one.

    Returns:
      `[rows, D]` in float32, where D is the site's width.

    Raises:
      InputError: If an argument is malformed or does not fit the model, or float16 overflows.

    Examples:
      A step along the gradient favours the first candidate over the second.

      >>> import sakiko_jax as sj
      >>> rows = [[3, 4, 5]], [[[7], [8]]]
      >>> (direction,) = sj.gradient(model, *rows, [1, -1], "mlp_out", 1)
      >>> edit = sj.Edit("add", "mlp_out", 1, direction, [0.0, 0.1, 0.2])
      >>> margins = sj.score(model, *rows, edit)[:, 0] @ [1, -1]
      >>> bool(margins[0] < margins[1] < margins[2])
      True
    """
    check_model(model)
    request.check_lists(candidates=candidates)
    check_point(site, layer, model.spec)
    if not isinstance(positions, str) or positions not in ("all", "reply"):
        raise InputError(f'A gradient takes the positions "all" or "reply", not {positions!r}.')
    width = model.spec.blocks[layer].width_at(site)
    edits = (
        [Edit("add", site, layer, np.zeros(width), 1.0, "reply")] if positions == "reply" else []
    )
    rows = request.check_rows(model.spec, prompts, candidates, edits)
    shape = len(prompts), len(candidates[0])
    if np.shape(weights) not in (shape, shape[1:]):
        raise InputError(f"The weights have shape {np.shape(weights)}, not {shape}.")
    table = np.broadcast_to(np.asarray(weights, np.float32), shape)
    gradients = np.zeros((len(prompts), width), np.float32)
    if edits:
        by_row = _over_suffixes(model, rows, table, edits, batching)
    else:
        by_row = _over_trees(model, rows, table, (site, layer), batching)
    for row_index, row_gradient in by_row:
        gradients[row_index] = row_gradient
        if progress:
            progress(1 / len(prompts))
    return check_overflow(gradients, model)


def _over_suffixes(
    model: Model,
    rows: list[Row],
    weights: Float[np.ndarray, "rows K"],
    edits: list[Edit],
    batching: Batching,
) -> Iterator[tuple[int, Float[np.ndarray, " D"]]]:
    """Each row's index and its gradient in the direction of the one edit, which adds zero."""
    arms = request.check_arms(model.spec, edits, may_add_zero=True)
    for wave in waves(model, rows, batching, resume=Row.before_edits):
        for batch in CachedWave(wave, [arms.lowest]).batches(arms.lowest):
            per_token = {
                row.row_index: _per_token(weights[row.row_index], row.lengths)
                for of_tree in batch.rows
                for row in of_tree
            }
            _, (gradients,) = batch.value_and_gradients(arms, per_token)
            yield from zip(per_token, gradients.direction, strict=True)


def _over_trees(
    model: Model,
    rows: list[Row],
    weights: Float[np.ndarray, "rows K"],
    point: Point,
    batching: Batching,
) -> Iterator[tuple[int, Float[np.ndarray, " D"]]]:
    """Each row's index and its gradient. Rows share the forward pass, and go back side by side."""
    sizes = Sizes(batching, model.spec, model.dtype, model.mesh)
    # A CPU's matmuls are full with half a block, which reads fewer keys that it must then mask.
    block = sizes.largest_block // (2 if is_cpu(model.mesh.devices.flat[0]) else 1)
    # Every layer above the site keeps its input for the whole tree.
    smaller = Batching(max(1, block), max(1, sizes.tree // 4))
    for wave in waves(model, rows, smaller):
        yield from _of_wave(wave, weights, point)


def _of_wave(
    wave: Wave, weights: Float[np.ndarray, "rows K"], point: Point
) -> Iterator[tuple[int, Float[np.ndarray, " D"]]]:
    site, layer = point
    schedule = wave.schedule(PackedTree.predictors)
    forward = wave.forward(schedule, keep_inputs=range(layer, wave.model.layers))
    most_rows = tree_backward.most_rows(wave.capacity)
    groups = [unmerging.groups(packed, most_rows) for packed in wave.trees]
    for turn in range(max(map(len, groups))):
        # A tree with too few groups repeats its last.
        chosen = [of_tree[min(turn, len(of_tree) - 1)] for of_tree in groups]
        copies = list(map(unmerging.unmerge, wave.trees, chosen))
        by_tree = fetch(_backward(wave, forward, copies, weights)[site])
        for of_tree, copy, by_arm in zip(groups, copies, by_tree, strict=False):
            if turn < len(of_tree):
                yield from zip(copy.packed.row_indices, by_arm[0], strict=False)


def _backward(
    wave: Wave, forward: ForwardPass, copies: list[Unmerged], weights: Float[np.ndarray, "rows K"]
) -> dict[str, Float[ArrayLike, "trees 1 R D"]]:
    """The gradient at each site of the lowest layer kept, for the rows copied from each tree."""
    model, layout = wave.model, wave.layout
    apart = Wave(model, layout, wave.sizes, [copy.packed for copy in copies])
    originals, owners = layout.put_trees([(copy.originals, copy.owners) for copy in copies])
    # Logits and their cotangents exist together, so the head takes half a block.
    block = wave.sizes.block(wave.capacity)
    size = block if block % 2 else block // 2

    def weighted_targets(packed: PackedTree) -> tuple[Targets, Blocked]:
        per_token = [
            _per_token(weights[row_index], [len(candidate) for candidate in row.candidates])
            for row_index, row in zip(packed.row_indices, packed.rows, strict=True)
        ]
        return packed.targets(size), packed.blocked(np.concatenate(per_token), size, 0)

    def copied(stream: Streams) -> Streams:
        return tree_backward.copy_nodes(layout, stream, originals)

    embedder, to_score = (model.spec, model.embedder_params), apart.per_tree(weighted_targets)
    schedule, lowest = apart.schedule(PackedTree.predictors), min(forward.inputs)

    def run_backwards(layer: int, d_stream: Streams) -> tuple[Streams, dict | None]:
        arguments = *model.block(layer), copied(forward.inputs[layer]), schedule[layer], owners
        d_stream, by_site = tree_backward.backward(layout, *arguments, d_stream)
        return d_stream, by_site if layer == lowest else None

    _, d_output = head.backward(layout, *embedder, copied(forward.output), *to_score)
    return walk(run_backwards, d_output, reversed(forward.inputs)).kept[lowest]


def _per_token(weights: Float[np.ndarray, " K"], lengths: Any) -> Float[np.ndarray, " tokens"]:
    """Spreads each candidate's weight over its tokens, since its score is their mean."""
    return np.repeat(weights / lengths, lengths)
