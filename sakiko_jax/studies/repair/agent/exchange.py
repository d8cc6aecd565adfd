"""The fixes that leave a run: each entrant at the setting that its verdict is about."""

import dataclasses
from typing import Any

from sakiko_jax.artifacts import fix_file
from sakiko_jax.artifacts.fix import BIAS, EDIT, ENTRANTS, FORCE, PROMPT, Audited, Fix, Remedy
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies.models import portable_name
from sakiko_jax.studies.repair.agent import chains, entrants, rivals
from sakiko_jax.studies.repair.agent.choices import ModelMarks, Tuned
from sakiko_jax.studies.repair.agent.entrants import Setting
from sakiko_jax.studies.repair.agent.result import AgentResult, preferred_entrant

_NO_MARKS: ModelMarks = {"template": "", "signature_tokens": [], "opener": -1}


def artifacts(folder: RunFolder, result: AgentResult) -> dict[str, bytes]:
    """A file for each built-in entrant of a `folder`, and a copy of its `result`'s choice."""
    if not (shipped := _shipped(result)):
        return {}
    plan, arrays, choices = folder.plan(), folder.sealed_arrays(), result["development"]
    marks, planned, files = choices.get("model_marks", _NO_MARKS), plan["model"], {}
    model = Audited(
        name=portable_name(planned),
        **{field: planned[field] for field in ("revision", "dtype", "layers", "width", "vocab")},
        template=marks["template"],
        rendering=plan["rendering"],
        signature_tokens=marks["signature_tokens"],
        signature=arrays.get("signature"),
    )
    for name, (verdict, setting, fired) in shipped.items():
        bare = Fix(
            entrant=name,
            verdict=verdict,
            plan=result["plan"],
            model=model,
            parser=plan["config"]["readout"]["parser"],
            system=plan["config"]["readout"]["system"],
            test_rows=len(plan["splits"]["test"]),
            test_fired=fired,
            observe=tuple(plan["sites"]["observe"]),
            inject=tuple(plan["sites"]["inject"]),
            opener=marks["opener"],
        )
        tuned, router = chains.sealed(choices)[name], plan["config"]["router"]
        files[name] = fix_file.to_bytes(_completed(bare, setting, tuned, arrays, router))
    preferred = preferred_entrant(result)
    by_path = {fix_file.name_of(name): content for name, content in files.items()}
    return by_path | ({fix_file.NAME: files[preferred]} if preferred else {})


def _shipped(result: AgentResult) -> dict[str, tuple[str, Setting, int]]:
    """Each entrant's verdict, setting and fired rows. A result in format 2 has only the edit."""
    if contest := result.get("contest"):
        return {
            name: (
                entrant["verdict"],
                Setting(entrant["threshold"], entrant["value"]),
                entrant["fired"],
            )
            for name, entrant in contest["entrants"].items()
            if name in ENTRANTS
        }
    if result["stopped_at"] is not None:
        return {}
    setting = Setting(result["fix"]["threshold"], result["fix"]["dose"])
    return {EDIT: (result["verdict"], setting, result["test"]["fired"])}


def _completed(
    fix: Fix, setting: Setting, tuned: Tuned, arrays: Arrays, router: dict[str, Any]
) -> Fix:
    if fix.entrant == PROMPT:
        index = [tried["value"] for tried in tuned["settings"]].index(setting.value)
        tokens = tuple(tuned["tokens"][index])
        return dataclasses.replace(fix, line=setting.value, line_tokens=tokens)
    if fix.entrant == BIAS:
        return dataclasses.replace(fix, bias=setting.value)
    prefix, remedies = rivals.FORCE_ARRAYS * (fix.entrant == FORCE), []
    for i, gate in enumerate(entrants.sealed_gates(arrays, tuned["remedies"], router, prefix)):
        remedy = Remedy(tuned["remedies"][i], gate.probes["need"], gate.probes["miss"])
        if fix.entrant == EDIT:
            remedies.append(remedy._replace(vector=arrays["vectors"][i]))
        else:
            opening = rivals.forced_opening(tuned["tokens"][i], setting.value, fix.opener)
            remedies.append(remedy._replace(opening=opening))
    return dataclasses.replace(
        fix,
        remedies=tuple(remedies),
        threshold=setting.threshold,
        min_miss=router["min_miss"],
        dose=setting.value if fix.entrant == EDIT else 0.0,
    )
