"""The dial's records: one for each experiment, harness, setting and query.

The *experiment* is what was measured: the opener under "add", "clamp" or "ablate"; one of
`REPLIES` under the same ops; the `AGENT` loop; or the `UNAIDED` answer. The *harness* names what
the model was offered or told, such as `ALL_TOOLS`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from sakiko_jax.data.queries import Query
from sakiko_jax.studies.grid import REAL_DIRECTION

REPLIES = {"add": "replies", "clamp": "replies, clamp", "ablate": "replies, ablate"}
AGENT, UNAIDED = "agent", "unaided"
ALL_TOOLS = "all tools"
TARGETS = "targets"  # Every tool is on offer here too, but the strengths are the calibrated ones.
TOOL_DIRECTION = -1  # The number of the direction that was fitted on a held-out tool itself.


class Setting(NamedTuple):
    """One position of the dial.

    Attributes:
      direction: `REAL_DIRECTION`, a random direction's number from 1, or `TOOL_DIRECTION`.
      strength: As in `Edit`.
    """

    direction: int
    strength: float


def settings_over(strengths: Sequence[float], random: int) -> list[Setting]:
    """The real direction and so many `random` ones at each strength, after one setting of zero.

    Adding nothing is the same for every direction, so it runs only once.

    >>> [tuple(setting) for setting in settings_over([2.0, 0.0], random=1)]
    [(0, 0.0), (0, 2.0), (1, 2.0)]
    """
    nonzero = sorted(set(strengths) - {0})
    edited = [Setting(direction, x) for x in nonzero for direction in range(1 + random)]
    return [Setting(REAL_DIRECTION, 0.0), *edited]


def table(
    experiment: str,
    harness: str,
    settings: Sequence[Setting],
    queries: Sequence[Query],
    **columns: Any,
) -> pd.DataFrame:
    """Lays measurements out as records.

    Args:
      experiment: What was measured.
      harness: What it was measured in.
      settings: Of the dial.
      queries: That were asked at each setting.
      **columns: Each has a value for every setting and then query, `[settings * queries]`.

    Returns:
      The columns `experiment`, `harness`, `direction`, `strength` and `id`, and then those given.
    """
    keys = [
        (experiment, harness, direction, float(strength), query.id)
        for direction, strength in settings
        for query in queries
    ]
    names = ["experiment", "harness", "direction", "strength", "id"]
    return pd.DataFrame(keys, columns=names).assign(**columns)


def query_table(queries: Sequence[Query]) -> pd.DataFrame:
    """What a run folder keeps of queries: every field but `origin`, which holds a path."""
    return pd.DataFrame(map(vars, queries)).drop(columns="origin").astype({"popularity": float})


def units(queries: pd.DataFrame) -> list[str]:
    """The independent unit of each query in a `query_table`: the least id that has its text."""
    return queries.groupby("text")["id"].transform("min").tolist()


def by_harness(records: pd.DataFrame, experiment: str) -> dict[str, pd.DataFrame]:
    """One experiment's records, with the harnesses in the order in which they ran."""
    return dict(iter(records[records["experiment"] == experiment].groupby("harness", sort=False)))


def of_real_direction(records: pd.DataFrame) -> pd.DataFrame:
    """The records without those of random directions."""
    return records[records["direction"] == REAL_DIRECTION]
