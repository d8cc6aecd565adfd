"""Everything that is chosen before the test: channels, gates, directions and doses.

Nothing here ever reads a test row.
"""

import numpy as np
import pandas as pd

from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.stats.precision import frozen_stream
from sakiko_jax.studies.arms import REAL, Role, null_arms
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.repair.paper import arms, baseline, channels, dose, routing, treatments
from sakiko_jax.studies.repair.paper.baseline import Baseline
from sakiko_jax.studies.repair.paper.choices import ChannelChoices, Choices
from sakiko_jax.studies.repair.paper.inputs import PaperInputs, needs_gradients
from sakiko_jax.studies.repair.result import Stage
from sakiko_jax.studies.repair.steps import Seal
from sakiko_jax.studies.repair.verdicts.terms import Channel


def develop(inputs: PaperInputs, checkpointed: Checkpointed) -> Seal[Choices]:
    """Finds the channels on train and dev, and develops an edit for each that is to be steered."""
    config, actions = inputs.config, inputs.config.readout.actions
    train, dev = baseline.on_train_and_dev(inputs, checkpointed)
    discovered = channels.discover(train, dev, config)
    developed: list[ChannelChoices] = []
    arrays: list[Arrays] = []
    for channel in channels.to_steer(discovered, config):
        # Only the primary channel may go on past a stage; a secondary one that fails is left out.
        go_on = config.go_on_past_gates and not developed
        chosen, its_arrays = develop_channel(channel, train, dev, inputs, checkpointed, go_on)
        developed.append(chosen)
        arrays.append(its_arrays)
        if not developed[0]["steered"]:
            break
    primary = developed[0]
    choices: Choices = {
        **channels.summary(Baseline.joined([train, dev]), discovered, actions),
        "stopped_at": None if primary["steered"] else primary["failed_gates"][0],
        "exploratory": primary["steered"] and bool(primary["failed_gates"]),
        "channels": developed,
    }
    rows = pd.concat([train.table("train", actions), dev.table("dev", actions)])
    return Seal(choices, treatments.numbered(arrays), rows)


def develop_channel(
    channel: Channel,
    train: Baseline,
    dev: Baseline,
    inputs: PaperInputs,
    checkpointed: Checkpointed,
    go_on: bool,
) -> tuple[ChannelChoices, Arrays]:
    """Takes one channel through the stages: support, router and dose.

    Args:
      channel: To repair.
      train: The baseline of the rows to fit on.
      dev: That of the rows to tune on.
      inputs: The run's.
      checkpointed: The model, and where its work is kept.
      go_on: Whether to go on past a stage that fails, where that is possible.

    Returns:
      Its choices, and the arrays to seal, of which there are none unless it is steered.
    """
    chosen, arrays = _through_stages(channel, train, dev, inputs, checkpointed, go_on)
    if not (chosen["steered"] and needs_gradients(inputs.config)):
        return chosen, arrays
    # A gradient reads the channel's two actions and hardly the rows' labels, so a direction from
    # shuffled labels is the real one again. This null therefore repeats every stage.
    went_on, stream = bool(chosen["failed_gates"]), frozen_stream(inputs.config.seed)
    for arm in null_arms(Role.SHUFFLED, inputs.config.arms.shuffled):
        shuffled = train.relabelled(stream), dev.relabelled(stream)
        null, of_null = _through_stages(channel, *shuffled, inputs, checkpointed, went_on)
        chosen.setdefault("refits", {})[arm.name] = {
            "failed_gates": null["failed_gates"],
            "threshold": (null["steered"] and null["router"]["threshold"]) or 0.0,
            "budget": null["budget"] if null["steered"] else None,
        }
        if null["steered"]:
            of_null["directions"] = of_null["directions"][[null["directions"].index(REAL.name)]]
            arrays |= {f"{arm.name}-{name}": x for name, x in of_null.items()}
    return chosen, arrays


def _through_stages(
    channel: Channel,
    train: Baseline,
    dev: Baseline,
    inputs: PaperInputs,
    checkpointed: Checkpointed,
    go_on: bool,
) -> tuple[ChannelChoices, Arrays]:
    chosen: ChannelChoices = {
        **channels.support(channel, train, dev, inputs.config),
        "steered": False,
        "failed_gates": [],
    }

    def stops_at(stage: Stage, passed: bool) -> bool:
        if not passed:
            chosen["failed_gates"].append(stage)
        return not (passed or go_on)

    estimable = arms.can_estimate(channel, train, inputs)
    if stops_at("support", estimable and chosen["supported"]) or not estimable:
        return chosen, {}

    route, chosen["router"] = routing.fit(channel, train, dev, inputs.config.router)
    if stops_at("router", chosen["router"]["threshold"] is not None):
        return chosen, {}

    vectors = arms.estimate_directions(channel, train, inputs, checkpointed)
    fired = route.fires(train) if route.fires(train).any() else train.cell(channel)
    scale = float(np.median(np.linalg.norm(train.injected[fired], axis=-1)))
    real = vectors[REAL.name]
    chosen = {
        **chosen,
        **dose.choose(channel, dev, route.fires(dev), real, scale, inputs, checkpointed),
    }
    if stops_at("dose", chosen["dose_passed"]):
        return chosen, {}

    chosen["steered"], chosen["directions"] = True, list(vectors)
    return chosen, treatments.to_arrays(route.gate, vectors)
