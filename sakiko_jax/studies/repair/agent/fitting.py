"""A remedy's gate and vector, from train rows alone."""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from sakiko_jax.backends.interface import LanguageModel
from sakiko_jax.chat import candidates
from sakiko_jax.chat.messages import Message
from sakiko_jax.data import splits
from sakiko_jax.engine.prefill import Order
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import Edit
from sakiko_jax.probes import Probe, fit_logistic
from sakiko_jax.report.progress import progress_bar
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.examples import Example
from sakiko_jax.studies.repair.agent.answers import Answers
from sakiko_jax.studies.repair.agent.fix import Remedy
from sakiko_jax.studies.repair.agent.inputs import Inputs

_CERTAIN = 40.0  # A logit whose probability is 1, for an action that the model never takes.


class _Start(NamedTuple):
    """How the reply that a row is trained towards begins, and whether the model is to go on."""

    ids: list[int]
    is_open: bool


def fit_remedy(action: str, train: Answers, inputs: Inputs, checkpointed: Checkpointed) -> Remedy:
    """Both probes learn from every train row, and the vector from the action's errors."""
    errors, needed, missed = train.errors(action), train.gold == action, train.before != action
    need = fit_logistic(train.activations, needed, inputs.config.router.c)
    # As if half of all rows needed it, so that one threshold suits common and rare actions.
    need = need._replace(bias=need.bias - np.log(needed.sum() / (~needed).sum()))
    miss = Probe(np.zeros_like(need.weight), np.asarray(_CERTAIN))
    if not missed.all():
        miss = fit_logistic(train.activations, missed, inputs.config.router.c)
    seed, most = inputs.config.seed, inputs.config.training.rows
    rows = sorted(
        (train.rows[i] for i in np.flatnonzero(errors)),
        key=lambda row: splits.shuffle_key(seed, f"train {row.decision.id}"),
    )
    return Remedy(action, need, miss, _vector(action, rows[:most], inputs, checkpointed))


def _vector(
    action: str, rows: list[Example], inputs: Inputs, checkpointed: Checkpointed
) -> Float[np.ndarray, " D"]:
    settings, model = inputs.config.training, inputs.model
    prompts = [row.encoded.prompt for row in rows]
    starts = [_start(row, inputs) for row in rows]

    def compute() -> Arrays:
        targets = _completed(action, prompts, starts, inputs)
        # The first token is where the action is chosen. The rest keep the reply well made.
        weights = [[settings.first_token_weight] + [1.0] * (len(ids) - 1) for ids in targets]
        zero = np.zeros(model.identity.width, np.float32)
        with progress_bar(f"Training the vector for {action}", 1) as advance:
            fitted = model.train(
                prompts,
                targets,
                Edit("add", *inputs.sites.inject, zero, positions="reply"),
                steps=settings.steps,
                batch_size=settings.batch_size,
                weights=weights,
                seed=inputs.config.seed,
                progress=advance,
            )
        return {"vector": np.asarray(fitted.direction)}

    key = prompts, starts, settings.to_dict(), inputs.sites.inject, inputs.config.seed
    return checkpointed.remembered(key, compute)["vector"]


def _start(row: Example, inputs: Inputs) -> _Start:
    """A gold reply counts only if the parser reads it as the gold action."""
    decision, readout, model = row.decision, inputs.readout, inputs.model
    reply, action = decision.gold_reply, decision.gold
    if reply and readout.message_action(reply, decision.tool_names) == action:
        ids = model.tokenize(readout.message_text(reply))
        # A log's arguments are often in an order and a spelling that the prompt does not show.
        # Trained on those, the vector spoils values that the model would have got right.
        if before_arguments := _before_arguments(reply, ids, model):
            return _Start(before_arguments, True)
        return _Start((ids + inputs.model.end_of_turn)[: inputs.config.training.tokens], False)
    given = inputs.config.readout.candidates
    if not (opening := given.get(action) or candidates.default_candidate(action, model.call_text)):
        raise InputError(
            f"{decision.origin} needs the action {action!r}, and has no gold_reply that the parser "
            "reads as that. Add one to such rows, or say how the reply begins with "
            f"--config.readout.candidates.{action}=TEXT."
        )
    return _Start(model.tokenize(opening), True)


def _before_arguments(reply: Message, ids: list[int], model: LanguageModel) -> list[int]:
    """The tokens that a call shares with one that has no arguments. For prose, none."""
    if not reply.get("tool_calls"):
        return []
    bare = model.tokenize(model.call_text(reply["tool_calls"][0]["function"]["name"], {}))
    agreeing = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(ids, bare, strict=False))
    return [token for token, _ in agreeing]


def _completed(
    action: str, prompts: list[list[int]], starts: list[_Start], inputs: Inputs
) -> list[list[int]]:
    """Each row's target. Where its start is open, the unedited model goes on from there."""
    targets, point = [list(start.ids) for start in starts], inputs.sites.inject
    if not (rows := [i for i, start in enumerate(starts) if start.is_open]):
        return targets
    begun, room = [prompts[i] + targets[i] for i in rows], inputs.config.training.tokens
    with progress_bar(f"Writing examples of {action}", 1) as advance:
        for part in inputs.model.prefill(begun, point, advance):
            replies = part.write([*map(Order, part.places)], point, room, lambda _: None)
            for place, reply in zip(part.places, replies, strict=True):
                targets[rows[place]] += reply.tokens
    return targets
