"""Checks that a run folder is as its run left it, and that its outputs follow from its records."""

import json
from typing import Any

from sakiko_jax import studies
from sakiko_jax.artifacts import comparison
from sakiko_jax.errors import InputError
from sakiko_jax.runs import files, formats, outputs, store, unfinished
from sakiko_jax.runs.differences import differences
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.runs.hosts import on_first_host
from sakiko_jax.runs.outputs import REPORT, RESULT
from sakiko_jax.studies.headings import heading

_ROUNDING = 1e-9  # Exact bounds may differ in their last digits between machines.
_FIRST_FORMAT_WITH_FIXES = 3
_MOST_PROBLEMS = 5  # In one message.


@on_first_host
def verify(workdir: store.Location) -> list[str]:
    """Rechecks the hash of every file of a run, and recomputes its result with no model.

    An earlier release kept no hashes of its outputs. Its directions, fixes and monitors are
    compared with what its seal gives, and its report is not checked.

    Args:
      workdir: The run folder. Its result is judged by the rules of the format that it is stored in.

    Returns:
      One sentence for each mismatch, so an empty list means that the run verifies.

    Raises:
      InputError: If it is not a run folder, or a newer release wrote it.
    """
    folder = RunFolder(workdir)
    if problems := _record_problems(folder):
        return problems
    problems = _output_problems(folder, with_report=True) + _preflight_problems(folder)
    return [*problems, *unfinished.damaged(folder.root).values()]


@on_first_host
def require_intact(workdir: store.Location) -> None:
    """Verifies a run folder, less its report and checkpoints, from which nothing is computed.

    Raises:
      InputError: If `workdir` does not verify. The message names the files, and the remedy.
    """
    folder = RunFolder(workdir)
    if problems := _record_problems(folder):
        remedy = "Restore it from a copy."
    elif problems := _output_problems(folder, with_report=False):
        remedy = "To write its outputs again, repeat the command that made it."
    else:
        return
    more = [f"and {len(problems) - _MOST_PROBLEMS} more"] * (len(problems) > _MOST_PROBLEMS)
    listed = "; ".join(problems[:_MOST_PROBLEMS] + more)
    raise InputError(f"{workdir} does not verify: {listed}. {remedy}")


def computed_result(folder: RunFolder) -> dict[str, Any]:
    """What `result.json` should hold, from the plan, seal and records in `folder`."""
    result = {**heading(folder), **_study_of(folder).result(folder)}
    return json.loads(json.dumps(result, allow_nan=False))


def _study_of(folder: RunFolder) -> studies.Study:
    return studies.find(folder.plan()["config"]["study"])


def _record_problems(folder: RunFolder) -> list[str]:
    if not store.names(folder.root / "ledger"):
        folder.require_plan()
    return folder.problems()


def _preflight_problems(folder: RunFolder) -> list[str]:
    try:
        if store.exists(folder.preflight_path):
            files.read_json(folder.preflight_path)
    except formats.NewerFormatError:
        raise
    except InputError as error:
        return [str(error).rstrip(".")]
    return []


def _output_problems(folder: RunFolder, with_report: bool) -> list[str]:
    ledger, present = folder.ledger, outputs.present(folder.root)
    if not ledger.find("sealed"):
        return [f"there is a {name}, but the ledger has no seal" for name in present]
    wrong = outputs.problems(ledger)
    if not with_report:
        wrong.pop(REPORT, None)
    if RESULT in present:
        of_result = _result_problems(folder, is_changed=RESULT in wrong)
    else:
        of_result = [f"{RESULT} is missing"] * bool(ledger.find("finished"))
    if of_result:  # They say more than its hash does.
        return of_result + [problem for name, problem in wrong.items() if name != RESULT]
    if RESULT in ledger.outputs():
        return [*wrong.values()]
    return [*(_artifact_problems(folder, present) | wrong).values()]


def _result_problems(folder: RunFolder, is_changed: bool) -> list[str]:
    try:
        version, stored = files.read_json_as_stored(folder.result_path)
    except formats.NewerFormatError:
        if is_changed:  # Its format number is the damage.
            return []
        raise
    except InputError as error:
        return [str(error).rstrip(".")]
    if version != (noted := folder.result_format()):
        return [f"{RESULT} has format {version}, but the ledger says format {noted}"]
    changed = differences(stored, computed_result(folder), tolerance=_ROUNDING)
    return [f"{RESULT} does not follow from the records at {key}" for key in changed]


def _artifact_problems(folder: RunFolder, present: list[str]) -> dict[str, str]:
    """For a folder that has no hashes of them, by making them again."""
    stored = [name for name in present if name not in (RESULT, REPORT)]
    if RESULT not in present and not stored:
        return {}
    result = files.read_json(folder.result_path) if RESULT in present else computed_result(folder)
    fresh, wrong = _study_of(folder).artifacts(folder, result), {}
    for name in stored:
        if name not in fresh:
            wrong[name] = f"{name} is not a file of this run"
        elif keys := comparison.differing(store.read(folder.root / name), fresh[name]):
            wrong[name] = f"{name} does not follow from the seal at {keys[0]}"
    predates_fixes = folder.result_format() < _FIRST_FORMAT_WITH_FIXES
    for name in fresh.keys() - stored if RESULT in present else ():
        if not (predates_fixes and name.startswith((outputs.FIX, outputs.FIXES))):
            wrong[name] = f"{name} is missing"
    return dict(sorted(wrong.items()))
