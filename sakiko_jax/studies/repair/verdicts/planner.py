"""How many rows a test needs under each licence, from assumed rates or from a pilot log."""

import dataclasses
from typing import cast

from sakiko_jax import stats
from sakiko_jax.data.tables import Source
from sakiko_jax.errors import InputError
from sakiko_jax.stats import planning
from sakiko_jax.stats.licence import LICENCES
from sakiko_jax.studies.repair.verdicts.adjudication import adjudicate
from sakiko_jax.studies.repair.verdicts.result import SamplePlan, SampleSize

# About those of the paper's three sealed tests.
_DEFAULT_SHARES = {"channel_share": 0.2, "correct_share": 0.4}


def plan(
    pilot: Source | None = None, channel: str | None = None, *, power: float = 0.8, **rates: float
) -> SamplePlan:
    """Finds the test rows at which each licence would admit an intervention with chance `power`.

    It simulates tests of independent rows, as `stats.power` describes.

    Args:
      pilot: A decision log whose estimates stand for any rate that is not given.
      channel: The pilot's channel, "GOLD:SOURCE"; by default its largest.
      power: The chance of ADMIT to aim for.
      **rates: The true rates, which are the fields of `stats.Scenario`. `hit` is the share of
        moved errors that reach gold, `exit` of the channel's errors that move, `exposure` of
        correct rows that are fired on, and `harm` of those that break. `channel_share` (0.2) and
        `correct_share` (0.4) are shares of all rows.

    Returns:
      The scenario and, under each licence's name, the rows and what they would hold. The rows are
      None where a million are not enough.

    Raises:
      InputError: If a rate is unknown, missing or not a share, or the pilot cannot be read.

    >>> sizes = plan(hit=0.7, exit=0.6, exposure=0.3, harm=0.01)
    >>> round(sizes["paper"]["rows"], -2), sizes["exits_for_exact_test"]
    (400, 37)
    """
    scenario = _scenario(pilot, channel, rates)
    sizes = {
        name: _size(scenario, stats.rows_needed(scenario, name, target=power)) for name in LICENCES
    }
    sample_plan = {
        "scenario": dataclasses.asdict(scenario),
        "power": power,
        **sizes,
        "exits_for_exact_test": planning.exits_for_exact_test(scenario.hit, power),
        "exposed_to_bound_harm": [planning.exposed_to_bound_harm(breaks) for breaks in range(4)],
    }
    return cast(SamplePlan, sample_plan)


def _scenario(pilot: Source | None, channel: str | None, rates: dict[str, float]) -> stats.Scenario:
    names = [field.name for field in dataclasses.fields(stats.Scenario)]
    if unknown := sorted(set(rates) - set(names)):
        raise InputError(f"Unknown rate {unknown[0]}: use {', '.join(names)}.")
    if channel and pilot is None:
        raise InputError("A channel is one of a pilot log's, so give that log too.")
    defaults = _DEFAULT_SHARES
    if pilot is not None:
        result = adjudicate(pilot, channel)
        observed = stats.Scenario.observed(stats.Counts(**result["counts"]), result["rows"])
        defaults = dataclasses.asdict(observed)
    if missing := [name for name in names if name not in defaults | rates]:
        raise InputError(f"Give a pilot log, or these rates: {', '.join(missing)}.")
    return stats.Scenario(**defaults | rates)


def _size(scenario: stats.Scenario, rows: int | None) -> SampleSize:
    def expected(share: float) -> int | None:
        return None if rows is None else round(rows * share)

    return {
        "rows": rows,
        "channel_errors": expected(scenario.channel_share),
        "exits": expected(scenario.channel_share * scenario.exit),
        "exposed": expected(scenario.correct_share * scenario.exposure),
    }
