"""Continuous batching: replies wait in a queue, and take a slot as soon as one is free."""

import collections
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike, Bool

from sakiko_jax.engine import decoding
from sakiko_jax.engine.batching import padded_slots
from sakiko_jax.engine.memory import return_freed_memory
from sakiko_jax.engine.packing import PackedTree
from sakiko_jax.engine.programs import MeshProgram, fetch
from sakiko_jax.engine.request import Arms
from sakiko_jax.engine.walk import Streams, walk
from sakiko_jax.engine.wave import Wave, check_overflow
from sakiko_jax.models.mixers.interface import State

_LEAST_SLOTS = 4  # With fewer than this, a step costs only the reading of the weights.
_BLOCK_SLOTS = 16  # Neighbours in the queue share most of their prompts' nodes.
# Most replies are short, so their caches start at this many tokens and grow only when one must.
_FIRST_ROOM, _GROWTH = 96, 4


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
    """A job and how far it has come. `tokens` has the one that each arm reads next."""

    def __init__(self, job: Job, packed: PackedTree, row: int) -> None:
        self.job, self.step, self.prompt_nodes = job, 0, packed.prompt_nodes(row)
        self.tokens = np.full(len(job.arms), packed.rows[row].prompt[-1], np.int32)
        self.replies = [Reply([], [], []) for _ in job.arms]
        self.unfinished = set(range(len(job.arms)))


class _Batch:
    """The slots of every tree of a wave, and their caches on the devices."""

    def __init__(
        self,
        wave: Wave,
        prompt_states: dict[int, State],
        arms: Arms,
        jobs: Sequence[Job],
        max_tokens: int,
    ) -> None:
        self._wave, self._arms, self._max_tokens = wave, arms, max_tokens
        self._prompt_states = [prompt_states[layer] for layer in range(wave.model.layers)]
        self._queues = [_queue(packed, jobs) for packed in wave.trees]
        self._example = next(queue[0] for queue in self._queues if queue)  # For its arrays' shapes.
        size = padded_slots(min(max(map(len, self._queues)), wave.sizes.slots(max_tokens)))
        self.slots: list[list[_ActiveJob | None]] = [[None] * size for _ in wave.trees]
        self._caches: list[decoding.ReplyCache] = []
        self._room = min(_FIRST_ROOM, max_tokens)

    def refill(self) -> bool:
        """Gives free slots to waiting jobs, or else drops them. False when all work is done."""
        changed = False
        for slots, queue in zip(self.slots, self._queues, strict=True):
            for slot, active in enumerate(slots):
                if not (active and active.unfinished) and (active or queue):
                    slots[slot], changed = queue.popleft() if queue else None, True
        if not (busy := max(sum(map(bool, slots)) for slots in self.slots)):
            return False
        if self._caches and (size := padded_slots(max(busy, _LEAST_SLOTS))) < len(self.slots[0]):
            self._shrink(size)
        if changed:
            self._put_slots()
        return True

    def step(self, temperature: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What `decoding.choose` gives for the next tokens, each `[trees, arms, slots]`."""
        model, layout = self._wave.model, self._wave.layout
        embedder = model.spec, model.embedder_params
        tokens = layout.put(self._table(lambda a: a.tokens).swapaxes(1, 2), layout.by_arm)
        if not self._caches:
            self._caches = decoding.empty_caches(layout, tokens, self._prompt_states, self._room)
        if self._table(lambda a: a.step).max() == self._room:
            self._room = min(_GROWTH * self._room, self._max_tokens)
            self._resize(decoding.lengthen, self._room)
        edited = self._table(lambda a: np.asarray(a.job.edited, bool)[:, min(a.step, 1)])
        steps, *masks = layout.put(
            [self._table(lambda a: np.int32(a.step)), *np.moveaxis(edited, -1, 0)], layout.by_tree
        )

        def run_layer(layer: int, stream: Streams) -> tuple[Streams, None]:
            which, edits = self._edits[layer]
            stream, self._caches[layer] = decoding.forward(
                layout,
                *model.block(layer),
                stream,
                self._prompt_states[layer],
                self._caches[layer],
                self._wave.nodes,
                self._slots_in_trees,
                steps,
                edits,
                tuple(masks[i] for i in which),
            )
            return stream, None

        trace = walk(run_layer, decoding.embed(layout, *embedder, tokens), range(model.layers))
        sampling = self._seeds, steps, self._bias, temperature
        return fetch(decoding.choose(layout, *embedder, trace.output, *sampling))

    def _table(self, value: Callable[[_ActiveJob], Any]) -> np.ndarray:
        """By tree and slot, with zeros for free slots. Spare devices repeat the last tree."""
        zero = np.zeros_like(value(self._example))
        rows = [[value(active) if active else zero for active in slots] for slots in self.slots]
        return np.array(rows + rows[-1:] * (self._wave.layout.trees - len(rows)))

    def _shrink(self, size: int) -> None:
        """Keeps `size` slots of each tree, the busy ones first."""
        kept = [np.argsort([not a for a in slots], kind="stable")[:size] for slots in self.slots]
        pairs = zip(self.slots, kept, strict=True)
        self.slots = [[slots[i] for i in indices] for slots, indices in pairs]
        on_devices = self._wave.layout.put_trees([indices.astype(np.int32) for indices in kept])
        self._resize(decoding.keep_slots, on_devices)

    def _resize(self, change: MeshProgram, argument: Any) -> None:
        """A layer at a time, so that the old caches and the new never all exist together."""
        for layer, cache in enumerate(self._caches):
            self._caches[layer] = jax.block_until_ready(change(self._wave.layout, cache, argument))
        return_freed_memory()

    def _put_slots(self) -> None:
        """Tells the devices each slot's prompt, seed, bias and arms."""
        wave, layout = self._wave, self._wave.layout
        self._slots_in_trees = layout.put_trees([*map(_locate_slots, wave.trees, self.slots)])
        seeds = self._table(lambda a: np.array(a.job.seed).astype(np.uint32))
        self._seeds = layout.put(seeds, layout.by_tree)
        bias = decoding.LogitBias(
            self._table(lambda a: np.int32(a.job.bias.token)),
            self._table(lambda a: np.float32(a.job.bias.amount)),
        )
        self._bias = layout.put(bias, layout.by_tree)
        chosen = self._table(lambda a: np.array(a.job.arms)).swapaxes(1, 2)
        by_layer = (self._arms.at(layer, chosen) for layer in range(wave.model.layers))
        self._edits = [(which, layout.put(edits, layout.by_arm)) for which, edits in by_layer]


def _queue(packed: PackedTree, jobs: Sequence[Job]) -> collections.deque[_ActiveJob]:
    """The jobs whose prompts are in this tree, in the tree's order of rows."""
    row_of = {index: row for row, index in enumerate(packed.row_indices)}
    in_tree = sorted((j for j in jobs if j.row_index in row_of), key=lambda j: row_of[j.row_index])
    return collections.deque(_ActiveJob(job, packed, row_of[job.row_index]) for job in in_tree)


def _locate_slots(packed: PackedTree, slots: list[_ActiveJob | None]) -> decoding.Slots:
    last_two = [np.append(-1, active.prompt_nodes)[-2:] if active else (-1, 0) for active in slots]
    before_last, last = np.array(last_two, np.int32).T
    blocks = before_last.reshape(-1, min(len(slots), _BLOCK_SLOTS))
    by_block = [packed.ancestors(np.unique(block[block >= 0])) for block in blocks]
    ancestors, chunks = (np.stack(column) for column in zip(*by_block, strict=True))
    return decoding.Slots(last, before_last, ancestors, chunks)
