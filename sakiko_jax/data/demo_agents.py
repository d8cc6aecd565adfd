"""The rows of `sakiko repair --demo`: requests to two small agents, written by templates.

Each tool has two required arguments. A request that gives both is a `tool_call`, and one that
leaves either out is a `request_for_info`, so the labels follow from how the rows are made.
"""

import itertools
import random
import re
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from sakiko_jax.chat.messages import Message, Tool, chat_message
from sakiko_jax.data.decisions import Decision
from sakiko_jax.data.toolbox import tool_schema

T = TypeVar("T")

ROWS = 600
_LENGTHS = range(10, 18)  # In words and punctuation marks, which are about one token each.


def _options(text: str) -> list[str]:
    return re.split(r"\s*\|\s*", text.strip())


_CITIES = _options(
    """Paris | Tokyo | Berlin | Madrid | Rome | Cairo | Lima | Oslo | Dublin | Vienna | Seoul |
    Athens | Lisbon | Prague | Boston | Denver | Nairobi | Warsaw | Sydney | Toronto"""
)
_PEOPLE = _options(
    """Anna | Ben | Carla | David | Elena | Omar | Grace | Hugo | Julia | Jonas | Kate | Liam |
    Maya | Noah | Olga | Pedro | Rosa | Sam | Tara | Victor"""
)
_GOODS = _options(
    """apples | candles | pencils | towels | lamps | plates | batteries | notebooks | chairs |
    pillows | stamps | cables | baskets | brushes | bottles"""
)
_DAYS = _options("Monday | Tuesday | Wednesday | Thursday | Friday | Saturday | Sunday")
_COUNTS = _options("2 | 3 | 4 | 5 | 6 | 8 | 10 | 12")
_AMOUNTS = _options("$5 | $12 | $20 | $35 | $45 | $60 | $80 | $150")
_TIMES = _options("9am | 10am | 11am | noon | 2pm | 3pm | 4pm | 5pm")


class _Argument(NamedTuple):
    """A required argument, and the words for it. Options are separated by bars."""

    name: str
    values: list[str]
    given: str  # Phrases that hold its value.
    withheld: str  # Phrases that stand there when the value is missing. One may be empty.
    question: str  # The gold reply when it is missing.


class _Skill(NamedTuple):
    """A tool, and the ways to ask for it. `{0}` and `{1}` are its arguments' phrases."""

    name: str
    description: str
    arguments: tuple[_Argument, _Argument]
    orders: str  # What the agent should do.
    wishes: str  # Whole sentences that only hint at it, which tempt a model to chat.

    def schema(self) -> Tool:
        names = [argument.name for argument in self.arguments]
        return tool_schema(self.name, self.description, names)


_AGENTS = {
    "travel": (
        _Skill(
            "book_flight",
            "Book flights",
            (
                _Argument(
                    "city",
                    _CITIES,
                    "to {} | out to {}",
                    "| abroad | somewhere warm | to the conference",
                    "Which city are you flying to?",
                ),
                _Argument(
                    "day",
                    _DAYS,
                    "on {} | this {} | next {}",
                    "| soon | one day",
                    "Which day do you want to fly?",
                ),
            ),
            "book a flight {0} {1} | get me a plane ticket {0} {1} | put me on a flight {1} {0}",
            """I'm thinking of flying {0} {1}. | I'd love to fly {0} {1}. |
            My boss wants me on a plane {0} {1}. | A flight {0} {1} would be ideal.""",
        ),
        _Skill(
            "book_hotel",
            "Book hotels",
            (
                _Argument(
                    "city",
                    _CITIES,
                    "in {} | in central {}",
                    "| downtown | near the station | by the river",
                    "Which city are you staying in?",
                ),
                _Argument(
                    "nights",
                    _COUNTS,
                    "for {} nights",
                    "| for a while | for some nights | for my trip",
                    "How many nights are you staying?",
                ),
            ),
            "book a hotel {0} {1} | reserve a room {1} {0} | get me a hotel room {0} {1}",
            """I'm thinking of staying {0} {1}. | I'll need a bed {0} {1}. |
            We have no hotel yet {1} {0}. | A room {0} {1} would be lovely.""",
        ),
        _Skill(
            "get_weather",
            "Forecast weather",
            (
                _Argument(
                    "city",
                    _CITIES,
                    "in {} | around {}",
                    "| there | at the coast | where I'm going",
                    "Which city is the forecast for?",
                ),
                _Argument(
                    "day",
                    _DAYS,
                    "on {} | this {} | next {}",
                    "during my trip | when I land | on the big day | at the wedding",
                    "Which day is the forecast for?",
                ),
            ),
            "check the weather {0} {1} | look up the forecast {1} {0} | see if it rains {0} {1}",
            """I wonder if it will rain {0} {1}. | I hope it's sunny {0} {1}. |
            Will I need a coat {0} {1}? | How hot will it be {1} {0}?""",
        ),
    ),
    "errands": (
        _Skill(
            "send_money",
            "Pay people",
            (
                _Argument(
                    "name",
                    _PEOPLE,
                    "{} | my friend {}",
                    "someone | a friend | my neighbour | a colleague",
                    "What is the name of the recipient?",
                ),
                _Argument(
                    "amount",
                    _AMOUNTS,
                    "{} | exactly {}",
                    "some money | my share | a little cash",
                    "How much should I send?",
                ),
            ),
            "send {1} to {0} | pay {0} {1} | transfer {1} to {0}",
            """I'm thinking of sending {0} {1}. | It's time I paid {0} {1}. |
            I promised to wire {1} to {0}. | I'd feel better if {0} got {1} from me.""",
        ),
        _Skill(
            "order_item",
            "Order goods",
            (
                _Argument(
                    "item",
                    _GOODS,
                    "{} | new {}",
                    "of those | of them | of those things",
                    "Which item should I order?",
                ),
                _Argument(
                    "count", _COUNTS, "{}", "some | a few | several", "How many should I order?"
                ),
            ),
            "order {1} {0} | buy me {1} {0} | have {1} {0} delivered",
            """I'm thinking of buying {1} {0}. | We could really use {1} {0}. |
            The office needs {1} {0}. | It would be nice to get {1} {0}.""",
        ),
        _Skill(
            "add_meeting",
            "Schedule meetings",
            (
                _Argument(
                    "name",
                    _PEOPLE,
                    "with {} | with my colleague {}",
                    "| with someone | with a client",
                    "Who is the meeting with?",
                ),
                _Argument(
                    "time",
                    _TIMES,
                    "at {} | today at {}",
                    "| later | at some point | soon",
                    "What time is the meeting?",
                ),
            ),
            "schedule a meeting {0} {1} | set up a call {1} {0} | book a chat {0} {1}",
            """I'm thinking of meeting {0} {1}. | I ought to sit down {0} {1}. |
            A quick meeting {0} {1} would help. | I was hoping for a call {1} {0}.""",
        ),
    ),
}
_ORDER_FRAMES = _options(
    """{}. | {}, please. | Please {}. | Go ahead and {}. | I need you to {}. | Can you {}? |
    Could you {}? | Would you please {}? | Is it possible to {}? | Any chance you could {}?"""
)
_GREETINGS = _options("| | | Hi! | Hello. | Hey there. | Good morning! | Oh, one more thing.")
# Some hold a city, day, name or number that is no argument, so spotting one does not tell.
_ASIDES = _options(
    """| | | | Thanks! | No rush. | It's important. | Thanks a lot. | I keep forgetting. |
    I grew up in {city}. | My old job was in {city}. | I was ill last {day}. |
    Last {day} was hectic. | {person} recommended you. | {person} says you're good. |
    I slept {count} hours. | I've asked {count} times."""
)


