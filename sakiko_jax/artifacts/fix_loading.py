"""Finds the fix in a folder or a file, or says why there is none."""

import math
import os
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import safetensors

from sakiko_jax.artifacts import fix_file, identity
from sakiko_jax.artifacts.fix import BIAS, EDIT, ENTRANTS, FORCE, PROMPT, Fix
from sakiko_jax.artifacts.origin import verify_origin
from sakiko_jax.data.text import existing_file
from sakiko_jax.engine.request import Point
from sakiko_jax.errors import InputError
from sakiko_jax.home import user_path
from sakiko_jax.interventions import SITES
from sakiko_jax.runs import files
from sakiko_jax.runs.folder import RunFolder

_WHY_STOPPED = {
    "support": "no action had enough errors to learn from",
    "router": "no gate could tell its errors from other rows",
    "dose": "no setting fixed enough rows for those that it broke",
}


def load_fix(path: str | os.PathLike, entrant: str | None = None) -> Fix:
    """Reads a fix that `sakiko repair` tested. It warns if the fix was not admitted.

    Use it as `fix = load_fix("out/mine")`, and then `fix.generate(model, prompts)`.

    Args:
      path: The run's folder, a folder from `sakiko export`, or a fix's .safetensors file.
      entrant: "prompt", "bias", "force" or "edit". By default it is the one that the run
        recommends or, if it recommends none, the edit.

    Returns:
      The `Fix`, at the setting that its verdict is about. No model is loaded.

    Raises:
      InputError: If the run has no such fix, with the reason, if its folder does not verify, or if
        the file is damaged or from a newer release.
    """
    if entrant not in (None, *ENTRANTS):
        raise InputError(f"The entrant must be one of {', '.join(ENTRANTS)}, not {entrant!r}.")
    given = user_path(path)
    if not given.exists():
        raise InputError(f"{path} does not exist. Name a run's folder, or a fix's file.")
    file = existing_file(_file_in(given, entrant) if given.is_dir() else given)
    verify_origin(file)
    fix = _read(file)
    if entrant not in (None, fix.entrant):
        raise InputError(f"{path} has no fix of the entrant {entrant}, only of {fix.entrant}.")
    if fix.verdict != "ADMIT":
        warnings.warn(
            f"The {fix.entrant} fix in {path} has the verdict {fix.verdict}, not ADMIT, so it is "
            "not a certified repair.",
            stacklevel=2,
        )
    return fix


def _file_in(folder: Path, entrant: str | None) -> Path:
    tested = [name for name in ENTRANTS if (folder / fix_file.name_of(name)).exists()]
    if entrant in tested:
        return folder / fix_file.name_of(entrant)
    if tested and (entrant or not (folder / fix_file.NAME).exists()):
        verify_origin(folder)  # It says so if the file was there once.
    if entrant and tested:
        raise InputError(
            f"{folder} has no fix of the entrant {entrant}, only of {', '.join(tested)}."
        )
    if (folder / fix_file.NAME).exists():
        return folder / fix_file.NAME
    if tested:
        raise InputError(f"{folder} has no {fix_file.NAME}. Name an entrant: {', '.join(tested)}.")
    raise InputError(f"{folder} has no {fix_file.NAME}: {_why_none(RunFolder(folder))}.")


def _why_none(run: RunFolder) -> str:
    if not (run.root / "plan.json").exists():
        return "it is neither a run folder nor an exported fix"
    if not run.result_path.exists():
        return "its run has not finished. Resume it with the command that began it"
    _, result = files.read_json_as_stored(run.result_path)
    if (study := result.get("study")) != "repair":
        return f"it holds a {study} study, and only `sakiko repair` makes a fix"
    if "fix" not in result:
        return (
            "it holds an audit of the paper's preset, which makes a direction and no fix. "
            "Read that with `load_direction`"
        )
    stage, development = result.get("stopped_at"), result.get("development") or {}
    if stage == "seal" or (development.get("rival_is_promising") and not result.get("contest")):
        return "its test is still sealed. Run it again without --development-only"
    if stage in _WHY_STOPPED:
        return (
            f"its run stopped at the stage {stage} with the verdict {result.get('verdict')}, since "
            f"{_WHY_STOPPED[stage]}. Its report.html says what to try"
        )
    return "it was removed or never written. Run the command that made the folder again"


def _read(file: Path) -> Fix:
    try:
        fix = fix_file.read(file)
        unusable = [name for name, is_usable in _usable_fields(fix).items() if not is_usable]
    except InputError:
        raise
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
        OSError,
        safetensors.SafetensorError,
    ) as error:
        raise InputError(
            f"{file} is not a whole fix ({error!r}). Copy it again from its run."
        ) from error
    if unusable:
        raise InputError(
            f"{file} is damaged: its {unusable[0]} cannot be used. Copy it again from its run."
        )
    return fix


def _usable_fields(fix: Fix) -> dict[str, bool]:
    """A field that is out of range would otherwise fail much later, or silently do nothing."""
    model, remedies = fix.model, fix.remedies

    def is_point(point: Point) -> bool:
        site, layer = point
        return site in SITES and layer in range(model.layers)

    def is_vector(vector: np.ndarray | None, site: str) -> bool:
        if vector is None or vector.ndim != 1 or not np.isfinite(vector).all():
            return False
        return len(vector) == model.width or site == "attn_heads"  # That has a width of its own.

    def are_tokens(tokens: Iterable[int]) -> bool:
        return all(isinstance(token, int) and 0 <= token < model.vocab for token in tokens)

    probes = [probe for remedy in remedies for probe in (remedy.need, remedy.miss)]
    bans = fix.entrant == FORCE and not all(remedy.opening for remedy in remedies)
    texts = fix.verdict, fix.parser, fix.system, fix.line, model.name, model.revision
    actions = [remedy.action for remedy in remedies]
    return {
        "entrant": fix.entrant in ENTRANTS,
        "text": all(isinstance(text, str) for text in (*texts, *actions)),
        "dtype": model.dtype in identity.TOLERANCES,
        "signature": model.signature is None or is_vector(model.signature, "resid_post"),
        "test_fired": 0 <= fix.test_fired <= fix.test_rows,
        "observe": is_point(fix.observe),
        "inject": is_point(fix.inject),
        "probes": all(is_vector(p.weight, fix.observe[0]) and not np.isnan(p.bias) for p in probes),
        "vectors": fix.entrant != EDIT or all(is_vector(r.vector, fix.inject[0]) for r in remedies),
        "opening": all(are_tokens(remedy.opening) for remedy in remedies),
        "opener": are_tokens([fix.opener]) or not (bans or fix.entrant == BIAS),
        "threshold": math.isfinite(fix.threshold),
        "min_miss": math.isfinite(fix.min_miss),
        "dose": math.isfinite(fix.dose),
        "bias": not math.isnan(fix.bias),
        "line": bool(fix.line) or fix.entrant != PROMPT,
    }
