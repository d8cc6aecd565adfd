"""Everything that is chosen before the test: channels, routers, directions and doses.

Nothing here is ever handed a test row.
"""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from ml_collections import FrozenConfigDict

from sakiko_jax import stats
from sakiko_jax.errors import InputError
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.studies.passes import Passes
from sakiko_jax.studies.repair import dose, estimation, router
from sakiko_jax.studies.repair.baseline import Baseline, Sites
from sakiko_jax.studies.repair.examples import Example
from sakiko_jax.studies.repair.terms import Channel, parse_channel


def develop(
    train_rows: list[Example],
    dev_rows: list[Example],
    sites: Sites,
    config: FrozenConfigDict,
    passes: Passes,
    given: Float[np.ndarray, " D"] | None,
) -> tuple[dict[str, Any], Arrays, pd.DataFrame]:
    """What to seal: the choices, their arrays, and the rows that they came from.

    `given` is a direction made elsewhere, to use instead of fitting one.
    """
    actions = config.readout.actions
    both = Baseline.measure("Baseline on train and dev", train_rows + dev_rows, sites, passes)
    if not np.isfinite(both.scores).all():
        raise InputError("The unedited model gives scores that are not finite.")
    train, dev = both.part(slice(len(train_rows))), both.part(slice(len(train_rows), None))
    discovered = _discover(train, dev, config)
    developed: list[dict[str, Any]] = []
    arrays: Arrays = {}
    for channel in _to_steer(discovered, config):
        # Only the primary channel may go on past a gate; a secondary one that fails is left out.
        go_on = config.go_on_past_gates and not developed
        chosen, found = _develop_channel(channel, train, dev, sites, config, passes, given, go_on)
        arrays |= {f"{len(developed)}-{name}": array for name, array in found.items()}
        developed.append(discovered[channel] | chosen)
        if not developed[0]["steered"]:
            break
    primary = developed[0]
    choices = {
        "stopped_at": None if primary["steered"] else primary["failed_gates"][0],
        "exploratory": primary["steered"] and bool(primary["failed_gates"]),
        "discovered": [c for c in discovered.values() if c["train_errors"]],
        "channels": developed,
        "confusion": stats.confusion(both.gold, both.prediction, len(actions)).tolist(),
    }
    return choices, arrays, pd.concat([train.table("train", actions), dev.table("dev", actions)])


def _support(channel: Channel, train: Baseline, dev: Baseline, config: FrozenConfigDict) -> dict:
    counts = {
        "train_errors": int(train.cell(channel).sum()),
        "train_references": int(train.references(channel).sum()),
        "dev_errors": int(dev.cell(channel).sum()),
        "dev_references": int(dev.references(channel).sum()),
    }
    return counts | {"supported": all(n >= config.support[key] for key, n in counts.items())}


def _discover(train: Baseline, dev: Baseline, config: FrozenConfigDict) -> dict[Channel, dict]:
    """Every channel, those with most train errors first."""
    actions = config.readout.actions
    found = {
        (g, s): {"gold": gold, "source": source} | _support((g, s), train, dev, config)
        for g, gold in enumerate(actions)
        for s, source in enumerate(actions)
        if g != s
    }
    return dict(sorted(found.items(), key=lambda item: -item[1]["train_errors"]))


def _to_steer(discovered: dict[Channel, dict], config: FrozenConfigDict) -> list[Channel]:
    """The primary channel, then any secondary ones."""
    supported = [channel for channel, found in discovered.items() if found["supported"]]
    if config.channels.primary:
        primary = parse_channel(config.channels.primary, config.readout.actions)
    else:
        primary = (supported or list(discovered))[0]
    return [primary, *(c for c in supported if c != primary)][: config.channels.steered]


def _develop_channel(
    channel: Channel,
    train: Baseline,
    dev: Baseline,
    sites: Sites,
    config: FrozenConfigDict,
    passes: Passes,
    given: Float[np.ndarray, " D"] | None,
    go_on: bool,
) -> tuple[dict[str, Any], Arrays]:
    failed: list[str] = []
    chosen: dict[str, Any] = {"steered": False, "failed_gates": failed}

    def stops_at(gate: str, passed: bool) -> bool:
        failed.extend([] if passed else [gate])
        return not (passed or go_on)

    estimable = train.cell(channel).any() and (
        given is not None
        or config.direction.estimator == "gradient"
        or estimation.contrast_rows(channel, train, config).any()
    )
    supported = estimable and _support(channel, train, dev, config)["supported"]
    if stops_at("support", bool(supported)) or not estimable:
        return chosen, {}

    gate, chosen["router"] = router.fit(channel, train, dev, config.router)
    if stops_at("router", gate.threshold is not None):
        return chosen, {}

    vectors = estimation.estimate(channel, train, sites, config, passes, given)
    fired = gate.fires(train) if gate.fires(train).any() else train.cell(channel)
    chosen["scale"] = scale = float(np.median(np.linalg.norm(train.injected[fired], axis=-1)))
    chosen |= dose.choose(
        channel, dev, gate.fires(dev), sites.inject, vectors["real"], scale, config, passes
    )
    if stops_at("dose", chosen["dose_passed"]):
        return chosen, {}

    arrays = {
        "directions": np.stack(list(vectors.values())),
        "router_weight": gate.probe.weight,
        "router_bias": gate.probe.bias.reshape(1),
    }
    return chosen | {"steered": True, "directions": list(vectors)}, arrays
