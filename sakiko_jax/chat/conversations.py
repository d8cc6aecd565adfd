"""The one way in for a conversation and its tools, in any format that docs/data.md lists.

A *record* is one object of a file. `read_record` finds its messages, tools, system prompt and any
logged response, and tells each message's format from that message's own fields.
"""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

from sakiko_jax.chat import sizes
from sakiko_jax.chat.formats import anthropic, responses, sharegpt
from sakiko_jax.chat.messages import (
    Message,
    Tool,
    as_function_tool,
    chat_message,
    decoded,
    is_json,
    leave_out,
    tidy_fields,
)
from sakiko_jax.errors import InputError

Record = dict[str, Any]

_REQUEST_FIELDS = ("request", "request_body", "body", "params", "responses_create_params", "input")
_TURN_FIELDS = ("messages", "traj", "conversations", "conversation")
_HOLDING_FIELDS = (*_REQUEST_FIELDS, *_TURN_FIELDS, "chat", "prompt", "query")
_TOOL_FIELDS = ("tools", "functions", "function")  # The last two are OpenAI's older one and BFCL's.
_REPLY_FIELDS = (
    *("expected_action", "response", "response_body"),
    *("output", "preferred_output", "chosen", "completion"),
)
_UNREAD_FIELDS = ("images", "videos", "audios", "history", "previous_response_id")
_NO_CALL = {"role": "assistant", "content": "", "tool_calls": []}


@dataclasses.dataclass(frozen=True)
class Conversation:
    """What a record holds, in OpenAI's chat format.

    Attributes:
      messages: Each has been through `chat_message`. A logged response is at their end.
      tools: Those on offer, in OpenAI's wrapper.
      fields: The record's other fields, such as its id and labels, under lower-case names.
      history: The indices of the assistant's messages that are no examples of its replies: those
        with a `weight` of 0, and those that were sent in a request whose response is logged.
      actual: By index, what a message says under `actual`.
      makes_no_call: Whether the last message stands for a reply that is known only to call nothing.
    """

    messages: list[Message]
    tools: list[Tool]
    fields: Record
    history: frozenset[int] = frozenset()
    actual: dict[int, Any] = dataclasses.field(default_factory=dict)
    makes_no_call: bool = False

    @property
    def request(self) -> list[Message]:
        """The messages before a final turn of the assistant's, which may be several messages."""
        end = len(self.messages)
        while end and self.messages[end - 1]["role"] == "assistant":
            end -= 1
        return self.messages[:end]

    @property
    def history_size(self) -> int:
        """How many messages its rows hold in all, if each example of a reply is a row."""
        replies = (i for i, message in enumerate(self.messages) if message["role"] == "assistant")
        return sum(i for i in replies if i not in self.history)


def read_record(record: Mapping[str, Any]) -> Conversation:
    """Reads the conversation in one record. A `LeftOutWarning` names what a prompt will not hold.

    >>> asked = {"from": "human", "value": "Hi"}
    >>> read_record({"conversations": [asked], "system": "Be kind."}).messages
    [{'role': 'system', 'content': 'Be kind.'}, {'role': 'user', 'content': 'Hi'}]

    Raises:
      InputError: If it holds no conversation, or one that is malformed, is over a limit of
        `chat.sizes`, or has content that is not text.
    """
    sizes.check_characters(record)
    fields = tidy_fields(dict(record))
    request = _take_request(fields)
    is_plain = request is fields and "messages" in fields
    is_sharegpt = any(name in request for name in ("conversations", "chat")) and not is_plain
    is_xlam = "query" in request and not any(_are_turns(request.get(name)) for name in _TURN_FIELDS)
    is_responses = "input" in request and not is_plain
    turns = _take_turns(request)
    tools = _take_tools(request)
    loose = _loose_messages(_with_system(turns, request, is_plain), tools, is_sharegpt)
    reply = _take_answers(fields) if is_xlam else None
    if not reply and (not is_plain or not loose or loose[-1].get("role") != "assistant"):
        reply = _take_reply(fields, takes_text=not is_plain)
    sent = len(loose) if reply else 0
    loose += _loose_messages(reply or [], tools, is_sharegpt)
    messages = [*map(chat_message, loose)]
    for message in messages:
        _add_tools(tools, tool_list(message.pop("tools", [])))
    for name in _UNREAD_FIELDS:
        if request.get(name):
            leave_out(f"the field {name!r}")
    for name in ("conversation", "prompt") if is_responses else ():
        if request.get(name):
            leave_out(f"the {name} that the provider stores, of which the record has only an id")
    return Conversation(
        messages,
        tools,
        fields,
        history=frozenset(i for i, m in enumerate(loose) if i < sent or m.get("weight") == 0),
        actual={i: m["actual"] for i, m in enumerate(loose) if "actual" in m},
        makes_no_call=reply == [_NO_CALL],
    )


