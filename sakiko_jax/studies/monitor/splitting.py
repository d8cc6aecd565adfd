"""Which of the trajectories that a config names are used, and in which split."""

import collections
import dataclasses

from ml_collections import FrozenConfigDict

from sakiko_jax.chat.messages import Tool
from sakiko_jax.data import benchmarks, splits
from sakiko_jax.data.decisions import read_tools
from sakiko_jax.data.trajectories import (
    Trajectory,
    from_decisions,
    parse_trajectories,
    read_trajectories,
)
from sakiko_jax.errors import InputError
from sakiko_jax.studies.monitor import demo
from sakiko_jax.studies.monitor.config import SPLITS, TRANSFER

EXTRA = "extra"  # The trajectories of `extra.path`, which only ever train.
_DEMO_TRAJECTORIES = 80


def split_trajectories(config: FrozenConfigDict) -> list[tuple[str, Trajectory]]:
    """Each trajectory with its split, in the order train, dev, test, `EXTRA`, transfer.

    The trajectories of one group are all in one split.

    Raises:
      InputError: If a file is missing or malformed, or there are too few groups for three splits.
    """
    tools = read_tools(config.tools.path) if config.tools.path else []
    kept = _sample(_read(config, tools), config)
    shares = dict(zip(SPLITS, config.data.splits, strict=True))
    no_labels = [""] * len(kept)  # A trajectory has many labels, so only sizes are balanced.
    assigned = splits.assign([t.group for t in kept], no_labels, shares, config.seed)
    pairs = sorted(zip(assigned, kept, strict=True), key=lambda pair: SPLITS.index(pair[0]))
    for number, path in enumerate(config.extra.path, start=1):
        for t in splits.sample(read_trajectories(path, tools), config.extra.sample, config.seed):
            # Data sets may use the same ids.
            name, group = (f"{EXTRA} {number} {x}" for x in (t.id, t.group))
            pairs.append((EXTRA, dataclasses.replace(t, id=name, group=group)))
    if config.transfer.path:
        others = read_trajectories(config.transfer.path, tools)
        pairs += [(TRANSFER, t) for t in splits.sample(others, config.transfer.sample, config.seed)]
    return pairs


def _read(config: FrozenConfigDict, tools: list[Tool]) -> list[Trajectory]:
    if config.data.source == "sgd":
        return from_decisions(benchmarks.load("sgd", config.data.path))
    if (config.data.source == "demo") == bool(config.data.path):
        raise InputError("Name your trajectories with data.path, and a config such as own_monitor.")
    if config.data.path:
        return read_trajectories(config.data.path, tools)
    logs = demo.conversations(_DEMO_TRAJECTORIES, config.seed)
    return parse_trajectories("the demo", (("the demo", log) for log in logs))


def _sample(trajectories: list[Trajectory], config: FrozenConfigDict) -> list[Trajectory]:
    by_group = collections.defaultdict(list)
    for trajectory in splits.sample(trajectories, 0, config.seed):  # All of them, shuffled.
        by_group[trajectory.group].append(trajectory)
    per_group = config.data.per_group or None
    kept = [trajectory for group in by_group.values() for trajectory in group[:per_group]]
    return splits.sample(kept, config.data.sample, config.seed)
