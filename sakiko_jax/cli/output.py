"""The flags that say what form a result takes: a summary, JSON or a page."""

import argparse
import json
from collections.abc import Callable, Mapping
from typing import Any


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    """Declares `--json`, which `print_result` obeys."""
    parser.add_argument("--json", action="store_true", help="print only the result, as JSON")


def add_report_flag(parser: argparse.ArgumentParser) -> None:
    """Declares `--report FILE.html`."""
    parser.add_argument("--report", metavar="FILE.html", help="also write the HTML report")


def print_result(
    args: argparse.Namespace, result: Mapping[str, Any], show: Callable[[Any], None]
) -> None:
    """Prints a result on stdout.

    Args:
      args: The parsed arguments. With `--json`, nothing but JSON is printed.
      result: What the subcommand computed.
      show: Prints a summary of `result` for people.
    """
    if args.json:
        print(json.dumps(result, indent=1, allow_nan=False))
    else:
        show(result)
