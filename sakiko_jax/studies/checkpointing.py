"""A model's work cut into checkpointed pieces, so that a killed run loses one piece at most.

A piece's name is a hash of everything that its arrays depend on. So a piece is found again by any
run in the same folder that needs it, even under another plan. A piece that the folder lacks is
looked for in the user's cache, and copied from there, so the folder never depends on the cache.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from ml_collections import FrozenConfigDict

from sakiko_jax.backends.interface import LanguageModel
from sakiko_jax.engine import tree
from sakiko_jax.engine.scoring import Point, Progress, scaled
from sakiko_jax.interventions import Edit, as_edits
from sakiko_jax.interventions.edit import direction_arrays
from sakiko_jax.report.progress import progress_bar
from sakiko_jax.runs import checkpoints, files, store
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies.caching import cache_for

# Tokens through the whole model between checkpoints: a few minutes for a small model on a CPU, or
# for a large one on each accelerator.
_CPU_TOKENS, _ACCELERATOR_TOKENS = 40_000, 2_000_000
_ARM_STEP = 4  # Pieces take arms in multiples of this, so that the engine's chunks come out full.


Together = Edit | list[Edit]
"""An edit, or several that apply together and have the same arms."""


class Encoded(NamedTuple):
    """One row as token ids.

    Attributes:
      prompt: Which ends where the reply begins.
      candidates: The replies to score, one for each action.
    """

    prompt: list[int]
    candidates: list[list[int]]


class Piece(NamedTuple):
    """Some arms of one edit, on some rows.

    Attributes:
      name: A hash of everything that its scores depend on.
      edit: The index of the edit.
      arms: Along that edit's arm axis.
      rows: Their indices.
      cost: In tokens through the whole model.
    """

    name: str
    edit: int
    arms: slice
    rows: list[int]
    cost: float


class Checkpointed:
    """A model whose passes are kept in a run folder. Each `title` heads a progress bar.

    Attributes:
      model: That does the work.
      folder: Where the pieces are kept.
      cache: The user's, for this model and `key`. Only work that was just computed goes into it,
        since a checkpoint may come from other devices, another release or someone else.
    """

    def __init__(
        self, model: LanguageModel, folder: RunFolder, config: FrozenConfigDict, key: Any = None
    ) -> None:
        """`key` is whatever decides every piece besides the model, such as a parser, as JSON."""
        self.model, self.folder = model, folder.checkpoints
        self.cache = cache_for(model, key)
        self._wanted_tokens = config.execution.checkpoint_tokens
        self._key = [vars(model.identity), key]
        self._gradients: dict[str, np.ndarray] = {}

    def baseline(
        self, title: str, rows: Sequence[Encoded], points: Sequence[Point], last: int = 1
    ) -> tuple[Float[np.ndarray, "rows K"], list[Float[np.ndarray, "rows D"]]]:
        """Scores the candidates with no edit, and reads activations in the same pass.

        Args:
          title: Of the progress bar.
          rows: Each has K candidates.
          points: Each is a site and a layer.
          last: How many of each prompt's final tokens to average.

        Returns:
          The scores, `[rows, K]`, and the activations at each point, `[rows, D]`.
        """

        def compute(part: list[Encoded], progress: Progress) -> Arrays:
            arguments = *prompts_and_candidates(part), points, last, progress
            scores, captured = self.model.score_and_capture(*arguments)
            return {"scores": scores} | {str(i): captured[point] for i, point in enumerate(points)}

        arrays = self.by_rows(title, rows, [list(points), last], compute)
        return arrays["scores"], [arrays[str(i)] for i in range(len(points))]

    def activations(
        self, title: str, rows: Sequence[Encoded], points: Sequence[Point]
    ) -> list[Float[np.ndarray, "rows D"]]:
        """Reads each prompt's last token, and scores nothing.

        Args:
          title: Of the progress bar.
          rows: Only their prompts are used.
          points: Each is a site and a layer.

        Returns:
          The unedited activations at each point, `[rows, D]`.
        """

        def compute(part: list[Encoded], progress: Progress) -> Arrays:
            captured = self.model.capture([row.prompt for row in part], points, 1)
            progress(1)
            return {str(i): captured[point] for i, point in enumerate(points)}

        arrays = self.by_rows(title, rows, ["activations", list(points)], compute)
        return [arrays[str(i)] for i in range(len(points))]

    def gradients(
        self, title: str, rows: Sequence[Encoded], weights: Sequence[float], point: Point
    ) -> Float[np.ndarray, "rows D"]:
        """`LanguageModel.gradient`, in pieces.

        Args:
          title: Of the progress bar.
          rows: Each has K candidates.
          weights: Of their scores, `[K]`.
          point: Where the vector is added.

        Returns:
          Each row's gradient, `[rows, D]`.
        """
        # A row's gradient is its own, so the folds of a cross-fit share it, as do other plans.
        keys = [files.digest([row, weights, point]) for row in rows]
        new = {key: row for key, row in zip(keys, rows, strict=True) if key not in self._gradients}
        key_by_id = {id(row): key for key, row in new.items()}
        computed: dict[str, Arrays] = {}

        def compute(part: list[Encoded], progress: Progress) -> Arrays:
            its_keys = [key_by_id[id(row)] for row in part]
            cached = zip(its_keys, self.cache.get_each(its_keys), strict=True)
            known = {key: arrays for key, arrays in cached if arrays}
            if missing := [key for key in its_keys if key not in known]:
                inputs = prompts_and_candidates([new[key] for key in missing])
                gradients = self.model.gradient(*inputs, np.asarray(weights), point, progress)
                for key, gradient in zip(missing, gradients, strict=True):
                    known[key] = computed[key] = {"gradient": gradient}
            return {"gradients": np.stack([known[key]["gradient"] for key in its_keys])}

        if new:
            # Each row goes backwards through its whole prompt, shared or not.
            lengths = [len(row.prompt) for row in new.values()]
            arrays = self.by_rows(title, list(new.values()), [weights, point], compute, lengths)
            self._gradients.update(zip(new, arrays["gradients"], strict=True))
            # Only now, or a killed run could resume with part of a piece, and round differently.
            self.cache.put_each(computed.items())
        return np.stack([self._gradients[key] for key in keys])

    def edited(
        self, title: str, rows: Sequence[Encoded], edits: Sequence[Together]
    ) -> list[Float[np.ndarray, "arms rows K"]]:
        """Scores the candidates under each of several edits, each applied alone.

        Args:
          title: Of the progress bar.
          rows: Each has K candidates.
          edits: Each has an arm axis on its direction and its strength.

        Returns:
          For each edit, the scores, `[arms, rows, K]`.
        """
        shape, pieces = (len(rows), len(rows[0].candidates)), self.pieces(rows, edits)
        scores = [np.zeros((_arm_count(edit), *shape), np.float32) for edit in edits]
        waiting = []
        for piece in pieces:
            if stored := self._stored(piece.name):
                scores[piece.edit][piece.arms, piece.rows] = stored["scores"]
            else:
                waiting.append(piece)
        for piece, values in self.stream(title, rows, edits, waiting):
            self._store(piece.name, {"scores": values})
            scores[piece.edit][piece.arms, piece.rows] = values
        return scores

    def by_rows(
        self,
        title: str,
        rows: Sequence[Encoded],
        key: Any,
        compute: Callable[[list[Encoded], Progress], Arrays],
        extra: Sequence[int] | int = 0,
        times: int = 1,
        use_cache: bool = True,
    ) -> Arrays:
        """Runs any function of rows in pieces. Rows that share a prefix stay together.

        Args:
          title: Of the progress bar.
          rows: To work on.
          key: All that `compute` depends on besides the model and the rows, as JSON.
          compute: From some rows and a progress callback to arrays, each `[rows, ...]`.
          extra: What each row costs beyond its own tokens, in tokens.
          times: How many passes `compute` makes over its rows.
          use_cache: False if `compute` looks in `cache` itself, for something finer than a piece.

        Returns:
          The same arrays for all rows, in the order of `rows`.
        """
        groups = _groups(rows, self._sizes["tokens"] // times, extra)
        parts = [[rows[i] for i in group] for group, _ in groups]
        names = [self._name(part, key) for part in parts]
        results = [self._stored(name, use_cache) or {} for name in names]
        left = {i: tokens for i, (_, tokens) in enumerate(groups) if not results[i]}
        with progress_bar(title, sum(left.values())) as advance:
            for i, tokens in left.items():
                results[i] = compute(parts[i], scaled(advance, tokens))
                self._store(names[i], results[i], use_cache)
        order = np.argsort(np.concatenate([group for group, _ in groups]))
        return {name: np.concatenate([r[name] for r in results])[order] for name in results[0]}

    def restore_or_compute(self, key: Any, compute: Callable[[], Arrays]) -> Arrays:
        """`compute()` as one piece. `key` is all that it depends on besides the model, as JSON."""
        if not (arrays := self._stored(name := self._name(key))):
            self._store(name, arrays := compute())
        return arrays

    def pieces(self, rows: Sequence[Encoded], edits: Sequence[Together]) -> list[Piece]:
        """Cuts up the work of `edited`.

        Each piece has few rows and many arms, since its rows go through the lower layers once.
        """
        pieces, fingerprints = [], [fingerprint(edit) for edit in edits]
        for group, tokens in _groups(rows, self._sizes["group"]):
            rows_hash = files.digest([(i, rows[i]) for i in group])
            for index, edit in enumerate(edits):
                count, lowest = _arm_count(edit), min(each.layer for each in as_edits(edit))
                arm_cost = tokens * (1 - lowest / self.model.identity.layers)
                parts = np.ceil(count * arm_cost / self._sizes["tokens"])
                step = _ARM_STEP * int(np.ceil(count / parts / _ARM_STEP))
                for start in range(0, count, step):
                    name = self._name(rows_hash, fingerprints[index], start, step)
                    cost = arm_cost * min(step, count - start)
                    pieces.append(Piece(name, index, slice(start, start + step), group, cost))
        return pieces

    def stream(
        self,
        title: str,
        rows: Sequence[Encoded],
        edits: Sequence[Together],
        pieces: Sequence[Piece],
    ) -> Iterator[tuple[Piece, Float[np.ndarray, "arms rows K"]]]:
        """Computes pieces, and leaves it to the caller to keep them.

        Args:
          title: Of the progress bar.
          rows: As given to `pieces`.
          edits: As given to `pieces`.
          pieces: Those that are still to be done.

        Yields:
          Each piece and its scores, `[arms, rows, K]`, as soon as they are known.
        """
        # A group that was cut for more devices takes many waves, and would finish nothing until
        # the last. Its pieces then run one by one.
        one_by_one = self._sizes["group"] > self.model.wave_tokens
        batches = itertools.groupby(pieces, lambda piece: (piece.rows, one_by_one and piece.name))
        with progress_bar(title, sum(piece.cost for piece in pieces)) as advance:
            for (group, _), members in batches:
                batch = list(members)
                its_edits = [_some_arms(edits[piece.edit], piece.arms) for piece in batch]
                progress = scaled(advance, sum(piece.cost for piece in batch))
                its_rows = prompts_and_candidates([rows[i] for i in group])
                for i, scores in self.model.score_each(*its_rows, its_edits, progress):
                    yield batch[i], scores

    @functools.cached_property
    def _sizes(self) -> dict[str, int]:
        """The tokens in a piece, and in a group of rows that goes through many arms.

        They are kept with the checkpoints, so that a run resumed on other devices finds its pieces.
        """
        path = self.folder / "pieces.json"
        if not store.exists(path):
            on_cpu = jax.default_backend() == "cpu"
            tokens = self._wanted_tokens or (
                _CPU_TOKENS if on_cpu else _ACCELERATOR_TOKENS * jax.device_count()
            )
            group = min(tokens // 12, self.model.wave_tokens * 4 // 5)
            files.write_json(path, {"tokens": tokens, "group": group})
        return files.read_json(path)

    def _stored(self, name: str, use_cache: bool = True) -> Arrays | None:
        if checkpoints.exists(path := self.folder / name):
            return checkpoints.restore(path)
        if arrays := self.cache.get(name) if use_cache else None:
            checkpoints.save(path, arrays)
        return arrays

    def _store(self, name: str, arrays: Arrays, use_cache: bool = True) -> None:
        if use_cache:
            self.cache.put(name, arrays)
        checkpoints.save(self.folder / name, arrays)

    def _name(self, *key: Any) -> str:
        return files.digest([self._key, key])[:24]


def fingerprint(edit: Edit | Sequence[Edit]) -> list:
    """Every field of an edit as JSON, with hashes in place of its arrays and of a function."""
    if not isinstance(edit, Edit):
        return [*map(fingerprint, edit)]
    op = _program_digest(edit.op, np.shape(edit.direction)[-1]) if callable(edit.op) else edit.op
    arrays = files.array_digest(*direction_arrays(edit), edit.strength)
    positions = edit.positions
    if not isinstance(positions, str):
        positions = files.digest([np.asarray(mask, bool) for mask in positions])
    # Stored plans and checkpoints name an edit of all positions without them.
    return [op, edit.site, edit.layer, edit.experts, arrays, *[positions] * (positions != "all")]


def _program_digest(op: Callable[..., Any], width: int) -> str:
    """The program of a user's op holds its code, and any values that it closes over."""
    vector = np.zeros(width, np.float32)
    program = jax.jit(lambda *arguments: op(*arguments)).lower(vector[None], vector, np.float32(0))
    return files.digest(program.as_text())


def prompts_and_candidates(
    rows: Sequence[Encoded],
) -> tuple[list[list[int]], list[list[list[int]]]]:
    """Rows as the two arguments that a `LanguageModel` takes."""
    return [row.prompt for row in rows], [row.candidates for row in rows]


def _arm_count(edit: Together) -> int:
    return len(as_edits(edit)[0].strength)


def _some_arms(edit: Together, arms: slice) -> Together:
    def part(one: Edit) -> Edit:
        return dataclasses.replace(one, direction=one.direction[arms], strength=one.strength[arms])

    return part(edit) if isinstance(edit, Edit) else [*map(part, edit)]


def _groups(
    rows: Sequence[Encoded], limit: int, extra: Sequence[int] | int = 0
) -> list[tuple[list[int], int]]:
    """The indices of the rows in each group, and what it costs in tokens."""
    beyond = np.add([sum(map(len, row.candidates)) for row in rows], extra).tolist()
    return tree.partition([np.asarray(row.prompt) for row in rows], beyond, limit)
