"""Continuous batching: replies wait in a queue, and take a slot as soon as one is free."""

import collections
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from sakiko_jax.engine import decoding
from sakiko_jax.engine.attention import KeysValues
from sakiko_jax.engine.batching import padded_rows
from sakiko_jax.engine.memory import return_freed_memory
from sakiko_jax.engine.packing import Pack
from sakiko_jax.engine.programs import Kernel, fetch
from sakiko_jax.engine.request import Arms
from sakiko_jax.engine.wave import Wave, check_overflow

_LEAST_SLOTS = 4  # With fewer than this, a step costs only the reading of the weights.
_BLOCK_SLOTS = 16  # Neighbours in the queue share most of their prompts' keys.
# Most replies are short, so their caches start at this many tokens and grow only when one must.
_FIRST_ROOM, _GROWTH = 96, 4


class Reply(NamedTuple):
    """What the model wrote, and the logit with which it chose each token."""

    tokens: list[int]
    logits: list[float]


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """One row's replies under some arms, which share a slot.

    Attributes:
      place: Of the row, in the request.
      arms: Which arms of the edits. All jobs of a queue have equally many.
      is_done: Whether a reply that has these tokens so far should stop.
      edited: For each edit, whether it acts on the last prompt token, and on the reply.
      seed: The run's seed and the row's index, from which the sampling noise follows.
    """

    place: int
    arms: Sequence[int]
    is_done: Callable[[list[int]], bool]
    edited: Any
    seed: tuple[int, int] = (0, 0)


class _Writing:
    """A job in its slot."""

    def __init__(self, job: Job, pack: Pack, row: int) -> None:
        self.job, self.step, self.prompt = job, 0, pack.prompt_nodes(row)
        self.tokens = np.full(len(job.arms), pack.rows[row].prompt[-1], np.int32)
        self.replies = [Reply([], []) for _ in job.arms]
        self.open = set(range(len(job.arms)))


def decode(
    wave: Wave,
    cache: list[KeysValues],
    arms: Arms,
    jobs: Sequence[Job],
    max_tokens: int,
    temperature: float = 0.0,
) -> Iterator[tuple[Job, list[Reply]]]:
    """Each job with its reply under each of its arms, as it finishes.

    `cache` has every layer's keys and values for the wave's trees.
    """
    return_freed_memory()
    batch = _Batch(wave, cache, arms, jobs, max_tokens)
    while batch.refill():
        tokens, logits = batch.step(temperature)
        for tree, slots in enumerate(batch.slots):
            for slot, writing in enumerate(slots):
                if not (writing and writing.open):
                    continue
                writing.tokens, writing.step = tokens[tree, :, slot], writing.step + 1
                for arm in sorted(writing.open):
                    reply = writing.replies[arm]
                    reply.tokens.append(int(writing.tokens[arm]))
                    reply.logits.append(float(check_overflow(logits[tree, arm, slot], wave.model)))
                    if writing.step == max_tokens or writing.job.is_done(reply.tokens):
                        writing.open.remove(arm)
                if not writing.open:
                    yield writing.job, writing.replies


