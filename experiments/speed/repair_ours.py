"""The repair's stages on sakiko_jax, through the calls that `sakiko run sgd` makes."""

import numpy as np
from repair_workload import Repair, Request, Vectors

import sakiko_jax as sj
from sakiko_jax.backends.interface import ignore_progress
from sakiko_jax.backends.ported import PortedModel
from sakiko_jax.chat.templates import ChatTemplate
from sakiko_jax.engine.prefill import Order, Steering
from sakiko_jax.models.model import Model


class Ours:
    def __init__(self, model: Model, work: Repair, chat: ChatTemplate) -> None:
        self._model, self._work, self._chat = PortedModel.loaded(model), work, chat
        self._point, self._width = ("resid_post", work.layer), model.width

    def prepare(self, stage: str) -> None:
        """Nothing is carried from one stage to the next."""

    def write(self, stage: str, requests: list[Request]) -> tuple[list[list[int]], np.ndarray]:
        """The reply to each request, and the gate features of each of the stage's rows."""
        work, prompts = self._work, self._work.prompts(stage)
        replies, features = {}, np.zeros((len(prompts), self._width), np.float32)
        for part in self._model.prefill(prompts, self._point, ignore_progress):
            features[part.places], places = part.activations, set(part.places)
            orders = {
                i: Order(row, Steering(vector), work.is_enough(stage, row, self._chat))
                for i, (row, vector) in enumerate(requests)
                if row in places
            }
            written = part.write([*orders.values()], self._point, work.max_tokens, ignore_progress)
            replies |= {i: list(reply.tokens) for i, reply in zip(orders, written, strict=True)}
        return [replies[i] for i in range(len(requests))], features

    def train(self) -> Vectors:
        zero = sj.Edit("add", *self._point, np.zeros(self._width, np.float32), positions="reply")
        vectors = {}
        for action, (prompts, targets, weights, batches) in self._work.lessons.items():
            options = {"steps": len(batches), "batch_size": len(batches[0]), "weights": weights}
            fitted = self._model.train(prompts, targets, zero, seed=self._work.seed, **options)
            vectors[action] = np.asarray(fitted.direction)
        return vectors
