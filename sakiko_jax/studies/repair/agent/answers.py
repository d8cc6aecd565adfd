"""What the model writes for some rows, unedited and under a fix's vectors, in resumable pieces.

`replies.generate` writes every arm for every row. Here a gate decides from each row's prefill which
edited replies that row needs, so the prompt is read once and few replies are written. They are
kept and graded in the same way.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from sakiko_jax.chat.actions import UNPARSED
from sakiko_jax.chat.candidates import ANSWER
from sakiko_jax.chat.parsers import NO_CALL
from sakiko_jax.engine.prefill import Order, Steering
from sakiko_jax.engine.scoring import Progress, scaled
from sakiko_jax.errors import InputError
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.runs.files import array_digest
from sakiko_jax.studies import replies
from sakiko_jax.studies.checkpointing import Checkpointed, Encoded
from sakiko_jax.studies.examples import Example
from sakiko_jax.studies.repair.agent.inputs import AgentInputs
from sakiko_jax.studies.replies import NO_TOKEN, Reply

Activations = Float[np.ndarray, "rows D"]

_FEW_ENDLESS = 10  # So many long replies may come first by chance.
_REPLY_COST = 50  # What a reply costs, in prompt tokens: it sets the size of a piece.
_PREFILL_SHARE = 0.5  # Of the work, for the progress bar.


class Variants(NamedTuple):
    """Edited replies to ask for. A variant is one remedy's vector at one dose.

    Attributes:
      vectors: One for each variant, `[variants, D]`.
      wanted: From rows' activations, which variants each row needs, `[rows, variants]`.
      key: Whatever decides `wanted`, for the checkpoints.
      whole: Whether a row with any variant has its replies written to their end. Other replies
        stop as soon as their action is settled.
    """

    vectors: Float[np.ndarray, "variants D"]
    wanted: Callable[[Activations], Bool[np.ndarray, "rows variants"]]
    key: str
    whole: bool = False


@dataclasses.dataclass(frozen=True)
class Answers:
    """Some rows, and what the model wrote for them.

    Attributes:
      rows: In the order of the other fields.
      activations: Of each prompt's last token where the gates read, `[rows, D]`.
      baseline: Each row's unedited reply.
      edited: Each row's replies by the index of their variant, for those that it needed.
    """

    rows: list[Example]
    activations: Activations
    baseline: list[Reply]
    edited: list[dict[int, Reply]]

    @property
    def gold(self) -> Shaped[np.ndarray, " rows"]:
        """The names of the right actions."""
        return np.array([row.decision.gold for row in self.rows], object)

    @property
    def before(self) -> Shaped[np.ndarray, " rows"]:
        """The names of the unedited model's actions."""
        return np.array([reply.action for reply in self.baseline], object)

    def errors(self, action: str) -> Bool[np.ndarray, " rows"]:
        """Rows on which the unedited model should have taken this action, and did not."""
        return (self.gold == action) & (self.before != action)


