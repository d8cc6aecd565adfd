"""The `sakiko` command. Each subcommand imports what it needs, so that light ones start fast."""

import argparse
import json
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sakiko_jax import __version__
from sakiko_jax.errors import InputError
from sakiko_jax.report.terminal import printable, say

_OVERRIDE = "--config."
_PLAN_SHARES = {
    "hit": "of the errors that move, those that reach gold",
    "exit": "of the channel's errors, those that move",
    "exposure": "of correct rows, those that are fired on",
    "harm": "of exposed correct rows, those that break",
    "channel_share": "of all rows, the channel's errors (0.2)",
    "correct_share": "of all rows, those that the baseline gets right (0.4)",
    "power": "the chance of ADMIT to aim for (0.8)",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 for any result, 1 for a mismatch or a failed gate, and 2 for bad input."""
    parser = _parser()
    args, extra = parser.parse_known_args(_with_overrides_joined(argv))
    if extra and not {"config", "requests"} & set(vars(args)):
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    args.extra = extra
    try:
        return args.action(args)
    except InputError as error:
        print(f"sakiko: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("sakiko: interrupted. A run resumes with the same command.", file=sys.stderr)
        return 130


def _with_overrides_joined(argv: Sequence[str] | None) -> list[str]:
    """`--config.KEY VALUE` as one word, or argparse would take the value for a file's name."""
    joined: list[str] = []
    for word in sys.argv[1:] if argv is None else argv:
        if joined and joined[-1].startswith(_OVERRIDE) and "=" not in joined[-1]:
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "sakiko", description="Did an intervention repair a model's decisions, or only move them?"
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(action: Callable[[argparse.Namespace], int]) -> argparse.ArgumentParser:
        name, text = action.__name__.strip("_"), action.__doc__
        sub = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        sub.set_defaults(action=action)
        return sub

    repair = command(_repair)
    _repair_arguments(repair)
    run, preflight, freeze = command(_run), command(_preflight), command(_freeze)
    for sub in (run, preflight, freeze):
        sub.add_argument("config", help="a Python file with get_config(), or a bundled name")
        sub.add_argument("--workdir", required=sub is not run, help="the run folder")
    for sub in (repair, run, preflight, freeze):
        sub.epilog = f"Set any config key with {_OVERRIDE}KEY=VALUE, such as {_OVERRIDE}seed=1."
    for sub, what in ((repair, "check and count the rows"), (run, "print a sweep's cost")):
        sub.add_argument("--development-only", action="store_true", help="leave the test sealed")
        sub.add_argument("--dry-run", action="store_true", help=f"{what}, and stop")
    for sub in (repair, run, preflight):
        _device_arguments(sub)
    command(_verify).add_argument("workdir", help="the run folder")
    report, fit = command(_report), command(_fit)
    report.add_argument("workdirs", nargs="+", metavar="DIR", help="run folders of one study")
    _fit_arguments(fit)
    adjudicate, plan, slices = command(_adjudicate), command(_plan), command(_slices)
    _adjudicate_arguments(adjudicate)
    _plan_arguments(plan)
    _slices_arguments(slices)
    _export_arguments(command(_export))
    for sub in (adjudicate, slices, report):
        sub.add_argument("--report", metavar="FILE.html", help="also write the HTML report")
    for sub in (repair, run, preflight, adjudicate, plan, slices, fit):
        sub.add_argument("--json", action="store_true", help="print only the result, as JSON")
    return parser


def _repair_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("requests", nargs="?", help="the agent's log, as JSON Lines")
    parser.add_argument("--demo", action="store_true", help="use built-in rows instead")
    parser.add_argument("--workdir", help="the run folder")
    parser.add_argument("--model", metavar="NAME", help="a hub name or folder (granite-4.0-350m)")


def _device_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("devices")
    group.add_argument("--mesh", metavar="ARMS,DATA,MODEL", help="devices along each axis")
    group.add_argument("--pod", action="store_true", help="join the other hosts of a Cloud TPU pod")
    group.add_argument("--coordinator", metavar="HOST:PORT", help="or name the first host yourself")
    group.add_argument("--processes", type=int, help="with --coordinator: how many there are")
    group.add_argument("--process-id", type=int, help="with --coordinator: this one, from 0")


def _fit_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a hub name, or a folder with config.json")
    parser.add_argument("topology", help="such as v5e:8x8")
    parser.add_argument("--arms", type=int, default=65, help="how many the sweep has (65)")
    parser.add_argument("--mesh", metavar="ARMS,DATA,MODEL", help="devices along each axis")


def _adjudicate_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("log", help="a decision log, a run folder, or the predictions before")
    parser.add_argument("after", nargs="?", help="the predictions after, to join on an id")
    parser.add_argument("--channel", metavar="GOLD:SOURCE", help="without it: all, as exploratory")
    parser.add_argument(
        "--licence", choices=("paper", "strict", "certified"), help="which binds (paper)"
    )
    parser.add_argument("--plan", metavar="DIR", help="take the terms from this frozen plan")
    parser.add_argument("--by", metavar="COLUMN", help="rates and drift per day or release")
    parser.add_argument(
        "--fail-on", metavar="VERDICTS", help="exit with 1 on these, as in DECLINE,VOID"
    )
    two_files = parser.add_argument_group("with two files")
    for name in ("id", "gold", "prediction"):
        two_files.add_argument(f"--{name}", metavar="COLUMN", help=f"if it is not named {name}")
    two_files.add_argument("--filter", dest="answer_filter", help="an lm-evaluation-harness filter")


def _plan_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pilot", nargs="?", help="a decision log to take the rates from")
    parser.add_argument("--channel", metavar="GOLD:SOURCE", help="the pilot's channel")
    for name, meaning in _PLAN_SHARES.items():
        parser.add_argument(
            f"--{name.replace('_', '-')}", type=float, metavar="SHARE", help=meaning
        )


def _slices_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", help="one row for each example")
    outcome = parser.add_mutually_exclusive_group(required=True)
    outcome.add_argument("--error", metavar="COLUMN", help="true for a failure")
    outcome.add_argument("--correct", metavar="COLUMN", help="true for a success")
    parser.add_argument("--group", metavar="COLUMN", help="keep these rows in one half")
    parser.add_argument("--ignore", metavar="COLUMN", nargs="+", action="extend", help="leave out")
    parser.add_argument("--seed", type=int, help="of the split and the decoys (0)")
    parser.add_argument(
        "--lift", choices=("standardised", "paper"), help="what the floor is set on"
    )


def _export_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="an audit's folder, or a .safetensors, .gguf or .svec file")
    parser.add_argument("target", help="a new .safetensors, .gguf or .pt (lm-eval) file")
    parser.add_argument("--site", help="for a .svec file, which does not record it")
    parser.add_argument("--model", help="a hub name or folder, if the source names no model")


