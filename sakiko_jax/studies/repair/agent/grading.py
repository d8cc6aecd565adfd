"""How labels and written replies become actions that can be compared."""

import dataclasses
from collections.abc import Callable, Collection, Sequence

from ml_collections import FrozenConfigDict

from sakiko_jax.backends.interface import LanguageModel
from sakiko_jax.chat import actions, candidates, parsers
from sakiko_jax.chat.messages import Message
from sakiko_jax.chat.parsers import NO_CALL
from sakiko_jax.data.decisions import Decision
from sakiko_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class ActionReader:
    """Reads the action that a reply or a logged turn takes.

    Attributes:
      model: Whose tokens and call syntax to use.
      parser: That `readout.parser` names.
      calls_only: Whether the labels say only call or no call, so that all prose is one action.
    """

    model: LanguageModel
    parser: parsers.Parser
    calls_only: bool = False

    @classmethod
    def of(cls, config: FrozenConfigDict, model: LanguageModel) -> "ActionReader":
        """The reader that a config asks for, before its labels are known."""
        return cls(model, parsers.find(config.readout.parser))

    def action(self, text: str, tool_names: Collection[str]) -> str:
        """The action of a reply's text, given the tools on offer."""
        return self._merged(self.parser.read(text, tool_names))

    def message_action(self, message: Message, tool_names: Collection[str]) -> str:
        """The action of an assistant's turn in a log, given the tools on offer."""
        if self._has_standard_actions:
            return self._merged(actions.message_action(message, tool_names))
        return self.action(self.message_text(message), tool_names)

    def message_text(self, message: Message) -> str:
        """An assistant's turn as the model would begin it: its first call, or else its words."""
        if calls := message.get("tool_calls"):
            function = calls[0]["function"]
            return self.model.call_text(function["name"], function["arguments"])
        return message["content"].strip()

    def settles(self, tool_names: Collection[str]) -> Callable[[list[int]], bool] | None:
        """A test of whether a reply's tokens so far fix its action. None if that cannot be told."""
        if (is_settled := self.parser.is_settled) is None:
            return None
        return lambda tokens: is_settled(self.model.decode(tokens), tool_names)

    def with_labels(
        self, decisions: Sequence[Decision], allowed: Sequence[str]
    ) -> tuple["ActionReader", list[Decision]]:
        """Brings the reader and the rows' labels to one vocabulary.

        Args:
          decisions: The labelled rows.
          allowed: The actions of a parser other than the standard one; empty to allow any.

        Returns:
          The reader that suits the labels, and the rows with those in the parser's words.

        Raises:
          InputError: For a label that the parser never gives, or if all rows have one label.
        """
        labels = {candidates.snake_case(decision.gold) for decision in decisions}
        calls_only = self._has_standard_actions and bool(labels & {NO_CALL, "no_tool"})
        reader = dataclasses.replace(self, calls_only=calls_only)
        renamed = [reader._renamed(decision, allowed) for decision in decisions]
        if len({decision.gold for decision in renamed}) == 1:
            raise InputError(
                f"All {len(renamed):,} labelled rows have the action {renamed[0].gold!r}. A fix "
                "must also be shown to leave other rows alone, so add rows that need another one."
            )
        return reader, renamed

    @property
    def _has_standard_actions(self) -> bool:
        """If so, labels such as "ask" and "Call" are understood too."""
        return self.parser.actions == actions.ACTIONS

    def _renamed(self, decision: Decision, allowed: Sequence[str]) -> Decision:
        gold, logged = decision.gold, decision.logged
        if self._has_standard_actions:
            gold = self._merged(candidates.standard_name(gold) or gold)
            logged = logged and self._merged(candidates.standard_name(logged) or logged)
            allowed = [*dict.fromkeys(map(self._merged, actions.ACTIONS))]
        if allowed and gold not in allowed:
            raise InputError(
                f"{decision.origin}: the gold action {decision.gold!r} is not one that the parser "
                f"gives ({', '.join(allowed)}). Correct it, or give a parser of your own with "
                "--config.readout.parser=module:function."
            )
        if self._has_standard_actions and gold == candidates.CALL and not decision.tools:
            raise InputError(
                f"{decision.origin}: the gold action is a call, but the row offers no tools, so no "
                "reply could be right. List the agent's tools under 'tools'."
            )
        return dataclasses.replace(decision, gold=gold, logged=logged)

    def _merged(self, action: str) -> str:
        is_prose = action in actions.ACTIONS and action != candidates.CALL
        return NO_CALL if self.calls_only and is_prose else action
