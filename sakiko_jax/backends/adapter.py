"""Scores, captures, gradients and replies from any forward function that calls `apply`."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from sakiko_jax.chat.templates import ChatTemplate
from sakiko_jax.engine.batching import power_of_two
from sakiko_jax.engine.request import Candidates, Prompts
from sakiko_jax.engine.scoring import Captures, Point
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import Edit, Edits, as_edits

Forward = Callable[[Any, Int[Array, "B T"], Edits], Float[Array, "B T V"]]

_ARMS_AT_ONCE, _LOGIT_BYTES = 8, 2**30


def adapt(
    forward: Forward,
    params: Any,
    tokenizer: Any,
    *,
    layers: int,
    width: int,
    name: str = "own model",
    max_length: int = 8192,
) -> "Adapter":
    """Makes your own causal model something that `run` can study.

    Args:
      forward: A pure `(params, tokens, edit) -> logits`, from `[B, T]` to `[B, T, vocabulary]`. It
        passes `edit` to `interventions.apply` at each site.
      params: Any pytree, such as an NNX module. It and `forward` are hashed into the plan.
      tokenizer: A Hugging Face tokenizer with a chat template.
      layers: How many blocks call `apply`.
      width: Of the activations there.
      name: For reports.
      max_length: The most tokens that a prompt and its reply may have.

    Returns:
      An `Auditable`, to give to `run` as its model.

    Examples:
      A model of one layer, whose next token is its last unless an edit says otherwise.

      >>> import jax.numpy as jnp
      >>> import sakiko_jax as sj
      >>> from sakiko_jax.interventions import apply
      >>> def forward(embedding, tokens, edit):
      ...     h = apply(edit, embedding[tokens], "resid_post", 0)
      ...     return h @ embedding.T
      >>> adapted = sj.adapt(forward, jnp.eye(32), model.tokenizer, layers=1, width=32)
      >>> adapted.generate([[3, 4]], None, max_tokens=2)
      [[4, 4]]
      >>> edit = sj.Edit("add", "resid_post", 0, jnp.eye(32)[9], 2.0)
      >>> adapted.generate([[3, 4]], edit, max_tokens=2)
      [[9, 9]]
    """
    return Adapter(forward, params, tokenizer, layers, width, name, max_length)


class Adapter:
    """An `Auditable` around a forward function. Build one with `adapt`, which has its arguments.

    It runs one row at a time, padded on the right. It shares no prefixes and keeps no cache.
    """

    def __init__(
        self,
        forward: Forward,
        params: Any,
        tokenizer: Any,
        layers: int,
        width: int,
        name: str,
        max_length: int,
    ) -> None:
        self.name, self.layers, self.width, self.max_length = name, layers, width, max_length
        chat, digest = ChatTemplate(tokenizer), hashlib.sha256()
        self._forward, self._params, self._chat = forward, params, chat
        self.encode, self.tokenize, self.decode = chat.encode, chat.tokenize, chat.decode
        self.call_text = chat.call_text
        # The program holds the forward function's own code, and any weights that it closes over.
        program = jax.jit(forward).lower(params, self._padded([[0] * 8]), None)
        digest.update(program.as_text().encode())
        arrays = [x for x in jax.tree.leaves(params) if not _is_key(x)]
        for array in arrays:
            digest.update(np.asarray(array).tobytes())
        self.revision = f"sha256:{digest.hexdigest()}"
        floats = [x for x in arrays if jnp.issubdtype(jnp.result_type(x), jnp.floating)]
        self.dtype = jnp.result_type(max(floats, key=np.size, default=0.0)).name
        self._vocab = program.out_info.shape[-1]
        self._checked_points: set[Point] = set()

    def score(self, prompts: Prompts, candidates: Candidates, edit: Edits) -> np.ndarray:
        """Each candidate's mean log-probability per token.

        Args:
          prompts: Token ids for each row.
          candidates: K lists of token ids for each row.
          edit: None, or edits that all have an arm axis.

        Returns:
          `[rows, K]` with no edit, and `[arms, rows, K]` with one.

        Raises:
          InputError: If the forward function never calls `apply` at an edit's point.
        """

        def scored(tokens: np.ndarray, mask: np.ndarray) -> Array:
            if not edit:
                return _scores(self._forward, self._params, None, tokens, mask)
            at_once = np.clip(_LOGIT_BYTES // (4 * tokens.size * self._vocab), 1, _ARMS_AT_ONCE)
            return _by_arm(self._forward, int(at_once), self._params, edit, tokens, mask)

        self._check_points(edit, prompts[0])
        return np.stack(
            [scored(*self._row(*pair)) for pair in zip(prompts, candidates, strict=True)], -2
        )

    def _check_points(self, edit: Edits, prompt: Sequence[int]) -> None:
        """An edit at a point that the model lacks would silently do nothing."""
        if points := sorted(
            {(each.site, each.layer) for each in as_edits(edit)} - self._checked_points
        ):
            self.capture([prompt], points, 1)

    def gradient(
        self, prompts: Prompts, candidates: Candidates, weights: Any, site: str, layer: int
    ) -> np.ndarray:
        """Each row's gradient of its weighted scores, in a vector added at every position.

        Args:
          prompts: Token ids for each row.
          candidates: K lists of token ids for each row.
          weights: Of the candidates' scores, `[rows, K]`.
          site: Where in the block the vector is added.
          layer: Which block.

        Returns:
          `[rows, D]`.
        """
        edit = Edit("add", site, layer, jnp.zeros(self.width))
        of_row = functools.partial(_gradient, self._forward, self._params, edit)
        rows = zip(prompts, candidates, weights, strict=True)
        return np.stack([of_row(w, *self._row(prompt, options)) for prompt, options, w in rows])

    def capture(self, prompts: Prompts, points: Sequence[Point], last: int) -> Captures:
        """Unedited activations at the end of each prompt.

        Args:
          prompts: Token ids for each row.
          points: Each is a site and a layer.
          last: How many of each prompt's final tokens to average.

        Returns:
          `[rows, D]` for each point.

        Raises:
          InputError: If the forward function never calls `apply` at a point.
        """
        by_point: dict[Point, list] = {point: [] for point in points}
        for prompt in prompts:
            tokens = self._padded([prompt])
            position = np.arange(tokens.shape[1])
            tail = (position < len(prompt)) & (position >= len(prompt) - last)
            taps = [
                Edit(_tap, *point, np.zeros(self.width, np.float32), 0.0, tail)
                for point in by_point
            ]
            tapped = _tapped(self._forward, self._params, taps, tokens, tail)
            for point, tap in zip(by_point, tapped, strict=True):
                if not tap.strength:
                    raise InputError(f"The forward function never calls `apply` at {point}.")
                by_point[point].append(tap.direction / tap.strength)
        self._checked_points.update(points)
        return {point: np.stack(values) for point, values in by_point.items()}

    def generate(self, prompts: Prompts, edit: Edit | None, max_tokens: int) -> list:
        """Greedy replies, with no end token. Each token costs a whole forward pass.

        Args:
          prompts: Token ids for each row.
          edit: None, or an edit with or without an arm axis.
          max_tokens: Where a reply is cut off.

        Returns:
          Token ids by row; with an arm axis, by arm and then by row.

        Raises:
          InputError: If the forward function never calls `apply` at the edit's point.
        """
        self._check_points(edit, prompts[0])
        if edit and np.ndim(edit.strength):
            arms = (jax.tree.map(lambda x, i=i: x[i], edit) for i in range(len(edit.strength)))
            return [self.generate(prompts, arm, max_tokens) for arm in arms]
        return [self._reply(list(prompt), edit, max_tokens) for prompt in prompts]

    def _reply(self, prompt: list[int], edit: Edit | None, max_tokens: int) -> list[int]:
        reply: list[int] = []
        while len(reply) < max_tokens:
            tokens, at = self._padded([prompt + reply]), len(prompt) + len(reply) - 1
            token = int(_next_token(self._forward, self._params, edit, tokens, at))
            if token in self._end_tokens:
                break
            reply.append(token)
        return reply

    @functools.cached_property
    def _end_tokens(self) -> set[int]:
        """Gemma's template, for one, ends a turn with another token than the tokenizer's own."""
        tokenizer = self._chat.tokenizer
        special = {i for i, token in tokenizer.added_tokens_decoder.items() if token.special}
        return {tokenizer.eos_token_id, *special.intersection(self._chat.end_of_turn[:1])}

    def _row(self, prompt: Sequence[int], options: Prompts) -> tuple[np.ndarray, np.ndarray]:
        """Each candidate's sequence, and which of its tokens are scored."""
        tokens = self._padded([[*prompt, *option] for option in options])
        position = np.arange(tokens.shape[1]) - len(prompt)
        lengths = np.array([[len(option)] for option in options])
        return tokens, (position >= 0) & (position < lengths)

    def _padded(self, sequences: Prompts) -> Int[np.ndarray, "B T"]:
        length = min(power_of_two(max(map(len, sequences))), self.max_length)
        return np.array([np.pad(s, (0, length - len(s))) for s in sequences], np.int32)


