"""Steered generation."""

import dataclasses
import itertools
from collections.abc import Collection, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from sakiko_jax.engine import decoding, head, layer, request
from sakiko_jax.engine.attention import KeysValues, View
from sakiko_jax.engine.batching import Batching
from sakiko_jax.engine.packing import Pack, packs
from sakiko_jax.engine.request import Prompts, Request
from sakiko_jax.engine.scoring import Progress, check_overflow
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import Edits
from sakiko_jax.models.model import Model


@dataclasses.dataclass(frozen=True)
class _Sampling:
    max_tokens: int
    temperature: float
    seed: int
    stop: list[int]
    indices: Int[np.ndarray, " rows"]


def generate(
    model: Model,
    prompts: Prompts,
    edit: Edits = None,
    *,
    max_tokens: int = 256,
    temperature: float = 0.0,
    seed: int = 0,
    stop: Collection[int] | None = None,
    indices: Sequence[int] | None = None,
    batching: Batching = Batching(),
    progress: Progress | None = None,
) -> list:
    """Each row's reply as token ids or, if the edit has an arm axis, a list of those per arm.

    Args:
      model: From `load`.
      prompts: A list of token ids for each row.
      edit: An `Edit`, or several. Positions "all" and "reply" go on applying while decoding.
      max_tokens: The longest reply.
      temperature: Zero is greedy.
      seed: A row's noise depends on this and on its index alone, so arms differ only by the edit.
      stop: Tokens that end a reply, which includes them. By default the model's end tokens.
      indices: Each row's index for the noise, when the rows are part of a larger set.
      batching: Sizes that trade memory for speed.
      progress: Called with each finished share of the work.
    """
    checked = request.check(model.spec, prompts, None, edit)
    _check_room(model, checked, max_tokens)
    if not temperature >= 0:
        raise InputError(f"The temperature must be 0 or more, not {temperature}.")
    ends = model.end_tokens if stop is None else stop
    if not isinstance(ends, Collection) or not all(isinstance(t, int | np.integer) for t in ends):
        raise InputError(f"`stop` must be a list of token ids, not {stop!r}.")
    places = np.arange(len(prompts)) if indices is None else np.asarray(indices)
    if places.shape != (len(prompts),):
        raise InputError(f"There are {places.size} indices for {len(prompts)} prompts.")
    sampling = _Sampling(max_tokens, float(temperature), seed, list(ends), places)
    arms, at_once = checked.arms or 1, batching.rows_at_once(model.spec, max_tokens)
    replies: list[list] = [[None] * len(prompts) for _ in range(arms)]
    for pack in packs(checked, model.spec, batching):
        for chunk, h, cache in _prefill(model, checked, pack, batching, max_tokens):
            for start in range(0, len(pack.rows), at_once):
                rows = range(len(pack.rows))[start : start + at_once]
                tokens = _decode(model, checked, pack, chunk, rows, h, cache, sampling)
                for (i, arm), row in itertools.product(enumerate(range(arms)[chunk]), rows):
                    replies[arm][pack.places[row]] = _until(
                        tokens[i, row - start].tolist(), sampling.stop
                    )
                if progress:
                    progress(len(h) * len(rows) / arms / len(prompts))
    return replies if checked.arms else replies[0]


def _check_room(model: Model, checked: Request, max_tokens: int) -> None:
    if max_tokens < 1:
        raise InputError(f"max_tokens must be at least 1, not {max_tokens}.")
    spec = model.spec
    for i, length in enumerate(len(row.prompt) for row in checked.rows):
        limit = spec.short_length if length <= spec.short_length else spec.max_length
        if length + max_tokens - 1 > limit:
            why = "its limit" if limit == spec.max_length else "where LongRoPE changes its table"
            raise InputError(
                f"Row {i} has {length} tokens, and {max_tokens} more would take the model past "
                f"{limit}, {why}. Lower max_tokens."
            )


def _prefill(
    model: Model, checked: Request, pack: Pack, batching: Batching, max_tokens: int
) -> Iterator[tuple[slice, Float[Array, "chunk C D"], list[KeysValues]]]:
    """For each chunk of arms, the last layer's output and every layer's keys and values."""
    every = pack.blocks(pack.tree.paths)
    last = pack.blocks([pack.prompt_nodes(row)[-1:] for row in range(len(pack.rows))])
    works = [layer.Work(pack.nodes, every, every)] * (model.layers - 1)
    works.append(layer.Work(pack.nodes, every, last))
    split = min((edit.layer for edit in checked.edits), default=model.layers)
    shared, below = head.embed(model.spec, model.params["ends"], pack.nodes), []
    for index in range(split):
        shared, _, keys_values = layer.forward(*model.block(index), shared, works[index], keep=True)
        below.append(keys_values)
    if not checked.edits:
        yield slice(0, 1), shared[None], below
        return
    cached = (model.layers - split) * pack.capacity
    cached += (
        model.layers
        * min(len(pack.rows), batching.rows_at_once(model.spec, max_tokens))
        * max_tokens
    )
    size = batching.arms_at_once(model.spec, pack.capacity, cached)
    for arms in (slice(start, start + size) for start in range(0, checked.arms or 1, size)):
        h, cache = shared, list(below)
        for index in range(split, model.layers):
            which, edits = checked.edits_at(index, arms)
            masks = tuple(pack.edited[i] for i in which)
            h, _, keys_values = layer.forward_arms(
                *model.block(index), h, works[index], edits, masks, keep=True
            )
            cache.append(keys_values)
        yield arms, h, cache


def _decode(
    model: Model,
    checked: Request,
    pack: Pack,
    arms: slice,
    rows: range,
    prefilled: Float[Array, "chunk C D"],
    cache: list[KeysValues],
    sampling: _Sampling,
) -> Int[np.ndarray, "chunk R steps"]:
    # Padded with repeats to a power of two, so that few shapes are compiled.
    padded = np.resize(rows, 1 << (len(rows) - 1).bit_length())
    last = jnp.asarray([pack.prompt_nodes(row)[-1] for row in padded])
    view = View(pack.nodes, last, pack.nodes.depth[last] + 1, *pack.seen_by(np.unique(last)))
    in_reply = np.array([pack.rows[row].edited[:, -1] for row in padded]).T
    layers = []
    for index in range(model.layers):
        which, edits = checked.edits_at(index, arms)
        layers.append(jax.device_put((edits, tuple(in_reply[i] for i in which))))
    shape = len(prefilled), len(padded), sampling.max_tokens
    replies = [tuple(jnp.zeros(shape + x.shape[-2:], x.dtype) for x in pair) for pair in cache]
    places = sampling.indices[pack.places][padded]
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(sampling.seed), places)
    h, chosen, done = prefilled[:, last], [], np.zeros(shape[:2], bool)
    for step in range(sampling.max_tokens):
        tokens, h, best = decoding.choose(
            model.spec, model.params["ends"], h, keys, step, sampling.temperature
        )
        check_overflow(np.asarray(best)[~done], model)
        chosen.append(np.asarray(tokens))
        done |= np.isin(chosen[-1], sampling.stop)
        if done.all() or len(chosen) == sampling.max_tokens:
            break
        for index, editing in enumerate(layers):
            h, replies[index] = decoding.through_layer(
                *model.block(index), h, cache[index], replies[index], view, step, *editing
            )
    return np.stack(chosen, axis=-1)


def _until(tokens: list[int], stop: list[int]) -> list[int]:
    return tokens[: next((i + 1 for i, token in enumerate(tokens) if token in stop), None)]
