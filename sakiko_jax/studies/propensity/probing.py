"""Measurements under a set of arms, as records with one row for each arm and query."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from sakiko_jax.chat.calls import attempts_call, parse_calls
from sakiko_jax.chat.messages import Tool
from sakiko_jax.chat.openers import propensity
from sakiko_jax.data.queries import Query
from sakiko_jax.interventions import Edit
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.propensity.inputs import MALFORMED, NO_CALL, Inputs
from sakiko_jax.studies.replies import generate

SITE = "resid_post"

Arm = tuple[int, float]
"""The number of a direction, where 0 is the real one, and a strength."""


def arms_over(strengths: Sequence[float], random: int) -> list[Arm]:
    """Adding nothing is the same for every direction, so it runs once."""
    return [(0, 0.0), *((i, x) for x in sorted(set(strengths) - {0}) for i in range(1 + random))]


def action_of(reply: str, offered: list[Tool]) -> str:
    """A call is well formed if it names a tool on offer, and gives what that requires."""
    if not attempts_call(reply):
        return NO_CALL
    schemas = {
        tool["function"]["name"]: tool["function"].get("parameters") or {} for tool in offered
    }
    calls = parse_calls(reply) or []
    whole = all(
        c["name"] in schemas and {*schemas[c["name"]].get("required", ())} <= {*c["arguments"]}
        for c in calls
    )
    return calls[0]["name"] if calls and whole else MALFORMED


@dataclasses.dataclass(frozen=True)
class Dial:
    inputs: Inputs
    checkpointed: Checkpointed
    layer: int
    vectors: Float[np.ndarray, "directions D"]

    def edit(self, arms: Sequence[Arm], op: str = "add") -> Edit:
        which, strengths = zip(*arms, strict=True)
        return Edit(
            op, SITE, self.layer, self.vectors[list(which)], np.array(strengths, np.float32)
        )

    def openers(
        self,
        name: str,
        queries: list[Query],
        ops: dict[str, list[Arm]],
        tools: list[Tool] | None = None,
    ) -> pd.DataFrame:
        edits = [self.edit(arms, op) for op, arms in ops.items()]
        found = self.checkpointed.edited(
            f"Openers, {name}", self.inputs.encoded(queries, tools), edits
        )
        return pd.concat(
            records(op, name, arms, queries, opener=propensity(scores, self.inputs.openers).ravel())
            for (op, arms), scores in zip(ops.items(), found, strict=True)
        )

    def replies(
        self, name: str, queries: list[Query], arms: list[Arm], tools: list[Tool] | None = None
    ) -> pd.DataFrame:
        prompts = [row.prompt for row in self.inputs.encoded(queries, tools)]
        texts = [text for arm in self.written(f"Replies, {name}", prompts, arms) for text in arm]
        return records(
            "replies",
            name,
            arms,
            queries,
            action=[action_of(text, tools or self.inputs.tools) for text in texts],
            reply=texts,
        )

    def written(self, title: str, prompts: list[list[int]], arms: list[Arm]) -> list[list[str]]:
        most = self.inputs.config.generation.max_tokens
        found = generate(self.checkpointed, title, prompts, most, self.edit(arms))
        return [[reply.text for reply in arm] for arm in found]


def records(
    experiment: str, harness: str, arms: Sequence[Arm], queries: Sequence[Query], **columns: Any
) -> pd.DataFrame:
    keys = [(experiment, harness, i, float(x), query.id) for i, x in arms for query in queries]
    return pd.DataFrame(
        keys, columns=["experiment", "harness", "direction", "strength", "id"]
    ).assign(**columns)
