"""Model passes cut into checkpointed pieces, so that a killed run loses one piece at most."""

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
from sakiko_jax.interventions import Edit
from sakiko_jax.report.progress import progress_bar
from sakiko_jax.runs import checkpoints, files, store
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.runs.folder import RunFolder

# Tokens through the whole model between checkpoints: a few minutes for a small model on a CPU, or
# for a large one on each accelerator.
_CPU_TOKENS, _ACCELERATOR_TOKENS = 40_000, 2_000_000
_ARM_STEP = 4  # Pieces take arms in multiples of this, so that the engine's chunks come out full.


class Encoded(NamedTuple):
    prompt: list[int]
    candidates: list[list[int]]


class Piece(NamedTuple):
    """Some arms of one edit, on some rows."""

    name: str  # A hash of everything that its scores depend on.
    edit: int
    arms: slice
    rows: list[int]
    cost: float


class Checkpointed:
    """`readout` is whatever else decides the subject's scores. Checkpoints may outlive a plan."""

    def __init__(
        self, model: LanguageModel, folder: RunFolder, config: FrozenConfigDict, readout: Any = None
    ) -> None:
        self.model, self.folder = model, folder.checkpoints
        self._asked, self._salt = (
            config.execution.checkpoint_tokens,
            [vars(model.identity), readout],
        )
        self._pulls: dict[str, np.ndarray] = {}

    def baseline(
        self, title: str, rows: Sequence[Encoded], points: Sequence[Point], last: int = 1
    ) -> tuple[Float[np.ndarray, "rows K"], list[Float[np.ndarray, "rows D"]]]:
        """Unedited scores, and the last prompt tokens' mean activation at each point."""

        def compute(part: list[Encoded], progress: Progress) -> Arrays:
            scores, seen = self.model.score_and_capture(
                *prompts_and_candidates(part), points, last, progress
            )
            return {"scores": scores} | {str(i): seen[point] for i, point in enumerate(points)}

        arrays = self.by_rows(title, rows, [list(points), last], compute)
        return arrays["scores"], [arrays[str(i)] for i in range(len(points))]

    def gradients(
        self, title: str, rows: Sequence[Encoded], weights: Sequence[float], point: Point
    ) -> Float[np.ndarray, "rows D"]:
        def compute(part: list[Encoded], progress: Progress) -> Arrays:
            pulls = self.model.gradient(
                *prompts_and_candidates(part), np.asarray(weights), point, progress
            )
            return {"gradients": pulls}

        # A row's gradient is its own, so the folds of a cross-fit share it.
        keys = [files.digest([row, weights, point]) for row in rows]
        if new := {key: row for key, row in zip(keys, rows, strict=True) if key not in self._pulls}:
            # Each row goes backwards through its whole prompt, shared or not.
            lengths = [len(row.prompt) for row in new.values()]
            found = self.by_rows(title, list(new.values()), [weights, point], compute, lengths)
            self._pulls.update(zip(new, found["gradients"], strict=True))
        return np.stack([self._pulls[key] for key in keys])

    def by_rows(
        self,
        title: str,
        rows: Sequence[Encoded],
        settings: Any,
        compute: Callable[[list[Encoded], Progress], Arrays],
        extra: Sequence[int] | int = 0,
        times: int = 1,
    ) -> Arrays:
        """`compute` on all rows, in groups. A row costs its tokens and `extra`, so many `times`."""
        groups = _groups(rows, self._cut["tokens"] // times, extra)
        parts = [[rows[i] for i in group] for group, _ in groups]
        paths = [self.folder / self._name(part, settings) for part in parts]
        done = [checkpoints.exists(path) for path in paths]
        total = sum(tokens for (_, tokens), have in zip(groups, done, strict=True) if not have)
        with progress_bar(title, total) as advance:
            results = [
                checkpoints.remembered(path, functools.partial(compute, part, scaled(advance, n)))
                for path, part, (_, n) in zip(paths, parts, groups, strict=True)
            ]
        order = np.argsort(np.concatenate([group for group, _ in groups]))
        return {name: np.concatenate([r[name] for r in results])[order] for name in results[0]}

    def remembered(self, key: Any, compute: Callable[[], Arrays]) -> Arrays:
        """`compute()` as one piece. `key` is all that it depends on, beyond the model."""
        return checkpoints.remembered(self.folder / self._name(key), compute)

    def edited(
        self, title: str, rows: Sequence[Encoded], edits: Sequence[Edit]
    ) -> list[Float[np.ndarray, "arms rows K"]]:
        """Scores under each edit alone. Each has an arm axis on its direction and its strength."""
        shape, pieces = (len(rows), len(rows[0].candidates)), self.pieces(rows, edits)
        scores = [np.zeros((len(edit.strength), *shape), np.float32) for edit in edits]
        waiting = []
        for piece in pieces:
            if checkpoints.exists(self.folder / piece.name):
                stored = checkpoints.restore(self.folder / piece.name)
                scores[piece.edit][piece.arms, piece.rows] = stored["scores"]
            else:
                waiting.append(piece)
        for piece, values in self.stream(title, rows, edits, waiting):
            checkpoints.save(self.folder / piece.name, {"scores": values})
            scores[piece.edit][piece.arms, piece.rows] = values
        return scores

    def pieces(self, rows: Sequence[Encoded], edits: Sequence[Edit]) -> list[Piece]:
        """Few rows and many arms in each: a group of rows goes through the lower layers once."""
        found, hashes = [], [fingerprint(edit) for edit in edits]
        for group, tokens in _groups(rows, self._cut["group"]):
            which = files.digest([(i, rows[i]) for i in group])
            for index, edit in enumerate(edits):
                count, cost = (
                    len(edit.strength),
                    tokens * (1 - edit.layer / self.model.identity.layers),
                )
                parts = np.ceil(count * cost / self._cut["tokens"])
                step = _ARM_STEP * int(np.ceil(count / parts / _ARM_STEP))
                for start in range(0, count, step):
                    arms, name = (
                        slice(start, start + step),
                        self._name(which, hashes[index], start, step),
                    )
                    found.append(Piece(name, index, arms, group, cost * len(range(count)[arms])))
        return found

    def stream(
        self, title: str, rows: Sequence[Encoded], edits: Sequence[Edit], pieces: Sequence[Piece]
    ) -> Iterator[tuple[Piece, Float[np.ndarray, "arms rows K"]]]:
        """Each piece's scores, as soon as they are known."""
        with progress_bar(title, sum(piece.cost for piece in pieces)) as advance:
            # A group cut for more devices takes many waves, and finishes nothing until the last.
            apart = self._cut["group"] > self.model.wave_tokens
            for (group, _), members in itertools.groupby(
                pieces, lambda p: (p.rows, apart and p.name)
            ):
                own = list(members)
                cut = [_some_arms(edits[piece.edit], piece.arms) for piece in own]
                progress = scaled(advance, sum(piece.cost for piece in own))
                part = prompts_and_candidates([rows[i] for i in group])
                for i, scores in self.model.score_each(*part, cut, progress):
                    yield own[i], scores

    @functools.cached_property
    def _cut(self) -> dict[str, int]:
        """Kept with the checkpoints, so that a run resumed on other devices finds its pieces."""
        path = self.folder / "pieces.json"
        if not store.exists(path):
            on_cpu = jax.default_backend() == "cpu"
            tokens = self._asked or (
                _CPU_TOKENS if on_cpu else _ACCELERATOR_TOKENS * jax.device_count()
            )
            group = min(tokens // 12, self.model.wave_tokens * 4 // 5)
            files.write_json(path, {"tokens": tokens, "group": group})
        return files.read_json(path)

    def _name(self, *key: Any) -> str:
        return files.digest([self._salt, key])[:24]


def fingerprint(edit: Edit) -> list:
    return [
        edit.op,
        edit.site,
        edit.layer,
        edit.experts,
        files.array_digest(edit.direction, edit.strength),
    ]


def _some_arms(edit: Edit, arms: slice) -> Edit:
    return dataclasses.replace(edit, direction=edit.direction[arms], strength=edit.strength[arms])


def prompts_and_candidates(rows: Sequence[Encoded]) -> tuple[list, list]:
    return [row.prompt for row in rows], [row.candidates for row in rows]


def _groups(
    rows: Sequence[Encoded], limit: int, extra: Sequence[int] | int = 0
) -> list[tuple[list[int], int]]:
    beyond = np.add([sum(map(len, row.candidates)) for row in rows], extra).tolist()
    return tree.partition([np.asarray(row.prompt) for row in rows], beyond, limit)