def holds_conversation(fields: Record) -> bool:
    """Whether a record, with its `fields` tidied, is more than a `query` with text answers."""
    if "query" not in fields:
        return any(name in fields for name in _HOLDING_FIELDS)
    # A query's `tools` may be only names, and its `function` only a label.
    has_schemas = any("{" in str(fields.get(name, "")) for name in _TOOL_FIELDS)
    has_calls = str(fields.get("tools")) == "[]" and "answers" in fields
    return has_schemas or has_calls or any(_are_turns(fields.get(name)) for name in _TURN_FIELDS)


def normalised(messages: Any, tools: Any = ()) -> tuple[list[Message], list[Tool]]:
    """The messages and tools of a prompt, from those that a caller gave in any format.

    Args:
      messages: A list of them, or a whole record, whose final assistant turn is then left out.
      tools: Their schemas, as for `tool_list`. They join any that a record has.

    Raises:
      InputError: As `read_record` does.
    """
    sizes.check_characters([messages, tools])
    try:
        offered = tool_list(tools or [])
        if not isinstance(messages, Mapping):
            turns = _turn_list(messages if isinstance(messages, str) else [*messages], "messages")
            loose = _loose_messages(turns, offered, is_sharegpt=False)
            return [_with_checked_tools(chat_message(message)) for message in loose], offered
        conversation = read_record(messages)
        _add_tools(offered, conversation.tools)
        return conversation.request, offered
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"the field {error} is missing") from error
    except (TypeError, AttributeError) as error:
        raise InputError(f"a field is not of the expected form ({error})") from error


def as_logged(messages: Any, tools: Any = ()) -> tuple[list[Message], list[Tool]]:
    """As `normalised`, but tools on a system message join the others, as in a file's rows.

    What was fitted and tested on such rows must be given its prompts in this form.
    """
    turns, offered = normalised(messages, tools)
    for message in turns:
        _add_tools(offered, tool_list(message.pop("tools", [])))
    return turns, offered


def tool_list(given: Any) -> list[Tool]:
    """Tools in OpenAI's wrapper, from a list, one tool, MCP's `tools/list` result, or JSON text.

    Raises:
      InputError: If `given` is none of those, or has more tools than `chat.sizes` allows.
    """
    if isinstance(given, str):
        given = decoded(given, "'tools'") or [] if given.strip() else []
    if isinstance(given, dict):
        given = given.get("result", given)
        given = given.get("tools", [given]) if isinstance(given, dict) else given
    if not isinstance(given, Sequence) or isinstance(given, str):
        raise InputError("'tools' must be a JSON array")
    sizes.check_count(given, "tools")
    tools = []
    for tool in (decoded(item, "a tool") for item in given):
        if _is_hosted(tool):
            leave_out(f"the provider's own tool {tool['type']!r}, which has no schema")
        elif isinstance(tool, dict) and tool.get("type") == "namespace":
            tools += tool_list(tool.get("tools", []))
        else:
            tools.append(as_function_tool(tool))
    return tools


