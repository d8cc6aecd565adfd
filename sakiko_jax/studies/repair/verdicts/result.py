"""The fields of what `assess`, `adjudicate` and `plan` return.

Each is a plain dictionary of JSON values. A class named `XFields` holds the fields of `X`, a value
from `sakiko_jax.stats`, where they are described.
"""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict, cast

from sakiko_jax.stats.bootstrap import EstimateFields
from sakiko_jax.stats.certified import CertificateFields
from sakiko_jax.stats.destinations import Counts
from sakiko_jax.stats.intervals import Rates

AnyResult = Mapping[str, Any]
"""An `Adjudication`, or the result of a run of the paper's preset.

A run's result adds `development`, `gates` and `failure_slices`. If the run stopped before its test,
`stopped_at` says where, and the test's figures are None.
"""


class CountsFields(TypedDict):
    """The fields of `stats.Counts`."""

    channel_errors: int
    retained: int
    arrived: int
    other_wrong: int
    correct: int
    exposed: int
    broken: int
    fixed: int


class RatesFields(TypedDict):
    """The fields of `stats.intervals.Rates`."""

    target_hit: EstimateFields
    target_gain: EstimateFields
    coverage: EstimateFields
    collateral: EstimateFields
    collateral_exposed: EstimateFields


class TransitionsFields(TypedDict):
    """The fields of `stats.destinations.Transitions`."""

    error_to_correct: int
    error_to_same_error: int
    error_to_other_error: int
    correct_to_error: int
    correct_to_correct: int


class RulingFields(TypedDict):
    """The fields of `stats.licence.Ruling`."""

    verdict: str
    failed: list[str]
    not_evaluated: list[str]


class ConditionFields(TypedDict):
    """The fields of `stats.licence.Condition`."""

    name: str
    passed: bool | None
    observed: float | None
    needs: str
    strict_only: bool


class ScenarioFields(TypedDict):
    """The fields of `stats.Scenario`."""

    hit: float
    exit: float
    exposure: float
    harm: float
    channel_share: float
    correct_share: float


class ChannelNames(TypedDict):
    """A channel: the errors in which `gold` was right and the baseline chose `source`."""

    gold: str
    source: str


class Confusion(TypedDict):
    """Confusion matrices [gold action, chosen action], before and after the intervention."""

    baseline: list[list[int]]
    real: list[list[int]]


class ArmSummary(TypedDict):
    """What one arm did.

    Attributes:
      name: As in the log.
      family: A null arm's role, such as "random"; None for any other arm.
      counts: Of the errors that carry the verdict.
      target_gain: (arrived - other wrong) / errors; None with no errors.
      net_gain: Rows fixed, less rows broken.
    """

    name: str
    family: str | None
    counts: CountsFields
    target_gain: float | None
    net_gain: int


class ChannelAssessment(RulingFields, RatesFields):
    """The binding licence's ruling on one channel, the real arm's rates, and these fields.

    Attributes:
      channel: None for the whole change, which pools every error.
      exploratory: Whether the binding licence could not have admitted it, whatever the counts.
      p_value: Against the random arms; None if there are none.
      harder_nulls: The p-value against each other family of null arms in the log.
      net_gain: Rows fixed, less rows broken.
      counts: Of the real arm.
      licences: The ruling of each licence in `Terms.reported_licences`, by its name.
      conditions: Those behind the rulings, but for the certified licence's.
    """

    channel: ChannelNames | None
    exploratory: bool
    p_value: float | None
    harder_nulls: dict[str, float | None]
    net_gain: int
    counts: CountsFields
    licences: dict[str, RulingFields]
    conditions: list[ConditionFields]


class LaterFields(TypedDict):
    """The fields that a result of an early format lacks.

    Attributes:
      certified: From format 2, the certified licence's evidence.
      groups: From format 4, the independent units that the rates' intervals and `mcnemar_p` rest
        on. It equals `rows` if no two rows share a group.
    """

    certified: NotRequired[CertificateFields]
    groups: NotRequired[int]


