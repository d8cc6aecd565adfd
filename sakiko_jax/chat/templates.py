"""Messages and tools to token ids, and replies as the model would write them."""

import functools
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

from typing_extensions import override

from sakiko_jax.chat.conversations import normalised
from sakiko_jax.chat.messages import Message, Tool, as_function_tool
from sakiko_jax.chat.sakiko_prompt import HELLO, MARKER, Template
from sakiko_jax.errors import InputError, expect
from sakiko_jax.models.model import Model

CallText = Callable[[str, Any], str]
"""From a tool's name and arguments to the call as one model writes it."""
Tokenize = Callable[[str], Sequence[Any]]
"""From the start of a reply to its tokens."""

_EMPTY_REASONING = re.compile(r"\s*(<think>)?\s*</think>\s*")
_AWAITS_RESULT = ("<|call|>", "<|tool_response>", "<|eom_id|>")  # These end a turn that calls.
_CALL_GOES_ON = re.compile(r"[})]|</")
_OPEN_TAG = re.compile(r"<[^<>\s]*\Z")
_FIRST_WORD = re.compile(r"\s*\S+?(?=\s|(?<=>)\[|\Z)")


def encode(model: Model, messages: Sequence[Message], tools: Sequence[Tool] = ()) -> list[int]:
    """Turns a conversation into a prompt, with the model's own chat template.

    Thinking is turned off, and a template that reads the clock sees 1 January 2026, so the same
    input always gives the same prompt. Every message, tool, call and result is checked to be in it.
    If the template drops or refuses one, the history is adapted as docs/models.md describes. A
    control token that a user, a result or a schema spells stays text.

    Args:
      model: From `load`. Only its tokenizer is used.
      messages: As in `[{"role": "user", "content": "Hi"}]`, or in another format of docs/data.md.
        It may be a whole record of a file, whose final assistant turn is then left out.
      tools: The schemas of the tools on offer, as OpenAI, Anthropic, MCP or xLAM writes them.

    Returns:
      The prompt's token ids, which end where the assistant's reply begins.

    Raises:
      InputError: If a message or tool is malformed, or the template cannot show it in any way.
    """
    expect(hasattr(model, "tokenizer"), "a model from `sj.load`", model)
    return ChatTemplate(model.tokenizer).encode(*normalised(messages, tools))


def call_opener(call_text: CallText, tokenize: Tokenize = list) -> str:
    """How a model's tool calls begin, such as `<tool_call>`.

    Args:
      call_text: Writes a call as the model does.
      tokenize: The model's. The opener ends where one of a whole call's tokens does.

    Raises:
      InputError: If nothing comes before the tool's name.
    """
    calls = [call_text(name, {}) for name in (MARKER, "get")]
    word = _FIRST_WORD.match(calls[0].partition(MARKER)[0])
    if not word or not (opener := _whole_tokens(calls, word.end(), tokenize)):
        raise InputError(
            "This model's calls begin with the tool's name, so they have no opener in common. Name "
            "each tool as an action, or say how a call begins with readout.candidates.tool_call or "
            "readout.opener, whichever the config has."
        )
    return opener


def call_through_name(name: str, call_text: CallText, tokenize: Tokenize) -> str:
    """How a call to one tool begins, up to the token that ends its name.

    Args:
      name: The tool's.
      call_text: Writes a call as the model does.
      tokenize: The model's.
    """
    end = len(call_text(MARKER, {}).partition(MARKER)[0]) + len(name) + 1
    return _whole_tokens([call_text(name, {key: 1}) for key in ("city", "name")], end, tokenize)


def _whole_tokens(texts: list[str], end: int, tokenize: Tokenize) -> str:
    """The start of all `texts`, cut at the first place from `end` on that is inside no token.

    If they differ before there is such a place, it is the last one before `end`.
    """
    shared, wholes = os.path.commonprefix(texts), [tokenize(text) for text in texts]
    for length in (*range(end, len(shared) + 1), *range(min(end - 1, len(shared)), 0, -1)):
        tokens = tokenize(shared[:length])
        if all(whole[: len(tokens)] == tokens for whole in wholes):
            return shared[:length]
    return ""


class ChatTemplate(Template):
    """A `Template` that also knows how the model writes its replies."""

    error = InputError

    @override
    def encode(self, messages: Sequence[Message], tools: Sequence[Tool] = ()) -> list[int]:
        """As the module's `encode`, for `messages` that have been through `chat_message`."""
        return super().encode(messages, [as_function_tool(tool) for tool in tools])

    def tokenize(self, text: str) -> list[int]:
        """The token ids that `text` has as the start of a reply, with no special tokens added."""
        if not self._adds_space:
            return self._ids(text)
        # Llama 2's and Mistral's templates put a space before a reply's words.
        spaced = self._lead == " " and not text[:1].isspace() and not self._control.match(text)
        return self._ids_after(self._prompt, " " * spaced + text)

    def decode(self, ids: Sequence[int]) -> str:
        """The text of token ids. Special tokens are kept, since some open a tool call."""
        return self.tokenizer.decode(ids)

    def call_text(self, name: str, arguments: Any) -> str:
        """A call to the tool `name` as this model writes it, with no end token."""
        text = self.rendered_call(name, arguments) if self._shows_calls else ""
        if not text or self.taught_opener not in text:
            return self.calls_as_text([{"name": name, "arguments": arguments}])
        if text.startswith(self._prompt):
            call = text.removeprefix(self._prompt).removeprefix(self._lead)
        else:  # The prompt opens reasoning, and may share a token's first letters with the call.
            shared = os.path.commonprefix([text, self._prompt, self._around_words[0]])
            call = text.removeprefix(_OPEN_TAG.sub("", shared)).lstrip()
        if reasoning := _EMPTY_REASONING.match(call):
            call = call[reasoning.end() :]
        ends = self._around_words[1].strip(), self.tokenizer.eos_token, *_AWAITS_RESULT
        for end in filter(None, ends):
            before, found, after = call.rpartition(end)
            if found and not _CALL_GOES_ON.search(after):  # Or else an argument spells it.
                call = before
        return call.rstrip()

    @property
    def end_of_turn(self) -> list[int]:
        """The tokens that the template writes after a reply's words."""
        return self._ids(self._around_words[1].strip())

    @functools.cached_property
    def _prompt(self) -> str:
        return self.render(HELLO)

    @functools.cached_property
    def _around_words(self) -> list[str]:
        """A conversation's text before and after the words of its last reply."""
        text = self.render([*HELLO, {"role": "assistant", "content": MARKER}], open_reply=False)
        return list(text.partition(MARKER)[::2])

    @functools.cached_property
    def _lead(self) -> str:
        """The white space that the template writes between a prompt and a reply's words."""
        between = self._around_words[0].removeprefix(self._prompt)
        return between if between.isspace() else ""

    @functools.cached_property
    def _adds_space(self) -> bool:
        """Whether the tokenizer puts a space before any text, and a template says if one is due."""
        first = "".join(self.tokenizer.convert_ids_to_tokens(self._ids("a")))
        return first.startswith(("▁", "Ġ")) and bool(self.tokenizer.chat_template)