def _with_checked_tools(message: Message) -> Message:
    """Tools on a system message stay as they are written, unless that is in another format."""
    if "tools" not in message:
        return message
    tools = tool_list(message["tools"])
    bare = [tool["function"] for tool in tools]
    is_openai = decoded(message["tools"], "'tools'") in (tools, bare)
    return message if is_openai else message | {"tools": bare}


def _is_hosted(tool: Any) -> bool:
    if not isinstance(tool, dict):
        return False
    if tool.keys() & {"name", "function", "custom"}:  # Anthropic's have a name, and a dated type.
        return bool(re.search(r"_\d{8}$", str(tool.get("type")))) and "input_schema" not in tool
    return tool.get("type", "function") not in ("function", "custom", "object")


def _add_tools(tools: list[Tool], more: list[Tool]) -> None:
    """A tool that is listed in two places is offered once."""
    names = {tool["function"]["name"] for tool in tools} if more else set()
    tools += [tool for tool in more if tool["function"]["name"] not in names]
    sizes.check_count(tools, "tools")


def _take_request(fields: Record) -> Record:
    """The request that a log or a batch file wraps; or else the record itself."""
    if any(name in fields for name in _TURN_FIELDS):
        return fields
    for name in _REQUEST_FIELDS:
        value = fields.get(name)
        if name != "input" and is_json(value):
            value = decoded(value, repr(name))
        if isinstance(value, dict) and any(key.lower() in _HOLDING_FIELDS for key in value):
            del fields[name]
            if "custom_id" in fields:
                fields.setdefault("id", fields.pop("custom_id"))
            request = _take_request(tidy_fields(value))
            beside = [key for key in ("system", "instructions", *_TOOL_FIELDS) if key in fields]
            return {key: fields.pop(key) for key in beside if key not in request} | request
    return fields


def _are_turns(value: Any) -> bool:
    return isinstance(value, list) or is_json(value)


def _take_turns(request: Record) -> list[Record]:
    for name in _TURN_FIELDS:
        # A `conversation` may be only an id, as in the Responses API.
        if name in request and (name != "conversation" or _are_turns(request[name])):
            return _turn_list(request.pop(name), name)
    if isinstance(request.get("chat"), str):
        if isinstance(request.get("system"), str):
            request["system"] = request["system"].removeprefix("SYSTEM: ")
        return _turn_list(sharegpt.turns_of_chat(request.pop("chat")), "chat")
    if isinstance(request.get("prompt"), list):
        return _turn_list(request.pop("prompt"), "prompt")
    # Beside an `instruction`, as in Alpaca's files, an `input` is only a part of the request.
    for name in ("query", "input") if "instruction" not in request else ():
        if isinstance(request.get(name), str):
            return [{"role": "user", "content": request.pop(name)}]
        if name in request:
            return _turn_list(request.pop(name), name)
    raise InputError(
        f"the field 'messages' is missing (found {', '.join(request) or 'none'}). A conversation "
        "may also be under 'conversations', 'input', 'query' or 'request'"
    )


def _turn_list(given: Any, name: str) -> list[Record]:
    turns = decoded(given, repr(name)) if is_json(given) else given
    if not isinstance(turns, list):
        raise InputError(f"{name!r} must be a JSON array")
    sizes.check_count(turns, "messages")
    if not all(isinstance(turn, dict) for turn in turns):
        raise InputError("each message must be an object with a role and content")
    return [*map(tidy_fields, turns)]


def _take_tools(request: Record) -> list[Tool]:
    tools = tool_list(request.pop("tools", []))
    for name in _TOOL_FIELDS[1:]:
        value = request.get(name)
        if (
            isinstance(value, list)
            or is_json(value)
            or (isinstance(value, dict) and "name" in value)
        ):
            _add_tools(tools, tool_list(request.pop(name)))
    return tools


