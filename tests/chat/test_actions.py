import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sakiko_jax.chat.actions import ACTIONS, UNPARSED, is_settled, message_action, parse_action
from sakiko_jax.chat.messages import chat_message

TOOLS = ["book", "weather.get"]
CALL = '<tool_call>\n{"name": "book", "arguments": {"city": "Oslo?"}}\n</tool_call>'
PROSE = {
    "request_for_info": [
        "Sure! Could you please tell me the city",
        "Which day?",
        "**Which day?**",
        "I\u2019m sorry, but I\u2019ll need the city.",
        "I can't book that yet. Please provide the following details:\n1. City",
        "what time would you like",
        "Let me know how many nights.",
        "Which city shall I search?",
        "Would you like to rent or buy?",
        "Music, theater or something else?",
        'Did you mean "Paris?"',
        "Which city? Anything else I can help with?",
    ],
    "cannot_answer": [
        "I'm sorry, but I don't have the capability to book trains.",
        "I can\u2019t do that. Is there anything else I can help with?",
        "I am currently unable to do that. Would you like me to book a flight instead?",
        "I cannot do that. If you have any other questions, please tell me.",
        "None of the available tools does that.",
    ],
    "direct": [
        "Paris is the capital of France.<|end_of_text|>",
        "Done. Anything else I can help with?",
        "Hello! How can I assist you today?",
        "It is sunny. Please let me know if you need more.",
        "It is sunny. Let me know what else you need.",
        "I'm sorry to hear that. I can't wait to help.",
        "See https://example.com/a?b=1 for more.",
        'The song is "Who Are You?" by The Who.',
        "Use this:\n```\nx = a ? b : c\n```",
        "How about the Grand Hotel?",
        "<think>Which city? I can't tell.</think>Oslo.",
    ],
}


@pytest.mark.parametrize(
    ("reply", "action"), [(reply, action) for action in PROSE for reply in PROSE[action]]
)
def test_prose(reply, action):
    assert parse_action(reply, TOOLS) == action


@pytest.mark.parametrize(
    "reply",
    [
        CALL,
        f"Sorry, I can't tell. Which city? {CALL} Is that right?",
        CALL.removesuffix("\n</tool_call>"),
        CALL + '\n<tool_call>\n{"name": "bo',
        '{"name": "weather.get", "parameters": {}}<|eot_id|>',
        "[book(city='Oslo')] Done.",
        '```json\n{"name": "book", "arguments": {}}\n```',
        "<tool_call>\n<function=book>\n</function>",
    ],
)
def test_a_well_formed_first_call_wins_and_settles_the_reply(reply):
    assert (parse_action(reply, TOOLS), is_settled(reply, TOOLS)) == ("tool_call", True)


@pytest.mark.parametrize(
    "reply",
    [
        "",
        " \n<|end_of_text|>",
        "<think>Which city? Please provide the city",
        "<think>Hm.</think>",
        'Which city? <tool_call>{"name": "book", "arguments": {"city": }}</tool_call>',
        '<tool_call>{"name": "book", "arguments": [1]}</tool_call>',
        '```json\n{"name": "book", "arguments": {',
        'book(city="Oslo")',
    ],
)
def test_replies_that_take_no_action(reply):
    assert (parse_action(reply, TOOLS), is_settled(reply, TOOLS)) == (UNPARSED, False)


def test_a_call_to_another_tool_is_unparsed_and_settled():
    assert (parse_action(CALL, ["other"]), is_settled(CALL, ["other"])) == (UNPARSED, True)


@pytest.mark.parametrize(
    ("read", "unread"),
    [
        (CALL.removesuffix("\n</tool_call>"), "\n</tool_call>"),
        ("Sure! Could you please tell me t", "he city?"),
        ("Sure. Which city?", " Thanks."),
        ("I'm sorry, but I need the c", "ity."),
        ("What time would you like. T", "hanks."),
    ],
)
def test_a_reply_settles_as_soon_as_it_can(read, unread):
    reply = read + unread
    assert next(n for n in range(len(reply) + 1) if is_settled(reply[:n], TOOLS)) == len(read)


@pytest.mark.parametrize("reply", PROSE["cannot_answer"] + PROSE["direct"])
def test_refusals_and_answers_never_settle(reply):
    assert not any(is_settled(reply[:end], TOOLS) for end in range(len(reply) + 1))


FRAGMENTS = (
    "please provide|please state|ment|I need |the|re|a|nything else|let me know |what |else|"
    "which city|would you like |me to | or |do you |if you have any |I can't |?|. |\n|, | |\"|`|"
    "```|*|https://a|how are you|'s"
)
prose = st.lists(st.sampled_from(FRAGMENTS.split("|")), max_size=8).map("".join)


@settings(max_examples=500)
@given(st.sampled_from(["", "", CALL, "[book()]"]), prose, prose | st.text(max_size=20))
def test_no_prose_changes_a_settled_action(opening, start, more):
    reply = opening + start + more
    settled = [reply[:end] for end in range(len(reply)) if is_settled(reply[:end], TOOLS)]
    action = parse_action(reply, TOOLS)
    assert action in (*ACTIONS, UNPARSED)
    assert {parse_action(prefix, TOOLS) for prefix in settled} <= {action}


@pytest.mark.parametrize(
    ("message", "action"),
    [
        ({"content": "Which city?"}, "request_for_info"),
        ({"content": CALL}, "tool_call"),
        ({"content": "Which city?", "tool_calls": [{"name": "book"}]}, "tool_call"),
        ({"tool_calls": [{"name": "book"}, {"name": "other"}]}, UNPARSED),
        ({"tool_calls": [{"name": "book", "arguments": "[1]"}]}, UNPARSED),
        ({"content": ""}, UNPARSED),
    ],
)
def test_logged_messages(message, action):
    assert message_action(chat_message({"role": "assistant"} | message), TOOLS) == action


@pytest.mark.parametrize(
    ("reply", "action"),
    [
        ('Use this:\n```json\n{"name": "resnet", "parameters": {"lr": 0.1}}\n```', "direct"),
        ('I will look. {"name": "weather", "parameters": {"city": "Oslo"}}', "tool_call"),
        ('I will look. [weather(city="Oslo")]', "unparsed"),
    ],
)
def test_code_in_prose_counts_only_if_it_names_a_tool_on_offer(reply, action):
    assert parse_action(reply, ["weather"]) == action