def _given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """The flags that the user set, so that defaults live in the functions alone."""
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def _config(args: argparse.Namespace) -> Any:
    from sakiko_jax.studies.configs import settings_for

    overrides = {}
    for word in args.extra:
        key, equals, value = word.removeprefix(_OVERRIDE).partition("=")
        if not (word.startswith(_OVERRIDE) and equals):
            raise InputError(f"Unknown argument {word}. Set a key with {_OVERRIDE}KEY=VALUE.")
        overrides[key] = value
    if getattr(args, "mesh", None):
        overrides["execution.mesh"] = args.mesh
    return settings_for(args.config, overrides, args.workdir)


def _join_hosts(args: argparse.Namespace) -> bool:
    """Returns whether this is the first host, which alone prints the result."""
    import jax

    named = args.coordinator, args.processes, args.process_id
    if args.pod:
        jax.distributed.initialize()
    elif None not in named:
        jax.distributed.initialize(*named, cluster_detection_method="deactivate")
    elif set(named) != {None}:
        raise InputError("--coordinator, --processes and --process-id go together.")
    return jax.process_index() == 0


def _print(args: argparse.Namespace, result: Mapping[str, Any], show: Callable[..., None]) -> None:
    if args.json:
        print(json.dumps(result, indent=1, allow_nan=False))
    else:
        show(result)


def _repair(args: argparse.Namespace) -> int:
    """Find, train and certify a fix for the mistakes that a model makes on an agent's log."""
    if bool(args.requests) == args.demo:
        raise InputError(
            "Give either a log to repair, or --demo: sakiko repair FILE --workdir DIR."
        )
    given = {"data.path": args.requests, "model.name": args.model}
    args.config = "repair_demo" if args.demo else "agent_log"
    args.extra = [f"{_OVERRIDE}{key}={text}" for key, text in given.items() if text] + args.extra
    return _run(args)


