"""A run folder and the order of its events: frozen, sealed, opened, finished."""

import contextlib
import hashlib
import json
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
from etils.epath import Path

from sakiko_jax import __version__
from sakiko_jax.errors import InputError
from sakiko_jax.runs import checkpoints, files, formats, outputs, plans, row_uses, store, unfinished
from sakiko_jax.runs.first_configs import FIRST_CONFIGS
from sakiko_jax.runs.hosts import on_first_host
from sakiko_jax.runs.ledger import Ledger
from sakiko_jax.runs.lock import Lock

_SHARD_ROWS = 500_000
_TABLE_FOLDERS = ("records", "rows", "tables")
# In a folder with no plan, a file of one of these names is the user's, and a run would destroy it.
_WRITTEN_BY_A_RUN = {
    *outputs.NAMES,
    *_TABLE_FOLDERS,
    outputs.FIXES,
    unfinished.CHECKPOINTS,
    unfinished.DEVELOPMENT,
    "ledger",
    "seal.json",
    "sealed",
}


class RunFolder:
    """The files of one run. Making this object reads and writes nothing.

    A run calls `freeze`, `seal`, `open_test` and `finish` in that order, inside `writing`. Each
    adds an entry to the ledger, from which a resumed run learns what is left to do.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as workdir:
    ...     folder = RunFolder(workdir)
    ...     with folder.writing():
    ...         plan_hash = folder.freeze({"config": {"study": "example"}})
    ...         folder.seal({"strength": 2.0})
    ...     print([entry["event"] for entry in folder.ledger.entries()], folder.problems())
    ...     _ = (folder.root / "seal.json").write_text("{")
    ...     print(folder.problems())
    ['frozen', 'sealed'] []
    ['seal.json was changed after the run was sealed, and has only 1 of its 35 bytes']

    Attributes:
      root: The folder, on a disk or in a bucket.
      ledger: The run's history.
      checkpoints: The folder for finished pieces of model work, which `finish` removes.
      development: The folder for development's records, if they are too many to hold in memory.
      result_path: Of `result.json`.
      report_path: Of `report.html`.
      preflight_path: Of `preflight.json`, which is no part of the plan.
    """

    def __init__(self, root: store.Location) -> None:
        self.root = store.locate(root)
        self.ledger = Ledger(self.root)
        self.checkpoints = self.root / unfinished.CHECKPOINTS
        self.development = self.root / unfinished.DEVELOPMENT
        self.result_path = self.root / outputs.RESULT
        self.report_path = self.root / outputs.REPORT
        self.preflight_path = self.root / "preflight.json"
        self._plan_path = self.root / "plan.json"
        self._choices_path = self.root / "seal.json"
        self._arrays_path = self.root / "sealed"
        self._lock = Lock(self.root)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """A context in which this process is the folder's one writer. It creates the folder.

        Raises:
          InputError: If another process is writing, or if the folder has no plan and holds files
            that a run would overwrite.
        """
        self._lock.acquire()
        try:
            present = store.names(self.root)
            at_risk = [name for name in present if name in _WRITTEN_BY_A_RUN]
            if self.preflight_path.name in present:  # A preflight leaves checkpoints and no plan.
                at_risk = [name for name in at_risk if name != self.checkpoints.name]
            if at_risk and self._plan_path.name not in present:
                raise InputError(
                    f"{self.root} has {at_risk[0]} but no plan.json. Use a new folder."
                )
            yield
        finally:
            self._lock.release()

    @on_first_host
    def discard_damaged_work(self) -> None:
        """Removes each checkpoint that is not as it was written, and says so on stderr."""
        for name, problem in unfinished.damaged(self.root).items():
            said = problem.encode("unicode_escape").decode()  # It may quote the damage.
            print(f"sakiko: {said}, so that work is done again.", file=sys.stderr)
            store.remove(self.root / name)

    @on_first_host
    def follow_parser(self, version: int) -> None:
        """Lets an unfinished run go on under this `version` of the parsers.

        If it had another, the ledger notes that and its kept work is done again, so that no test
        mixes two readings. Choices that are sealed stay.
        """
        versions = [entry.get("parser_version") for entry in (self.plan(), *self.ledger.entries())]
        earlier = next(filter(None, reversed(versions)), 1)  # It was 1 before plans said so.
        if earlier != version and not self.ledger.find("finished"):
            warnings.warn(
                f"{self.root} was begun with version {earlier} of the parsers, and goes on with "
                f"version {version}. What is sealed stays, and other kept work is done again.",
                stacklevel=2,
            )
            store.remove(self.checkpoints)
            self.note("parser changed", parser_version=version)

    def note(self, event: str, vouches_for: Iterable[Path] = (), **details: Any) -> None:
        """Adds an entry to the ledger, if this is still the folder's writer.

        Args:
          event: What happened, such as "resumed".
          vouches_for: The files that must never change from here on.
          **details: Other fields of the entry.

        Raises:
          InputError: If another process has taken over the folder.
        """
        self._lock.check()
        self.ledger.append(event, vouches_for, **details)

    def freeze(self, plan: dict[str, Any], bundled: dict[str, Any] | None = None) -> str:
        """Fixes the plan, or checks that it is the one already fixed.

        Args:
          plan: The study's settings under "config", and its model and rows by content.
          bundled: `{name: values}` of the bundled config that the settings began from, if any.

        Returns:
          The plan's hash.

        Raises:
          InputError: If the folder has a different plan, or no longer matches its ledger.
        """
        if not store.exists(self._plan_path):
            files.write_json(self._plan_path, plan)
        if problems := self.ledger.problems():  # First, or damage would pass for another plan.
            raise InputError(
                f"{self.root} cannot be continued: {'; '.join(problems)}. Restore it from a copy, "
                "or use a new folder."
            )
        asked = json.loads(files.canonical(plan))  # As it would be stored.
        if changed := plans.changes(self.plan(), asked):
            if plans.only_tokens_differ(changed):
                raise InputError(
                    f"{self.root} is frozen to a different plan: the same rows now give other "
                    f"tokens ({'; '.join(changed)}). Either the tokenizer changed, or this release "
                    "corrected those prompts or candidates. Use a new folder, or go on with the "
                    "release that began it. What it holds still verifies and reports."
                )
            raise InputError(
                f"{self.root} is frozen to a different plan. Use a new folder, or restore: "
                + "; ".join(changed[:12])
            )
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
        """The frozen plan in the current format, with config keys added since at their defaults.

        Raises:
          InputError: If there is no plan, it is damaged, or a newer release wrote it.
        """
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
        """Raises InputError unless the folder has a `plan.json`."""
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

    def write_outputs(self, contents: Mapping[str, bytes]) -> None:
        """Stores files that follow from the records, by name, and notes their hashes.

        Outputs that are not among the `contents` stay as they are.
        """
        self._lock.check()
        for name, content in contents.items():
            store.write(self.root / name, content)
        hashes = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
        self.ledger.note_outputs(self.ledger.outputs() | hashes)

    def discard_outputs(self, *names: str) -> None:
        """Removes the outputs of these `names`, and their hashes."""
        if (noted := self.ledger.outputs()).keys() & names:
            self.ledger.note_outputs({name: noted[name] for name in noted if name not in names})
        for name in names:
            store.remove(self.root / name)

    def discard_result(self) -> None:
        """Removes the result and report of a run that waited at the seal, once it goes on."""
        self.discard_outputs(outputs.RESULT, outputs.REPORT)

    def seal(
        self,
        choices: Mapping[str, Any],
        arrays: checkpoints.Arrays | None = None,
        rows: pd.DataFrame | None = None,
        shards: Sequence[Path] = (),
    ) -> None:
        """Stores what development chose, and fixes it by hash. Nothing is fitted after this.

        Args:
          choices: Such as layers, thresholds and doses, as JSON.
          arrays: Such as directions and probes, by name.
          rows: The text and metadata of the rows that development used.
          shards: Tables that development has already written in this folder, to be fixed too.
        """
        self._lock.check()
        files.write_json(self._choices_path, choices)
        paths = [self._choices_path, *shards]
        for stale in {*store.names(self.development)} - {shard.name for shard in shards}:
            store.remove(self.development / stale)  # Of an attempt that cut the work otherwise.
        if rows is not None:
            rows_path = self.root / "rows" / "development.parquet"
            files.write_table(rows_path, rows)
            paths.append(rows_path)
        if arrays:
            checkpoints.save(self._arrays_path, arrays)
            paths += checkpoints.parts(self._arrays_path)
        self.note("sealed", paths)

    def sealed_choices(self) -> dict[str, Any]:
        """The `choices` that were given to `seal`."""
        return files.read_json(self._choices_path)

    def sealed_arrays(self) -> checkpoints.Arrays:
        """The `arrays` that were given to `seal`."""
        return checkpoints.restore(self._arrays_path)

    def open_test(self, row_keys: Sequence[str], unplanned: str = "") -> None:
        """Notes, once, that the test rows are about to be used, and how often they were before.

        Args:
          row_keys: A hash of each test row, by which other plans' uses of it are recognised.
          unplanned: A hash of whatever is tested and not fixed by the plan. With another, the same
            plan counts as another.
        """
        if not self.ledger.find("opened"):
            self.discard_result()  # It says that the test is sealed.
            tested = files.digest([self.plan_hash(), unplanned]) if unplanned else self.plan_hash()
            row_uses.register(tested, row_keys)
            other_plans, fitted_on = row_uses.others(tested, row_keys)
            self.note("opened", looks=1 + other_plans, fitted_elsewhere=fitted_on)

    def note_fitted_rows(self, row_keys: Sequence[str]) -> None:
        """Notes the rows that development uses, so that a plan that tests on them is warned.

        Args:
          row_keys: A hash of each row, as for `open_test`.
        """
        row_uses.register(self.plan_hash(), row_keys, "fitted")

    def uses_of_test_set(self) -> dict[str, int]:
        """What `open_test` counted. Both counts are 0 while the test is sealed.

        Returns:
          Under "looks", how many of the user's plans had opened any of the test rows, this one
          included. Under "fitted_elsewhere", how many of the rows another plan had been fitted on.
        """
        opened = self.ledger.find("opened") or {}
        return {key: opened.get(key, 0) for key in ("looks", "fitted_elsewhere")}

    def finish(
        self,
        records: pd.DataFrame | None = None,
        rows: pd.DataFrame | None = None,
        others: Mapping[str, pd.DataFrame] | None = None,
    ) -> None:
        """Stores the test's outcome, fixes it by hash, and removes the checkpoints.

        Args:
          records: What the model did, row by row. None if development stopped the run.
          rows: The text and metadata of the test rows.
          others: Further tables, by name.
        """
        self._lock.check()
        tables = {} if rows is None else {self.root / "rows" / "test.parquet": rows}
        for name, table in (others or {}).items():
            tables[self.root / "tables" / f"{name}.parquet"] = table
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
        """The `records` that were given to `finish`; None until then, or if it was given none."""
        shards = self._tables("records/")
        return pd.concat(shards, ignore_index=True) if shards else None

    def rows(self) -> pd.DataFrame:
        """The text and metadata of every row that has been opened."""
        return pd.concat(self._tables("rows/"), ignore_index=True)

    def table(self, name: str) -> pd.DataFrame | None:
        """One of the `others` that were given to `finish`; None if there is none of this name."""
        return next(iter(self._tables(f"tables/{name}.parquet")), None)

    def shards(self, prefix: str) -> list[Path]:
        """The files that the ledger has fixed whose path in the folder starts with `prefix`."""
        return [self.root / name for name in self._vouched_names() if name.startswith(prefix)]

    def problems(self) -> list[str]:
        """A line for each way in which the folder no longer matches its ledger."""
        if broken := self.ledger.problems():
            return broken
        if not self.ledger.find("frozen"):
            return ["the ledger is missing"]
        folders = [*_TABLE_FOLDERS, *[self.development.name] * bool(self.ledger.find("sealed"))]
        tables = {f"{part}/{name}" for part in folders for name in store.names(self.root / part)}
        unlisted = tables - set(self._vouched_names())
        return [f"{name} is not in the ledger" for name in sorted(unlisted)]

    def _vouched_names(self) -> list[str]:
        return [name for entry in self.ledger.entries() for name in entry["files"]]

    def _tables(self, prefix: str) -> list[pd.DataFrame]:
        return [files.read_table(path) for path in self.shards(prefix)]
