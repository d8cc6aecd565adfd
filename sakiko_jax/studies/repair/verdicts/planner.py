"""How large a test must be."""

import dataclasses
from typing import Any

from sakiko_jax import stats
from sakiko_jax.data.tables import Source
from sakiko_jax.errors import InputError
from sakiko_jax.stats import planning
from sakiko_jax.stats.licence import LICENCES
from sakiko_jax.studies.repair.verdicts.adjudication import adjudicate

# About those of the paper's three sealed tests.
_DEFAULT_SHARES = {"channel_share": 0.2, "correct_share": 0.4}


def plan(
    pilot: Source | None = None, channel: str | None = None, *, power: float = 0.8, **rates: float
) -> dict[str, Any]:
    """Test rows needed for each licence to admit with probability `power`.

    Args:
      pilot: A decision log whose estimates stand for any rate that is not given.
      channel: The pilot's channel, "GOLD:SOURCE"; by default its largest.
      power: The chance of ADMIT to aim for.
      **rates: The fields of `stats.Scenario`: hit, exit, exposure and harm; optionally
        channel_share (0.2) and correct_share (0.4).

    Returns:
      The scenario and, under each licence's name, the rows and what they would hold. The rows are
      None where a million are not enough.

    Raises:
      InputError: If a rate is unknown, missing or not a share, or the pilot cannot be read.
    """
    known, names = _DEFAULT_SHARES, [field.name for field in dataclasses.fields(stats.Scenario)]
    if unknown := sorted(set(rates) - set(names)):
        raise InputError(f"Unknown rate {unknown[0]}: use {', '.join(names)}.")
    if channel and pilot is None:
        raise InputError("A channel is one of a pilot log's, so give that log too.")
    if pilot is not None:
        seen = adjudicate(pilot, channel)
        known = dataclasses.asdict(
            stats.Scenario.observed(stats.Counts(**seen["counts"]), seen["rows"])
        )
    if missing := [name for name in names if name not in known | rates]:
        raise InputError(f"Give a pilot log, or these rates: {', '.join(missing)}.")
    scenario = stats.Scenario(**known | rates)
    return {
        "scenario": dataclasses.asdict(scenario),
        "power": power,
        **{
            name: _size(scenario, stats.rows_needed(scenario, name, target=power))
            for name in LICENCES
        },
        "exits_for_exact_test": planning.exits_for_exact_test(scenario.hit, power),
        "exposed_to_bound_harm": [planning.exposed_to_bound_harm(breaks) for breaks in range(4)],
    }


def _size(scenario: stats.Scenario, rows: int | None) -> dict[str, int | None]:
    shares = {
        "rows": 1.0,
        "channel_errors": scenario.channel_share,
        "exits": scenario.channel_share * scenario.exit,
        "exposed": scenario.correct_share * scenario.exposure,
    }
    return {name: None if rows is None else round(rows * share) for name, share in shares.items()}
