"""The `sakiko` command: its table of subcommands, and its exit codes.

Each subcommand is a `Command` in one of the modules here, and is a thin layer over a function of
the library. It imports that function only when it runs, so that `--help` and the subcommands that
need no model start quickly. To add one, define its `Command` and list it in `_COMMANDS`.
"""

import argparse
import contextlib
import functools
import sys
import warnings
from collections.abc import Iterator, Sequence

from sakiko_jax import __version__
from sakiko_jax.cli import export, fit, overrides, results, running, streams, tables, trying
from sakiko_jax.cli.command import ExitCode
from sakiko_jax.errors import InputError
from sakiko_jax.report.terminal import printable

_COMMANDS = (
    running.REPAIR,
    trying.TRY,
    running.RUN,
    running.PREFLIGHT,
    running.FREEZE,
    results.VERIFY,
    results.REPORT,
    fit.FIT,
    tables.ADJUDICATE,
    tables.PLAN,
    tables.SLICES,
    export.EXPORT,
)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one subcommand.

    Args:
      argv: The words after `sakiko`. By default, those that the process was started with.

    Returns:
      The exit code: 0 for any result, 1 for a mismatch or a verdict named in `--fail-on`, 2 for
      bad input or a failing disk, and 130 if interrupted.

    Raises:
      SystemExit: From argparse, after `--help`, `--version` or a mistake in the usage.
    """
    with streams.guarded(), _printing_warnings():
        try:
            args = _parsed(sys.argv[1:] if argv is None else argv)
            return int(args.command.execute(args))
        except InputError as error:
            code, message = ExitCode.BAD_INPUT, str(error)
        except OSError as error:
            code, message = ExitCode.BAD_INPUT, _failure(error)
        except KeyboardInterrupt:
            code = ExitCode.INTERRUPTED
            message = "interrupted. A run resumes with the same command."
        print(f"sakiko: {printable(message)}", file=sys.stderr)
        return int(code)


def _parsed(argv: Sequence[str]) -> argparse.Namespace:
    parser = _parser()
    args, unknown_words = parser.parse_known_args(overrides.join_values(argv))
    if unknown_words and not args.command.takes_overrides:
        parser.error(f"unrecognized arguments: {' '.join(unknown_words)}")
    args.overrides = unknown_words
    return args


@contextlib.contextmanager
def _printing_warnings() -> Iterator[None]:
    """Shows each warning at once, as a plain line, and only the first time that it is given."""
    say_once = functools.cache(lambda text: print(f"sakiko: {printable(text)}", file=sys.stderr))
    with warnings.catch_warnings(action="always", category=UserWarning):
        warnings.showwarning = lambda message, *_, **__: say_once(str(message))
        yield


def _failure(error: OSError) -> str:
    what = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    return (
        f"{what}. Check the free space and the permissions there, then give the same command "
        "again. A run resumes where it stopped."
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "sakiko", description="Did an intervention repair a model's decisions, or only move them?"
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in _COMMANDS:
        subparser = subparsers.add_parser(
            command.name,
            help=command.summary,
            description=command.summary,
            epilog=overrides.HELP if command.takes_overrides else None,
            allow_abbrev=False,
        )
        subparser.set_defaults(command=command)
        command.add_arguments(subparser)
    return parser
