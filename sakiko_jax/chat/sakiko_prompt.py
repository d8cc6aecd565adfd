"""Renders a conversation with a chat template, so that all of it reaches the prompt.

Templates drop or refuse parts of a history, and each has its own gaps. So a copy of the
conversation is rendered first, with a mark on every part. If a mark is missing, `ADAPTATIONS` are
added until none is, and then those that were not needed are taken out again.

`sakiko export` copies this file as it is, so a deployed fix builds its prompts with the code that
built the test's. It therefore imports nothing of this package.
"""

import datetime
import functools
import itertools
import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import jinja2

Message = dict[str, Any]
Tool = dict[str, Any]

DATE = datetime.date(2026, 1, 1)  # For templates that read the clock.
MARKER = "marker_zq"  # Put into a template, to see whether and where it comes out.
HELLO = [{"role": "user", "content": "Hello"}]

_TOOLS_TEXT = (
    "You can call these tools:\n<tools>\n{tools}\n</tools>\nTo call one, reply with\n"
    '<tool_call>\n{{"name": <its name>, "arguments": <a JSON object>}}\n</tool_call>'
)
_CALL_TEXT = "<tool_call>\n{call}\n</tool_call>"
_RESULT_TEXT = "<tool_response>\n{result}\n</tool_response>"
# The calls that a template may ask for in words, by how it spells their opener.
_TAUGHT_CALLS = {"<|tool_call|>": "<|tool_call|>[{call}]", "functools[": "functools[{call}]"}
# LFM2's first templates neither show calls nor ask for them. Its tokenizer has their opener.
_LFM2_OPENER = "<|tool_call_start|>"
_CALL_FORMS = _TAUGHT_CALLS | {_LFM2_OPENER: _LFM2_OPENER + "[{call}]<|tool_call_end|>"}
_REASONING_TOKEN = re.compile(r"think>|<\|channel>|<channel\|>")
# Shadows the clock that templates are given. transformers lets only data be passed in.
_FROZEN_CLOCK = (
    "{% macro strftime_now(format) %}{% set out = namespace(text=format) %}"
    "{% for code, value in frozen_clock.items() %}"
    "{% set out.text = out.text.replace(code, value) %}{% endfor %}{{ out.text }}{% endmacro %}\n"
)

# In the order in which they are tried, which is from the least change to the most.
ADAPTATIONS = (
    DEFAULTS := "defaults as text",
    BLANKS := "blanks in schemas",
    IDS := "new call ids",
    ONE_CALL := "one call a turn",
    WORDS_APART := "words before calls",
    LATER_SYSTEM := "later system messages as user turns",
    SYSTEM := "system prompt in the first user turn",
    JOINED := "turns joined",
    EMPTY_TURNS := "empty turns",
    SPACES := "a space in empty turns",
    RESULTS := "results as text",
    CALLS := "calls as text",
    TOOLS := "tools as text",
)
JSON_ARGUMENTS = "arguments as text"  # Never tried in turn, since other templates refuse text.
AS_TEXT = "control tokens as text"


