"""The dial's working range, and a strength for each requested call rate."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sakiko_jax.stats.means import Resampler
from sakiko_jax.studies.propensity.inputs import MALFORMED, NO_CALL
from sakiko_jax.studies.propensity.probing import Dial, arms_over

_TRIES, _CLOSE_ENOUGH = 4, 0.02

Curve = dict[float, float]  # A share of the replies, by strength.


def calibrate(dial: Dial) -> dict[str, Any]:
    config, queries = dial.inputs.config, dial.inputs.queries
    dev = dial.replies("dev", queries["dev"], arms_over(config.dial.strengths, 0))
    rates, malformed = (
        found.groupby(dev["strength"]).mean().to_dict()
        for found in (dev["action"] != NO_CALL, dev["action"] == MALFORMED)
    )
    low, high = working_range(malformed, config.generation.max_malformed)
    # Sampling error sets how near a request comes, so every query outside test is used.
    pooled = queries["train"] + queries["dev"]
    draws, measured = Resampler([query.id for query in pooled], config.seed), {}

    def measure(strengths: list[float]) -> Curve:
        replies = dial.replies("train and dev", pooled, [(0, x) for x in strengths])
        for x, actions in replies.groupby("strength")["action"]:
            measured[x] = draws.share(actions != NO_CALL)._asdict() | {"rows": len(pooled)}
        return {x: measured[x]["value"] for x in strengths}

    guide = {x: rate for x, rate in rates.items() if low <= x <= high}
    solved = search(guide, config.dial.targets, measure)
    return {
        "dev_rates": [{"strength": x, "rate": rates[x], "malformed": malformed[x]} for x in rates],
        "working_range": [low, high],
        "targets": [
            {"target": target, "strength": x, "calibrated": measured.get(x)}
            for target, x in zip(config.dial.targets, solved, strict=True)
        ],
    }


def working_range(malformed: Curve, allowance: float) -> tuple[float, float]:
    """The strengths around zero at which few more replies are malformed calls than at zero."""
    broken = [x for x, share in malformed.items() if share > malformed[0] + allowance]
    floor, ceiling = (
        max((x for x in broken if x < 0), default=-np.inf),
        min((x for x in broken if x > 0), default=np.inf),
    )
    inside = [x for x in malformed if floor < x < ceiling]
    return min(inside), max(inside)


def search(
    guide: Curve, targets: Sequence[float], measure: Callable[[list[float]], Curve]
) -> list[float | None]:
    """For each target, the measured strength that came nearest. None if `guide` never reaches it.

    `guide` is a rougher curve than `measure` gives, and only suggests where to look.
    """
    known: Curve = {}
    tried: dict[float, Curve] = {t: {} for t in targets if solve(guide, t) is not None}
    for _ in range(_TRIES):
        guesses = {target: _guess(guide, own, target) for target, own in tried.items()}
        if fresh := sorted(set(guesses.values()) - set(known)):
            known |= measure(fresh)
        for target, x in guesses.items():
            tried[target][x] = known[x]
    return [_nearest(tried[target], target) if target in tried else None for target in targets]


def _guess(guide: Curve, tried: Curve, target: float) -> float:
    """Between tries on either side of the target, or else along the guide, less its error."""
    if (between := solve(tried, target)) is not None:
        return between
    if tried:
        x, grid = _nearest(tried, target), sorted(guide)
        target -= tried[x] - float(np.interp(x, grid, [guide[point] for point in grid]))
    along = solve(guide, target)
    return _nearest(guide, target) if along is None else along


def _nearest(rates: Curve, target: float) -> float:
    return min(rates, key=lambda x: (abs(rates[x] - target), abs(x)))


def solve(rates: Curve, target: float) -> float | None:
    """Where the curve crosses the target, nearest to zero. None if it never does.

    >>> solve({-1: 0.0, 0: 0.5, 1: 1.0, 2: 0.5}, 0.75), solve({0: 0.5, 1: 0.6}, 0.9)
    (0.5, None)
    """
    points = sorted(rates.items())
    found = [x for x, rate in points if abs(rate - target) <= _CLOSE_ENOUGH]
    if not found:
        found = [
            x0 + (x1 - x0) * (target - y0) / (y1 - y0)
            for (x0, y0), (x1, y1) in itertools.pairwise(points)
            if min(y0, y1) < target < max(y0, y1)
        ]
    return min(found, key=abs, default=None)
