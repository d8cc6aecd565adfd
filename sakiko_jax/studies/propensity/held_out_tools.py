"""Six tools that the dial's direction is never fitted on, each with templated queries."""

import itertools
from typing import NamedTuple

from sakiko_jax.chat.messages import Tool
from sakiko_jax.data.queries import Query
from sakiko_jax.data.splits import sample
from sakiko_jax.studies.propensity.tools import schema


class HeldOut(NamedTuple):
    """A tool, and what its queries are made from.

    Attributes:
      tool: Its schema.
      templates: From plain requests to loose talk, so that propensities differ.
      fillers: What goes in a template's braces, separated by "|".
    """

    tool: Tool
    templates: tuple[str, ...]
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


def held_out_queries(name: str, count: int, seed: int) -> list[Query]:
    """Draws queries for one held-out tool.

    Args:
      name: A key of `HELD_OUT`, and the queries' kind.
      count: How many to draw, of the 40 pairs of a template and a filler; 0 for all.
      seed: Of the draw.

    Returns:
      The queries, in a shuffled order. They have no answers.
    """
    _, templates, fillers = HELD_OUT[name]
    pairs = itertools.product(templates, fillers.split("|"))
    texts = [template.format(filler) for template, filler in pairs]
    return sample([Query(f"{name}-{i}", text, name) for i, text in enumerate(texts)], count, seed)
