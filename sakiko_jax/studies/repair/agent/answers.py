"""What the model writes for some rows, unedited and under a fix's vectors, in resumable pieces."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from sakiko_jax.chat.actions import UNPARSED
from sakiko_jax.chat.candidates import ANSWER
from sakiko_jax.engine.prefill import Order
from sakiko_jax.engine.scheduling import Reply
from sakiko_jax.engine.scoring import Progress, scaled
from sakiko_jax.errors import InputError
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.runs.files import array_digest
from sakiko_jax.studies.checkpointing import Checkpointed, Encoded
from sakiko_jax.studies.examples import Example
from sakiko_jax.studies.repair.agent.inputs import Inputs
from sakiko_jax.studies.repair.agent.readout import NO_CALL

Activations = Float[np.ndarray, "rows D"]

_NO_TOKEN = -1
_FEW_ENDLESS = 10  # So many long replies may come first by chance.
_REPLY_COST = 50  # What a reply costs, in prompt tokens: it sets the size of a piece.
_PREFILL_SHARE = 0.5  # Of the work, for the progress bar.


class Written(NamedTuple):
    """One reply. Its text has no end token, and may stop where its action was settled."""

    text: str
    action: str
    cut_off: bool
    reply: Reply


class Variants(NamedTuple):
    """Edited replies to ask for.

    Attributes:
      vectors: One for each variant, `[variants, D]`.
      wanted: From rows' activations, which variants each row needs, `[rows, variants]`.
      key: Whatever decides `wanted`, for the checkpoints.
      whole: Whether a row with any variant has its replies written to their end.
    """

    vectors: Float[np.ndarray, "variants D"]
    wanted: Callable[[Activations], Bool[np.ndarray, "rows variants"]]
    key: str
    whole: bool = False


@dataclasses.dataclass(frozen=True)
class Answers:
    """Rows, with the gates' view of each, its unedited reply, and the variants that it needed."""

    rows: list[Example]
    activations: Activations
    baseline: list[Written]
    edited: list[dict[int, Written]]

    @property
    def gold(self) -> np.ndarray:
        return np.array([row.decision.gold for row in self.rows], object)

    @property
    def before(self) -> np.ndarray:
        """The unedited model's actions."""
        return np.array([written.action for written in self.baseline], object)

    def errors(self, action: str) -> Bool[np.ndarray, " rows"]:
        """Rows on which the unedited model should have taken this action, and did not."""
        return (self.gold == action) & (self.before != action)


def answer(
    title: str,
    rows: list[Example],
    inputs: Inputs,
    checkpointed: Checkpointed,
    variants: Variants | None = None,
) -> Answers:
    """Reads each prompt once, and writes from that pass its unedited reply and its variants."""
    longest, width = inputs.config.readout.max_tokens, inputs.model.identity.width
    is_first_pass = variants is None
    so_far: list[tuple[Example, Written]] = []
    variants = variants or Variants(np.zeros((0, width)), lambda x: np.zeros((len(x), 0), bool), "")
    by_prompt = {id(row.encoded): row for row in rows}

    def compute(piece: list[Encoded], progress: Progress) -> Arrays:
        shape = len(piece), 1 + len(variants.vectors), longest
        tokens, logits = np.full(shape, _NO_TOKEN, np.int32), np.zeros(shape, np.float32)
        activations = np.zeros((len(piece), width), np.float32)
        own = [by_prompt[id(encoded)] for encoded in piece]
        for part in inputs.model.prefill(
            [row.prompt for row in piece], inputs.sites.observe, scaled(progress, _PREFILL_SHARE)
        ):
            activations[part.places] = part.activations
            orders = _orders(own, part.places, variants.wanted(part.activations), variants, inputs)
            advance = scaled(progress, (1 - _PREFILL_SHARE) * len(part.places) / len(piece))
            replies = part.write([*orders.values()], inputs.sites.inject, longest, advance)
            for (place, variant), reply in zip(orders, replies, strict=True):
                tokens[place, variant, : len(reply.tokens)] = reply.tokens
                logits[place, variant, : len(reply.tokens)] = reply.logits
            if is_first_pass:  # Later, a stop would waste the training, or use up the test.
                own_replies = ((own[i], _reply(tokens, logits, i, 0)) for i in part.places)
                so_far.extend((row, read(reply, row, inputs)) for row, reply in own_replies)
                _check_replies_end(so_far, longest)
        return {"activations": activations, "tokens": tokens, "logits": logits}

    settings = [inputs.sites, longest, array_digest(variants.vectors), variants.key, variants.whole]
    found = checkpointed.by_rows(
        title, [row.encoded for row in rows], settings, compute, _REPLY_COST
    )
    written = [
        {
            variant: read(_reply(found["tokens"], found["logits"], i, variant), row, inputs)
            for variant in np.flatnonzero(found["tokens"][i, :, 0] != _NO_TOKEN).tolist()
        }
        for i, row in enumerate(rows)
    ]
    baseline = [own.pop(0) for own in written]
    edited = [{variant - 1: reply for variant, reply in own.items()} for own in written]
    return Answers(rows, found["activations"], baseline, edited)


