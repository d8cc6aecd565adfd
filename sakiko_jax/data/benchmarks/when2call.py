"""NVIDIA's When2Call: call a tool, ask, decline or answer?"""

import dataclasses
from pathlib import Path
from typing import Any, ClassVar

from typing_extensions import override

from sakiko_jax.data.benchmarks.builder import Benchmark
from sakiko_jax.data.decisions import Decision, read_decisions
from sakiko_jax.data.splits import connected


class Builder(Benchmark):
    """The 3,652 multiple-choice test rows. Made by NVIDIA, with labels by construction."""

    name = "when2call"
    URL = (
        "https://raw.githubusercontent.com/NVIDIA/When2Call/"
        "ecc8d42388e91ab37e7e737d48e16e8ecea3d1dc/data/test/"
    )
    FILES: ClassVar = {
        "when2call_test_mcq.jsonl": (
            "8c3694e583eeeb8dbc297e6cd90da70efc68efa4b6adb7227523e828c6b7b14c"
        )
    }

    @override
    def decisions(self, files: dict[str, Path]) -> list[Decision]:
        (path,) = files.values()
        return _grouped(read_decisions(path, _reshape))


def _reshape(row: dict[str, Any]) -> dict[str, Any]:
    """Leaves out `target_tool`, `orig_tools` and `held_out_param`, which give the label away."""
    return {
        "id": row["uuid"],
        "messages": [{"role": "user", "content": row["question"]}],
        "tools": row["tools"],
        "gold": row["correct_answer"],
        "candidates": row["answers"],
        "group": row["source_id"],
        "source": row["source"],
        "original": row.get("orig_question") or row["question"],
    }


def _grouped(decisions: list[Decision]) -> list[Decision]:
    """Joins the groups of rows that were made from the same question, under the least name."""
    first_group: dict[str, str] = {}  # By question.
    links = []
    for decision in decisions:
        group = str(decision.group)
        links.append((group, first_group.setdefault(decision.metadata["original"], group)))
    return [
        dataclasses.replace(decision, group=group, metadata={"source": decision.metadata["source"]})
        for decision, group in zip(decisions, connected(links), strict=True)
    ]
