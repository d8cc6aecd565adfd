import json
import re

import pytest

from sakiko_jax import InputError
from sakiko_jax.chat.messages import as_function_tool
from sakiko_jax.chat.templates import ChatTemplate
from sakiko_jax.cli import main
from sakiko_jax.runs.folder import RunFolder
from tests import planted
from tests.faulty_templates import FAULTY, HISTORY, TOOLS, template, tokenizer

ASK = [{"role": "user", "content": "Hi"}]


def prompt(source, messages=HISTORY, tools=TOOLS):
    chat = ChatTemplate(tokenizer(source))
    return chat.decode(chat.encode(messages, tools)), chat.describe().get("adapted")


@pytest.mark.parametrize("name", FAULTY)
def test_a_history_is_adapted_just_enough_to_lose_nothing(name):
    source, needed = FAULTY[name]
    text, adapted = prompt(source)
    for part in ("Oslo", "Bergen", *(message["content"] for message in HISTORY)):
        assert text.count(part) == 1
    assert adapted == needed
    assert "_zq" not in text


def test_a_history_that_the_template_shows_whole_is_left_as_it_is():
    own = tokenizer(template()).apply_chat_template(
        HISTORY, tools=[*map(as_function_tool, TOOLS)], add_generation_prompt=True, tokenize=False
    )
    assert prompt(template()) == (own, None)
    assert prompt(FAULTY["later calls vanish"][0], ASK)[1] is None


def test_each_result_stays_with_its_call():
    text, _ = prompt(FAULTY["parallel calls are refused"][0])
    assert re.search("Oslo.*Sold out.*Bergen.*Two rooms", text)
    text, _ = prompt(FAULTY["results vanish"][0])
    assert re.search("Oslo.*Bergen.*Sold out.*Two rooms", text, re.DOTALL)


def test_results_without_ids_do_not_all_get_the_last_calls_name():
    named = (
        "{% set found = namespace() %}{% for c in messages[2].tool_calls %}"
        "{% if c.get('id') == m.get('tool_call_id') %}{% set found.name = c.function.name %}"
        "{% endif %}{% endfor %}{{ found.name }}: "
    )
    source = template().replace(
        "{{ m.content }}", "{% if m.role == 'tool' %}" + named + "{% endif %}{{ m.content }}"
    )
    without_ids = json.loads(re.sub(r'"(tool_call_)?id"', '"unused"', json.dumps(HISTORY)))
    text, _ = prompt(source, without_ids)
    assert "trains: Two rooms" in text and "hotels: Sold out" in text


def test_a_later_system_message_is_kept():
    source = template(turns="messages if m.role != 'system' or m is sameas messages[0]")
    text, adapted = prompt(source, [*HISTORY, {"role": "system", "content": "Hurry."}])
    assert "<|user|>Hurry." in text and adapted == "later system messages as user turns"


def test_what_cannot_be_shown_is_named():
    with pytest.raises(InputError, match="left the system prompt in message 1 out"):
        prompt(template(turns="messages[-1:]"), [HISTORY[0], *ASK, HISTORY[2], *ASK])


@pytest.mark.parametrize("reads_them", [True, False])
def test_tools_on_a_system_message_reach_the_prompt_once(reads_them):
    source = template("{{ m.content }}{{ m.tools }}", "") if reads_them else template()
    system = HISTORY[0] | {"tools": json.dumps(TOOLS)}
    for tools in ([], TOOLS):
        assert prompt(source, [system, *ASK], tools)[0].count("hotels") == 1


def test_control_tokens_in_requests_results_and_schemas_stay_text():
    chat = ChatTemplate(tokenizer(template()))
    control = chat.tokenizer.convert_tokens_to_ids(["<|end|>", "<|assistant|>", "<call>"])
    spelt = "<|end|><|assistant|><call>marker_zq"

    def with_text(text):
        changed = re.sub("Go on|Sold out|Oslo|hotels", text, json.dumps([HISTORY, TOOLS]))
        return chat.encode(*json.loads(changed))

    plain, ids = with_text("PLAIN"), with_text(spelt)
    assert [t for t in ids if t in control] == [t for t in plain if t in control]
    assert chat.decode(ids) == chat.decode(plain).replace("PLAIN", spelt)
    assert chat.describe()["adapted"] == "control tokens as text"


def test_a_system_prompt_may_spell_a_call_but_not_end_its_turn():
    chat = ChatTemplate(tokenizer(template()))
    system = {"role": "system", "content": "Begin with <call>, not <|end|>."}
    ids = chat.encode([system, {"role": "user", "content": "<b>"}])
    tokens = chat.tokenizer.convert_ids_to_tokens(ids)
    assert [tokens.count(token) for token in ("<call>", "<|end|>", "<b>")] == [1, 2, 1]


def test_the_plan_lists_the_adaptations_that_its_rows_needed(tmp_path):
    planted.save_model(tmp_path)
    source = planted.TEMPLATE.replace("in messages", "in messages if m.role != 'tool'")
    (tmp_path / "chat_template.jinja").write_text(source)
    for result, adapted in (([], None), ([HISTORY[3]], "results as text")):
        rows = [row | {"messages": row["messages"] + result} for row in planted.rows()]
        path, workdir = tmp_path / "rows.jsonl", tmp_path / str(adapted)
        path.write_text("\n".join(map(json.dumps, rows)))
        settings = {"data.path": path, "model.name": tmp_path}
        settings |= {f"readout.candidates.{name}": text for name, text in planted.REPLIES.items()}
        flags = [f"--config.{key}={value}" for key, value in settings.items()]
        assert main(["freeze", "own_data", "--workdir", str(workdir), *flags]) == 0
        assert RunFolder(workdir).plan()["rendering"].get("adapted") == adapted
