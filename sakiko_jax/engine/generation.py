"""Steered generation."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from sakiko_jax.engine import decoding, request
from sakiko_jax.engine.attention import KeysValues, View
from sakiko_jax.engine.batching import Batching, padded_rows
from sakiko_jax.engine.kernels import fetch
from sakiko_jax.engine.packing import Pack
from sakiko_jax.engine.request import Arms, Prompts
from sakiko_jax.engine.scoring import Progress
from sakiko_jax.engine.wave import Streams, Wave, check_overflow, waves
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import Edits
from sakiko_jax.models.model import Model

_LEAST_SLOTS = 4  # With fewer rows than this, a step costs only the reading of the weights.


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
    rows, arms = request.check(model.spec, prompts, None, edit)
    if max_tokens < 1:
        raise InputError(f"max_tokens must be at least 1, not {max_tokens}.")
    for i, row in enumerate(rows):
        if why := no_room(
            len(row.prompt), max_tokens, model.spec.short_length, model.spec.max_length
        ):
            raise InputError(f"Row {i} {why}. Lower max_tokens.")
    if not temperature >= 0:
        raise InputError(f"The temperature must be 0 or more, not {temperature}.")
    ends = model.end_tokens if stop is None else stop
    if not isinstance(ends, Collection) or not all(isinstance(t, int | np.integer) for t in ends):
        raise InputError(f"`stop` must be a list of token ids, not {stop!r}.")
    places = np.arange(len(prompts)) if indices is None else np.asarray(indices)
    if places.shape != (len(prompts),):
        raise InputError(f"There are {places.size} indices for {len(prompts)} prompts.")
    sampling = _Sampling(max_tokens, float(temperature), seed, list(ends), places)
    replies: list[list] = [[[] for _ in prompts] for _ in range(arms.count)]
    for wave in waves(model, rows, batching, arms.count if arms.edits else 0):
        most, at_once = max(len(pack.rows) for pack in wave.packs), wave.sizes.rows(max_tokens)
        in_replies = model.layers * min(most, at_once) * max_tokens
        for chunk, h, cache in _prefill(wave, arms, in_replies):
            for turn in (range(most)[start : start + at_once] for start in range(0, most, at_once)):
                for arm, place, token in _decode(wave, arms, chunk, turn, h, cache, sampling):
                    replies[arm][place].append(token)
                if progress:
                    done = sum(len(pack.rows[turn.start : turn.stop]) for pack in wave.packs)
                    progress(len(chunk) * done / arms.count / len(prompts))
    return replies if arms.has_axis else replies[0]


def no_room(length: int, max_tokens: int, short_length: int, max_length: int) -> str | None:
    """Why a prompt of this length cannot have such a reply, if it cannot."""
    limit = short_length if length <= short_length else max_length
    if length + max_tokens - 1 <= limit:
        return None
    why = "its limit" if limit == max_length else "where LongRoPE changes its table"
    return f"has {length} tokens, and {max_tokens} more would take the model past {limit}, {why}"


def _prefill(
    wave: Wave, arms: Arms, in_replies: int
) -> Iterator[tuple[range, Streams, list[KeysValues]]]:
    """For each chunk of arms, the last layer's output and every layer's keys and values."""
    layers, shared, below = wave.model.layers, wave.embed(), []
    split = arms.lowest if arms.edits else layers
    for index, work in enumerate(wave.works(lambda pack: pack.tails(1))[:split]):
        shared, _, keys_values = wave.through(index, shared, work, keep=True)
        below.append(keys_values)
    works = wave.works(lambda pack: pack.tails(1), arms.count)
    for chunk in wave.chunks(arms.count, (layers - split) * wave.capacity + in_replies):
        h, cache = shared, list(below)
        for index in range(split, layers):
            h, _, keys_values = wave.through(index, h, works[index], (arms, chunk), keep=True)
            cache.append(keys_values)
        yield chunk, h, cache


class _Slots:
    """The rows of each tree that are being decoded, padded with repeats."""

    def __init__(self, wave: Wave, rows: dict[Pack, list[int]], sampling: _Sampling) -> None:
        self.rows, self.size = rows, padded_rows(max(map(len, rows.values())))

        def lay_out(pack: Pack) -> tuple:
            chosen = np.resize(rows[pack] or [0], self.size)
            last: Any = np.array([pack.prompt_nodes(row)[-1] for row in chosen], np.int32)
            seen = pack.listed(pack.tree.seen_by(np.unique(last)), pack.key_chunk)
            indices = sampling.indices[pack.places][chosen]
            seeds = np.column_stack([np.full(self.size, sampling.seed), indices]).astype(np.uint32)
            in_reply = np.array([pack.rows[row].edited[:, -1] for row in chosen]).T
            return View(pack.nodes, last, pack.nodes.depth[last] + 1, *seen), seeds, tuple(in_reply)

        self.view, self.seeds, self.masks = wave.each(lay_out)


def _decode(
    wave: Wave,
    arms: Arms,
    chunk: range,
    turn: range,
    prefilled: Streams,
    cache: list[KeysValues],
    sampling: _Sampling,
) -> Iterator[tuple[int, int, int]]:
    """Each token as it is chosen, after its arm and its row's place in the request."""
    model, layout = wave.model, wave.layout
    rows = {pack: [row for row in turn if row < len(pack.rows)] for pack in wave.packs}
    writing = {pack.places[row]: set(chunk) for pack in wave.packs for row in rows[pack]}
    slots = _Slots(wave, rows, sampling)
    edits = [wave.edits(arms, index, chunk) for index in range(model.layers)]
    h, replies = decoding.start(layout, prefilled, cache, slots.view.queries, sampling.max_tokens)
    for step in np.arange(sampling.max_tokens, dtype=np.int32):
        ends = model.spec, model.params["ends"]
        tokens, h, best = decoding.choose(layout, *ends, h, slots.seeds, step, sampling.temperature)
        tokens, best = fetch((tokens, best))
        for tree, pack in enumerate(wave.packs):
            for slot, place in enumerate(pack.places[row] for row in slots.rows[pack]):
                for arm in sorted(writing[place]):
                    at = tree, arm - chunk.start, slot
                    check_overflow(best[at], model)
                    yield arm, place, int(tokens[at])
                    if tokens[at] in sampling.stop:
                        writing[place].remove(arm)
        rows = {p: [row for row in own if writing[p.places[row]]] for p, own in slots.rows.items()}
        if not (live := max(map(len, rows.values()))) or step == sampling.max_tokens - 1:
            return
        if padded_rows(max(live, _LEAST_SLOTS)) <= slots.size // 2:
            h, replies = _without_finished(wave, slots, rows, (h, replies))
            slots = _Slots(wave, rows, sampling)
        for index, (which, editing) in enumerate(edits):
            state = h, cache[index], replies[index], slots.view, step
            masks = tuple(slots.masks[i] for i in which)
            h, replies[index] = decoding.through_layer(
                layout, *model.block(index), *state, editing, masks
            )


def _without_finished(
    wave: Wave, slots: _Slots, rows: dict[Pack, list[int]], state: tuple
) -> tuple:
    def kept(pack: Pack) -> Int[np.ndarray, " fewer"]:
        places = [slots.rows[pack].index(row) for row in rows[pack]] or [0]
        return np.resize(places, padded_rows(max(map(len, rows.values())))).astype(np.int32)

    return decoding.keep_rows(wave.layout, state, wave.each(kept))
