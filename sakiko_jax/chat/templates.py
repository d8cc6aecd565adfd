"""Messages and tools to token ids, through the model's own chat template."""

import dataclasses
import datetime
import functools
import json
import os
from collections.abc import Callable, Sequence
from typing import Any

import jinja2

from sakiko_jax.chat.messages import Message, Tool, as_function_tool, chat_message
from sakiko_jax.errors import InputError
from sakiko_jax.models.model import Model

CallText = Callable[[str, Any], str]
"""From a tool's name and arguments to the call as one model writes it."""

_DATE = datetime.date(2026, 1, 1)  # For templates that read the clock.
_FALLBACK_TOOLS = (
    "You can call these tools:\n<tools>\n{tools}\n</tools>\nTo call one, reply with\n"
    '<tool_call>\n{{"name": <its name>, "arguments": <a JSON object>}}\n</tool_call>'
)
_FALLBACK_CALL = "<tool_call>\n{call}\n</tool_call>"

# Shadows the clock that templates are given. transformers lets only data be passed in.
_FROZEN_CLOCK = (
    "{% macro strftime_now(format) %}{% set out = namespace(text=format) %}"
    "{% for code, value in frozen_clock.items() %}"
    "{% set out.text = out.text.replace(code, value) %}{% endfor %}{{ out.text }}{% endmacro %}\n"
)
_MARKER = "marker_zq"  # Put into a template, to see whether and where it comes out.
_HELLO = [{"role": "user", "content": "Hello"}]


def encode(model: Model, messages: Sequence[Message], tools: Sequence[Tool] = ()) -> list[int]:
    """Turns a conversation into a prompt, with the model's own chat template.

    Thinking is turned off, and a template that reads the clock sees 1 January 2026, so the same
    input always gives the same prompt. If the template leaves out tools or earlier calls, they are
    written as text. If it has no system role, that text opens the first user turn.

    Args:
      model: From `load`. Only its tokenizer is used.
      messages: In OpenAI's chat format, as in `[{"role": "user", "content": "Hi"}]`.
      tools: The JSON schemas of the tools on offer, bare or in OpenAI's wrapper.

    Returns:
      The prompt's token ids, which end where the assistant's reply begins.

    Raises:
      InputError: If a message or tool is malformed, or the template refuses them or drops a tool.
    """
    return ChatTemplate(model.tokenizer).encode([*map(chat_message, messages)], tools)


def call_opener(call_text: CallText) -> str:
    """How a model's tool calls begin, such as `<tool_call>`."""
    return call_text(_MARKER, {}).partition(_MARKER)[0].split()[0]


