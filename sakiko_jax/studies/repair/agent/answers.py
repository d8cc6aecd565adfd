"""What the model writes for some rows, unedited and under some fixes, in resumable pieces.

`replies.generate` writes every arm for every row. Here each row's prefill decides which steered
replies that row needs, so the prompt is read once and few replies are written. They are kept and
graded in the same way.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from sakiko_jax.chat.actions import UNPARSED
from sakiko_jax.chat.candidates import ANSWER
from sakiko_jax.chat.parsers import NO_CALL
from sakiko_jax.engine.prefill import Order, Prefilled, Steering
from sakiko_jax.engine.scoring import Progress, scaled
from sakiko_jax.errors import InputError
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.runs.files import array_digest, digest
from sakiko_jax.studies import replies
from sakiko_jax.studies.checkpointing import Checkpointed, Encoded
from sakiko_jax.studies.examples import Example
from sakiko_jax.studies.repair.agent.inputs import AgentInputs
from sakiko_jax.studies.repair.gates import Activations
from sakiko_jax.studies.replies import NO_TOKEN, Reply

_FEW_ENDLESS = 10  # So many long replies may come first by chance.
_REPLY_COST = 50  # What a reply costs, in prompt tokens: it sets the size of a piece.
_PREFILL_SHARE = 0.5  # Of the work, for the progress bar.


class Cues(NamedTuple):
    """What is known of some rows when their first token is chosen. A fix may use nothing else.

    Attributes:
      activations: Of each prompt's last token where the gates read, `[rows, D]`.
      margins: By how much the opener's logit leads the best other token's, `[rows]`. They are NaN
        where no fix needs them.
    """

    activations: Activations
    margins: Float[np.ndarray, " rows"]


class Variant(NamedTuple):
    """One way to steer a reply, and the rows that need it.

    Attributes:
      steering: What is done.
      wanted: Picks the rows, `[rows]`.
      key: Whatever decides `wanted`, for the checkpoints.
    """

    steering: Steering
    wanted: Callable[[Cues], Bool[np.ndarray, " rows"]]
    key: str


def name_of(steering: Steering) -> str:
    """Equal steerings have one name, so that fixes which agree on a row share its reply."""
    vector = None if steering.vector is None else array_digest(steering.vector)
    return digest([vector, repr(steering.bias), list(steering.opening)])


@dataclasses.dataclass(frozen=True)
class Answers:
    """Some rows, and what the model wrote for them.

    Attributes:
      rows: In the order of the other fields.
      cues: From their prompts.
      baseline: Each row's unedited reply.
      steered: By `name_of` a steering, each row's reply; the baseline where it was not needed.
    """

    rows: list[Example]
    cues: Cues
    baseline: list[Reply]
    steered: dict[str, list[Reply]]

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
    variants: Sequence[Variant] = (),
    *,
    tokens: int | None = None,
    margins: bool = False,
    is_first_pass: bool = False,
) -> Answers:
    """Reads each prompt once, and writes from that pass its unedited reply and its variants.

    Args:
      title: Of the progress bar.
      rows: To answer.
      inputs: The run's.
      checkpointed: The model, and where its work is kept.
      variants: Of any number of fixes.
      tokens: Where a reply stops if the model has not ended it. By default, it stops as soon as
        its action is settled.
      margins: Whether to measure `Cues.margins`.
      is_first_pass: Whether the run may still stop cheaply. Later, a stop would waste the
        training, or use up the test.

    Returns:
      The graded replies.

    Raises:
      InputError: In the first pass, if most replies run to the limit without taking an action.
    """
    longest, width = inputs.config.readout.max_tokens, inputs.model.identity.width
    names = [name_of(variant.steering) for variant in variants]
    slots = {name: 1 + i for i, name in enumerate(dict.fromkeys(names))}  # Slot 0 is unedited.
    so_far: list[tuple[Example, Reply]] = []
    by_prompt = {id(row.encoded): row for row in rows}

    def orders_for(part: Prefilled, cues: Cues, its_rows: list[Example]) -> dict[tuple, Order]:
        steerings = {(place, 0): Steering() for place in part.places}
        for name, variant in zip(names, variants, strict=True):
            needed = variant.wanted(cues) & _can_change(variant.steering, cues, inputs)
            steerings |= {
                (part.places[i], slots[name]): variant.steering for i in np.flatnonzero(needed)
            }
        return {
            (place, slot): Order(place, steering, _is_enough(its_rows[place], tokens, inputs))
            for (place, slot), steering in steerings.items()
        }

    def compute(piece: list[Encoded], progress: Progress) -> Arrays:
        shape = len(piece), 1 + len(slots), longest
        ids, logits = np.full(shape, NO_TOKEN, np.int32), np.zeros(shape, np.float32)
        activations = np.zeros((len(piece), width), np.float32)
        leads = np.full(len(piece), np.nan, np.float32)
        its_rows, inject = [by_prompt[id(encoded)] for encoded in piece], inputs.sites.inject
        for part in inputs.model.prefill(
            [row.prompt for row in piece], inputs.sites.observe, scaled(progress, _PREFILL_SHARE)
        ):
            activations[part.places] = part.activations
            if margins:
                leads[part.places] = part.margins(inputs.opener, inject, longest)
            orders = orders_for(part, Cues(part.activations, leads[part.places]), its_rows)
            advance = scaled(progress, (1 - _PREFILL_SHARE) * len(part.places) / len(piece))
            written = part.write([*orders.values()], inject, longest, advance)
            for (place, slot), reply in zip(orders, written, strict=True):
                ids[place, slot] = replies.padded(reply.tokens, longest)
                logits[place, slot, : len(reply.tokens)] = reply.logits
            if is_first_pass:
                for i in part.places:
                    so_far.append(
                        (its_rows[i], _kept(ids[i, 0], logits[i, 0], its_rows[i], inputs))
                    )
                _check_replies_end(so_far, longest)
        return {"activations": activations, "margins": leads, "tokens": ids, "logits": logits}

    wanted = [(name, variant.key) for name, variant in zip(names, variants, strict=True)]
    key = [inputs.sites, longest, wanted, tokens, margins and inputs.opener]
    arrays = checkpointed.by_rows(title, [row.encoded for row in rows], key, compute, _REPLY_COST)

    def in_slot(slot: int) -> list[Reply | None]:
        kept = zip(arrays["tokens"][:, slot], arrays["logits"][:, slot], rows, strict=True)
        return [
            None if ids[0] == NO_TOKEN else _kept(ids, logits, row, inputs)
            for ids, logits, row in kept
        ]

    baseline = [reply for reply in in_slot(0) if reply]
    steered = {
        name: [reply or plain for reply, plain in zip(in_slot(slot), baseline, strict=True)]
        for name, slot in slots.items()
    }
    return Answers(rows, Cues(arrays["activations"], arrays["margins"]), baseline, steered)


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


def _is_enough(
    row: Example, tokens: int | None, inputs: AgentInputs
) -> Callable[[list[int]], bool] | None:
    if tokens is None:
        return inputs.reader.settles(row.decision.tool_names)
    return lambda written: len(written) >= tokens


def _can_change(steering: Steering, cues: Cues, inputs: AgentInputs) -> Bool[np.ndarray, " rows"]:
    """False where the opener is forced and would come anyway, or banned and would not."""
    never = np.zeros(len(cues.margins), bool)
    if steering.vector is not None:
        return ~never
    if steering.opening:
        return ~(cues.margins > 0 if tuple(steering.opening) == (inputs.opener,) else never)
    return ~(cues.margins < 0)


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
