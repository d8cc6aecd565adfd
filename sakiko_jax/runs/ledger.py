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
    """The events of one run, in `ledger/000000.json` and so on.

    An entry has its `event`, its `time`, the hash of the `previous` entry, the hashes of the
    `files` that it vouches for, and any details. So a later change to one of those files, or to an
    earlier entry, shows. Nothing is signed: a chain that was rewritten whole does not show.

    Attributes:
      root: The run folder.
    """

    root: Path

    @on_first_host
    def entries(self) -> list[dict[str, Any]]:
        """Every entry, oldest first."""
        return [files.read_json(path, _KIND) for path in self._paths()]

    def find(self, event: str) -> dict[str, Any] | None:
        """The first entry for `event`, such as "sealed"; None if that has not happened."""
        return next((entry for entry in self.entries() if entry["event"] == event), None)

    @on_first_host
    def append(self, event: str, vouches_for: Iterable[Path] = (), **details: Any) -> None:
        """Records an event.

        Args:
          event: What happened.
          vouches_for: Files in the run folder that must never change from here on.
          **details: Other fields of the entry.
        """
        earlier = self._paths()
        entry = {
            "event": event,
            "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            "previous": files.file_digest(earlier[-1]) if earlier else None,
            "files": {self._name_of(path): files.file_digest(path) for path in sorted(vouches_for)},
        }
        files.write_json(self.root / "ledger" / f"{len(earlier):06}.json", entry | details, _KIND)

    @on_first_host
    def problems(self) -> list[str]:
        """A line for each break in the chain, and for each vouched file that is gone or changed.

        Raises:
          NewerFormatError: If a newer release wrote an entry.
        """
        problems: list[str] = []
        actual_previous = None
        for path in self._paths():
            try:
                entry = files.read_json(path, _KIND)
                stated_previous, vouched = entry["previous"], entry["files"]
            except NewerFormatError:
                raise
            except (InputError, KeyError) as error:
                return [*problems, f"ledger/{path.name} is damaged ({error})"]
            if stated_previous != actual_previous:
                problems.append(f"the entry before ledger/{path.name} was changed or removed")
            actual_previous = files.file_digest(path)
            for name, expected in vouched.items():
                if not store.exists(self.root / name):
                    problems.append(f"{name} is missing")
                elif files.file_digest(self.root / name) != expected:
                    problems.append(f"{name} was changed after the run was {entry['event']}")
        return problems

    def _name_of(self, path: Path) -> str:
        """Relative to the run folder, so that the folder can be moved."""
        return "/".join(path.parts[len(self.root.parts) :])

    def _paths(self) -> list[Path]:
        folder = self.root / "ledger"
        return [folder / name for name in store.names(folder) if re.fullmatch(r"\d+\.json", name)]
