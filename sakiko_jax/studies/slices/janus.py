"""Janus from a table to its confirmed slices, with the steps in order."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict, cast

import pandas as pd

from sakiko_jax.data.evaluations.recognition import examples
from sakiko_jax.data.tables import Source, read_table
from sakiko_jax.errors import InputError, expect
from sakiko_jax.report.delivery import with_page
from sakiko_jax.runs import formats
from sakiko_jax.studies.slices.descriptors import make_descriptors
from sakiko_jax.studies.slices.findings import Findings, Half, screen
from sakiko_jax.studies.slices.halves import discovery_half
from sakiko_jax.studies.slices.inputs import check_table
from sakiko_jax.studies.slices.settings import Settings, StoredSettings
from sakiko_jax.studies.slices.stability import SPLITS, Stability, measure


class HalfSizes(TypedDict):
    """How many rows each half has."""

    discovery: int
    holdout: int


class SliceReport(Findings):
    """What `slices` returns: the `Findings`, and what they were found in.

    Attributes:
      rows: In each half.
      error_rate: Over all rows.
      descriptors: How many were tested.
      pairs_skipped: Whether conjunctions were wanted but would have been too many.
      left_out: For each column that is of no use, the reason.
      not_numbers: For each column that looks like numbers but is read as categories, a value that
        is no number.
      grouped_by: The column of groups, if one was named.
      settings: With the defaults filled in.
      stability: On other splits; None if it was not measured. Absent before format 5.
    """

    rows: HalfSizes
    error_rate: float
    descriptors: int
    pairs_skipped: bool
    left_out: dict[str, str]
    not_numbers: dict[str, str]
    grouped_by: str | None
    settings: StoredSettings
    stability: NotRequired[Stability | None]


def slices(
    table: Source,
    error: str | None = None,
    *,
    correct: str | None = None,
    group: str | None = None,
    ignore: Sequence[str] = (),
    report: str | os.PathLike | None = None,
    answer_filter: str | None = None,
    **settings: Any,
) -> SliceReport:
    """Finds the slices of a table where errors gather, and that hold up on unseen rows.

    This is Janus (arXiv 2606.09046). The columns give true/false *descriptors* of the rows, and a
    descriptor's *lift* is the error rate where it is true less the rate where it is false. The
    rows are split in two. On the discovery half, k permuted copies of each descriptor serve as
    *decoys*. With R(t) descriptors and D(t) decoys at |lift| >= t, the false discovery proportion
    is estimated as D(t) / (k * R(t)), and the *floor* is the lowest t at which that is at most
    `fdp`. A descriptor that reaches the floor is *confirmed* if its lift on the holdout half has
    the same sign and a size of at least `min_lift`.

    It is an empirical screen, with no finite-sample guarantee on the false discovery rate. So
    each finding also has `holdout_p`, from a test on holdout that is corrected for the number of
    survivors, and `stability` says how often it recurs when the rows are split in 20 other ways.

    >>> import pandas as pd
    >>> import sakiko_jax as sj
    >>> rows = [
    ...     {"long": i < 100, "polite": i % 2 == 0, "wrong": i < 80 or i >= 380} for i in range(400)
    ... ]
    >>> result = sj.slices(pd.DataFrame(rows), "wrong", pairs=False)
    >>> [(x["name"], round(x["holdout_lift"], 1)) for x in result["confirmed"]]
    [('long', 0.7)]

    Args:
      table: A data frame or file. Every column not named here describes the rows, apart from
        identifiers, free text, constants and copies of the outcome. A nested field is a column,
        named by its dotted path. A log of lm-evaluation-harness, Inspect, BFCL or promptfoo is a
        table of its examples.
      error: The column that is true for a failure.
      correct: Instead of `error`, the column that is true for a success. For an evaluation tool it
        is a metric, with a threshold such as "f1>=0.5" if it needs one.
      group: Rows that share its value stay in one half, and are not counted as independent.
      ignore: Columns to leave out.
      report: Where to write the HTML report.
      answer_filter: The filter of lm-evaluation-harness, or the `promptIdx` of promptfoo, to take.
      **settings: seed (0), decoys (200, which is k), fdp (0.1), min_lift (0.1), min_support (8
        rows inside and outside a slice, in each half), lift ("standardised", which allows for the
        noise of small slices, or "paper") and pairs (True, to try conjunctions of two).

    Returns:
      A `SliceReport`, which is a dict that a notebook displays as the report. Its `survivors` and
      `confirmed` list `{name, discovery_lift, holdout_lift, ...}`, the strongest first.

    Raises:
      InputError: If the table, a column's name or a setting is wrong, the columns give too many
        descriptors, or the report cannot be written.
    """
    _settings(settings)  # Refuses a bad one before the table is read.
    ignore = [ignore] if isinstance(ignore, str) else ignore
    for name in (error, correct, group):
        expect(isinstance(name, str | None), "the name of a column", name)
    frame = read_table(table, (error, correct, group, *ignore))
    if outcome := error or correct:
        frame = examples(frame, outcome, group, ignore, answer_filter)
    result = screen_table(
        frame, formats.current("result"), error, correct, group, ignore, **settings
    )
    return with_page(result, lambda: _page(result), report)


def screen_table(
    table: pd.DataFrame,
    result_format: int,
    error: str | None,
    correct: str | None = None,
    group: str | None = None,
    ignore: Sequence[str] = (),
    *,
    as_edited: bool = True,
    other_splits: int = SPLITS,
    **settings: Any,
) -> SliceReport:
    """As `slices`, on a table's columns as they are, and by the rules of a stored result's format.

    Args:
      table: The rows.
      result_format: Before 4, letter case counts, and any change draws the halves anew. Before 5,
        there is no `holdout_p` or `stability`.
      error: As for `slices`.
      correct: Likewise.
      group: Likewise.
      ignore: Likewise.
      as_edited: False for a table that no person has edited, which is read as before format 4.
      other_splits: On which `stability` is measured.
      **settings: Likewise.
    """
    chosen = _settings(settings)
    reading = result_format if as_edited else min(result_format, 3)
    inputs = check_table(read_table(table), error, correct, group, ignore, reading)
    in_discovery = discovery_half(inputs, chosen.seed)
    descriptors, pairs_skipped = make_descriptors(inputs.features, in_discovery, chosen)
    discovery, holdout = (Half.of(descriptors, inputs, x) for x in (in_discovery, ~in_discovery))
    result: SliceReport = {
        "rows": {"discovery": discovery.counts.total_rows, "holdout": holdout.counts.total_rows},
        "error_rate": float(inputs.failed.mean()),
        "descriptors": len(descriptors),
        "pairs_skipped": pairs_skipped,
        **screen(descriptors, discovery, holdout, chosen),
        "left_out": inputs.left_out,
        "not_numbers": {f.name: f.non_number for f in inputs.features if f.non_number},
        "grouped_by": group or None,
        "settings": cast(StoredSettings, dataclasses.asdict(chosen)),
    }
    if result_format >= 5:
        reported = {finding["name"] for finding in result["confirmed"]}
        result["stability"] = measure(descriptors, inputs, chosen, reported, other_splits)
    else:
        for finding in [*result["survivors"], *result["confirmed"]]:
            del finding["holdout_p"]
    return result


def _settings(given: dict[str, Any]) -> Settings:
    known = vars(Settings())
    if unknown := sorted(set(given) - set(known)):
        raise InputError(f"Unknown setting {unknown[0]}: use {', '.join(known)}.")
    return Settings(**given)


def _page(result: SliceReport) -> str:
    from sakiko_jax.studies.slices import report  # Imports matplotlib.

    return report.whole_page(report.section(result))
