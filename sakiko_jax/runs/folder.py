"""A run folder and the order of its events: frozen, sealed, opened, finished."""

import contextlib
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import pandas as pd

from sakiko_jax import __version__
from sakiko_jax.errors import InputError
from sakiko_jax.runs import checkpoints, files, looks
from sakiko_jax.runs.ledger import Ledger

_SHARD_ROWS = 500_000
_OURS = (
    "checkpoints direction.safetensors ledger records report.html result.json rows seal.json sealed"
)


class RunFolder:
    def __init__(self, root: str | os.PathLike) -> None:
        if "://" in str(root):
            raise InputError(f"{root} is a URL. A run folder must be on a mounted file system.")
        self.root = Path(root).expanduser()
        self.ledger = Ledger(self.root)
        self.checkpoints = self.root / "checkpoints"
        self.result_path = self.root / "result.json"
        self.report_path = self.root / "report.html"
        self._plan_path = self.root / "plan.json"

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Holds the folder for one writer. The system frees the lock if that writer dies."""
        lock = filelock.FileLock(self.root / ".lock", blocking=False)
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout as error:
            raise InputError(f"Another process is writing to {self.root}.") from error
        except OSError as error:
            raise InputError(f"{self.root} cannot be used as a run folder: {error}") from error
        try:
            yield
        finally:
            lock.release()

    def freeze(self, plan: dict[str, Any]) -> str:
        """Fixes the plan, or checks that it is the one already fixed. Returns its hash."""
        if not self._plan_path.exists():
            if taken := [name for name in _OURS.split() if (self.root / name).exists()]:
                raise InputError(f"{self.root} has {taken[0]} but no plan.json. Use a new folder.")
            files.write_json(self._plan_path, plan)
        if changed := differences(self.plan(), plan):
            raise InputError(
                f"{self.root} is frozen to a different plan. Use a new folder, or restore: "
                + "; ".join(changed[:12])
            )
        if problems := self.ledger.problems():
            raise InputError(f"{self.root} cannot be continued: {'; '.join(problems)}.")
        if not self.ledger.find("frozen"):
            self.ledger.append("frozen", [self._plan_path], version=__version__)
        return self.plan_hash()

    def plan(self) -> dict[str, Any]:
        self.require_plan()
        return files.read_json(self._plan_path)

    def require_plan(self) -> None:
        if not self._plan_path.exists():
            raise InputError(f"{self.root} is not a run folder: it has no plan.json.")

    def plan_hash(self) -> str:
        return files.digest(self.plan())

    def seal(
        self,
        choices: dict[str, Any],
        arrays: checkpoints.Arrays | None = None,
        rows: pd.DataFrame | None = None,
    ) -> None:
        """Hashes what development chose, and the rows it saw. Nothing is fitted again."""
        paths = [self.root / "seal.json"]
        files.write_json(paths[0], choices)
        if rows is not None:
            paths.append(self.root / "rows" / "development.parquet")
            files.write_table(paths[1], rows)
        if arrays:
            checkpoints.save(self.root / "sealed", arrays)
            paths += [path for path in (self.root / "sealed").rglob("*") if path.is_file()]
        self.ledger.append("sealed", paths)

    def sealed_choices(self) -> dict[str, Any]:
        return files.read_json(self.root / "seal.json")

    def sealed_arrays(self) -> checkpoints.Arrays:
        return checkpoints.restore(self.root / "sealed")

    def open_test(self, row_keys: Sequence[str]) -> None:
        if not self.ledger.find("opened"):
            for outdated in (self.result_path, self.report_path):  # They say the test is sealed.
                outdated.unlink(missing_ok=True)
            self.ledger.append("opened", looks=looks.register(self.plan_hash(), row_keys))

    def looks(self) -> int:
        """How many of the user's plans had opened these test rows, this one included."""
        return (self.ledger.find("opened") or {}).get("looks", 0)

    def finish(self, records: pd.DataFrame | None = None, rows: pd.DataFrame | None = None) -> None:
        """Stores the records, and the rows that they speak of. Checkpoints then have no use."""
        tables = {} if rows is None else {self.root / "rows" / "test.parquet": rows}
        if records is not None:
            for shard, start in enumerate(range(0, len(records), _SHARD_ROWS)):
                path = self.root / "records" / f"{shard:05}.parquet"
                tables[path] = records.iloc[start : start + _SHARD_ROWS]
        for path, table in tables.items():
            files.write_table(path, table)
        self.ledger.append("finished", tables)
        shutil.rmtree(self.checkpoints, ignore_errors=True)

    def records(self) -> pd.DataFrame | None:
        """None until the run has finished, and for a run that never opened its test."""
        shards = self._tables("records/")
        return pd.concat(shards, ignore_index=True) if shards else None

    def rows(self) -> pd.DataFrame:
        """The text and metadata of every row that has been opened."""
        return pd.concat(self._tables("rows/"), ignore_index=True)

    def problems(self) -> list[str]:
        """What no longer matches the ledger."""
        if found := self.ledger.problems():
            return found
        if not self.ledger.find("frozen"):
            return ["the ledger is missing"]
        shards = {f"records/{path.name}" for path in self.root.glob("records/[!.]*")}
        return [f"{name} is not in the ledger" for name in sorted(shards - {*self._vouched()})]

    def _vouched(self) -> list[str]:
        return [name for entry in self.ledger.entries() for name in entry["files"]]

    def _tables(self, prefix: str) -> list[pd.DataFrame]:
        return [files.read_table(self.root / n) for n in self._vouched() if n.startswith(prefix)]


def differences(old: Any, new: Any, key: str = "", tolerance: float = 0.0) -> list[str]:
    """The keys at which two JSON values differ, with both values where they are short."""
    if isinstance(old, dict) and isinstance(new, dict):
        pairs = [(name, old.get(name), new.get(name)) for name in sorted({*old, *new})]
    elif isinstance(old, list) and isinstance(new, list | tuple) and len(old) == len(new):
        within = (differences(a, b, key, tolerance) for a, b in zip(old, new, strict=True))
        return [_difference(key, old, list(new))] if any(within) else []
    elif isinstance(old, float) and isinstance(new, float):
        return [_difference(key, old, new)] if abs(old - new) > tolerance else []
    else:
        return [] if old == new else [_difference(key, old, new)]
    prefix = f"{key}." if key else ""
    return [line for name, a, b in pairs for line in differences(a, b, prefix + name, tolerance)]


def _difference(key: str, old: Any, new: Any) -> str:
    values = f" (was {old!r}, now {new!r})"
    return key + values if len(values) < 100 else key
