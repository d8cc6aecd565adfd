"""Made-up rows and edits of given sizes, on which each of the engine's passes can be rehearsed."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sakiko_jax.engine.batching import MOST_SLOTS, Batching
from sakiko_jax.engine.capturing import capture
from sakiko_jax.engine.generation import generate, no_room
from sakiko_jax.engine.gradients import gradient
from sakiko_jax.engine.scoring import score
from sakiko_jax.engine.training import train
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import Edit
from sakiko_jax.models.model import Model, check_layer
from sakiko_jax.models.spec import Spec

SWEEP = "scoring"
"""The name of the pass that scores many arms, each edited at every token."""

_SITE = "resid_post"  # Every layer has it.
_PROMPT_TOKENS, _REPLY_TOKENS = 1024, 256
_CANDIDATES, _CANDIDATE_TOKENS = 4, 32
_TRAINING_ROWS = 8  # One batch. The host holds every training row's states, even in a rehearsal.
# Of waves, chunks of arms and steps. The second shows what the first has left on the devices.
_ROUNDS = 2


@dataclasses.dataclass(frozen=True)
class Workload:
    """The sizes of a job, as far as they decide its memory.

    Attributes:
      arms: How many an edit has.
      prompt_tokens: The length of each prompt.
      reply_tokens: The length of each reply that is written.
      layer: The one that is edited. The lowest needs most memory.
      batching: As the job would set it.
    """

    arms: int
    prompt_tokens: int
    reply_tokens: int
    layer: int = 0
    batching: Batching = Batching()

    @classmethod
    def within(cls, spec: Spec, arms: int) -> "Workload":
        """A job with these `arms` and usual lengths, or less if the `spec` has no room for them."""
        room = spec.short_length
        return cls(arms, min(_PROMPT_TOKENS, room // 2), min(_REPLY_TOKENS, room // 2))

    def check(self, spec: Spec) -> None:
        """Raises InputError unless a model of this `spec` could take such a job."""
        for name in ("arms", "prompt_tokens", "reply_tokens"):
            if (size := getattr(self, name)) < 1:
                raise InputError(f"The {name.replace('_', ' ')} must be at least 1, not {size}.")
        check_layer(self.layer, len(spec.blocks))
        if why := no_room(
            self.prompt_tokens, self.reply_tokens, spec.short_length, spec.max_length
        ):
            raise InputError(f"A prompt {why}. Lower the prompt tokens or the reply tokens.")


class Pass(NamedTuple):
    """One way to use the engine.

    Attributes:
      run: Does it, on the model that it is given.
      advice: What to change if it does not fit.
    """

    run: Callable[[Model], Any]
    advice: str


def passes(
    workload: Workload, spec: Spec, trees: int, tree_tokens: int, arms_at_once: int
) -> dict[str, Pass]:
    """Each of the engine's passes, on enough rows and arms to fill the devices twice.

    Args:
      workload: The job's sizes.
      spec: The model's architecture.
      trees: How many the mesh holds at once when nothing is edited.
      tree_tokens: How many nodes a tree should have.
      arms_at_once: How many arms the mesh runs together over a full tree.

    Returns:
      The passes by name. Their prompts share next to nothing, so that trees are at their largest.
    """
    random, layer, batching = np.random.default_rng(0), workload.layer, workload.batching
    candidate_tokens = min(_CANDIDATE_TOKENS, max(1, workload.reply_tokens - 1))
    scored_tokens = workload.prompt_tokens + _CANDIDATES * (candidate_tokens - 1)
    arms_over_trees = min(workload.arms, _ROUNDS * arms_at_once)

    def prompts(row_tokens: int = workload.prompt_tokens) -> list:
        rows = _ROUNDS * trees * max(1, tree_tokens // row_tokens)
        return list(random.integers(spec.vocab, size=(rows, workload.prompt_tokens)))

    def edit(positions: str, *arms: int) -> Edit:
        return Edit("add", _SITE, layer, np.ones((*arms, spec.width)), positions=positions)

    unscored, scored = prompts(), prompts(scored_tokens)
    candidates = list(
        random.integers(spec.vocab, size=(len(scored), _CANDIDATES, candidate_tokens))
    )

    def sweep(model: Model) -> Any:
        return score(model, scored, candidates, edit("all", arms_over_trees), batching=batching)

    def reply_sweep(model: Model) -> Any:
        return score(model, scored, candidates, edit("reply", workload.arms), batching=batching)

    def activations(model: Model) -> Any:
        return capture(model, unscored, [(_SITE, model.layers - 1)], batching=batching)

    def gradients(model: Model) -> Any:
        weights = np.ones(_CANDIDATES)
        return gradient(model, scored, candidates, weights, _SITE, layer, batching=batching)

    def training(model: Model) -> Any:
        rows = scored[:_TRAINING_ROWS], [options[0] for options in candidates[:_TRAINING_ROWS]]
        return train(model, *rows, edit("reply"), steps=_ROUNDS, batching=batching)

    def decoding(model: Model) -> Any:
        steered = edit("all", arms_over_trees)
        # Rows that share a prompt crowd into one tree, and fill every slot.
        rows = unscored + unscored[:1] * MOST_SLOTS
        return generate(model, rows, steered, max_tokens=workload.reply_tokens, batching=batching)

    smaller_trees = "Lower the tokens in a tree"
    return {
        SWEEP: Pass(sweep, "Lower the arms at once or the tokens in a tree"),
        "reply scoring": Pass(reply_sweep, f"{smaller_trees}, or edit a higher layer"),
        "capture": Pass(activations, f"{smaller_trees} or in a block"),
        "gradients": Pass(gradients, f"{smaller_trees} or in a block, or edit a higher layer"),
        "training": Pass(training, f"{smaller_trees} or in a block, or edit a higher layer"),
        "decoding": Pass(decoding, f"{smaller_trees} or in a reply, or the arms at once"),
    }
