"""The simpler fixes that the edit is set against: `prompt`, `bias` and `force`."""

import collections
import functools
from collections.abc import Mapping, Sequence

import numpy as np

from sakiko_jax import stats
from sakiko_jax.artifacts.fix import BIAS, FORCE, PROMPT
from sakiko_jax.chat.candidates import CALL
from sakiko_jax.chat.parsers import NO_CALL
from sakiko_jax.engine.prefill import Steering
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.repair.agent import entrants, own_entrants, tuning
from sakiko_jax.studies.repair.agent.answers import Answers, answer
from sakiko_jax.studies.repair.agent.choices import Tuned
from sakiko_jax.studies.repair.agent.entrants import (
    Biased,
    Entrant,
    Gated,
    Prompted,
    Remedy,
    Setting,
)
from sakiko_jax.studies.repair.agent.inputs import AgentInputs
from sakiko_jax.studies.repair.agent.lines import default_lines
from sakiko_jax.studies.repair.gates import Gate
from sakiko_jax.studies.replies import Reply

WAYS = FORCED, BANNED = "forced", "banned"
"""How `force` gets prose: by forcing its opening, or by banning the call's. A call is forced."""

FORCE_ARRAYS = "force_"  # Begins the names of its gates in the seal.
_FURTHEST = 1.5  # The largest bias that is tried, as a multiple of the best one on train.


def fit(
    gates: Mapping[str, Gate], train: Answers, inputs: AgentInputs, checkpointed: Checkpointed
) -> dict[str, Entrant]:
    """Builds the config's rivals from train rows, each with the settings that it may try on dev.

    Args:
      gates: The edit's, by action.
      train: The unedited model's replies to the train rows, with their margins.
      inputs: The run's.
      checkpointed: The model, and where its work is kept.

    Returns:
      By name, the simplest first. With no line to try, there is no `prompt`.
    """
    config, budget = inputs.config, tuning.budget(inputs.config)
    rivals: dict[str, Entrant] = {}
    lines = [config.contest.line, *default_lines([*gates], config.contest.default_lines)]
    settings = [Setting(0.0, line) for line in dict.fromkeys(lines) if line.strip()]
    if PROMPT in config.contest.rivals and settings:
        rivals[PROMPT] = prompted(settings[:budget], inputs, checkpointed, "dev")
    if BIAS in config.contest.rivals:
        biases = _best_bias(train) * np.linspace(0, _FURTHEST if budget > 1 else 1, budget + 1)
        rivals[BIAS] = Biased([Setting(0.0, float(f"{b:.4g}")) for b in biases[1:]], inputs.opener)
    if FORCE in config.contest.rivals:
        openings = [_opening(action, train, inputs) for action in gates]
        # Each way stands in for one of the edit's doses. With no prose to force, they are the same.
        can_force = any(opening and opening[0] != inputs.opener for opening in openings)
        ways = WAYS[: len(tuning.doses(config))] if can_force else (BANNED,)
        rivals[FORCE] = _forcing(tuning.grid(ways, config), gates, openings, inputs.opener)
    return rivals


def tune(
    rivals: Mapping[str, Entrant], gated: Sequence[str], dev: Answers, inputs: AgentInputs
) -> tuple[dict[str, Tuned], Arrays]:
    """Chooses each rival's chain on dev, by the rules that the edit's is chosen by.

    Args:
      rivals: From `fit`, and the user's own entrants.
      gated: The actions whose gates passed on dev. With none, there is no gated rival.
      dev: Written with the rivals' variants.
      inputs: The run's.

    Returns:
      The choices by name, and the arrays, for the seal.
    """
    config, tuned, arrays = inputs.config, {}, Arrays()
    for name, rival in rivals.items():
        if not isinstance(rival, Gated):
            tuned[name] = tuning.tune(rival, dev, config)
        elif its_actions := [r.action for r in rival.remedies if r.action in gated]:
            best = {x: tuning.best_alone(rival, x, dev, config) for x in its_actions}
            kept = [action for action in its_actions if tuning.is_worthwhile(best[action], config)]
            entered = rival.only(kept or its_actions)  # One that helps nowhere is still shown.
            tuned[name] = tuning.tune(entered, dev, config)
            if name == FORCE:
                tuned[name]["tokens"] = [
                    list(r.steerings[FORCED].opening) for r in entered.remedies
                ]
                arrays |= entrants.gate_arrays([r.gate for r in entered.remedies], FORCE_ARRAYS)
            else:
                arrays |= own_entrants.sealed_arrays(name, entered)
    if PROMPT in tuned:
        tuned[PROMPT]["tokens"] = [inputs.model.tokenize(s.value) for s in rivals[PROMPT].settings]
    return tuned, arrays