class Assessment(ChannelAssessment, LaterFields):
    """What `assess` returns: the fields of the channel that carries the verdict, and these.

    Attributes:
      licence: The name of the one that binds, which is the one that gives `verdict`.
      stopped_at: None, since there was a test to assess.
      channels: Every channel that was asked for, in that order.
      rows: Of the real arm.
      transitions: What became of every row, whatever its channel.
      repair_rate: The share of all errors that were fixed.
      lateral_drift: The share of all errors that became another error.
      mcnemar_p: Two-sided, for "fixing and breaking are equally likely".
      actions: The labels of `confusion`.
      confusion: None, as `actions` is, with too many actions to read.
      arms: Every arm of the log.
      integrity_problems: In words. Any of them makes the verdict VOID.
      short_of_rows: Whether a DECLINE rests on bounds alone, which more rows would tighten.
      rows_needed: If so, the size of a fresh test that would be admitted 80% of the time at these
        rates; None if a million rows would not do.
    """

    licence: str
    stopped_at: None
    channels: list[ChannelAssessment]
    rows: int
    transitions: TransitionsFields
    repair_rate: float | None
    lateral_drift: float | None
    mcnemar_p: float
    actions: list[str] | None
    confusion: Confusion | None
    arms: list[ArmSummary]
    integrity_problems: list[str]
    short_of_rows: bool
    rows_needed: int | None


class Period(TypedDict):
    """The real arm's rates in one day or release.

    Attributes:
      period: Its value in the column that `by` names.
      rows: How many it has.
      counts: Of those rows.
      drift: The names of the rates that differ from all earlier periods together.
      arrived: The share of errors that reached gold.
      other_wrong: The share of errors that went to another wrong action.
      broken: The share of correct rows that broke.
    """

    period: str
    rows: int
    counts: CountsFields
    drift: list[str]
    arrived: EstimateFields
    other_wrong: EstimateFields
    broken: EstimateFields


class InputNotes(TypedDict):
    """What a reader should know about the log itself.

    Attributes:
      null_predictions: How many cells were empty in "baseline" and in "prediction".
      unpaired: How many rows `pair_logs` left out of "before" and of "after".
      notes: These and other oddities, as sentences.
    """

    null_predictions: dict[str, int]
    unpaired: dict[str, int]
    notes: list[str]


class Adjudication(Assessment, InputNotes):
    """What `adjudicate` returns: an assessment, notes on the log, and these fields.

    Attributes:
      preregistered: Whether a frozen plan fixed the channel, licence and thresholds.
      channel_named: Whether the caller or the plan named a channel.
      off_plan: Whether the log is a run's, and that channel is not the one that the run tested.
      second_look: Whether the log is a run's, and another plan had opened its test rows.
      open_answers: Present if each answer was judged only as right or wrong.
      periods: With `by`, each period in order.
      plan: With a plan, its hash.
      logs_judged: With a plan, how many different logs it has judged; None for a run's own records.
    """

    preregistered: bool
    channel_named: bool
    off_plan: bool
    second_look: bool
    open_answers: NotRequired[bool]
    periods: NotRequired[list[Period]]
    plan: NotRequired[str]
    logs_judged: NotRequired[int | None]


class SampleSize(TypedDict):
    """The test rows that a licence needs, and how many are expected to be of each kind.

    Every field is None if a million rows are not enough.
    """

    rows: int | None
    channel_errors: int | None
    exits: int | None
    exposed: int | None


class SamplePlan(TypedDict):
    """What `plan` returns. Each licence in `stats.licence.LICENCES` has a field of its name.

    Attributes:
      scenario: The rates that were taken to be true.
      power: The chance of ADMIT that was aimed for.
      paper: What the paper's licence needs.
      strict: What the strict licence needs.
      certified: What the certified licence needs.
      exits_for_exact_test: What a binomial test of target hit alone would need.
      exposed_to_bound_harm: The exposed rows that bound harm at 5% with 0, 1, 2 and 3 breaks.
    """

    scenario: ScenarioFields
    power: float
    paper: SampleSize
    strict: SampleSize
    certified: SampleSize
    exits_for_exact_test: int | None
    exposed_to_bound_harm: list[int | None]


def counts_fields(counts: Counts) -> CountsFields:
    """Counts as they appear in a result."""
    return cast(CountsFields, counts._asdict())


def rates_fields(rates: Rates) -> RatesFields:
    """Rates as they appear in a result."""
    return cast(RatesFields, {name: rate.to_json() for name, rate in rates._asdict().items()})
