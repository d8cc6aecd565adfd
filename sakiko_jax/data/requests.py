"""Reads unlabelled traffic: the requests that an agent was sent, or will be."""

import dataclasses
import os
import warnings
from typing import Any

from sakiko_jax.chat.conversations import read_record
from sakiko_jax.data import decisions
from sakiko_jax.data.decisions import Decision
from sakiko_jax.errors import InputError

_LABELS = ("gold", "gold_reply", "logged", "candidates")


def read_requests(path: str | os.PathLike) -> list[Decision]:
    """Reads a file of conversations in any format, as one request a record.

    Labels are ignored, and a final assistant turn is left out. A line that holds nothing else, such
    as a greeting, is skipped with a warning.

    Args:
      path: The file.

    Returns:
      The requests in the file's order, each with a `gold` of "". One with no id has its number.

    Raises:
      InputError: For a malformed line or a repeated id, with its line, or if there are no requests.
    """
    lines = decisions.parse_rows(path, decisions.records(path), _parse_request)
    decisions.check_unique(lines)
    if not (requests := [line for line in lines if line.messages]):
        raise InputError(f"{path} has only the assistant's turns, so there is nothing to reply to.")
    if skipped := [line.origin for line in lines if not line.messages]:
        warnings.warn(
            f"Skipped {len(skipped):,} of {len(lines):,} lines, which have only the assistant's "
            f"turn. The first is {skipped[0]}.",
            stacklevel=2,
        )
    return requests


def _parse_request(value: dict[str, Any], number: int, origin: str) -> Decision:
    unlabelled = {key: item for key, item in value.items() if key.strip().lower() not in _LABELS}
    conversation = read_record(unlabelled)
    if not conversation.messages:
        raise InputError("'messages' is empty")
    line = decisions.as_logged(conversation, number, origin)
    return dataclasses.replace(line, messages=conversation.request)
