"""Continuous batching: replies wait in a queue, and take a slot as soon as one is free."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Bool

from sakiko_jax.engine import decoding, lanes
from sakiko_jax.engine.batching import power_of_two
from sakiko_jax.engine.memory import return_freed_memory
from sakiko_jax.engine.packing import PackedTree
from sakiko_jax.engine.programs import fetch
from sakiko_jax.engine.request import Arms
from sakiko_jax.engine.stage import Stage
from sakiko_jax.engine.walk import Streams
from sakiko_jax.engine.wave import Wave, check_overflow
from sakiko_jax.interventions import Edit
from sakiko_jax.models.mixers.contexts import Lanes
from sakiko_jax.models.mixers.interface import State

# Each step reads whole caches, so they hold this many tokens, doubled as often as a reply needs.
_LEAST_ROOM = 64
_SHRINK = 4  # Slots are dropped when only one in so many is busy.


class Reply(NamedTuple):
    """What the model wrote.

    Attributes:
      tokens: Their ids, with the end token if it reached one.
      logits: The logit of the token that it chose at each step, including any sampling noise.
      margins: At each step, the lead of the job's biased token over the best other one. Only the
        first means anything.
    """

    tokens: list[int]
    logits: list[float]
    margins: list[float]


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """One row's replies under some arms, which share a slot.

    Attributes:
      row_index: Where the row stands in the request.
      arms: Which arms of the edits. All jobs of a queue have equally many.
      is_done: Whether a reply that has these tokens so far should stop.
      edited: For each edit, whether it acts on the last prompt token, and on the reply.
      seed: The run's seed and the row's index, from which the sampling noise follows.
      bias: On the reply's first token.
      opening: Tokens with which the reply is made to begin, whatever the model would choose.
    """

    row_index: int
    arms: Sequence[int]
    is_done: Callable[[list[int]], bool]
    edited: Bool[ArrayLike, "edits 2"]
    seed: tuple[int, int] = (0, 0)
    bias: decoding.LogitBias = decoding.NO_BIAS
    opening: Sequence[int] = ()


def decode(
    wave: Wave,
    prompt_states: dict[int, State],
    arms: Arms,
    jobs: Sequence[Job],
    max_tokens: int,
    temperature: float = 0.0,
) -> Iterator[tuple[Job, list[Reply]]]:
    """Writes the replies of some jobs.

    Args:
      wave: Holds the jobs' prompts.
      prompt_states: Every layer's state over the wave's trees.
      arms: The edits, of which each job names some arms.
      jobs: At least one.
      max_tokens: The longest reply.
      temperature: Zero is greedy.

    Yields:
      Each job with its reply under each of its arms, as it finishes.
    """
    return_freed_memory()
    batch = _Batch(wave, prompt_states, arms, jobs, max_tokens)
    while batch.refill():
        tokens, logits, margins = batch.step(temperature)
        for tree, slots in enumerate(batch.slots):
            for slot, active in enumerate(slots):
                if not (active and active.unfinished):
                    continue
                active.tokens = tokens[tree, :, slot]
                if active.step < len(active.job.opening):
                    active.tokens = np.full_like(active.tokens, active.job.opening[active.step])
                active.step += 1
                for arm in sorted(active.unfinished):
                    reply = active.replies[arm]
                    reply.tokens.append(int(active.tokens[arm]))
                    reply.logits.append(float(check_overflow(logits[tree, arm, slot], wave.model)))
                    reply.margins.append(float(margins[tree, arm, slot]))
                    if active.step == max_tokens or active.job.is_done(reply.tokens):
                        active.unfinished.remove(arm)
                if not active.unfinished:
                    yield active.job, active.replies


class _ActiveJob:
    """A job and how far it has come.

    Attributes:
      ends: The node of its last prompt token, that node's parent or -1, and its row.
      tokens: The one that each arm reads next.
      history: For each arm, a number that replies share while they have read the same tokens.
    """

    def __init__(self, job: Job, packed: PackedTree, row: int) -> None:
        self.job, self.step = job, 0
        self.ends = np.array([*np.append(-1, packed.prompt_nodes(row))[:-3:-1], row], np.int32)
        self.tokens = np.full(len(job.arms), packed.rows[row].prompt[-1], np.int32)
        self.history = np.zeros(len(job.arms), np.int32)
        self.replies = [Reply([], [], []) for _ in job.arms]
        self.unfinished = set(range(len(job.arms)))


class _Batch:
    """The slots of every tree of a wave, and their caches on the devices.

    From the lowest edit up, a slot holds a job, and the job's arms are vmapped. Below it, each arm
    of each job has a slot of its own, so that any two replies can share a lane.
    """

    def __init__(
        self,
        wave: Wave,
        prompt_states: dict[int, State],
        arms: Arms,
        jobs: Sequence[Job],
        max_tokens: int,
    ) -> None:
        self._wave, self._arms, self._max_tokens = wave, arms, max_tokens
        self._queues = [_queue(packed, jobs) for packed in wave.trees]
        self._example = next(queue[0] for queue in self._queues if queue)  # For its arrays' shapes.
        most = wave.sizes.slots(max_tokens, wave.capacity)
        size = power_of_two(min(max(map(len, self._queues)), most))
        self.slots: list[list[_ActiveJob | None]] = [[None] * size for _ in wave.trees]
        self._room = room = min(_LEAST_ROOM, max_tokens)
        self._arms_each = each = len(self._example.job.arms) // wave.layout.arms  # On a device.
        split, layers = arms.lowest if arms.edits else 0, range(wave.model.layers)
        below, above = ({i: prompt_states[i] for i in p} for p in (layers[:split], layers[split:]))
        self._shared = Stage(wave, below, (1, each * size, room))
        self._edited = Stage(wave, above, (each, size, room))

    def refill(self) -> bool:
        """Gives free slots to waiting jobs, or else drops them. False when all work is done."""
        changed = False
        for slots, queue in zip(self.slots, self._queues, strict=True):
            for slot, active in enumerate(slots):
                if active and not active.unfinished:
                    slots[slot], changed = None, True
            free = [slot for slot, active in enumerate(slots) if not active]
            for slot, active in zip(free, _admit(queue, len(free), len(slots)), strict=False):
                slots[slot], changed = active, True
        if not (busy := max(sum(map(bool, slots)) for slots in self.slots)):
            return False
        size = len(self.slots[0])
        fewer = max(size // _SHRINK, self._wave.sizes.least_slots)
        if busy <= fewer < size and not any(self._queues):
            self._shrink(fewer)
            changed = True
        if changed:
            self._put_jobs()
        return True

    def step(self, temperature: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What `decoding.choose` gives for the next tokens, each `[trees, arms, slots]`."""
        model, layout = self._wave.model, self._wave.layout
        steps, ends = self._table(lambda a: np.int32(a.step)), self._table(lambda a: a.ends)
        ends[:, 2:] = np.where(self._table(lambda a: a.step == 0), ends[:, 2:], -1)
        self._fit_room(int(steps.max()) + 1)
        own = self._lanes._replace(steps=lanes.by_lane(steps, self._lanes.slot))
        edited = self._table(lambda a: np.asarray(a.job.edited, bool)[:, min(a.step, 1)])
        masks = layout.put([*self._by_lane(edited).swapaxes(0, 1)], layout.by_tree)

        def edits_at(layer: int) -> tuple[tuple[Edit, ...], tuple]:
            which, edits = self._edits.get(layer, ([], ()))
            return edits, tuple(masks[i] for i in which)

        stream = self._shared_layers(steps, ends)
        stream = self._edited.forward(stream, own, ends.swapaxes(0, 1)[:, :, None], edits_at)
        on_devices = layout.put(own.steps[:, 0], layout.by_tree)
        sampling = self._seeds, on_devices, self._bias, temperature
        chosen = decoding.choose(layout, model.spec, model.embedder_params, stream, *sampling)
        tokens, logits, margins = (lanes.by_lane(x, own.of_slot[:, :1]) for x in fetch(chosen))
        return tokens, logits, margins

    def _shared_layers(self, steps: np.ndarray, ends: np.ndarray) -> Streams:
        """The input of the lowest edited layer, `[trees, arms, lanes, stream]`."""
        model, layout, tokens = self._wave.model, self._wave.layout, self._table(lambda a: a.tokens)

        def by_device(table: np.ndarray) -> np.ndarray:
            return np.broadcast_to(table, tokens.shape).reshape(layout.trees, layout.arms, -1)

        every_arm = range(tokens.shape[1])
        busy = by_device(self._table(lambda a: np.array([i in a.unfinished for i in every_arm])))
        flat_ends = np.stack([by_device(ends[:, i, None]) for i in range(ends.shape[1])])
        keys = flat_ends[0], by_device(self._table(lambda a: a.history)), by_device(tokens)
        shared = self._assign(keys, by_device(steps), busy)
        lane_of = shared.of_slot.reshape(tokens.shape)
        for slots, of_tree in zip(self.slots, lane_of, strict=False):
            for active, history in zip(slots, of_tree.T, strict=True):
                if active:
                    active.history = history
        newest, sources = layout.put(
            (lanes.by_lane(keys[2], shared.slot), self._by_lane(lane_of)), layout.by_arm
        )
        stream = decoding.embed(layout, model.spec, model.embedder_params, newest)
        return decoding.spread(layout, self._shared.forward(stream, shared, flat_ends), sources)

    def _assign(self, keys: Sequence[np.ndarray], steps: np.ndarray, busy: np.ndarray) -> Lanes:
        return lanes.assign(keys, steps, busy, lambda n: self._wave.sizes.lanes(n, busy.shape[2]))

    def _table(self, value: Callable[[_ActiveJob], Any]) -> np.ndarray:
        """`[trees, n, slots]` from a number or n of them for each job, with zeros for free slots.

        Spare devices repeat the last tree.
        """
        zero = np.zeros_like(value(self._example))
        rows = [[value(active) if active else zero for active in slots] for slots in self.slots]
        table = np.array(rows + rows[-1:] * (self._wave.layout.trees - len(rows)))
        return table.swapaxes(1, 2) if zero.ndim else table[:, None]

    def _by_lane(self, table: np.ndarray) -> np.ndarray:
        return lanes.by_lane(table, self._lanes.slot[:, :1])

    def _fit_room(self, longest: int) -> None:
        room = min(max(_LEAST_ROOM, power_of_two(longest)), self._max_tokens)
        if room != self._room:
            self._room = room
            self._shared.set_room(room)
            self._edited.set_room(room)

    def _shrink(self, size: int) -> None:
        """Keeps `size` slots of each tree, the busy ones first."""
        idle = ~self._table(lambda _: True)[:, 0]
        kept = np.argsort(idle, axis=1, kind="stable")[:, :size]
        pairs = zip(self.slots, kept, strict=False)
        self.slots = [[slots[i] for i in indices] for slots, indices in pairs]
        self._edited.keep_slots(kept)
        by_arm = [kept + arm * idle.shape[1] for arm in range(self._arms_each)]
        self._shared.keep_slots(np.hstack(by_arm))

    def _put_jobs(self) -> None:
        """Gives each job a lane, and tells the devices its seed, bias and arms."""
        layout = self._wave.layout
        last = self._table(lambda a: a.ends[0]).repeat(layout.arms, axis=1)
        busy = self._table(lambda _: True).repeat(layout.arms, axis=1)
        self._lanes = self._assign([last, np.indices(last.shape)[2]], np.zeros_like(last), busy)
        seeds = self._by_lane(self._table(lambda a: np.array(a.job.seed).astype(np.uint32)))
        bias = decoding.LogitBias(
            self._by_lane(self._table(lambda a: np.int32(a.job.bias.token)))[:, 0],
            self._by_lane(self._table(lambda a: np.float32(a.job.bias.amount)))[:, 0],
        )
        self._seeds, self._bias = layout.put((seeds.swapaxes(1, 2), bias), layout.by_tree)
        chosen = self._by_lane(self._table(lambda a: np.array(a.job.arms)))
        by_layer = {edit.layer: self._arms.at(edit.layer, chosen) for edit in self._arms.edits}
        self._edits = {
            layer: (which, layout.put(edits, layout.by_arm))
            for layer, (which, edits) in by_layer.items()
        }


def _queue(packed: PackedTree, jobs: Sequence[Job]) -> collections.deque[_ActiveJob]:
    """The jobs whose prompts are in this tree, in the tree's order of rows."""
    row_of = {index: row for row, index in enumerate(packed.row_indices)}
    in_tree = sorted((j for j in jobs if j.row_index in row_of), key=lambda j: row_of[j.row_index])
    return collections.deque(_ActiveJob(job, packed, row_of[job.row_index]) for job in in_tree)


def _admit(queue: collections.deque[_ActiveJob], free: int, slots: int) -> list[_ActiveJob]:
    """Takes jobs for the `free` slots. A row's jobs can share lanes only if they start together."""
    admitted: list[_ActiveJob] = []
    while queue:
        row, first = queue[0].job.row_index, itertools.islice(queue, max(1, slots // 4))
        together = sum(active.job.row_index == row for active in first)
        if len(admitted) + together > free:
            break
        admitted += [queue.popleft() for _ in range(together)]
    return admitted
