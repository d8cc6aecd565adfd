"""How labels and written replies become actions that can be compared."""

import dataclasses
from collections.abc import Callable, Collection, Sequence

from ml_collections import FrozenConfigDict

from sakiko_jax.backends.interface import LanguageModel
from sakiko_jax.chat import actions as parser
from sakiko_jax.chat import candidates, parsers
from sakiko_jax.chat.messages import Message
from sakiko_jax.data.decisions import Decision
from sakiko_jax.errors import InputError

DEFAULT_PARSER = "actions"
NO_CALL = "no_call"


@dataclasses.dataclass(frozen=True)
class Readout:
    """Reads the action that a reply takes.

    Attributes:
      model: The model's tokenizer and chat template.
      own: The user's parser, from a reply's text to its action. None for the default.
      calls_only: Whether the labels say only call or no call, so that all prose is one action.
    """

    model: LanguageModel
    own: parsers.Reader | None
    calls_only: bool = False

    @classmethod
    def of(cls, config: FrozenConfigDict, model: LanguageModel) -> "Readout":
        name = config.readout.parser
        return cls(model, None if name == DEFAULT_PARSER else parsers.find(name))

    def action(self, text: str, tools: Collection[str]) -> str:
        if self.own is None:
            return self._merged(parser.parse_action(text, tools))
        try:
            action = self.own(text)
        except Exception as error:  # It is the user's own code.
            raise InputError(f"readout.parser failed on {text[:200]!r}: {error!r}") from error
        if not isinstance(action, str):
            raise InputError(f"readout.parser gave {action!r} for {text[:200]!r}, not an action.")
        return action

    def message_action(self, message: Message, tools: Collection[str]) -> str:
        if self.own is None:
            return self._merged(parser.message_action(message, tools))
        return self.action(self.message_text(message), tools)

    def message_text(self, message: Message) -> str:
        """An assistant's turn as the model would begin it: its first call, or else its words."""
        if calls := message.get("tool_calls"):
            function = calls[0]["function"]
            return self.model.call_text(function["name"], function["arguments"])
        return message["content"].strip()

    def settles(self, tools: Collection[str]) -> Callable[[list[int]], bool] | None:
        """A test of whether a reply's tokens so far fix its action. None if that cannot be told."""
        if self.own:
            return None
        return lambda tokens: parser.is_settled(self.model.decode(tokens), tools)

    def with_labels(
        self, decisions: Sequence[Decision], allowed: Sequence[str]
    ) -> tuple["Readout", list[Decision]]:
        """The readout that suits the rows' labels, and the rows with those in the parser's words.

        Raises:
          InputError: For a label that the parser never gives, or if all rows have one label.
        """
        readout = self
        if self.own is None:
            calls_only = any(
                candidates.snake_case(d.gold) in (NO_CALL, "no_tool") for d in decisions
            )
            readout = dataclasses.replace(self, calls_only=calls_only)
        renamed = [readout._renamed(decision, allowed) for decision in decisions]
        if len({decision.gold for decision in renamed}) == 1:
            raise InputError(
                f"All {len(renamed):,} labelled rows have the action {renamed[0].gold!r}. A fix "
                "must also be shown to leave other rows alone, so add rows that need another one."
            )
        return readout, renamed

    def _renamed(self, decision: Decision, allowed: Sequence[str]) -> Decision:
        gold, logged = decision.gold, decision.logged
        if self.own is None:
            gold = self._merged(candidates.standard_name(gold) or gold)
            logged = logged and self._merged(candidates.standard_name(logged) or logged)
            allowed = [*dict.fromkeys(map(self._merged, parser.ACTIONS))]
        if allowed and gold not in allowed:
            raise InputError(
                f"{decision.origin}: the gold action {decision.gold!r} is not one that the parser "
                f"gives ({', '.join(allowed)}). Correct it, or give a parser of your own with "
                "--config.readout.parser=module:function."
            )
        if self.own is None and gold == candidates.CALL and not decision.tools:
            raise InputError(
                f"{decision.origin}: the gold action is a call, but the row offers no tools, so no "
                "reply could be right. List the agent's tools under 'tools'."
            )
        return dataclasses.replace(decision, gold=gold, logged=logged)

    def _merged(self, action: str) -> str:
        is_prose = action in parser.ACTIONS and action != candidates.CALL
        return NO_CALL if self.calls_only and is_prose else action
