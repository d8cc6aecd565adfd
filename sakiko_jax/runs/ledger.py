"""A run's history: one immutable file an entry, each holding the hash of the one before."""

import dataclasses
import datetime
import re
from collections.abc import Iterable
from typing import Any

from etils.epath import Path

from sakiko_jax.errors import InputError
from sakiko_jax.runs import files, store
from sakiko_jax.runs.formats import Kind, NewerFormatError
from sakiko_jax.runs.hosts import on_first_host

_KIND: Kind = "ledger entry"


@dataclasses.dataclass(frozen=True)
class Ledger:
    root: Path  # The run folder.

    @on_first_host
    def entries(self) -> list[dict[str, Any]]:
        return [files.read_json(path, _KIND) for path in self._paths()]

    def find(self, event: str) -> dict[str, Any] | None:
        return next((entry for entry in self.entries() if entry["event"] == event), None)

    @on_first_host
    def append(self, event: str, vouches_for: Iterable[Path] = (), **details: Any) -> None:
        """Records an event, with the hashes of the files that must never change after it."""
        earlier = self._paths()
        entry = {
            "event": event,
            "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            "previous": files.file_digest(earlier[-1]) if earlier else None,
            "files": {
                "/".join(path.parts[len(self.root.parts) :]): files.file_digest(path)
                for path in sorted(vouches_for)
            },
        }
        files.write_json(self.root / "ledger" / f"{len(earlier):06}.json", entry | details, _KIND)

    @on_first_host
    def problems(self) -> list[str]:
        """Every break in the chain, and every vouched file that is gone or changed."""
        found: list[str] = []
        previous = None
        for path in self._paths():
            try:
                entry = files.read_json(path, _KIND)
                linked, vouched = entry["previous"], entry["files"]
            except NewerFormatError:
                raise
            except (InputError, KeyError) as error:
                return [*found, f"ledger/{path.name} is damaged ({error})"]
            if linked != previous:
                found.append(f"the entry before ledger/{path.name} was changed or removed")
            previous = files.file_digest(path)
            for name, expected in vouched.items():
                if not store.exists(self.root / name):
                    found.append(f"{name} is missing")
                elif files.file_digest(self.root / name) != expected:
                    found.append(f"{name} was changed after the run was {entry['event']}")
        return found

    def _paths(self) -> list[Path]:
        folder = self.root / "ledger"
        return [folder / name for name in store.names(folder) if re.fullmatch(r"\d+\.json", name)]
