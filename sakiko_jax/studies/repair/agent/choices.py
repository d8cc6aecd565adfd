"""The fields of what `sakiko repair` seals."""

from typing import NotRequired, TypedDict

from sakiko_jax.studies.repair.result import Stage
from sakiko_jax.studies.repair.rows import Agreement
from sakiko_jax.studies.repair.verdicts.result import CountsFields


class RemedyOnDev(TypedDict, total=False):
    """How one remedy did alone on dev. An action with too few train errors has none of it.

    Attributes:
      dev_errors: Rows that need its action, on which the unedited model takes another.
      auc: Of its gate, for those errors against rows that need another action, where it can fire.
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
    """A setting of the edit, with the whole fix's `counts` under it."""

    threshold: float
    dose: float
    counts: CountsFields


class TriedSetting(TypedDict):
    """An `entrants.Setting` of a rival or a null, with the whole fix's `counts` under it."""

    threshold: float
    value: float | str
    counts: CountsFields


class Tuned(TypedDict):
    """What development chose for a rival or a null.

    Attributes:
      settings: Every one that was tried on dev. A null that development stopped has none.
      chain: The indices of those that are to be tested, in order.
      remedies: If it has gates, their actions, in the order of its arrays.
      tokens: For forcing, each remedy's opening. For the prompt, each setting's line.
    """

    settings: list[TriedSetting]
    chain: list[int]
    remedies: list[str]
    tokens: list[list[int]]


class ModelMarks(TypedDict):
    """What a fix needs to know of the model, beyond the plan. The array `signature` goes with it.

    Attributes:
      template: The hash of its chat template.
      signature_tokens: The prompt from which the signature was taken.
      opener: The token that the rivals bias and ban.
    """

    template: str
    signature_tokens: list[int]
    opener: int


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
    """What `seal.json` holds. The last four fields are absent from a run in result format 2.

    Attributes:
      actions: Every gold action, those with most train errors first.
      remedies: The actions that the fix repairs, in the order of its arrays.
      settings: Every one that was tried on dev.
      chain: The indices of those that are to be tested, in order.
      stopped_at: With no remedy left, the stage that stopped the one that got furthest.
      worth_labelling: The most promising unlabelled rows.
      rows_seen: How many labelled rows development read.
      accuracy: Of the unedited model on those.
      rivals: By name, those that could be built.
      rival_is_promising: Whether one did well enough on dev to be tested even with no edit.
      nulls: By the name of their arm.
      model_marks: As in `ModelMarks`.
    """

    actions: list[ActionChoices]
    remedies: list[str]
    settings: list[SettingCounts]
    chain: list[int]
    stopped_at: Stage | None
    worth_labelling: list[WorthLabelling]
    rows_seen: int
    accuracy: float | None
    rivals: NotRequired[dict[str, Tuned]]
    rival_is_promising: NotRequired[bool]
    nulls: NotRequired[dict[str, Tuned]]
    model_marks: NotRequired[ModelMarks]