def _run(args: argparse.Namespace) -> int:
    """Run a study, or resume it."""
    first = _join_hosts(args)  # Before anything else starts JAX.
    from sakiko_jax.runs.folder import RunFolder
    from sakiko_jax.studies.runner import dry_run, report_of, run

    if args.dry_run:
        forecast = dry_run(_config(args))
        _print(args, forecast.values, lambda _: forecast.show())
        return 0
    if not args.workdir:
        raise InputError("Name the run folder with --workdir DIR.")
    result = run(_config(args), args.workdir, development_only=args.development_only)
    if first:
        folder = RunFolder(args.workdir)
        _print(args, result, lambda _: report_of(folder, result).show())
        print(f"Report: {folder.report_path}", file=sys.stderr)
    return 0


def _preflight(args: argparse.Namespace) -> int:
    """Run only an audit's baseline, to see its support, the rows it needs and its time."""
    first = _join_hosts(args)
    from sakiko_jax.studies.repair.paper.preflight import preflight
    from sakiko_jax.studies.repair.paper.preflight_summary import show_preflight

    found = preflight(_config(args), args.workdir)
    if first:
        _print(args, found, show_preflight)
    return 0


def _report(args: argparse.Namespace) -> int:
    """Show a run's result again, or several runs side by side."""
    from sakiko_jax.studies.viewing import view

    found = view(*args.workdirs)
    if args.report:
        found.save(args.report)
    found.show()
    return 0


def _fit(args: argparse.Namespace) -> int:
    """Compile a sweep for a TPU pod, with no TPU, to see whether it fits."""
    from sakiko_jax.engine import pod_fit
    from sakiko_jax.models import loading
    from sakiko_jax.report.pod_fit import show_pod

    sizes = (
        [int(n) if n.strip().isdigit() else n for n in args.mesh.split(",")] if args.mesh else []
    )
    spec, _ = loading.read_architecture(loading.locate(args.model))
    pod = pod_fit.pod_devices(args.topology)
    found = pod_fit.compile_sweep(spec, loading.resolve_dtype("bfloat16"), *pod, args.arms, sizes)
    _print(args, found, show_pod)
    return 0


def _freeze(args: argparse.Namespace) -> int:
    """Fix a study's plan and print its hash, before any run."""
    from sakiko_jax.studies.runner import freeze

    print(freeze(_config(args), args.workdir))
    return 0


def _verify(args: argparse.Namespace) -> int:
    """Recheck a run's hashes, and recompute its result from the records."""
    from sakiko_jax.studies.runner import verify

    problems = verify(args.workdir)
    for problem in problems:
        say(f"MISMATCH: {problem}.")
    if not problems:
        say("Verified: the hashes match, and any result follows from the records.")
    return 1 if problems else 0


def _adjudicate(args: argparse.Namespace) -> int:
    """Judge a log of decisions, with no model."""
    from sakiko_jax.data.logs import pair_logs
    from sakiko_jax.stats.licence import VERDICTS
    from sakiko_jax.studies.repair.verdicts.adjudication import adjudicate
    from sakiko_jax.studies.repair.verdicts.summary import show

    failing = args.fail_on.upper().replace(",", " ").split() if args.fail_on else []
    if unknown := [word for word in failing if word not in VERDICTS]:
        raise InputError(f"--fail-on takes {', '.join(VERDICTS)}, not {unknown[0]}.")
    names = _given(args, "id", "gold", "prediction", "answer_filter")
    if names and not args.after:
        raise InputError(
            "--id, --gold, --prediction and --filter need two files: before and after."
        )
    log = pair_logs(args.log, args.after, **names) if args.after else args.log
    result = adjudicate(log, **_given(args, "channel", "licence", "plan", "by", "report"))
    _print(args, result, show)
    return int(result["verdict"] in failing)


def _plan(args: argparse.Namespace) -> int:
    """Work out how many test rows a verdict needs."""
    from sakiko_jax.studies.repair.verdicts.planner import plan
    from sakiko_jax.studies.repair.verdicts.planner_summary import show

    _print(args, plan(**_given(args, "pilot", "channel", *_PLAN_SHARES)), show)
    return 0


def _slices(args: argparse.Namespace) -> int:
    """Find where errors gather, checked against decoys and a holdout."""
    from sakiko_jax.studies.slices.janus import slices
    from sakiko_jax.studies.slices.summary import show

    given = _given(args, "error", "correct", "group", "ignore", "seed", "lift", "report")
    _print(args, slices(args.table, **given), show)
    return 0


def _export(args: argparse.Namespace) -> int:
    """Write a direction in another tool's format."""
    from sakiko_jax.artifacts.exchange import load_direction, save_direction

    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        save_direction(load_direction(args.source, args.site), args.target, args.model)
    for warning in caught:
        print(f"sakiko: {warning.message}", file=sys.stderr)
    return 0
