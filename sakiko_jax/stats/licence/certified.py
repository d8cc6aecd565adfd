"""The certified licence as an entry of the table. `sakiko_jax.stats.certified` has its tests."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from sakiko_jax.stats import certified
from sakiko_jax.stats.licence.evidence import Evidence, SimulatedTests
from sakiko_jax.stats.licence.interface import Licence
from sakiko_jax.stats.rules import Ruling

if TYPE_CHECKING:
    from jaxtyping import Bool


class _Certified(Licence):
    """It has a rule of its own in place of criteria, to tell too little evidence from bad news."""

    def rule(self, evidence: Evidence, exploratory: bool) -> Ruling:
        return certified.ruling(
            evidence.units,
            zero_arm=evidence.zero_arm,
            integrity=evidence.integrity,
            exploratory=exploratory,
            rules=evidence.rules,
        )

    def admits(self, tests: SimulatedTests) -> Bool[np.ndarray, " tests"]:
        return certified.all_pass(tests.counts, tests.rules)


LICENCE = _Certified(
    criteria=(),
    since_format=2,
    judges_whole_change=True,
    needs_unopened_rows=True,
    has_certificate=True,
)
