"""Lists what the source leaves undocumented: `python -m tests.docstrings [FOLDER ...]`."""

import ast
import re
import sys
from pathlib import Path

SOURCE = Path(__file__).parent.parent / "sakiko_jax"
MOST_UNLISTED = 2  # A docstring may describe so few arguments in its prose.


def gaps(path):
    module = ast.parse(path.read_text(encoding="utf-8"))
    if not ast.get_docstring(module):
        yield f"{path}: the module has no docstring"
    for node in public(module):
        text, where = ast.get_docstring(node), f"{path}:{node.lineno}: {node.name}"
        if not text:
            yield f"{where} has no docstring"
        elif isinstance(node, ast.FunctionDef) and len(names := arguments(node)) > MOST_UNLISTED:
            listed = re.findall(r"^  \*{0,2}(\w+):", text, re.MULTILINE)
            if unlisted := [name for name in names if name not in listed]:
                yield f"{where} does not list the arguments {', '.join(unlisted)}"


def public(parent):
    """Its functions, classes and methods, less overrides, which their base class documents."""
    for node in parent.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and not node.name.startswith("_"):
            decorators = {ast.unparse(decorator) for decorator in node.decorator_list}
            if not decorators & {"override", "overload"}:
                yield node
            if isinstance(node, ast.ClassDef):
                yield from public(node)


def arguments(function):
    every = function.args.posonlyargs + function.args.args + function.args.kwonlyargs
    return [one.arg for one in every if one.arg not in ("self", "cls")]


def all_gaps(root):
    paths = sorted(root.rglob("*.py")) if root.is_dir() else [root]
    return [gap for path in paths for gap in gaps(path)]


if __name__ == "__main__":
    print(*(gap for root in sys.argv[1:] or [SOURCE] for gap in all_gaps(Path(root))), sep="\n")