class Template:
    """A tokenizer's chat template, with adaptations for what it cannot show.

    Attributes:
      tokenizer: From transformers, with a chat template.
      used: The adaptations that conversations have needed so far, beyond those that the template
        needs for every one.
    """

    error: type[Exception] = ValueError

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.used: set[str] = set()

    def describe(self) -> dict[str, str]:
        """The date that the template sees, and what has been adapted, for a plan to record."""
        used = [name for name in (JSON_ARGUMENTS, *ADAPTATIONS, AS_TEXT) if name in self.used]
        return {
            "date": DATE.isoformat(),
            "tools": "template" if self._shows_tools else _TOOLS_TEXT,
            "calls": "template" if self._shows_calls else self._call_form,
            "system": "template" if self._shows_system else "in the first user turn",
        } | ({"adapted": ", ".join(used)} if used else {})

    def encode(self, messages: Sequence[Message], tools: Sequence[Tool] = ()) -> list[int]:
        """A prompt's token ids, which end where the assistant's reply begins.

        Args:
          messages: In OpenAI's chat format, with text as content and with arguments parsed.
          tools: In OpenAI's wrapper.

        Raises:
          ValueError: If no adaptation gets all of them into the prompt. It names what is lost.
        """
        first, *rest = self.pieces(messages, tools)
        return self._ids(first) + [token for text in rest for token in self._ids_after("\n", text)]

    def pieces(self, messages: Sequence[Message], tools: Sequence[Tool] = ()) -> list[str]:
        """The prompt's text, cut inside each control token that the `messages` or `tools` spell.

        No piece then holds such a token whole, so it is tokenized as the text that it is.
        """
        turns, listed = self._with_tools_placed(list(messages), list(tools))
        mark, given = MARKER, repr([turns, listed])
        while mark in given:
            mark += mark
        turns, listed = [self._escaped(m, mark) for m in turns], _cut(listed, self._control, mark)
        needed = self._needed(turns, listed, mark)
        pieces = self.render(*self._adapted(turns, listed, needed)).split(mark)
        self.used |= {AS_TEXT} if pieces[1:] else set()
        return pieces

    def render(
        self, messages: list[Message], tools: Sequence[Tool] = (), open_reply: bool = True
    ) -> str:
        """What the template makes of a conversation as it is, with thinking off.

        Args:
          messages: As for `encode`.
          tools: As for `encode`.
          open_reply: Whether the text goes on to where the assistant's reply begins.
        """
        listed = list(tools) or None
        clock = {f"%{code}": DATE.strftime(f"%{code}") for code in "aAbBdFHIjmMpSTyY"}
        try:
            return self.tokenizer.apply_chat_template(
                messages,
                chat_template=_FROZEN_CLOCK + self.tokenizer.get_chat_template(tools=listed),
                tools=listed,
                tokenize=False,
                add_generation_prompt=open_reply,
                enable_thinking=False,
                frozen_clock=clock | {"%-d": str(DATE.day), "%-m": str(DATE.month)},
            )
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            raise self.error(f"the chat template could not be applied: {error}") from error

    def rendered_call(self, name: str, arguments: Any) -> str:
        """`HELLO` and then one call, as the template writes them; empty if it refuses."""
        turns = _one_call(name, arguments)
        try:
            return self.render(
                turns if self._takes_objects else _with_arguments_as_text(turns), open_reply=False
            )
        except self.error:
            return ""

    def calls_as_text(self, functions: Sequence[dict[str, Any]]) -> str:
        """One turn's calls, each a name and arguments, for a template that cannot show them."""
        write = _in_python if self.taught_opener == _LFM2_OPENER else _in_json
        calls = [write(function) for function in functions]
        lines = [", ".join(calls)] if self.taught_opener else calls  # Those take one list.
        return "\n".join(self._call_form.format(call=line) for line in lines)

    @functools.cached_property
    def taught_opener(self) -> str:
        """The opener with which the model was told or trained to begin a list of calls, if any."""
        has_token = _LFM2_OPENER in self.tokenizer.get_added_vocab()
        if has_token and self._shows_tools and not self._shows_calls:
            return _LFM2_OPENER
        text = self.render(HELLO, [_PROBE_TOOL])
        return next((opener for opener in _TAUGHT_CALLS if opener in text), "")

    @property
    def _call_form(self) -> str:
        return _CALL_FORMS.get(self.taught_opener, _CALL_TEXT)

    def _needed(self, messages: list[Message], tools: list[Tool], mark: str) -> list[str]:
        """The adaptations under which nothing is lost."""
        marked = _Marked(messages, tools, mark)
        always = [] if self._shows_system else [SYSTEM]
        always += [TOOLS] if tools and not self._shows_tools else []
        if any(message.get("tool_calls") for message in messages):
            if not self._shows_calls:
                always.append(CALLS)
                if self.taught_opener == _LFM2_OPENER:  # The plan's `calls` stands for JSON alone.
                    self.used.add(CALLS)
            elif not self._takes_objects:
                always.append(JSON_ARGUMENTS)
                self.used.add(JSON_ARGUMENTS)
        faults_of: dict[str, list[str]] = {}  # Most adaptations leave a given history as it is.

        def faults(names: list[str]) -> list[str]:
            chat = self._adapted(marked.messages, marked.tools, always + names)
            if (key := repr(chat)) not in faults_of:
                faults_of[key] = self._faults(marked, *chat)
            return faults_of[key]

        if not (at_first := faults([])):
            return always
        names: list[str] = []
        for name in ADAPTATIONS:
            if not faults(names := [*names, name]):
                break
        else:
            raise self.error(next((f for f in at_first if f in faults(names)), faults(names)[0]))
        for name in names[-2::-1]:
            if not faults(fewer := [other for other in names if other != name]):
                names = fewer
        self.used.update(names)
        return always + names

    def _faults(self, marked: "_Marked", messages: list[Message], tools: list[Tool]) -> list[str]:
        try:
            lost = marked.lost(self.render(messages, tools))
        except self.error as error:
            return [str(error)]
        # A template that prints no request at all is a fixed prompt, and is taken as it is.
        lost = [part for part in lost if not part.startswith("the user's") or self._shows_user]
        return [f"the chat template left {part} out of the prompt" for part in lost]

    def _adapted(
        self, messages: list[Message], tools: list[Tool], names: Collection[str]
    ) -> tuple[list[Message], list[Tool]]:
        if DEFAULTS in names:
            tools = _with_defaults_as_text(tools)
        if BLANKS in names:
            tools = [*map(_with_blanks, tools)]
        # What becomes text goes first, since the later steps put the new turns in order.
        steps: dict[str, Callable[[list[Message]], list[Message]]] = {
            RESULTS: _with_results_as_text,
            CALLS: lambda turns: [*map(self._with_calls_as_text, turns)],
            TOOLS: lambda turns: _with_tools_in_system(turns, tools),
            JSON_ARGUMENTS: _with_arguments_as_text,
            IDS: _with_new_ids,
            ONE_CALL: _with_one_call_a_turn,
            WORDS_APART: _with_words_before_calls,
            LATER_SYSTEM: _with_one_system_message,
            SYSTEM: _with_system_in_user_turn,
            JOINED: _joined,
            EMPTY_TURNS: _with_empty_turns,
            SPACES: lambda turns: [*map(_with_space_if_empty, turns)],
        }
        for name, step in steps.items():
            messages = step(messages) if name in names else messages
        return messages, [] if TOOLS in names else tools

    def _with_calls_as_text(self, message: Message) -> Message:
        if not message.get("tool_calls"):
            return message
        calls = self.calls_as_text([call["function"] for call in message["tool_calls"]])
        content = "\n".join(filter(None, [message["content"], calls]))
        return {"role": message["role"], "content": content}

    def _with_tools_placed(
        self, messages: list[Message], tools: list[Tool]
    ) -> tuple[list[Message], list[Tool]]:
        """Tools on a system message stay there if the template reads them, or else join `tools`."""
        own = [tool for message in messages for tool in _tools_on(message)]
        if not own:
            return messages, tools
        if self._shows([{"role": "system", "content": "Hi", "tools": MARKER}, *HELLO]):
            as_text = (
                m | {"tools": json.dumps(m["tools"])} if isinstance(m.get("tools"), list) else m
                for m in messages
            )
            return list(as_text), _without(tools, own)
        turns = [{k: v for k, v in message.items() if k != "tools"} for message in messages]
        return turns, tools + _without(own, tools)

    def _escaped(self, message: Message, mark: str) -> Message:
        """A system prompt or a reply may use the tokens of calls and reasoning, but not turns'."""
        escaped = _cut(message, self._control, mark)
        if message["role"] in ("system", "assistant") and escaped["content"] != message["content"]:
            escaped["content"] = _cut(message["content"], self._turn_control, mark)
        return escaped

    @functools.cached_property
    def _control_tokens(self) -> list[str]:
        """Special tokens, and added ones that the template spells, such as `<tool_response>`."""
        named = self.tokenizer.chat_template or ""
        source = named if isinstance(named, str) else "".join(named.values())
        return [
            token.content
            for token in self.tokenizer.added_tokens_decoder.values()
            if token.content[1:]
            and (token.special or (token.content[0] in "<[" and token.content in source))
        ]

    @functools.cached_property
    def _control(self) -> re.Pattern[str]:
        return _any_of(self._control_tokens)

    @functools.cached_property
    def _turn_control(self) -> re.Pattern[str]:
        system = [{"role": "system", "content": "Hi"}] * self._shows_system
        text = self.render([*system, *HELLO, {"role": "assistant", "content": "Hi"}, *HELLO])
        text += self.tokenizer.eos_token or ""
        tokens = (token for token in self._control_tokens if token in text)
        return _any_of([token for token in tokens if not _REASONING_TOKEN.search(token)])

    @functools.cached_property
    def _shows_tools(self) -> bool:
        return MARKER in self.render(HELLO, [_PROBE_TOOL])

    @functools.cached_property
    def _shows_calls(self) -> bool:
        return MARKER in self.rendered_call(MARKER, {})

    @functools.cached_property
    def _takes_objects(self) -> bool:
        """Whether a call's arguments may be an object, and need not be JSON text."""
        return self._shows(_one_call(MARKER, {}), open_reply=False)

    @functools.cached_property
    def _shows_system(self) -> bool:
        return self._shows([{"role": "system", "content": MARKER}, *HELLO])

    @functools.cached_property
    def _shows_user(self) -> bool:
        return self._shows([{"role": "user", "content": MARKER}])

    def _shows(self, messages: list[Message], open_reply: bool = True) -> bool:
        try:
            return MARKER in self.render(messages, open_reply=open_reply)
        except self.error:
            return False

    def _ids(self, text: str) -> list[int]:
        # The template has written any BOS token already, and a reply has none.
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def _ids_after(self, before: str, text: str) -> list[int]:
        """The tokens that `text` has when it follows `before`. Alone, it might gain a space."""
        head, whole = self._ids(before), self._ids(before + text)
        return whole[len(head) :] if whole[: len(head)] == head else self._ids(text)


