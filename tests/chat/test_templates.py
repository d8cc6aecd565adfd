import copy
import types

import pytest
import transformers

from sakiko_jax import InputError, encode
from sakiko_jax.chat.templates import ChatTemplate, call_opener

TOOL = {"name": "météo.get", "description": "Weather", "parameters": {"type": "object"}}
ASK = [{"role": "user", "content": "Weather in Oslo?"}]


@pytest.fixture(scope="module")
def granite():
    return transformers.AutoTokenizer.from_pretrained("ibm-granite/granite-4.0-350m")


@pytest.fixture(scope="module")
def smol():
    return transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


def with_template(tokenizer, template):
    changed = copy.deepcopy(tokenizer)
    changed.chat_template = template
    return changed


def test_ids_equal_the_templates_own(granite):
    tools = [{"type": "function", "function": TOOL}]
    own = granite.apply_chat_template(ASK, tools=tools, add_generation_prompt=True)["input_ids"]
    chat = ChatTemplate(granite)
    assert chat.encode(ASK, [TOOL]) == chat.encode(ASK, tools) == own
    assert chat.describe() == {"date": "2026-01-01"} | dict.fromkeys(
        ("tools", "calls", "system"), "template"
    )
    assert call_opener(chat.call_text) == "<tool_call>"
    expected = '<tool_call>\n{"name": "f", "arguments": {"a": 1}}\n</tool_call>'
    assert chat.call_text("f", {"a": 1}) == expected


def test_there_is_one_bos_token(smol):
    tokenizer = with_template(smol, "{{ bos_token }}{{ messages[0].content }}")
    tokenizer.add_bos_token = True
    assert tokenizer.encode("hi")[0] == tokenizer.bos_token_id
    assert ChatTemplate(tokenizer).encode(ASK).count(tokenizer.bos_token_id) == 1


def test_tools_and_calls_that_the_template_drops_still_reach_the_prompt(smol):
    call = {"type": "function", "function": {"name": "earlier_call", "arguments": {"a": 1}}}
    history = [*ASK, {"role": "assistant", "content": "", "tool_calls": [call]}, *ASK]
    chat = ChatTemplate(smol)
    text = smol.decode(chat.encode(history, [TOOL]))
    assert "météo.get" in text
    assert '{"name": "earlier_call", "arguments": {"a": 1}}' in text
    assert "template" not in (chat.describe()["tools"], chat.describe()["calls"])


def test_a_template_that_refuses_the_system_role_gets_its_text_from_the_user(smol):
    template = (
        "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}"
        "{% for m in messages %}{{ m.role }}: {{ m.content }}{% endfor %}"
    )
    messages = [{"role": "system", "content": "Be brief."}, *ASK]
    text = smol.decode(ChatTemplate(with_template(smol, template)).encode(messages, [TOOL]))
    assert text.startswith("user: Be brief.\n\nYou can call")
    assert text.endswith("\n\nWeather in Oslo?")


def test_a_template_that_drops_only_some_tools_is_an_error(smol):
    tokenizer = with_template(smol, "{% if tools %}{{ tools[0].function.name }}{% endif %}")
    with pytest.raises(InputError, match="left the tool 'second' out"):
        ChatTemplate(tokenizer).encode(ASK, [TOOL, {"name": "second"}])


def test_the_template_sees_a_fixed_date_and_not_the_clock(smol):
    tokenizer = with_template(smol, "{{ strftime_now('%d %B %Y') }}")
    assert smol.decode(ChatTemplate(tokenizer).encode(ASK)) == "01 January 2026"


def test_encode_takes_messages_as_openai_logs_them(granite):
    def turns(role, content, arguments):
        call = {"function": {"name": "f", "arguments": arguments}}
        return [{"role": role, "content": content}, {"role": "assistant", "tool_calls": [call]}]

    model = types.SimpleNamespace(tokenizer=granite)
    logged = turns("developer", [{"type": "text", "text": "Be brief."}], '{"a":1}')
    assert encode(model, logged) == encode(model, turns("system", "Be brief.", {"a": 1}))