class _Batch:
    """The slots of every tree of a wave, and their caches on the devices."""

    def __init__(
        self, wave: Wave, cache: list[KeysValues], arms: Arms, jobs: Sequence[Job], max_tokens: int
    ) -> None:
        self._wave, self._prompts, self._arms, self._max_tokens = wave, cache, arms, max_tokens
        self._queues = []
        for pack in wave.packs:
            rows = {place: row for row, place in enumerate(pack.places)}
            own = sorted((job for job in jobs if job.place in rows), key=lambda j: rows[j.place])
            self._queues.append(collections.deque(_Writing(j, pack, rows[j.place]) for j in own))
        self._idle = next(queue[0] for queue in self._queues if queue)  # For its arrays' shapes.
        size = padded_rows(min(max(map(len, self._queues)), wave.sizes.rows(max_tokens)))
        self.slots: list[list[_Writing | None]] = [[None] * size for _ in wave.packs]
        self._replies: list[decoding.ReplyCache] = []
        self._room = min(_FIRST_ROOM, max_tokens)

    def refill(self) -> bool:
        """Gives free slots to waiting jobs, or else drops them. False when all work is done."""
        changed = False
        for slots, queue in zip(self.slots, self._queues, strict=True):
            for slot, writing in enumerate(slots):
                if not (writing and writing.open) and (writing or queue):
                    slots[slot], changed = queue.popleft() if queue else None, True
        if not (busy := max(sum(map(bool, slots)) for slots in self.slots)):
            return False
        if self._replies and (size := padded_rows(max(busy, _LEAST_SLOTS))) < len(self.slots[0]):
            self._shrink(size)
        if changed:
            self._lay_out()
        return True

    def step(self, temperature: float) -> tuple[np.ndarray, np.ndarray]:
        """The next tokens and their logits, `[trees, arms, slots]`."""
        model, layout = self._wave.model, self._wave.layout
        ends = model.spec, model.params["ends"]
        tokens = layout.place(self._table(lambda w: w.tokens).swapaxes(1, 2), layout.by_arm)
        if not self._replies:
            self._replies = decoding.empty_caches(layout, tokens, self._prompts, self._room)
        if self._table(lambda w: w.step).max() == self._room:
            self._room = min(_GROWTH * self._room, self._max_tokens)
            self._resize(decoding.lengthened, self._room)
        edited = self._table(lambda w: np.asarray(w.job.edited, bool)[:, min(w.step, 1)])
        steps, *masks = layout.place(
            [self._table(lambda w: np.int32(w.step)), *np.moveaxis(edited, -1, 0)], layout.by_tree
        )
        h = decoding.embed(layout, *ends, tokens)
        for index, (which, edits) in enumerate(self._edits):
            state = h, self._prompts[index], self._replies[index], self._wave.nodes, self._placed
            h, self._replies[index] = decoding.through_layer(
                layout, *model.block(index), *state, steps, edits, tuple(masks[i] for i in which)
            )
        return fetch(decoding.choose(layout, *ends, h, self._seeds, steps, temperature))

    def _table(self, value: Callable[[_Writing], Any]) -> np.ndarray:
        """By tree and slot, with zeros for free slots. Spare devices repeat the last tree."""
        zero = np.zeros_like(value(self._idle))
        rows = [[value(w) if w else zero for w in slots] for slots in self.slots]
        return np.array(rows + rows[-1:] * (self._wave.layout.trees - len(rows)))

    def _shrink(self, size: int) -> None:
        kept = [np.argsort([not w for w in slots], kind="stable")[:size] for slots in self.slots]
        self.slots = [[slots[i] for i in own] for slots, own in zip(self.slots, kept, strict=True)]
        placed = self._wave.layout.stacked([own.astype(np.int32) for own in kept])
        self._resize(decoding.keep_slots, placed)

    def _resize(self, change: Kernel, argument: Any) -> None:
        """A layer at a time, so that the old caches and the new never all exist together."""
        for index, cache in enumerate(self._replies):
            self._replies[index] = jax.block_until_ready(change(self._wave.layout, cache, argument))
        return_freed_memory()

    def _lay_out(self) -> None:
        wave, layout = self._wave, self._wave.layout
        self._placed = layout.stacked([*map(_in_tree, wave.packs, self.slots)])
        seeds = self._table(lambda w: np.array(w.job.seed).astype(np.uint32))
        self._seeds = layout.place(seeds, layout.by_tree)
        chosen = self._table(lambda w: np.array(w.job.arms)).swapaxes(1, 2)
        by_layer = (self._arms.at(index, chosen) for index in range(wave.model.layers))
        self._edits = [(which, layout.place(edits, layout.by_arm)) for which, edits in by_layer]


def _in_tree(pack: Pack, slots: list[_Writing | None]) -> decoding.Slots:
    ends = np.array([np.append(-1, w.prompt)[-2:] if w else (-1, 0) for w in slots], np.int32)
    blocks = ends[:, 0].reshape(-1, min(len(slots), _BLOCK_SLOTS))
    seen = [np.unique(block[block >= 0]) for block in blocks]
    listed = [pack.keys_seen_by(nodes) for nodes in seen]
    keys, chunks = (np.stack(column) for column in zip(*listed, strict=True))
    return decoding.Slots(ends[:, 1], ends[:, 0], keys, chunks)