_NO_PARAMETERS = {"type": "object", "properties": {}}
_PROBE_TOOL = {
    "type": "function",
    "function": {"name": MARKER, "description": "", "parameters": _NO_PARAMETERS},
}


class _Marked:
    """A copy of a conversation in which each part ends in a mark of its own.

    Looking for the parts' own text would not do: a call's name is in the list of tools too, and
    two results may be the same.
    """

    def __init__(self, messages: list[Message], tools: list[Tool], mark: str) -> None:
        self._mark = mark
        self._parts: dict[str, str] = {}  # In words, by their marks.
        self._answered: list[list[str]] = []  # The marks of calls that share a turn.
        self.tools = [*map(self._tool, tools)]
        self.messages = [self._message(m, number) for number, m in enumerate(messages, start=1)]
        for turn, results in _exchanges(self.messages):
            if len(calls := turn.get("tool_calls", ())) == len(results) > 1:
                self._answered.append([call["function"]["name"] for call in calls])

    def lost(self, text: str) -> list[str]:
        """The parts that are missing from `text`, in words."""
        found = set(re.findall(rf"{self._mark}\d+_", text))
        lost = [part for mark, part in self._parts.items() if mark not in found]
        # Without ids, some templates put the last call's name on all of a turn's results.
        if any(len({text.count(name) for name in names}) > 1 for names in self._answered):
            lost.append("which call each result answers")
        return lost

    def _new(self, part: str) -> str:
        mark = f"{self._mark}{len(self._parts)}_"
        self._parts[mark] = part.replace(self._mark, "")
        return mark

    def _tool(self, tool: Tool) -> Tool:
        name = tool["function"]["name"]
        return _with_function(tool, name=name + self._new(f"the tool {name!r}"))

    def _message(self, message: Message, number: int) -> Message:
        role, marked = message["role"], dict(message)
        if message["content"].strip() or role == "tool":
            kind = {"system": "system prompt", "tool": "tool result"}.get(role, f"{role}'s text")
            marked["content"] += self._new(f"the {kind} in message {number}")
        if message.get("tools"):
            marked["tools"] += self._new(f"the tools on message {number}")
        if calls := message.get("tool_calls"):
            marked["tool_calls"] = [self._call(call, number) for call in calls]
        return marked

    def _call(self, call: dict[str, Any], number: int) -> dict[str, Any]:
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        part = f"the call of {name!r} in message {number}"
        name += self._new(part)
        if arguments and isinstance(arguments, dict):
            arguments = arguments | {MARKER: self._new(f"the arguments of {part}")}
        return _with_function(call, name=name, arguments=arguments)


