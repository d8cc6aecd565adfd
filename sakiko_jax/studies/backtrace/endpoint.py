"""Asking an OpenAI-compatible endpoint for one reply."""

import os
import re
from collections.abc import Callable
from typing import Any

from ml_collections import FrozenConfigDict

from sakiko_jax.chat.messages import Message
from sakiko_jax.errors import InputError, import_optional
from sakiko_jax.studies.replies import CUT_OFF, REFUSED, Reply

Ask = Callable[[list[Message], int], Reply]
"""From a conversation and a limit of tokens to a reply."""

_STATUS_OF_ERROR = {"content_filter": REFUSED, "context_length_exceeded": CUT_OFF}
# Only OpenAI gives a code for this. vLLM, llama.cpp and others say it in the message of a 400.
_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|maximum model length|(prompt|input) is too long", re.I
)
_ADVICE_FOR_OPTION = {
    "temperature": "Reasoning models take only their default: set endpoint.temperature=1",
    "max_tokens": "Set endpoint.length_field=max_completion_tokens",
}
_SHORTEST_KEY = 8  # Shorter ones are placeholders, and may be ordinary words.


def connect(settings: FrozenConfigDict) -> Ask:
    """Makes a client from a config's `endpoint` section. It sends nothing yet.

    Returns:
      A function that makes one request, and raises InputError if that fails after its retries.
      The API key is removed from replies and errors, since a server may echo it.

    Raises:
      InputError: If the URL or the model's name is missing, or `openai` is not installed.
    """
    if not (settings.url and settings.model):
        raise InputError("An endpoint needs both endpoint.url and endpoint.model.")
    openai, key = import_optional("openai", "openai"), os.environ.get(settings.key_variable, "")
    client = openai.OpenAI(
        base_url=settings.url,
        api_key=key or "none",
        timeout=settings.timeout,
        max_retries=settings.retries,
    )

    def redacted(text: str) -> str:
        return text.replace(key, "[key]") if len(key) >= _SHORTEST_KEY else text

    def request(messages: list[Message], options: dict[str, Any]) -> Any:
        try:
            return client.chat.completions.create(
                model=settings.model, messages=messages, **options
            )
        except openai.BadRequestError as error:
            # Some models refuse the option even at 1, which is what they use without it.
            if _refused_option(error) != "temperature" or options.pop("temperature", 0) != 1:
                raise
            return request(messages, options)

    def ask(messages: list[Message], max_tokens: int) -> Reply:
        options = {settings.length_field: max_tokens, "temperature": settings.temperature}
        try:
            completion = request(messages, options)
        except openai.APIError as error:
            if status := _status_of(error):
                return Reply("", status)
            advice = "Finished requests are stored, so the same command goes on from here"
            if option := _refused_option(error):
                advice = f"{_ADVICE_FOR_OPTION[option]}, and use a new folder"
            raise InputError(
                f"The endpoint failed: {redacted(str(error))[:300].rstrip('.')}. {advice}."
            ) from None
        if not getattr(completion, "choices", None):
            raise InputError(
                "The endpoint's answer is not a chat completion. Does its URL end in /v1?"
            )
        choice = completion.choices[0]
        if choice.message.refusal or choice.finish_reason == "content_filter":
            return Reply(redacted(choice.message.refusal or ""), REFUSED)
        return Reply.of(redacted(_text(choice.message.content)), choice.finish_reason == "length")

    return ask


def _status_of(error: Any) -> str | None:
    """That of a reply, if the error is about this one conversation and the run can go on."""
    if getattr(error, "status_code", None) in (400, 413, 422) and _TOO_LONG.search(str(error.body)):
        return CUT_OFF
    return _STATUS_OF_ERROR.get(str(error.code))


def _refused_option(error: Any) -> str | None:
    named = re.search(r"Unsupported (?:parameter|value): \W*(temperature|max_tokens)", str(error))
    return named[1] if named else None


def _text(content: str | list[dict[str, Any]] | None) -> str:
    """Some servers send a list of parts, with the model's reasoning in parts of another type."""
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return content or ""
