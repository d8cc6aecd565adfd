"""The repair's stages in careful PyTorch.

- Each prompt is prefilled once in the whole run, in a batch of similar lengths and with no logits.
  Its cache serves its baseline, its arms, and later the training or the controls.
- Gate features come from the baseline's first step.
- Decoding is batched continuously: a finished reply gives its slot to the next.
- Training runs the layers up to the edit once. A step is the targets' tokens in the layers above,
  with no gradients for weights, and logits only for real tokens.

With `share_prefixes`, a prompt also starts from the cache of the one before it in sorted order.
"""

import dataclasses
import itertools
import math
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from repair_workload import STAGES, Lesson, Repair, Request, Vectors
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch_layers import AppendingCache, Layers, Pair, Prefix, SlotCache

from sakiko_jax.chat.templates import ChatTemplate

_PREFILL_TOKENS = {"cpu": 2048, "cuda": 16384}  # In a batch. More would spill a CPU's caches.
_MOST_PADDING = 0.05
_FINAL_RATE = 0.1  # Of the first, where the cosine ends.


@dataclasses.dataclass
class _Reply:
    """A reply in progress. `last` is its newest token, which is at `position`."""

    row: int
    vector: Tensor
    is_enough: Callable[[list[int]], bool] | None
    last: int
    position: int
    tokens: list[int]


