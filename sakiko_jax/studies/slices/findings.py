"""The two tests of a descriptor: the decoy floor on discovery, then confirmation on holdout."""

from typing import NamedTuple, NotRequired, TypedDict

import numpy as np
from jaxtyping import Bool, Float, Int

from sakiko_jax.stats.decoys import (
    Slices,
    decoy_floor,
    draw_decoys,
    holdout_p_values,
    lift,
    lift_interval,
)
from sakiko_jax.studies.slices.descriptors import Descriptor, count_errors
from sakiko_jax.studies.slices.design_effect import noise_inflation
from sakiko_jax.studies.slices.features import Mask
from sakiko_jax.studies.slices.inputs import Inputs
from sakiko_jax.studies.slices.redundancy import grouped_under
from sakiko_jax.studies.slices.settings import Settings

LEVEL = 0.05  # Of the corrected holdout test.
_BINS = 40
_MOST_POINTS = 2000


class Half(NamedTuple):
    """What one half of the rows says of L descriptors.

    Attributes:
      counts: The rows and errors in each slice.
      inflation: The factor by which groups widen the noise of each lift, `[L]`.
    """

    counts: Slices
    inflation: Float[np.ndarray, " L"]

    @classmethod
    def of(cls, descriptors: list[Descriptor], inputs: Inputs, rows: Mask) -> "Half":
        """Counts one half of a table.

        Args:
          descriptors: Whose slices are counted.
          inputs: The whole table.
          rows: Which of its rows are in this half.
        """
        counts = count_errors(descriptors, inputs.failed, rows)
        return cls(counts, noise_inflation(descriptors, inputs, rows))

    @property
    def has_one_outcome(self) -> bool:
        """Whether all of its rows are errors, or none is."""
        return self.counts.total_errors in (0, self.counts.total_rows)


class Survivor(TypedDict):
    """A descriptor that clears the decoy floor. Its lifts are plain ones, not standardised.

    Attributes:
      name: Which contains the names of the columns that it came from.
      discovery_lift: On the half that selected it, and so apt to be too large.
      holdout_lift: On the other half.
      holdout_low: The lower end of that lift's 95% interval.
      holdout_high: The upper end.
      holdout_rows: In its slice.
      holdout_errors: Among those rows.
      holdout_p: From `holdout_p_values`, corrected for all survivors. Absent before format 5.
    """

    name: str
    discovery_lift: float
    holdout_lift: float
    holdout_low: float
    holdout_high: float
    holdout_rows: int
    holdout_errors: int
    holdout_p: NotRequired[float]


class Confirmed(Survivor):
    """A survivor whose lift on holdout has the same sign, and a size of at least `min_lift`.

    Attributes:
      grouped_under: The name of a simpler confirmed slice that says the same, or None.
    """

    grouped_under: str | None


class Plot(TypedDict):
    """What the report's figures draw.

    Attributes:
      edges: Of the bins of |lift| on discovery, on the floor's scale.
      real: The descriptors in each bin.
      decoys: The decoys in each bin, divided by the number of copies.
      others: The discovery and holdout lifts of the strongest descriptors under the floor.
    """

    edges: list[float]
    real: list[int]
    decoys: list[float]
    others: list[list[float]]


class Findings(TypedDict):
    """The descriptors that pass each test, the strongest on discovery first.

    Attributes:
      floor: The lowest |lift| on discovery, on the scale of `Settings.lift`, at which the estimated
        false discovery proportion is at most `Settings.fdp`; None if there is none.
      survivors: Those at or above the floor.
      confirmed: The survivors that hold up on holdout.
      fixed_threshold: How many would be reported for a |lift| of `min_lift` on discovery alone.
      plot: None if there is no descriptor, or the discovery rows all have one outcome.
    """

    floor: float | None
    survivors: list[Survivor]
    confirmed: list[Confirmed]
    fixed_threshold: int
    plot: Plot | None


class Judged(NamedTuple):
    """How L descriptors fare on one split.

    Attributes:
      strength: Each one's |lift| on discovery, on the floor's scale, `[L]`.
      decoy_strength: The same for their decoys, `[copies, L]`.
      floor: As in `Findings`.
      survivors: The indices of those at or above it, the strongest first.
      confirmed: Of the survivors that hold up on holdout, in the same order.
      holdout_p: Each survivor's corrected p-value, and 1 for the others, `[L]`.
    """

    strength: Float[np.ndarray, " L"]
    decoy_strength: Float[np.ndarray, "copies L"]
    floor: float | None
    survivors: Int[np.ndarray, " survivors"]
    confirmed: Int[np.ndarray, " confirmed"]
    holdout_p: Float[np.ndarray, " L"]


