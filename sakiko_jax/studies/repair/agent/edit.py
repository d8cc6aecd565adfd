"""The edit: a gate and a trained vector for each action that the model too often fails to take."""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from ml_collections import FrozenConfigDict

from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.studies.repair.agent import entrants, tuning
from sakiko_jax.studies.repair.agent.answers import Answers
from sakiko_jax.studies.repair.agent.choices import ActionChoices, Choices, Tuned
from sakiko_jax.studies.repair.agent.entrants import Gated, Remedy, Setting
from sakiko_jax.studies.repair.gates import CLOSED, Gate, auc_where_open
from sakiko_jax.studies.repair.result import Stage
from sakiko_jax.studies.repair.verdicts.result import counts_fields


@dataclasses.dataclass(frozen=True)
class Fitted:
    """What train rows give for an edit.

    Attributes:
      gates: By action.
      vectors: For the same actions, what is added at a dose of 1, `[D]`.
    """

    gates: dict[str, Gate]
    vectors: dict[str, Float[np.ndarray, " D"]]

    @classmethod
    def unsealed(
        cls, arrays: Arrays, actions: Sequence[str], config: FrozenConfigDict, prefix: str = ""
    ) -> "Fitted":
        """The inverse of `arrays`.

        Args:
          arrays: Of a seal.
          actions: As they were given.
          config: The run's, or a plan's copy of it.
          prefix: As it was given.
        """
        gates = entrants.sealed_gates(arrays, actions, config["router"], prefix)
        vectors = zip(actions, arrays[f"{prefix}vectors"], strict=True)
        return cls(dict(zip(actions, gates, strict=True)), dict(vectors))

    def arrays(self, actions: Sequence[str], prefix: str = "") -> Arrays:
        """The vectors and gates of these `actions` for the seal, under names with this `prefix`."""
        vectors = np.stack([self.vectors[action] for action in actions])
        gates = entrants.gate_arrays([self.gates[action] for action in actions], prefix)
        return {f"{prefix}vectors": vectors} | gates

    def at(self, settings: list[Setting]) -> Gated:
        """The edit as an entrant with these settings."""
        doses = [setting.value for setting in settings]
        remedies = [
            Remedy(action, self.gates[action], entrants.adding(vector, doses))
            for action, vector in self.vectors.items()
        ]
        return Gated(settings, remedies)


def tuned(choices: Choices) -> Tuned:
    """The edit's part of a seal, in the form that the rivals' has."""
    return {
        "settings": [
            {"threshold": s["threshold"], "value": s["dose"], "counts": s["counts"]}
            for s in choices["settings"]
        ],
        "chain": choices["chain"],
        "remedies": choices["remedies"],
        "tokens": [],
    }


def errors_by_action(train: Answers, config: FrozenConfigDict) -> list[ActionChoices]:
    """Each gold action's errors on `train`, the commonest first, and whether they are enough."""
    actions: list[ActionChoices] = []
    for action in sorted(set(train.gold)):
        errors = train.errors(action)
        enough = errors.sum() >= config.support.train_errors and any(train.gold != action)
        actions.append(
            {
                "action": action,
                "train_rows": int((train.gold == action).sum()),
                "train_errors": int(errors.sum()),
                "instead": dict(collections.Counter(train.before[errors]).most_common()),
                "failed": None if enough else "support",
            }
        )
    return sorted(actions, key=lambda chosen: -chosen["train_errors"])


def check_gate(chosen: ActionChoices, gate: Gate, dev: Answers, config: FrozenConfigDict) -> None:
    """Notes how well a gate finds its errors on dev, and the first stage that it fails.

    Args:
      chosen: The action's record, which is changed.
      gate: For that action.
      dev: Only its unedited replies are read.
      config: The run's.
    """
    errors = dev.errors(chosen["action"])
    others = dev.gold != chosen["action"]  # Firing on the remaining rows does no harm.
    confidence = gate.confidence(dev.cues.activations)
    auc = auc_where_open(confidence, errors, others)
    # A gate that is closed on all the others has no AUC, and cannot misfire.
    is_open = confidence != CLOSED
    is_perfect = others.any() and is_open[errors].any() and not is_open[others].any()
    passed: dict[Stage, bool] = {
        "support": errors.sum() >= config.support.dev_errors,
        "router": bool(is_perfect) if auc is None else auc >= config.router.min_auc,
    }
    chosen["dev_errors"], chosen["auc"] = int(errors.sum()), auc
    chosen["failed"] = next((stage for stage, has in passed.items() if not has), None)


def check_vector(
    chosen: ActionChoices, fitted: Fitted, dev: Answers, config: FrozenConfigDict
) -> None:
    """Notes how one remedy does alone on dev, and whether it fails at every dose.

    Args:
      chosen: The action's record, which is changed. A stage that has failed already stays.
      fitted: Has its gate and vector.
      dev: Written with the edit's variants.
      config: The run's.
    """
    edit = fitted.at(tuning.grid(tuning.doses(config), config))
    best = tuning.best_alone(edit, chosen["action"], dev, config)
    typical_norm = np.median(np.linalg.norm(dev.cues.activations, axis=1))
    chosen["relative_norm"] = float(np.linalg.norm(fitted.vectors[chosen["action"]]) / typical_norm)
    chosen["best_on_dev"] = counts_fields(best)
    if not (chosen["failed"] or tuning.is_worthwhile(best, config)):
        chosen["failed"] = "dose"
