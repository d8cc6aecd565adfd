"""The per-user ledger of which plans have opened which test rows.

It makes a second look evident. It cannot prevent one.
"""

from collections.abc import Sequence

from sakiko_jax.home import home
from sakiko_jax.runs import files, store
from sakiko_jax.runs.hosts import on_first_host


@on_first_host
def register(plan_hash: str, row_keys: Sequence[str]) -> int:
    """Notes that this plan opens these rows; returns how many plans have opened any of them."""
    folder, opened = home() / "ledger", set(row_keys)
    files.write_json(folder / f"{plan_hash}.json", {"rows": sorted(row_keys)})
    plans = (files.read_json(folder / name)["rows"] for name in store.names(folder))
    return sum(not opened.isdisjoint(rows) for rows in plans)
