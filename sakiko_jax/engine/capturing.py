"""A prompt's activations, with or without an edit."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sakiko_jax.engine import request
from sakiko_jax.engine.batching import Batching
from sakiko_jax.engine.request import Point, Prompts
from sakiko_jax.engine.wave import waves
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import Edits
from sakiko_jax.models.model import Model, check_model


def capture(
    model: Model,
    prompts: Prompts,
    points: Sequence[Point],
    last: int = 1,
    *,
    edit: Edits = None,
    every_token: bool = False,
    batching: Batching = Batching(),
    progress: Callable[[float], None] | None = None,
) -> dict[Point, Any]:
    """Reads the model's activations at the end of each prompt, or at each of its tokens.

    Layers above the highest point do not run.

    Args:
      model: From `load`.
      prompts: A list of token ids for each row.
      points: Each is a site and a layer, such as `("resid_post", 12)`.
      last: How many of each prompt's final tokens to average. A shorter prompt is averaged whole.
      edit: An `Edit`, or several that apply in order. At its own point, what is read is its result.
      every_token: Whether to keep each token's activation, and average nothing.
      batching: Sizes that trade memory for speed.
      progress: Called with each finished share of the work; the shares sum to one.

    Returns:
      For each point, `[rows, D]` in float32, where D is the site's width. With `every_token`, it is
      a list with `[tokens, D]` for each row. If the edit has an arm axis, each array has one first.

    Raises:
      InputError: If a prompt or an edit is malformed, there is no point or one does not exist, or
        `last` is not a count, or is given with `every_token`.

    Examples:
      >>> import numpy as np
      >>> import sakiko_jax as sj
      >>> prompts, point = [[3, 4, 5], [3, 6]], ("resid_post", 2)
      >>> sj.capture(model, prompts, [point])[point].shape
      (2, 16)

      What an edit at layer 0 does to each token at layer 2, under three strengths:

      >>> edit = sj.Edit("add", "resid_post", 0, np.ones(model.width), np.array([0.0, 1.0, 2.0]))
      >>> by_row = sj.capture(model, prompts, [point], edit=edit, every_token=True)[point]
      >>> [activations.shape for activations in by_row]
      [(3, 3, 16), (3, 2, 16)]
    """
    check_model(model)
    if not (points := request.check_points(model.spec, points, last)):
        raise InputError("Name at least one (site, layer) to capture.")
    if every_token and last != 1:
        raise InputError(f"every_token averages nothing, so it cannot go with last={last}.")
    rows, arms = request.check(model.spec, prompts, None, edit)
    top = max(layer for _, layer in points)
    # By point and row, a part for each chunk of arms.
    parts: dict[Point, list[list[np.ndarray]]] = {point: [[] for _ in rows] for point in points}
    for wave in waves(model, rows, batching, arms.count if arms.edits else 0):
        schedule = wave.schedule(
            lambda packed: packed.prompt_ends(packed.capacity if every_token else last),
            arms.count,
            top,
        )
        mean = functools.partial(wave.mean_at_prompt_ends, last=last)
        for chunk in wave.arm_chunks(arms.count):
            share = len(chunk) / arms.count * len(wave.row_indices) / len(rows) / (top + 1)
            captures = wave.forward(
                schedule,
                edited=(arms, chunk) if arms.edits else None,
                capture=points,
                read=wave.at_every_token if every_token else mean,
                on_layer=functools.partial(progress, share) if progress else None,
            ).captures
            for point, captured in captures.items():
                by_row = captured if every_token else captured.swapaxes(0, 1)
                for row_index, x in zip(wave.row_indices, by_row, strict=True):
                    # Below the edit, one arm stands for all.
                    parts[point][row_index].append(np.resize(x, (len(chunk), *x.shape[1:])))

    def joined(of_rows: list[list[np.ndarray]]) -> Any:
        which = slice(None) if arms.has_axis else 0
        by_row = [np.concatenate(chunks, dtype=np.float32)[which] for chunks in of_rows]
        return by_row if every_token else np.stack(by_row, axis=-2)

    return {point: joined(of_rows) for point, of_rows in parts.items()}
