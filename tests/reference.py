"""Builds the reference from the docstrings: `python -m tests.reference > docs/reference.md`."""

import importlib
import inspect
import pkgutil
import re
import textwrap

from tests.surface import MODULES, signature

INTRODUCTION = """\
# Reference

Every public function and class, from its docstring. `sj` is `sakiko_jax`. In the examples, `model`
is a tiny random one from `sj.load`. Commands explain themselves with `sakiko COMMAND --help`, and
each study's page lists its config keys.

To change this page, change a docstring, and run `python -m tests.reference > docs/reference.md`.
"""
# Users meet these as arguments and results, and never import them.
HANDED_OVER = (
    "artifacts.fix:Fix",
    "artifacts.monitor:Monitor",
    "artifacts.monitor:Reading",
    "studies.viewing:Report",
    "studies.repair.agent.methods:TrainRows",
)


def as_markdown(docstring):
    """Google-style sections become lists, and examples and formulas become code blocks."""
    parts = []
    for paragraph in re.split(r"\n\s*\n", docstring):
        if section := re.match(r"([A-Z][a-z]+):\n", paragraph):
            parts.append(f"**{section[1]}**")
            paragraph = textwrap.dedent(paragraph[section.end() :])
            if section[1] in ("Args", "Attributes", "Raises"):
                paragraph = re.sub(r"(?m)^(\S+?): ", r"- `\1`: ", paragraph)
        is_formula = paragraph.startswith("    ")
        paragraph = textwrap.dedent(paragraph)
        is_code = is_formula or paragraph.startswith(">>>")
        parts.append(f"```text\n{paragraph}\n```" if is_code else _with_tags_as_code(paragraph))
    return "\n\n".join(parts)


def _with_tags_as_code(text):
    return re.sub(r"`[^`]*`|(<)", lambda found: "&lt;" if found[1] else found[0], text)


def entry(name, value, level="###"):
    shown = signature(value) if inspect.isfunction(value) else ""
    yield f"{level} `{name}`"
    if shown:
        yield "```text\n" + textwrap.fill(name + shown, 100, subsequent_indent="    ") + "\n```"
    yield as_markdown(inspect.getdoc(value))
    for key, member in vars(value).items() if inspect.isclass(value) else ():
        function = getattr(member, "__func__", member)
        is_public = not key.startswith(("_", "tree_")) or key == "__call__"
        if is_public and (inspect.isfunction(function) or isinstance(function, property)):
            yield from entry(f"{value.__name__}.{key}", function, "####")


def page():
    parts = [INTRODUCTION.rstrip()]
    for suffix in MODULES:
        module = importlib.import_module(f"sakiko_jax{suffix}")
        parts.append(f"## sakiko_jax{suffix}")
        if suffix:
            parts.append(as_markdown(inspect.getdoc(module)))
        for name in module.__all__:
            value = getattr(module, name)
            is_above = suffix and name in importlib.import_module("sakiko_jax").__all__
            if callable(value) and not is_above:
                parts += entry(f"{suffix[1:] or 'sj'}.{name}", value)
    parts.append("## What functions return, and what a method is given")
    for place in HANDED_OVER:
        parts += entry(place.partition(":")[2], pkgutil.resolve_name(f"sakiko_jax.{place}"))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    print(page(), end="")
