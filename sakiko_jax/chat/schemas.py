"""Puts a tool's arguments where chat templates look for them: in `parameters`, as JSON Schema."""

import re
from typing import Any

_SCHEMA_FIELDS = ("input_schema", "inputSchema")  # Anthropic's and MCP's.
# These are addressed to the program that runs the tool, and no model is shown them.
_CLIENT_FIELDS = {
    *("cache_control", "defer_loading", "allowed_callers", "eager_input_streaming"),
    *("title", "annotations", "icons", "execution", "outputSchema", "output_schema", "_meta"),
}
_JSON_TYPES = {
    name: json_type
    for json_type, names in {
        "string": "str",
        "integer": "int",
        "number": "float",
        "boolean": "bool",
        "array": "list tuple set",
        "object": "dict",
    }.items()
    for name in (json_type, *names.split())
}
_OPTIONAL = re.compile(r",\s*(optional|default)\b.*", re.IGNORECASE | re.DOTALL)


def function_schema(tool: dict[str, Any], takes_text: bool = False) -> dict[str, Any]:
    """A tool as OpenAI describes a function. One that is in that form already only loses `type`.

    >>> function_schema({"name": "f", "parameters": {"n": {"type": "int, optional"}}})["parameters"]
    {'type': 'object', 'properties': {'n': {'type': 'integer'}}, 'required': []}

    Args:
      tool: With a name, and out of any wrapper.
      takes_text: Whether it is one of OpenAI's custom tools, whose one input is free text.
    """
    function = {key: value for key, value in tool.items() if key != "type"}
    if field := next((key for key in _SCHEMA_FIELDS if key in function), None):
        function = {
            "parameters" if key == field else key: value
            for key, value in function.items()
            if key not in _CLIENT_FIELDS and value is not None
        }
    elif takes_text:
        function.setdefault("parameters", {"input": {"type": "string"}})
    if _lists_arguments(function.get("parameters")):
        function["parameters"] = _object_schema(function["parameters"])
    return function


def _lists_arguments(parameters: Any) -> bool:
    """Whether these map each argument's name straight to its description, as xLAM's do."""
    if not isinstance(parameters, dict) or not parameters:
        return False
    return all(
        isinstance(value, dict) and isinstance(value.get("type", value.get("description")), str)
        for value in parameters.values()
    )


def _object_schema(arguments: dict[str, dict[str, Any]]) -> dict[str, Any]:
    properties, required = {}, []
    for name, argument in arguments.items():
        written = argument.get("type", "")
        plain = _OPTIONAL.sub("", written).strip()
        is_required = plain == written.strip() and not plain.startswith("Optional[")
        schema = dict(argument)
        if isinstance(schema.get("required"), bool):
            is_required = schema.pop("required")
        typed, is_exact = _json_type(plain)
        if not is_exact:
            schema["description"] = f"{schema.get('description') or ''} (type: {plain})".strip()
        properties[name] = typed | {key: value for key, value in schema.items() if key != "type"}
        required += [name] * is_required
    return {"type": "object", "properties": properties, "required": required}


def _json_type(written: str, depth: int = 0) -> tuple[dict[str, Any], bool]:
    """The schema of a Python type, such as `List[int]`, and whether it says all that that does."""
    head, _, inner = written.removesuffix("]").partition("[")
    if (kind := _JSON_TYPES.get(head.strip().lower())) is None:
        return _json_type(inner, 1) if head == "Optional" and not depth else ({}, not written)
    if kind == "array" and inner and depth < 5 and "," not in inner:
        items, is_exact = _json_type(inner, depth + 1)
        return {"type": kind} | ({"items": items} if items else {}), is_exact
    return {"type": kind}, not inner