def _is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


_compiled = functools.partial(jax.jit, static_argnums=0)


@_compiled
def _scores(
    forward: Forward,
    params: Any,
    edit: Edits,
    tokens: Int[Array, "K T"],
    scored: Bool[Array, "K T"],
) -> Float[Array, " K"]:
    predicted = jax.nn.log_softmax(forward(params, tokens, edit)[:, :-1].astype(jnp.float32))
    picked = jnp.take_along_axis(predicted, tokens[:, 1:, None], axis=-1)[..., 0]
    return picked.mean(axis=1, where=scored[:, 1:])


@functools.partial(jax.jit, static_argnums=(0, 1))
def _by_arm(
    forward: Forward, at_once: int, params: Any, edit: Edits, *row: Array
) -> Float[Array, "arms K"]:
    size = min(at_once, len(jax.tree.leaves(edit)[0]))
    return jax.lax.map(lambda arm: _scores(forward, params, arm, *row), edit, batch_size=size)


@_compiled
def _gradient(
    forward: Forward, params: Any, edit: Edit, weights: ArrayLike, *row: Array
) -> Float[Array, " D"]:
    def weighted(shift: Float[Array, " D"]) -> Float[Array, ""]:
        shifted = dataclasses.replace(edit, direction=shift)
        return jnp.sum(weights * _scores(forward, params, shifted, *row))

    return jax.grad(weighted)(edit.direction)


