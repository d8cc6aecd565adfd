"""Finds what `contest.entrants` names: a built-in method, the user's function, or a file."""

import dataclasses
import inspect
import re
from typing import NamedTuple

import numpy as np
from ml_collections import FrozenConfigDict

from sakiko_jax.artifacts import exchange
from sakiko_jax.artifacts.direction import Direction
from sakiko_jax.artifacts.fix import ENTRANTS
from sakiko_jax.backends.ported import PortedModel
from sakiko_jax.chat.parsers import own_function
from sakiko_jax.engine import request, scoring
from sakiko_jax.errors import InputError
from sakiko_jax.home import user_path
from sakiko_jax.interventions import Edit
from sakiko_jax.ranges import FUNCTION
from sakiko_jax.runs.files import digest
from sakiko_jax.studies.arms import NULL_ROLES, REAL, ZERO
from sakiko_jax.studies.checkpointing import fingerprint
from sakiko_jax.studies.repair.agent.methods import METHODS, Method, TrainRows
from sakiko_jax.studies.repair.agent.quality import UNEDITED

FILE = "a file"  # What a plan says in place of a path.
_TAKEN = (*ENTRANTS, REAL.name, ZERO.name, UNEDITED, "text")
_NUMBERED_ARM = re.compile(rf"(.*_)?({'|'.join([*NULL_ROLES, 'arbitrary', 'chain'])})_\d+")


class Source(NamedTuple):
    """Where one entrant comes from.

    Attributes:
      method: That makes its edits.
      described: What the plan's config says of it.
      content: A hash of its code or its vectors.
    """

    method: Method
    described: str
    content: str

    @property
    def is_function(self) -> bool:
        """Whether it is the user's own code."""
        return self.described not in (*METHODS, FILE)


def array_prefix(name: str) -> str:
    """How the names of the sealed arrays of the entrant of this `name` begin."""
    return f"own-{name}-"


def find(config: FrozenConfigDict, model: PortedModel, point: request.Point) -> dict[str, Source]:
    """Checks a config's own entrants, before any weights are loaded.

    Args:
      config: The run's.
      model: That a file's direction must fit.
      point: The run's site and layer, for a file that does not record its own.

    Returns:
      By name, in alphabetical order.

    Raises:
      InputError: If a name is not allowed, or a function or file cannot be found or used.
    """
    sources = {}
    for name, given in sorted(config.contest.entrants.items()):
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", name):
            raise InputError(
                "An entrant's name is up to 40 small letters, digits and underscores, "
                f"unlike {name!r}."
            )
        if name in _TAKEN or _NUMBERED_ARM.fullmatch(name):
            raise InputError(f"The run uses the name {name!r} itself. Call that entrant another.")
        if given in METHODS:
            sources[name] = Source(METHODS[given], given, "")
        elif user_path(given).exists():
            sources[name] = _from_file(given, model, point)
        elif FUNCTION.holds(given):
            sources[name] = _from_function(given, f"contest.entrants.{name}")
        else:
            raise InputError(
                f"contest.entrants.{name} must be {', '.join(METHODS)}, module:function, or a "
                f"direction's file that exists, not {given!r}."
            )
    return sources


def _from_function(given: str, key: str) -> Source:
    function = own_function(given, key)
    # A notebook has no file, but it keeps each function's own text.
    for holder in (inspect.getmodule(function), function):
        try:
            return Source(function, given, digest(inspect.getsource(holder or function)))
        except (OSError, TypeError):
            continue
    raise InputError(f"{key} must be defined in a file or a notebook, so that it can be hashed.")


def _from_file(path: str, model: PortedModel, point: request.Point) -> Source:
    site, layer = point
    direction = exchange.read_direction(
        path, None if path.lower().endswith(".svec") else site, [layer]
    )
    exchange.note_other_family(direction, model)
    if direction.experts:
        raise InputError(f"{path} is gated on experts, which an entrant cannot be.")
    request.check_arms(model.spec, direction.edits())

    def with_better_sign(rows: TrainRows) -> list[Edit]:
        """One file serves every action, and they may lie at its two ends."""
        first_tokens = [[target[:1]] for target in rows.targets]
        scores = scoring.score(
            rows.model, rows.prompts, first_tokens, _on_reply(direction, [1, -1])
        )
        return _on_reply(direction, (1, -1)[scores.mean(axis=(1, 2)).argmax()])

    return Source(with_better_sign, FILE, digest(fingerprint(direction.edits())))


def _on_reply(direction: Direction, scale: float | list[float]) -> list[Edit]:
    return [dataclasses.replace(e, positions="reply") for e in direction.edits(np.array(scale))]
