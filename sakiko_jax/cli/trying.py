"""The subcommand `try`: a saved fix on new, unlabelled traffic."""

import argparse
import collections
from typing import TYPE_CHECKING

from sakiko_jax.cli import output
from sakiko_jax.cli.command import Command, ExitCode
from sakiko_jax.report.formats import Table, counted, number
from sakiko_jax.report.terminal import say, tabulate

if TYPE_CHECKING:
    from sakiko_jax.artifacts.trial import Trial, TriedRow

_SHOWN_ROWS, _SHOWN_LETTERS = 20, 300


def _try_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fix", metavar="DIR", help="a run's folder, an exported fix, or its file")
    parser.add_argument("requests", metavar="REQUESTS", help="conversations; labels are ignored")
    parser.add_argument(
        "--entrant", metavar="NAME", help="prompt, bias, force or edit (default: the recommended)"
    )
    parser.add_argument(
        "--model", metavar="NAME", help="a hub name or folder; needed if the run's was a folder"
    )
    parser.add_argument(
        "--max-tokens", metavar="N", type=int, default=256, help="the longest reply (default: 256)"
    )
    output.add_json_flag(parser)


def _try(args: argparse.Namespace) -> ExitCode:
    from sakiko_jax.artifacts.fix_loading import load_fix
    from sakiko_jax.artifacts.trial import try_fix

    trial = try_fix(load_fix(args.fix, args.entrant), args.requests, args.model, args.max_tokens)
    output.print_result(args, trial, _show)
    return ExitCode.OK


def _show(trial: "Trial") -> None:
    """The replies come first, so that the summary is what stays on the screen."""
    rows = trial["rows"]
    fired = [row for row in rows if row["fired"]]
    telling_first = sorted(
        fired,
        key=lambda r: (r["action"] == r["baseline_action"], r["reply"] == r["baseline_reply"]),
    )
    for row in telling_first[:_SHOWN_ROWS]:
        _show_row(row)
    if len(fired) > _SHOWN_ROWS:
        say(f"... and {len(fired) - _SHOWN_ROWS:,} more that it acted on. --json gives every row.")
    if fired and fired[0]["action"] is not None:
        moves = collections.Counter(
            (row["remedy"] or "none", str(row["baseline_action"]), str(row["action"]))
            for row in fired
        )
        cells = [[*move, number(count)] for move, count in moves.most_common()]
        tabulate(Table(["Remedy", "Action before", "Action after", "Rows"], cells, labels=3))

    fix, requests = (
        f"The {trial['entrant']} fix ({trial['verdict']})",
        counted(len(rows), "request"),
    )
    if trial["rate_differs"] is None:
        say(f"{fix} has no gate, so it acted on all of {requests}.", "bold")
    else:
        say(f"{fix} fired on {len(fired):,} of {requests} ({len(fired) / len(rows):.0%}).", "bold")
        say(f"In its test it fired on {trial['test_fired']:,} of {trial['test_rows']:,}.")
    say(f"Replies changed: {trial['changed']:,}. Nothing here says whether they are better.")
    if cut_off := sum(row["cut_off"] for row in rows):
        say(f"{counted(cut_off, 'request')} had a reply that reached --max-tokens.")


def _show_row(row: "TriedRow") -> None:
    say(f"{_short(row['id'])}: {_short(row['request'])}", "bold")
    if row["remedy"]:
        say(f"  remedy: {row['remedy']}")
    for when, action, reply in (
        ("before", row["baseline_action"], row["baseline_reply"]),
        ("after", row["action"], row["reply"]),
    ):
        say(f"  {when}{f' ({action})' if action else ''}: {_short(reply)}")
    say()


def _short(text: str) -> str:
    return text if len(text) <= _SHOWN_LETTERS else f"{text[:_SHOWN_LETTERS]}..."


TRY = Command(
    "try", "Show what a saved fix does to new, unlabelled requests.", _try_arguments, _try
)
