"""A run's history: one immutable file an entry, each holding the hash of the one before."""

import dataclasses
import datetime
import hashlib
import re
from collections.abc import Iterable, Mapping
from typing import Any

from etils.epath import Path

from sakiko_jax.errors import InputError
from sakiko_jax.runs import files, formats, store
from sakiko_jax.runs.formats import Kind, NewerFormatError
from sakiko_jax.runs.hosts import on_first_host

_KIND: Kind = "ledger entry"
_FIELDS = {"event", "previous", "files"}
_HEAD = "ledger/head.json"
_FIRST_FORMAT_WITH_HEAD = 2


@dataclasses.dataclass(frozen=True)
class Ledger:
    """The events of one run, in `ledger/000000.json` and so on.

    An entry has its `event`, its `time`, the hash of the `previous` entry, the hashes and `sizes`
    of the `files` that it vouches for, and any details. So a later change to one of those files, or
    to an earlier entry, shows. Nothing is signed: a chain that was rewritten whole does not show.

    The *head*, `ledger/head.json`, is the one file that is rewritten. It has the hashes of the
    entries, so that the last cannot be changed or dropped either, and those of the *outputs*: the
    result, the report and what else follows from the records, which a run may write again.

    Attributes:
      root: The run folder.
    """

    root: Path

    @on_first_host
    def entries(self) -> list[dict[str, Any]]:
        """Every entry, oldest first. Raises InputError for one that cannot be read."""
        return [_read(path)[1] for path in self._paths()]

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
        earlier, outputs, hashes, sizes = self._paths(), self.outputs(), {}, {}
        for path in sorted(vouches_for):
            content, name = store.read(path), self._name_of(path)
            hashes[name], sizes[name] = hashlib.sha256(content).hexdigest(), len(content)
        entry = {
            "event": event,
            "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            "previous": files.file_digest(earlier[-1]) if earlier else None,
            "files": hashes,
            "sizes": sizes,
        }
        # Before the entry, so that no crash looks like a head that was removed.
        if not store.exists(self.root / _HEAD):
            self.note_outputs(outputs)
        files.write_json(self.root / "ledger" / f"{len(earlier):06}.json", entry | details, _KIND)
        self.note_outputs(outputs)

    def outputs(self) -> dict[str, str]:
        """The hash of each output, by its name in the run folder. Earlier releases noted none."""
        return self._head()["outputs"]

    @on_first_host
    def note_outputs(self, outputs: Mapping[str, str]) -> None:
        """Writes the head, with these hashes in place of those that `outputs` gave."""
        entries = {path.name: files.file_digest(path) for path in self._paths()}
        files.write_json(self.root / _HEAD, {"entries": entries, "outputs": dict(outputs)})

    @on_first_host
    def problems(self) -> list[str]:
        """A line for each break in the chain, and for each vouched file that is gone or changed.

        Raises:
          NewerFormatError: If a newer release wrote an entry or the head.
        """
        try:
            noted = self._head()["entries"]  # After a crash, it may lack the last entry.
        except NewerFormatError:
            raise
        except InputError as error:
            return [f"{_HEAD} is damaged ({error})"]
        actual = {path.name: files.file_digest(path) for path in self._paths()}
        altered = [name for name in actual if noted.get(name, actual[name]) != actual[name]]
        problems = [f"ledger/{name} does not match {_HEAD}" for name in altered] + [
            f"ledger/{name} is missing, so its event is not in the ledger"
            for name in noted
            if name not in actual
        ]
        actual_previous, needs_head = None, False
        for name, its_hash in actual.items():
            try:
                version, entry = _read(self.root / "ledger" / name)
            except InputError as error:
                if isinstance(error, NewerFormatError) and name not in altered:
                    raise
                return [*problems, f"ledger/{name} is damaged"]
            if entry["previous"] != actual_previous:
                problems.append(f"the entry before ledger/{name} was changed or removed")
            actual_previous = its_hash
            needs_head |= version >= _FIRST_FORMAT_WITH_HEAD
            if name not in altered:  # Or whole files would be blamed for its damage.
                problems += self._changed_since(entry)
        if needs_head and not store.exists(self.root / _HEAD):
            problems.append(f"{_HEAD} is missing")
        return problems

    def _changed_since(self, entry: dict[str, Any]) -> list[str]:
        problems = []
        for name, expected in entry["files"].items():
            if not store.exists(self.root / name):
                problems.append(f"{name} is missing")
            elif files.file_digest(self.root / name) != expected:
                size, whole = len(store.read(self.root / name)), entry["sizes"].get(name, 0)
                shorter = f", and has only {size:,} of its {whole:,} bytes" * (size < whole)
                problems.append(f"{name} was changed after the run was {entry['event']}{shorter}")
        return problems

    def _head(self) -> dict[str, Any]:
        if not store.exists(path := self.root / _HEAD):
            return {"entries": {}, "outputs": {}}
        if not {"entries", "outputs"} <= (head := files.read_json(path)).keys():
            raise InputError(f"{path} is not the head of a ledger.")
        return head

    def _name_of(self, path: Path) -> str:
        """Relative to the run folder, so that the folder can be moved."""
        return "/".join(path.parts[len(self.root.parts) :])

    def _paths(self) -> list[Path]:
        folder = self.root / "ledger"
        return [folder / name for name in store.names(folder) if re.fullmatch(r"\d+\.json", name)]


def _read(path: Path) -> tuple[int, dict[str, Any]]:
    """An entry's format number, and its content in the current format."""
    version, entry = files.read_json_as_stored(path, _KIND)
    if lacking := _FIELDS - set(entry):
        raise InputError(f"{path} is damaged: it has no {min(lacking)}. Restore the original.")
    return version, formats.upgrade(_KIND, version, entry)
