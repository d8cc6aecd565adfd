"""The strict licence: the paper's, with exact bounds on harm, a least coverage, and groups.

The paper's bootstrap bounds harm at zero whenever nothing broke, however few rows were touched. It
also takes related rows, such as one dialogue's, to be independent.
"""

from sakiko_jax.stats.licence import paper, statistics
from sakiko_jax.stats.licence.interface import Comparison, Licence

CRITERIA = (
    Comparison(
        name="collateral_bound",
        statistic=statistics.harm_bound("correct"),
        relation="<=",
        threshold="max_collateral",
        meaning="Exact bound on harm to correct rows",
        failure="The correct rows do not rule out harm",
    ),
    Comparison(
        name="exposed_bound",
        statistic=statistics.harm_bound("exposed"),
        relation="<=",
        threshold="max_collateral",
        meaning="Exact bound on harm to exposed rows",
        failure="The correct rows that were fired on do not rule out harm",
    ),
    Comparison(
        name="coverage",
        statistic=statistics.rate("arrived", "channel_errors"),
        relation=">=",
        threshold="min_coverage",
        meaning="Share of the channel repaired",
        failure="Too little of the channel was repaired",
    ),
    Comparison(
        name="group_gain_interval",
        statistic=statistics.GROUP_GAIN_LOW,
        relation=">",
        threshold="min_gain",
        meaning="Lower bound of target gain, by group",
        failure="With related rows counted together, the gain could be luck",
    ),
    Comparison(
        name="group_hit_interval",
        statistic=statistics.GROUP_HIT_LOW,
        relation=">",
        threshold="min_hit",
        meaning="Lower bound of target hit, by group",
        failure="With related rows counted together, target hit is uncertain",
    ),
    Comparison(
        name="group_collateral_bound",
        statistic=statistics.group_harm_bound("correct"),
        relation="<=",
        threshold="max_collateral",
        meaning="Exact bound on groups with a break",
        failure="The groups with correct rows do not rule out harm",
    ),
    Comparison(
        name="group_exposed_bound",
        statistic=statistics.group_harm_bound("exposed"),
        relation="<=",
        threshold="max_collateral",
        meaning="Exact bound on exposed groups with a break",
        failure="The groups that were fired on do not rule out harm",
    ),
)

# A new licence leaves `since_format` out.
LICENCE = Licence(paper.CRITERIA + CRITERIA, since_format=1)
