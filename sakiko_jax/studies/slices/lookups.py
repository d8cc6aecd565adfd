"""Janus's controlled study: look-ups through a chain of tables, where long chains are hard."""

import itertools
from typing import Any, NamedTuple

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
_COLOURS = _KINDS["colour"]
_ANSWER_OPENING = "The colour is"


class Lookup(NamedTuple):
    question: str
    answer: int
    facts: dict[str, Any]


def generate(rows: int, seed: int) -> list[Lookup]:
    """Half the chains have one table and half have three or four. The rest is chance."""
    stream, lookups = frozen_stream(seed), []
    for row in range(rows):
        length = (1, 3, 1, 4)[row % 4]
        kinds = [*stream.permutation(list(_KINDS)[:-1])[:length], "colour"]
        arrows, polite, reversed_tables = stream.rand(3) < 0.5
        start = place = stream.randint(4)
        tables = []
        for source, target in itertools.pairwise(kinds):
            mapping, joint = stream.permutation(4), " -> " if arrows else ": "
            pairs = [
                f"{key}{joint}{_KINDS[target][k]}"
                for key, k in zip(_KINDS[source], mapping, strict=True)
            ]
            tables.append(f"Table of {source} to {target}:\n" + "\n".join(pairs))
            place = mapping[place]
        ask = f"{'Please tell me: which' if polite else 'Which'} colour does "
        ask += f"{_KINDS[kinds[0]][start]} lead to?"
        question = "\n\n".join([*tables[:: -1 if reversed_tables else 1], ask])
        facts = {
            "long_chain": length > 2,
            "arrows": bool(arrows),
            "polite": bool(polite),
            "reversed_tables": bool(reversed_tables),
            "starts_from": str(kinds[0]),
            "first_entry": bool(start == 0),
        }
        lookups.append(Lookup(question, int(place), facts))
    return lookups


def answer(lookups: list[Lookup], checkpointed: Checkpointed) -> pd.DataFrame:
    """The table for the screen: each look-up's facts, and whether the model got it wrong."""
    model = checkpointed.model
    opening, options = (
        model.tokenize(_ANSWER_OPENING),
        [model.tokenize(f" {c}") for c in _COLOURS],
    )
    rows = [
        Encoded(model.encode([{"role": "user", "content": x.question}], ()) + opening, options)
        for x in lookups
    ]
    scores, _ = checkpointed.baseline("Look-ups", rows, [])
    wrong = scores.argmax(axis=-1) != np.array([lookup.answer for lookup in lookups])
    return pd.DataFrame([x.facts | {"question": x.question} for x in lookups]).assign(error=wrong)
