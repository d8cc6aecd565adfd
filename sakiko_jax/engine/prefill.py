"""Prompts that are read once, and then answered in any number of ways."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from sakiko_jax.engine import request, scheduling, tree
from sakiko_jax.engine.batching import Batching, Sizes
from sakiko_jax.engine.decoding import NO_BIAS, LogitBias
from sakiko_jax.engine.packing import PackedTree
from sakiko_jax.engine.request import Point, Prompts, Row
from sakiko_jax.engine.scheduling import Reply
from sakiko_jax.engine.scoring import Progress, scaled
from sakiko_jax.engine.wave import Wave, waves
from sakiko_jax.interventions import Edit
from sakiko_jax.models.model import Model


class Steering(NamedTuple):
    """How one reply is steered. By default it is not.

    Attributes:
      vector: Added from the last prompt token on.
      bias: On its first token. An amount of `-inf` bans that token there.
      opening: Tokens with which it is made to begin.
      edits: Of one arm each, in place of a vector. They too act from the last prompt token on.
    """

    vector: Float[np.ndarray, " D"] | None = None
    bias: LogitBias = NO_BIAS
    opening: Sequence[int] = ()
    edits: tuple[Edit, ...] = ()

    @property
    def is_edited(self) -> bool:
        """Whether it changes activations."""
        return self.vector is not None or bool(self.edits)


class Order(NamedTuple):
    """One reply to write.

    Attributes:
      place: The index of its prompt, among those given to `prefill`.
      steering: What is done to it.
      is_enough: Whether to stop after these tokens, before the model's own end token.
    """

    place: int
    steering: Steering = Steering()
    is_enough: Callable[[list[int]], bool] | None = None


class Prefilled:
    """As many prompts as the devices hold at once, with every layer's state. From `prefill`.

    Attributes:
      places: The indices of these prompts, among those given to `prefill`.
      activations: Of each one's last token at the point, `[places, D]`.
    """

    def __init__(self, wave: Wave, point: Point, progress: Progress) -> None:
        layers, (site, layer) = wave.model.layers, point
        unedited = wave.forward(
            wave.schedule(PackedTree.prompt_ends),
            keep_states=range(layers),
            capture=[(site, layer)],
            on_layer=lambda: progress(1 / layers),
        )
        self._wave, self._states, self.places = wave, unedited.states, wave.row_indices
        self.activations = unedited.captures[site, layer][0].astype(np.float32)

    def write(
        self,
        orders: Sequence[Order],
        point: Point,
        max_tokens: int,
        progress: Progress,
        temperature: float = 0.0,
        seed: int = 0,
    ) -> list[Reply]:
        """Writes replies to these prompts, each steered in its own way.

        Args:
          orders: At least one. Several may name the same prompt.
          point: The site and layer at which their vectors are added.
          max_tokens: The longest reply.
          progress: Called with each finished share of the orders.
          temperature: Zero is greedy.
          seed: With a prompt's place, it fixes the sampling noise, as in `generate`.

        Returns:
          The reply to each order, with its end token if it reached one.
        """
        model, (site, layer) = self._wave.model, point
        zero = np.zeros(model.spec.blocks[layer].width_at(site), np.float32)
        # Orders are written together if their edits differ only in the values of their arrays.
        alike: dict[Any, dict[int, tuple[Edit, ...]]] = {}
        for i, (_, steering, _) in enumerate(orders):
            vector = zero if steering.vector is None else steering.vector
            edits = steering.edits or (Edit("add", site, layer, vector, positions="reply"),)
            leaves, structure = jax.tree.flatten(edits)
            alike.setdefault((structure, *map(np.shape, leaves)), {})[i] = edits
        replies = {}
        for by_order in alike.values():
            stacked = jax.tree.map(lambda *x: np.stack(x), *by_order.values())
            arms, indices = request.check_arms(model.spec, stacked, may_add_zero=True), [*by_order]
            jobs = [self._job(orders[i], arm, len(stacked), seed) for arm, i in enumerate(indices)]
            for done, (reply,) in scheduling.decode(
                self._wave, self._states, arms, jobs, max_tokens, temperature
            ):
                replies[indices[done.arms[0]]] = reply
                progress(1 / len(orders))
        return [replies[i] for i in range(len(orders))]

    def margins(self, token: int, point: Point, max_tokens: int) -> Float[np.ndarray, " places"]:
        """By how much a token's logit leads the best other one, as each reply's first token.

        Args:
          token: Its id.
          point: As in `write`.
          max_tokens: As in `write`. With the same two values, nothing new is compiled.
        """
        watched = Steering(bias=LogitBias(token, 0.0))
        orders = [Order(place, watched, lambda _: True) for place in self.places]
        first_tokens = self.write(orders, point, max_tokens, lambda _: None)
        return np.array([reply.margins[0] for reply in first_tokens], np.float32)

    def release(self) -> None:
        """Frees the states, which would otherwise outlive the next prompts' prefill."""
        self._states.clear()

    def _job(self, order: Order, arm: int, edits: int, seed: int) -> scheduling.Job:
        end_tokens, steering = self._wave.model.end_tokens, order.steering

        def is_done(tokens: list[int]) -> bool:
            return tokens[-1] in end_tokens or bool(order.is_enough and order.is_enough(tokens))

        edited, noise = np.full((edits, 2), steering.is_edited), (seed, order.place)
        return scheduling.Job(
            order.place, [arm], is_done, edited, noise, steering.bias, steering.opening
        )


def prefill(
    model: Model, prompts: Prompts, point: Point, batching: Batching, progress: Progress
) -> Iterator[Prefilled]:
    """Runs the unedited model over the prompts, some at a time, and keeps their states.

    Args:
      model: From `load`.
      prompts: A list of token ids for each row.
      point: The site and layer at which each prompt's last token is captured.
      batching: Sizes that trade memory for speed.
      progress: Called with each finished share of the work; the shares sum to one.

    Yields:
      Parts that between them hold each prompt once. Each lasts until the next is asked for.

    Raises:
      InputError: If a prompt is malformed.
    """
    rows = request.check_rows(model.spec, prompts, None)
    ids, sizes = [row.prompt for row in rows], Sizes(batching, model.spec, model.dtype, model.mesh)
    limit = sizes.prefill_tree(tree.count_nodes(ids), max(map(len, ids)))
    for wave in waves(
        model, rows, dataclasses.replace(batching, tree=limit), resume=Row.before_last
    ):
        part = Prefilled(wave, point, scaled(progress, len(wave.row_indices) / len(prompts)))
        yield part
        part.release()
