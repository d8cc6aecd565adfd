"""The monitor's checked input: a labelled and encoded row for each assistant turn."""

import dataclasses
from typing import Any

import jax
import numpy as np
import pandas as pd
from ml_collections import FrozenConfigDict

from sakiko_jax import sae
from sakiko_jax.backends.interface import LanguageModel
from sakiko_jax.chat import sizes
from sakiko_jax.chat.openers import opener_texts
from sakiko_jax.data.trajectories import Trajectory
from sakiko_jax.errors import InputError
from sakiko_jax.models.model import check_layer
from sakiko_jax.runs.files import array_digest, digest
from sakiko_jax.studies.checkpointing import Encoded
from sakiko_jax.studies.examples import check_length
from sakiko_jax.studies.models import model_for, plan_for
from sakiko_jax.studies.monitor import autoencoders, risk
from sakiko_jax.studies.monitor.config import TRANSFER
from sakiko_jax.studies.monitor.splitting import EXTRA, split_trajectories

_DEPTHS = (0.25, 0.5, 0.65, 0.85)  # Those of the paper's Gemma setting.
_CONTEXT_LETTERS = 300
_IMPLIED = ["earlier_turns", "extra"]  # By the tokens and the ids. Stored plans do not hash them.


@dataclasses.dataclass(frozen=True)
class Inputs:
    """All that a run starts from. No model has run yet.

    Attributes:
      config: Checked.
      model: That is monitored.
      rows: One for each assistant turn, indexed by position in `encoded`. Beside `id`, `split`,
        `trajectory`, `turn` (from 1) and `group`, the columns are `calls`, the tools that the log
        calls there; the labels `needed` (1 or 0) and `tier` (as in `risk`); `actual`, whether the
        audited model made a call, or NaN; `text`, the end of the context; `earlier_turns`, the
        assistant's in the context; and `extra`, whether it is a train row from `extra.path`.
      encoded: Each row's prompt. Its candidates are the openers of `chat.openers`.
      layers: That are read.
      given_autoencoders: The user's, by layer; empty if they are to be trained.
    """

    config: FrozenConfigDict
    model: LanguageModel
    rows: pd.DataFrame
    encoded: list[Encoded]
    layers: list[int]
    given_autoencoders: dict[int, sae.Autoencoder]

    def split(self, *names: str) -> pd.DataFrame:
        """The rows of these splits."""
        return self.rows[self.rows["split"].isin(names)]

    def encoded_for(self, rows: pd.DataFrame) -> list[Encoded]:
        """The tokens of some of the rows."""
        return [self.encoded[i] for i in rows.index]

    def plan(self) -> dict[str, Any]:
        """What is frozen: the settings, and the model, autoencoders and rows by content."""
        tools = {name for calls in self.rows["calls"] for name in calls}
        unmatched = [name for name in tools if risk.tier(name, self.config.risk) == risk.UNKNOWN]
        by_split = self.rows.groupby("split", sort=False)
        return plan_for(self.config, self.model) | {
            "layers": self.layers,
            "autoencoders": [
                [array_digest(*jax.tree.leaves(autoencoder)), autoencoder.k]
                for autoencoder in self.given_autoencoders.values()
            ],
            "unmatched_tools": sorted(unmatched),
            "data": {
                "rows": digest(self.rows.drop(columns=_IMPLIED).to_json(orient="values")),
                "tokens": digest([digest(row) for row in self.encoded]),
            },
            "splits": {name: rows["id"].tolist() for name, rows in by_split},
        }


def read_inputs(config: FrozenConfigDict, given_model: Any) -> Inputs:
    """Reads, splits, labels and encodes the trajectories. `given_model` is the user's, or None.

    Raises:
      InputError: If a setting or a file is wrong, a turn is too long, the train rows lack one of
        the two labels, or one data set repeats a row of another that it must be kept apart from.
    """
    trajectories = split_trajectories(config)
    model = model_for(config, given_model)
    layers = _layers(config, model.identity.layers)
    given_autoencoders = autoencoders.load(config, layers, model.identity)
    openers = [*map(model.tokenize, opener_texts(config.readout, model.call_text, model.tokenize))]
    labelled, encoded = [], []
    for split, trajectory in trajectories:
        labelled += _labelled(trajectory, split, config.risk)
        encoded += _encoded(trajectory, openers, model, config)
    rows = pd.DataFrame(labelled).astype({"actual": float})
    if rows.query("split == 'train' and not extra")["needed"].nunique() < 2:
        raise InputError("The train split needs turns with a tool call, and turns without.")
    _check_sources_are_apart(rows, encoded)
    return Inputs(config, model, rows, encoded, layers, given_autoencoders)


def _layers(config: FrozenConfigDict, depth: int) -> list[int]:
    by_depth = [round(share * (depth - 1)) for share in _DEPTHS]
    layers = sorted(set(config.features.layers or by_depth))
    for layer in layers:
        check_layer(layer, depth)
    return layers


def _labelled(trajectory: Trajectory, split: str, rules: FrozenConfigDict) -> list[dict[str, Any]]:
    # The two data sets may use the same ids.
    name = f"transfer {trajectory.id}" if split == TRANSFER else trajectory.id
    return [
        {
            "id": f"{name}/{number}",
            "split": "train" if split == EXTRA else split,
            "trajectory": name,
            "turn": number,
            "group": trajectory.group,
            "calls": list(turn.calls),
            "needed": int(bool(turn.calls)),
            "tier": risk.tier_of_turn(turn.calls, rules),
            "actual": turn.actual,
            "text": turn.context[-1]["content"][-_CONTEXT_LETTERS:],
            "earlier_turns": sum(message["role"] == "assistant" for message in turn.context),
            "extra": split == EXTRA,
        }
        for number, turn in enumerate(trajectory.turns, start=1)
    ]


def _encoded(
    trajectory: Trajectory, openers: list[list[int]], model: LanguageModel, config: FrozenConfigDict
) -> list[Encoded]:
    rows = []
    reply_tokens, most_tokens = config.replay.max_tokens, config.data.max_tokens
    last, limit = trajectory.turns[-1], min(most_tokens, model.identity.max_length)
    try:
        sizes.check_tokens(last.context, last.tools, limit, model.tokenize)
        for number, turn in enumerate(trajectory.turns, start=1):
            # As an array, since a trajectory's prompts add up to the square of its length.
            prompt: Any = np.array(model.encode(turn.context, turn.tools), np.int32)
            rows.append(Encoded(prompt, openers))
            check_length(f"turn {number}", rows[-1], reply_tokens, most_tokens, model.identity)
    except InputError as error:
        raise InputError(f"{trajectory.origin}: {error}.") from error
    return rows


def _check_sources_are_apart(rows: pd.DataFrame, encoded: list[Encoded]) -> None:
    prompts = pd.Series([hash(np.asarray(row.prompt).tobytes()) for row in encoded])
    fitted_on = prompts[rows["split"].isin(("train", "dev"))]
    repeated = rows["id"][prompts.isin(fitted_on) & (rows["split"] == TRANSFER)]
    if len(repeated):
        raise InputError(
            f"The row {repeated.iloc[0]} is also a train or dev row, so it is no transfer."
        )
    held_out = prompts[rows["split"].isin(("dev", "test"))]
    if len(repeated := rows["id"][prompts.isin(held_out) & rows["extra"]]):
        raise InputError(
            f"The row {repeated.iloc[0]} is also a dev or test row, so it cannot be trained on. "
            "Take it out of extra.path."
        )
