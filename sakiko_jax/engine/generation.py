"""Steered generation."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from sakiko_jax.engine import request, scheduling
from sakiko_jax.engine.batching import Batching, kept_width, power_of_two
from sakiko_jax.engine.packing import PackedTree
from sakiko_jax.engine.request import Arms, Prompts, Row
from sakiko_jax.engine.scoring import Progress
from sakiko_jax.engine.wave import Wave, waves
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import Edits
from sakiko_jax.models.mixers.interface import State
from sakiko_jax.models.model import Model, check_model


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
    """Writes a reply to each prompt, with or without an edit.

    Args:
      model: From `load`.
      prompts: A list of token ids for each row.
      edit: An `Edit`, or several. Positions "all" and "reply" go on applying while decoding. With
        "reply", all arms share one pass over the prompt.
      max_tokens: The longest reply.
      temperature: Zero is greedy. Otherwise tokens are drawn from `softmax(logits / temperature)`.
      seed: A row's noise depends on this and on its index alone, so arms differ only by the edit.
      stop: Tokens that end a reply, which includes them. By default the model's end tokens.
      indices: Each row's index for the noise, when the rows are part of a larger set.
      batching: Sizes that trade memory for speed.
      progress: Called with each finished share of the work; the shares sum to one.

    Returns:
      Each row's reply as a list of token ids or, if the edit has an arm axis, that for each arm.

    Raises:
      InputError: If an argument is malformed, a prompt has no room for `max_tokens` more, or
        float16 overflows.

    Examples:
      >>> import sakiko_jax as sj
      >>> sj.generate(model, [[3, 4, 5], [3, 6]], max_tokens=2)
      [[2, 1], [2, 2]]
    """
    check_model(model)
    rows, arms = request.check(model.spec, prompts, None, edit)
    request.check_counts(max_tokens=max_tokens)
    limits = model.spec.short_length, model.spec.max_length
    for i, row in enumerate(rows):
        if why := no_room(len(row.prompt), max_tokens, *limits):
            raise InputError(f"Row {i} {why}. Lower max_tokens.")
    request.check_temperature(temperature)
    stop_tokens = _stop_tokens(model.end_tokens if stop is None else stop)
    noise_indices = np.arange(len(prompts)) if indices is None else np.asarray(indices)
    if noise_indices.shape != (len(prompts),):
        raise InputError(f"There are {noise_indices.size} indices for {len(prompts)} prompts.")

    def job(row_index: int, arms_of_job: Sequence[int]) -> scheduling.Job:
        return scheduling.Job(
            row_index,
            arms_of_job,
            is_done=lambda tokens: tokens[-1] in stop_tokens,
            edited=rows[row_index].edited[:, -2:],
            seed=(seed, noise_indices[row_index]),
        )

    replies: list[list] = [[[] for _ in prompts] for _ in range(arms.count)]
    for wave in waves(model, rows, batching, arms.count if arms.edits else 0, Row.before_last):
        for chunk, states in _prefill(wave, arms, max_tokens):
            jobs = [job(index, wave.fill_devices(chunk).tolist()) for index in wave.row_indices]
            finished = scheduling.decode(wave, states, arms, jobs, max_tokens, float(temperature))
            for done, by_arm in finished:
                for arm, reply in zip(chunk, by_arm, strict=False):
                    replies[arm][done.row_index] = reply.tokens
                if progress:
                    progress(len(chunk) / arms.count / len(prompts))
            del states  # Before the next chunk's are made.
    return replies if arms.has_axis else replies[0]


def no_room(length: int, max_tokens: int, short_length: int, max_length: int) -> str | None:
    """Why a prompt has no room for its reply, as the end of a sentence; None if it has.

    Args:
      length: Of the prompt.
      max_tokens: The longest reply.
      short_length: `Spec.short_length`. A sequence cannot cross it while it is being decoded.
      max_length: The model's limit.
    """
    limit = short_length if length <= short_length else max_length
    if length + max_tokens - 1 <= limit:
        return None
    why = "its limit" if limit == max_length else "where LongRoPE changes its table"
    return f"has {length} tokens, and {max_tokens} more would take the model past {limit}, {why}"


def _stop_tokens(stop: Collection[int]) -> set[int]:
    if not isinstance(stop, Collection) or not all(isinstance(t, int | np.integer) for t in stop):
        raise InputError(f"`stop` must be a list of token ids, not {stop!r}.")
    return set(map(int, stop))


def _prefill(wave: Wave, arms: Arms, max_tokens: int) -> Iterator[tuple[range, dict[int, State]]]:
    """For each chunk of arms that can be decoded together, every layer's state over the prompts."""
    layers = range(wave.model.layers)
    split = len(layers) if arms.reply_only else arms.lowest
    below, above = layers[:split], layers[split:]
    shared = wave.forward(wave.schedule(PackedTree.prompt_ends), below, keep_states=below)
    schedule = wave.schedule(PackedTree.prompt_ends, arms.count)
    most_rows = max(len(packed.rows) for packed in wave.trees)
    slots = min(power_of_two(most_rows), wave.sizes.slots(max_tokens, wave.capacity))
    blocks = wave.model.spec.blocks
    cached = kept_width(blocks[split:], wave.capacity, power_of_two(most_rows))
    cached += kept_width(blocks, slots * max_tokens, slots)
    for chunk in wave.arm_chunks(arms.count, cached, slots):
        edited = wave.forward(
            schedule, above, shared.output, edited=(arms, chunk), keep_states=above
        )
        yield chunk, shared.states | edited.states
        del edited  # Before the next chunk's states are made.
