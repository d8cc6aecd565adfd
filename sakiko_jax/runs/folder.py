"""A run folder and the order of its events: frozen, sealed, opened, finished."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pandas as pd
from etils.epath import Path

from sakiko_jax import __version__
from sakiko_jax.errors import InputError
from sakiko_jax.runs import checkpoints, files, formats, plans, row_uses, store
from sakiko_jax.runs.first_configs import FIRST_CONFIGS
from sakiko_jax.runs.ledger import Ledger
from sakiko_jax.runs.lock import Lock

_SHARD_ROWS = 500_000
_OURS = (
    "checkpoints development direction.safetensors ledger monitor.safetensors records report.html "
    "result.json rows seal.json sealed"
)


class RunFolder:
    def __init__(self, root: store.Location) -> None:
        self.root = store.locate(root)
        self.ledger = Ledger(self.root)
        self.checkpoints = self.root / "checkpoints"
        self.development = self.root / "development"  # Shards too many to hold until the seal.
        self.result_path = self.root / "result.json"
        self.report_path = self.root / "report.html"
        self.preflight_path = self.root / "preflight.json"
        self._plan_path = self.root / "plan.json"
        self._lock = Lock(self.root)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Holds the folder for one writer, if nothing in it is someone else's."""
        self._lock.acquire()
        try:
            present = store.names(self.root)
            ours = {"checkpoints"} if self.preflight_path.name in present else set()
            taken = [name for name in present if name in {*_OURS.split()} - ours]
            if taken and self._plan_path.name not in present:
                raise InputError(f"{self.root} has {taken[0]} but no plan.json. Use a new folder.")
            yield
        finally:
            self._lock.release()

    def note(self, event: str, vouches_for: Iterable[Path] = (), **details: Any) -> None:
        self._lock.check()
        self.ledger.append(event, vouches_for, **details)

    def freeze(self, plan: dict[str, Any], bundled: dict[str, Any] | None = None) -> str:
        """Fixes the plan, or checks that it is the one already fixed. Returns its hash.

        Args:
          plan: The study's settings, and its model and rows by content.
          bundled: `{name: values}` of the bundled config that the settings began from, if any.
        """
        if not store.exists(self._plan_path):
            files.write_json(self._plan_path, plan)
        asked = json.loads(files.canonical(plan))  # As it would be stored.
        if changed := differences(plans.with_defaults(self.plan()), plans.with_defaults(asked)):
            raise InputError(
                f"{self.root} is frozen to a different plan. Use a new folder, or restore: "
                + "; ".join(changed[:12])
            )
        if problems := self.ledger.problems():
            raise InputError(f"{self.root} cannot be continued: {'; '.join(problems)}.")
        if not self.ledger.find("frozen"):
            self.note("frozen", [self._plan_path], version=__version__, bundled=bundled or {})
        return self.plan_hash()

    def bundled_config(self, name: str) -> dict[str, Any] | None:
        """The bundled config `name` as it was when the plan was frozen.

        None if no plan is frozen, or if it is known to come from another config.
        """
        if not (frozen := self.ledger.find("frozen")):
            return None
        self.plan()  # Refuses a newer release's, whose config keys may be unknown here.
        return frozen.get("bundled", FIRST_CONFIGS).get(name)

    def plan(self) -> dict[str, Any]:
        """The frozen plan in today's format, with config keys added since at their defaults."""
        self.require_plan()
        plan = files.read_json(self._plan_path)
        if not isinstance(plan.get("config"), dict) or "study" not in plan["config"]:
            raise InputError(f"{self._plan_path} names no study. Restore the original.")
        if unknown := plans.unknown_keys(plan):
            raise formats.NewerFormatError(
                f"{self._plan_path} has the config key {unknown[0]}, which this release lacks. "
                "If a newer release wrote it, upgrade sakiko_jax."
            )
        return plans.as_read(plan)

    def require_plan(self) -> None:
        if not store.exists(self._plan_path):
            raise InputError(f"{self.root} is not a run folder: it has no plan.json.")

    def plan_hash(self) -> str:
        """The hash of the plan as it is stored, so that one that was published stays true."""
        self.require_plan()
        _, stored = files.read_json_as_stored(self._plan_path)
        return files.digest(stored)

    def result_format(self) -> int:
        """The format by whose rules this folder's result is computed and verified.

        A result keeps the format in which it was first computed, so that no later release changes
        its verdict. A folder that has no result yet gets the current format.

        Raises:
          NewerFormatError: If a newer release computed the result.
        """
        if noted := (self.ledger.find("finished") or {}).get("result_format"):
            return formats.check("result", noted, self.result_path)
        try:
            version, _ = files.read_json_as_stored(self.result_path)
        except formats.NewerFormatError:
            raise
        except InputError:  # It is missing or damaged, so it has yet to be computed.
            return formats.current("result")
        return version

    def discard_result(self) -> None:
        """Removes the result and report of a run that waited at the seal, once it goes on."""
        for outdated in (self.result_path, self.report_path):
            store.remove(outdated)

    def seal(
        self,
        choices: dict[str, Any],
        arrays: checkpoints.Arrays | None = None,
        rows: pd.DataFrame | None = None,
        shards: Sequence[Path] = (),
    ) -> None:
        """Hashes what development chose, and the rows it saw. Nothing is fitted again."""
        self._lock.check()
        paths = [self.root / "seal.json", *shards]
        files.write_json(paths[0], choices)
        if rows is not None:
            paths.append(self.root / "rows" / "development.parquet")
            files.write_table(paths[-1], rows)
        if arrays:
            checkpoints.save(self.root / "sealed", arrays)
            paths += checkpoints.parts(self.root / "sealed")
        self.note("sealed", paths)

    def sealed_choices(self) -> dict[str, Any]:
        return files.read_json(self.root / "seal.json")

    def sealed_arrays(self) -> checkpoints.Arrays:
        return checkpoints.restore(self.root / "sealed")

    def open_test(self, row_keys: Sequence[str]) -> None:
        if not self.ledger.find("opened"):
            self.discard_result()  # It says that the test is sealed.
            row_uses.register(self.plan_hash(), row_keys)
            other_plans, fitted_on = row_uses.others(self.plan_hash(), row_keys)
            self.note("opened", looks=1 + other_plans, fitted_elsewhere=fitted_on)

    def fits_on(self, row_keys: Sequence[str]) -> None:
        row_uses.register(self.plan_hash(), row_keys, "fitted")

    def uses_of_test_set(self) -> dict[str, int]:
        """How many of the user's plans had opened these test rows, this one included, and how many
        of the rows another plan had been fitted on.
        """
        opened = self.ledger.find("opened") or {}
        return {key: opened.get(key, 0) for key in ("looks", "fitted_elsewhere")}

    def finish(self, records: pd.DataFrame | None = None, rows: pd.DataFrame | None = None) -> None:
        """Stores the records, and the rows that they speak of. Checkpoints then have no use."""
        self._lock.check()
        tables = {} if rows is None else {self.root / "rows" / "test.parquet": rows}
        if records is not None:
            for shard, start in enumerate(range(0, len(records), _SHARD_ROWS)):
                path = self.root / "records" / f"{shard:05}.parquet"
                tables[path] = records.iloc[start : start + _SHARD_ROWS]
        for path, table in tables.items():
            files.write_table(path, table)
        self.discard_result()
        self.note("finished", tables, result_format=formats.current("result"))
        store.remove(self.checkpoints)

    def records(self) -> pd.DataFrame | None:
        """None until the run has finished, and for a run that never opened its test."""
        shards = self._tables("records/")
        return pd.concat(shards, ignore_index=True) if shards else None

    def rows(self) -> pd.DataFrame:
        """The text and metadata of every row that has been opened."""
        return pd.concat(self._tables("rows/"), ignore_index=True)

    def shards(self, prefix: str) -> list[Path]:
        return [self.root / name for name in self._vouched() if name.startswith(prefix)]

    def problems(self) -> list[str]:
        """What no longer matches the ledger."""
        if found := self.ledger.problems():
            return found
        if not self.ledger.find("frozen"):
            return ["the ledger is missing"]
        shards = {f"records/{name}" for name in store.names(self.root / "records")}
        return [f"{name} is not in the ledger" for name in sorted(shards - {*self._vouched()})]

    def _vouched(self) -> list[str]:
        return [name for entry in self.ledger.entries() for name in entry["files"]]

    def _tables(self, prefix: str) -> list[pd.DataFrame]:
        return [files.read_table(path) for path in self.shards(prefix)]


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
