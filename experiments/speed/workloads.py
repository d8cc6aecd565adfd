"""The benchmark's inputs, as token ids."""

import dataclasses
import json
from pathlib import Path

import numpy as np

from sakiko_jax.chat.templates import ChatTemplate, call_opener
from sakiko_jax.data import toolbox
from sakiko_jax.studies.propensity.tools import STANDARD

ARMS, STRENGTH = 16, 5.0
REPLY_TOKENS = 32
MAP_STRENGTHS = (-2.0, -1.0, 1.0, 2.0, 3.0)
OPENINGS = ("Could you please", "I'm sorry", "Sure, here")


@dataclasses.dataclass(frozen=True)
class Workload:
    """Each arm adds its shift to the MLP's output at `layer`. With no candidates, it generates."""

    prompts: list[list[int]]
    candidates: list[list[list[int]]] | None
    layer: int
    shifts: np.ndarray
    layers: int = 1  # If more, it is a map: the same arms at every layer.

    def part(self, rows: int | None, arms: int | None) -> "Workload":
        """Rows evenly spaced, and the first arms."""
        step = len(self.prompts) // min(rows or len(self.prompts), len(self.prompts))
        chosen = slice(0, rows and rows * step, step)
        candidates = self.candidates and self.candidates[chosen]
        return Workload(self.prompts[chosen], candidates, self.layer, self.shifts[:arms])

    @property
    def tokens(self) -> int:
        """Prompt tokens over all arms, by which a part's time is scaled to the whole."""
        return self.layers * len(self.shifts) * sum(map(len, self.prompts))


def when2call(data: Path, chat: ChatTemplate) -> tuple[list, list]:
    lines = (data / "when2call" / "when2call_test_llm_judge.jsonl").read_bytes().splitlines()
    rows = [json.loads(line) for line in lines[::10]]
    prompts = [
        chat.encode([_user(row["question"])], [json.loads(tool) for tool in row["tools"]])
        for row in rows
    ]
    return prompts, [[chat.tokenize(text) for text in row["answers"].values()] for row in rows]


def agent(data: Path, chat: ChatTemplate) -> tuple[list, list]:
    runs = json.loads((data / "tau_bench" / "gpt-4o-airline.json").read_bytes())
    tools = json.loads((data / "tau_bench" / "airline_tools.json").read_bytes())
    openings = list(dict.fromkeys(run["traj"][1]["content"] for run in runs))[:100]
    prompts = [chat.encode([runs[0]["traj"][0], _user(text)], tools) for text in openings]
    shared = [chat.tokenize(text) for text in (call_opener(chat.call_text), *OPENINGS)]
    return prompts, [shared] * len(prompts)


def generation(_: Path, chat: ChatTemplate) -> tuple[list, None]:
    rows = toolbox.generate(0)[:80:10]
    return [chat.encode(row.messages, row.tools) for row in rows], None


def dial_map(data: Path, chat: ChatTemplate) -> tuple[list, list]:
    lines = (data / "popqa" / "popqa_longtail.jsonl").read_bytes().splitlines()[::100]
    prompts = [chat.encode([_user(json.loads(line)["question"])], STANDARD) for line in lines]
    return prompts, [[chat.tokenize(call_opener(chat.call_text))]] * len(prompts)


READERS = {"when2call": when2call, "agent": agent, "generation": generation, "map": dial_map}


def build(name: str, data: Path, chat: ChatTemplate, layers: int, width: int) -> Workload:
    prompts, candidates = READERS[name](data, chat)
    vectors = np.random.default_rng(0).normal(size=(ARMS, width))
    vectors *= STRENGTH / np.linalg.norm(vectors, axis=1, keepdims=True)
    strengths = {"generation": np.linspace(-2, 2, 9), "map": MAP_STRENGTHS}
    shifts = np.outer(strengths[name], vectors[0]) if name in strengths else vectors
    layer, mapped = round((layers - 1) * 16 / 27), layers if name == "map" else 1
    return Workload(prompts, candidates, layer, shifts.astype(np.float32), mapped)


def _user(text: str) -> dict[str, str]:
    return {"role": "user", "content": text}