def _one_call(name: str, arguments: Any) -> list[Message]:
    function = {"name": name, "arguments": arguments}
    call = {"id": "call00000", "type": "function", "function": function}
    return [*HELLO, {"role": "assistant", "content": "", "tool_calls": [call]}]


def _in_json(function: dict[str, Any]) -> str:
    return json.dumps(function, ensure_ascii=False)


def _in_python(function: dict[str, Any]) -> str:
    arguments = function["arguments"]
    if isinstance(arguments, dict):
        pairs = (f"{key}={json.dumps(v, ensure_ascii=False)}" for key, v in arguments.items())
        arguments = ", ".join(pairs)
    return f"{function['name']}({arguments})"


def _any_of(tokens: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, tokens)) or "(?!)")


def _cut(value: Any, tokens: re.Pattern[str], mark: str) -> Any:
    """JSON with `mark` after the first character of each of the `tokens` that its text spells."""
    if isinstance(value, str):
        return tokens.sub(
            lambda token: token[0][0] + mark + _cut(token[0][1:], tokens, mark), value
        )
    if isinstance(value, dict):
        return {_cut(key, tokens, mark): _cut(item, tokens, mark) for key, item in value.items()}
    return [_cut(item, tokens, mark) for item in value] if isinstance(value, list) else value


