"""Lists the public surface. `python -m tests.surface > tests/surface.txt` pins it anew."""

import argparse
import importlib
import inspect
import json

import pandas as pd

import sakiko_jax as sj
from sakiko_jax import cli, studies
from sakiko_jax.studies import configs

MODULES = ("", ".interventions", ".directions", ".probes", ".sae", ".stats")


def signature(function):
    """Less annotations and `self`. A default is shown where it is a plain value."""

    def bare(p):
        plain = p.default is p.empty or isinstance(p.default, str | int | float | None)
        return p.replace(annotation=p.empty, default=p.default if plain else ...)

    parameters = inspect.signature(function).parameters.values()
    shown = inspect.Signature([bare(p) for p in parameters if p.name != "self"])
    return str(shown).replace("Ellipsis", "...")


def names():
    for suffix in MODULES:
        module = importlib.import_module(f"sakiko_jax{suffix}")
        for name in module.__all__:
            value, full = getattr(module, name), f"sj{suffix}.{name}"
            if not callable(value):
                yield f"{full} = {value!r}"
            elif not inspect.isclass(value):
                yield full + signature(value)
            else:
                built = issubclass(value, Exception) or getattr(value, "_is_protocol", False)
                yield full + ("" if built else signature(value))
                for key, member in vars(value).items():
                    if not key.startswith(("_", "tree_")) and inspect.isfunction(member):
                        yield f"{full}.{key}{signature(member)}"
                    elif isinstance(member, property) and not key.startswith("_"):
                        yield f"{full}.{key}"


def commands():
    (group,) = (a for a in cli._parser()._actions if isinstance(a, argparse._SubParsersAction))
    for name, parser in group.choices.items():
        for action in parser._actions[1:]:
            yield f"sakiko {name} {' '.join(action.option_strings) or action.dest.upper()}"


def config_keys():
    yield from (f"config {name}" for name in configs.bundled())
    for study in studies.NAMES:
        (flat,) = pd.json_normalize(sj.default_config(study).to_dict()).to_dict("records")
        yield from (f"key {study} {key} = {json.dumps(flat[key])}" for key in sorted(flat))


def lines():
    return [*names(), *commands(), *config_keys()]


if __name__ == "__main__":
    print(*lines(), sep="\n")
