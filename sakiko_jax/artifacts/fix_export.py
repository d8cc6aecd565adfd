"""Writes a fix as three files that run on transformers, with no JAX."""

import os
from pathlib import Path

from sakiko_jax.artifacts import fix_file
from sakiko_jax.artifacts.fix import EDIT, Fix
from sakiko_jax.chat import sakiko_prompt
from sakiko_jax.errors import InputError
from sakiko_jax.home import user_path
from sakiko_jax.interventions import SITES
from sakiko_jax.runs import store

MODULE = "sakiko_fix.py"  # Beside this file. It imports torch, so it is copied and never imported.


def to_transformers(fix: Fix, folder: str | os.PathLike) -> None:
    """Writes fix.safetensors, sakiko_fix.py and sakiko_prompt.py into `folder`, made if need be.

    Raises:
      InputError: If one of them exists or cannot be written, if one forward pass of transformers
        cannot apply the `fix`, or if it has no signature of its model.
    """
    _check_points(fix)
    if fix.model.signature is None:
        raise InputError(
            f"This fix's run recorded no signature of its model, so {MODULE} could not refuse "
            "another. Apply it with `load_fix`, or repair again on new rows."
        )
    target = user_path(folder)
    sources = Path(__file__).with_name(MODULE), Path(sakiko_prompt.__file__)
    modules = {target / source.name: source.read_bytes() for source in sources}
    # The modules go first, and may be there already, so that a failed export can be repeated.
    contents = {
        path: code
        for path, code in modules.items()
        if not (path.is_file() and path.read_bytes() == code)
    }
    contents[target / fix_file.NAME] = fix_file.to_bytes(fix)
    for path in contents:
        if os.path.lexists(path):
            raise InputError(f"{path} exists already. Name another folder, or remove that file.")
    for path, content in contents.items():
        try:
            store.write(path, content)
        except OSError as error:
            raise InputError(f"{path} cannot be written: {error.strerror or error}.") from error


def _check_points(fix: Fix) -> None:
    points = [fix.observe] * bool(fix.remedies) + [fix.inject] * (fix.entrant == EDIT)
    for site, _ in points:
        if site not in SITES:
            raise InputError(f"{MODULE} has no hook at {site}, only at {', '.join(SITES)}.")
    order = [(layer, SITES.index(site)) for site, layer in points]
    if order != sorted(order):
        raise InputError(
            f"This fix's gates read {fix.observe}, above its edit at {fix.inject}, so one forward "
            "pass cannot apply it. Run it again with sites.observe_layer at or below the edit."
        )
