"""Parses JSON from logs and replies, so that what it holds can be stored as JSON again."""

import json
import math
from typing import Any

MAX_DEPTH = 200  # Well short of where Python, which recurses, could no longer write it out.


def _finite(number: str) -> float | None:
    return value if math.isfinite(value := float(number)) else None


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def parse_json(text: str) -> Any:
    r"""Like `json.loads`, but replaces what strict JSON in UTF-8 cannot hold.

    NaN and infinities become None. A lone surrogate, which is left when text is cut in the middle
    of an emoji, becomes "?".

    >>> parse_json(r'{"score": NaN, "size": 1e999, "text": "cut \ud83d"}')
    {'score': None, 'size': None, 'text': 'cut ?'}

    Raises:
      ValueError: If `text` is not JSON, or is nested more than `MAX_DEPTH` deep.
    """
    try:
        value = _DECODER.decode(text)
        too_deep = text.count("[") + text.count("{") > MAX_DEPTH and _depth(value) > MAX_DEPTH
    except RecursionError:
        too_deep = True
    if too_deep:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    if "\\ud" in text or "\\uD" in text:
        return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    return value


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if type(item) in (dict, list)]:
        depth += 1
        level = [item for x in level for item in (x.values() if type(x) is dict else x)]
    return depth
