"""A fix from `sakiko repair`, with all that is needed to apply it."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from sakiko_jax.artifacts import identity
from sakiko_jax.artifacts.identity import Audited
from sakiko_jax.chat.conversations import as_logged
from sakiko_jax.chat.messages import Message, Tool
from sakiko_jax.chat.system import with_system
from sakiko_jax.chat.templates import ChatTemplate
from sakiko_jax.engine import request, scoring
from sakiko_jax.engine.batching import Batching
from sakiko_jax.engine.decoding import LogitBias
from sakiko_jax.engine.generation import no_room
from sakiko_jax.engine.prefill import Order, Steering, prefill
from sakiko_jax.engine.request import Point, Prompts
from sakiko_jax.engine.tree import Ids
from sakiko_jax.errors import InputError
from sakiko_jax.models.model import Model
from sakiko_jax.probes import Probe

ENTRANTS = PROMPT, BIAS, FORCE, EDIT = "prompt", "bias", "force", "edit"
"""The kinds of fix, the simplest first."""

NO_REMEDY = -1  # Stands for a remedy's index, on a row that no gate fires on.


class Remedy(NamedTuple):
    """Makes the model take one action, on the rows where its gate fires.

    Attributes:
      action: Its name.
      need: Gives the chance that a row needs the action. It must reach `Fix.threshold`.
      miss: Gives the chance that the model takes another. It must reach `Fix.min_miss`.
      vector: For an edit, what is added at a dose of 1, `[D]`.
      opening: For forcing, the tokens with which the reply is made to begin. With none,
        `Fix.opener` is banned as the first token instead.
    """

    action: str
    need: Probe
    miss: Probe
    vector: Float[np.ndarray, " D"] | None = None
    opening: tuple[int, ...] = ()


@dataclasses.dataclass(frozen=True, eq=False)
class Fix:
    """One entrant of a repair run, at the setting that its verdict is about.

    | `entrant` | What it does |
    |---|---|
    | `prompt` | Ends the system prompt with `line` |
    | `bias` | Adds `bias` to the logit of `opener`, when a reply's first token is chosen |
    | `force` | Where a gate fires, forces that remedy's opening, or bans `opener` |
    | `edit` | Where a gate fires, adds `dose` times that remedy's vector |

    If several gates fire, the one whose `need` is highest takes the row.

    Attributes:
      entrant: One of `ENTRANTS`.
      verdict: Of the sealed test. Only "ADMIT" is a certified repair.
      plan: The hash of the run's plan.
      model: That it belongs to.
      parser: The run's `readout.parser`, which read the replies' actions.
      system: The system prompt that the run gave to requests that had none; perhaps empty.
      test_rows: How many rows it was tested on.
      test_fired: How many of those a gate fired on. With no gates, all.
      observe: The site and layer at which the gates read the last prompt token.
      inject: Those at which a vector is added, from that token on.
      remedies: For `force` and `edit`.
      threshold: See `Remedy`.
      min_miss: See `Remedy`.
      dose: For `edit`.
      opener: The token with which a tool call begins.
      bias: For `bias`.
      line: For `prompt`.
      line_tokens: The ids of `line`, by which a prompt that lacks it is noticed.
    """

    entrant: str
    verdict: str
    plan: str
    model: Audited
    parser: str
    system: str
    test_rows: int
    test_fired: int
    observe: Point
    inject: Point
    remedies: tuple[Remedy, ...] = ()
    threshold: float = 0.0
    min_miss: float = 0.0
    dose: float = 0.0
    opener: int = -1
    bias: float = 0.0
    line: str = ""
    line_tokens: tuple[int, ...] = ()

    @property
    def has_gates(self) -> bool:
        """Whether it acts only on the rows where a gate fires, and not on all."""
        return self.entrant in (FORCE, EDIT)

    def encode(
        self, model: Model, messages: Sequence[Message], tools: Sequence[Tool] = ()
    ) -> list[int]:
        """Turns a conversation into a prompt as `sj.encode` does, with `system` and `line` added.

        Args:
          model: From `load`. Only its tokenizer is used.
          messages: In OpenAI's chat format.
          tools: The JSON schemas of the tools on offer.

        Returns:
          The prompt's token ids, for `fires` and `generate`.

        Raises:
          InputError: If there are no messages, or a message or tool is malformed.
        """
        messages, tools = as_logged(messages, tools)
        if not messages:
            raise InputError("There are no messages.")
        completed = with_system(messages, self.system, self.line)
        return ChatTemplate(model.tokenizer).encode(completed, tools)

    def fires(
        self, model: Model, prompts: Prompts, *, batching: Batching = Batching()
    ) -> Bool[np.ndarray, " rows"]:
        """Which prompts the fix acts on. With no gates, that is all of them.

        Args:
          model: From `load`: the one that the fix was tested on, in any dtype.
          prompts: A list of token ids for each row, as from `encode`.
          batching: Sizes that trade memory for speed.

        Returns:
          `[rows]`.

        Raises:
          InputError: If it is another model, or a prompt is malformed or lacks `line`.
        """
        self._check(model, prompts)
        if not self.has_gates:
            return np.ones(len(prompts), bool)
        captures = scoring.capture(model, prompts, [self.observe], batching=batching)
        return self.choose(captures[self.observe]) != NO_REMEDY

    def generate(
        self,
        model: Model,
        prompts: Prompts,
        *,
        max_tokens: int = 256,
        temperature: float = 0.0,
        seed: int = 0,
        batching: Batching = Batching(),
    ) -> list[list[int]]:
        """Writes a reply to each prompt under the fix. The gates and the reply share one prefill.

        A row on which no gate fires gets the reply that `sj.generate` gives it, sampled or not.

        Args:
          model: From `load`: the one that the fix was tested on, in any dtype.
          prompts: A list of token ids for each row, as from `encode`.
          max_tokens: The longest reply.
          temperature: Zero is greedy, which is what the verdict is about.
          seed: A row's noise depends on this and on its index alone.
          batching: Sizes that trade memory for speed.

        Returns:
          Each row's reply as a list of token ids, with the end token if it reached one.

        Raises:
          InputError: If it is another model, an argument is malformed, or a prompt lacks `line` or
            has no room for `max_tokens` more.
        """
        request.check_counts(max_tokens=max_tokens)
        request.check_temperature(temperature)
        self._check(model, prompts, max_tokens)
        replies: dict[int, list[int]] = {}
        for part in prefill(model, prompts, self.observe, batching, _unreported):
            steerings = map(self.steering, self.choose(part.activations))
            orders = [*map(Order, part.places, steerings)]
            sampling = float(temperature), seed
            written = part.write(orders, self.inject, max_tokens, _unreported, *sampling)
            replies |= zip(part.places, (reply.tokens for reply in written), strict=True)
        return [replies[place] for place in range(len(prompts))]

    def choose(self, activations: Float[np.ndarray, "rows D"]) -> Int[np.ndarray, " rows"]:
        """The index of each row's remedy, or `NO_REMEDY`, from its `activations` at `observe`."""
        if not self.remedies:
            return np.full(len(activations), NO_REMEDY)
        need = np.column_stack([remedy.need.probability(activations) for remedy in self.remedies])
        miss = np.column_stack([remedy.miss.probability(activations) for remedy in self.remedies])
        fires = (need >= self.threshold) & (miss >= self.min_miss)
        return np.where(fires.any(axis=1), np.where(fires, need, -1).argmax(axis=1), NO_REMEDY)

    def steering(self, chosen: int) -> Steering:
        """What is done to the reply of a row for which `choose` gave the index `chosen`."""
        if self.entrant == BIAS:
            return Steering(bias=LogitBias(self.opener, self.bias))
        if not self.has_gates or chosen == NO_REMEDY:
            return Steering()
        remedy = self.remedies[chosen]
        if self.entrant == EDIT:
            return Steering(self.dose * np.asarray(remedy.vector, np.float32))
        if remedy.opening:
            return Steering(opening=remedy.opening)
        return Steering(bias=LogitBias(self.opener, -np.inf))

    def _check(self, model: Model, prompts: Prompts, max_tokens: int = 1) -> None:
        identity.check_model(self.model, model)
        limits = model.spec.short_length, model.spec.max_length
        for i, row in enumerate(request.check_rows(model.spec, prompts, None)):
            if why := no_room(len(row.prompt), max_tokens, *limits):
                raise InputError(f"Row {i} {why}. Lower max_tokens.")
            if self.entrant == PROMPT and not self._has_line(model, row.prompt):
                raise InputError(
                    f"The prompt of row {i} lacks this fix's line, {self.line!r}. Make prompts "
                    "with `fix.encode(model, messages, tools)`, which adds it."
                )

    def _has_line(self, model: Model, prompt: Ids) -> bool:
        ids, length = tuple(prompt.tolist()), len(self.line_tokens)
        if length and any(ids[i : i + length] == self.line_tokens for i in range(len(ids))):
            return True
        # In a prompt, the line's first and last tokens may have merged with the text around them.
        return self.line.strip() in model.tokenizer.decode(ids)


def _unreported(share: float) -> None:
    """Stands for a progress bar."""
