"""The settings of Janus, for `slices` and for a run's config alike.

They are kept out of `config`, which imports model code that `sakiko slices` must not load.
"""

import dataclasses
from typing import Annotated, TypedDict

from sakiko_jax.ranges import FLAG, POSITIVE, SEED, SHARE, check, keys_of, one_of, whole


@dataclasses.dataclass(frozen=True)
class Settings:
    """How descriptors are made and judged. A value out of range raises InputError.

    Attributes:
      seed: Of the split into halves, and of the decoys.
      decoys: How many permuted copies of each descriptor are drawn.
      fdp: The highest estimated false discovery proportion that the decoy floor may allow.
      min_lift: The least |lift| on holdout that confirms a slice.
      min_support: The fewest rows inside a slice, and outside it, in each half.
      lift: The scale of the floor. "paper" is the plain lift. "standardised" divides it by
        sqrt(1/m + 1/(n - m)) for a slice of m in n rows, so that the noisy lifts of rare
        descriptors do not raise the floor for all.
      pairs: Whether conjunctions of two descriptors are tried too.
    """

    seed: Annotated[int, SEED] = 0
    decoys: Annotated[int, whole(1, 2000)] = 200
    fdp: Annotated[float, SHARE] = 0.10
    min_lift: Annotated[float, SHARE] = 0.10
    min_support: Annotated[int, POSITIVE] = 8
    lift: Annotated[str, one_of(("standardised", "paper"))] = "standardised"
    pairs: Annotated[bool, FLAG] = True

    def __post_init__(self) -> None:
        check(keys_of(self), vars(self))


class StoredSettings(TypedDict):
    """`Settings` as a result holds them."""

    seed: int
    decoys: int
    fdp: float
    min_lift: float
    min_support: int
    lift: str
    pairs: bool
