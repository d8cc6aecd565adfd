"""What the model writes for some rows, unedited and under some fixes, in resumable pieces.

`replies.generate` writes every arm for every row. Here each row's prefill decides which steered
replies that row needs, so the prompt is read once and few replies are written. They are kept and
graded in the same way. Where the user's cache has another plan's work on the same rows, only the
prompts that lack a reply are read again.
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
from sakiko_jax.runs.files import array_digest, digest
from sakiko_jax.studies import replies
from sakiko_jax.studies.checkpointing import Checkpointed, Encoded, fingerprint
from sakiko_jax.studies.examples import Example
from sakiko_jax.studies.repair.agent.inputs import AgentInputs
from sakiko_jax.studies.repair.agent.written import UNSTEERED, Written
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
    return digest(
        [vector, repr(steering.bias), list(steering.opening), *fingerprint(steering.edits)]
    )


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
    longest, opener = inputs.config.readout.max_tokens, inputs.opener if margins else None
    names = [name_of(variant.steering) for variant in variants]
    slots = {name: slot for slot, name in enumerate(dict.fromkeys([UNSTEERED, *names]))}
    named = [*zip(names, variants, strict=True)]
    writer = _Writer(inputs, named, tokens, opener, [] if is_first_pass else None)
    by_prompt = {id(row.encoded): row for row in rows}

    def compute(piece: list[Encoded], progress: Progress) -> Arrays:
        its_rows = [by_prompt[id(encoded)] for encoded in piece]
        tools = [sorted(row.decision.tool_names) for row in its_rows]  # They can settle a reply.
        key = ["written", piece, tools, inputs.sites, longest, tokens]
        written = Written.of(checkpointed.cache.get(key))
        cues, is_extended = writer.extend(written, its_rows, progress)
        if is_extended:
            checkpointed.cache.put(key, written.arrays())
        shape = len(piece), len(slots), longest
        ids, logits = np.full(shape, NO_TOKEN, np.int32), np.zeros(shape, np.float32)
        for i, name in writer.needed(cues, range(len(piece))).keys() & written.replies.keys():
            its_ids, its_logits = written.replies[i, name]
            ids[i, slots[name]] = replies.padded(its_ids, longest)
            logits[i, slots[name], : len(its_ids)] = its_logits
        return cues._asdict() | {"tokens": ids, "logits": logits}

    wanted = [(name, variant.key) for name, variant in named]
    key = [inputs.sites, longest, wanted, tokens, margins and opener]
    encoded = [row.encoded for row in rows]
    arrays = checkpointed.by_rows(title, encoded, key, compute, _REPLY_COST, use_cache=False)

    def in_slot(slot: int) -> list[Reply | None]:
        kept = zip(arrays["tokens"][:, slot], arrays["logits"][:, slot], rows, strict=True)
        return [
            None if ids[0] == NO_TOKEN else _kept(ids, logits, row, inputs)
            for ids, logits, row in kept
        ]

    baseline = [reply for reply in in_slot(slots[UNSTEERED]) if reply]
    steered = {
        name: [reply or plain for reply, plain in zip(in_slot(slot), baseline, strict=True)]
        for name, slot in slots.items()
        if name != UNSTEERED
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


@dataclasses.dataclass(frozen=True)
class _Writer:
    """The model's work for one call of `answer`.

    Attributes:
      inputs: The run's.
      variants: Each with the name of its steering.
      tokens: As in `answer`.
      opener: The token whose margins are needed, if any are.
      so_far: The unedited replies of a first pass. None in a later one.
    """

    inputs: AgentInputs
    variants: list[tuple[str, Variant]]
    tokens: int | None
    opener: int | None
    so_far: list[tuple[Example, Reply]] | None

    def needed(self, cues: Cues, indices: Sequence[int]) -> dict[tuple[int, str], Steering]:
        """The replies that the rows at some `indices` of `cues` need, by index and name."""
        own = Cues(*(array[list(indices)] for array in cues))
        steerings = {(i, UNSTEERED): Steering() for i in indices}
        for name, (steering, wanted, _) in self.variants:
            picked = wanted(own) & _can_change(steering, own, self.inputs)
            steerings |= {(indices[k], name): steering for k in np.flatnonzero(picked).tolist()}
        return steerings

    def extend(
        self, written: Written, rows: list[Example], progress: Progress
    ) -> tuple[Cues, bool]:
        """Adds to `written` what its `rows` lack. Returns their cues, and whether there was any."""
        inputs, (observe, inject) = self.inputs, self.inputs.sites
        longest, everyone = inputs.config.readout.max_tokens, range(len(rows))
        is_unread, leads = written.activations is None, np.full(len(rows), np.nan, np.float32)
        if written.activations is None:
            written.activations = np.zeros((len(rows), inputs.model.identity.width), np.float32)
        unmeasured = None if self.opener in written.margins else self.opener
        if self.opener is not None:
            leads = written.margins.setdefault(self.opener, leads)
        cues, to_read = Cues(written.activations, leads), list(everyone)
        if not is_unread:
            self._check(written, rows, everyone)
            if unmeasured is None:
                lacking = self.needed(cues, everyone).keys() - written.replies.keys()
                to_read = sorted({i for i, _ in lacking})
        if not to_read:
            progress(1)
            return cues, False

        prompts = [rows[i].encoded.prompt for i in to_read]
        for part in inputs.model.prefill(prompts, observe, scaled(progress, _PREFILL_SHARE)):
            places = {to_read[place]: place for place in part.places}
            if is_unread:  # Or else the kept ones stand, so that a gate fires as it did.
                cues.activations[[*places]] = part.activations
            if unmeasured is not None:
                cues.margins[[*places]] = part.margins(unmeasured, inject, longest)
            orders = {
                (i, name): Order(places[i], steering, _is_enough(rows[i], self.tokens, inputs))
                for (i, name), steering in self.needed(cues, [*places]).items()
                if (i, name) not in written.replies
            }
            advance = scaled(progress, (1 - _PREFILL_SHARE) * len(places) / len(to_read))
            new = part.write([*orders.values()], inject, longest, advance) if orders else []
            for order, reply in zip(orders, new, strict=True):
                written.replies[order] = reply.tokens, reply.logits
            if is_unread:
                self._check(written, rows, [*places])
        return cues, True

    def _check(self, written: Written, rows: list[Example], indices: Sequence[int]) -> None:
        if self.so_far is not None:
            for i in indices:
                reply = graded(*written.replies[i, UNSTEERED], rows[i], self.inputs)
                self.so_far.append((rows[i], reply))
            _check_replies_end(self.so_far, self.inputs.config.readout.max_tokens)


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
    if steering.is_edited:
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
