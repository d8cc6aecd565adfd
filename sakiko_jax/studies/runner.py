"""Freezing and running any study."""

from collections.abc import Mapping
from typing import Any

from sakiko_jax import studies
from sakiko_jax.engine.compilation import enable_cache
from sakiko_jax.errors import InputError
from sakiko_jax.report.delivery import with_page
from sakiko_jax.runs import files, formats, outputs, store
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.runs.hosts import on_first_host
from sakiko_jax.studies.configs import Config, resolve, settings_for
from sakiko_jax.studies.verification import computed_result
from sakiko_jax.studies.verification import verify as verify  # Earlier releases had it here.


def freeze(config: Config, workdir: store.Location, model: Any = None) -> str:
    """Checks the input and fixes a study's plan, its preregistration. No model runs.

    Args:
      config: A config, a file with `get_config()`, or a bundled name.
      workdir: The run folder. `run` in it then refuses any other settings, rows or model.
      model: A loaded model, to use instead of the one that the config names.

    Returns:
      The plan's hash, which can be published before the run.

    Raises:
      InputError: If the input is wrong, or the folder holds another plan.
    """
    settings = settings_for(config, None, workdir)
    folder, (_, prepared) = RunFolder(workdir), _prepare(settings, model)
    with folder.writing():
        return folder.freeze(prepared.plan, settings.bundled)


def run(
    config: Config,
    workdir: store.Location,
    model: Any = None,
    *,
    development_only: bool = False,
) -> dict[str, Any]:
    """Runs a study in `workdir`, or resumes it there.

    It freezes the plan, makes every choice on train and dev rows, seals those choices, opens the
    test rows once, and writes `result.json` and `report.html`. A step that is done is not repeated.

    Args:
      config: A config, a file with `get_config()`, or a bundled name. A folder that was begun
        with a bundled name resumes with that config as it was then.
      workdir: The run folder.
      model: A loaded model, to use instead of the one that the config names.
      development_only: Stop with the test rows still sealed. Run again without it to go on.

    Returns:
      What `result.json` holds. The `result.py` of each study lists its fields. A notebook displays
      it as the report.

    Raises:
      InputError: If the input is wrong, or the folder holds another plan.
    """
    enable_cache()
    settings = settings_for(config, None, workdir)
    folder, (study, prepared) = RunFolder(workdir), _prepare(settings, model)
    if development_only and not prepared.holds_out:
        raise InputError("This study seals no rows, so it cannot stop after development.")
    with folder.writing():
        ledger = folder.ledger
        begun = ledger.find("frozen") and (
            store.exists(folder.checkpoints) or ledger.find("sealed")
        )
        folder.freeze(prepared.plan, settings.bundled)
        folder.discard_damaged_work()
        if "parser_version" in prepared.plan:
            folder.follow_parser(prepared.plan["parser_version"])
        if begun and not ledger.find("finished"):
            folder.note("resumed")
        if not ledger.find("sealed"):
            prepared.develop(folder)
        if not ledger.find("finished") and not development_only:
            prepared.test(folder)
        result = _conclude(study, folder)
    return with_page(result, lambda: store.read(folder.report_path).decode())


def dry_run(config: Config) -> studies.DryRun:
    """Checks a config's input, and says what a run would use or cost. It loads no weights.

    Raises:
      InputError: If the input is wrong, or the study has no dry run.
    """
    resolved = resolve(config)
    return studies.find(resolved.study).dry_run(resolved)


def report_of(folder: RunFolder, result: Mapping[str, Any]) -> studies.Report:
    """The report on a folder's result, from the study that the result names."""
    return studies.find(result["study"]).report(folder, result)


@on_first_host
def _conclude(study: studies.Study, folder: RunFolder) -> dict[str, Any]:
    if folder.ledger.find("finished"):
        store.remove(folder.checkpoints)  # In case a crash came between the two.
    else:  # No verdict was given, so today's rules apply.
        folder.discard_result()
    version, stored = folder.result_format(), computed_result(folder)
    contents = {outputs.RESULT: files.as_json({"format": version, **stored})}
    result = formats.upgrade("result", version, stored)
    folder.write_outputs(contents | study.artifacts(folder, result))
    # Apart from the rest, so that a fault in the page does not cost the result.
    folder.write_outputs({outputs.REPORT: study.report(folder, result).html()})
    return result


def _prepare(config: Config, model: Any) -> tuple[studies.Study, studies.Prepared]:
    resolved = resolve(config)
    study = studies.find(resolved.study)
    return study, study.prepare(resolved, model)
