"""Arms: the versions of an intervention that a study compares on the same rows."""

import enum
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from sakiko_jax.stats.precision import frozen_stream


class Role(enum.StrEnum):
    """What an arm is for, which decides how a verdict uses it.

    Attributes:
      REAL: The intervention that is being judged. It lists every row.
      ZERO: The same at a dose of zero. If it changes anything, the run is void.
      CONTROL: Shown beside the real arm, with no say in the verdict.
      RANDOM: A null: a random direction of the same norm. These give the p-value.
      COVARIANCE: A harder null, drawn with the covariance of the activations.
      SHUFFLED: A harder null, fitted as the real direction was but on shuffled labels.
    """

    REAL = "real"
    ZERO = "zero"
    CONTROL = "control"
    RANDOM = "random"
    COVARIANCE = "covariance"
    SHUFFLED = "shuffled"


NULL_ROLES = (Role.RANDOM, Role.COVARIANCE, Role.SHUFFLED)


class Arm(NamedTuple):
    """One version of an intervention.

    Attributes:
      name: In the `arm` column of records, and in reports.
      role: What it is for.
    """

    name: str
    role: Role


REAL, ZERO = Arm("real", Role.REAL), Arm("zero", Role.ZERO)


def null_arms(role: Role, count: int) -> list[Arm]:
    """Numbered arms of one of `NULL_ROLES`.

    >>> [arm.name for arm in null_arms(Role.RANDOM, 2)]
    ['random_00', 'random_01']
    """
    return [Arm(f"{role}_{index:02}", role) for index in range(count)]


def rotations(
    vectors: Float[np.ndarray, "layers D"], count: int, seed: int
) -> list[Float[np.ndarray, "layers D"]]:
    """The vectors under random rotations, which keep their norms and the angles between layers.

    So a random direction has just as many different chances to look good as the real one.

    Args:
      vectors: A direction's, `[layers, D]`.
      count: How many rotations to draw.
      seed: Of those.

    Returns:
      `[layers, D]` for each rotation.
    """
    stream, (frame, lengths) = frozen_stream(seed), np.linalg.qr(vectors.T)
    drawn = (np.linalg.qr(stream.standard_normal(frame.shape[::-1]).T) for _ in range(count))
    return [((q * np.sign(np.diag(r))) @ lengths).T for q, r in drawn]
