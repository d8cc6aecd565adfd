"""Who answers: a model that runs here, an OpenAI-compatible endpoint, or the user's function."""

import abc
import concurrent.futures
import contextvars
from collections.abc import Sequence
from typing import Any

from ml_collections import FrozenConfigDict
from typing_extensions import override

from sakiko_jax.backends.interface import LanguageModel
from sakiko_jax.chat.messages import Message
from sakiko_jax.report.progress import progress_bar
from sakiko_jax.runs import files, store
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.runs.hosts import on_first_host
from sakiko_jax.studies.backtrace import endpoint
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.models import model_for, planned_model, prompts_digest
from sakiko_jax.studies.replies import CUT_OFF, Grader, Reply, generate


class Responder(abc.ABC):
    """Anything that replies to conversations. It is less than a `LanguageModel`: it has no tokens.

    Attributes:
      identity: What a plan records of it, with the fields of `headings.PlannedModel`.
    """

    identity: dict[str, Any]

    def planned(self, requests: Sequence[str]) -> dict[str, Any]:
        """The fields of a plan that fix how it replies to these `requests`."""
        return {"model": self.identity}

    @abc.abstractmethod
    def replies(
        self,
        title: str,
        conversations: Sequence[list[Message]],
        max_tokens: int,
        folder: RunFolder,
        grade: Grader | None,
    ) -> list[Reply]:
        """Replies to each conversation. Replies are stored as they finish, for a resumed run.

        Args:
          title: Of the progress bar. The same conversation under another title is asked again.
          conversations: Each ends with a user's message.
          max_tokens: Where a reply is cut off. The user's function is not told it.
          folder: Whose checkpoints hold the replies.
          grade: Gives each reply's `action`, from its conversation's index and its text.
        """


def responder_for(config: FrozenConfigDict, model: Any) -> Responder:
    """The endpoint if the config names one; else `model`; else the model that the config names.

    Args:
      config: A Backtrace run's.
      model: What the user passed to `run`: a model, a function from messages to text, or None.

    Raises:
      InputError: If the endpoint's settings are incomplete, or the model cannot be run.
    """
    settings = config.endpoint
    if settings.url or settings.model:
        return _ByRequest(settings.model, endpoint.connect(settings), settings.concurrency)
    if callable(model) and not hasattr(model, "generate"):
        name = getattr(model, "__name__", type(model).__name__)
        return _ByRequest(name, lambda messages, _: Reply.of(model(messages)), concurrency=1)
    return _Local(model_for(config, model), config)


class _Local(Responder):
    """A model that runs here, in batches."""

    def __init__(self, model: LanguageModel, config: FrozenConfigDict) -> None:
        self.identity, self._model, self._config = vars(model.identity), model, config

    @override
    def planned(self, requests: Sequence[str]) -> dict[str, Any]:
        return planned_model(self._model) | {"prompts": prompts_digest(self._model, requests)}

    @override
    def replies(
        self,
        title: str,
        conversations: Sequence[list[Message]],
        max_tokens: int,
        folder: RunFolder,
        grade: Grader | None,
    ) -> list[Reply]:
        model = self._model
        prompts = [model.encode(messages, []) for messages in conversations]
        # A conversation that leaves no room for a reply counts as cut off, as at an endpoint.
        replies = [Reply("", CUT_OFF)] * len(prompts)
        fitting = [
            i for i, p in enumerate(prompts) if not model.identity.no_room(len(p), max_tokens)
        ]
        if not fitting:
            return replies
        (written,) = generate(
            Checkpointed(model, folder, self._config),
            title,
            [prompts[i] for i in fitting],
            max_tokens,
            grade=(lambda row, text: grade(fitting[row], text)) if grade else None,
        )
        for i, reply in zip(fitting, written, strict=True):
            replies[i] = reply
        return replies


class _ByRequest(Responder):
    """Something that takes one conversation at a time. Each reply is kept as text, in a file."""

    def __init__(self, name: str, ask: endpoint.Ask, concurrency: int) -> None:
        self.identity, self._ask, self._concurrency = {"name": name}, ask, concurrency

    @override
    def replies(
        self,
        title: str,
        conversations: Sequence[list[Message]],
        max_tokens: int,
        folder: RunFolder,
        grade: Grader | None,
    ) -> list[Reply]:
        replies = self._ungraded(title, conversations, max_tokens, folder)
        if grade is None:
            return replies
        return [reply._replace(action=grade(i, reply.text)) for i, reply in enumerate(replies)]

    @on_first_host
    def _ungraded(
        self, title: str, conversations: Sequence[list[Message]], max_tokens: int, folder: RunFolder
    ) -> list[Reply]:
        directory = folder.checkpoints / "replies"
        names = [f"{files.digest([title, turns, max_tokens])[:32]}.json" for turns in conversations]
        stored = set(store.names(directory))
        waiting = {
            name: turns
            for name, turns in zip(names, conversations, strict=True)
            if name not in stored
        }

        def fetch(name: str) -> None:
            reply = self._ask(waiting[name], max_tokens)
            files.write_json(directory / name, {"text": reply.text, "status": reply.status})

        # After a failure, requests under way still finish and are stored, and no others start.
        pool = concurrent.futures.ThreadPoolExecutor(self._concurrency)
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
        return [Reply(**files.read_json(directory / name)) for name in names]