@dataclasses.dataclass(frozen=True)
class ChatTemplate:
    """A tokenizer's chat template, with fallbacks for what it cannot show.

    Templates differ in whether they show tools, earlier calls and a system message. Each of those
    is tried once with a marker, and whatever the template drops is written as plain text instead.

    Attributes:
      tokenizer: From transformers, with a chat template.
    """

    tokenizer: Any

    def describe(self) -> dict[str, str]:
        """The date that the template sees, and which fallbacks it needs, for a plan to record."""
        return {
            "date": _DATE.isoformat(),
            "tools": "template" if self._shows_tools else _FALLBACK_TOOLS,
            "calls": "template" if self._shows_calls else _FALLBACK_CALL,
            "system": "template" if self._shows_system else "in the first user turn",
        }

    def encode(self, messages: Sequence[Message], tools: Sequence[Tool] = ()) -> list[int]:
        """As the module's `encode`, for `messages` that have been through `chat_message`."""
        turns, functions = list(messages), [as_function_tool(tool) for tool in tools]
        if not self._shows_calls:
            turns = [_with_calls_as_text(turn) for turn in turns]
        if functions and not self._shows_tools:
            turns = _with_tools_in_system(turns, functions)
        if not self._shows_system:
            turns = _with_system_in_user_turn(turns)
        text = self._render(turns, functions if self._shows_tools else ())
        for name in (function["function"]["name"] for function in functions):
            if name not in text and json.dumps(name, ensure_ascii=False) not in text:
                raise InputError(f"the chat template left the tool {name!r} out of the prompt")
        return self.tokenize(text)

    def tokenize(self, text: str) -> list[int]:
        """The token ids of `text`, with no special tokens added."""
        # The template has written any BOS token already, and a reply has none.
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def decode(self, ids: Sequence[int]) -> str:
        """The text of token ids. Special tokens are kept, since some open a tool call."""
        return self.tokenizer.decode(ids)

    def call_text(self, name: str, arguments: Any) -> str:
        """A call to the tool `name` as this model writes it, with no end token."""
        if not self._shows_calls:
            return _fallback_call({"name": name, "arguments": arguments})
        return self._rendered_call(name, arguments)

    def _rendered_call(self, name: str, arguments: Any) -> str:
        function = {"name": name, "arguments": arguments}
        call = {"id": "call00000", "type": "function", "function": function}
        turn = {"role": "assistant", "content": "", "tool_calls": [call]}
        text = self._render([*_HELLO, turn], open_reply=False)
        prompt = os.path.commonprefix([self._render(_HELLO), text])
        reply = text.removeprefix(prompt).strip()
        return reply.removesuffix(self.tokenizer.eos_token or "")

    @functools.cached_property
    def _shows_tools(self) -> bool:
        schema = {"type": "object", "properties": {}}
        tool = as_function_tool({"name": _MARKER, "description": "", "parameters": schema})
        return _MARKER in self._render(_HELLO, [tool])

    @functools.cached_property
    def _shows_calls(self) -> bool:
        return _MARKER in self._rendered_call(_MARKER, {})

    @functools.cached_property
    def _shows_system(self) -> bool:
        try:
            return _MARKER in self._render([{"role": "system", "content": _MARKER}, *_HELLO])
        except InputError:  # Gemma 2's template refuses the role.
            return False

    def _render(
        self, messages: list[Message], tools: Sequence[Tool] = (), open_reply: bool = True
    ) -> str:
        day, listed = _DATE, list(tools) or None
        clock = {f"%{code}": day.strftime(f"%{code}") for code in "aAbBdFHIjmMpSTyY"}
        try:
            return self.tokenizer.apply_chat_template(
                messages,
                chat_template=_FROZEN_CLOCK + self.tokenizer.get_chat_template(tools=listed),
                tools=listed,
                tokenize=False,
                add_generation_prompt=open_reply,
                enable_thinking=False,
                frozen_clock=clock | {"%-d": str(day.day), "%-m": str(day.month)},
            )
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            raise InputError(f"the chat template could not be applied: {error}") from error


def _fallback_call(function: dict[str, Any]) -> str:
    return _FALLBACK_CALL.format(call=json.dumps(function, ensure_ascii=False))


def _with_calls_as_text(message: Message) -> Message:
    if not message.get("tool_calls"):
        return message
    calls = [_fallback_call(call.get("function", call)) for call in message["tool_calls"]]
    content = "\n".join(filter(None, [message.get("content"), *calls]))
    return {"role": message["role"], "content": content}


def _with_tools_in_system(messages: list[Message], tools: list[Tool]) -> list[Message]:
    lines = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    listing = _FALLBACK_TOOLS.format(tools=lines)
    if messages and messages[0]["role"] == "system":
        listing, messages = f"{messages[0]['content']}\n\n{listing}", messages[1:]
    return [{"role": "system", "content": listing}, *messages]


def _with_system_in_user_turn(messages: list[Message]) -> list[Message]:
    if [message["role"] for message in messages[:2]] != ["system", "user"]:
        return messages
    system, user, *rest = messages
    return [user | {"content": f"{system['content']}\n\n{user['content']}"}, *rest]