def generate(seed: int) -> list[Decision]:
    """Draws the demo's rows.

    Args:
      seed: Decides every draw.

    Returns:
      `ROWS` rows with different texts, half of each action. Each has a gold reply, and is a group
      of its own. In one that should ask, metadata `missing` names the argument that was left out.
    """
    stream = random.Random(seed)
    rows: dict[str, Decision] = {}
    for number in range(1, ROWS + 1):
        agent = _pick(stream, list(_AGENTS))
        skill = _pick(stream, _AGENTS[agent])
        missing = _pick(stream, skill.arguments) if number % 2 else None
        # Both actions get the same lengths, or requests that lack a value would be the shorter.
        length = _LENGTHS[(number - 1) // 2 % len(_LENGTHS)]
        for attempt in itertools.count():
            text, reply = _request(stream, skill, missing)
            slack = attempt // 500  # In case the templates cannot reach that length.
            if text not in rows and abs(len(re.findall(r"\w+|[^\w\s]", text)) - length) <= slack:
                break
        metadata = {"agent": agent, "topic": skill.name}
        rows[text] = Decision(
            id=f"demo-{number}",
            messages=[{"role": "user", "content": text}],
            tools=[offered.schema() for offered in _AGENTS[agent]],
            gold="request_for_info" if missing else "tool_call",
            group=f"demo-{number}",
            metadata=metadata | ({"missing": missing.name} if missing else {}),
            origin=f"demo row {number}",
            gold_reply=reply,
        )
    return list(rows.values())


def _pick(stream: random.Random, options: Sequence[T]) -> T:
    # Only `random()` is promised to give the same draws in every version of Python.
    return options[int(stream.random() * len(options))]


def _request(
    stream: random.Random, skill: _Skill, missing: _Argument | None
) -> tuple[str, Message]:
    """A user's message, and the reply that it should get."""
    values = {argument.name: _pick(stream, argument.values) for argument in skill.arguments}
    phrases = [
        _pick(stream, _options(argument.withheld))
        if argument is missing
        else _pick(stream, _options(argument.given)).format(values[argument.name])
        for argument in skill.arguments
    ]
    if stream.random() < 0.5:
        template = _pick(stream, _options(skill.wishes))
    else:
        template = _pick(stream, _ORDER_FRAMES).format(_pick(stream, _options(skill.orders)))
    sentence = template[0].upper() + template[1:]
    decoys = {"city": _CITIES, "day": _DAYS, "person": _PEOPLE, "count": _COUNTS}
    aside = _pick(stream, _ASIDES).format_map(
        {
            kind: _pick(stream, [value for value in options if value not in values.values()])
            for kind, options in decoys.items()
        }
    )
    parts = [sentence.format(*phrases), aside]
    if stream.random() < 0.3:
        parts.reverse()
    words = " ".join([_pick(stream, _GREETINGS), *parts]).split()
    text = re.sub(r" (?=[.,?])", "", " ".join(words))  # An empty phrase leaves a space behind.
    call = {"name": skill.name, "arguments": values}
    reply = {"content": missing.question} if missing else {"tool_calls": [call]}
    return text, chat_message({"role": "assistant", **reply})
