"""What dev rows decide for any entrant: which remedies stay, and the chain of settings."""

import itertools
from collections.abc import Sequence
from typing import Any

from ml_collections import FrozenConfigDict

from sakiko_jax import stats
from sakiko_jax.stats import certified
from sakiko_jax.studies.repair.agent import records
from sakiko_jax.studies.repair.agent.answers import Answers
from sakiko_jax.studies.repair.agent.choices import Tuned
from sakiko_jax.studies.repair.agent.entrants import Entrant, Gated, Setting
from sakiko_jax.studies.repair.verdicts.result import counts_fields
from sakiko_jax.studies.repair.verdicts.terms import rules_of


def doses(config: FrozenConfigDict) -> list[float]:
    """The edit's, the smallest first."""
    return sorted({*config.dose.grid})


def grid(values: Sequence[Any], config: FrozenConfigDict) -> list[Setting]:
    """Each of a `config`'s thresholds, with each of these `values`."""
    thresholds = sorted({*config.router.thresholds})
    return [Setting(*pair) for pair in itertools.product(thresholds, values)]


def budget(config: FrozenConfigDict) -> int:
    """How many settings the edit tries on dev. No rival may try more."""
    return len(grid(doses(config), config))


def best_alone(fix: Gated, action: str, dev: Answers, config: FrozenConfigDict) -> stats.Counts:
    """One remedy's counts with no other beside it, where fixes most outweigh breaks.

    Args:
      fix: That has the remedy, and the settings to try.
      action: The remedy's.
      dev: Written with the fix's variants.
      config: The run's.
    """
    outcomes = [fix.only([action]).outcome(dev, setting) for setting in fix.settings]
    totals = [records.total(records.count_outcome(dev, outcome)) for outcome in outcomes]
    return max(totals, key=lambda counts: counts.fixed - config.licence.worth * counts.broken)


def is_worthwhile(counts: stats.Counts, config: FrozenConfigDict) -> bool:
    """Whether the `counts` have more than the `config`'s `licence.worth` fixes for each break."""
    return counts.fixed > config.licence.worth * counts.broken


def tune(entrant: Entrant, dev: Answers, config: FrozenConfigDict) -> Tuned:
    """Tries each setting on dev, and puts those that are worth testing in order.

    Args:
      entrant: With all the settings that it may try.
      dev: Written with its variants.
      config: The run's.
    """
    groups = [records.count_outcome(dev, entrant.outcome(dev, s)) for s in entrant.settings]
    return {
        "settings": [
            {"threshold": s.threshold, "value": s.value, "counts": counts_fields(records.total(g))}
            for s, g in zip(entrant.settings, groups, strict=True)
        ],
        "chain": certified.seal_chain(groups, rules_of(config)),
        "remedies": [r.action for r in entrant.remedies] if isinstance(entrant, Gated) else [],
        "tokens": [],
    }


def chain_of(tuned: Tuned) -> list[Setting]:
    """The sealed settings, in the order in which they are tested."""
    tried = [tuned["settings"][index] for index in tuned["chain"]]
    return [Setting(setting["threshold"], setting["value"]) for setting in tried]
