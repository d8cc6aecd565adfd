"""The three standard tools, which really run in the agent loop: search, calculator and Python."""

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

Functions = dict[str, Callable[[str], Any]]
"""What runs each tool, by its name. Each takes the tool's one argument, as text."""

_LONGEST_RESULT, _LONGEST_EXPRESSION = 2000, 500  # In characters.
_LARGEST_VALUE = 1e100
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
_RUN_WITH_LIMITS = f"""import resource, sys
resource.setrlimit(resource.RLIMIT_AS, ({_PYTHON_BYTES}, {_PYTHON_BYTES}))
resource.setrlimit(resource.RLIMIT_FSIZE, ({_PYTHON_OUTPUT}, {_PYTHON_OUTPUT}))
exec(sys.stdin.read(), {{"__name__": "__main__"}})
"""


def schema(name: str, description: str, *arguments: str) -> Tool:
    """The schema of a tool with a `name`, a `description` and `arguments` that are required text.

    >>> schema("search", "Look something up.", "query")["function"]["parameters"]["required"]
    ['query']
    """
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
"""The name of each standard tool's one argument."""


def calculate(expression: str) -> str:
    """Evaluates numbers, brackets and `+ - * / // % **`, and nothing else. `^` is a power too.

    Returns:
      An integer in full, or another number to 12 significant digits.

    Raises:
      SyntaxError: If the expression cannot be parsed.
      ValueError: If it is not arithmetic, is over 500 characters, or has a value that is complex or
        beyond 10^100.
      ArithmeticError: On a division by zero, or a power that overflows.

    >>> calculate("(1 + 2)^3 / 4"), calculate("123456789 * 1000000007")
    ('6.75', '123456789864197523')
    """
    if len(expression) > _LONGEST_EXPRESSION:
        raise ValueError(f"an expression may have {_LONGEST_EXPRESSION} characters")
    value = _evaluate(ast.parse(expression.strip().replace("^", "**"), mode="eval").body)
    return str(value) if isinstance(value, int) else f"{value:.12g}"


def _evaluate(node: ast.AST) -> float:
    if isinstance(node, ast.Constant) and type(node.value) in (int, float):
        value: Any = node.value
    elif isinstance(node, ast.UnaryOp) and type(node.op) in _OPERATORS:
        value = _OPERATORS[type(node.op)](_evaluate(node.operand))
    elif isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        left, right = _evaluate(node.left), _evaluate(node.right)
        if isinstance(node.op, ast.Pow):  # Floats overflow at once, where integers would grow.
            float(left) ** right
        value = _OPERATORS[type(node.op)](left, right)
    else:
        raise ValueError("only arithmetic on numbers is allowed")
    if isinstance(value, complex) or not abs(value) <= _LARGEST_VALUE:
        raise ValueError("a value is too large, or not a real number")
    return value


def searcher(passages: Sequence[str], results: int) -> Callable[[str], str]:
    """Indexes `passages` for BM25, and gives a search for the best `results` of them, one a line.

    >>> search = searcher(["Velmere lies on the Amber.", "Zarwick lies on the Otter."], results=1)
    >>> search("Where is Zarwick?"), search("Paris")
    ('Zarwick lies on the Otter.', 'Nothing was found.')
    """
    documents = [re.findall(r"\w+", passage.lower()) or [""] for passage in passages]
    index = BM25Plus(documents, delta=0)  # Its weights are positive, however small the corpus.

    def search(query: str) -> str:
        scores = index.get_scores(re.findall(r"\w+", query.lower()))
        best = np.argsort(-scores, kind="stable")[:results]
        return "\n".join(passages[i] for i in best if scores[i] > 0) or "Nothing was found."

    return search


def run_python(code: str) -> str:
    """Runs code in a new interpreter, with 5 seconds and 512 MB, and gives what it prints.

    This is no security boundary: the code can do whatever else the user can.

    Raises:
      ValueError: If it runs out of time, or fails; then with the last line that it printed.
    """
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        options: Any = {"stdout": output, "stderr": output, "cwd": folder, "env": {}}
        command = [sys.executable, "-I", "-c", _RUN_WITH_LIMITS]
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
def call(functions: Functions, request: Call) -> tuple[str, bool]:
    """Runs one of the model's calls. A lone argument is accepted under any name.

    Args:
      functions: The tools that can run.
      request: The call, from `parse_calls`.

    Returns:
      The text that goes back to the model, cut to 2,000 characters, and whether it is an error.

    >>> call({"calculator": calculate}, {"name": "calculator", "arguments": {"x": "6 * 7"}})
    ('42', False)
    """
    name, arguments = request["name"], request["arguments"]
    try:
        if name not in functions:
            raise ValueError(f"the tool {name!r} is not available")
        expected = ARGUMENTS[name]
        values = [arguments[expected]] if expected in arguments else [*arguments.values()]
        if len(values) != 1:
            raise ValueError(f"{name} needs its {expected}")
        return str(functions[name](str(values[0])))[:_LONGEST_RESULT], False
    except Exception as error:  # A search may be the user's own code.
        return f"Error: {error}"[:_LONGEST_RESULT], True
