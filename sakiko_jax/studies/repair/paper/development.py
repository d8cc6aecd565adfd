"""Everything that is chosen before the test: channels, routers, directions and doses.

Nothing here ever reads a test row.
"""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from ml_collections import FrozenConfigDict

from sakiko_jax import stats
from sakiko_jax.errors import InputError
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.stats.precision import ratio
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.repair import estimators, gates
from sakiko_jax.studies.repair.baseline import Baseline
from sakiko_jax.studies.repair.inputs import Audit
from sakiko_jax.studies.repair.paper import dose
from sakiko_jax.studies.repair.verdicts.terms import Channel, parse_channel


def develop(
    audit: Audit, checkpointed: Checkpointed
) -> tuple[dict[str, Any], Arrays, pd.DataFrame]:
    """What to seal: the choices, their arrays, and the rows that they came from."""
    config, (train, dev) = audit.config, audit.development_baseline(checkpointed)
    discovered = discover(train, dev, config)
    developed: list[dict[str, Any]] = []
    arrays: Arrays = {}
    for channel in to_steer(discovered, config):
        # Only the primary channel may go on past a gate; a secondary one that fails is left out.
        go_on = config.go_on_past_gates and not developed
        chosen, found = develop_channel(channel, train, dev, audit, checkpointed, go_on)
        arrays |= {f"{len(developed)}-{name}": array for name, array in found.items()}
        developed.append(chosen)
        if not developed[0]["steered"]:
            break
    actions = config.readout.actions
    rows = pd.concat([train.table("train", actions), dev.table("dev", actions)])
    return summary(Baseline.joined([train, dev]), discovered, developed, config), arrays, rows


def summary(
    seen: Baseline, discovered: dict[Channel, dict], developed: list[dict], config: FrozenConfigDict
) -> dict[str, Any]:
    primary = developed[0]
    return baseline_summary(seen, discovered, config) | {
        "stopped_at": None if primary["steered"] else primary["failed_gates"][0],
        "exploratory": primary["steered"] and bool(primary["failed_gates"]),
        "channels": developed,
    }


def baseline_summary(
    seen: Baseline, discovered: dict[Channel, dict], config: FrozenConfigDict
) -> dict[str, Any]:
    actions, logged = config.readout.actions, [example.decision.logged for example in seen.examples]
    same = [actions[k] == taken for k, taken in zip(seen.prediction, logged, strict=True) if taken]
    return {
        "discovered": [c for c in discovered.values() if c["train_errors"]],
        "confusion": stats.confusion(seen.gold, seen.prediction, len(actions)).tolist(),
        "logged_rows": len(same),
        "agreement": ratio(sum(same), len(same)),
    }


def _support(channel: Channel, train: Baseline, dev: Baseline, config: FrozenConfigDict) -> dict:
    counts = {
        "train_errors": int(train.cell(channel).sum()),
        "train_references": int(train.references(channel).sum()),
        "dev_errors": int(dev.cell(channel).sum()),
        "dev_references": int(dev.references(channel).sum()),
    }
    names = {
        "gold": config.readout.actions[channel[0]],
        "source": config.readout.actions[channel[1]],
    }
    return names | counts | {"supported": all(n >= config.support[k] for k, n in counts.items())}


def discover(train: Baseline, dev: Baseline, config: FrozenConfigDict) -> dict[Channel, dict]:
    """Every channel, those with most train errors first."""
    if not np.isfinite([*train.scores, *dev.scores]).all():
        raise InputError("The unedited model gives scores that are not finite.")
    channels = itertools.permutations(range(len(config.readout.actions)), 2)
    found = {channel: _support(channel, train, dev, config) for channel in channels}
    return dict(sorted(found.items(), key=lambda item: -item[1]["train_errors"]))


def to_steer(discovered: dict[Channel, dict], config: FrozenConfigDict) -> list[Channel]:
    """The primary channel, then any secondary ones."""
    supported = [channel for channel, found in discovered.items() if found["supported"]]
    if config.channels.primary:
        primary = parse_channel(config.channels.primary, config.readout.actions)
    else:
        primary = (supported or list(discovered))[0]
    return [primary, *(c for c in supported if c != primary)][: config.channels.steered]


def develop_channel(
    channel: Channel,
    train: Baseline,
    dev: Baseline,
    audit: Audit,
    checkpointed: Checkpointed,
    go_on: bool,
) -> tuple[dict[str, Any], Arrays]:
    config, sites, given = audit.config, audit.sites, audit.given
    failed: list[str] = []
    chosen: dict[str, Any] = _support(channel, train, dev, config) | {
        "steered": False,
        "failed_gates": failed,
    }

    def stops_at(gate: str, passed: bool) -> bool:
        failed.extend([] if passed else [gate])
        return not (passed or go_on)

    estimable = train.cell(channel).any() and (
        given is not None
        or config.direction.estimator == "gradient"
        or estimators.contrast_rows(channel, train, config).any()
    )
    if stops_at("support", bool(estimable and chosen["supported"])) or not estimable:
        return chosen, {}

    gate, chosen["router"] = gates.fit(channel, train, dev, config.router)
    if stops_at("router", gate.threshold is not None):
        return chosen, {}

    vectors = estimators.estimate(channel, train, sites, config, checkpointed, given)
    fired = gate.fires(train) if gate.fires(train).any() else train.cell(channel)
    chosen["scale"] = scale = float(np.median(np.linalg.norm(train.injected[fired], axis=-1)))
    chosen |= dose.choose(
        channel, dev, gate.fires(dev), sites.inject, vectors["real"], scale, config, checkpointed
    )
    if stops_at("dose", chosen["dose_passed"]):
        return chosen, {}

    arrays = {
        "directions": np.stack(list(vectors.values())),
        "router_weight": gate.probe.weight,
        "router_bias": gate.probe.bias.reshape(1),
    }
    return chosen | {"steered": True, "directions": list(vectors)}, arrays
