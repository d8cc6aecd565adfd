"""The step that finds the dial's working range, and a strength for each requested call rate."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from sakiko_jax.stats.means import Resampler
from sakiko_jax.studies.grid import REAL_DIRECTION
from sakiko_jax.studies.propensity.choices import CalibratedRate, Calibration, Target
from sakiko_jax.studies.propensity.dial import Dial
from sakiko_jax.studies.propensity.grading import MALFORMED, NO_CALL
from sakiko_jax.studies.propensity.records import Setting, query_table, settings_over, units

_TRIES = 4  # For each target.
_CLOSE_ENOUGH = 0.02

Curve = dict[float, float]
"""A share of the replies, by strength."""


def calibrate(dial: Dial) -> Calibration:
    """Measures call rates on dev, and then searches the working range for each target."""
    config, queries = dial.inputs.config, dial.inputs.queries
    dev = dial.measure_replies("dev", queries["dev"], settings_over(config.dial.strengths, 0))
    rates: Curve = (dev["action"] != NO_CALL).groupby(dev["strength"]).mean().to_dict()
    malformed: Curve = (dev["action"] == MALFORMED).groupby(dev["strength"]).mean().to_dict()
    low, high = working_range(malformed, config.generation.max_malformed)
    guide = {strength: rate for strength, rate in rates.items() if low <= strength <= high}
    return {
        "dev_rates": [{"strength": x, "rate": rates[x], "malformed": malformed[x]} for x in rates],
        "working_range": [low, high],
        "targets": _solve_targets(dial, guide),
    }


def _solve_targets(dial: Dial, guide: Curve) -> list[Target]:
    config = dial.inputs.config
    # Sampling error sets how near a request comes, so every query outside test is used.
    queries = dial.inputs.queries["train"] + dial.inputs.queries["dev"]
    resampler = Resampler(units(query_table(queries)), config.seed)
    measured: dict[float, CalibratedRate] = {}

    def measure(strengths: list[float]) -> Curve:
        settings = [Setting(REAL_DIRECTION, strength) for strength in strengths]
        replies, rates = dial.measure_replies("train and dev", queries, settings), {}
        for strength, actions in replies.groupby("strength")["action"]:
            called = actions != NO_CALL
            rates[strength] = float(called.mean())
            measured[strength] = {**resampler.share(called).to_json(), "rows": len(queries)}
        return rates

    strengths = search(guide, config.dial.targets, measure)
    return [
        {"target": target, "strength": x, "calibrated": None if x is None else measured[x]}
        for target, x in zip(config.dial.targets, strengths, strict=True)
    ]


def working_range(malformed: Curve, allowance: float) -> tuple[float, float]:
    """The strengths around zero at which few more replies are malformed calls than at zero.

    Args:
      malformed: The share of replies that are, at zero and at other strengths.
      allowance: How far that share may exceed the one at zero.

    Returns:
      The lowest and highest strengths that are reached from zero without passing a broken one.

    >>> working_range({-1: 0.0, 0: 0.0, 1: 0.05, 2: 0.4, 3: 0.0}, allowance=0.1)
    (-1, 1)
    """
    broken = [x for x, share in malformed.items() if share > malformed[0] + allowance]
    floor = max((x for x in broken if x < 0), default=-np.inf)
    ceiling = min((x for x in broken if x > 0), default=np.inf)
    inside = [x for x in malformed if floor < x < ceiling]
    return min(inside), max(inside)


def search(
    guide: Curve, targets: Sequence[float], measure: Callable[[list[float]], Curve]
) -> list[float | None]:
    """Finds a strength for each target rate, with at most four measurements for each.

    Args:
      guide: A rougher curve than `measure` gives, which only suggests where to look. The search
        stays within its strengths.
      targets: The rates wanted.
      measure: Gives the rates at some strengths. It is never asked for one twice.

    Returns:
      For each target, the strength that came nearest of those tried for it; or None if `guide`
      never reaches it.

    >>> search({0: 0.0, 2: 1.0}, [0.5], lambda xs: {x: x / 2 + 0.25 for x in xs})
    [0.5]
    """
    measured: Curve = {}
    tries: dict[float, Curve] = {t: {} for t in targets if solve(guide, t) is not None}
    for _ in range(_TRIES):
        guesses = {target: _guess(guide, tried, target) for target, tried in tries.items()}
        if unmeasured := sorted(set(guesses.values()) - set(measured)):
            measured |= measure(unmeasured)
        for target, strength in guesses.items():
            tries[target][strength] = measured[strength]
    return [_nearest(tries[target], target) if target in tries else None for target in targets]


def _guess(guide: Curve, tried: Curve, target: float) -> float:
    """Between tries on either side of the target, or else along the guide, less its error."""
    if (between := solve(tried, target)) is not None:
        return between
    if tried:
        nearest, strengths = _nearest(tried, target), sorted(guide)
        predicted = float(np.interp(nearest, strengths, [guide[x] for x in strengths]))
        target -= tried[nearest] - predicted
    along = solve(guide, target)
    return _nearest(guide, target) if along is None else along


def _nearest(rates: Curve, target: float) -> float:
    """The strength whose rate is nearest to the target; of equals, the gentlest."""
    return min(rates, key=lambda x: (abs(rates[x] - target), abs(x)))


def solve(rates: Curve, target: float) -> float | None:
    """The strength nearest to zero at which a curve meets a target. None if it never does.

    A point within 0.02 of the target meets it. Failing any, the curve is interpolated linearly.

    >>> solve({-1: 0.0, 0: 0.5, 1: 1.0, 2: 0.5}, 0.75), solve({0: 0.5, 1: 0.6}, 0.9)
    (0.5, None)
    """
    points = sorted(rates.items())
    solutions = [x for x, rate in points if abs(rate - target) <= _CLOSE_ENOUGH]
    if not solutions:
        solutions = [
            x0 + (x1 - x0) * (target - y0) / (y1 - y0)
            for (x0, y0), (x1, y1) in itertools.pairwise(points)
            if min(y0, y1) < target < max(y0, y1)
        ]
    return min(solutions, key=abs, default=None)
