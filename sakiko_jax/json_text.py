"""Parses JSON from logs, so that what it holds can be stored as JSON again."""

import json
from typing import Any

_DECODER = json.JSONDecoder(parse_constant=lambda _: None)


def parse_json(text: str) -> Any:
    r"""Like `json.loads`, but replaces what strict JSON in UTF-8 cannot hold.

    NaN and Infinity become None. A lone surrogate, which is left when text is cut in the middle of
    an emoji, becomes "?".

    >>> parse_json(r'{"score": NaN, "text": "cut \ud83d"}')
    {'score': None, 'text': 'cut ?'}

    Raises:
      ValueError: If `text` is not JSON.
    """
    value = _DECODER.decode(text)
    if "\\ud" in text or "\\uD" in text:
        return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    return value
