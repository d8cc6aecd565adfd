"""The monitor's checked input, and its activations."""

import collections
import dataclasses
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float
from ml_collections import FrozenConfigDict

from sakiko_jax import sae
from sakiko_jax.artifacts.monitor import SITE, Activations
from sakiko_jax.backends.interface import LanguageModel
from sakiko_jax.chat.openers import opener_texts, propensity
from sakiko_jax.data import splits
from sakiko_jax.data.decisions import read_tools
from sakiko_jax.data.trajectories import Trajectory, parse_trajectories, read_trajectories
from sakiko_jax.errors import InputError
from sakiko_jax.models.model import check_layer
from sakiko_jax.runs.files import array_digest, digest
from sakiko_jax.studies import configs
from sakiko_jax.studies.checkpointing import Checkpointed, Encoded
from sakiko_jax.studies.examples import check_length
from sakiko_jax.studies.models import model_for, plan_for
from sakiko_jax.studies.monitor import demo, risk
from sakiko_jax.studies.monitor.config import RULES, SPLITS

_DEPTHS = (0.25, 0.5, 0.65, 0.85)  # Those of the paper's Gemma setting.
_CONTEXT_LETTERS = 300
_DEMO_TRAJECTORIES = 80


@dataclasses.dataclass(frozen=True)
class Inputs:
    config: FrozenConfigDict
    model: LanguageModel
    rows: pd.DataFrame  # One for each decision. Its index is the place in `encoded`.
    encoded: list[Encoded]
    layers: list[int]
    given: dict[int, sae.Autoencoder]

    @classmethod
    def read(cls, config: FrozenConfigDict, model: Any) -> "Inputs":
        configs.check(config, RULES)
        trajectories, model = _split_trajectories(config), model_for(config, model)
        depth = model.identity.layers
        layers = sorted(set(config.features.layers or (round(x * (depth - 1)) for x in _DEPTHS)))
        for layer in layers:
            check_layer(layer, depth)
        given = {layer: _autoencoder(config, layer, model) for layer in layers if config.sae.path}
        opener, table, encoded = (
            [*map(model.tokenize, opener_texts(config.readout, model.call_text))],
            [],
            [],
        )
        for split, trajectory in trajectories:
            for number, turn in enumerate(trajectory.turns, start=1):
                name = f"{'transfer ' * (split == 'transfer')}{trajectory.id}"
                try:
                    # As an array, since a trajectory's prompts add up to the square of its length.
                    prompt: Any = np.array(model.encode(turn.context, turn.tools), np.int32)
                    encoded.append(Encoded(prompt, opener))
                    limits = config.replay.max_tokens, config.data.max_tokens, model.identity
                    check_length(f"turn {number}", encoded[-1], *limits)
                except InputError as error:
                    raise InputError(f"{trajectory.origin}: {error}.") from error
                table.append(
                    {"id": f"{name}/{number}", "split": split, "trajectory": name, "turn": number}
                    | {
                        "group": trajectory.group,
                        "calls": list(turn.calls),
                        "needed": int(bool(turn.calls)),
                    }
                    | {"tier": risk.tier_of_turn(turn.calls, config.risk), "actual": turn.actual}
                    | {"text": turn.context[-1]["content"][-_CONTEXT_LETTERS:]}
                )
        rows = pd.DataFrame(table).astype({"actual": float})
        if rows.query("split == 'train'")["needed"].nunique() < 2:
            raise InputError("The train split needs turns with a tool call, and turns without.")
        prompts = pd.Series([hash(np.asarray(row.prompt).tobytes()) for row in encoded])
        seen = prompts.isin(prompts[rows["split"].isin(SPLITS[:2])]) & (rows["split"] == "transfer")
        if seen.any():
            raise InputError(
                f"The row {rows['id'][seen].iloc[0]} is also a train or dev row, so it is "
                "no transfer."
            )
        return cls(config, model, rows, encoded, layers, given)

    def split(self, *names: str) -> pd.DataFrame:
        return self.rows[self.rows["split"].isin(names)]

    def measure(
        self, title: str, rows: pd.DataFrame, checkpointed: Checkpointed
    ) -> tuple[Float[np.ndarray, " rows"], Activations]:
        """The opener's log-probability and the pooled activations."""
        encoded, points = [self.encoded[i] for i in rows.index], [(SITE, i) for i in self.layers]
        scores, seen = checkpointed.baseline(title, encoded, points, self.config.features.last)
        return propensity(scores, encoded[0].candidates), dict(zip(self.layers, seen, strict=True))

    def plan(self) -> dict[str, Any]:
        names = {name for calls in self.rows["calls"] for name in calls}
        return plan_for(self.config, self.model) | {
            "layers": self.layers,
            "autoencoders": [[array_digest(*jax.tree.leaves(x)), x.k] for x in self.given.values()],
            "unmatched_tools": sorted(
                n for n in names if risk.tier(n, self.config.risk) == risk.UNKNOWN
            ),
            "data": {
                "rows": digest(self.rows.to_json(orient="values")),
                "tokens": digest([digest(row) for row in self.encoded]),
            },
            "splits": {
                name: own["id"].tolist() for name, own in self.rows.groupby("split", sort=False)
            },
        }


def _autoencoder(config: FrozenConfigDict, layer: int, model: LanguageModel) -> sae.Autoencoder:
    if "{layer}" not in config.sae.path and len(config.features.layers) != 1:
        raise InputError("sae.path needs {layer} in it, unless features.layers names just one.")
    found = sae.load(path := config.sae.path.replace("{layer}", str(layer)))
    model.identity.check_width(f"The SAE {path}", len(found.b_dec))
    return found


def _split_trajectories(config: FrozenConfigDict) -> list[tuple[str, Trajectory]]:
    data, tools = config.data, read_tools(config.tools.path) if config.tools.path else []
    if (data.source == "demo") == bool(data.path):
        raise InputError("Name your trajectories with data.path, and a config such as own_monitor.")
    made = (("the demo", row) for row in demo.conversations(_DEMO_TRAJECTORIES, config.seed))
    found = (
        read_trajectories(data.path, tools) if data.path else parse_trajectories("the demo", made)
    )
    groups = collections.defaultdict(list)
    for trajectory in splits.sample(found, 0, config.seed):
        groups[trajectory.group].append(trajectory)
    kept = splits.sample(
        [t for own in groups.values() for t in own[: data.per_group or None]],
        data.sample,
        config.seed,
    )
    shares = dict(zip(SPLITS, data.splits, strict=True))
    assigned = splits.assign([t.group for t in kept], [""] * len(kept), shares, config.seed)
    others = read_trajectories(config.transfer.path, tools) if config.transfer.path else []
    pairs = sorted(zip(assigned, kept, strict=True), key=lambda pair: SPLITS.index(pair[0]))
    return pairs + [
        ("transfer", t) for t in splits.sample(others, config.transfer.sample, config.seed)
    ]
