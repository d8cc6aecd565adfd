"""The model under study, as a study sees it."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import jax
import numpy as np
from jaxtyping import Float
from ml_collections import FrozenConfigDict

from sakiko_jax.data.chat import Chat, Message, Tool
from sakiko_jax.engine import cost, generation, gradients, prefill, scoring, training
from sakiko_jax.engine.batching import Batching, Sizes
from sakiko_jax.engine.kernels import fetch
from sakiko_jax.engine.request import Candidates, Prompts
from sakiko_jax.engine.scoring import Captures, Point, Progress
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import Edit, Edits
from sakiko_jax.models import loading
from sakiko_jax.models.mesh import DATA, MODEL, make_mesh, weight_bytes
from sakiko_jax.models.model import Model, load_tokenizer, read_end_tokens
from sakiko_jax.runs.files import array_digest, digest

T = TypeVar("T")

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"
LOCAL = "local folder"
_EFFICIENCY = 0.65  # About what the engine reaches of the rate of one large matmul.


@dataclasses.dataclass(frozen=True)
class Identity:
    """What a plan records of a model."""

    name: str
    revision: str
    dtype: str
    layers: int
    width: int
    max_length: int
    vocab: int
    short_length: int  # See `Spec`.
    experts: tuple[int, ...]  # How many each layer has.

    def no_room(self, length: int, max_tokens: int) -> str | None:
        return generation.no_room(length, max_tokens, self.short_length, self.max_length)

    def check_width(self, name: str, width: int) -> None:
        if width != self.width:
            raise InputError(f"{name} has width {width}, and the model has width {self.width}.")


class Encoder(Protocol):
    def describe(self) -> dict[str, str]: ...
    def prompt_ids(self, messages: Sequence[Message], tools: Sequence[Tool]) -> list[int]: ...
    def text_ids(self, text: str) -> list[int]: ...
    def reply_text(self, ids: Sequence[int]) -> str: ...
    def call_text(self, name: str, arguments: Any) -> str: ...


class Forecast(NamedTuple):
    tokens: int  # Once prefixes are shared.
    seconds: float
    peak_bytes: int  # On each device.


class Scorer(Protocol):
    """The methods mean what the engine's functions of the same names do."""

    @property
    def identity(self) -> Identity: ...

    @property
    def encoder(self) -> Encoder: ...

    @property
    def wave_tokens(self) -> int:
        """How many tokens of rows keep every device busy."""

    def score_each(
        self, prompts: Prompts, candidates: Candidates, edits: Sequence[Edits], progress: Progress
    ) -> Iterator[tuple[int, Float[np.ndarray, "arms rows K"]]]: ...

    def score_and_capture(
        self,
        prompts: Prompts,
        candidates: Candidates,
        points: Sequence[Point],
        last: int,
        progress: Progress,
    ) -> tuple[Float[np.ndarray, "rows K"], Captures]: ...

    def gradient(
        self,
        prompts: Prompts,
        candidates: Candidates,
        weights: Float[np.ndarray, " K"],
        point: Point,
        progress: Progress,
    ) -> Float[np.ndarray, "rows D"]: ...


class Subject(Scorer, Protocol):
    def capture(self, prompts: Prompts, points: Sequence[Point], last: int) -> Captures: ...

    def generate(
        self, prompts: Prompts, edit: Edit | None, max_tokens: int, progress: Progress
    ) -> list[list[list[int]]]:
        """Greedy, by arm, of which there is one with no edit, and by row. No end tokens."""

    def forecast(
        self, prompts: Prompts, candidates: Candidates, arms: Mapping[int, float]
    ) -> Forecast | None:
        """Of one unedited pass, and so many arms from each layer on. None if it cannot be told."""


def portable_name(model: dict[str, Any]) -> str:
    """A planned model's hub name, for a file that travels. Empty if it has none."""
    return model["name"] if "/" in model["name"] else ""


def model_keys() -> dict[str, Any]:
    """The config sections that every study of a model has."""
    return {
        "model": {"name": DEFAULT_MODEL, "revision": "", "dtype": "auto"},
        "execution": {
            "mesh": (),
            "block": 0,
            "tree": 0,
            "arms": 0,
            "fused": False,
            "checkpoint_tokens": 0,
        },
    }


