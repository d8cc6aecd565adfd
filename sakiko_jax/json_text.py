"""Parses JSON from logs, so that what it holds can be stored as JSON again."""

import json
from typing import Any

_DECODER = json.JSONDecoder(parse_constant=lambda _: None)


def parse_json(text: str) -> Any:
    """NaN and Infinity become null, and half an emoji, from text cut short, becomes "?"."""
    value = _DECODER.decode(text)
    if "\\ud" in text or "\\uD" in text:
        return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    return value
