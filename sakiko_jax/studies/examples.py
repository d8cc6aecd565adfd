"""From a config's labelled requests to split, encoded rows. All are checked before a model runs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ml_collections import FrozenConfigDict

from sakiko_jax.backends.interface import Identity, LanguageModel
from sakiko_jax.chat import candidates, sizes
from sakiko_jax.chat.system import with_system
from sakiko_jax.data import benchmarks, splits, toolbox
from sakiko_jax.data.agent_log import read_labelled, read_unlabelled
from sakiko_jax.data.decisions import Decision
from sakiko_jax.errors import InputError
from sakiko_jax.ranges import AT_LEAST_ONE, COUNT, PATH, TEXT, Key, Keys, Range, one_of, table_of
from sakiko_jax.runs.files import digest
from sakiko_jax.studies.checkpointing import Encoded
from sakiko_jax.studies.models import plan_for

SOURCES = ("jsonl", "toolbox", *benchmarks.NAMES)


class Example(NamedTuple):
    """One labelled row, ready for a model.

    Attributes:
      decision: As it was read.
      gold: The index of its label in `readout.actions`; -1 if the config lists none.
      encoded: Its prompt and candidates as token ids.
    """

    decision: Decision
    gold: int
    encoded: Encoded

    @property
    def key(self) -> str:
        """Names the row in the user's record of test-set uses.

        With the id alone, files that number their rows would clash.
        """
        return digest([self.decision.id, self.decision.messages])[:24]


Splits = dict[str, list[Example]]


ACTION_NAMES = Range(
    lambda x: len(set(x)) == len(x) != 1 and all(map(TEXT.holds, x)), "two or more distinct names"
)
# A study adds `data.splits` to these two sections.
DATA_KEYS: Keys = {
    "source": Key("jsonl", one_of(SOURCES)),
    "path": Key("", PATH),
    "max_tokens": Key(8192, AT_LEAST_ONE),
    "sample": Key(0, COUNT),
}
READOUT_KEYS: Keys = {
    "actions": Key(candidates.STANDARD, ACTION_NAMES),
    "candidates": Key({}, table_of(TEXT)),
    "call_syntax": Key("dataset", one_of(("dataset", "native"))),
    "system": Key("You are a helpful assistant.", TEXT),
}


def read(config: FrozenConfigDict, labelled: bool = True) -> list[Decision]:
    """Reads the rows that `config.data` names, or a seeded sample of them.

    Args:
      config: With `DATA_KEYS` and `READOUT_KEYS`.
      labelled: Whether each row must have a gold action.

    Returns:
      The rows sorted by id, so that nothing depends on the order of a file.

    Raises:
      InputError: If no file is named, or a row in it is wrong.
    """
    data = config.data
    if data.source in benchmarks.NAMES:
        decisions = benchmarks.load(data.source, data.path)
    elif data.source == "toolbox":
        if data.path:
            raise InputError("This config generates its rows. For data.path, use own_data.")
        decisions = toolbox.generate(config.seed)
    elif data.path:
        decisions = read_labelled(data.path) if labelled else read_unlabelled(data.path)
    else:
        raise InputError("Name your file of requests with --config.data.path=FILE.")
    return sorted(splits.sample(decisions, data.sample, config.seed), key=lambda d: d.id)


def assign(decisions: Sequence[Decision], shares: dict[str, float], seed: int) -> list[str]:
    """Splits rows, with groups kept whole and gold actions balanced.

    Args:
      decisions: The rows.
      shares: The relative size of each split, by its name.
      seed: Of the draw.

    Returns:
      The name of each row's split.
    """
    return splits.assign([d.unit for d in decisions], [d.gold for d in decisions], shares, seed)


def split_and_encode(
    decisions: list[Decision],
    names: Sequence[str],
    config: FrozenConfigDict,
    model: LanguageModel,
    replies: Callable[[Decision], list[list[int]]],
    written: int = 0,
) -> Splits:
    """`assign`, and then `encode` for every row.

    Args:
      decisions: The rows.
      names: Of the splits, in the order of `data.splits`.
      config: With `DATA_KEYS` and `READOUT_KEYS`.
      model: As in `encode`.
      replies: As in `encode`.
      written: As in `encode`.

    Returns:
      The rows of each split, by its name.
    """
    assigned = assign(decisions, dict(zip(names, config.data.splits, strict=True)), config.seed)
    by_split = Splits({name: [] for name in names})
    for decision, name in zip(decisions, assigned, strict=True):
        by_split[name].append(encode(decision, config, model, replies, written))
    return by_split


def encode(
    decision: Decision,
    config: FrozenConfigDict,
    model: LanguageModel,
    replies: Callable[[Decision], list[list[int]]],
    written: int = 0,
) -> Example:
    """Renders one row with the chat template, and checks its length.

    Args:
      decision: The row. If it has no system message, it gets `readout.system`.
      config: With `DATA_KEYS` and `READOUT_KEYS`.
      model: Whose template and limits to use.
      replies: Gives a row's candidates as token ids.
      written: The most tokens that will be generated for it.

    Raises:
      InputError: If it cannot be rendered or is too long. The message names its file and line.
    """
    readout = config.readout
    messages = with_system(decision.messages, readout.system)
    most = min(config.data.max_tokens, model.identity.max_length)
    try:
        sizes.check_tokens(messages, decision.tools, most, model.tokenize)
        row = Encoded(model.encode(messages, decision.tools), replies(decision))
        check_length(decision.id, row, written, config.data.max_tokens, model.identity)
    except InputError as error:
        raise InputError(f"{decision.origin}: {error}.") from error
    gold = readout.actions.index(decision.gold) if decision.gold in readout.actions else -1
    return Example(decision, gold, row)


def check_length(name: str, row: Encoded, written: int, most: int, model: Identity) -> None:
    """Refuses a row that would have to be cut short.

    Args:
      name: The row's id.
      row: Its tokens.
      written: The most that will be generated for it.
      most: What `data.max_tokens` allows.
      model: Which has a limit of its own.

    Raises:
      InputError: With a message that the caller begins with the row's origin.
    """
    length = len(row.prompt) + max([written, *map(len, row.candidates)])
    for whose, limit in (("data.max_tokens", most), ("the model", model.max_length)):
        if length > limit:
            raise InputError(
                f"the row {name!r} has {length:,} tokens and {whose} allows {limit:,}. "
                "Rows are never cut short"
            )
    if written and (why := model.no_room(len(row.prompt), written)):
        raise InputError(f"the row {name!r} {why}")


def planned(config: FrozenConfigDict, model: LanguageModel, rows: Splits) -> dict[str, Any]:
    """What a plan records of a study of labelled rows.

    Args:
      config: Its settings.
      model: Recorded by revision and chat template.
      rows: Recorded as hashes of their text and tokens, and as the ids in each split.
    """
    every = sorted((row for split in rows.values() for row in split), key=lambda r: r.decision.id)
    return plan_for(config, model) | {
        "data": {
            "rows": digest([digest(row.decision.content()) for row in every]),
            "tokens": digest([digest(row.encoded) for row in every]),
        },
        "splits": {name: [row.decision.id for row in split] for name, split in rows.items()},
    }
