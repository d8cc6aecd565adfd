"""The benchmark's inputs, as token ids."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np

from sakiko_jax.chat.templates import ChatTemplate, call_opener
from sakiko_jax.data import toolbox
from sakiko_jax.models.spec import Spec
from sakiko_jax.studies.propensity.tools import STANDARD

ARMS, STRENGTH = 16, 5.0
REPLY_TOKENS = 32
MAP_STRENGTHS = (-2.0, -1.0, 1.0, 2.0, 3.0)
OPENINGS = ("Could you please", "I'm sorry", "Sure, here")


@dataclasses.dataclass(frozen=True)
class Workload:
    """Each arm adds its shift to the MLP's output at `layer`. With no candidates, it generates.

    If every shift is zero, no contender installs an edit or a hook.
    """

    prompts: list[list[int]]
    candidates: list[list[list[int]]] | None
    layer: int
    shifts: np.ndarray
    layers: int = 1  # If more, it is a map: the same arms at every layer.
    positions: str = "all"  # Or, when generating, "reply".

    def part(self, rows: int | None, arms: int | None) -> "Workload":
        """Rows evenly spaced, and the first arms."""
        step = len(self.prompts) // min(rows or len(self.prompts), len(self.prompts))
        chosen = slice(0, rows and rows * step, step)
        candidates = self.candidates and self.candidates[chosen]
        prompts, shifts = self.prompts[chosen], self.shifts[:arms]
        return Workload(prompts, candidates, self.layer, shifts, positions=self.positions)

    @property
    def is_steered(self) -> bool:
        return bool(self.shifts.any())

    @property
    def arms(self) -> int:
        return self.layers * len(self.shifts)

    @property
    def tokens(self) -> int:
        """Prompt tokens over all arms, by which a part's time is scaled to the whole."""
        return self.arms * sum(map(len, self.prompts))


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


READERS = {
    "when2call": when2call,
    "agent": agent,
    "generation": generation,
    "reply_edit": generation,
    "unsteered": generation,
    "map": dial_map,
}


def build(name: str, data: Path, chat: ChatTemplate, spec: Spec) -> Workload:
    layers, width = len(spec.blocks), spec.width
    prompts, candidates = within(spec.vocab, READERS[name](data, chat))
    vectors = np.random.default_rng(0).normal(size=(ARMS, width))
    vectors *= STRENGTH / np.linalg.norm(vectors, axis=1, keepdims=True)
    strengths = {"unsteered": [0.0], "map": MAP_STRENGTHS}
    strengths |= dict.fromkeys(("generation", "reply_edit"), np.linspace(-2, 2, 9))
    shifts = np.outer(strengths[name], vectors[0]) if name in strengths else vectors
    layer, mapped = round((layers - 1) * 16 / 27), layers if name == "map" else 1
    positions = "reply" if name == "reply_edit" else "all"
    return Workload(prompts, candidates, layer, shifts.astype(np.float32), mapped, positions)


def within(vocab: int, ids: Any) -> Any:
    """Wraps nested token ids into a vocabulary: a small random model's is below its tokenizer's."""
    if isinstance(ids, list | tuple):
        return [within(vocab, each) for each in ids]
    return ids and ids % vocab


def _user(text: str) -> dict[str, str]:
    return {"role": "user", "content": text}
