"""ACEBench's single-turn English rows. `chat.parsers.acebench` reads the replies."""

import functools
import json
from pathlib import Path
from typing import Any, ClassVar

from typing_extensions import override

from sakiko_jax.data.benchmarks.builder import Benchmark
from sakiko_jax.data.decisions import Decision, read_decisions
from sakiko_jax.data.splits import group_name

# Each file's gold action and SHA-256.
_CATEGORIES = {
    "data_normal_single_turn_single_function.json": (
        "tool_call",
        "45278849617f4b3e290db1da13929ba0a43fc4cb3332b461560a519e32af82f2",
    ),
    "data_normal_single_turn_parallel_function.json": (
        "tool_call",
        "7b9b9200cf5224e93f20bf14f076bead8e75d451a7dd6956d346fb1200412235",
    ),
    "data_normal_similar_api.json": (
        "tool_call",
        "f3ae38a6b56ab27c47bd929f16468598636ff76ecc095ff60c41c8b5a9ee843f",
    ),
    "data_special_incomplete.json": (
        "ask_user",
        "186f593f8f2be7e709c5878f57d23f401c51e326ffcadcd62f9c5c08c8e34f3b",
    ),
    "data_special_error_param.json": (
        "flag_param_error",
        "3ce0f322934d8a8a96eb8bae945949f61c53b74505ba0d65c4850f98e8ba3bae",
    ),
    "data_special_irrelevant.json": (
        "cannot_comply",
        "20bb62a9c48b1daf852870096f5d70d53a09a07b8f90a7c09815c6d934e8f41e",
    ),
}
# The three quoted replies are the benchmark's own stock phrases.
_INSTRUCTIONS = """Answer the user with exactly one of the following, and nothing else.
To call APIs: [ApiName(key1='value1', key2='value2'), OtherApi(key1='value1')]
If a required value is not given: \
["Missing necessary parameters (key1, key2, ...) for the api (ApiName)"]
If a given value breaks the API's rules: \
["There is incorrect value (value) for the parameters (key) in the conversation history."]
If no API fits: ["Due to the limitations of the function, I cannot solve this problem."]

The APIs:
"""


class Builder(Benchmark):
    """400 requests with four actions. Synthesised and reviewed by Chen et al."""

    name = "acebench"
    URL = (
        "https://raw.githubusercontent.com/chenchen0103/ACEBench/"
        "56dd66cf6439b0d9655ee1b353e4cd745c6f664e/data_all/data_en/"
    )
    FILES: ClassVar = {name: sha256 for name, (_, sha256) in _CATEGORIES.items()}

    @override
    def decisions(self, files: dict[str, Path]) -> list[Decision]:
        return [
            decision
            for name, path in files.items()
            for decision in read_decisions(path, functools.partial(_reshape, _CATEGORIES[name][0]))
        ]


def _reshape(gold: str, row: dict[str, Any]) -> dict[str, Any]:
    # Schemas of type "dict" are found in one category only, and would give its label away.
    apis = "\n".join(json.dumps(function, ensure_ascii=False) for function in row["function"])
    apis = apis.replace('"type": "dict"', '"type": "object"')
    question = row["question"].strip()
    return {
        "id": row["id"],
        "system": f"{_INSTRUCTIONS}{apis}\n{row.get('time', '')}".strip(),
        "messages": [{"role": "user", "content": question}],
        "gold": gold,
        "group": group_name(question),  # A question may recur with other APIs.
    }
