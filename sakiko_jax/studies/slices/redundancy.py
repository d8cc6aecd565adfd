"""Puts confirmed slices that say the same thing under the simplest of them."""

import numpy as np
from jaxtyping import Float

from sakiko_jax.studies.slices.bitsets import size
from sakiko_jax.studies.slices.descriptors import Descriptor

_SAME_ROWS = 0.8  # The Jaccard overlap from which two slices count as one.


def grouped_under(
    confirmed: list[Descriptor], lifts: Float[np.ndarray, " C"], rows: int, min_lift: float
) -> list[str | None]:
    """For each confirmed slice, the name of a simpler one that already says the same.

    A conjunction is redundant if it adds less than `min_lift` to the lift of one of its parts. Any
    slice is redundant if it has nearly the rows of one that leads a group, or of its complement.

    Args:
      confirmed: C descriptors, the strongest first.
      lifts: Theirs on holdout, `[C]`.
      rows: How many the table has.
      min_lift: What a conjunction must add.

    Returns:
      The name of each slice's leader; None for a slice that is a leader.
    """
    index_of = {descriptor.name: i for i, descriptor in enumerate(confirmed)}
    sizes = [size(descriptor.bits) for descriptor in confirmed]

    def same_rows(i: int, j: int) -> bool:
        other, shared = sizes[j], size(confirmed[i].bits & confirmed[j].bits)
        if lifts[i] * lifts[j] < 0:
            # A slice that fails less is matched with the complement of one that fails more.
            other, shared = rows - other, sizes[i] - shared
        return shared >= _SAME_ROWS * (sizes[i] + other - shared)

    def adds_little(i: int, part: int) -> bool:
        return lifts[i] * lifts[part] > 0 and abs(lifts[i]) < abs(lifts[part]) + min_lift

    def complexity(i: int) -> tuple[int, bool]:
        return len(confirmed[i].columns), lifts[i] < 0

    leaders: list[int] = []
    leader_names: list[str | None] = [None] * len(confirmed)
    for i in sorted(range(len(confirmed)), key=complexity):
        parts = (index_of[name] for name in confirmed[i].parts if name in index_of)
        simpler = next((j for j in parts if adds_little(i, j)), None)
        if simpler is None:
            simpler = next((j for j in leaders if same_rows(i, j)), None)
        if simpler is None:
            leaders.append(i)
        else:
            leader_names[i] = leader_names[simpler] or confirmed[simpler].name
    return leader_names
