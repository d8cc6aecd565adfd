import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sakiko_jax import InputError
from sakiko_jax.chat.messages import as_function_tool
from sakiko_jax.chat.questions import asked_parameters, asks_for_missing
from sakiko_jax.data.decisions import parse_with_reply


def tool(**parameters):
    properties = {
        name: schema if isinstance(schema, dict) else {"description": schema}
        for name, schema in parameters.items()
    }
    return as_function_tool({"name": "tool", "parameters": {"properties": properties}})


TABLE = tool(
    restaurant_name="Name of the restaurant",
    location="City where the restaurant is",
    date="",
    time="",
    guests={"type": "integer"},
    outdoors={"type": "boolean", "description": "Whether to sit on the restaurant's terrace"},
    meal={"enum": ["lunch", "dinner"]},
)
FERRY = tool(
    fromPort="The town to sail from",
    toPort="The town to sail to",
    departure_date="",
    return_date="",
    number_of_adults="",
    number_of_children="",
)
BILL = tool(payee="", amount="", phone_number="", account_number="", email="", street_address="")
ROOM = tool(check_in_date="", check_out_date="", rating={"type": "integer"})


@pytest.mark.parametrize(
    ("offered", "text", "asked"),
    [
        (TABLE, "What time do you want the table in Paris?", "time"),
        (TABLE, "What time is best at that location?", "time"),
        (TABLE, "I have the date and the time. Which restaurant?", "restaurant_name"),
        (TABLE, "I have the date, but I need the city.", "location"),
        (TABLE, "Given the date, how many will be coming?", "guests"),
        (TABLE, "Could you give more details such as the city?", "location"),
        (TABLE, "When?", "date time"),
        (TABLE, "Could you provide the city and the date for your booking?", "location date"),
        (TABLE, "Tell me the name of the restaurant where you will eat.", "restaurant_name"),
        (TABLE, "Please specify the `restaurant_name`.<|end_of_text|>", "restaurant_name"),
        (TABLE, "I need more:\n1. **Date**: time aside\n2. City\n\nTime flies.", "date location"),
        (TABLE, "Here is your booking:\n- Date: Friday\n- Time: noon\nWhich city?", "location"),
        (TABLE, "Is it for lunch or dinner?", "meal"),
        (TABLE, "Will you sit on the terrace?", "outdoors"),
        (TABLE, "<think>Which city?</think>What day?", "date"),
        (TABLE, "Could you provide more details?", ""),
        (TABLE, "Could you tell me more about it?", ""),
        (TABLE, "Shall I book the restaurant for that date?", ""),
        (TABLE, 'You asked "Which city?" and it is Paris.', ""),
        (TABLE, "What colour is your car?", ""),
        (FERRY, "Where are you sailing from?", "fromPort"),
        (FERRY, "Where are you going from Dover?", "toPort"),
        (FERRY, "Which town?", "fromPort toPort"),
        (FERRY, "When do you travel?", "departure_date"),
        (FERRY, "When are you coming back?", "return_date"),
        (FERRY, "What are your departure and return dates?", "departure_date return_date"),
        (FERRY, "How many children?", "number_of_children"),
        (FERRY, "How many adults and children?", "number_of_adults number_of_children"),
        (BILL, "Who should get it, and how much?", "payee amount"),
        (BILL, "What's your phone number?", "phone_number"),
        (BILL, "May I have your email address?", "email"),
        (ROOM, "What date are you checking out?", "check_out_date"),
        (ROOM, "How long will you stay?", "check_out_date"),
        (ROOM, "What minimum rating do you want?", "rating"),
    ],
)
def test_what_a_question_asks_for(offered, text, asked):
    assert asked_parameters(text, [offered]) == set(asked.split())


def test_another_tools_synonym_does_not_hide_the_missing_parameter():
    tools = [tool(city="", date=""), TABLE]
    assert asked_parameters("Which city?", tools) == {"city"}
    assert asks_for_missing("Which city?", tools, ["location"])
    assert not asks_for_missing("Which city?", tools, ["date"])


def test_a_given_parameter_is_not_taken_for_a_missing_one_of_its_kind():
    tools = [tool(departure_date=""), FERRY]
    assert not asks_for_missing("When do you return?", tools, ["departure_date"])
    assert asks_for_missing("When do you leave, and when do you return?", tools, ["departure_date"])
    assert not asks_for_missing("When do you leave?", tools, [])


@pytest.mark.parametrize("tools", [[], [{"name": "a"}], [{"name": "a", "parameters": None}]])
def test_a_parameter_with_no_schema_is_known_by_its_name(tools):
    assert asks_for_missing("Where to?", tools, ["destination"])
    assert not asks_for_missing("When?", tools, ["destination"])


def test_a_reply_that_repeats_itself_is_read():
    assert asked_parameters("Please give me the " + "city or " * 2000, [TABLE]) == {"location"}


WORDS = 'what how many of or and name number provide is the from ? , : \n - 1. ` " date _'


@settings(max_examples=200)
@given(st.lists(st.sampled_from(WORDS.split(" "))).map(" ".join), st.text())
def test_any_text_gives_only_names_on_offer(words, noise):
    offered = tool(**{noise: words, words: noise})
    assert asked_parameters(f"{words} {noise}?", [offered]) <= {noise, words}


@pytest.mark.parametrize(
    "fields",
    [
        '{"missing": "city, date"}',
        '{"missing": ["city", "date"]}',
        '{"metadata": {"missing": ["city", " date"]}}',
    ],
)
def test_a_log_gives_the_missing_parameters_as_text_or_a_list(fields):
    row = parse_with_reply({"messages": []} | json.loads(fields), 1, "")
    assert row.missing == ["city", "date"]


def test_a_list_of_anything_but_names_is_refused():
    with pytest.raises(InputError, match="'missing' must list the names of parameters"):
        parse_with_reply({"messages": [], "missing": [{"city": None}]}, 1, "")