def is_promising(tuned: Tuned, inputs: AgentInputs) -> bool:
    """Whether a `tuned` rival passed on dev what the edit must, by the config of the `inputs`."""
    counts = [stats.Counts(**setting["counts"]) for setting in tuned["settings"]]
    needed = inputs.config.support.dev_errors
    return any(c.fixed >= needed and tuning.is_worthwhile(c, inputs.config) for c in counts)


def unseal(
    tuned: Mapping[str, Tuned], arrays: Arrays, inputs: AgentInputs, checkpointed: Checkpointed
) -> dict[str, Entrant]:
    """Rebuilds the rivals, each with its chain as its settings.

    Args:
      tuned: As `tune` gave them.
      arrays: Of the seal.
      inputs: The run's.
      checkpointed: The model, and where its work is kept.
    """
    rivals: dict[str, Entrant] = {}
    if PROMPT in tuned:
        chain, longest = tuning.chain_of(tuned[PROMPT]), inputs.config.readout.max_tokens
        rivals[PROMPT] = prompted(chain, inputs, checkpointed, "test", longest)
    if BIAS in tuned:
        rivals[BIAS] = Biased(tuning.chain_of(tuned[BIAS]), inputs.opener)
    if force := tuned.get(FORCE):
        actions = force["remedies"]
        gates = entrants.sealed_gates(arrays, actions, inputs.config.router, FORCE_ARRAYS)
        by_action = dict(zip(actions, gates, strict=True))
        rivals[FORCE] = _forcing(tuning.chain_of(force), by_action, force["tokens"], inputs.opener)
    return rivals | own_entrants.unseal(tuned, arrays, inputs)


def prompted(
    settings: list[Setting],
    inputs: AgentInputs,
    checkpointed: Checkpointed,
    rows_name: str,
    tokens: int | None = None,
) -> Prompted:
    """The rival `prompt`.

    Args:
      settings: Its lines.
      inputs: The run's.
      checkpointed: The model, and where its work is kept.
      rows_name: For the progress bar.
      tokens: As in `answer`.
    """

    def rewrite(answers: Answers, line: str) -> list[Reply]:
        rows, place = inputs.with_line(answers.rows, line), [s.value for s in settings].index(line)
        title = f"Replies on {rows_name} with prompt line {1 + place} of {len(settings)}"
        return answer(title, rows, inputs, checkpointed, tokens=tokens).baseline

    return Prompted(settings, rewrite)


def forced_opening(opening: Sequence[int], way: str, opener: int) -> tuple[int, ...]:
    """The tokens that a remedy of `force` begins a reply with. With none, it bans the opener.

    Args:
      opening: Of its action.
      way: One of `WAYS`.
      opener: The first token of a call.
    """
    return tuple(opening) if way == FORCED or opener in opening[:1] else ()


def _forcing(
    settings: list[Setting], gates: Mapping[str, Gate], openings: list[list[int]], opener: int
) -> Gated:
    def steering(opening: list[int], way: str) -> Steering:
        tokens = forced_opening(opening, way, opener)
        return Steering(opening=tokens) if tokens else entrants.banning(opener)

    remedies = [
        Remedy(action, gate, {way: steering(opening, way) for way in WAYS})
        for (action, gate), opening in zip(gates.items(), openings, strict=True)
    ]
    return Gated(settings, remedies)


def _opening(action: str, train: Answers, inputs: AgentInputs) -> list[int]:
    """For an action of the user's own, the token that most of its gold replies begin with."""
    if action == NO_CALL and action not in inputs.config.readout.candidates:
        return []  # Any prose will do.
    if opening := inputs.opening(action):
        return opening
    replies = [row.decision.gold_reply for row in train.rows if row.decision.gold == action]
    tokenized = (inputs.model.tokenize(inputs.reader.message_text(r)) for r in replies if r)
    firsts = collections.Counter(ids[0] for ids in tokenized if ids)
    return [token for token, _ in firsts.most_common(1)]


def _best_bias(train: Answers) -> float:
    """The one that would get most train rows right, if the first token decided the action."""
    margins = train.cues.margins.astype(float)
    with_opener = collections.Counter(train.before[margins > 0]).most_common(1)
    needs_opener = train.gold == (with_opener[0][0] if with_opener else CALL)
    edges = np.unique([margins.min() - 1, *margins, 0.0, margins.max() + 1])
    cuts = (edges[1:] + edges[:-1]) / 2
    below = functools.partial(np.searchsorted, v=cuts)
    wrong = below(np.sort(margins[needs_opener])) - below(np.sort(margins[~needs_opener]))
    return float(-cuts[np.lexsort([abs(cuts), wrong])[0]])
