"""The per-user ledger of which plans have tested, or fitted on, which rows.

It makes a second look evident. It cannot prevent one.
"""

import os
from collections.abc import Sequence

from etils.epath import Path

from sakiko_jax.home import home
from sakiko_jax.runs import files, store
from sakiko_jax.runs.hosts import on_first_host


@on_first_host
def register(plan_hash: str, row_keys: Sequence[str], role: str = "tested") -> None:
    files.write_json(_folder(role) / f"{plan_hash}.json", {"rows": sorted(row_keys)})


@on_first_host
def others(plan_hash: str, row_keys: Sequence[str]) -> tuple[int, int]:
    """How many other plans tested any of these rows, and how many of the rows others fitted on."""

    def shared(role: str) -> list[set[str]]:
        names = set(store.names(_folder(role))) - {f"{plan_hash}.json"}
        return [
            set(row_keys).intersection(files.read_json(_folder(role) / n)["rows"]) for n in names
        ]

    return sum(map(bool, shared("tested"))), len(set().union(*shared("fitted")))


def _folder(role: str) -> Path:
    return store.locate(os.environ.get("SAKIKO_LEDGER") or home() / "ledger") / role
