"""Loading, overriding and checking configs."""

import ast
import contextlib
import difflib
import importlib.resources
import inspect
import os
import runpy
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from ml_collections import ConfigDict, FrozenConfigDict

from sakiko_jax import ranges, studies
from sakiko_jax.errors import InputError, expect
from sakiko_jax.home import user_path
from sakiko_jax.runs import store
from sakiko_jax.runs.folder import RunFolder


class Settings(NamedTuple):
    """A config that is ready to run, and what a run folder keeps of where it came from.

    Attributes:
      config: With every key filled in.
      bundled: `{name: values}` for a bundled config, and else empty. Overrides are left out, since
        they may hold paths and secrets.
    """

    config: FrozenConfigDict
    bundled: dict[str, Any]


Config: TypeAlias = ConfigDict | Settings | str | os.PathLike


def default_config(study: str) -> ConfigDict:
    """Every key of a study at its default. A config file starts from it.

    Args:
      study: "repair", "sweep", "propensity", "monitor", "backtrace" or "slices".

    Returns:
      A locked config: its values can be changed, and a misspelt key is an error.

    Raises:
      InputError: If there is no such study.

    >>> config = default_config("repair")
    >>> config.arms.random, config.licence.binding
    (59, 'paper')
    """
    return ConfigDict(ranges.defaults(studies.find(study).keys)).lock()


def bundled() -> dict[str, Path]:
    """The files of the configs that come with the package, by name."""
    folder = Path(str(importlib.resources.files("sakiko_jax.configs")))
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def load_config(name: str | os.PathLike) -> ConfigDict:
    """Loads a config, to change before it is run.

    Args:
      name: A Python file with `get_config()`, which is executed, or the name of a bundled config.

    Returns:
      What `get_config()` gave.

    Raises:
      InputError: If there is no such config, or its code fails.

    >>> load_config("agent_log").direction.estimator
    'trained'
    """
    file = user_path(name)
    path = file if file.is_file() else bundled().get(str(name))
    if path is None:
        raise InputError(f"{name} is neither a file nor a bundled config ({', '.join(bundled())}).")
    try:
        return ConfigDict(runpy.run_path(str(path))["get_config"]())
    except Exception as error:  # The file is the user's own code.
        raise InputError(f"{path}: get_config() failed: {error!r}") from error


def settings_for(
    config: Config, overrides: Mapping[str, str] | None, workdir: store.Location | None
) -> Settings:
    """What to run in `workdir`, for `run`, `freeze` or `preflight`. It writes nothing.

    If the folder was begun with the bundled config that `config` names, that config is taken as it
    was then, so a release that edits it strands no run. The overrides always apply as given, so
    one that has changed still makes a different plan, which the folder refuses.

    Args:
      config: A bundled name, a file with `get_config()`, or a config.
      overrides: Values as text by dotted key, as in `{"data.path": "requests.jsonl"}`.
      workdir: The run folder, which need not exist. None if there is none, as in a dry run.

    Returns:
      The resolved config, and the bundled config under it for the folder to keep.
    """
    expect(isinstance(config, Config), "a config, its file or a bundled name", config)
    if isinstance(config, Settings):
        return config._replace(config=resolve(config, overrides))
    if isinstance(config, ConfigDict) or Path(config).is_file() or str(config) not in bundled():
        return Settings(resolve(config, overrides), {})
    name, base, kept = str(config), resolve(config), None
    if workdir is not None:
        with contextlib.suppress(OSError, ImportError):  # The run says why a folder is unusable.
            kept = RunFolder(workdir).bundled_config(name)
    if kept and (earlier := resolve(ConfigDict(kept))) != base:
        print(
            f"sakiko: the config {name} has changed since {workdir} was begun, so it is taken as "
            "it was then. For its new settings, use a new folder.",
            file=sys.stderr,
        )
        base = earlier
    return Settings(resolve(base, overrides), {name: base.to_dict()})


