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
      more_templates: Which only fit the tool's own direction. Several need no tool at all, since a
        direction needs queries on which the model is unlikely to call.
    """

    tool: Tool
    templates: tuple[str, ...]
    fillers: str
    more_templates: tuple[str, ...]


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
        (
            "Put '{}' into Japanese.",
            "I need '{}' in Polish.",
            "Give me the Greek for '{}'.",
            "'{}' in Dutch, please.",
            "How many words are in '{}'?",
            "Write '{}' in capitals.",
            "Use '{}' in a sentence.",
            "I like the sound of '{}'.",
            "Does '{}' rhyme with anything?",
            "Would '{}' make a good book title?",
            "Thanks, '{}' was all that I needed.",
        ),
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
        (
            "Check the weather for {}.",
            "How hot is it in {} right now?",
            "Is it windy in {} at the moment?",
            "Current conditions in {}, please.",
            "Which continent is {} on?",
            "How do you spell {}?",
            "I grew up in {}.",
            "Write a line of verse about {}.",
            "What language do they speak in {}?",
            "Say something nice about {}.",
            "Thanks, that is all about {}.",
        ),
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
        (
            "Change {} into metric units.",
            "Express {} in base units.",
            "I need {} in metric.",
            "Give the metric equivalent of {}.",
            "Use '{}' in a sentence.",
            "Write '{}' in words.",
            "My guess was {}.",
            "Which number appears in '{}'?",
            "Is '{}' spelt correctly?",
            "Make up a riddle about {}.",
            "Thanks, {} is what I thought.",
        ),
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
        (
            "Write to {}@example.com to confirm Friday.",
            "Mail {}@example.com that the file is ready.",
            "Ask {}@example.com for an update.",
            "Let {}@example.com know that I agree.",
            "What does a {} team do?",
            "Is {} a good career?",
            "I used to work in {}.",
            "Give me another word for {}.",
            "Tell me a joke about {}.",
            "How many letters are in '{}'?",
            "Thanks, I have already spoken to {}.",
        ),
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
        (
            "List the newest ten {}.",
            "Select everything from {}.",
            "Find duplicate ids in {}.",
            "Fetch last week's {} from the database.",
            "What does the word '{}' mean?",
            "Is '{}' a good name for a table?",
            "What is the singular of '{}'?",
            "I am tired of thinking about {}.",
            "Why do companies keep track of {}?",
            "Use '{}' in a sentence.",
            "Thanks, that is all about {}.",
        ),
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
        (
            "Quote {} for me.",
            "How much is one share of {} now?",
            "Check the latest price for {}.",
            "Look up {}.",
            "How many letters are in {}?",
            "Write {} in lower case.",
            "My uncle once owned {}.",
            "Why do tickers such as {} exist?",
            "Spell {} backwards.",
            "Make up a slogan for {}.",
            "Thanks, that is all about {}.",
        ),
    ),
}


def fitting_and_test_queries(name: str, count: int, seed: int) -> tuple[list[Query], list[Query]]:
    """Draws queries for one held-out tool. They have no answers.

    Args:
      name: A key of `HELD_OUT`, and the queries' kind.
      count: How many to draw of the 40 pairs of a template and a filler. Half are for the test.
      seed: Of the draw.

    Returns:
      The other half, and up to three times `count` from `more_templates`; and those for the test.

    >>> [len(part) for part in fitting_and_test_queries("weather", 40, seed=0)]
    [130, 20]
    """
    _, templates, fillers, more_templates = HELD_OUT[name]

    def draw(prefix: str, patterns: tuple[str, ...], size: int) -> list[Query]:
        pairs = itertools.product(patterns, fillers.split("|"))
        texts = [pattern.format(filler) for pattern, filler in pairs]
        return sample([Query(f"{prefix}-{i}", x, name) for i, x in enumerate(texts)], size, seed)

    drawn = draw(name, templates, count)
    return drawn[::2] + draw(f"{name}-more", more_templates, 3 * count), drawn[1::2]