class Ported:
    """A Hugging Face model on our engine. Its weights load when they are first needed."""

    def __init__(self, config: FrozenConfigDict, model: Model | None) -> None:
        execution, wanted = config.execution, config.model
        self._batching = Batching(execution.block, execution.tree, execution.arms, execution.fused)
        if model:
            name, folder, dtype, spec = model.name, Path(model.folder), model.dtype, model.spec
        else:
            name, dtype = wanted.name, loading.resolve_dtype(wanted.dtype)
            folder = loading.locate(name, wanted.revision or None)
            spec, _ = loading.read_architecture(folder)
        revision, self._spec, self._dtype = loading.revision_of(folder), spec, dtype
        self._load = functools.cache(
            lambda: model or loading.load(name, dtype.name, revision, execution.mesh)
        )
        # Late, so that a plan can be frozen on a laptop for a model that needs a pod.
        self._mesh = lambda: model.mesh if model else make_mesh(spec, dtype, execution.mesh)
        # A path is no part of a plan; the revision then holds a hash of the files.
        shown = LOCAL if Path(name).expanduser().is_dir() else name
        if model and not loading.is_as_loaded(model):
            hashes = [array_digest(fetch(leaf)) for leaf in jax.tree.leaves(model.params)]
            shown, revision = "changed weights", f"sha256:{digest(hashes)}"
        self.identity = Identity(
            shown,
            revision,
            dtype.name,
            len(spec.blocks),
            spec.width,
            spec.max_length,
            spec.vocab,
            spec.short_length,
            tuple(b.experts.count if b.experts else 0 for b in spec.blocks),
        )
        self._folder, self.encoder = folder, Chat(load_tokenizer(str(folder)))

    @property
    def wave_tokens(self) -> int:
        return self._sizes().tree * self._mesh().shape[DATA]

    def _sizes(self) -> Sizes:
        return Sizes(self._batching, self._spec, self._dtype, self._mesh())

    def _call(self, function: Callable[..., T], *args: Any, **options: Any) -> T:
        return function(self._load(), *args, batching=self._batching, **options)

    def score_each(
        self, prompts: Prompts, candidates: Candidates, edits: Sequence[Edits], progress: Progress
    ) -> Iterator[tuple[int, Float[np.ndarray, "arms rows K"]]]:
        return self._call(scoring.score_each, prompts, candidates, edits, progress=progress)

    def score_and_capture(
        self,
        prompts: Prompts,
        candidates: Candidates,
        points: Sequence[Point],
        last: int,
        progress: Progress,
    ) -> tuple[Float[np.ndarray, "rows K"], Captures]:
        arguments = prompts, candidates, points, last
        return self._call(scoring.score_and_capture, *arguments, progress=progress)

    def gradient(
        self,
        prompts: Prompts,
        candidates: Candidates,
        weights: Float[np.ndarray, " K"],
        point: Point,
        progress: Progress,
    ) -> Float[np.ndarray, "rows D"]:
        arguments = prompts, candidates, weights, *point
        return self._call(gradients.gradient, *arguments, progress=progress)

    def capture(self, prompts: Prompts, points: Sequence[Point], last: int) -> Captures:
        return self._call(scoring.capture, prompts, points, last)

    def generate(
        self, prompts: Prompts, edit: Edit | None, max_tokens: int, progress: Progress
    ) -> list[list[list[int]]]:
        options = {"max_tokens": max_tokens, "progress": progress}
        replies = self._call(generation.generate, prompts, edit, **options)
        ends, arms = self.end_tokens, replies if edit else [replies]
        return [[[token for token in reply if token not in ends] for reply in arm] for arm in arms]

    @functools.cached_property
    def end_tokens(self) -> list[int]:
        return read_end_tokens(self._folder)

    @property
    def end_of_turn(self) -> list[int]:
        """The token with which the model ends its turn, if that is known."""
        own = self.encoder.tokenizer.eos_token_id
        return [own] if own in self.end_tokens else self.end_tokens[-1:]

    def prefill(
        self, prompts: Prompts, point: Point, progress: Progress
    ) -> Iterator[prefill.Prefilled]:
        return self._call(prefill.prefill, prompts, point, progress=progress)

    def train(self, prompts: Prompts, targets: Prompts, edit: Edit, **options: Any) -> Edit:
        return self._call(training.train, prompts, targets, edit, **options)

    def forecast(
        self, prompts: Prompts, candidates: Candidates, arms: Mapping[int, float]
    ) -> Forecast:
        spec, sizes, mesh = self._spec, self._sizes(), self._mesh()
        size = cost.tally(spec, sizes, prompts, candidates)
        work = cost.flops(spec, size)
        work += sum(count * cost.flops(spec, size, layer + 1) for layer, count in arms.items())
        rate = _EFFICIENCY * cost.matmul_rate(self._dtype) * mesh.size
        working = sizes.arms(size.capacity) * sizes.bytes_per_arm(size.capacity)
        weights = weight_bytes(spec, self._dtype, mesh.shape[MODEL])
        return Forecast(size.nodes, work / rate, weights + working)
