"""The subcommands that work on tables, with no model: `adjudicate`, `plan` and `slices`."""

import argparse
from typing import Any

from sakiko_jax.cli import output
from sakiko_jax.cli.command import Command, ExitCode
from sakiko_jax.errors import InputError
from sakiko_jax.home import user_path

_PLAN_SHARES = {
    "hit": "of the errors that move, those that reach gold",
    "exit": "of the channel's errors, those that move",
    "exposure": "of correct rows, those that are fired on",
    "harm": "of exposed correct rows, those that break",
    "channel_share": "of all rows, the channel's errors (0.2)",
    "correct_share": "of all rows, those that the baseline gets right (0.4)",
    "power": "the chance of ADMIT to aim for (0.8)",
}
_LOG_COLUMNS = ("id", "gold", "baseline", "prediction", "arm", "fired", "group")
_FILTER_HELP = "an lm-evaluation-harness filter, or a promptIdx of promptfoo"


def _adjudicate_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("log", help="a decision log, a run folder, or the predictions before")
    parser.add_argument("after", nargs="?", help="the predictions after, to join on an id")
    parser.add_argument("--channel", metavar="GOLD:SOURCE", help="without it: all, as exploratory")
    parser.add_argument(
        "--licence", metavar="NAME", help="which binds: paper (default), strict, certified"
    )
    parser.add_argument("--plan", metavar="DIR", help="take the terms from this frozen plan")
    parser.add_argument("--by", metavar="COLUMN", help="rates and drift per day or release")
    parser.add_argument(
        "--fail-on", metavar="VERDICTS", help="exit with 1 on these, as in DECLINE,VOID"
    )
    parser.add_argument("--real-arm", metavar="ARM", help="the one to judge, if not named real")
    parser.add_argument(
        "--answers",
        choices=("actions", "open", "graded"),
        help="open ones are judged as right or wrong; graded ones are flags that say which",
    )
    names = parser.add_argument_group("columns, by header or dotted path")
    for name in _LOG_COLUMNS:
        names.add_argument(f"--{name}", metavar="COLUMN", help=f"if it is not named {name}")
    two_files = parser.add_argument_group("with two files")
    two_files.add_argument("--filter", dest="answer_filter", help=_FILTER_HELP)
    two_files.add_argument("--metric", help="what marks an example as right, as in 'f1>=0.5'")
    two_files.add_argument(
        "--same-task", action="store_true", default=None, help="join logs whose examples differ"
    )
    output.add_report_flag(parser)
    output.add_json_flag(parser)


def _adjudicate(args: argparse.Namespace) -> ExitCode:
    log, names = _read_logs(args)  # Before JAX is imported, so that a bad file is refused at once.

    from sakiko_jax.stats.licence import VERDICTS
    from sakiko_jax.studies.repair.verdicts.adjudication import adjudicate
    from sakiko_jax.studies.repair.verdicts.summary import show

    failing_verdicts = args.fail_on.upper().replace(",", " ").split() if args.fail_on else []
    if unknown := [word for word in failing_verdicts if word not in VERDICTS]:
        raise InputError(f"--fail-on takes {', '.join(VERDICTS)}, not {unknown[0]}.")
    options = _given(args, "channel", "licence", "plan", "by", "report", "real_arm", "answers")
    result = adjudicate(log, columns=names, **options)
    output.print_result(args, result, show)
    return ExitCode.FAILED_CHECK if result["verdict"] in failing_verdicts else ExitCode.OK


def _read_logs(args: argparse.Namespace) -> tuple[Any, dict[str, str]]:
    """The log, and the names of its columns that are still to be applied."""
    from sakiko_jax.data.logs import pair_logs, wanted_columns
    from sakiko_jax.data.tables import read_table

    names, pairing = (
        _given(args, *_LOG_COLUMNS),
        _given(args, "answer_filter", "metric", "same_task"),
    )
    if args.after:
        if args.baseline or args.arm or args.answers == "graded":
            raise InputError(
                "--baseline, --arm and --answers graded are for a log in one file. With two, the "
                "first is the baseline, and --metric names a column of flags."
            )
        pairing |= _given(args, "id", "gold", "prediction")
        return pair_logs(args.log, args.after, **pairing), _given(args, "fired", "group")
    if pairing:
        raise InputError("--filter, --metric and --same-task need two files: before and after.")
    path = user_path(args.log).resolve()
    may_be_a_runs = path.is_dir() or path.parent.name == "records"  # Which is known by its path.
    return args.log if may_be_a_runs else read_table(args.log, wanted_columns(names)), names


ADJUDICATE = Command(
    "adjudicate", "Judge a log of decisions, with no model.", _adjudicate_arguments, _adjudicate
)


def _plan_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pilot", nargs="?", help="a decision log to take the rates from")
    parser.add_argument("--channel", metavar="GOLD:SOURCE", help="the pilot's channel")
    for name, meaning in _PLAN_SHARES.items():
        flag = f"--{name.replace('_', '-')}"
        parser.add_argument(flag, type=float, metavar="SHARE", help=meaning)
    output.add_json_flag(parser)


def _plan(args: argparse.Namespace) -> ExitCode:
    from sakiko_jax.studies.repair.verdicts.planner import plan
    from sakiko_jax.studies.repair.verdicts.planner_summary import show

    output.print_result(args, plan(**_given(args, "pilot", "channel", *_PLAN_SHARES)), show)
    return ExitCode.OK


PLAN = Command("plan", "Work out how many test rows a verdict needs.", _plan_arguments, _plan)


def _slices_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", help="one row for each example")
    outcome = parser.add_mutually_exclusive_group(required=True)
    outcome.add_argument("--error", metavar="COLUMN", help="true for a failure")
    outcome.add_argument("--correct", metavar="COLUMN", help="true for a success, or a metric")
    parser.add_argument("--group", metavar="COLUMN", help="keep these rows in one half")
    parser.add_argument("--ignore", metavar="COLUMN", nargs="+", action="extend", help="leave out")
    parser.add_argument("--filter", dest="answer_filter", help=_FILTER_HELP)
    parser.add_argument("--seed", type=int, help="of the split and the decoys (0)")
    parser.add_argument(
        "--lift", choices=("standardised", "paper"), help="what the floor is set on"
    )
    output.add_report_flag(parser)
    output.add_json_flag(parser)


def _slices(args: argparse.Namespace) -> ExitCode:
    from sakiko_jax.data.tables import read_table

    # Before JAX is imported, so that a bad file is refused at once.
    table = read_table(args.table, (args.error, args.correct, args.group, *(args.ignore or ())))

    from sakiko_jax.studies.slices.janus import slices
    from sakiko_jax.studies.slices.summary import show

    options = _given(args, "error", "correct", "group", "ignore", "seed", "lift", "report")
    output.print_result(args, slices(table, answer_filter=args.answer_filter, **options), show)
    return ExitCode.OK


SLICES = Command(
    "slices",
    "Find where errors gather, checked against decoys and a holdout.",
    _slices_arguments,
    _slices,
)


def _given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """The flags that the user set, so that defaults live in the library's functions alone."""
    return {name: value for name in names if (value := getattr(args, name)) is not None}