def answer(
    title: str,
    rows: list[Example],
    inputs: AgentInputs,
    checkpointed: Checkpointed,
    variants: Variants | None = None,
) -> Answers:
    """Reads each prompt once, and writes from that pass its unedited reply and its variants.

    Args:
      title: Of the progress bar.
      rows: To answer.
      inputs: The run's.
      checkpointed: The model, and where its work is kept.
      variants: None in a run's first pass, which has no vectors yet.

    Returns:
      The graded replies.

    Raises:
      InputError: In the first pass, if most replies run to the limit without taking an action.
    """
    longest, width = inputs.config.readout.max_tokens, inputs.model.identity.width
    is_first_pass = variants is None
    so_far: list[tuple[Example, Reply]] = []
    variants = variants or Variants(np.zeros((0, width)), lambda x: np.zeros((len(x), 0), bool), "")
    by_prompt = {id(row.encoded): row for row in rows}

    def compute(piece: list[Encoded], progress: Progress) -> Arrays:
        shape = len(piece), 1 + len(variants.vectors), longest  # Slot 0 is the unedited reply.
        tokens, logits = np.full(shape, NO_TOKEN, np.int32), np.zeros(shape, np.float32)
        activations = np.zeros((len(piece), width), np.float32)
        its_rows = [by_prompt[id(encoded)] for encoded in piece]
        for part in inputs.model.prefill(
            [row.prompt for row in piece], inputs.sites.observe, scaled(progress, _PREFILL_SHARE)
        ):
            activations[part.places] = part.activations
            wanted = variants.wanted(part.activations)
            orders = _orders(its_rows, part.places, wanted, variants, inputs)
            advance = scaled(progress, (1 - _PREFILL_SHARE) * len(part.places) / len(piece))
            written = part.write([*orders.values()], inputs.sites.inject, longest, advance)
            for (place, slot), reply in zip(orders, written, strict=True):
                tokens[place, slot] = replies.padded(reply.tokens, longest)
                logits[place, slot, : len(reply.tokens)] = reply.logits
            if is_first_pass:  # Later, a stop would waste the training, or use up the test.
                for i in part.places:
                    unedited = _kept(tokens[i, 0], logits[i, 0], its_rows[i], inputs)
                    so_far.append((its_rows[i], unedited))
                _check_replies_end(so_far, longest)
        return {"activations": activations, "tokens": tokens, "logits": logits}

    key = [inputs.sites, longest, array_digest(variants.vectors), variants.key, variants.whole]
    arrays = checkpointed.by_rows(title, [row.encoded for row in rows], key, compute, _REPLY_COST)
    baseline, edited = [], []
    for row, tokens, logits in zip(rows, arrays["tokens"], arrays["logits"], strict=True):
        baseline.append(_kept(tokens[0], logits[0], row, inputs))
        needed = np.flatnonzero(tokens[1:, 0] != NO_TOKEN).tolist()
        edited.append({v: _kept(tokens[1 + v], logits[1 + v], row, inputs) for v in needed})
    return Answers(rows, arrays["activations"], baseline, edited)


def graded(tokens: list[int], logits: list[float], row: Example, inputs: AgentInputs) -> Reply:
    """Decodes a reply, and reads its action.

    Args:
      tokens: What was written, with the end token if it was reached.
      logits: With which each was chosen.
      row: That it answers.
      inputs: The run's.
    """
    model, longest = inputs.model, inputs.config.readout.max_tokens
    reply = replies.decoded(model, tokens, longest, model.end_tokens)
    action = inputs.reader.action(reply.text, row.decision.tool_names)
    return reply._replace(action=action, logits=logits)


def _kept(
    tokens: Int[np.ndarray, " longest"],
    logits: Float[np.ndarray, " longest"],
    row: Example,
    inputs: AgentInputs,
) -> Reply:
    written = replies.unpadded(tokens)
    return graded(written, logits[: len(written)].tolist(), row, inputs)


def _orders(
    rows: Sequence[Example],
    places: Sequence[int],
    wanted: Bool[np.ndarray, "places variants"],
    variants: Variants,
    inputs: AgentInputs,
) -> dict[tuple[int, int], Order]:
    """By place and slot."""
    orders = {}
    for place, needs in zip(places, wanted, strict=True):
        is_whole = variants.whole and needs.any()
        is_enough = None if is_whole else inputs.reader.settles(rows[place].decision.tool_names)
        orders[place, 0] = Order(place, Steering(), is_enough)
        for variant in np.flatnonzero(needs):
            steering = Steering(variants.vectors[variant])
            orders[place, 1 + int(variant)] = Order(place, steering, is_enough)
    return orders


def _check_replies_end(baseline: Sequence[tuple[Example, Reply]], longest: int) -> None:
    """Or the run would spend its time on replies that say nothing, and count them as errors."""
    endless = [
        (row, reply)
        for row, reply in baseline
        if reply.cut_off and reply.action in {UNPARSED, ANSWER, NO_CALL} - {row.decision.gold}
    ]
    if len(endless) > max(_FEW_ENDLESS, len(baseline) / 2):
        row, reply = endless[0]
        raise InputError(
            f"The model's replies do not end: {len(endless)} of {len(baseline)} reached "
            f"{longest} tokens without an action, such as that for {row.decision.origin}: "
            f"{reply.text[:120]!r}. Check that this is a chat model, or raise "
            "--config.readout.max_tokens in a new folder."
        )
