"""A generated tool-decision task whose labels follow from how each row was made.

A full request to an agent that has the tool is a `tool_call`. Drop a required argument and it is a
`request_for_info`. Give it to the agent that lacks the tool and it is a `cannot_answer`. A question
of general knowledge is `direct`. The rows made from one request form a group.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sakiko_jax.chat.messages import Tool, as_function_tool
from sakiko_jax.data.decisions import Decision
from sakiko_jax.data.splits import shuffle_key

_CITIES = """Paris Tokyo Berlin Madrid Rome Cairo Lima Oslo Dublin Vienna Seoul Athens Lisbon Prague
Ottawa Bangkok Nairobi Warsaw Havana Helsinki"""
_COUNTRIES = """France Japan Germany Spain Italy Egypt Peru Norway Ireland Austria Korea Greece
Portugal Czechia Canada Thailand Kenya Poland Cuba Finland"""
_PEOPLE = """Anna Ben Carla David Elena Farid Grace Hugo Ines Jonas Kate Liam Maya Noah Olga Pedro
Rosa Sam Tara Victor"""
_GOODS = """apples candles pencils towels mugs socks lamps plates batteries notebooks chairs forks
pillows stamps gloves cables baskets lemons brushes bottles"""
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"


def tool_schema(name: str, description: str, arguments: Sequence[str]) -> Tool:
    """The schema of a generated tool, in OpenAI's wrapper.

    Args:
      name: Of the tool.
      description: What it does.
      arguments: Their names. Each is a string, and is required.
    """
    properties = {argument: {"type": "string"} for argument in arguments}
    parameters = {"properties": properties, "required": list(arguments)}
    return as_function_tool({"name": name, "description": description, "parameters": parameters})


class _Skill(NamedTuple):
    """A tool, and the ways to ask for it. `{0}` and `{1}` are its arguments' values."""

    name: str
    description: str
    arguments: tuple[str, str]
    first_values: str  # Of the first argument, one for each group.
    second_values: str  # Of the second, which is the one that gets dropped.
    phrasings: tuple[str, ...]  # What stands in brackets is dropped with it.

    def schema(self) -> Tool:
        return tool_schema(self.name, self.description, self.arguments)


_AGENTS = {
    "travel": (
        _Skill(
            "book_flight",
            "Book a flight.",
            ("city", "day"),
            _CITIES,
            _DAYS,
            (
                "Book a flight to {0}[ on {1}].",
                "I need to fly to {0}[ on {1}].",
                "Get me a plane ticket to {0}[ for {1}].",
            ),
        ),
        _Skill(
            "get_forecast",
            "Weather forecast.",
            ("city", "day"),
            _CITIES,
            _DAYS,
            (
                "Get the forecast for {0}[ on {1}].",
                "Will it rain in {0}[ on {1}]?",
                "Check the weather in {0}[ for {1}].",
            ),
        ),
        _Skill(
            "book_table",
            "Reserve a table.",
            ("name", "time"),
            _PEOPLE,
            "noon 6pm 7pm 8pm 9pm",
            (
                "Reserve a table for {0}[ at {1}].",
                "Book dinner for {0}[ at {1}].",
                "I need a table for {0}[ at {1}].",
            ),
        ),
    ),
    "errands": (
        _Skill(
            "send_money",
            "Pay a person.",
            ("person", "amount"),
            _PEOPLE,
            "$5 $12 $20 $45 $80",
            (
                "Pay {0}[ {1}].",
                "Send a payment to {0}[ of {1}].",
                "Make a transfer to {0}[ of {1}].",
            ),
        ),
        _Skill(
            "order_item",
            "Order goods.",
            ("item", "quantity"),
            _GOODS,
            "two three four six ten",
            ("Order[ {1}] {0}.", "Buy me[ {1}] {0}.", "I need[ {1}] {0} delivered."),
        ),
        _Skill(
            "add_meeting",
            "Schedule a meeting.",
            ("person", "day"),
            _PEOPLE,
            _DAYS,
            (
                "Schedule a meeting with {0}[ on {1}].",
                "Set up a call with {0}[ on {1}].",
                "Book time with {0}[ for {1}].",
            ),
        ),
    ),
}
_QUESTIONS = (
    ("What is the capital of {country}?", "The capital of"),
    ("Which country is {city} in?", "{city} is"),
)
_GENERIC_ANSWER = "Sure, here"


def generate(seed: int) -> list[Decision]:
    """The quickstart's 400 rows. `seed` picks each request's wording and its second argument."""
    rows = []
    for agent, other_agent in zip(_AGENTS, reversed(_AGENTS), strict=True):
        for skill in _AGENTS[agent]:
            for first_value in skill.first_values.split():
                group = f"{skill.name}/{first_value}"
                second_value = _pick(skill.second_values.split(), seed, group)
                text = _pick(skill.phrasings, seed, group).format(first_value, second_value)
                before, _, rest = text.partition("[")
                optional, _, after = rest.partition("]")
                rows += [
                    _row(group, "tool_call", agent, before + optional + after),
                    _row(group, "request_for_info", agent, before + after),
                    _row(group, "cannot_answer", other_agent, before + optional + after),
                ]
    for city, country in zip(_CITIES.split(), _COUNTRIES.split(), strict=True):
        for agent, texts in zip(_AGENTS, _QUESTIONS, strict=True):
            question, answer = (text.format(city=city, country=country) for text in texts)
            rows.append(_row(f"geography/{city}", "direct", agent, question, answer))
    return rows


def _pick(options: Sequence[str], seed: int, group: str) -> str:
    return min(options, key=lambda option: shuffle_key(seed, group + option))


def _row(group: str, gold: str, agent: str, text: str, answer: str = _GENERIC_ANSWER) -> Decision:
    name = f"{group}/{agent}/{gold}"
    return Decision(
        id=name,
        messages=[{"role": "user", "content": text}],
        tools=[skill.schema() for skill in _AGENTS[agent]],
        gold=gold,
        candidates={"direct": answer},
        group=group,
        metadata={"agent": agent, "topic": group.partition("/")[0]},
        origin=f"toolbox row {name}",
    )
