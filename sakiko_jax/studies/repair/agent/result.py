"""The fields of the result of `sakiko repair`. `judging.py` computes it."""

from typing import NotRequired, TypedDict

from sakiko_jax.artifacts.fix import EDIT
from sakiko_jax.stats.certified import CertificateFields
from sakiko_jax.studies.repair.agent.choices import Choices, SettingCounts
from sakiko_jax.studies.repair.agent.contest_result import ContestFields, Share
from sakiko_jax.studies.repair.agent.inputs import RowCounts
from sakiko_jax.studies.repair.result import RepairHeading, Untested
from sakiko_jax.studies.repair.verdicts.result import (
    ChannelNames,
    Confusion,
    CountsFields,
    RatesFields,
    RulingFields,
    TransitionsFields,
)
from sakiko_jax.studies.slices import SliceReport


class Data(RowCounts):
    """`RowCounts`, with `left_out`: how many more rows there were, by the reason."""

    left_out: dict[str, int]


class Needs(TypedDict):
    """What a remedy had to reach in development.

    Attributes:
      train_errors: For support.
      dev_errors: For support.
      auc: Of its gate.
      worth: The fixes that make up for one break.
    """

    train_errors: int
    dev_errors: int
    auc: float
    worth: float


class Accuracy(TypedDict):
    """The share of right decisions `before` and `after` the fix; None with no rows."""

    before: float | None
    after: float | None


class RemedyOnTest(TypedDict):
    """How many test rows the remedy for an `action` `fired` on, `fixed` and left `broken`."""

    action: str
    fired: int
    fixed: int
    broken: int


class ShippedFix(TypedDict):
    """The edit's setting that the verdict is about, and what each of its `remedies` did."""

    threshold: float
    dose: float
    remedies: list[RemedyOnTest]


class Link(SettingCounts):
    """One setting of the chain, on the test rows.

    Attributes:
      passed: Whether it was certified; None if an earlier one had failed.
      ships: Whether it is the real arm.
    """

    passed: bool | None
    ships: bool


class ChannelOnTest(ChannelNames):
    """Where the errors with one gold and one baseline action went.

    Attributes:
      errors: How many there were.
      fired: How many were edited.
      arrived: How many reached gold.
      other_wrong: How many went to another wrong action.
    """

    errors: int
    fired: int
    arrived: int
    other_wrong: int


class Specificity(TypedDict):
    """The fix against random vectors of the same length.

    Attributes:
      rows: The errors on which they were compared.
      lead: How many of those the fix repaired, less those that it sent sideways.
      arms: The random vectors.
      matched: Those with as large a lead.
      replies: Written for them, after curtailing.
    """

    rows: int
    lead: int
    arms: int
    matched: int
    replies: int


class ZeroArm(TypedDict):
    """The check that a zero vector leaves the replies alone.

    Attributes:
      passed: None if the fix fired on no error.
      drift: The largest relative change of a chosen token's logit; None if there is no finite one.
      tolerance: The most that is allowed.
      ties: The rows whose action rounding changed.
    """

    passed: bool | None
    drift: float | None
    tolerance: float
    ties: int


class Calls(TypedDict):
    """Each of `calls.CHECKS`, on the calls that were attempted on rows that need one.

    Attributes:
      before: By the unedited model.
      after: Under the fix.
      added: Only where the fix turned another action into a call.
    """

    before: dict[str, Share]
    after: dict[str, Share]
    added: dict[str, Share]


class SealedRows(TypedDict):
    """What the test consisted of.

    Attributes:
      rows: In all.
      groups: The independent groups that they form.
      fired: Rows that were edited.
      cut_off: Rows whose reply reached `readout.max_tokens`.
      with_unseen_tools: Rows that offer a tool which is in no train or dev row.
      accuracy_with_unseen_tools: On those.
    """

    rows: int
    groups: int
    fired: int
    cut_off: int
    with_unseen_tools: int
    accuracy_with_unseen_tools: Accuracy


class FixHeading(RepairHeading, ContestFields):
    """What the result has whether or not the test was run.

    Attributes:
      licence: That gives the verdict.
      data: What the log held.
      needs: What development asked of each remedy.
      development: What was chosen, and on what evidence.
      failure_slices: From `failures.failure_slices`, for the `preferred_entrant`. Absent if there
        is none, if the records are unsound, and before format 5.
    """

    licence: str
    data: Data
    needs: Needs
    development: Choices
    failure_slices: NotRequired[dict[str, SliceReport]]


class TestedFix(FixHeading, RulingFields, RatesFields):
    """The result of a run that tested its edit. Its counts and rates pool all errors.

    The fields that are not described here are as in `verdicts.result.Assessment`.

    Attributes:
      accuracy: On all test rows.
      fix: That the verdict is about.
      chain: Every sealed setting, in order.
      channels: The commonest first.
      p_value: Against the random vectors; None if there were none. It does not bind.
      specificity: The evidence for that.
      zero_arm: If it fails, the verdict is VOID.
      calls: How well they were made.
      test: Its rows.
    """

    accuracy: Accuracy
    fix: ShippedFix
    chain: list[Link]
    channels: list[ChannelOnTest]
    p_value: float | None
    specificity: Specificity
    zero_arm: ZeroArm
    calls: Calls
    test: SealedRows
    stopped_at: None
    exploratory: bool
    certified: CertificateFields
    counts: CountsFields
    net_gain: int
    mcnemar_p: float
    transitions: TransitionsFields
    actions: list[str] | None
    confusion: Confusion | None
    integrity_problems: list[str]


class UntestedFix(FixHeading, Untested):
    """The result of a run that tested no edit. Its fields are those of `TestedFix`, or None."""

    exploratory: bool
    accuracy: Accuracy
    fix: None
    chain: None
    channels: None
    specificity: None
    zero_arm: None
    calls: None
    test: None
    certified: None
    actions: None
    integrity_problems: list[str] | None


AgentResult = TestedFix | UntestedFix


def preferred_entrant(result: AgentResult) -> str | None:
    """The one that is recommended, or else the edit if it was tested."""
    contest = result.get("contest")
    return (contest and contest["recommended"]) or (EDIT if result["fix"] else None)