def judge(
    discovery: Half, holdout: Half, settings: Settings, tested: Bool[np.ndarray, " L"]
) -> Judged:
    """Sets the decoy floor on one half, and tries its survivors on the other.

    Args:
      discovery: The half on which the floor is set. It has both outcomes.
      holdout: The half on which survivors are confirmed.
      settings: The decoys and the thresholds.
      tested: The descriptors with enough rows in both halves, `[L]`. The others have no say. They
        are masked and not dropped, so that every split of a table runs one compiled program.
    """
    standardised = settings.lift == "standardised"
    strength = np.where(tested, np.abs(lift(discovery.counts, standardised)), 0)
    strength = strength / discovery.inflation
    drawable = discovery.counts._replace(sizes=np.where(tested, discovery.counts.sizes, 1))
    decoys = draw_decoys(drawable, settings.decoys, settings.seed)
    decoy_strength = np.abs(lift(decoys, standardised)) * tested
    floor = decoy_floor(strength, decoy_strength, settings.fdp)
    ranked = np.argsort(-strength, kind="stable")
    survivors = ranked[(tested & (strength >= (np.inf if floor is None else floor)))[ranked]]

    before, after = lift(discovery.counts)[survivors], lift(holdout.counts)[survivors]
    confirmed = survivors[(before * after > 0) & (np.abs(after) >= settings.min_lift)]
    holdout_p, (sizes, errors, rows, total) = np.ones(len(tested)), holdout.counts
    if len(survivors):
        counts = Slices(sizes[survivors], errors[survivors], rows, total)
        holdout_p[survivors] = holdout_p_values(counts, before, holdout.inflation[survivors])
    return Judged(strength, decoy_strength, floor, survivors, confirmed, holdout_p)


def screen(
    descriptors: list[Descriptor], discovery: Half, holdout: Half, settings: Settings
) -> Findings:
    """Keeps the descriptors that stand out from decoys, and confirms them on holdout.

    Args:
      descriptors: L of them, each with enough rows in both halves.
      discovery: The half on which the floor is set.
      holdout: The half on which survivors are confirmed.
      settings: The decoys and the thresholds.
    """
    if not descriptors or discovery.has_one_outcome:
        return {"floor": None, "survivors": [], "confirmed": [], "fixed_threshold": 0, "plot": None}

    strength, decoy_strength, floor, survivors, confirmed, holdout_p = judge(
        discovery, holdout, settings, np.ones(len(descriptors), bool)
    )
    discovery_lift, holdout_lift = lift(discovery.counts), lift(holdout.counts)
    rows = discovery.counts.total_rows + holdout.counts.total_rows
    leaders = grouped_under(
        [descriptors[i] for i in confirmed], holdout_lift[confirmed], rows, settings.min_lift
    )
    margins = holdout.inflation * (lift_interval(holdout.counts) - holdout_lift)
    low, high = np.clip(holdout_lift + margins, -1, 1)

    def survivor(i: int) -> Survivor:
        return {
            "name": descriptors[i].name,
            "discovery_lift": float(discovery_lift[i]),
            "holdout_lift": float(holdout_lift[i]),
            "holdout_low": float(low[i]),
            "holdout_high": float(high[i]),
            "holdout_rows": int(holdout.counts.sizes[i]),
            "holdout_errors": int(holdout.counts.errors[i]),
            "holdout_p": float(holdout_p[i]),
        }

    under_floor = np.argsort(-strength, kind="stable")[len(survivors) :][:_MOST_POINTS]
    lifts = np.column_stack([discovery_lift, holdout_lift])
    return {
        "floor": floor,
        "survivors": [survivor(i) for i in survivors],
        "confirmed": [
            {**survivor(i), "grouped_under": leader}
            for i, leader in zip(confirmed, leaders, strict=True)
        ],
        "fixed_threshold": int((np.abs(discovery_lift) >= settings.min_lift).sum()),
        "plot": _plot(strength, decoy_strength, lifts[under_floor]),
    }


def _plot(
    strength: Float[np.ndarray, " L"],
    decoy_strength: Float[np.ndarray, "copies L"],
    lifts_under_floor: Float[np.ndarray, "points 2"],
) -> Plot:
    edges = np.linspace(0, 1.02 * max(strength.max(), decoy_strength.max(), 1e-9), _BINS + 1)
    return {
        "edges": edges.tolist(),
        "real": np.histogram(strength, edges)[0].tolist(),
        "decoys": (np.histogram(decoy_strength, edges)[0] / len(decoy_strength)).tolist(),
        "others": lifts_under_floor.tolist(),
    }
