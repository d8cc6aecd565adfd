"""Who answers: our JAX model, an OpenAI-compatible endpoint, or the user's own function."""

import concurrent.futures
import contextvars
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from ml_collections import FrozenConfigDict

from sakiko_jax.chat.messages import Message
from sakiko_jax.errors import InputError, optional
from sakiko_jax.report.progress import progress_bar
from sakiko_jax.runs import files, store
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.runs.hosts import on_first_host
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.models import model_for
from sakiko_jax.studies.replies import CUT_OFF, REFUSED, Reply, generate


class Backend(Protocol):
    @property
    def identity(self) -> dict[str, Any]: ...

    def replies(
        self, title: str, conversations: Sequence[list[Message]], max_tokens: int, folder: RunFolder
    ) -> list[Reply]:
        """Stored as they finish. The same conversation under another title is asked again."""


def backend_for(config: FrozenConfigDict, model: Any) -> Backend:
    if config.endpoint.url or config.endpoint.model:
        return _endpoint(config.endpoint)
    if callable(model) and not hasattr(model, "generate"):
        identity = {"name": getattr(model, "__name__", type(model).__name__)}
        return OneByOne(identity, lambda messages, _: Reply.of(model(messages)), 1)
    return Local(config, model)


class Local:
    def __init__(self, config: FrozenConfigDict, model: Any) -> None:
        self._config, self._model = config, model_for(config, model)
        self.identity = vars(self._model.identity)

    def replies(
        self, title: str, conversations: Sequence[list[Message]], max_tokens: int, folder: RunFolder
    ) -> list[Reply]:
        model = self._model
        prompts = dict(enumerate(model.encode(turns, []) for turns in conversations))
        fitting = {
            i: p for i, p in prompts.items() if not model.identity.no_room(len(p), max_tokens)
        }
        found = dict.fromkeys(prompts, Reply("", CUT_OFF))
        if fitting:
            checkpointed = Checkpointed(model, folder, self._config)
            (made,) = generate(checkpointed, title, list(fitting.values()), max_tokens)
            found.update(zip(fitting, made, strict=True))
        return list(found.values())


class OneByOne(NamedTuple):
    identity: dict[str, Any]
    ask: Callable[[list[Message], int], Reply]
    at_once: int

    @on_first_host
    def replies(
        self, title: str, conversations: Sequence[list[Message]], max_tokens: int, folder: RunFolder
    ) -> list[Reply]:
        shelf = folder.checkpoints / "replies"
        names = [f"{files.digest([title, turns, max_tokens])[:32]}.json" for turns in conversations]
        stored = set(store.names(shelf))
        waiting = {
            n: turns for n, turns in zip(names, conversations, strict=True) if n not in stored
        }

        def fetch(name: str) -> None:
            reply = self.ask(waiting[name], max_tokens)
            files.write_json(shelf / name, {"text": reply.text, "status": reply.status})

        # After a failure, requests under way still finish and are stored, and no others start.
        pool = concurrent.futures.ThreadPoolExecutor(self.at_once)
        try:
            with progress_bar(title, len(waiting)) as advance:
                jobs = [
                    pool.submit(contextvars.copy_context().run, fetch, name) for name in waiting
                ]
                for job in concurrent.futures.as_completed(jobs):
                    job.result()
                    advance(1)
        finally:
            pool.shutdown(cancel_futures=True)
        return [Reply(**files.read_json(shelf / name)) for name in names]


def _endpoint(settings: FrozenConfigDict) -> OneByOne:
    if not (settings.url.startswith(("http://", "https://")) and settings.model):
        raise InputError("An endpoint needs both endpoint.url, from http on, and endpoint.model.")
    openai, key = optional("openai", "openai"), os.environ.get(settings.key_variable, "")
    client = openai.OpenAI(
        base_url=settings.url,
        api_key=key or "none",
        timeout=settings.timeout,
        max_retries=settings.retries,
    )

    def hidden(text: str) -> str:
        """A server may echo the key. Short ones are placeholders, and may be ordinary words."""
        return text.replace(key, "[key]") if len(key) >= 8 else text

    def ask(messages: list[Message], max_tokens: int) -> Reply:
        options = {settings.length_field: max_tokens, "temperature": settings.temperature}
        try:
            made = client.chat.completions.create(
                model=settings.model, messages=messages, **options
            )
        except openai.APIError as error:
            if error.code in ("content_filter", "context_length_exceeded"):
                return Reply("", REFUSED if error.code == "content_filter" else CUT_OFF)
            raise InputError(
                f"The endpoint failed: {hidden(str(error))[:300].rstrip('.')}. Finished requests "
                "are stored, so the same command goes on from here."
            ) from None
        if not getattr(made, "choices", None):
            raise InputError(
                "The endpoint's answer is not a chat completion. Does its URL end in /v1?"
            )
        choice = made.choices[0]
        if choice.message.refusal or choice.finish_reason == "content_filter":
            return Reply(hidden(choice.message.refusal or ""), REFUSED)
        return Reply.of(hidden(choice.message.content or ""), choice.finish_reason == "length")

    return OneByOne({"name": settings.model}, ask, settings.concurrency)