def _with_system(turns: list[Record], request: Record, is_plain: bool) -> list[Record]:
    """The turns, opened by any system prompt that is given beside them and that they lack.

    Beside `messages`, only `system` can be one, and only if they have none. Otherwise such a field
    is metadata, which may name a version.
    """
    for name in ("system", "instructions", "system_prompt"):
        if not turns or not request.get(name):
            continue
        has_one = sharegpt.role_of(turns[0]) in ("system", "developer")
        repeats = has_one and request[name] == turns[0].get("content", turns[0].get("value"))
        if repeats and name != "instructions":  # The Responses API sends these even so.
            continue
        if is_plain and (has_one or name != "system"):
            leave_out(f"the field {name!r}. If the model is to see it, put it in a system message")
        else:
            turns = [{"role": "system", "content": request.pop(name)}, *turns]
    return turns


def _loose_messages(turns: list[Record], tools: list[Tool], is_sharegpt: bool) -> list[Message]:
    """Turns of any format as OpenAI's, yet to be checked. Tools in their text join `tools`."""
    messages: list[Message] = []
    is_sharegpt = is_sharegpt or any("from" in turn and "role" not in turn for turn in turns)
    names = {tool["function"]["name"] for tool in tools}
    was_call = False
    for turn in turns:
        is_call = sharegpt.role_of(turn) == "function_call"
        if "from" not in turn and responses.is_item(turn):
            responses.add_item(messages, turn)
        elif anthropic.has_blocks(turn):
            messages += anthropic.messages_of(turn)
        elif is_sharegpt or sharegpt.is_turn(turn):
            first, *rest = sharegpt.messages_of(turn, names)
            if first["role"] == "system" and isinstance(first["content"], str):
                first["content"], listed = sharegpt.listed_tools(first["content"])
                _add_tools(tools, tool_list(listed))
                names |= {tool["function"]["name"] for tool in tools} if listed else set()
            if is_call and was_call and not first["content"]:  # Parallel calls, a turn for each.
                messages[-1]["tool_calls"] += first["tool_calls"]
            else:
                messages += [first, *rest]
        else:
            messages.append(dict(turn))
        was_call = is_call
    sizes.check_count(messages, "messages")
    return messages


def _take_answers(fields: Record) -> list[Record] | None:
    """xLAM's `answers` are the calls to make. Other data sets' are text, and are left alone."""
    calls = fields.get("answers")
    calls = decoded(calls, "'answers'") if is_json(calls) else calls
    if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
        return None
    del fields["answers"]
    return [{"role": "assistant", "tool_calls": calls} if calls else _NO_CALL]


def _take_reply(fields: Record, takes_text: bool) -> list[Record] | None:
    """The turns of a logged response. Beside `messages`, a response that is text is metadata."""
    is_batch = isinstance(fields.get("result"), dict) and "message" in fields["result"]
    for name in (*_REPLY_FIELDS, *["result"] * is_batch):
        value = fields.get(name)
        if not value or (isinstance(value, str) and not takes_text):
            continue
        if turns := _response_turns(value):
            del fields[name]
            return _turn_list(turns, name)
        if isinstance(value, dict | list):
            leave_out(f"the field {name!r}, which holds no reply that can be read")
    return None


def _response_turns(value: Any) -> Any:
    if isinstance(value, str):
        try:
            turns = _response_turns(decoded(value, "a response")) if is_json(value) else None
        except InputError:
            turns = None
        return turns or [{"role": "assistant", "content": value}]
    if isinstance(value, list):
        are_turns = all(isinstance(x, dict) and x.keys() & {"role", "type", "from"} for x in value)
        return value if are_turns else None
    if not isinstance(value, dict):
        return None
    if "from" in value and "value" in value:
        return [value]
    if choices := value.get("choices"):
        if len(choices) > 1:
            leave_out("each choice of a response but the first")
        return _response_turns(choices[0])
    if value.keys() & {"role", "content", "tool_calls", "function_call", "arguments"}:
        return [{"role": "assistant", "content": ""} | tidy_fields(value)]
    inner = next((value[key] for key in ("body", "message", "output") if value.get(key)), None)
    return _response_turns(inner)
