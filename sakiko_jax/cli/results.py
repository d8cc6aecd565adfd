"""The subcommands that read a run folder's result: `verify` and `report`."""

import argparse

from sakiko_jax.cli import output
from sakiko_jax.cli.command import Command, ExitCode
from sakiko_jax.report.terminal import say


def _verify_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("workdir", help="the run folder")


def _verify(args: argparse.Namespace) -> ExitCode:
    from sakiko_jax.runs import outputs
    from sakiko_jax.runs.folder import RunFolder
    from sakiko_jax.studies.verification import verify

    if problems := verify(args.workdir):
        for problem in problems:
            say(f"MISMATCH: {problem}.")
        return ExitCode.FAILED_CHECK
    say("Verified: the hashes match, and any result follows from the records.")
    folder = RunFolder(args.workdir)
    if outputs.REPORT in {*outputs.present(folder.root)} - {*folder.ledger.outputs()}:
        say(
            f"{outputs.REPORT} was not checked, since the ledger has no hash of it. For a page "
            f"that is, run: sakiko report {args.workdir} --report {folder.report_path}"
        )
    return ExitCode.OK


VERIFY = Command(
    "verify",
    "Recheck a run's hashes, and recompute its result from the records.",
    _verify_arguments,
    _verify,
)


def _report_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("workdirs", nargs="+", metavar="DIR", help="run folders of one study")
    output.add_report_flag(parser)
    parser.add_argument(
        "--export",
        metavar="FOLDER",
        help="write each chart as PDF, SVG and PNG, and each table as CSV and LaTeX",
    )


def _report(args: argparse.Namespace) -> ExitCode:
    from sakiko_jax.studies.viewing import view

    runs = view(*args.workdirs)
    if args.report:
        runs.save(args.report)
    runs.show()
    if args.export:
        say(f"Wrote {len(runs.export(args.export))} files to {args.export}.")
    return ExitCode.OK


REPORT = Command(
    "report", "Show a run's result again, or several runs side by side.", _report_arguments, _report
)
