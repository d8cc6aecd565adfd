"""What a subcommand is, and how it can end."""

import argparse
import enum
from collections.abc import Callable
from typing import NamedTuple


class ExitCode(enum.IntEnum):
    """How `sakiko` ends.

    Attributes:
      OK: A result was reached, whatever its verdict.
      FAILED_CHECK: `verify` found a mismatch, or the verdict is one that `--fail-on` names.
      BAD_INPUT: An `InputError` or a failing disk. The message is on stderr.
      INTERRUPTED: By Ctrl-C.
    """

    OK = 0
    FAILED_CHECK = 1
    BAD_INPUT = 2
    INTERRUPTED = 130


class Command(NamedTuple):
    """One subcommand of `sakiko`.

    Attributes:
      name: As the user types it.
      summary: One sentence, for `--help`.
      add_arguments: Declares its arguments on its own parser.
      execute: Does the work, given the parsed arguments.
      takes_overrides: Whether it accepts `--config.KEY=VALUE`. Those words, and any others that
        the parser does not know, are then in `args.overrides`.
    """

    name: str
    summary: str
    add_arguments: Callable[[argparse.ArgumentParser], None]
    execute: Callable[[argparse.Namespace], ExitCode]
    takes_overrides: bool = False
