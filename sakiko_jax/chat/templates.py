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
FALLBACK_TOOLS = (
    "You can call these tools:\n<tools>\n{tools}\n</tools>\nTo call one, reply with\n"
    '<tool_call>\n{{"name": <its name>, "arguments": <a JSON object>}}\n</tool_call>'
)
FALLBACK_CALL = "<tool_call>\n{call}\n</tool_call>"

# Shadows the clock that templates are given. transformers lets only data be passed in.
_FROZEN_CLOCK = (
    "{% macro strftime_now(format) %}{% set out = namespace(text=format) %}"
    "{% for code, value in frozen_clock.items() %}"
    "{% set out.text = out.text.replace(code, value) %}{% endfor %}{{ out.text }}{% endmacro %}\n"
)
_MARKER = "marker_zq"
_HELLO = [{"role": "user", "content": "Hello"}]


def encode(model: Model, messages: Sequence[Message], tools: Sequence[Tool] = ()) -> list[int]:
    """The prompt's token ids, ending where the assistant's reply begins, with thinking off.

    Messages are OpenAI's. Tools are JSON schemas, bare or in OpenAI's wrapper. If the template
    leaves tools out, they are listed in the system message instead.
    """
    return ChatTemplate(model.tokenizer).encode([*map(chat_message, messages)], tools)


def call_opener(call_text: CallText) -> str:
    """How a model's tool calls begin, such as `<tool_call>`."""
    return call_text(_MARKER, {}).partition(_MARKER)[0].split()[0]


@dataclasses.dataclass(frozen=True)
class ChatTemplate:
    tokenizer: Any

    def describe(self) -> dict[str, str]:
        """The choices that a plan records."""
        return {
            "date": _DATE.isoformat(),
            "tools": "template" if self._shows_tools else FALLBACK_TOOLS,
            "calls": "template" if self._shows_calls else FALLBACK_CALL,
            "system": "template" if self._shows_system else "in the first user turn",
        }

    def encode(self, messages: Sequence[Message], tools: Sequence[Tool] = ()) -> list[int]:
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
        # The template has written any BOS token already, and a reply has none.
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def decode(self, ids: Sequence[int]) -> str:
        """Special tokens are kept, since some open a tool call."""
        return self.tokenizer.decode(ids)

    def call_text(self, name: str, arguments: Any) -> str:
        """A tool call as this model writes it, with no end token."""
        if not self._shows_calls:
            return _fallback_call({"name": name, "arguments": arguments})
        return self._rendered_call(name, arguments)

    def _rendered_call(self, name: str, arguments: Any) -> str:
        function = {"name": name, "arguments": arguments}
        call = {"id": "call00000", "type": "function", "function": function}
        turn = {"role": "assistant", "content": "", "tool_calls": [call]}
        text = self._render([*_HELLO, turn], reply=False)
        reply = text[len(os.path.commonprefix([self._render(_HELLO), text])) :].strip()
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
        self, messages: list[Message], tools: Sequence[Tool] = (), reply: bool = True
    ) -> str:
        day, listed = _DATE, list(tools) or None
        clock = {f"%{code}": day.strftime(f"%{code}") for code in "aAbBdFHIjmMpSTyY"}
        try:
            return self.tokenizer.apply_chat_template(
                messages,
                chat_template=_FROZEN_CLOCK + self.tokenizer.get_chat_template(tools=listed),
                tools=listed,
                tokenize=False,
                add_generation_prompt=reply,
                enable_thinking=False,
                frozen_clock=clock | {"%-d": str(day.day), "%-m": str(day.month)},
            )
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            raise InputError(f"the chat template could not be applied: {error}") from error


def _fallback_call(function: dict[str, Any]) -> str:
    return FALLBACK_CALL.format(call=json.dumps(function, ensure_ascii=False))


def _with_calls_as_text(message: Message) -> Message:
    if not message.get("tool_calls"):
        return message
    calls = [_fallback_call(call.get("function", call)) for call in message["tool_calls"]]
    content = "\n".join(filter(None, [message.get("content"), *calls]))
    return {"role": message["role"], "content": content}


def _with_tools_in_system(messages: list[Message], tools: list[Tool]) -> list[Message]:
    lines = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    listing = FALLBACK_TOOLS.format(tools=lines)
    if messages and messages[0]["role"] == "system":
        listing, messages = f"{messages[0]['content']}\n\n{listing}", messages[1:]
    return [{"role": "system", "content": listing}, *messages]


def _with_system_in_user_turn(messages: list[Message]) -> list[Message]:
    if [message["role"] for message in messages[:2]] != ["system", "user"]:
        return messages
    system, user, *rest = messages
    return [user | {"content": f"{system['content']}\n\n{user['content']}"}, *rest]
