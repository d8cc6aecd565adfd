"""Janus's controlled study: look-ups through a chain of tables, where long chains are hard."""

import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd

from sakiko_jax.stats.precision import frozen_stream
from sakiko_jax.studies.checkpointing import Checkpointed, Encoded

# Each table maps one kind of thing to the next. The last is always a colour.
_KINDS = {
    "person": ("Anna", "Ben", "Carla", "David"),
    "city": ("Paris", "Tokyo", "Lima", "Oslo"),
    "animal": ("cat", "dog", "fox", "owl"),
    "fruit": ("pear", "fig", "plum", "kiwi"),
    "colour": ("red", "green", "blue", "black"),
}
_ENTRIES = 4  # Of each kind.
_CHAIN_LENGTHS = (1, 3, 1, 4)
_ANSWER_OPENING = "The colour is"


class Lookup(NamedTuple):
    """One generated question.

    Attributes:
      question: The tables, and which entry to follow through them.
      answer: The index of the colour that it leads to.
      facts: The columns that describe it. Only `long_chain` is meant to make it hard.
    """

    question: str
    answer: int
    facts: dict[str, bool | str]


def generate(rows: int, seed: int) -> list[Lookup]:
    """So many look-ups. Half go through one table, and half through three or four."""
    stream = frozen_stream(seed)
    lengths = itertools.islice(itertools.cycle(_CHAIN_LENGTHS), rows)
    return [_lookup(length, stream) for length in lengths]


def answer(lookups: list[Lookup], checkpointed: Checkpointed) -> pd.DataFrame:
    """Has the model answer each look-up, by which of the four colours it scores highest.

    Returns:
      The table to screen: each look-up's facts and question, and `error`.
    """
    model = checkpointed.model
    opening = model.tokenize(_ANSWER_OPENING)
    colours = [model.tokenize(f" {colour}") for colour in _KINDS["colour"]]
    prompts = [model.encode([{"role": "user", "content": x.question}], ()) for x in lookups]
    rows = [Encoded(prompt + opening, colours) for prompt in prompts]
    scores, _ = checkpointed.baseline("Look-ups", rows, [])
    wrong = scores.argmax(axis=-1) != np.array([lookup.answer for lookup in lookups])
    return pd.DataFrame([x.facts | {"question": x.question} for x in lookups]).assign(error=wrong)


def _lookup(length: int, stream: np.random.RandomState) -> Lookup:
    kinds = [*stream.permutation(list(_KINDS)[:-1])[:length], "colour"]
    arrows, polite, reversed_tables = stream.rand(3) < 0.5
    separator = " -> " if arrows else ": "
    start = entry = stream.randint(_ENTRIES)
    tables = []
    for source, target in itertools.pairwise(kinds):
        mapping = stream.permutation(_ENTRIES)
        lines = [
            f"{key}{separator}{_KINDS[target][index]}"
            for key, index in zip(_KINDS[source], mapping, strict=True)
        ]
        tables.append(f"Table of {source} to {target}:\n" + "\n".join(lines))
        entry = mapping[entry]
    if reversed_tables:
        tables.reverse()
    which = "Please tell me: which" if polite else "Which"
    request = f"{which} colour does {_KINDS[kinds[0]][start]} lead to?"
    facts: dict[str, bool | str] = {
        "long_chain": length > 2,
        "arrows": bool(arrows),
        "polite": bool(polite),
        "reversed_tables": bool(reversed_tables),
        "starts_from": str(kinds[0]),
        "first_entry": bool(start == 0),
    }
    return Lookup("\n\n".join([*tables, request]), int(entry), facts)
