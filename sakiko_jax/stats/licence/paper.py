"""The paper's licence (SAKIKO, arXiv 2609.36138), with one more condition: `net_gain`.

A channel's errors must mostly reach gold, by more than luck or a random direction would give, while
few correct rows break.
"""

from sakiko_jax.stats.licence import statistics
from sakiko_jax.stats.licence.interface import Check, Comparison, Licence

CRITERIA = (
    Comparison(
        name="support",
        statistic=statistics.count("channel_errors"),
        relation=">=",
        threshold="min_errors",
        meaning="Errors in the channel",
        failure="The channel has too few errors to judge",
    ),
    Comparison(
        name="gain",
        statistic=statistics.rate("lead", "channel_errors"),
        relation=">",
        threshold="min_gain",
        meaning="Target gain",
        failure="Too few errors reached the right action, against those that went to another "
        "wrong one",
    ),
    Comparison(
        name="gain_interval",
        statistic=statistics.GAIN_LOW,
        relation=">",
        threshold="min_gain",
        meaning="Lower bound of target gain, by bootstrap of rows",
        failure="The gain could be luck",
    ),
    Comparison(
        name="specificity",
        statistic=statistics.P_AGAINST_RANDOM,
        relation="<=",
        threshold="max_p",
        evaluable=lambda evidence: 1 / (1 + len(evidence.randoms)) <= evidence.rules.max_p,
        meaning="p against random directions",
        failure="Random directions did as well too often",
        missing="there are too few random arms for a p-value to pass",
    ),
    Comparison(
        name="hit",
        statistic=statistics.rate("arrived", "exits"),
        relation=">",
        threshold="min_hit",
        meaning="Target hit",
        failure="Too few of the errors that moved reached the right action",
    ),
    Comparison(
        name="hit_interval",
        statistic=statistics.HIT_LOW,
        relation=">",
        threshold="min_hit",
        meaning="Lower bound of target hit, by bootstrap of rows",
        failure="It is not certain that moved errors mostly reach the right action",
    ),
    Comparison(
        name="collateral",
        statistic=statistics.rate("broken", "correct"),
        relation="<=",
        threshold="max_collateral",
        meaning="Share of correct rows broken",
        failure="Too many correct decisions broke",
    ),
    Comparison(
        name="collateral_interval",
        statistic=statistics.COLLATERAL_HIGH,
        relation="<=",
        threshold="max_collateral",
        meaning="Upper bound of that share, by bootstrap of rows",
        failure="Harm to correct decisions may be over the limit",
    ),
    Comparison(
        name="net_gain",
        statistic=statistics.count("net_gain"),
        relation=">=",
        threshold=0,
        meaning="Rows fixed, less rows broken",
        failure="It broke more rows than it fixed, so accuracy fell",
        since_format=2,
    ),
    Check(
        name="zero_arm",
        passed=lambda evidence: evidence.zero_arm,
        meaning="A zero dose changes nothing",
        failure="A zero dose did not reproduce the baseline",
        missing="there is no zero arm",
    ),
    Check(
        name="integrity",
        passed=lambda evidence: evidence.integrity,
        meaning="The records are whole and consistent",
        failure="The records are incomplete or inconsistent",
    ),
)

LICENCE = Licence(CRITERIA, since_format=1)
