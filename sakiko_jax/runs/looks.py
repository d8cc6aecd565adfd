"""The per-user ledger of which plans have opened which test rows.

It makes a second look evident. It cannot prevent one.
"""

from collections.abc import Sequence

from sakiko_jax.home import home
from sakiko_jax.runs import files


def register(plan_hash: str, row_keys: Sequence[str]) -> int:
    """Notes that this plan opens these rows; returns how many plans have opened any of them."""
    folder = home() / "ledger"
    files.write_json(folder / f"{plan_hash}.json", {"rows": sorted(row_keys)})
    opened = set(row_keys)
    return sum(
        not opened.isdisjoint(files.read_json(path)["rows"]) for path in folder.glob("[!.]*.json")
    )
