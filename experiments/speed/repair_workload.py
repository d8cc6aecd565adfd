"""The model's work in `sakiko run sgd`, on a sample, as token ids that any library can run.

The rows, splits, sites, doses and training settings are the config's own. The counts of training
rows and of control rows shrink with the sample. These differ from a real run:

- Seeded draws stand in for the errors and the gates, so both sides steer the very same rows.
- The steps of training do not shrink, so training is a larger share than in a whole run.
  To restore its share, shrink `--steps` as `--rows` is shrunk: 5 of 40 for 160 of 1,300.
- A call is trained towards its gold text, where a run has the model write the arguments.
- Every random arm goes to its last row, where a run stops one that can no longer win.
- There is no contest.
"""

import dataclasses
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import FrozenConfigDict
from workloads import within

import sakiko_jax as sj
from sakiko_jax.chat import parsers
from sakiko_jax.chat.templates import ChatTemplate
from sakiko_jax.engine import training, tree
from sakiko_jax.studies.examples import Example
from sakiko_jax.studies.repair.agent.inputs import AgentInputs

STAGES = ("train", "vectors", "dev", "test", "controls")
FIRED_SHARE = 0.55  # As on the test rows of a whole run with the default model.

Vectors = dict[str, np.ndarray]  # By action.


class Row(NamedTuple):
    prompt: list[int]
    action: str
    tool_names: list[str]


class Request(NamedTuple):
    """One reply to write: to which row, and with what added from the last prompt token on."""

    row: int
    vector: np.ndarray | None = None


class Lesson(NamedTuple):
    """What one action's vector is trained on. `batches` has the rows of each step."""

    prompts: list[list[int]]
    targets: list[list[int]]
    weights: list[list[float]]
    batches: list[list[int]]


@dataclasses.dataclass(frozen=True)
class Repair:
    """Everything that both sides are given.

    Attributes:
      rows: By stage, for those that write replies.
      fired: By stage, which of its rows are steered.
      lessons: By action.
      random: Unit vectors, one for each random arm.
      layer: Whose output the gates read and the vectors are added to.
      rate: Adam's first step, as a share of the size of that layer's input.
    """

    rows: dict[str, list[Row]]
    fired: dict[str, list[int]]
    lessons: dict[str, Lesson]
    doses: list[float]
    random: np.ndarray
    layer: int
    rate: float
    seed: int
    parser: str
    max_tokens: int
    end_tokens: list[int]

    def requests(self, stage: str, vectors: Vectors) -> list[Request]:
        """A stage's replies: each row's baseline and the fired rows' doses, or the controls."""
        rows, fired = self.rows[stage], self.fired[stage]
        if stage == "controls":
            arms = [np.zeros_like(self.random[0]), *self.random]
            norms = [np.linalg.norm(vectors[row.action]) * min(self.doses) for row in rows]
            return [Request(i, norms[i] * arm) for i in fired for arm in arms]
        steered = [Request(i, d * vectors[rows[i].action]) for i in fired for d in self.doses]
        return [*map(Request, range(len(rows))), *steered]

    def is_enough(
        self, stage: str, row: int, chat: ChatTemplate
    ) -> Callable[[list[int]], bool] | None:
        """Before the test, a reply stops as soon as its action is settled."""
        if stage not in ("train", "dev"):
            return None
        is_settled, names = parsers.find(self.parser).is_settled, self.rows[stage][row].tool_names
        return lambda tokens: is_settled(chat.decode(tokens), names)

    def prompts(self, stage: str) -> list[list[int]]:
        if stage == "vectors":
            return [prompt for lesson in self.lessons.values() for prompt in lesson.prompts]
        return [row.prompt for row in self.rows[stage]]

    def distinct_tokens(self, stage: str) -> int:
        """How many of a stage's prompt tokens are left if each common prefix counts once."""
        return tree.count_nodes([np.array(prompt) for prompt in self.prompts(stage)])


def build(
    data: Path, model: str, dtype: str, sample: int, max_tokens: int | None, steps: int | None
) -> Repair:
    """Draws whole dialogues until there are `sample` rows. With None, a limit is the config's."""
    config = sj.load_config("sgd")
    scale = sample / config.data.sample
    config.model.update(name=model, dtype=dtype)
    config.data.update(path=str(data / "sgd"), sample=sample)
    config.readout.max_tokens = max_tokens or config.readout.max_tokens
    config.training.steps = steps or config.training.steps
    config.training.rows = math.ceil(scale * config.training.rows)
    config.support.train_errors, config.side_effects.rows = 1, 0
    inputs, rng = AgentInputs.read(FrozenConfigDict(config), None), np.random.default_rng(0)
    identity, (site, layer) = inputs.model.identity, inputs.sites.inject
    if site != "resid_post" or inputs.sites.observe != inputs.sites.inject:
        raise SystemExit(f"The peer reads and edits one layer's output, not {inputs.sites}.")

    lessons = {}
    for action in sorted({row.decision.gold for row in inputs.splits["train"]}):
        of_action = [row for row in inputs.splits["train"] if row.decision.gold == action]
        chosen = rng.permutation(len(of_action))[: config.training.rows]
        lessons[action] = _lesson([of_action[i] for i in chosen], inputs)
    rows = {
        split: [
            Row(within(identity.vocab, encoded.prompt), decision.gold, [*decision.tool_names])
            for decision, _, encoded in examples
        ]
        for split, examples in inputs.splits.items()
    }
    fired: dict[str, list[int]] = {"train": []}
    for split in ("dev", "test"):
        steerable = [i for i, row in enumerate(rows[split]) if row.action in lessons]
        fired[split] = rng.permutation(steerable)[: round(FIRED_SHARE * len(steerable))].tolist()
    controlled = fired["test"][: math.ceil(scale * config.arms.random_rows)]
    rows["controls"] = [rows["test"][i] for i in controlled]
    fired["controls"] = [*range(len(controlled))]
    random = rng.normal(size=(config.arms.random, identity.width)).astype(np.float32)
    return Repair(
        rows=rows,
        fired=fired,
        lessons=lessons,
        doses=sorted(config.dose.grid),
        random=random / np.linalg.norm(random, axis=1, keepdims=True),
        layer=layer,
        rate=training._RATE,
        seed=config.seed,
        parser=config.readout.parser,
        max_tokens=config.readout.max_tokens,
        end_tokens=inputs.model.end_tokens,
    )


def _lesson(rows: list[Example], inputs: AgentInputs) -> Lesson:
    model, settings = inputs.model, inputs.config.training

    def target(row: Example) -> list[int]:
        reply = row.decision.gold_reply
        ids, most = model.tokenize(inputs.reader.message_text(reply)), settings.tokens
        if calls := reply.get("tool_calls"):  # A call's budget starts after the tool's name.
            bare = model.tokenize(model.call_text(calls[0]["function"]["name"], {}))
            most += len(os.path.commonprefix([ids, bare]))
        return (ids + model.end_of_turn)[:most]

    pairs = [row.encoded.prompt for row in rows], [target(row) for row in rows]
    prompts, targets = within(model.identity.vocab, pairs)
    weights = [[settings.first_token_weight] + [1.0] * (len(ids) - 1) for ids in targets]
    # The peer must meet the rows in the order in which `train` draws them.
    batches = training._batches(len(rows), settings.batch_size, settings.steps, inputs.config.seed)
    return Lesson(prompts, targets, weights, [*batches])
