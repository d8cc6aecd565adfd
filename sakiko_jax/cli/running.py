"""The subcommands that take a study's config: `repair`, `run`, `preflight` and `freeze`."""

import argparse
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

from sakiko_jax.cli import devices, output, overrides
from sakiko_jax.cli.command import Command, ExitCode
from sakiko_jax.errors import InputError

if TYPE_CHECKING:
    from sakiko_jax.studies.configs import Settings


def _repair_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("requests", nargs="?", help="the agent's log: JSON, JSON Lines or Parquet")
    parser.add_argument("--demo", action="store_true", help="use built-in rows instead")
    parser.add_argument("--workdir", help="the run folder")
    parser.add_argument("--model", metavar="NAME", help="a hub name or folder (granite-4.0-350m)")
    _add_run_flags(parser, dry_run_does="check and count the rows")


def _repair(args: argparse.Namespace) -> ExitCode:
    """Is `run` with a bundled config, in which the log and the model are overrides."""
    if bool(args.requests) == args.demo:
        raise InputError(
            "Give either a log to repair, or --demo: sakiko repair FILE --workdir DIR."
        )
    args.config = "repair_demo" if args.demo else "agent_log"
    flags = {"data.path": args.requests, "model.name": args.model}
    return _run(args, {key: value for key, value in flags.items() if value})


REPAIR = Command(
    "repair",
    "Find, train and certify a fix for the mistakes that a model makes on an agent's log.",
    _repair_arguments,
    _repair,
    takes_overrides=True,
)


def _run_arguments(parser: argparse.ArgumentParser) -> None:
    _add_config_and_workdir(parser, workdir_required=False)  # A dry run needs none.
    _add_run_flags(parser, dry_run_does="print a sweep's cost")


def _run(args: argparse.Namespace, from_flags: Mapping[str, str] | None = None) -> ExitCode:
    devices.join_hosts(args)
    from sakiko_jax.runs.folder import RunFolder
    from sakiko_jax.runs.hosts import on_first_host
    from sakiko_jax.studies.runner import dry_run, report_of, run

    if args.dry_run:
        forecast = dry_run(_settings(args, from_flags))
        on_first_host(output.print_result)(args, forecast.values, lambda _: forecast.show())
        return ExitCode.OK
    if not args.workdir:
        raise InputError("Name the run folder with --workdir DIR.")
    result = run(_settings(args, from_flags), args.workdir, development_only=args.development_only)

    @on_first_host  # A report may read the folder, and outside this every host must join a read.
    def show() -> None:
        folder = RunFolder(args.workdir)
        output.print_result(args, result, lambda _: report_of(folder, result).show())
        print(f"Report: {folder.report_path}", file=sys.stderr)

    show()
    return ExitCode.OK


RUN = Command("run", "Run a study, or resume it.", _run_arguments, _run, takes_overrides=True)


def _preflight_arguments(parser: argparse.ArgumentParser) -> None:
    _add_config_and_workdir(parser)
    devices.add_flags(parser)
    output.add_json_flag(parser)


def _preflight(args: argparse.Namespace) -> ExitCode:
    devices.join_hosts(args)
    from sakiko_jax.runs.hosts import on_first_host
    from sakiko_jax.studies.repair.paper.preflight import preflight
    from sakiko_jax.studies.repair.paper.preflight_summary import show_preflight

    result = preflight(_settings(args), args.workdir)
    on_first_host(output.print_result)(args, result, show_preflight)
    return ExitCode.OK


PREFLIGHT = Command(
    "preflight",
    "Run only an audit's baseline, to see its support, the rows it needs and its time.",
    _preflight_arguments,
    _preflight,
    takes_overrides=True,
)


def _freeze_arguments(parser: argparse.ArgumentParser) -> None:
    _add_config_and_workdir(parser)


def _freeze(args: argparse.Namespace) -> ExitCode:
    from sakiko_jax.studies.runner import freeze

    print(freeze(_settings(args), args.workdir))
    return ExitCode.OK


FREEZE = Command(
    "freeze",
    "Fix a study's plan and print its hash, before any run.",
    _freeze_arguments,
    _freeze,
    takes_overrides=True,
)


def _add_config_and_workdir(parser: argparse.ArgumentParser, workdir_required: bool = True) -> None:
    parser.add_argument("config", help="a Python file with get_config(), or a bundled name")
    parser.add_argument("--workdir", required=workdir_required, help="the run folder")


def _add_run_flags(parser: argparse.ArgumentParser, dry_run_does: str) -> None:
    parser.add_argument("--development-only", action="store_true", help="leave the test sealed")
    parser.add_argument("--dry-run", action="store_true", help=f"{dry_run_does}, and stop")
    devices.add_flags(parser)
    output.add_json_flag(parser)


def _settings(args: argparse.Namespace, from_flags: Mapping[str, str] | None = None) -> "Settings":
    """The config, overridden by `from_flags`, then by `--config.KEY=VALUE`, then by `--mesh`."""
    from sakiko_jax.studies.configs import settings_for

    values = {**(from_flags or {}), **overrides.parse(args.overrides)}
    if getattr(args, "mesh", None):  # `freeze` has no such flag.
        values["execution.mesh"] = args.mesh
    return settings_for(args.config, values, args.workdir)
