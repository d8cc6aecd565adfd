"""Janus (arXiv 2606.09046): which explanations of a failure may be reported?

A *descriptor* is a true/false property of a table's rows, such as `cost > 75`, and its *slice* is
the rows where it is true. Its *lift* is the error rate in the slice less that of all other rows.
Among many descriptors some have a large lift by luck, so each must first stand out from *decoys*,
which are permuted copies of the descriptors, and then hold up on rows that were held out.

`janus.slices` is the method, step by step, and `protocol` runs it in a run folder. Other studies
use only what this module exports.
"""

from collections.abc import Mapping
from typing import Any, cast

from sakiko_jax.studies.slices.janus import SliceReport, screen_table, slices
from sakiko_jax.studies.slices.summary import summarise

__all__ = ["SliceReport", "html_section", "screen_table", "slices", "summarise"]


def html_section(result: Mapping[str, Any]) -> str:
    """A `SliceReport` as escaped HTML, for another study's page."""
    from sakiko_jax.studies.slices import report  # Imports matplotlib.

    return report.section(cast(SliceReport, result))