def activations_of(
    title: str, rows: list[Example], inputs: Inputs, checkpointed: Checkpointed
) -> Activations:
    """The gates' view of rows for which nothing need be written."""
    point = inputs.sites.observe

    def compute(piece: list[Encoded], _: Progress) -> Arrays:
        return {"activations": inputs.model.capture([e.prompt for e in piece], [point], 1)[point]}

    return checkpointed.by_rows(title, [row.encoded for row in rows], point, compute)["activations"]


def read(reply: Reply, row: Example, inputs: Inputs) -> Written:
    ended = reply.tokens[-1] in inputs.model.end_tokens
    text = inputs.model.decode(reply.tokens[: len(reply.tokens) - ended])
    cut_off = not ended and len(reply.tokens) == inputs.config.readout.max_tokens
    return Written(text, inputs.readout.action(text, row.decision.tool_names), cut_off, reply)


def _orders(
    rows: Sequence[Example],
    places: Sequence[int],
    wanted: Bool[np.ndarray, "places variants"],
    variants: Variants,
    inputs: Inputs,
) -> dict[tuple[int, int], Order]:
    """By place and variant. The unedited reply is variant 0, and the others count from 1."""
    orders = {}
    for place, own in zip(places, wanted, strict=True):
        kept = variants.whole and own.any()
        is_enough = None if kept else inputs.readout.settles(rows[place].decision.tool_names)
        orders[place, 0] = Order(place, None, is_enough)
        for variant in np.flatnonzero(own):
            orders[place, 1 + int(variant)] = Order(place, variants.vectors[variant], is_enough)
    return orders


def _reply(tokens: np.ndarray, logits: np.ndarray, row: int, variant: int) -> Reply:
    used = tokens[row, variant] != _NO_TOKEN
    return Reply(tokens[row, variant, used].tolist(), logits[row, variant, used].tolist())


def _check_replies_end(baseline: Sequence[tuple[Example, Written]], longest: int) -> None:
    """Or the run would spend its time on replies that say nothing, and count them as errors."""
    endless = [
        (row, written)
        for row, written in baseline
        if written.cut_off and written.action in {UNPARSED, ANSWER, NO_CALL} - {row.decision.gold}
    ]
    if len(endless) > max(_FEW_ENDLESS, len(baseline) / 2):
        row, written = endless[0]
        raise InputError(
            f"The model's replies do not end: {len(endless)} of {len(baseline)} reached "
            f"{longest} tokens without an action, such as that for {row.decision.origin}: "
            f"{written.text[:120]!r}. Check that this is a chat model, or raise "
            "--config.readout.max_tokens in a new folder."
        )
