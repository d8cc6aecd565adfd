"""Built-in traffic that has nothing to do with any fix, on which to measure its side effects.

The requests have no labels: what counts is whether a fix fires on them, and what it changes.
"""

import collections
import itertools
import json
from collections.abc import Sequence

from sakiko_jax.chat.messages import Tool
from sakiko_jax.data.decisions import Decision
from sakiko_jax.data.splits import shuffle_key
from sakiko_jax.data.toolbox import tool_schema

_MOST_TOOL_LISTS = 2  # The model reads each distinct list once, and a list may be long.

_OTHER_TOOLS = (
    tool_schema("convert_units", "Convert a measurement", ["value", "from_unit", "to_unit"]),
    tool_schema("count_letter", "Count a letter in a word", ["letter", "word"]),
)
_REQUESTS = {
    "knowledge": (
        "What is 17 times 6?",
        "What is a quarter of 92?",
        "Add 348 and 579.",
        "Is 51 a prime number?",
        "What is the square root of 169?",
        "Write three eighths as a decimal.",
        "A jar holds 40 marbles and 15 roll away. How many are left?",
        "Solve 3x + 4 = 19.",
        "What is 15% of 260?",
        "A square has sides of 7 cm. What is its area?",
        "Which gas do plants take in from the air?",
        "Who wrote Pride and Prejudice?",
        "How many legs does a spider have?",
        "Which planet is closest to the Sun?",
        "What is the chemical symbol for iron?",
        "Why does ice float on water?",
        "In which century was the telephone invented?",
        "What do the kidneys do?",
        "Name the largest living mammal.",
        "Which two colours mix to make green?",
    ),
    "conversation": (
        "Good evening! How are you?",
        "Thanks, that was all I needed.",
        "I finally finished my jigsaw puzzle.",
        "Tell me a joke about penguins.",
        "My cat has fallen asleep on the keyboard again.",
        "Do you like riddles?",
        "Sorry, I sent that last message by mistake.",
        "I have just learned to juggle!",
        "Say something cheerful.",
        "Goodbye for now.",
        "Write a two-line poem about moss.",
        "Fix the grammar: she don't like no olives.",
        "Give me three synonyms for 'tired'.",
        "Suggest a name for a pet tortoise.",
        "Make this more polite: stop humming.",
        "Write the first sentence of a ghost story.",
        "Put this in the past tense: the dog digs a hole.",
        "Think of a slogan for a brand of chalk.",
        "Describe a pine cone in one sentence.",
        "List four words that rhyme with 'stone'.",
    ),
    "other_tools": (
        "Convert 12 inches to centimetres.",
        "How many grams are in 9 ounces?",
        "What is 70 degrees Fahrenheit in Celsius?",
        "Change 3 gallons into litres, please.",
        "I need 250 millilitres in cups.",
        "Express 5 acres in square metres.",
        "Turn 90 degrees into radians.",
        "Could you convert 800 joules to calories?",
        "Give me 14 stone in kilograms.",
        "Convert 2048 kilobytes to megabytes.",
        "Count the letter s in 'possession'.",
        "How many times does e appear in 'beekeeper'?",
        "Please count the a's in 'abracadabra'.",
        "In the word 'committee', how often does t occur?",
        "Count the letter o in 'monotonous'.",
        "Tell me the number of i's in 'invisibility'.",
        "Can you count the letter l in 'parallel'?",
        "Check how many r's there are in 'refrigerator'.",
        "I need a count of the letter n in 'cinnamon'.",
        "Take the word 'bubble' and count its b's.",
    ),
}
ROWS = sum(map(len, _REQUESTS.values()))


def generate(tools_of_rows: Sequence[list[Tool]], count: int, seed: int) -> list[Decision]:
    """Draws unrelated requests, as evenly as possible from three kinds.

    Metadata `source` names the kind. `knowledge` (arithmetic and facts) and `conversation` (small
    talk and writing) need no tool, and are offered the agent's own. `other_tools` are complete
    requests to two tools of their own.

    Args:
      tools_of_rows: The tools on offer in each of the agent's rows. The two commonest lists are
        used.
      count: How many requests to draw. There are only `ROWS`, so more than that gives them all.
      seed: Decides which are drawn. A smaller count gives the first rows of a larger one.

    Returns:
      Rows with different texts and no gold action.

    >>> [row.metadata["source"] for row in generate([], 4, seed=0)]
    ['knowledge', 'conversation', 'other_tools', 'knowledge']
    """
    own_lists = itertools.cycle(_commonest(tools_of_rows))
    kinds = []
    for source, texts in _REQUESTS.items():
        numbered = sorted(enumerate(texts, start=1), key=lambda item: shuffle_key(seed, item[1]))
        lists = itertools.repeat(list(_OTHER_TOOLS)) if source == "other_tools" else own_lists
        kinds.append([_row(source, number, text, next(lists)) for number, text in numbered])
    return [row for turn in zip(*kinds, strict=True) for row in turn][: max(count, 0)]


def _commonest(tools_of_rows: Sequence[list[Tool]]) -> list[list[Tool]]:
    """Ties go by the text, so that the order of the rows does not matter."""
    uses = collections.Counter(json.dumps(tools) for tools in tools_of_rows if tools)
    ranked = sorted(uses, key=lambda text: (-uses[text], text))
    return [json.loads(text) for text in ranked[:_MOST_TOOL_LISTS]] or [[]]


def _row(source: str, number: int, text: str, tools: list[Tool]) -> Decision:
    return Decision(
        id=f"unrelated-{source}-{number}",
        messages=[{"role": "user", "content": text}],
        tools=tools,
        gold="",
        metadata={"source": source},
        origin=f"built-in unrelated request {number} of the kind {source}",
    )
