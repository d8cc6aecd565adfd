"""Small chat templates, each with a fault that a publisher's has, and a history that meets them."""

import tokenizers
import transformers

_TOOLS = "{% for t in tools or [] %}{{ t.function | tojson }}{% endfor %}"
_CALLS = "{% for c in m.tool_calls or [] %}<call>{{ c.function | tojson }}{% endfor %}"
_BODY = "{{ m.content }}" + _CALLS


def template(body=_BODY, tools=_TOOLS, turns="messages", opening=""):
    """One that shows everything, unless a part of it is replaced."""
    loop = f"{{% for m in {turns} %}}<|{{{{ m.role }}}}|>{body}<|end|>{{% endfor %}}"
    return f"{tools}{loop}{{% if add_generation_prompt %}}<|assistant|>{opening}{{% endif %}}"


def _refusing(condition):
    return f"{{% if {condition} %}}{{{{ raise_exception('No.') }}}}{{% endif %}}"


def tokenizer(chat_template):
    """With a token for each byte, and the templates' control tokens."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    backend = tokenizers.Tokenizer(
        tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, [])
    )
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    backend.add_special_tokens([f"<|{name}|>" for name in ("user", "assistant", "tool", "end")])
    backend.add_tokens(["<call>", "<b>"])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, chat_template=chat_template
    )


def _call(name, value, call_id):
    return {
        "id": call_id,
        "type": "function",
        "function": {"name": name, "arguments": {"x": value}},
    }


_SEATS = {"type": "object", "properties": {"x": {"enum": [1, 2], "default": 1}}}
TOOLS = [{"name": "trains", "parameters": _SEATS}, {"name": "hotels"}]
HISTORY = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Plan my trip."},
    {
        "role": "assistant",
        "content": "Looking now.",
        "tool_calls": [_call("trains", "Oslo", "a"), _call("hotels", "Bergen", "b")],
    },
    {"role": "tool", "content": "Two rooms", "tool_call_id": "b"},
    {"role": "tool", "content": "Sold out", "tool_call_id": "a"},
    {"role": "user", "content": "Go on."},
]

# Each with the adaptations that `HISTORY` needs under it.
FAULTY = {
    "roles must alternate": (
        template(_refusing("(m.role == 'user') != (loop.index is odd)") + "{{ m.content }}", ""),
        "turns joined, results as text",
    ),
    "results vanish": (
        template(turns="messages if m.role != 'tool'"),
        "results as text",
    ),
    "later calls vanish": (
        template(_BODY.replace("m.tool_calls or []", "(m.tool_calls or [])[:1]")),
        "one call a turn",
    ),
    "parallel calls are refused": (
        template(_refusing("m.tool_calls and m.tool_calls[1]") + _BODY),
        "one call a turn",
    ),
    "words beside calls vanish": (
        template("{{ '' if m.tool_calls else m.content }}" + _CALLS),
        "words before calls",
    ),
    "ids have nine characters, and arguments are objects": (
        template(
            _refusing("m.role == 'tool' and m.tool_call_id | length != 9")
            + _refusing("m.tool_calls and m.tool_calls[0].function.arguments is string")
            + _BODY
        ),
        "new call ids",
    ),
    "a reply must follow results": (
        template(
            _refusing("m.role == 'user' and loop.index > 1 and loop.previtem.role == 'tool'")
            + _BODY
        ),
        "empty turns",
    ),
    "a reply must follow results, and not be empty": (
        template(
            _refusing("m.role == 'user' and loop.index > 1 and loop.previtem.role == 'tool'")
            + _refusing("not m.content and not m.tool_calls")
            + _BODY
        ),
        "empty turns, a space in empty turns",
    ),
    "the system prompt needs a short history": (
        template(turns="messages if m.role != 'system' or messages | length < 3"),
        "system prompt in the first user turn",
    ),
    "defaults must be text": (
        template(
            tools=_TOOLS + "{% for t in tools or [] if t.function.name.startswith('trains') %}"
            "{{ '=' + t.function.parameters.properties.x.default }}{% endfor %}"
        ),
        "defaults as text",
    ),
    "descriptions are needed": (
        template(tools=_TOOLS.replace("| tojson", "| tojson + t.function.description")),
        "blanks in schemas",
    ),
    "arguments must be text": (
        template(_BODY.replace("c.function | tojson", "c.function.name + c.function.arguments")),
        "arguments as text",
    ),
}
