"""A remedy's gate and vector, from train rows alone."""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from sakiko_jax.backends.interface import LanguageModel, ignore_progress
from sakiko_jax.chat.messages import Message
from sakiko_jax.data import splits
from sakiko_jax.engine.prefill import Order
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import Edit
from sakiko_jax.report.progress import progress_bar
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.examples import Example
from sakiko_jax.studies.repair import gates
from sakiko_jax.studies.repair.agent.answers import Answers
from sakiko_jax.studies.repair.agent.inputs import AgentInputs
from sakiko_jax.studies.repair.estimators import ESTIMATORS, Targets
from sakiko_jax.studies.repair.presets import AGENT


class _Start(NamedTuple):
    """How the reply that a row is trained towards begins, and whether the model is to go on."""

    ids: list[int]
    is_open: bool


def fit_gate(action: str, train: Answers, inputs: AgentInputs) -> gates.Gate:
    """Fits the gate for an action on every train row.

    Args:
      action: That the model too often fails to take.
      train: The unedited model's replies to the train rows.
      inputs: The run's.
    """
    labelled = gates.Labelled(train.cues.activations, train.gold, train.before)
    return AGENT.gate.fit(labelled, gates.Errors(action), inputs.config.router)


def training_errors(action: str, train: Answers, inputs: AgentInputs) -> list[Example]:
    """Draws the rows that a vector is trained on.

    Args:
      action: Whose errors to draw from.
      train: The unedited model's replies to the train rows.
      inputs: The run's.
    """
    errors = sorted(
        (train.rows[i] for i in np.flatnonzero(train.errors(action))),
        key=lambda row: splits.shuffle_key(inputs.config.seed, f"train {row.decision.id}"),
    )
    return errors[: inputs.config.training.rows]


def fit_vector(
    action: str, rows: list[Example], inputs: AgentInputs, checkpointed: Checkpointed
) -> Float[np.ndarray, " D"]:
    """Trains a vector that makes the model take an action.

    Args:
      action: The gold action of all the rows.
      rows: To train on.
      inputs: The run's.
      checkpointed: The model, and where its work is kept.

    Raises:
      InputError: If a row has no reply to be trained towards, and the action has no default.
    """
    config, model = inputs.config, inputs.model
    prompts = [row.encoded.prompt for row in rows]
    starts = [_start(row, inputs) for row in rows]

    def compute() -> Arrays:
        replies = _completed(action, prompts, starts, inputs)
        zero = np.zeros(model.identity.width, np.float32)
        edit = Edit("add", *inputs.sites.inject, zero, positions="reply")
        with progress_bar(f"Training the vector for {action}", 1) as advance:
            evidence = Targets(model, prompts, replies, edit, config.training, config.seed, advance)
            return {"vector": np.asarray(ESTIMATORS[config.direction.estimator].fit(evidence))}

    settings = config.direction.estimator, config.training.to_dict(), config.seed
    key = prompts, starts, settings, inputs.sites.inject
    return checkpointed.restore_or_compute(key, compute)["vector"]


def targets(action: str, rows: list[Example], inputs: AgentInputs) -> list[list[int]]:
    """The start of a right reply to each row, as `fit_vector` trains towards it.

    Args:
      action: The gold action of all the rows.
      rows: To train on.
      inputs: The run's.
    """
    prompts = [row.encoded.prompt for row in rows]
    return _completed(action, prompts, [_start(row, inputs) for row in rows], inputs)


def _start(row: Example, inputs: AgentInputs) -> _Start:
    """A gold reply counts only if the parser reads it as the gold action."""
    decision, reader, model = row.decision, inputs.reader, inputs.model
    reply, action = decision.gold_reply, decision.gold
    if reply and reader.message_action(reply, decision.tool_names) == action:
        ids = model.tokenize(reader.message_text(reply))
        # A log's arguments are often in an order and a spelling that the prompt does not show.
        # Trained on those, the vector spoils values that the model would have got right.
        if before_arguments := _before_arguments(reply, ids, model):
            return _Start(before_arguments, True)
        return _Start((ids + model.end_of_turn)[: inputs.config.training.tokens], False)
    if not (opening := inputs.opening(action)):
        raise InputError(
            f"{decision.origin} needs the action {action!r}, and has no gold_reply that the parser "
            "reads as that. Add one to such rows, or say how the reply begins with "
            f"--config.readout.candidates.{action}=TEXT."
        )
    return _Start(opening, True)


def _before_arguments(reply: Message, ids: list[int], model: LanguageModel) -> list[int]:
    """The tokens that a call shares with one that has no arguments. For prose, none."""
    if not reply.get("tool_calls"):
        return []
    bare = model.tokenize(model.call_text(reply["tool_calls"][0]["function"]["name"], {}))
    agreeing = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(ids, bare, strict=False))
    return [token for token, _ in agreeing]


def _completed(
    action: str, prompts: list[list[int]], starts: list[_Start], inputs: AgentInputs
) -> list[list[int]]:
    """Each row's target. Where its start is open, the unedited model goes on from there."""
    completed, point = [list(start.ids) for start in starts], inputs.sites.inject
    if not (rows := [i for i, start in enumerate(starts) if start.is_open]):
        return completed
    begun, room = [prompts[i] + completed[i] for i in rows], inputs.config.training.tokens
    with progress_bar(f"Writing examples of {action}", 1) as advance:
        for part in inputs.model.prefill(begun, point, advance):
            replies = part.write([*map(Order, part.places)], point, room, ignore_progress)
            for place, reply in zip(part.places, replies, strict=True):
                completed[rows[place]] += reply.tokens
    return completed
