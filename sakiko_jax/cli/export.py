"""The subcommand `export`: a fix for transformers, or a direction in another file format."""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING

from sakiko_jax.cli.command import Command, ExitCode
from sakiko_jax.errors import InputError
from sakiko_jax.report.terminal import printable

if TYPE_CHECKING:
    from sakiko_jax.artifacts.fix import Fix

_USAGE = """\
With {module} on Python's path, padding on the left, and messages in OpenAI's chat format:

    from sakiko_fix import attach

    with attach(model, {file}, tokenizer) as fix:
        batch = tokenizer.pad({{"input_ids": [fix.encode(messages, tools)]}}, return_tensors="pt")
        output = model.generate(**batch, max_new_tokens=256, do_sample=False, repetition_penalty=1)
"""
_DROPPED = {"tools": "tools", "calls": "earlier calls", "system": "the system role"}


def _export_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", help="a run's folder, or a .safetensors, .gguf, .svec, .pt or .npy file"
    )
    parser.add_argument(
        "target",
        help="with --to, a folder; otherwise a new .safetensors, .gguf, .pt (lm-eval) or .npy file",
    )
    parser.add_argument("--site", help="for a bare .pt or .npy array, which does not record it")
    parser.add_argument(
        "--layer", type=_layers, help="where such a tensor is added, or which to keep: 3, or 1-9,12"
    )
    parser.add_argument("--model", help="a hub name or folder, if the source names no model")
    parser.add_argument(
        "--to",
        choices=["transformers"],
        help="write a fix from `sakiko repair`, with its gates, and the code that applies it",
    )
    parser.add_argument(
        "--entrant", help="with --to: prompt, bias, force or edit; by default the recommended one"
    )


def _layers(text: str) -> list[int]:
    spans = [re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", part.strip()) for part in text.split(",")]
    if not all(spans):
        raise argparse.ArgumentTypeError(f"give layers like 3 or 1-9,12, not {text!r}")
    return [i for span in spans if span for i in range(int(span[1]), int(span[2] or span[1]) + 1)]


def _export(args: argparse.Namespace) -> ExitCode:
    (_export_fix if args.to else _export_direction)(args)
    return ExitCode.OK


def _export_direction(args: argparse.Namespace) -> None:
    from sakiko_jax.artifacts.exchange import load_direction, save_direction

    if args.entrant:
        raise InputError("--entrant chooses a fix from `sakiko repair`. Add --to transformers.")
    save_direction(load_direction(args.source, args.site, args.layer), args.target, args.model)


def _export_fix(args: argparse.Namespace) -> None:
    from sakiko_jax import load_fix
    from sakiko_jax.artifacts import exchange, fix_export

    if args.site or args.layer or args.model:
        raise InputError(
            "A fix records its own site, layer and model, so leave out --site, --layer and --model."
        )
    if exchange.holds_direction(args.source):
        raise InputError(
            f"{args.source} holds a direction, and --to transformers takes a fix from `sakiko "
            "repair`, whose gates decide within one forward pass. To export this direction "
            "without a gate, leave out --to and name a .gguf or .pt file."
        )
    fix = load_fix(args.source, args.entrant)
    fix_export.to_transformers(fix, args.target)
    _describe(fix, Path(args.target))


def _describe(fix: "Fix", folder: Path) -> None:
    from sakiko_jax.artifacts import fix_export, fix_file

    model, file, module = fix.model, str(folder / fix_file.NAME), str(folder / fix_export.MODULE)
    standing = "" if fix.verdict == "ADMIT" else ". It was not admitted: it is no certified repair"
    lines = [
        f"Wrote {file}, {module} and, beside that, sakiko_prompt.py.",
        f"Entrant: {fix.entrant}",
        f"Verdict: {fix.verdict}{standing}",
        f"Model:   {model.name or 'a local folder'} at revision {model.revision}",
        f"Tested:  in {model.dtype}, with greedy decoding and thinking off",
    ]
    if date := model.rendering.get("date"):
        lines[-1] += f". A chat template that reads the clock saw {date}"
    if fix.line:
        lines.append(f"The fix is this line, which fix.encode adds: {fix.line!r}")
    dropped = [v for k, v in _DROPPED.items() if model.rendering.get(k, "template") != "template"]
    if dropped:
        lines.append(
            f"This model's chat template leaves out {' and '.join(dropped)}, so the test wrote "
            "them as text."
        )
    if adapted := model.rendering.get("adapted"):
        lines.append(f"The test adapted histories to the chat template: {adapted}.")
    lines.append("Build prompts with fix.encode(messages, tools), which gives the tested tokens.")
    print(*map(printable, lines), "", sep="\n")
    print(_USAGE.format(module=printable(module), file=printable(repr(file))), end="")


EXPORT = Command(
    "export",
    "Write a fix for transformers, or a direction in another tool's format.",
    _export_arguments,
    _export,
)
