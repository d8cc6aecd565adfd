"""Asking an OpenAI-compatible endpoint for one reply."""

import os
from collections.abc import Callable

from ml_collections import FrozenConfigDict

from sakiko_jax.chat.messages import Message
from sakiko_jax.errors import InputError, import_optional
from sakiko_jax.studies.replies import CUT_OFF, REFUSED, Reply

Ask = Callable[[list[Message], int], Reply]
"""From a conversation and a limit of tokens to a reply."""

_STATUS_OF_ERROR = {"content_filter": REFUSED, "context_length_exceeded": CUT_OFF}
_SHORTEST_KEY = 8  # Shorter ones are placeholders, and may be ordinary words.


def connect(settings: FrozenConfigDict) -> Ask:
    """Makes a client from a config's `endpoint` section. It sends nothing yet.

    Returns:
      A function that makes one request, and raises InputError if that fails after its retries.
      The API key is removed from replies and errors, since a server may echo it.

    Raises:
      InputError: If the URL or the model's name is missing, or `openai` is not installed.
    """
    if not (settings.url.startswith(("http://", "https://")) and settings.model):
        raise InputError("An endpoint needs both endpoint.url, from http on, and endpoint.model.")
    openai, key = import_optional("openai", "openai"), os.environ.get(settings.key_variable, "")
    client = openai.OpenAI(
        base_url=settings.url,
        api_key=key or "none",
        timeout=settings.timeout,
        max_retries=settings.retries,
    )

    def redacted(text: str) -> str:
        return text.replace(key, "[key]") if len(key) >= _SHORTEST_KEY else text

    def ask(messages: list[Message], max_tokens: int) -> Reply:
        options = {settings.length_field: max_tokens, "temperature": settings.temperature}
        try:
            completion = client.chat.completions.create(
                model=settings.model, messages=messages, **options
            )
        except openai.APIError as error:
            if status := _STATUS_OF_ERROR.get(str(error.code)):
                return Reply("", status)
            raise InputError(
                f"The endpoint failed: {redacted(str(error))[:300].rstrip('.')}. Finished requests "
                "are stored, so the same command goes on from here."
            ) from None
        if not getattr(completion, "choices", None):
            raise InputError(
                "The endpoint's answer is not a chat completion. Does its URL end in /v1?"
            )
        choice = completion.choices[0]
        if choice.message.refusal or choice.finish_reason == "content_filter":
            return Reply(redacted(choice.message.refusal or ""), REFUSED)
        return Reply.of(redacted(choice.message.content or ""), choice.finish_reason == "length")

    return ask