class Careful:
    def __init__(
        self, model: Any, work: Repair, chat: ChatTemplate, slots: int, share_prefixes: bool
    ) -> None:
        self._layers, self._work, self._chat = Layers(model), work, chat
        self._slots, self._share_prefixes = slots, share_prefixes
        self._below, self._above = slice(work.layer + 1), slice(work.layer + 1, None)
        self._reused = {tuple(p) for stage in ("vectors", "controls") for p in work.prompts(stage)}
        self._kept: dict[tuple[int, ...], Prefix] = {}
        longest = max(len(prompt) for stage in STAGES for prompt in work.prompts(stage))
        (like,) = self._prefill_batch(work.prompts("train")[:1])
        self._cache = SlotCache(like, slots, longest + work.max_tokens)
        self._warm_up(like)

    def prepare(self, stage: str) -> None:
        """A resumed run has lost the caches of earlier stages, which have been timed already."""
        if stage in ("vectors", "controls"):
            list(self._prefixes(self._work.prompts(stage)))

    @torch.no_grad()
    def write(self, stage: str, requests: list[Request]) -> tuple[list[list[int]], np.ndarray]:
        """The reply to each request, and the gate features of each of the stage's rows."""
        work, prompts = self._work, self._work.prompts(stage)
        written: list[list[int]] = [[] for _ in requests]
        features = np.zeros((len(prompts), self._layers.width), np.float32)

        def arrivals() -> Iterator[tuple[_Reply, Prefix]]:
            for row, prefix in self._prefixes(prompts):
                is_enough, prompt = work.is_enough(stage, row, self._chat), prompts[row]
                for request, tokens in zip(requests, written, strict=True):
                    if request.row == row:
                        vector = self._vector(request.vector)
                        reply = _Reply(row, vector, is_enough, prompt[-1], len(prompt) - 1, tokens)
                        yield reply, prefix

        waiting, active = arrivals(), []
        while active := self._refill(active, waiting):
            tokens, unedited = self._step(active)
            for reply, token, activation in zip(active, tokens, unedited, strict=True):
                if not reply.tokens:
                    features[reply.row] = activation.float().cpu().numpy()
                reply.tokens.append(token)
                reply.last, reply.position = token, reply.position + 1
        return written, features

    def train(self) -> Vectors:
        return {action: self._fit(lesson) for action, lesson in self._work.lessons.items()}

    def _warm_up(self, prefix: Prefix) -> None:
        """The first steps start thread pools and kernels, and the first optimizer imports much."""
        prompt = self._work.prompts("train")[0]
        with torch.no_grad():
            self._step([_Reply(0, self._vector(None), None, 0, len(prompt), [])] * self._slots)
        self._kept[tuple(prompt)] = prefix
        self._fit(Lesson([prompt], [[0, 0]], [[1.0, 1.0]], [[0]]))
        self._kept.clear()

    def _tensor(self, values: Any) -> Tensor:
        return torch.tensor(values, device=self._layers.device)

    def _vector(self, vector: np.ndarray | None) -> Tensor:
        given = np.zeros(self._layers.width, np.float32) if vector is None else vector
        return self._tensor(given).to(self._layers.dtype)

    def _prefixes(self, prompts: list[list[int]]) -> Iterator[tuple[int, Prefix]]:
        """Each row's cache, less its last token, which an arm edits. They are made as needed."""
        kept = {i: self._kept[tuple(p)] for i, p in enumerate(prompts) if tuple(p) in self._kept}
        yield from kept.items()
        new = {i: prompt for i, prompt in enumerate(prompts) if i not in kept}
        for row, prefix in (self._by_prefix if self._share_prefixes else self._by_length)(new):
            if tuple(prompts[row]) in self._reused:  # A view would keep its whole batch alive.
                self._kept[tuple(prompts[row])] = [(k.clone(), v.clone()) for k, v in prefix]
            yield row, prefix

    def _by_length(self, prompts: dict[int, list[int]]) -> Iterator[tuple[int, Prefix]]:
        rows = sorted(prompts, key=lambda row: -len(prompts[row]))
        while rows:
            longest = len(prompts[rows[0]])
            fitting = rows[: max(1, _PREFILL_TOKENS[self._layers.device.type] // longest)]
            batch = [row for row in fitting if len(prompts[row]) >= (1 - _MOST_PADDING) * longest]
            yield from zip(batch, self._prefill_batch([prompts[row] for row in batch]), strict=True)
            rows = rows[len(batch) :]

    @torch.no_grad()
    def _prefill_batch(self, prompts: list[list[int]]) -> list[Prefix]:
        # Padded on the right, so that causal attention needs no mask.
        tokens, cache = (
            pad_sequence([self._tensor(p[:-1]) for p in prompts], True),
            AppendingCache({}),
        )
        positions = torch.arange(tokens.shape[1], device=tokens.device)[None]
        self._layers.run(slice(None), self._layers.embed(tokens), positions, cache, None)
        return [
            [(k[i, :, : len(p) - 1], v[i, :, : len(p) - 1]) for k, v in cache.joined.values()]
            for i, p in enumerate(prompts)
        ]

    @torch.no_grad()
    def _by_prefix(self, prompts: dict[int, list[int]]) -> Iterator[tuple[int, Prefix]]:
        previous: list[int] = []
        states: dict[int, Pair] = {}
        for row in sorted(prompts, key=prompts.__getitem__):
            tokens = prompts[row][:-1]
            shared = len(os.path.commonprefix([previous, tokens[:-1]]))
            cache = AppendingCache(
                {i: (k[:, :, :shared], v[:, :, :shared]) for i, (k, v) in states.items()}
            )
            every = torch.arange(len(tokens), device=self._layers.device)
            hidden = self._layers.embed(self._tensor([tokens[shared:]]))
            mask = every <= every[None, None, shared:, None]
            self._layers.run(slice(None), hidden, every[None, shared:], cache, mask)
            previous, states = tokens, cache.joined
            yield row, [(k[0], v[0]) for k, v in states.values()]

    def _is_done(self, reply: _Reply) -> bool:
        if len(reply.tokens) == self._work.max_tokens or reply.last in self._work.end_tokens:
            return True
        return bool(reply.is_enough and reply.is_enough(reply.tokens))

    def _refill(
        self, active: list[_Reply], waiting: Iterator[tuple[_Reply, Prefix]]
    ) -> list[_Reply]:
        """A finished reply's slot goes to one that waits or, if none does, to the last slot's."""
        for slot in reversed(range(len(active))):
            if not self._is_done(active[slot]):
                continue
            if arrival := next(waiting, None):
                active[slot], prefix = arrival
                self._cache.load(slot, prefix)
            elif (last := active.pop()) and slot < len(active):
                active[slot] = last
                self._cache.load(slot, self._cache.view(len(active), last.position))
        for reply, prefix in itertools.islice(waiting, self._slots - len(active)):
            self._cache.load(len(active), prefix)
            active.append(reply)
        return active

    def _step(self, active: list[_Reply]) -> tuple[list[int], Tensor]:
        """Each reply's next token, and its activation just before the edit."""
        positions = self._tensor([reply.position for reply in active])
        context = positions[:, None], self._cache, self._cache.begin_step(positions)
        hidden = self._layers.embed(self._tensor([[reply.last] for reply in active]))
        unedited = self._layers.run(self._below, hidden, *context)
        vectors = torch.stack([reply.vector for reply in active])[:, None]
        hidden = self._layers.run(self._above, unedited + vectors, *context)
        return self._layers.logits(hidden[:, 0]).argmax(-1).tolist(), unedited[:, 0]

    def _fit(self, lesson: Lesson) -> np.ndarray:
        layers, layer = self._layers, self._work.layer
        prefixes = [self._kept[tuple(prompt)] for prompt in lesson.prompts]
        pairs = zip(lesson.prompts, lesson.targets, strict=True)
        tokens, targets, weights = (
            pad_sequence([*map(self._tensor, rows)], True)
            for rows in ([p[-1:] + t[:-1] for p, t in pairs], lesson.targets, lesson.weights)
        )
        starts, is_real = self._tensor([len(p) - 1 for p in lesson.prompts]), weights > 0
        steps = torch.arange(tokens.shape[1], device=layers.device)

        def context(rows: list[int], length: int, which: slice) -> tuple[Tensor, Any, Tensor]:
            """Positions, cache and mask for the first `length` target tokens of some rows."""
            earlier = {
                i: tuple(_stack([prefixes[row][i][part] for row in rows]) for part in (0, 1))
                for i in range(layers.count)[which]
            }
            start = starts[rows].view(-1, 1, 1, 1)
            of_prefix = torch.arange(int(start.max()), device=layers.device) < start
            causal = (steps[:length] <= steps[:length, None]).expand(len(rows), 1, -1, -1)
            mask = torch.cat([of_prefix.expand(-1, -1, length, -1), causal], -1)
            return starts[rows, None] + steps[:length], AppendingCache(earlier), mask

        inputs, outputs, size = [], [], len(lesson.batches[0])
        for first in range(0, len(tokens), size):
            rows = [*range(len(tokens))][first : first + size]
            lower = context(rows, len(steps), self._below)
            inputs.append(layers.run(slice(layer), layers.embed(tokens[rows]), *lower))
            outputs.append(layers.run(slice(layer, layer + 1), inputs[-1], *lower))
        unedited = torch.cat(outputs)
        typical = torch.cat(inputs)[is_real].float().square().mean(-1).sqrt().quantile(0.5).item()

        vector = torch.zeros(layers.width, device=layers.device, requires_grad=True)
        adam = torch.optim.Adam([vector])
        for step, rows in enumerate(lesson.batches):
            cosine = (1 + math.cos(math.pi * step / len(lesson.batches))) / 2
            decay = _FINAL_RATE + (1 - _FINAL_RATE) * cosine
            adam.param_groups[0]["lr"] = self._work.rate * typical * decay
            length = max(len(lesson.targets[row]) for row in rows)
            real = is_real[rows, :length]
            hidden = unedited[rows, :length] + vector.to(layers.dtype)
            hidden = layers.run(self._above, hidden, *context(rows, length, self._above))
            losses = torch.nn.functional.cross_entropy(
                layers.logits(hidden[real]), targets[rows, :length][real], reduction="none"
            )
            shares = weights[rows, :length][real]
            adam.zero_grad()
            (losses @ shares / shares.sum()).backward()
            adam.step()
        return vector.detach().cpu().numpy()


def _stack(states: list[Tensor]) -> Tensor:
    """Rows' [H, T, K] as one [B, H, T, K], padded on the right."""
    return pad_sequence([x.transpose(0, 1) for x in states], True).transpose(1, 2)