def resolve(config: Config, overrides: Mapping[str, str] | None = None) -> FrozenConfigDict:
    """Lays a config over its study's defaults, and overrides over that.

    Args:
      config: A bundled name, a file with `get_config()`, or a config.
      overrides: Values as text by dotted key, as on the command line.

    Returns:
      Every key of the study, frozen.

    Raises:
      InputError: For an unknown key, or a value of the wrong type or out of its range.

    >>> resolve("quickstart", {"dose.grid": "1,2"}).dose.grid
    (1.0, 2.0)
    """
    config = config.config if isinstance(config, Settings) else config
    given = (config if isinstance(config, ConfigDict) else load_config(config)).to_dict()
    keys = studies.find(given.get("study", "")).keys
    defaults = ranges.defaults(keys)
    values = _merged(defaults, given, "")
    for key, text in (overrides or {}).items():
        *parents, leaf = key.split(".")
        target, default = values, defaults
        for depth, name in enumerate([*parents, leaf]):
            if default == {} and depth == len(parents):  # A table whose keys are the user's own.
                default = {leaf: ""}
            _check_known(name, default, ".".join([*parents[:depth], ""]))
            if depth < len(parents):
                target, default = target[name], default[name]
        target[leaf] = _typed(default[leaf], _parsed(default[leaf], text), key)
    ranges.check(keys, values)
    try:
        return FrozenConfigDict(values)
    except ValueError as error:
        raise InputError(f"The config cannot be frozen: {error}") from error


def planned(config: FrozenConfigDict) -> dict[str, Any]:
    """The config less what may differ between two runs of one plan: batch sizes and paths.

    The plan names the model and the data by content instead.
    """
    values = config.to_dict()
    del values["execution"], values["model"]
    for section in values.values():
        if isinstance(section, dict):
            section.pop("path", None)
    return values


def _merged(defaults: dict[str, Any], given: Any, prefix: str) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise InputError(f"The config key {prefix[:-1]} holds other keys; set those instead.")
    for name in given:
        _check_known(name, defaults, prefix)
    return {k: _typed(d, given.get(k, d), prefix + k) for k, d in defaults.items()}


def _check_known(name: str, section: Any, prefix: str) -> None:
    names = list(section) if isinstance(section, dict) else []
    if name not in names:
        options = difflib.get_close_matches(name, names, n=1) or names
        hint = f" Try {', '.join(prefix + option for option in options)}." if options else ""
        raise InputError(f"Unknown config key {prefix}{name}.{hint}")


def _parsed(default: Any, text: str) -> Any:
    if isinstance(default, str):
        return text
    if isinstance(default, bool):
        return {"true": True, "false": False}.get(text.lower(), text)
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):  # As Python lists.
        value = tuple(part.strip() for part in text.split(",")) if "," in text else text
    return (value,) if isinstance(default, tuple) and not isinstance(value, tuple | list) else value


def _typed(default: Any, value: Any, key: str) -> Any:
    """`value` in its default's type. An empty default holds text, and None an optional integer."""
    if isinstance(default, dict) and default:
        return _merged(default, value, f"{key}.")
    if isinstance(default, dict) and isinstance(value, dict):
        return {name: _typed("", text, f"{key}.{name}") for name, text in value.items()}
    if isinstance(default, tuple) and isinstance(value, tuple | list):
        # An empty default says nothing of its items, which may then be names or whole numbers.
        items = ((default[0] if default else 0 if type(x) is int else "", x) for x in value)
        return tuple(_typed(like, item, key) for like, item in items)
    if isinstance(default, float) and type(value) in (int, float):
        return float(str(value))  # A whole number too large for a float becomes infinite.
    if isinstance(default, str) and isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(default, str) and inspect.isfunction(value):
        return _function_name(value, key)
    kind = int if default is None else type(default)
    if value is default or type(value) is kind:
        return value
    wanted = "a finite number" if kind is float else f"a value of type {kind.__name__}"
    raise InputError(f"The config key {key} takes {wanted}, not {value!r}.")


def _function_name(function: Callable[..., Any], key: str) -> str:
    """As "module:function", which is how a plan records it and a resumed run finds it."""
    module, name = sys.modules.get(function.__module__), function.__name__
    if getattr(module, name, None) is not function:
        raise InputError(
            f"The function for {key} must be defined with `def` at the top of a module or a "
            "notebook, so that a resumed run can find it. In a config file, name one from another "
            'module as "module:function".'
        )
    return f"{function.__module__}:{name}"
