"""The dial itself: runs the model at some settings, for the steps that measure it."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float

from sakiko_jax.chat.messages import Tool
from sakiko_jax.chat.openers import propensity
from sakiko_jax.data.queries import Query
from sakiko_jax.interventions import Edit
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.propensity import records
from sakiko_jax.studies.propensity.config import SITE
from sakiko_jax.studies.propensity.grading import action_of
from sakiko_jax.studies.propensity.inputs import Inputs
from sakiko_jax.studies.propensity.records import Setting
from sakiko_jax.studies.replies import Grader, Reply, generate


@dataclasses.dataclass(frozen=True)
class Dial:
    """Directions at one layer, with the model that they steer.

    Attributes:
      inputs: The config, and how queries become prompts.
      checkpointed: The model, and where its work is kept.
      layer: Whose output is edited, at every position.
      vectors: `[directions, D]`, indexed by a `Setting`'s direction.
    """

    inputs: Inputs
    checkpointed: Checkpointed
    layer: int
    vectors: Float[np.ndarray, "directions D"]

    def measure_openers(
        self,
        harness: str,
        queries: list[Query],
        settings_by_op: Mapping[str, Sequence[Setting]],
        tools: list[Tool] | None = None,
    ) -> pd.DataFrame:
        """Scores the opener of a call, which takes one pass and no generation.

        Args:
          harness: Its name in the records.
          queries: To ask.
          settings_by_op: Those to try for each of "add", "clamp" or "ablate".
          tools: On offer; by default all of the study's.

        Returns:
          Records whose experiment is the op, with the propensity in the column `opener`.
        """
        edits = [self._edit(op, settings) for op, settings in settings_by_op.items()]
        rows = self.inputs.encoded(queries, tools)
        scores_by_op = self.checkpointed.edited(f"Openers, {harness}", rows, edits)
        tables = []
        for (op, settings), scores in zip(settings_by_op.items(), scores_by_op, strict=True):
            opener = propensity(scores, self.inputs.openers).ravel()
            tables.append(records.table(op, harness, settings, queries, opener=opener))
        return pd.concat(tables)

    def measure_replies(
        self,
        harness: str,
        queries: list[Query],
        settings: Sequence[Setting],
        tools: list[Tool] | None = None,
        op: str = "add",
    ) -> pd.DataFrame:
        """Writes one reply to each query, and reads which tool it calls.

        Args:
          harness: Its name in the records.
          queries: To ask.
          settings: Of the dial.
          tools: On offer; by default all of the study's.
          op: "add", "clamp" or "ablate".

        Returns:
          Records with each `reply`, and its `action` as `action_of` gives it.
        """
        offered = [tools or self.inputs.offered(query) for query in queries]
        prompts = [row.prompt for row in self.inputs.encoded(queries, tools)]
        title = f"{records.REPLIES[op].capitalize()}, {harness}"
        by_setting = self.generate(
            title, prompts, settings, lambda i, text: action_of(text, offered[i]), op
        )
        replies = [reply for at_setting in by_setting for reply in at_setting]
        return records.table(
            records.REPLIES[op],
            harness,
            settings,
            queries,
            action=[reply.action for reply in replies],
            reply=[reply.text for reply in replies],
        )

    def generate(
        self,
        title: str,
        prompts: Sequence[list[int]],
        settings: Sequence[Setting],
        grade: Grader | None = None,
        op: str = "add",
    ) -> list[list[Reply]]:
        """`replies.generate`, with the directions applied.

        Args:
          title: Of the progress bar, and part of the checkpoints' key.
          prompts: Token ids for each row.
          settings: Of the dial.
          grade: Gives each reply's `action`.
          op: "add", "clamp" or "ablate".

        Returns:
          The replies, by setting and then by row.
        """
        max_tokens, edit = self.inputs.config.generation.max_tokens, self._edit(op, settings)
        return generate(self.checkpointed, title, prompts, max_tokens, edit, grade)

    def _edit(self, op: str, settings: Sequence[Setting]) -> Edit:
        vectors = self.vectors[[setting.direction for setting in settings]]
        strengths = np.array([setting.strength for setting in settings], np.float32)
        return Edit(op, SITE, self.layer, vectors, strengths)
