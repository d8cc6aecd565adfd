"""The fields of what an audit seals."""

from typing import NotRequired, TypedDict

from sakiko_jax.studies.repair.result import Stage
from sakiko_jax.studies.repair.rows import Agreement
from sakiko_jax.studies.repair.verdicts.result import ChannelNames, CountsFields, RatesFields


class Support(ChannelNames):
    """How many rows a channel has to learn from and to tune on.

    Attributes:
      train_errors: Train rows in the channel.
      train_references: Train rows on which the model rightly takes its gold action.
      dev_errors: As for train.
      dev_references: As for train.
      supported: Whether all four reach what the config's `support` asks for.
    """

    train_errors: int
    train_references: int
    dev_errors: int
    dev_references: int
    supported: bool


class RouterOnDev(TypedDict):
    """How a channel's gate did on dev.

    Attributes:
      auc: For the channel's errors against the correct decisions that it can fire on; None without
        both. An earlier release's seal counts every correct decision.
      threshold: The lowest that is precise enough. None if the gate failed, which leaves the edit
        to fire wherever the model takes the source.
      precision: At that threshold, the share of fired rows that are the channel's errors.
    """

    auc: float | None
    threshold: float | None
    precision: float | None


class DoseOnDev(RatesFields):
    """What one dose did on dev: its rates, and these.

    Attributes:
      dose: From `dose.grid`.
      counts: Of the channel.
      failed: The conditions that it does not meet.
    """

    dose: float
    counts: CountsFields
    failed: list[str]


class DoseChoice(TypedDict, total=False):
    """What dev decided of the edit's size. A channel that stopped earlier has none of it.

    Attributes:
      scale: The median norm of the activations that the edit is added to, on fired train rows.
      dose: As a multiple of `scale`.
      dose_passed: Whether it met every condition.
      budget: The length of the added vector, which is `dose * scale`.
      margin_shift: The median gain of gold's score over the source's, which the `score_shift`
        control copies. None for generated decisions.
      zero_tolerance: How far a dose of zero may move a score on the test.
      dose_curve: Every dose that was tried.
    """

    scale: float
    dose: float
    dose_passed: bool
    budget: float
    margin_shift: float | None
    zero_tolerance: float
    dose_curve: list[DoseOnDev]


class Refit(TypedDict):
    """What came of developing a channel again on shuffled labels.

    Attributes:
      failed_gates: The stages that it failed.
      threshold: Of its own gate, where 0 is ungated.
      budget: The length of its own vector; None if it stopped, and so has no edit.
    """

    failed_gates: list[Stage]
    threshold: float
    budget: float | None


class ChannelChoices(Support, DoseChoice):
    """One channel's development, as far as it went.

    Attributes:
      steered: Whether it has an edit to test.
      failed_gates: The stages that it failed.
      router: If it got so far.
      directions: If it is steered, the name of the arm of each of its sealed directions.
      refits: If it is steered by a gradient, the shuffled arms, by name. Absent with none.
      fold: In a cross-fit, the fold that these choices are tested on, counted from 1.
    """

    steered: bool
    failed_gates: list[Stage]
    router: NotRequired[RouterOnDev]
    directions: NotRequired[list[str]]
    refits: NotRequired[dict[str, Refit]]
    fold: NotRequired[int]


class BaselineSummary(Agreement):
    """What the unedited model does on the rows that development read.

    Attributes:
      discovered: Every channel that has train errors, the commonest first.
      confusion: Counts by gold action and decision.
    """

    discovered: list[Support]
    confusion: list[list[int]]


class Choices(BaselineSummary):
    """What `seal.json` holds.

    Attributes:
      stopped_at: The stage at which the primary channel stopped; None if there is a test to run.
      exploratory: Whether it went on past a failed stage, or is a cross-fit.
      channels: The primary channel and then the secondary ones or, in a cross-fit, each fold.
    """

    stopped_at: Stage | None
    exploratory: bool
    channels: list[ChannelChoices]
