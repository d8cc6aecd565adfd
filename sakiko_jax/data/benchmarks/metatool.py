"""MetaTool's first task: does this query need a tool?"""

from pathlib import Path
from typing import Any, ClassVar

from typing_extensions import override

from sakiko_jax.data.benchmarks.builder import Benchmark
from sakiko_jax.data.decisions import Decision, parse_all
from sakiko_jax.data.tables import json_table
from sakiko_jax.data.text import located_items

_GOLD = {"positive": "tool", "negative": "no_tool"}


class Builder(Benchmark):
    """1,040 queries, half of which need a tool. Made and labelled by Huang et al."""

    name = "metatool"
    URL = (
        "https://raw.githubusercontent.com/HowieHwong/MetaTool/"
        "35e81bb7576826e980c80fed8f8c0a2b4a1e6fbb/dataset/tmp_dataset/"
    )
    FILES: ClassVar = {
        "Task1.json": "3b5966d92acb28be4e61c877d9b9c2d4b42a0fe720b925db432bf82441ceefac"
    }

    @override
    def decisions(self, files: dict[str, Path]) -> list[Decision]:
        (path,) = files.values()
        rows = json_table(path).to_dict("records")
        return parse_all(located_items(path, "row", rows), _reshape)


def _reshape(row: dict[str, Any]) -> dict[str, Any]:
    """Leaves out `tool`, which only positives have."""
    return {
        "messages": [{"role": "user", "content": row["thought_prompt"]}],
        "gold": _GOLD.get(row["label"], row["label"]),
    }