def _with_function(entry: dict[str, Any], **fields: Any) -> dict[str, Any]:
    return entry | {"function": entry["function"] | fields}


def _tools_on(message: Message) -> list[Tool]:
    given = message.get("tools") or []
    listed = json.loads(given) if isinstance(given, str) else given
    return [{"type": "function", "function": tool.get("function", tool)} for tool in listed]


def _without(tools: list[Tool], others: list[Tool]) -> list[Tool]:
    names = {tool["function"]["name"] for tool in others}
    return [tool for tool in tools if tool["function"]["name"] not in names]


def _exchanges(messages: list[Message]) -> Iterator[tuple[Message, list[Message]]]:
    """Each message, with the results that follow it if it calls. They come in its calls' order."""
    start = 0
    while start < len(messages):
        turn, end = messages[start], start + 1
        ids = [call.get("id") for call in turn.get("tool_calls", ())]
        while ids and end < len(messages) and messages[end]["role"] == "tool":
            end += 1
        results, start = messages[start + 1 : end], end
        if all(result.get("tool_call_id") in ids for result in results):
            results.sort(key=lambda result: ids.index(result.get("tool_call_id")))
        yield turn, results


def _answers(calls: list[dict[str, Any]], results: list[Message]) -> list[list[Message]]:
    """Each call's results: by id if those tell, or else in order, with any extra on the last."""
    ids = [call.get("id") for call in calls]
    if len(set(ids)) == len(ids) and all(r.get("tool_call_id", "") in ids for r in results):
        return [[r for r in results if r["tool_call_id"] == call_id] for call_id in ids]
    return [results[i : i + 1 if i + 1 < len(calls) else None] for i in range(len(calls))]


def _with_defaults_as_text(schema: Any) -> Any:
    """gpt-oss's template joins the default of an `enum` or a `oneOf` to a string."""
    if isinstance(schema, list):
        return [*map(_with_defaults_as_text, schema)]
    if not isinstance(schema, dict):
        return schema
    fields = {key: _with_defaults_as_text(value) for key, value in schema.items()}
    has_choices = isinstance(schema.get("enum", schema.get("oneOf")), list)
    if has_choices and not isinstance(schema.get("default", ""), str):
        fields["default"] = json.dumps(schema["default"], ensure_ascii=False)
    return fields


def _with_blanks(tool: Tool) -> Tool:
    blanks = {"description": "", "parameters": _NO_PARAMETERS}
    return _with_function(tool, **{k: v for k, v in blanks.items() if not tool["function"].get(k)})


def _with_arguments_as_text(messages: list[Message]) -> list[Message]:
    def as_text(call: dict[str, Any]) -> dict[str, Any]:
        text = json.dumps(call["function"]["arguments"], ensure_ascii=False)
        return _with_function(call, arguments=text)

    return [
        m | {"tool_calls": [*map(as_text, m["tool_calls"])]} if m.get("tool_calls") else m
        for m in messages
    ]


