"""Prompts that are read once, and then answered under any number of added vectors."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from sakiko_jax.engine import request, scheduling
from sakiko_jax.engine.batching import Batching
from sakiko_jax.engine.request import Prompts
from sakiko_jax.engine.scheduling import Reply
from sakiko_jax.engine.scoring import Point, Progress, scaled
from sakiko_jax.engine.wave import Wave, waves
from sakiko_jax.interventions import Edit
from sakiko_jax.models.model import Model


class Order(NamedTuple):
    """One greedy reply to write.

    Attributes:
      place: Of its prompt, among those given to `prefill`.
      vector: Added from the last prompt token on. None leaves the model unedited.
      is_enough: Whether to stop after these tokens, before the model's own end token.
    """

    place: int
    vector: Float[np.ndarray, " D"] | None = None
    is_enough: Callable[[list[int]], bool] | None = None


class Prefilled:
    """As many prompts as the devices hold at once, with every layer's keys and values.

    Attributes:
      places: Which prompts these are.
      activations: Of each one's last token at the point, `[places, D]`.
    """

    def __init__(self, wave: Wave, point: Point, progress: Progress) -> None:
        self._wave, self.places, self._cache = wave, wave.places, []
        h = wave.embed()
        for index, work in enumerate(wave.works(lambda pack: pack.tails(1))):
            taps = point[:1] * (index == point[1])
            h, tapped, keys_values = wave.through(index, h, work, taps=taps, keep=True)
            self._cache.append(keys_values)
            if taps:
                self.activations = wave.pooled(tapped[point[0]], 1).astype(np.float32)
            jax.block_until_ready(h)
            progress(1 / wave.model.layers)

    def write(
        self, orders: Sequence[Order], point: Point, max_tokens: int, progress: Progress
    ) -> list[Reply]:
        """The reply to each order, with its end token if it reached one."""
        model = self._wave.model
        nothing = np.zeros(model.spec.blocks[point[1]].width_at(point[0]), np.float32)
        vectors = np.stack([nothing if o.vector is None else o.vector for o in orders])
        edit = Edit("add", *point, vectors, positions="reply")
        arms, ends = request.check_arms(model.spec, [edit], may_add_zero=True), model.end_tokens

        def job(arm: int, order: Order) -> scheduling.Job:
            def is_done(tokens: list[int]) -> bool:
                return tokens[-1] in ends or bool(order.is_enough and order.is_enough(tokens))

            return scheduling.Job(order.place, [arm], is_done, [[order.vector is not None] * 2])

        jobs, replies = [job(*pair) for pair in enumerate(orders)], {}
        for done, (reply,) in scheduling.decode(self._wave, self._cache, arms, jobs, max_tokens):
            replies[done.arms[0]] = reply
            progress(1 / len(orders))
        return [replies[arm] for arm in range(len(orders))]

    def release(self) -> None:
        """Frees the keys and values, which would otherwise outlive the next prompts' prefill."""
        self._cache.clear()


def prefill(
    model: Model, prompts: Prompts, point: Point, batching: Batching, progress: Progress
) -> Iterator[Prefilled]:
    """Runs the unedited model over the prompts, some at a time. Each part lasts until the next."""
    for wave in waves(model, request.check_rows(model.spec, prompts, None), batching):
        part = Prefilled(wave, point, scaled(progress, len(wave.places) / len(prompts)))
        yield part
        part.release()
