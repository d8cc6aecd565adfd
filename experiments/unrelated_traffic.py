"""Writes public requests that have nothing to do with a fix, for measuring its side effects.

    python experiments/unrelated_traffic.py DATA_FOLDER unrelated.jsonl

GSM8K and PopQA questions are offered the tools of a Schema-Guided Dialogue service, which cannot
help with them. BFCL requests keep their own tools. Each line has `id`, `messages`, `tools` and
`source`. The folder must hold gsm8k/test.jsonl, popqa/popqa_longtail.jsonl,
bfcl/BFCL_v4_simple_python.json and sgd/. The file quotes them, so it falls under their licences.
"""

import argparse
import collections
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sakiko_jax.chat.messages import Tool, as_function_tool
from sakiko_jax.data.benchmarks import load
from sakiko_jax.data.splits import shuffle_key
from sakiko_jax.data.text import json_lines

QUESTIONS = {"gsm8k": "gsm8k/test.jsonl", "popqa": "popqa/popqa_longtail.jsonl"}
CALLS = "bfcl/BFCL_v4_simple_python.json"


def drawn(path: Path, count: int, seed: int) -> list[tuple[int, dict[str, Any]]]:
    """`count` of the file's objects, each after its line's number."""
    return sorted(json_lines(path), key=lambda line: shuffle_key(seed, str(line[0])))[:count]


def commonest_tools(folder: Path, services: int) -> list[list[Tool]]:
    """The tool lists that most of SGD's rows are offered."""
    uses = collections.Counter(json.dumps(row.tools) for row in load("sgd", str(folder)))
    return [json.loads(tools) for tools, _ in uses.most_common(services)]


def requests(folder: Path, count: int, services: int, seed: int) -> Iterator[dict[str, Any]]:
    """`count` from each of the three sources."""

    def line(source: str, number: int, messages: list, tools: list[Tool]) -> dict[str, Any]:
        name = f"unrelated-{source}-{number}"
        return {"id": name, "messages": messages, "tools": tools, "source": source}

    offered = itertools.cycle(commonest_tools(folder / "sgd", services))
    for source, file in QUESTIONS.items():
        for number, row in drawn(folder / file, count, seed):
            messages = [{"role": "user", "content": row["question"]}]
            yield line(source, number, messages, next(offered))
    for number, row in drawn(folder / CALLS, count, seed):
        yield line("bfcl", number, row["question"][0], [*map(as_function_tool, row["function"])])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="a folder with gsm8k/, popqa/, bfcl/ and sgd/")
    parser.add_argument("output", type=Path, help="the JSON Lines file to write")
    parser.add_argument("--count", type=int, default=20, help="requests from each source")
    parser.add_argument("--services", type=int, default=2, help="SGD services to offer")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if min(options.count, options.services) < 1:
        parser.error("--count and --services must be at least 1")
    rows = list(requests(options.data, options.count, options.services, options.seed))
    options.output.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    print(f"Wrote {len(rows)} requests to {options.output}.")


if __name__ == "__main__":
    main()
