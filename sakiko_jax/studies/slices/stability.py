"""How much Janus's findings owe to its one split: the screen is repeated on others.

The other splits are fixed by the seed, and none of them is chosen. They reuse the same rows, so
they show how fragile a finding is, and are no further evidence for it.
"""

import dataclasses
from collections.abc import Collection
from typing import TypedDict

import numpy as np
from jaxtyping import Bool

from sakiko_jax.studies.slices.descriptors import Descriptor
from sakiko_jax.studies.slices.findings import LEVEL, Half, judge
from sakiko_jax.studies.slices.halves import discovery_half
from sakiko_jax.studies.slices.inputs import Inputs
from sakiko_jax.studies.slices.settings import Settings

SPLITS = 20
MOST_WORK = 20_000_000  # Rows times descriptors. Beyond it, twenty more screens take minutes.
_MOST_OTHERS = 5


class Recurrence(TypedDict):
    """One descriptor on the other splits.

    Attributes:
      name: Its name. A number is cut where the reported split cut it.
      confirmed: In how many it is confirmed.
      significant: In how many it also passes the corrected holdout test.
    """

    name: str
    confirmed: int
    significant: int


class Stability(TypedDict):
    """The screen on other splits of the same rows.

    Attributes:
      splits: How many.
      any_confirmed: Those that confirm anything.
      any_significant: Those in which anything also passes the corrected holdout test.
      slices: Every slice that the reported split confirms, and the few others that are confirmed
        most often; the most frequent first.
    """

    splits: int
    any_confirmed: int
    any_significant: int
    slices: list[Recurrence]


def measure(
    descriptors: list[Descriptor],
    inputs: Inputs,
    settings: Settings,
    reported: Collection[str],
    splits: int,
) -> Stability | None:
    """Screens the same descriptors on other splits.

    Args:
      descriptors: Those of the reported split.
      inputs: The table.
      settings: Of the reported split. The others have the seeds that follow its own.
      reported: The names of the slices that it confirms.
      splits: How many others to try.

    Returns:
      None if there is nothing to screen, or the table is beyond `MOST_WORK`.
    """
    if not 0 < len(descriptors) * len(inputs.failed) <= MOST_WORK or not splits:
        return None
    confirmed, significant = np.zeros((2, splits, len(descriptors)), bool)
    for split in range(splits):
        seed = (settings.seed + 1 + split) % 2**31
        in_discovery = discovery_half(inputs, seed)
        discovery, holdout = (
            Half.of(descriptors, inputs, x) for x in (in_discovery, ~in_discovery)
        )
        if not discovery.has_one_outcome:
            tested = _has_support(discovery, settings) & _has_support(holdout, settings)
            judged = judge(discovery, holdout, dataclasses.replace(settings, seed=seed), tested)
            confirmed[split, judged.confirmed] = True
            significant[split] = confirmed[split] & (judged.holdout_p <= LEVEL)

    counts = confirmed.sum(axis=0)
    ranked = np.argsort(-counts, kind="stable").tolist()
    others = [i for i in ranked if counts[i] and descriptors[i].name not in reported][:_MOST_OTHERS]
    return {
        "splits": splits,
        "any_confirmed": int(confirmed.any(axis=1).sum()),
        "any_significant": int(significant.any(axis=1).sum()),
        "slices": [
            {
                "name": descriptors[i].name,
                "confirmed": int(counts[i]),
                "significant": int(significant[:, i].sum()),
            }
            for i in ranked
            if descriptors[i].name in reported or i in others
        ],
    }


def _has_support(half: Half, settings: Settings) -> Bool[np.ndarray, " L"]:
    sizes, least = half.counts.sizes, settings.min_support
    return (least <= sizes) & (sizes <= half.counts.total_rows - least)
