"""The fields of what `sakiko repair` seals."""

from typing import TypedDict

from sakiko_jax.studies.repair.result import Stage
from sakiko_jax.studies.repair.rows import Agreement
from sakiko_jax.studies.repair.verdicts.result import CountsFields


class RemedyOnDev(TypedDict, total=False):
    """How one remedy did alone on dev. An action with too few train errors has none of it.

    Attributes:
      dev_errors: Rows that need its action, on which the unedited model takes another.
      auc: Of its gate, for those errors against rows that need another action.
      relative_norm: The length of its vector, over the median length of the activations.
      best_on_dev: Its counts at the setting with the best balance of fixes and breaks.
    """

    dev_errors: int
    auc: float | None
    relative_norm: float
    best_on_dev: CountsFields


class ActionChoices(RemedyOnDev):
    """One gold action's development, as far as it went.

    Attributes:
      action: Its name.
      train_rows: That need it.
      train_errors: Those of them on which the unedited model takes another.
      instead: How often it takes each other one.
      failed: The first stage that its remedy failed; None if it is in the fix.
    """

    action: str
    train_rows: int
    train_errors: int
    instead: dict[str, int]
    failed: Stage | None


class SettingCounts(TypedDict):
    """A `fix.Setting`, with the whole fix's `counts` under it."""

    threshold: float
    dose: float
    counts: CountsFields


class WorthLabelling(TypedDict):
    """An unlabelled row that looks like an error.

    Attributes:
      id: The row's.
      text: Its last message.
      chance: That the model gets it wrong; None if train gives no way to tell.
    """

    id: str
    text: str
    chance: float | None


class Choices(Agreement):
    """What `seal.json` holds.

    Attributes:
      actions: Every gold action, those with most train errors first.
      remedies: The actions that the fix repairs, in the order of its arrays.
      settings: Every one that was tried on dev.
      chain: The indices of those that are to be tested, in order.
      stopped_at: With no remedy left, the stage that stopped the one that got furthest.
      worth_labelling: The most promising unlabelled rows.
      rows_seen: How many labelled rows development read.
      accuracy: Of the unedited model on those.
    """

    actions: list[ActionChoices]
    remedies: list[str]
    settings: list[SettingCounts]
    chain: list[int]
    stopped_at: Stage | None
    worth_labelling: list[WorthLabelling]
    rows_seen: int
    accuracy: float | None
