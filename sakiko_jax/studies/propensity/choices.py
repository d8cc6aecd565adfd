"""What the dial seals before its test queries are opened.

`seal.json` holds the `Choices`. The sealed arrays are `VECTORS`, and a direction `[D]` under the
name of each held-out tool.
"""

from typing import NotRequired, TypedDict, cast

from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.stats.intervals import EstimateFields

VECTORS = "vectors"  # `[directions, D]`: the real direction, and then the random ones.


class LayerResponse(TypedDict):
    """How propensity on dev queries responds to one layer's direction.

    Attributes:
      layer: Counted from zero.
      mean: The mean propensity at each of the map's strengths.
      range: Over those strengths, the highest mean probability of the opener less the lowest.
      monotonicity: Spearman's correlation of `mean` with strength.
    """

    layer: int
    mean: list[float]
    range: float
    monotonicity: float


class LayerMap(TypedDict):
    """Propensity over layers and strengths, from which the layer is chosen.

    Attributes:
      strengths: Ascending, with zero among them.
      layers: In ascending order.
    """

    strengths: list[float]
    layers: list[LayerResponse]


class DevRate(TypedDict):
    """The replies to dev queries at one strength.

    Attributes:
      strength: Of the real direction.
      rate: The share that attempt a call.
      malformed: The share that attempt one and get it wrong.
    """

    strength: float
    rate: float
    malformed: float


class CalibratedRate(EstimateFields):
    """A call rate on the train and dev queries, of which there are so many `rows`."""

    rows: int


class CurvePoint(EstimateFields):
    """The real direction's mean over queries at one strength, with its interval.

    Attributes:
      strength: What was added, or the value that was clamped to.
      random: The lowest and the highest of the random directions' means; None if they have none.
    """

    strength: float
    random: list[float] | None


class Target(TypedDict):
    """A call rate that the user asked for.

    Attributes:
      target: That rate.
      strength: The one that came nearest to it; None if it is out of the working range's reach.
      calibrated: The rate at that strength, if there is one. Some stored runs lack the key.
      rate: The rate at that strength on test. It is not sealed: a finished run's result adds it.
    """

    target: float
    strength: float | None
    calibrated: NotRequired[CalibratedRate | None]
    rate: NotRequired[CurvePoint | None]


class Calibration(TypedDict):
    """How strengths turn into call rates.

    Attributes:
      dev_rates: In ascending order of strength.
      working_range: The lowest and highest strengths between which calls stay well formed.
      targets: In the config's order.
    """

    dev_rates: list[DevRate]
    working_range: list[float]
    targets: list[Target]


class Choices(Calibration):
    """All that is chosen from train and dev queries.

    Attributes:
      layer: Of the dial.
      map: From which it was chosen.
      clamp_values: The projections on the direction at which the test clamps it.
    """

    layer: int
    map: LayerMap
    clamp_values: list[float]


def sealed_choices(folder: RunFolder) -> Choices:
    """The `Choices` of a sealed run."""
    return cast(Choices, folder.sealed_choices())
