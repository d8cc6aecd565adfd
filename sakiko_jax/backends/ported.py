"""A Hugging Face model on this package's engine."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import Float
from typing_extensions import override

from sakiko_jax.backends.interface import Forecast, Identity, LanguageModel
from sakiko_jax.chat.messages import Message, Tool
from sakiko_jax.chat.templates import ChatTemplate
from sakiko_jax.engine import cost, generation, gradients, prefill, scoring, training
from sakiko_jax.engine.batching import Batching, Sizes
from sakiko_jax.engine.programs import fetch
from sakiko_jax.engine.request import Candidates, Prompts
from sakiko_jax.engine.scoring import Captures, Point, Progress
from sakiko_jax.home import user_path
from sakiko_jax.interventions import Edit, Edits
from sakiko_jax.models import loading
from sakiko_jax.models.mesh import DATA, MODEL, make_mesh, weight_bytes
from sakiko_jax.models.model import Checkpoint, Model, load_tokenizer, read_end_tokens
from sakiko_jax.models.spec import Spec
from sakiko_jax.runs.files import array_digest, digest

T = TypeVar("T")

_EFFICIENCY = 0.65  # About what the engine reaches of the rate of one large matmul.


@dataclasses.dataclass(eq=False)
class PortedModel(LanguageModel):
    """Shares prefixes and lower layers between rows and arms. Build one with `named` or `loaded`.

    Beyond `LanguageModel`, it can `prefill` and `train`.

    Attributes:
      name: A hub name, or a folder as the user gave it.
      checkpoint: Where its files are.
      spec: Its architecture.
      dtype: Of its weights.
      batching: Sizes that trade memory for speed.
      mesh_shape: Devices along (arms, data, model); empty to choose.
      given: The weights, if the user has loaded them already.
    """

    name: str
    checkpoint: Checkpoint
    spec: Spec
    dtype: np.dtype
    batching: Batching
    mesh_shape: Sequence[int] = ()
    given: Model | None = None

    @classmethod
    def named(
        cls, name: str, revision: str, dtype: str, batching: Batching, mesh_shape: Sequence[int]
    ) -> "PortedModel":
        """A model whose weights load when they are first needed.

        So a plan can be frozen on a laptop for a model that needs a pod.

        Args:
          name: A hub name or a folder.
          revision: The hub's commit; empty for the latest.
          dtype: As in `load`.
          batching: Sizes that trade memory for speed.
          mesh_shape: Devices along (arms, data, model); empty to choose.

        Raises:
          InputError: If the model cannot be found, or its architecture is not supported.
        """
        resolved = loading.resolve_dtype(dtype)
        checkpoint = loading.find(name, revision)
        spec, _ = loading.read_architecture(checkpoint)
        # Fails now, and not as if the first row were at fault.
        load_tokenizer(str(checkpoint.tokenizer_folder))
        return cls(name, checkpoint, spec, resolved, batching, mesh_shape)

    @classmethod
    def loaded(cls, model: Model, batching: Batching = Batching()) -> "PortedModel":
        """Wraps a model from `load`, whose weights the user may have changed since."""
        return cls(model.name, model.checkpoint, model.spec, model.dtype, batching, given=model)

    @functools.cached_property
    @override
    def identity(self) -> Identity:
        # A path is no part of a plan; the revision then holds a hash of the files.
        name = "local folder" if user_path(self.name).is_dir() else self.name
        revision, spec = loading.revision_of(self.checkpoint), self.spec
        if self.given and not loading.is_as_loaded(self.given):
            hashes = [array_digest(fetch(leaf)) for leaf in jax.tree.leaves(self.given.params)]
            name, revision = "changed weights", f"sha256:{digest(hashes)}"
        return Identity(
            name=name,
            revision=revision,
            dtype=self.dtype.name,
            layers=len(spec.blocks),
            width=spec.width,
            max_length=spec.max_length,
            vocab=spec.vocab,
            short_length=spec.short_length,
            experts=tuple(block.experts.count if block.experts else 0 for block in spec.blocks),
        )

    @property
    @override
    def wave_tokens(self) -> int:
        return self._sizes.tree * self._mesh.shape[DATA]

    @functools.cached_property
    def end_tokens(self) -> list[int]:
        """The tokens that end a reply."""
        return read_end_tokens(self.checkpoint)

    @property
    def end_of_turn(self) -> list[int]:
        """The one token with which the model ends its turn, or none if that is unknown."""
        likeliest = [*self._template.end_of_turn, self._template.tokenizer.eos_token_id]
        return [token for token in likeliest if token in self.end_tokens][:1] or self.end_tokens[
            -1:
        ]

    @override
    def rendering(self) -> dict[str, str]:
        return self._template.describe()

    @override
    def encode(self, messages: Sequence[Message], tools: Sequence[Tool]) -> list[int]:
        return self._template.encode(messages, tools)

    @override
    def tokenize(self, text: str) -> list[int]:
        return self._template.tokenize(text)

    @override
    def decode(self, ids: Sequence[int]) -> str:
        return self._template.decode(ids)

    @override
    def call_text(self, name: str, arguments: Any) -> str:
        return self._template.call_text(name, arguments)

    @override
    def score_each(
        self, prompts: Prompts, candidates: Candidates, edits: Sequence[Edits], progress: Progress
    ) -> Iterator[tuple[int, Float[np.ndarray, "arms rows K"]]]:
        return self._run(scoring.score_each, prompts, candidates, edits, progress=progress)

    @override
    def score_and_capture(
        self,
        prompts: Prompts,
        candidates: Candidates,
        points: Sequence[Point],
        last: int,
        progress: Progress,
    ) -> tuple[Float[np.ndarray, "rows K"], Captures]:
        arguments = prompts, candidates, points, last
        return self._run(scoring.score_and_capture, *arguments, progress=progress)

    @override
    def capture(self, prompts: Prompts, points: Sequence[Point], last: int) -> Captures:
        return self._run(scoring.capture, prompts, points, last)

    @override
    def gradient(
        self,
        prompts: Prompts,
        candidates: Candidates,
        weights: Float[np.ndarray, " K"],
        point: Point,
        progress: Progress,
    ) -> Float[np.ndarray, "rows D"]:
        arguments = prompts, candidates, weights, *point
        return self._run(gradients.gradient, *arguments, progress=progress)

    @override
    def generate(
        self, prompts: Prompts, edit: Edits, max_tokens: int, progress: Progress
    ) -> list[list[list[int]]]:
        options = {"max_tokens": max_tokens, "progress": progress}
        replies = self._run(generation.generate, prompts, edit, **options)
        end_tokens, arms = self.end_tokens, replies if edit else [replies]
        return [[[t for t in reply if t not in end_tokens] for reply in arm] for arm in arms]

    def prefill(
        self, prompts: Prompts, point: Point, progress: Progress
    ) -> Iterator[prefill.Prefilled]:
        """Reads prompts once, for any number of replies.

        Args:
          prompts: One for each row.
          point: The site and layer at which each prompt's last token is captured.
          progress: As in `LanguageModel`.

        Returns:
          Parts that between them hold each prompt once. Each lasts until the next is asked for.
        """
        return self._run(prefill.prefill, prompts, point, progress=progress)

    def train(self, prompts: Prompts, targets: Prompts, edit: Edit, **options: Any) -> Edit:
        """Fits an edit so that the model writes each target after its prompt, as `sj.train` does.

        Args:
          prompts: One for each row.
          targets: For each row, the token ids that should follow.
          edit: Where to start from, with no arm axis.
          **options: Those of `sj.train`, but for `batching`.

        Returns:
          The edit with its fitted arrays.
        """
        return self._run(training.train, prompts, targets, edit, **options)

    @override
    def forecast(
        self, prompts: Prompts, candidates: Candidates, arms: Mapping[int, float]
    ) -> Forecast:
        spec, sizes, mesh = self.spec, self._sizes, self._mesh
        size = cost.tally(spec, sizes, prompts, candidates)
        work = cost.flops(spec, size)
        work += sum(count * cost.flops(spec, size, layer + 1) for layer, count in arms.items())
        rate = _EFFICIENCY * cost.matmul_rate(self.dtype) * mesh.size
        working = sizes.arms(size.capacity) * sizes.bytes_per_arm(size.capacity)
        weights = weight_bytes(spec, self.dtype, mesh.shape[MODEL])
        return Forecast(size.nodes, work / rate, weights + working)

    @functools.cached_property
    def _template(self) -> ChatTemplate:
        return ChatTemplate(load_tokenizer(str(self.checkpoint.tokenizer_folder)))

    @functools.cached_property
    def weights(self) -> Model:
        """The model as `load` gives it."""
        return self.given or loading.load(
            self.name, self.dtype.name, self.identity.revision, self.mesh_shape
        )

    @property
    def _mesh(self) -> jax.sharding.Mesh:
        return self.given.mesh if self.given else make_mesh(self.spec, self.dtype, self.mesh_shape)

    @property
    def _sizes(self) -> Sizes:
        return Sizes(self.batching, self.spec, self.dtype, self._mesh)

    def _run(self, function: Callable[..., T], *args: Any, **options: Any) -> T:
        return function(self.weights, *args, batching=self.batching, **options)
