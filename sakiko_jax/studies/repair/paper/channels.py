"""Which kinds of error the unedited model makes, and which of them to repair."""

import itertools

import numpy as np
from ml_collections import FrozenConfigDict

from sakiko_jax import stats
from sakiko_jax.errors import InputError
from sakiko_jax.studies.repair import rows
from sakiko_jax.studies.repair.paper.baseline import Baseline
from sakiko_jax.studies.repair.paper.choices import BaselineSummary, Support
from sakiko_jax.studies.repair.verdicts.terms import Channel, parse_channel


def support(channel: Channel, train: Baseline, dev: Baseline, config: FrozenConfigDict) -> Support:
    """Counts a channel's rows.

    Args:
      channel: Any pair of actions.
      train: The baseline of the train rows.
      dev: That of the dev rows.
      config: With the actions' names, and the least counts that will do.
    """
    counts = {
        "train_errors": int(train.cell(channel).sum()),
        "train_references": int(train.references(channel).sum()),
        "dev_errors": int(dev.cell(channel).sum()),
        "dev_references": int(dev.references(channel).sum()),
    }
    return {
        "gold": config.readout.actions[channel[0]],
        "source": config.readout.actions[channel[1]],
        "train_errors": counts["train_errors"],
        "train_references": counts["train_references"],
        "dev_errors": counts["dev_errors"],
        "dev_references": counts["dev_references"],
        "supported": all(count >= config.support[key] for key, count in counts.items()),
    }


def discover(train: Baseline, dev: Baseline, config: FrozenConfigDict) -> dict[Channel, Support]:
    """The `support` of every channel, those with most train errors first.

    Args:
      train: The baseline of the train rows.
      dev: That of the dev rows.
      config: As in `support`.

    Raises:
      InputError: If a score is not finite.
    """
    if not np.isfinite([*train.scores, *dev.scores]).all():
        raise InputError("The unedited model gives scores that are not finite.")
    channels = itertools.permutations(range(len(config.readout.actions)), 2)
    discovered = {channel: support(channel, train, dev, config) for channel in channels}
    return dict(sorted(discovered.items(), key=lambda item: -item[1]["train_errors"]))


def to_steer(discovered: dict[Channel, Support], config: FrozenConfigDict) -> list[Channel]:
    """The config's primary channel or else the commonest supported one, then any secondary ones."""
    supported = [channel for channel, counts in discovered.items() if counts["supported"]]
    if config.channels.primary:
        primary = parse_channel(config.channels.primary, config.readout.actions)
    else:
        primary = (supported or list(discovered))[0]
    secondary = [channel for channel in supported if channel != primary]
    return [primary, *secondary][: config.channels.steered]


def summary(
    baseline: Baseline, discovered: dict[Channel, Support], actions: tuple[str, ...]
) -> BaselineSummary:
    """Describes the unedited model.

    Args:
      baseline: Of all the rows that have been read.
      discovered: From `discover`.
      actions: Their names.
    """
    return {
        **rows.agreement(baseline.examples, [actions[k] for k in baseline.prediction]),
        "discovered": [counts for counts in discovered.values() if counts["train_errors"]],
        "confusion": stats.confusion(baseline.gold, baseline.prediction, len(actions)).tolist(),
    }
