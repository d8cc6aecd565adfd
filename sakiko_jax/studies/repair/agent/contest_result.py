"""The fields that the contest adds to the result of `sakiko repair`. `contest.py` computes them."""

from typing import TypedDict

from sakiko_jax.stats.certified import CertificateFields
from sakiko_jax.studies.repair.verdicts.result import CountsFields


class Share(TypedDict):
    """How many replies `passed` a check, or had a fault, `of` those that it applies to."""

    passed: int
    of: int


class Replies(TypedDict):
    """One entrant's replies on the test rows, or the unedited model's.

    Attributes:
      accuracy: The share that take the gold action.
      quality: For "good", and each of `quality.CHECKS` and `quality.FAULTS`.
      gold_likelihood: The mean of `likelihood.table`'s "gold"; None if it was not scored.
      own_likelihood: That of its "own".
      prompt_tokens: The mean for a request.
      reply_tokens: The mean for a request.
    """

    accuracy: float
    quality: dict[str, Share]
    gold_likelihood: float | None
    own_likelihood: float | None
    prompt_tokens: float
    reply_tokens: float


class SideEffects(TypedDict):
    """What one entrant did to the unrelated requests of one source.

    Attributes:
      source: As those requests name it; perhaps empty.
      rows: How many there were.
      fired: Those that it was applied to.
      changed: Those whose reply began differently.
      calls_added: Those on which it attempted a call, and the unedited model did not.
      calls_dropped: The reverse.
    """

    source: str
    rows: int
    fired: int
    changed: int
    calls_added: int
    calls_dropped: int


class EntrantOnTest(TypedDict):
    """One entrant, at the setting that its verdict is about.

    Attributes:
      verdict: A rival's has Holm's correction. The edit's is the run's.
      passes_holm: Whether it meets every condition with that correction.
      passes_alone: Whether it does without.
      certified: The evidence for the verdict, and the level at which it was judged.
      threshold: Of its gates; 0 with none.
      value: Its line, bias, way of forcing, or dose.
      settings_tried: On dev.
      fired: The test rows that it was applied to.
      counts: With all errors pooled.
      beaten_by: The admitted entrants that are surely right more often.
      replies: What it wrote.
      side_effects: By source.
    """

    verdict: str
    passes_holm: bool
    passes_alone: bool
    certified: CertificateFields
    threshold: float
    value: float | str
    settings_tried: int
    fired: int
    counts: CountsFields
    beaten_by: list[str]
    replies: Replies
    side_effects: list[SideEffects]


class Pair(TypedDict):
    """The test that one entrant is right more often than another.

    Attributes:
      first: Its name.
      second: The other's.
      wins: Rows on which only the first is right.
      losses: Those on which only the second is.
      p_value: One-sided, with groups as the units.
    """

    first: str
    second: str
    wins: int
    losses: int
    p_value: float


class Claim(TypedDict):
    """One way in which the edit might be better than forcing.

    Attributes:
      name: "fewer_breaks", "better_replies" or "better_transfer".
      rows: That bear on it.
      wins: Those on which only the edit does well.
      losses: Those on which only forcing does.
      p_value: That the edit is better.
      reverse_p_value: That forcing is.
      upheld: Whether `p_value` passes at a third of the licence's level.
      reversed: Whether `reverse_p_value` does.
    """

    name: str
    rows: int
    wins: int
    losses: int
    p_value: float
    reverse_p_value: float
    upheld: bool
    reversed: bool


class Null(TypedDict):
    """The edit against one kind of arm from `nulls.py`.

    Attributes:
      stopped: The arms that development left with no fix. Each counts as changing nothing.
      net_gains: Each arm's fixes less its breaks.
      good_replies: How many each arm wrote, over all test rows.
      p_value: Of the edit's net gain among those.
    """

    stopped: int
    net_gains: list[int]
    good_replies: list[int]
    p_value: float | None


class Contest(TypedDict):
    """All entrants on the same test rows.

    Attributes:
      recommended: The simplest admitted entrant that is not beaten; None if none is admitted.
      winner: The one that beats every other; None if they are not separated.
      level: At which one beats another.
      entrants: By name, the simplest first.
      unedited: The same measures with no fix.
      pairs: Every ordered one.
      claims: Empty unless both the edit and forcing were tested.
      nulls: By kind, those that the config asked for.
    """

    recommended: str | None
    winner: str | None
    level: float
    entrants: dict[str, EntrantOnTest]
    unedited: Replies
    pairs: list[Pair]
    claims: list[Claim]
    nulls: dict[str, Null]


class Rival(TypedDict):
    """A rival's `verdict`, and the test rows that it `fixed` and left `broken`."""

    verdict: str
    fixed: int
    broken: int


class ContestFields(TypedDict, total=False):
    """What a result has from format 3 on.

    Attributes:
      rivals: By name; empty if the test was not opened.
      contest: None if it was not.
    """

    rivals: dict[str, Rival]
    contest: Contest | None
