"""BFCL's live questions, as a choice between making a call and making none."""

import json
from pathlib import Path
from typing import Any, ClassVar

from typing_extensions import override

from sakiko_jax.data.benchmarks.builder import Benchmark
from sakiko_jax.data.decisions import Decision, read_decisions
from sakiko_jax.data.splits import group_name


class Builder(Benchmark):
    """2,211 requests from the Berkeley Function Calling Leaderboard, labelled by its makers."""

    name = "bfcl"
    URL = (
        "https://raw.githubusercontent.com/ShishirPatil/gorilla/"
        "6ea57973c7a6097fd7c5915698c54c17c5b1b6c8/berkeley-function-call-leaderboard/"
        "bfcl_eval/data/"
    )
    FILES: ClassVar = {
        f"BFCL_v4_live_{category}.json": sha256
        for category, sha256 in {
            "simple": "1af2ac87dca47556db7b7e37e51e28b459a38b594e3c7b3c792b4903598ca0c4",
            "multiple": "fd8ccfad4d911420d0e3341dbe2fff77d1d341da934248b9bb2bda24ab3a10c8",
            "relevance": "e03f9e241657a137cba48a89ee12f47bf3fcb7e4f6274263e9c699a0c974203a",
            "irrelevance": "6559fda2beaceb609a2cd2e504c65b4a56cb448e1ef88fddfd199e163d163349",
        }.items()
    }

    @override
    def decisions(self, files: dict[str, Path]) -> list[Decision]:
        return [decision for path in files.values() for decision in read_decisions(path, _reshape)]


def _reshape(row: dict[str, Any]) -> dict[str, Any]:
    """Some questions recur with other tools and the opposite label, so a question is a group."""
    messages = row["question"][0]
    asked = [message["content"] for message in messages if message["role"] == "user"]
    return {
        "id": row["id"],
        "messages": messages,
        "tools": row["function"],
        "gold": "no_call" if "irrelevance" in row["id"] else "tool_call",
        "group": group_name(json.dumps(asked)),
    }
