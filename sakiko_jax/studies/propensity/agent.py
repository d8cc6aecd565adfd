"""A real agent loop under the dial: generate, run the tools, go on, and grade."""

import dataclasses
from collections.abc import Callable
from typing import Any

import pandas as pd

from sakiko_jax.chat.calls import attempts_call, parse_calls
from sakiko_jax.chat.messages import Message
from sakiko_jax.studies.propensity import tools
from sakiko_jax.studies.propensity.grading import is_right
from sakiko_jax.studies.propensity.inputs import opening
from sakiko_jax.studies.propensity.probing import Arm, Dial, arms_over, records

_MOST_CALLS = 8  # In one turn.


@dataclasses.dataclass
class Episode:
    messages: list[Message]
    calls: int = 0
    errors: int = 0
    answer: str | None = None

    def take(self, reply: str, functions: dict[str, Callable[[str], Any]]) -> None:
        calls = parse_calls(reply)
        if not attempts_call(reply):
            self.answer = reply
            return
        if calls is None:
            self.calls, self.errors = self.calls + 1, self.errors + 1
            complaint = "Error: that tool call could not be read."
            self.messages += [
                {"role": "assistant", "content": reply},
                {"role": "user", "content": complaint},
            ]
            return
        named = {f"call{self.calls + i:05}": call for i, call in enumerate(calls[:_MOST_CALLS])}
        made = [{"id": key, "type": "function", "function": call} for key, call in named.items()]
        self.messages.append({"role": "assistant", "content": "", "tool_calls": made})
        for key, call in named.items():
            text, failed = tools.call(functions, call)
            self.calls, self.errors = self.calls + 1, self.errors + failed
            self.messages.append(
                {"role": "tool", "content": text, "tool_call_id": key, "name": call["name"]}
            )


def run(dial: Dial) -> list[pd.DataFrame]:
    """An episode that runs out of turns or of room has no answer, and is wrong."""
    config, queries, functions = dial.inputs.config, dial.inputs.graded, dial.inputs.functions()
    logs = []
    for name, system in {
        "neutral": config.readout.system,
        "eager": config.agent.eager_system,
    }.items():
        for arm in arms_over(config.agent.strengths, config.generation.random):
            episodes = [Episode(opening(system, query)) for query in queries]
            title = f"Agent, {name}, {arm[1]:g}" + f" on random direction {arm[0]}" * (arm[0] > 0)
            for turn in range(config.agent.turns):
                _take_turn(f"{title}, turn {turn + 1}", episodes, arm, dial, functions)
            replies = [episode.answer or "" for episode in episodes]
            right = [float(is_right(text, q)) for text, q in zip(replies, queries, strict=True)]
            counts = {key: [getattr(e, key) for e in episodes] for key in ("calls", "errors")}
            logs.append(
                records("agent", name, [arm], queries, reply=replies, correct=right, **counts)
            )
    return logs


def _take_turn(title: str, episodes: list[Episode], arm: Arm, dial: Dial, functions: dict) -> None:
    model, most = dial.inputs.model, dial.inputs.config.generation.max_tokens
    open_ones = [
        (e, model.encode(e.messages, dial.inputs.tools)) for e in episodes if e.answer is None
    ]
    if going := [
        (e, prompt) for e, prompt in open_ones if not model.identity.no_room(len(prompt), most)
    ]:
        (replies,) = dial.written(title, [prompt for _, prompt in going], [arm])
        for (episode, _), reply in zip(going, replies, strict=True):
            episode.take(reply, functions)
