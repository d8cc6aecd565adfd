"""Steered generation."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from sakiko_jax.engine import request, scheduling
from sakiko_jax.engine.attention import KeysValues
from sakiko_jax.engine.batching import Batching
from sakiko_jax.engine.request import Arms, Prompts
from sakiko_jax.engine.scoring import Progress
from sakiko_jax.engine.wave import Wave, waves
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import Edits
from sakiko_jax.models.model import Model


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
      edit: An `Edit`, or several. Positions "all" and "reply" go on applying while decoding. With
        "reply", all arms share one pass over the prompt.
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
    stops = set(map(int, ends))

    def job(place: int, chunk: Sequence[int]) -> scheduling.Job:
        edited, noise = rows[place].edited[:, -2:], (seed, places[place])
        return scheduling.Job(place, chunk, lambda reply: reply[-1] in stops, edited, noise)

    replies: list[list] = [[[] for _ in prompts] for _ in range(arms.count)]
    for wave in waves(model, rows, batching, arms.count if arms.edits else 0):
        slots = min(max(len(pack.rows) for pack in wave.packs), wave.sizes.rows(max_tokens))
        for chunk, cache in _prefill(wave, arms, model.layers * slots * max_tokens):
            jobs = [job(place, wave.filled(chunk).tolist()) for place in wave.places]
            finished = scheduling.decode(wave, cache, arms, jobs, max_tokens, float(temperature))
            for done, written in finished:
                for arm, reply in zip(chunk, written, strict=False):
                    replies[arm][done.place] = reply.tokens
                if progress:
                    progress(len(chunk) / arms.count / len(prompts))
    return replies if arms.has_axis else replies[0]


def no_room(length: int, max_tokens: int, short_length: int, max_length: int) -> str | None:
    """Why a prompt of this length cannot have such a reply, if it cannot."""
    limit = short_length if length <= short_length else max_length
    if length + max_tokens - 1 <= limit:
        return None
    why = "its limit" if limit == max_length else "where LongRoPE changes its table"
    return f"has {length} tokens, and {max_tokens} more would take the model past {limit}, {why}"


def _prefill(wave: Wave, arms: Arms, in_replies: int) -> Iterator[tuple[range, list[KeysValues]]]:
    """For each chunk of arms, every layer's keys and values."""
    layers, shared, below = wave.model.layers, wave.embed(), []
    split = layers if arms.reply_only else arms.lowest
    for index, work in enumerate(wave.works(lambda pack: pack.tails(1))[:split]):
        shared, _, keys_values = wave.through(index, shared, work, keep=True)
        below.append(keys_values)
    works = wave.works(lambda pack: pack.tails(1), arms.count)
    for chunk in wave.chunks(arms.count, (layers - split) * wave.capacity + in_replies):
        h, cache = shared, list(below)
        for index in range(split, layers):
            h, _, keys_values = wave.through(index, h, works[index], (arms, chunk), keep=True)
            cache.append(keys_values)
        yield chunk, cache
