"""The fields that the results of several studies have in common.

A result is a plain dict, as `result.json` holds it. Each study's `result.py` gives its fields as a
`TypedDict`, which extends these.
"""

from typing import NotRequired, TypedDict, cast

from sakiko_jax.runs.folder import RunFolder


class Heading(TypedDict):
    """What `runner` adds to every result.

    Attributes:
      study: Its name.
      plan: The hash of the frozen plan.
    """

    study: str
    plan: str


class PlannedModel(TypedDict):
    """A model's `Identity` as JSON. An endpoint or a function has only a name."""

    name: str
    revision: NotRequired[str]
    dtype: NotRequired[str]
    layers: NotRequired[int]
    width: NotRequired[int]
    max_length: NotRequired[int]
    vocab: NotRequired[int]
    short_length: NotRequired[int]
    experts: NotRequired[list[int]]


class TestSetUses(TypedDict):
    """How often the user's other plans have used a run's test rows.

    Attributes:
      looks: How many plans have opened any of them, this one included; 0 while they are sealed.
      fitted_elsewhere: How many of them another plan was fitted on.
    """

    looks: int
    fitted_elsewhere: int


class SplitHeading(Heading, TestSetUses):
    """What the result of every study with train, dev or test rows says of its run.

    Attributes:
      model: That was studied.
      split_sizes: The rows in each split.
    """

    model: PlannedModel
    split_sizes: dict[str, int]


def heading(folder: RunFolder) -> Heading:
    """The `Heading` of a frozen run."""
    return {"study": folder.plan()["config"]["study"], "plan": folder.plan_hash()}


def uses_of_test_set(folder: RunFolder) -> TestSetUses:
    """The `TestSetUses` that a run noted when it opened its test."""
    return cast(TestSetUses, folder.uses_of_test_set())


def split_heading(folder: RunFolder) -> SplitHeading:
    """The `SplitHeading` of a frozen run whose plan has splits."""
    plan = folder.plan()
    sizes = {name: len(ids) for name, ids in plan["splits"].items()}
    return {
        **heading(folder),
        **uses_of_test_set(folder),
        "model": plan["model"],
        "split_sizes": sizes,
    }
