"""The harness's three tools, which really run."""

import ast
import contextlib
import operator
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from rank_bm25 import BM25Plus

from sakiko_jax.chat.calls import Call
from sakiko_jax.chat.messages import Tool
from sakiko_jax.runs.hosts import on_first_host

_MOST_LETTERS = 2000  # Of a result.
_LARGEST, _LONGEST = 1e100, 500
_PYTHON_SECONDS, _PYTHON_BYTES, _PYTHON_OUTPUT = 5, 2**29, 2**20
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_LIMITED = f"""import resource, sys
resource.setrlimit(resource.RLIMIT_AS, ({_PYTHON_BYTES}, {_PYTHON_BYTES}))
resource.setrlimit(resource.RLIMIT_FSIZE, ({_PYTHON_OUTPUT}, {_PYTHON_OUTPUT}))
exec(sys.stdin.read(), {{"__name__": "__main__"}})
"""


def schema(name: str, description: str, *arguments: str) -> Tool:
    properties = {argument: {"type": "string"} for argument in arguments}
    parameters = {"type": "object", "properties": properties, "required": list(arguments)}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


STANDARD = [
    schema("search", "Look something up.", "query"),
    schema("calculator", "Evaluate an arithmetic expression.", "expression"),
    schema("python", "Run Python code and return what it prints.", "code"),
]
ARGUMENTS = {t["function"]["name"]: t["function"]["parameters"]["required"][0] for t in STANDARD}


def calculate(expression: str) -> str:
    """Numbers, brackets and `+ - * / // % **`, and nothing else. `^` is a power too.

    >>> calculate("(1 + 2)^3 / 4"), calculate("123456789 * 1000000007")
    ('6.75', '123456789864197523')
    """

    def value(node: ast.AST) -> Any:
        if isinstance(node, ast.Constant) and type(node.value) in (int, float):
            found: Any = node.value
        elif isinstance(node, ast.UnaryOp) and type(node.op) in _OPERATORS:
            found = _OPERATORS[type(node.op)](value(node.operand))
        elif isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
            left, right = value(node.left), value(node.right)
            if isinstance(node.op, ast.Pow):  # Floats overflow at once, where integers would grow.
                float(left) ** right
            found = _OPERATORS[type(node.op)](left, right)
        else:
            raise ValueError("only arithmetic on numbers is allowed")
        if isinstance(found, complex) or not abs(found) <= _LARGEST:
            raise ValueError("a value is too large, or not a real number")
        return found

    if len(expression) > _LONGEST:
        raise ValueError(f"an expression may have {_LONGEST} characters")
    result = value(ast.parse(expression.strip().replace("^", "**"), mode="eval").body)
    return str(result) if isinstance(result, int) else f"{result:.12g}"


def searcher(passages: Sequence[str], results: int) -> Callable[[str], str]:
    documents = [re.findall(r"\w+", passage.lower()) or [""] for passage in passages]
    index = BM25Plus(documents, delta=0)  # Its weights are positive, however small the corpus.

    def search(query: str) -> str:
        scores = index.get_scores(re.findall(r"\w+", query.lower()))
        best = np.argsort(-scores, kind="stable")[:results]
        return "\n".join(passages[i] for i in best if scores[i] > 0) or "Nothing was found."

    return search


def run_python(code: str) -> str:
    """With limits on time and memory. The code can do whatever else the user can."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        options: Any = {"stdout": output, "stderr": output, "cwd": folder, "env": {}}
        command = [sys.executable, "-I", "-c", _LIMITED]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, start_new_session=True, **options
        ) as child:
            try:
                child.communicate(code.encode(errors="replace"), _PYTHON_SECONDS)
            except subprocess.TimeoutExpired:
                raise ValueError(f"it ran for over {_PYTHON_SECONDS} seconds") from None
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
        output.seek(0)
        printed = output.read().decode(errors="replace").strip()
    if child.returncode:
        raise ValueError(printed.rpartition("\n")[2] or "it was stopped")
    return printed


@on_first_host
def call(functions: dict[str, Callable[[str], Any]], request: Call) -> tuple[str, bool]:
    """What goes back to the model, and whether that is an error."""
    name, arguments = request["name"], request["arguments"]
    try:
        if name not in functions:
            raise ValueError(f"the tool {name!r} is not available")
        given = (
            [arguments[ARGUMENTS[name]]] if ARGUMENTS[name] in arguments else [*arguments.values()]
        )
        if len(given) != 1:
            raise ValueError(f"{name} needs its {ARGUMENTS[name]}")
        return str(functions[name](str(given[0])))[:_MOST_LETTERS], False
    except Exception as error:  # A search may be the user's own code.
        return f"Error: {error}"[:_MOST_LETTERS], True
