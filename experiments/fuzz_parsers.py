"""Gives damaged inputs to each parser, and counts values, InputErrors and crashes.

Run it from the repository's root, as `python -m experiments.fuzz_parsers --examples 5000`. It exits
with 1 if anything crashed, and keeps the smallest input of each kind of crash under `--out`.
"""

import argparse
import collections
import sys
import tempfile
import time
import traceback
from pathlib import Path

import hypothesis

from tests.fuzz.parsers import PARSERS, Parser

Files = dict[str, bytes]


def fuzz(parser: Parser, examples: int, seed: int) -> tuple[collections.Counter, dict[str, Files]]:
    """How often each outcome came, and an input for each kind of crash."""
    outcomes, crashes = collections.Counter(), {}

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=examples,
        deadline=None,
        database=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(parser.files())
    def attempt(files: Files) -> None:
        try:
            outcomes["values" if parser.accepts(files, Path(folder)) else "refused"] += 1
        except Exception as error:  # Any other is what this script looks for.
            frames = traceback.extract_tb(error.__traceback__)
            ours = [f for f in frames if f.filename.startswith(str(Path(__file__).parents[1]))][-1]
            kind = f"{type(error).__name__} at {Path(ours.filename).name}:{ours.lineno}"
            outcomes["crashes"] += 1
            crashes[kind] = min(files, crashes.get(kind, files), key=lambda x: len(str(x)))

    with tempfile.TemporaryDirectory() as folder:
        attempt()
    return outcomes, crashes


def main() -> int:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("parsers", nargs="*", help=f"of: {', '.join(PARSERS)} (all)")
    flags.add_argument("--examples", type=int, default=5000, help="for each parser")
    flags.add_argument("--seed", type=int, default=0)
    flags.add_argument("--out", type=Path, default=Path("out/fuzz"))
    args, crashed = flags.parse_args(), False
    print("| Parser | Values | InputErrors | Crashes | CPU seconds |\n|---|---|---|---|---|")
    for name in args.parsers or PARSERS:
        start = time.process_time()
        outcomes, crashes = fuzz(PARSERS[name], args.examples, args.seed)
        counts = " | ".join(f"{outcomes[key]:,}" for key in ("values", "refused", "crashes"))
        print(f"| {name} | {counts} | {time.process_time() - start:.0f} |", flush=True)
        for kind, files in crashes.items():
            (folder := args.out / name / kind).mkdir(parents=True, exist_ok=True)
            for file, content in files.items():
                (folder / file).write_bytes(content)
            print(f"Crashed: {folder}", file=sys.stderr)
            crashed = True
    return int(crashed)


if __name__ == "__main__":
    sys.exit(main())
