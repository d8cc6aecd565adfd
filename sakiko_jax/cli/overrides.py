"""Reads `--config.KEY=VALUE`. The keys depend on the study, so argparse cannot declare them."""

from collections.abc import Sequence

from sakiko_jax.errors import InputError

_PREFIX = "--config."
HELP = f"Set any config key with {_PREFIX}KEY=VALUE, such as {_PREFIX}seed=1."


def join_values(words: Sequence[str]) -> list[str]:
    """Makes `--config.KEY VALUE` one word, or argparse would take the value for a file's name.

    >>> join_values(["run", "--config.seed", "1", "quickstart"])
    ['run', '--config.seed=1', 'quickstart']
    """
    joined: list[str] = []
    for word in words:
        if joined and joined[-1].startswith(_PREFIX) and "=" not in joined[-1]:
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def parse(words: Sequence[str]) -> dict[str, str]:
    """The overrides' values, still as text, by dotted key. The last one for a key holds.

    >>> parse(["--config.seed=1", "--config.data.path=rows.jsonl"])
    {'seed': '1', 'data.path': 'rows.jsonl'}

    Raises:
      InputError: If a word is not `--config.KEY=VALUE`.
    """
    values = {}
    for word in words:
        key, equals, value = word.removeprefix(_PREFIX).partition("=")
        if not (word.startswith(_PREFIX) and equals):
            raise InputError(f"Unknown argument {word}. Set a key with {_PREFIX}KEY=VALUE.")
        values[key] = value
    return values
