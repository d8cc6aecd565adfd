"""The subcommand `export`: a direction from one file format to another."""

import argparse
import sys
import warnings

from sakiko_jax.cli.command import Command, ExitCode


def _export_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="an audit's folder, or a .safetensors, .gguf or .svec file")
    parser.add_argument("target", help="a new .safetensors, .gguf or .pt (lm-eval) file")
    parser.add_argument("--site", help="for a .svec file, which does not record it")
    parser.add_argument("--model", help="a hub name or folder, if the source names no model")


def _export(args: argparse.Namespace) -> ExitCode:
    from sakiko_jax.artifacts.exchange import load_direction, save_direction

    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        save_direction(load_direction(args.source, args.site), args.target, args.model)
    for warning in caught:
        print(f"sakiko: {warning.message}", file=sys.stderr)
    return ExitCode.OK


EXPORT = Command(
    "export", "Write a direction in another tool's format.", _export_arguments, _export
)
