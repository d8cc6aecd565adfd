"""The limits on one conversation, each checked before the work that it guards."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from typing import Any

from sakiko_jax.errors import InputError

MAX_CHARACTERS = 10_000_000  # Some two million tokens, which is more than any model here reads.
MAX_ITEMS = 10_000  # Messages, and tools.
MAX_HISTORY = 50_000_000  # Messages in all the rows that are cut from a file's conversations.
TOO_MANY_CHARACTERS = (
    f"it is over the limit of {MAX_CHARACTERS:,} characters for one request. Shorten it, or leave "
    "it out"
)

_PIECE = 2**14  # Characters that are tokenised at a time.
_USUAL_CHARACTERS = 8  # For each token allowed. Within that, a whole prompt is cheap to tokenise.


def check_characters(record: Any) -> None:
    """Raises InputError if the text in a record, at any depth, is over `MAX_CHARACTERS`."""
    characters, level = 0, [record]
    while level:
        inner: list[Any] = []
        for value in level:
            if isinstance(value, str):
                characters += len(value)
            elif isinstance(value, list | tuple):
                inner += value
            elif isinstance(value, dict):
                inner += value.values()
        if (characters := characters + len(inner)) > MAX_CHARACTERS:
            raise InputError(TOO_MANY_CHARACTERS)
        level = inner


def check_count(items: Sized, noun: str) -> None:
    """Raises InputError if there are more `items` than `MAX_ITEMS`. It calls them `noun`."""
    if len(items) > MAX_ITEMS:
        raise InputError(f"it has {len(items):,} {noun}, and the limit is {MAX_ITEMS:,}")


def too_much_history() -> str:
    """What to say of a file whose `Conversation.history_size` adds up to over `MAX_HISTORY`."""
    return (
        "each assistant turn is a row that repeats the messages before it, and the limit is "
        f"{MAX_HISTORY:,} messages in all. Use fewer or shorter conversations"
    )


def check_tokens(
    messages: Sequence[Mapping[str, Any]],
    tools: Sequence[Mapping[str, Any]],
    most: int,
    tokenize: Callable[[str], Sized],
) -> None:
    """Refuses a prompt that is far too long, having tokenised only enough of it to know that.

    It passes one of up to twice the limit, since a template may write the same content in fewer
    tokens. The caller checks the exact length afterwards.

    Args:
      messages: As `chat_message` gives them.
      tools: On offer.
      most: The tokens that are allowed.
      tokenize: The model's.

    Raises:
      InputError: With a message that the caller begins with the row's origin.
    """
    texts = list(_texts(messages, tools))
    if (characters := sum(map(len, texts))) <= max(_USUAL_CHARACTERS * most, _PIECE):
        return
    text, tokens = "\n".join(texts), 0
    for start in range(0, len(text), _PIECE):
        if (tokens := tokens + len(tokenize(text[start : start + _PIECE]))) > 2 * most:
            raise InputError(
                f"the row has {characters:,} characters, which is far more than the {most:,} "
                "tokens that data.max_tokens or the model allows. Rows are never cut short"
            )


def _texts(messages: Sequence[Mapping[str, Any]], tools: Sequence[Any]) -> Iterator[str]:
    for message in messages:
        content = message["content"]
        # Many templates drop the reasoning of earlier turns.
        yield content.rpartition("</think>")[2] if message["role"] == "assistant" else content
        for call in message.get("tool_calls", ()):
            yield json.dumps(call["function"], ensure_ascii=False)
    for tool in tools:
        yield json.dumps(tool["function"], ensure_ascii=False)