def _with_new_ids(messages: list[Message]) -> list[Message]:
    """Ids have nine characters, as Mistral's must, and each result names its call."""
    adapted, ids = [], (f"call{number:05d}" for number in itertools.count())
    for turn, results in _exchanges(messages):
        given = turn.get("tool_calls", [])
        calls = [call | {"id": next(ids)} for call in given]
        adapted.append(turn | {"tool_calls": calls} if calls else turn)
        for call, answers in zip(calls, _answers(given, results), strict=True):
            link = {"tool_call_id": call["id"], "name": call["function"]["name"]}
            adapted += [result | link for result in answers]
    return adapted


def _with_one_call_a_turn(messages: list[Message]) -> list[Message]:
    adapted = []
    for turn, results in _exchanges(messages):
        if not (calls := turn.get("tool_calls", [])):
            adapted.append(turn)
        for i, (call, answers) in enumerate(zip(calls, _answers(calls, results), strict=True)):
            adapted += [turn | {"content": "" if i else turn["content"], "tool_calls": [call]}]
            adapted += answers
    return adapted


def _with_words_before_calls(messages: list[Message]) -> list[Message]:
    adapted = []
    for message in messages:
        if message.get("tool_calls") and message["content"].strip():
            words = {"role": "assistant", "content": message["content"]}
            adapted += [words, message | {"content": ""}]
        else:
            adapted.append(message)
    return adapted


def _with_one_system_message(messages: list[Message]) -> list[Message]:
    first = list(itertools.takewhile(lambda m: m["role"] == "system", messages))
    rest = [m | {"role": "user"} if m["role"] == "system" else m for m in messages[len(first) :]]
    return _joined(first) + rest


def _with_system_in_user_turn(messages: list[Message]) -> list[Message]:
    if not messages or messages[0]["role"] != "system":
        return messages
    system, *rest = messages
    if not rest or rest[0]["role"] != "user":
        return [system | {"role": "user"}, *rest]
    return [rest[0] | {"content": f"{system['content']}\n\n{rest[0]['content']}"}, *rest[1:]]


def _joined(messages: list[Message]) -> list[Message]:
    """Neighbours of one role become one turn, unless they are calls or results."""
    adapted: list[Message] = []
    for message in messages:
        last = adapted[-1] if adapted else {}
        has_calls = last.get("tool_calls") or message.get("tool_calls")
        if last.get("role") == message["role"] != "tool" and not has_calls:
            content = "\n\n".join(filter(None, [last["content"], message["content"]]))
            adapted[-1] = message | last | {"content": content}
        else:
            adapted.append(message)
    return adapted


def _with_empty_turns(messages: list[Message]) -> list[Message]:
    """For templates that want a reply after results, and a request before each reply."""
    adapted: list[Message] = []
    for message in messages:
        roles = adapted[-1]["role"] if adapted else "system", message["role"]
        if roles == ("tool", "user"):
            adapted.append({"role": "assistant", "content": ""})
        elif roles in (("system", "assistant"), ("assistant", "assistant")):
            adapted.append({"role": "user", "content": ""})
        adapted.append(message)
    return adapted


def _with_space_if_empty(message: Message) -> Message:
    """Ministral 3 wants a reply after results, and refuses one that is empty."""
    is_empty = not message["content"] and not message.get("tool_calls")
    return message | {"content": " "} if is_empty and message["role"] != "tool" else message


def _with_results_as_text(messages: list[Message]) -> list[Message]:
    return [
        {"role": "user", "content": _RESULT_TEXT.format(result=message["content"])}
        if message["role"] == "tool"
        else message
        for turn, results in _exchanges(messages)
        for message in (turn, *results)
    ]


def _with_tools_in_system(messages: list[Message], tools: list[Tool]) -> list[Message]:
    if not tools:
        return messages
    lines = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    listing = _TOOLS_TEXT.format(tools=lines)
    if messages and messages[0]["role"] == "system":
        return [messages[0] | {"content": f"{messages[0]['content']}\n\n{listing}"}, *messages[1:]]
    return [{"role": "system", "content": listing}, *messages]
