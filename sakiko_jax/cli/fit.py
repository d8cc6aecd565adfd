"""The subcommand `fit`: whether each of the engine's passes fits in the memory of a TPU pod."""

import argparse
import dataclasses
from collections.abc import Mapping
from typing import Any

from sakiko_jax.cli import output
from sakiko_jax.cli.command import Command, ExitCode
from sakiko_jax.errors import InputError
from sakiko_jax.report.formats import Table, counted
from sakiko_jax.report.terminal import say, tabulate

_GIB = 2**30


def _fit_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a hub name, or a folder with config.json")
    parser.add_argument("topology", help="such as v5e:8x8")
    parser.add_argument("--arms", type=int, default=65, help="how many the sweep has (65)")
    parser.add_argument("--mesh", metavar="ARMS,DATA,MODEL", help="devices along each axis")
    parser.add_argument("--prompt-tokens", type=int, help="the length of a prompt (1,024)")
    parser.add_argument("--reply-tokens", type=int, help="the length of a written reply (256)")
    parser.add_argument("--layer", type=int, help="the one that is edited (0, which needs most)")
    parser.add_argument(
        "--batching",
        metavar="BLOCK,TREE,ARMS",
        default="0,0,0",
        help="tokens in a block, tokens in a tree, and arms at once on a chip; 0 chooses",
    )
    output.add_json_flag(parser)


def _fit(args: argparse.Namespace) -> ExitCode:
    from sakiko_jax.engine import pod_fit
    from sakiko_jax.engine.batching import Batching
    from sakiko_jax.engine.workload import Workload
    from sakiko_jax.models import loading

    # A size that is no number is passed on as it is, for the mesh's own check to refuse.
    sizes = args.mesh.split(",") if args.mesh else []
    mesh_shape = [int(size) if size.strip().isdigit() else size for size in sizes]
    block, tree, arms_at_once = _batch_sizes(args.batching)
    spec, _ = loading.read_architecture(loading.find(args.model))
    given = {name: getattr(args, name) for name in ("prompt_tokens", "reply_tokens", "layer")}
    workload = dataclasses.replace(
        Workload.within(spec, args.arms),
        batching=Batching(block, tree, arms_at_once),
        **{name: value for name, value in given.items() if value is not None},
    )
    chips, chip_bytes = pod_fit.pod_devices(args.topology)
    dtype = loading.resolve_dtype("bfloat16")
    result = pod_fit.compile_passes(spec, dtype, chips, chip_bytes, workload, mesh_shape)
    output.print_result(args, result, _show)
    return ExitCode.OK


FIT = Command(
    "fit",
    "Compile each pass for a TPU pod, with no TPU, to see whether it fits.",
    _fit_arguments,
    _fit,
)


def _batch_sizes(text: str) -> list[int]:
    sizes = text.split(",")
    if len(sizes) != 3 or not all(size.strip().isdecimal() for size in sizes):
        raise InputError(f"--batching is three whole numbers, such as 0,8192,1, not {text!r}.")
    return [int(size) for size in sizes]


def _show(result: Mapping[str, Any]) -> None:
    mesh = " by ".join(f"{size} {axis}" for axis, size in result["mesh"].items())
    chip, weights = (result[f"{name}_bytes"] / _GIB for name in ("chip", "weight"))
    too_large = {name: each for name, each in result["passes"].items() if not each["fits"]}
    if too_large:
        say(f"It does not fit in {chip:.0f} GiB a chip: {', '.join(too_large)}.", "bold")
    else:
        peak = max(each["peak_bytes"] for each in result["passes"].values()) / _GIB
        say(f"It fits: {peak:.1f} of {chip:.0f} GiB a chip.", "bold")
    say(f"The mesh is {mesh}, and weights take {weights:.1f} GiB. Compiled, not run.")
    _show_passes(result["passes"])
    for name, each in too_large.items():
        say(f"{name.capitalize()}: {each['advice']}")
    if too_large:
        say("Try other sizes with --batching, --layer, --reply-tokens and --mesh.")
    _show_sweep(result)


def _show_passes(passes: Mapping[str, Any]) -> None:
    rows = []
    for name, each in passes.items():
        peak = "refused" if each["peak_bytes"] is None else f"{each['peak_bytes'] / _GIB:.2f}"
        rows.append([name, each["peak_program"], peak, "yes" if each["fits"] else "no"])
    tabulate(Table(["Pass", "Program at the peak", "Peak GiB", "Fits"], rows, labels=2))


def _show_sweep(result: Mapping[str, Any]) -> None:
    say(
        f"Scoring takes {counted(result['arms_at_once'], 'arm')} at once, on trees of "
        f"{result['tree_tokens']:,} tokens."
    )
    rows = []
    for name, program in result["programs"].items():
        collectives = ", ".join(f"{count} {kind}" for kind, count in program["collectives"].items())
        rows.append([name, collectives or "none", f"{program['bytes'] / _GIB:.2f}"])
    tabulate(Table(["Program", "Collectives", "GiB"], rows, labels=2))
