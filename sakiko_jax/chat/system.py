"""Adds text to a conversation's system prompt."""

from collections.abc import Sequence

from sakiko_jax.chat.messages import Message


def with_system(messages: Sequence[Message], default: str, line: str = "") -> list[Message]:
    """A conversation with its system prompt completed.

    Args:
      messages: They are not changed.
      default: The system prompt for a conversation that has none; perhaps empty.
      line: Ends the system prompt, after a blank line; perhaps empty.

    >>> with_system([{"role": "user", "content": "Hi"}], "Be kind.", "Ask first.")[0]
    {'role': 'system', 'content': 'Be kind.\\n\\nAsk first.'}
    """
    has_one = messages[0]["role"] == "system"
    first = messages[0] if has_one else {"role": "system", "content": default}
    content = "\n\n".join(filter(None, [first["content"], line]))
    return [first | {"content": content}, *messages[has_one:]] if content else list(messages)
