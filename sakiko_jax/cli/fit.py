"""The subcommand `fit`: whether a sweep fits in the memory of a TPU pod."""

import argparse
from collections.abc import Mapping
from typing import Any

from sakiko_jax.cli import output
from sakiko_jax.cli.command import Command, ExitCode
from sakiko_jax.report.formats import Table, counted
from sakiko_jax.report.terminal import say, tabulate

_GIB = 2**30


def _fit_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a hub name, or a folder with config.json")
    parser.add_argument("topology", help="such as v5e:8x8")
    parser.add_argument("--arms", type=int, default=65, help="how many the sweep has (65)")
    parser.add_argument("--mesh", metavar="ARMS,DATA,MODEL", help="devices along each axis")
    output.add_json_flag(parser)


def _fit(args: argparse.Namespace) -> ExitCode:
    from sakiko_jax.engine import pod_fit
    from sakiko_jax.models import loading

    # A size that is no number is passed on as it is, for the mesh's own check to refuse.
    sizes = args.mesh.split(",") if args.mesh else []
    mesh_shape = [int(size) if size.strip().isdigit() else size for size in sizes]
    spec, _ = loading.read_architecture(loading.locate(args.model))
    chips, chip_bytes = pod_fit.pod_devices(args.topology)
    dtype = loading.resolve_dtype("bfloat16")
    result = pod_fit.compile_sweep(spec, dtype, chips, chip_bytes, args.arms, mesh_shape)
    output.print_result(args, result, _show)
    return ExitCode.OK


FIT = Command(
    "fit",
    "Compile a sweep for a TPU pod, with no TPU, to see whether it fits.",
    _fit_arguments,
    _fit,
)


def _show(result: Mapping[str, Any]) -> None:
    mesh = " by ".join(f"{size} {axis}" for axis, size in result["mesh"].items())
    peak, chip, weights = (result[f"{name}_bytes"] / _GIB for name in ("peak", "chip", "weight"))
    outcome = "fits" if result["fits"] else "does not fit"
    say(f"It {outcome}: {peak:.1f} of {chip:.0f} GiB a chip.", "bold")
    say(f"The mesh is {mesh}, and weights take {weights:.1f} GiB. Compiled, not run.")
    say(
        f"It takes {counted(result['arms_at_once'], 'arm')} at once, on trees of "
        f"{result['tree_tokens']:,} tokens."
    )
    rows = []
    for name, program in result["programs"].items():
        collectives = ", ".join(f"{count} {kind}" for kind, count in program["collectives"].items())
        rows.append([name, collectives or "none", f"{program['bytes'] / _GIB:.2f}"])
    tabulate(Table(["Program", "Collectives", "GiB"], rows, labels=2))
