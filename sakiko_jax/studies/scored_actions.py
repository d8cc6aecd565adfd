"""The actions of a scored readout, and each row's candidates for them as token ids."""

import dataclasses
from collections.abc import Sequence

from ml_collections import FrozenConfigDict

from sakiko_jax.backends.interface import LanguageModel
from sakiko_jax.chat import candidates
from sakiko_jax.data.decisions import Decision
from sakiko_jax.errors import InputError


def with_actions(config: FrozenConfigDict, decisions: Sequence[Decision]) -> FrozenConfigDict:
    """Fills in `readout.actions` from the rows if it is empty, and checks every label against it.

    Args:
      config: With a `readout` section.
      decisions: The labelled rows.

    Returns:
      The config with its actions. Rows that name only some of the standard four bring all four.

    Raises:
      InputError: If there is only one action, or a row or a candidate names an unknown one.
    """
    actions = tuple(map(str, config.readout.actions)) or _named_actions(decisions, config.readout)
    if len(actions) < 2:
        raise InputError(f"Every row has the action {actions[0]!r}. Set readout.actions.")
    if unknown := sorted(set(config.readout.candidates) - set(actions)):
        raise InputError(
            f"readout.candidates names {unknown[0]!r}, which is not in readout.actions."
        )
    for decision in decisions:
        labels = [("gold label", decision.gold), ("logged action", decision.logged)]
        for what, label in labels + [("candidate", name) for name in decision.candidates]:
            if label is not None and label not in actions:
                raise InputError(
                    f"{decision.origin}: the {what} {label!r} is not one of readout.actions "
                    f"({', '.join(actions)})."
                )
    values = config.to_dict()
    return FrozenConfigDict(values | {"readout": values["readout"] | {"actions": actions}})


def _named_actions(decisions: Sequence[Decision], readout: FrozenConfigDict) -> tuple[str, ...]:
    named = {name for d in decisions for name in (d.gold, d.logged, *d.candidates) if name}
    named |= set(readout.candidates)
    return candidates.STANDARD if named <= set(candidates.STANDARD) else tuple(sorted(named))


@dataclasses.dataclass(frozen=True)
class CandidateTexts:
    """Finds each row's candidates: its own, or else the config's, or else a default.

    Attributes:
      readout: The config's section, with its actions filled in.
      model: Whose tokens and call syntax to use.
      shared: By action, the text for rows that bring none.
    """

    readout: FrozenConfigDict
    model: LanguageModel
    shared: dict[str, str]

    @classmethod
    def of(
        cls, readout: FrozenConfigDict, model: LanguageModel, decisions: Sequence[Decision]
    ) -> "CandidateTexts":
        """Works out the shared texts that some rows need.

        Args:
          readout: The config's section, with its actions filled in.
          model: Whose call syntax to use.
          decisions: Every row.
        """
        tools = {name for decision in decisions for name in decision.tool_names}
        shared = {}
        for action in readout.actions:
            # A user's model may have no call syntax, so it is asked for none that no row needs.
            is_call = action not in tools and candidates.standard_name(action) == candidates.CALL
            if action in readout.candidates:
                shared[action] = readout.candidates[action]
            elif is_call and all(action in decision.candidates for decision in decisions):
                continue
            elif text := candidates.default_candidate(
                action, model.call_text, model.tokenize, tools
            ):
                shared[action] = text
        return cls(readout, model, shared)

    def token_ids(self, decision: Decision) -> list[list[int]]:
        """A row's candidates, in the order of `readout.actions`.

        Raises:
          InputError: If one is missing or empty, or two are the same.
        """
        ids = {
            action: self.model.tokenize(self._text(decision, action))
            for action in self.readout.actions
        }
        options = list(ids.values())
        if empty := [action for action, tokens in ids.items() if not tokens]:
            raise InputError(f"the candidate for {empty[0]!r} is empty")
        if twins := [action for action, tokens in ids.items() if options.count(tokens) > 1]:
            texts = " and ".join(repr(self._text(decision, action)[:60]) for action in twins)
            raise InputError(
                f"the candidates for {' and '.join(twins)} are the same tokens: {texts}. Change "
                "one, in the row or with --config.readout.candidates.ACTION=TEXT"
            )
        return options

    def _text(self, decision: Decision, action: str) -> str:
        if action in decision.candidates:
            text = decision.candidates[action]
            if action == candidates.CALL and self.readout.call_syntax == "native":
                return candidates.in_native_syntax(text, self.model.call_text)
            return text
        if action not in self.shared:
            raise InputError(
                f"there is no candidate for the action {action!r}. If it is no slip, say how such "
                f"a reply begins, in the row or with --config.readout.candidates.{action}=TEXT"
            )
        return self.shared[action]