@_compiled
def _next_token(
    forward: Forward, params: Any, edit: Edits, tokens: Array, at: int
) -> Int[Array, ""]:
    return forward(params, tokens, edit)[0, at].argmax()


# A function that returns only logits has no way to hand an activation out, least of all from inside
# `scan`. But gradients come back out of anything. So this op changes nothing, and reports as its
# direction's "gradient" the sum of the activations that it met, and as its strength's their number.
@jax.custom_vjp
def _tap(h: Float[Array, "... D"], direction: Array, strength: Array) -> Float[Array, "... D"]:
    return h


def _tap_backwards(h: Float[Array, "... D"], cotangent: Float[Array, "... D"]) -> tuple[Array, ...]:
    # `apply` passes no cotangent to other layers or tokens.
    is_tapped = (cotangent != 0).any(axis=-1, keepdims=True)
    total = jnp.where(is_tapped, h.astype(jnp.float32), 0).reshape(-1, h.shape[-1]).sum(axis=0)
    return cotangent, total, is_tapped.sum(dtype=jnp.float32)


_tap.defvjp(lambda h, *_: (h, h), _tap_backwards)


@_compiled
def _tapped(
    forward: Forward, params: Any, taps: list[Edit], tokens: Array, tail: Bool[Array, " T"]
) -> list[Edit]:
    def reaches_every_tap(taps: list[Edit]) -> Float[Array, ""]:
        logits = forward(params, tokens, taps)[0].astype(jnp.float32)
        return jnp.sum(
            logits * jax.random.normal(jax.random.key(0), logits.shape), where=tail[:, None]
        )

    gradients = jax.grad(reaches_every_tap, allow_int=True)(taps)
    return [dataclasses.replace(gradient, positions="all") for gradient in gradients]
