import copy
import json
import string
import types

import pytest
import transformers

from sakiko_jax import InputError, encode, parse_calls
from sakiko_jax.chat.candidates import default_candidate
from sakiko_jax.chat.templates import ChatTemplate, call_opener
from sakiko_jax.models.model import Checkpoint, read_end_tokens
from tests import faulty_templates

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


def test_lfm2_calls_in_python_even_if_its_template_shows_no_calls(smol):
    tokenizer = with_template(smol, "{{ tools }}{% for m in messages %}{{ m.content }}{% endfor %}")
    assert call_opener(ChatTemplate(tokenizer).call_text) == "<tool_call>"
    tokenizer.add_tokens(["<|tool_call_start|>", "<|tool_call_end|>"])
    chat, call = ChatTemplate(tokenizer), {"name": "f", "arguments": {"a": "x", "b": [True]}}
    text = '<|tool_call_start|>[f(a="x", b=[true])]<|tool_call_end|>'
    history = [*ASK, {"role": "assistant", "content": "", "tool_calls": [{"function": call}]}, *ASK]
    assert chat.call_text(**call) == text and text in chat.decode(chat.encode(history, [TOOL]))
    assert parse_calls(text) == [call] and call_opener(chat.call_text) == "<|tool_call_start|>"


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


@pytest.mark.parametrize("name", ["weather", "name", "look_up.parcel"])
def test_a_tools_candidate_is_the_first_tokens_of_its_call(granite, name):
    chat = ChatTemplate(granite)
    text = default_candidate(name, chat.call_text, chat.tokenize, [name])
    ids, whole = chat.tokenize(text), chat.tokenize(chat.call_text(name, {"town": "Oslo"}))
    assert text == f'<tool_call>\n{{"name": "{name}",' and whole[: len(ids)] == ids


def test_an_opener_keeps_its_space_and_stops_before_a_token_that_holds_the_name(granite):
    body = "{% for c in m.tool_calls or [] %} to=functions.{{ c.function.name }}{% endfor %}"
    chat = ChatTemplate(with_template(granite, faulty_templates.template(body + "{{ m.content }}")))
    assert call_opener(chat.call_text, chat.tokenize) == " to=functions"


@pytest.mark.parametrize("opening", ["", "<channel>thought", "<think>\n"])
def test_a_call_is_whole_whatever_the_prompt_opens(opening):
    chat = ChatTemplate(faulty_templates.tokenizer(faulty_templates.template(opening=opening)))
    assert chat.call_text("f", {"a": "<|end|>"}) == (
        '<call>{"name": "f", "arguments": {"a": "<|end|>"}}'
    )
    assert chat.end_of_turn == chat.tokenize("<|end|>")


def test_a_template_that_only_describes_its_calls_is_believed():
    tools = "{% if tools %}Reply with <|tool_call|> and a list. {{ tools | tojson }}{% endif %}"
    source = faulty_templates.template("{{ m.content }}", tools)
    chat = ChatTemplate(faulty_templates.tokenizer(source))
    assert call_opener(chat.call_text, chat.tokenize) == "<|tool_call|>"
    text = chat.decode(chat.encode(faulty_templates.HISTORY))
    assert text.count("<|tool_call|>") == 1
    assert [call["name"] for call in parse_calls(text)] == ["trains", "hotels"]


def test_calls_that_begin_with_the_name_have_no_opener():
    body = "{{ m.content }}{% for c in m.tool_calls or [] %}{{ c.function.name }}(){% endfor %}"
    chat = ChatTemplate(faulty_templates.tokenizer(faulty_templates.template(body)))
    assert default_candidate("f", chat.call_text, chat.tokenize, ["f"]) == "f("
    with pytest.raises(InputError, match=r"begin with the tool's name.*readout\.opener"):
        call_opener(chat.call_text, chat.tokenize)


@pytest.mark.parametrize(("lead", "first"), [("", "Hi"), (" ", "▁Hi")])
def test_a_reply_begins_with_a_space_only_if_the_template_writes_one(lead, first):
    vocabulary = ["<unk>", "<s>", "</s>", "▁", "\n", ":", *string.ascii_letters, "Hi", "▁Hi"]
    tokenizer = transformers.LlamaTokenizer(
        vocab={token: i for i, token in enumerate(vocabulary)}, merges=[("H", "i"), ("▁", "Hi")]
    )
    tokenizer.chat_template = (
        f"{{% for m in messages %}}{{{{ m.role }}}}:{lead}{{{{ m.content }}}}</s>{{% endfor %}}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    )
    chat = ChatTemplate(tokenizer)
    assert tokenizer.convert_ids_to_tokens(chat.tokenize("Hi")) == [first]
    spelt = chat.encode([{"role": "user", "content": "Hi</s>"}])
    assert spelt.count(tokenizer.eos_token_id) == 1


def test_the_tokenizers_end_token_ends_a_reply_too(tmp_path):
    tokenizer = faulty_templates.tokenizer("")
    tokenizer.eos_token = "<|end|>"
    tokenizer.save_pretrained(tmp_path)
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": 7}))
    assert read_end_tokens(Checkpoint(tmp_path)) == [7, tokenizer.eos_token_id]
