"""The step that runs a real agent loop under the dial: generate, run the tools, go on, grade."""

import dataclasses

import pandas as pd

from sakiko_jax.chat.calls import Call, attempts_call, parse_calls
from sakiko_jax.chat.messages import Message
from sakiko_jax.studies.grid import REAL_DIRECTION
from sakiko_jax.studies.propensity import records, tools
from sakiko_jax.studies.propensity.dial import Dial
from sakiko_jax.studies.propensity.grading import is_right
from sakiko_jax.studies.propensity.inputs import first_messages
from sakiko_jax.studies.propensity.records import Setting, settings_over

_MOST_CALLS = 8  # In one turn. Any more are dropped.


@dataclasses.dataclass
class Episode:
    """The agent's work on one query.

    Attributes:
      messages: The conversation so far, less the answer.
      calls: How many tool calls it has attempted.
      errors: How many of those failed or could not be read.
      answer: Its first reply with no call in it, which ends the episode; None until then.
    """

    messages: list[Message]
    calls: int = 0
    errors: int = 0
    answer: str | None = None

    def advance(self, reply: str, functions: tools.Functions) -> None:
        """Takes the model's next `reply` as the answer, or runs its calls with `functions`."""
        if not attempts_call(reply):
            self.answer = reply
        elif (calls := parse_calls(reply)) is None:
            self.calls += 1
            self.errors += 1
            self.messages += [
                {"role": "assistant", "content": reply},
                {"role": "user", "content": "Error: that tool call could not be read."},
            ]
        else:
            self._run(calls[:_MOST_CALLS], functions)

    def _run(self, calls: list[Call], functions: tools.Functions) -> None:
        by_id = {f"call{self.calls + i:05}": call for i, call in enumerate(calls)}
        requests = [
            {"id": call_id, "type": "function", "function": call} for call_id, call in by_id.items()
        ]
        self.messages.append({"role": "assistant", "content": "", "tool_calls": requests})
        for call_id, call in by_id.items():
            text, failed = tools.call(functions, call)
            self.calls += 1
            self.errors += failed
            self.messages.append(
                {"role": "tool", "content": text, "tool_call_id": call_id, "name": call["name"]}
            )


def measure(dial: Dial) -> list[pd.DataFrame]:
    """Runs an episode for each of `Inputs.agent_queries`, under each system prompt and setting.

    An episode that runs out of turns or of room has no answer, and is wrong.

    Args:
      dial: As it was sealed.

    Returns:
      Records whose harness is the prompt, "neutral" or "eager", with each episode's final `reply`,
      whether that is `correct`, and its `calls` and `errors`. Empty if there are no such queries.
    """
    config, queries = dial.inputs.config, dial.inputs.agent_queries
    if not queries:
        return []
    functions, tables = dial.inputs.functions(), []
    systems = {"neutral": config.readout.system, "eager": config.agent.eager_system}
    for harness, system in systems.items():
        for setting in settings_over(config.agent.strengths, config.generation.random):
            episodes = [Episode(first_messages(system, query)) for query in queries]
            for turn in range(config.agent.turns):
                _take_turn(dial, _title(harness, setting, turn), episodes, setting, functions)
            answers = [episode.answer or "" for episode in episodes]
            columns = {
                "reply": answers,
                "correct": [float(is_right(*pair)) for pair in zip(answers, queries, strict=True)],
                "calls": [episode.calls for episode in episodes],
                "errors": [episode.errors for episode in episodes],
            }
            tables.append(records.table(records.AGENT, harness, [setting], queries, **columns))
    return tables


def _title(harness: str, setting: Setting, turn: int) -> str:
    """Checkpoints are named by it, so a change of wording makes stopped runs redo their turns."""
    real = setting.direction == REAL_DIRECTION
    direction = "" if real else f" on random direction {setting.direction}"
    return f"Agent, {harness}, {setting.strength:g}{direction}, turn {turn + 1}"


def _take_turn(
    dial: Dial, title: str, episodes: list[Episode], setting: Setting, functions: tools.Functions
) -> None:
    """Advances every episode that has no answer yet, and has room for another reply."""
    model, max_tokens = dial.inputs.model, dial.inputs.config.generation.max_tokens
    active, prompts = [], []
    for episode in episodes:
        if episode.answer is None:
            prompt = model.encode(episode.messages, dial.inputs.tools)
            if not model.identity.no_room(len(prompt), max_tokens):
                active.append(episode)
                prompts.append(prompt)
    if active:
        (replies,) = dial.generate(title, prompts, [setting])
        for episode, reply in zip(active, replies, strict=True):
            episode.advance(reply.text, functions)
