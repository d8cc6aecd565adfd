"""Model passes cut into checkpointed units, so that a killed run loses one unit at most."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from sakiko_jax.engine import tree
from sakiko_jax.engine.scoring import Point, Progress
from sakiko_jax.interventions import Edit
from sakiko_jax.report.progress import progress_bar
from sakiko_jax.runs import checkpoints, files
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.studies.subject import Scorer

# Tokens through the whole model between checkpoints: a few minutes for a small model on a CPU.
_CPU_TOKENS, _ACCELERATOR_TOKENS = 40_000, 4_000_000
_ARM_STEP = 4  # Units take arms in multiples of this, so that the engine's chunks come out full.


class Encoded(NamedTuple):
    prompt: list[int]
    candidates: list[list[int]]


class _Unit(NamedTuple):
    key: list  # Everything that its result depends on, beyond the plan.
    tokens: int
    compute: Callable[[Progress], Arrays]


@dataclasses.dataclass(frozen=True)
class Passes:
    subject: Scorer
    folder: Path
    checkpoint_tokens: int = 0
    experts: tuple[int, ...] = ()  # Every edit is gated on these.

    def baseline(
        self, title: str, rows: Sequence[Encoded], points: Sequence[Point]
    ) -> tuple[Float[np.ndarray, "rows K"], list[Float[np.ndarray, "rows D"]]]:
        """Unedited scores, and the last prompt token's activation at each point."""

        def compute(part: list[Encoded], progress: Progress) -> Arrays:
            scores, captures = self.subject.score_and_capture(*_columns(part), points, progress)
            return {"scores": scores} | {str(i): captures[p] for i, p in enumerate(points)}

        arrays = self._by_rows(title, rows, _groups(rows, self._budget), list(points), compute)
        return arrays["scores"], [arrays[str(i)] for i in range(len(points))]

    def gradients(
        self, title: str, rows: Sequence[Encoded], weights: Sequence[float], point: Point
    ) -> Float[np.ndarray, "rows D"]:
        def compute(part: list[Encoded], progress: Progress) -> Arrays:
            pulls = self.subject.gradient(*_columns(part), np.asarray(weights), point, progress)
            return {"gradients": pulls}

        # Each row goes backwards through its whole prompt, shared or not.
        groups = _groups(rows, self._budget, unshared=True)
        return self._by_rows(title, rows, groups, [weights, point], compute)["gradients"]

    def added(
        self,
        title: str,
        rows: Sequence[Encoded],
        point: Point,
        directions: Float[np.ndarray, "arms D"],
        strengths: Float[np.ndarray, " arms"],
    ) -> Float[np.ndarray, "arms rows K"]:
        """Scores with each arm's direction added at every position. There must be rows."""
        units, places = [], []
        per_token = 1 - point[1] / self.subject.identity.layers
        # Few rows and many arms in a unit, because each unit runs the lower layers again.
        for group, tokens in _groups(rows, self._budget // 12):
            part = [rows[i] for i in group]
            pieces = np.ceil(len(directions) * tokens * per_token / self._budget)
            step = _ARM_STEP * int(np.ceil(len(directions) / pieces / _ARM_STEP))
            for arms in (slice(a, a + step) for a in range(0, len(directions), step)):
                edit = Edit("add", *point, directions[arms], strengths[arms], experts=self.experts)
                numbers = hashlib.sha256(edit.direction.tobytes() + edit.strength.tobytes())
                compute = functools.partial(self._scored, part, edit)
                key = [part, point, numbers.hexdigest()]
                units.append(_Unit(key, tokens * len(edit.strength), compute))
                places.append((arms, group))
        scores = np.zeros((len(directions), len(rows), len(rows[0].candidates)), np.float32)
        for place, arrays in zip(places, self._run(title, units), strict=True):
            scores[place] = arrays["scores"]
        return scores

    def _scored(self, part: list[Encoded], edit: Edit, progress: Progress) -> Arrays:
        return {"scores": self.subject.score(*_columns(part), edit, progress)}

    @property
    def _budget(self) -> int:
        on_cpu = jax.default_backend() == "cpu"
        return self.checkpoint_tokens or (_CPU_TOKENS if on_cpu else _ACCELERATOR_TOKENS)

    def _by_rows(
        self,
        title: str,
        rows: Sequence[Encoded],
        groups: list[tuple[list[int], int]],
        settings: list,
        compute: Callable[[list[Encoded], Progress], Arrays],
    ) -> Arrays:
        parts = [([rows[i] for i in group], tokens) for group, tokens in groups]
        units = [_Unit([p, settings], n, functools.partial(compute, p)) for p, n in parts]
        results = self._run(title, units)
        order = np.argsort(np.concatenate([group for group, _ in groups]))
        return {name: np.concatenate([r[name] for r in results])[order] for name in results[0]}

    def _run(self, title: str, units: list[_Unit]) -> list[Arrays]:
        paths = [self.folder / files.digest(unit.key)[:24] for unit in units]
        total = sum(u.tokens for u, path in zip(units, paths, strict=True) if not path.exists())
        with progress_bar(title, total) as advance:

            def compute(unit: _Unit) -> Arrays:
                return unit.compute(lambda share: advance(share * unit.tokens))

            return [
                checkpoints.remembered(path, functools.partial(compute, unit))
                for unit, path in zip(units, paths, strict=True)
            ]


def _columns(rows: list[Encoded]) -> tuple[list, list]:
    return [row.prompt for row in rows], [row.candidates for row in rows]


def _groups(
    rows: Sequence[Encoded], limit: int, unshared: bool = False
) -> list[tuple[list[int], int]]:
    extra = [sum(map(len, row.candidates)) + unshared * len(row.prompt) for row in rows]
    return tree.partition([np.asarray(row.prompt) for row in rows], extra, limit)
