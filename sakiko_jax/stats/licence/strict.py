"""The strict licence: the paper's, with exact bounds on harm, a least coverage, and groups.

The paper's bootstrap bounds harm at zero whenever nothing broke, however few rows were touched. It
also takes related rows, such as one dialogue's, to be independent.
"""

import dataclasses

from sakiko_jax.stats.licence import paper, statistics
from sakiko_jax.stats.licence.interface import Comparison, Licence


def _corrected(before: statistics.Statistic, criterion: Comparison) -> Comparison:
    """A criterion that measured `before` in results of formats 1 to 3."""
    earlier = dataclasses.replace(criterion, statistic=before)
    return dataclasses.replace(criterion, since_format=4, earlier=earlier)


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
    _corrected(
        statistics.GROUP_GAIN_LOW,
        Comparison(
            name="group_gain_interval",
            statistic=statistics.group_low("target_gain"),
            relation=">",
            threshold="min_gain",
            meaning="Lower bound of target gain, by group",
            failure="With related rows counted together, the gain could be luck",
        ),
    ),
    _corrected(
        statistics.GROUP_HIT_LOW,
        Comparison(
            name="group_hit_interval",
            statistic=statistics.group_low("target_hit"),
            relation=">",
            threshold="min_hit",
            meaning="Lower bound of target hit, by group",
            failure="With related rows counted together, target hit is uncertain",
        ),
    ),
    _corrected(
        statistics.groups_with_a_break("correct"),
        Comparison(
            name="group_collateral_bound",
            statistic=statistics.group_harm_bound("collateral"),
            relation="<=",
            threshold="max_collateral",
            meaning="Bound on harm to correct rows, by group",
            failure="The groups with correct rows do not rule out harm",
        ),
    ),
    _corrected(
        statistics.groups_with_a_break("exposed"),
        Comparison(
            name="group_exposed_bound",
            statistic=statistics.group_harm_bound("collateral_exposed"),
            relation="<=",
            threshold="max_collateral",
            meaning="Bound on harm to exposed rows, by group",
            failure="The groups that were fired on do not rule out harm",
        ),
    ),
)

# A new licence leaves `since_format` out.
LICENCE = Licence(paper.CRITERIA + CRITERIA, since_format=1)
