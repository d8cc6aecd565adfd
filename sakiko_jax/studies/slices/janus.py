"""The screen: descriptors, a decoy floor on one half of the rows, confirmation on the other."""

import dataclasses
import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from sakiko_jax.data import columns
from sakiko_jax.data.tables import Source, column_key, read_table
from sakiko_jax.errors import InputError
from sakiko_jax.report.delivery import delivered
from sakiko_jax.stats.decoys import Slices
from sakiko_jax.stats.precision import frozen_stream
from sakiko_jax.studies.slices import clustering, descriptors, features, findings
from sakiko_jax.studies.slices.descriptors import Descriptor, ones, pack
from sakiko_jax.studies.slices.features import Feature, Mask
from sakiko_jax.studies.slices.settings import Settings

Groups = Int[np.ndarray, " rows"] | None


def slices(
    table: Source,
    error: str | None = None,
    *,
    correct: str | None = None,
    group: str | None = None,
    ignore: Sequence[str] = (),
    report: str | os.PathLike | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Finds the slices of a table where errors gather, and that hold up on unseen rows.

    Args:
      table: A data frame or file. Every column not named here describes the rows.
      error: The column that is true for a failure.
      correct: Instead of `error`, the column that is true for a success.
      group: Rows that share its value stay in one half.
      ignore: Columns to leave out.
      report: Where to write the HTML report.
      **settings: seed (0), decoys (200), fdp (0.1), min_lift (0.1), min_support (8),
        lift ("standardised" or "paper") and pairs (True).
    """
    if unknown := sorted(set(settings) - set(vars(Settings()))):
        raise InputError(f"Unknown setting {unknown[0]}: use {', '.join(vars(Settings()))}.")
    chosen, ignore = Settings(**settings), [ignore] if isinstance(ignore, str) else ignore
    frame = read_table(table)
    failed, groups, usable, left_out = check_table(frame, error, correct, group, ignore)
    result = _screen(usable, failed, groups, chosen)
    result |= {
        "left_out": left_out,
        "not_numbers": {feature.name: feature.spoiler for feature in usable if feature.spoiler},
        "grouped_by": group or None,
        "settings": dataclasses.asdict(chosen),
    }

    def page() -> str:
        from sakiko_jax.studies.slices import report as slices_page  # Imports matplotlib.

        return slices_page.render(result)

    return delivered(result, page, report)


def check_table(
    frame: pd.DataFrame,
    error: str | None,
    correct: str | None,
    group: str | None,
    ignore: Sequence[str],
) -> tuple[Mask, Groups, list[Feature], dict[str, str]]:
    """The outcome, the groups, the columns that describe rows, and why the others do not."""
    if bool(error) == bool(correct):
        raise InputError("Name the outcome once: either an error column or a correctness column.")
    failed = columns.flags(frame, error) if error else ~columns.flags(frame, str(correct))
    named = {columns.header(frame, name) for name in (error, correct, group, *ignore) if name}
    usable, left_out = [], {}
    for name in sorted(set(frame.columns) - named, key=column_key):
        feature = features.of(frame[name])
        if reason := features.why_left_out(feature, failed):
            left_out[name] = reason
        else:
            usable.append(feature)
    groups = pd.factorize(columns.text(frame, group), sort=True)[0] if group else None
    return failed, groups, usable, left_out


def _halve(usable: list[Feature], failed: Mask, groups: Groups, seed: int) -> Mask:
    """The discovery half. It depends on the rows' content and the seed, not on their order."""
    if groups is None:
        # Rows with equal keys are interchangeable, so the order among them cannot matter.
        keys = failed.astype(np.uint64)
        for feature in usable:
            keys = keys * np.uint64(0x9E3779B97F4A7C15) + feature.ranks()
        groups = np.argsort(np.argsort(keys, kind="stable"))
    count = groups.max() + 1
    return (frozen_stream(seed).permutation(count) < count / 2)[groups]


def _screen(usable: list[Feature], failed: Mask, groups: Groups, settings: Settings) -> dict:
    discovery = _halve(usable, failed, groups, settings.seed)
    halves = pack(discovery), pack(~discovery)
    totals = [int(ones(half)) for half in halves]

    def supported(descriptor: Descriptor) -> bool:
        sizes = [int(ones(descriptor.bits & half)) for half in halves]
        return min(*sizes, totals[0] - sizes[0], totals[1] - sizes[1]) >= settings.min_support

    seen: set[bytes] = set()
    made = (
        d for c in usable for d in descriptors.of_feature(c, discovery, 2 * settings.min_support)
    )
    kept = _distinct(made, supported, seen)
    paired = descriptors.pairs_fit(kept) and settings.pairs
    if paired:
        kept += _distinct(descriptors.conjunctions(kept), supported, seen)
    errors = pack(failed)
    counted = [
        Slices(
            np.array([ones(d.bits & half) for d in kept], int),
            np.array([ones(d.bits & half & errors) for d in kept], int),
            total,
            int(ones(half & errors)),
        )
        for half, total in zip(halves, totals, strict=True)
    ]
    summary = {
        "rows": {"discovery": totals[0], "holdout": totals[1]},
        "error_rate": float(failed.mean()),
        "descriptors": len(kept),
        "pairs_skipped": settings.pairs and not paired,
    }
    spreads = [clustering.inflation(kept, failed, groups, half) for half in (discovery, ~discovery)]
    return summary | findings.find(kept, counted[0], counted[1], np.array(spreads), settings)


def _distinct(
    made: Iterable[Descriptor], supported: Callable[[Descriptor], bool], seen: set[bytes]
) -> list[Descriptor]:
    """Those with support, less any that covers just the rows of an earlier one."""
    kept = []
    for descriptor in filter(supported, made):
        if (key := hashlib.blake2b(descriptor.bits.tobytes()).digest()) not in seen:
            seen.add(key)
            kept.append(descriptor)
    return kept
