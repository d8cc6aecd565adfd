"""The step that runs a real agent loop under the dial: generate, run the tools, go on, grade."""

import dataclasses
from collections.abc import Sequence

import pandas as pd

from sakiko_jax.chat.calls import Call, attempts_call, parse_calls
from sakiko_jax.chat.messages import Message, Tool
from sakiko_jax.chat.system import with_system
from sakiko_jax.data.queries import Query
from sakiko_jax.studies.grid import REAL_DIRECTION
from sakiko_jax.studies.propensity import records, tools
from sakiko_jax.studies.propensity.dial import Dial
from sakiko_jax.studies.propensity.grading import is_right
from sakiko_jax.studies.propensity.inputs import Inputs, first_messages
from sakiko_jax.studies.propensity.records import Setting, settings_over

_MOST_CALLS = 8  # In one turn. Any more are dropped.


@dataclasses.dataclass
class Episode:
    """The agent's work on one query.

    Attributes:
      messages: The conversation so far, less the answer.
      offered: The tools that it is shown.
      calls: How many tool calls it has attempted.
      errors: How many of those failed or could not be read.
      answer: Its first reply with no call in it, which ends the episode; None until then.
    """

    messages: list[Message]
    offered: list[Tool] = dataclasses.field(default_factory=list)
    calls: int = 0
    errors: int = 0
    answer: str | None = None

    def advance(self, reply: str, functions: tools.Functions, offered: Sequence[Tool] = ()) -> None:
        """Takes the model's next `reply` as the answer, or runs its calls.

        Args:
          reply: Its text.
          functions: The tools that can run.
          offered: Their schemas, which give the types of arguments that are written in XML.
        """
        if not attempts_call(reply):
            self.answer = reply
        elif (calls := parse_calls(reply, offered)) is None:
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


def check_template(inputs: Inputs) -> None:
    """Renders an episode with two calls, so that the plan records what the template needs for one.

    Raises:
      InputError: If the agent loop will run, and the template cannot show calls and results.
    """
    for query in inputs.agent_queries[:1]:
        episode = Episode(first_messages(inputs.config.readout.system, query))
        episode._run([{"name": inputs.tool_names[0], "arguments": {}}] * 2, {})
        inputs.model.encode(episode.messages, inputs.tools)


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
    neutral, eager = config.readout.system, config.agent.eager_system
    openings = {
        "neutral": [first_messages(neutral, query) for query in queries],
        "eager": [eager_messages(eager, query) for query in queries],
    }
    for harness, first in openings.items():
        for setting in settings_over(config.agent.strengths, config.generation.random):
            episodes = [
                Episode([*m], dial.inputs.offered(q)) for m, q in zip(first, queries, strict=True)
            ]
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


def eager_messages(eager: str, query: Query) -> list[Message]:
    """The `query` under the `eager` system prompt, which follows any that it has of its own."""
    return with_system(first_messages("", query), "", eager)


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
            prompt = model.encode(episode.messages, episode.offered)
            if not model.identity.no_room(len(prompt), max_tokens):
                active.append(episode)
                prompts.append(prompt)
    if active:
        (replies,) = dial.generate(title, prompts, [setting])
        for episode, reply in zip(active, replies, strict=True):
            episode.advance(reply.text, functions, dial.inputs.tools)
