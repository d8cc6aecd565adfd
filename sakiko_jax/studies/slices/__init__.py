"""Janus (arXiv 2606.09046): which explanations of a failure may be reported?

Other studies use only the two functions here.
"""

from typing import Any

from sakiko_jax.studies.slices.janus import slices

__all__ = ["html_section", "slices"]


def html_section(result: dict[str, Any]) -> str:
    """What `slices` found, as escaped HTML for another study's page."""
    from sakiko_jax.studies.slices import report  # Imports matplotlib.

    return report.section(result)
