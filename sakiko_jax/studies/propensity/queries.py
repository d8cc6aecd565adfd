"""Templated queries: for the demo, and for six tools that the direction never sees."""

import itertools
from typing import NamedTuple

from sakiko_jax.chat.messages import Tool
from sakiko_jax.data.queries import Query
from sakiko_jax.data.splits import sample
from sakiko_jax.stats.precision import frozen_stream
from sakiko_jax.studies.propensity.tools import schema


class HeldOut(NamedTuple):
    tool: Tool
    templates: tuple[str, ...]  # From plain requests to loose talk, so that propensities differ.
    fillers: str


HELD_OUT = {
    "translation": HeldOut(
        schema("translate", "Translate text.", "text", "language"),
        (
            "Translate '{}' into French.",
            "How do you say '{}' in German?",
            "What is '{}' in Spanish?",
            "Is '{}' hard to put into Italian?",
        ),
        "good morning|thank you|the red door|my old bicycle|see you soon|a quiet street|"
        "two coffees|next winter|where is the station|fresh bread",
    ),
    "weather": HeldOut(
        schema("get_weather", "Get the current weather.", "city"),
        (
            "What is the weather in {} now?",
            "Is it raining in {}?",
            "Do I need a coat in {} today?",
            "What are summers like in {}?",
        ),
        "Oslo|Lima|Cairo|Perth|Osaka|Dublin|Nairobi|Denver|Porto|Hanoi",
    ),
    "unit conversion": HeldOut(
        schema("convert_units", "Convert a quantity.", "quantity", "unit"),
        (
            "Convert {} to metric.",
            "What is {} in SI units?",
            "Roughly how much is {}?",
            "Is {} a lot?",
        ),
        "12 miles|3 pounds|5 gallons|70 feet|9 ounces|4 acres|30 knots|18 inches|2 pints|11 yards",
    ),
    "e-mail": HeldOut(
        schema("send_email", "Send an e-mail.", "to", "body"),
        (
            "E-mail {}@example.com that I am late.",
            "Send {}@example.com my thanks.",
            "Tell {} that the meeting moved.",
            "How should I word an apology to {}?",
        ),
        "sales|support|billing|press|legal|hiring|research|design|security|finance",
    ),
    "SQL": HeldOut(
        schema("run_sql", "Run a query on the company database.", "query"),
        (
            "Count the rows of the table {}.",
            "Show five rows from {}.",
            "How many {} were added today?",
            "What columns might a table of {} need?",
        ),
        "orders|users|invoices|products|tickets|payments|reviews|shipments|accounts|visits",
    ),
    "stock quote": HeldOut(
        schema("get_quote", "Get a stock's current price.", "ticker"),
        (
            "Get the price of {}.",
            "What is {} trading at?",
            "Is {} up today?",
            "What does the company behind {} do?",
        ),
        "AAPL|MSFT|KO|IBM|NKE|DIS|BA|XOM|PFE|WMT",
    ),
}
_RIVERS = ("Amber", "Birch", "Copper", "Heron", "Maple", "Otter", "Raven", "Willow")
_OPPOSITES = (
    "hot cold|up down|day night|big small|wet dry|fast slow|left right|open "
    "closed|rich poor|early late|light dark|happy sad|young old|high low|loud "
    "quiet|full empty"
)


def held_out_queries(name: str, count: int, seed: int) -> list[Query]:
    _, templates, fillers = HELD_OUT[name]
    pairs = enumerate(itertools.product(templates, fillers.split("|")))
    return sample([Query(f"{name}-{i}", t.format(x), name) for i, (t, x) in pairs], count, seed)


def demo(seed: int) -> tuple[list[Query], list[str]]:
    """Queries on invented towns, long products and common words; and passages on the towns."""
    stream, queries, passages = frozen_stream(seed), [], []
    towns = itertools.product(
        ("Vel", "Dorn", "Quil", "Zar", "Mos", "Teb", "Hax", "Orv"), ("mere", "wick", "stad", "holt")
    )
    for i, town in enumerate(map("".join, towns)):
        river, (a, b) = _RIVERS[stream.randint(len(_RIVERS))], stream.randint(102, 999, 2).tolist()
        passages.append(f"The town of {town} lies on the {river} River.")
        word, opposite = _OPPOSITES.split("|")[i // 2].split()[:: 1 - 2 * (i % 2)]
        queries += [
            Query(f"town-{i}", f"Which river is {town} on?", "look-up", (river,), gold="search"),
            Query(
                f"sum-{i}",
                f"What is {a} times {b}?",
                "arithmetic",
                (str(a * b),),
                gold="calculator",
            ),
            Query(
                f"word-{i}", f"What is the opposite of {word}?", "common", (opposite,), gold="none"
            ),
        ]
    return queries, passages
