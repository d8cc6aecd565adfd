"""A record, across all of a user's runs, of which plans have tested or fitted on which rows.

Test rows that are used again, or that were fitted on, are a weaker test. This makes that evident,
and cannot prevent it. The record is in `SAKIKO_LEDGER`, or else in the user's `home()`.
"""

import os
from collections.abc import Sequence

from etils.epath import Path

from sakiko_jax.home import home
from sakiko_jax.runs import files, store
from sakiko_jax.runs.hosts import on_first_host


@on_first_host
def register(plan_hash: str, row_keys: Sequence[str], role: str = "tested") -> None:
    """Records the rows that a plan uses. A second call for the same plan and role replaces them.

    Args:
      plan_hash: Of the frozen plan.
      row_keys: A hash of each row.
      role: "tested" or "fitted".
    """
    files.write_json(_folder(role) / f"{plan_hash}.json", {"rows": sorted(row_keys)}, "row uses")


@on_first_host
def others(plan_hash: str, row_keys: Sequence[str]) -> tuple[int, int]:
    """Counts the uses of some rows by other plans.

    Args:
      plan_hash: Of the plan whose own uses do not count.
      row_keys: A hash of each row.

    Returns:
      How many other plans tested any of the rows, and how many of the rows any was fitted on.
    """
    rows = set(row_keys)

    def overlaps(role: str) -> list[set[str]]:
        folder = _folder(role)
        names = set(store.names(folder)) - {f"{plan_hash}.json"}
        uses = (files.read_json(folder / name, "row uses") for name in names)
        return [rows.intersection(use["rows"]) for use in uses]

    testing_plans = sum(1 for overlap in overlaps("tested") if overlap)
    fitted_rows = set().union(*overlaps("fitted"))
    return testing_plans, len(fitted_rows)


def _folder(role: str) -> Path:
    return store.locate(os.environ.get("SAKIKO_LEDGER") or home() / "ledger") / role
