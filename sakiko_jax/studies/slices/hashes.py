"""A hash of each row that no other row, no spelling and no library's version has a say in."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float, UInt64

from sakiko_jax.data.headers import column_key
from sakiko_jax.studies.slices.features import Feature, Mask

Hashes = UInt64[np.ndarray, " rows"]

_DISTINCT_IDS = 0.9  # The share of rows that an identifier must tell apart to stand for them.


def mixed(values: Hashes) -> Hashes:
    """Scrambles each value, one to one, as the last step of SplitMix64 does."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> 31)


def of_texts(texts: Iterable[str]) -> Hashes:
    """A hash of each text."""
    digests = (hashlib.blake2b(x.encode(errors="replace"), digest_size=8).digest() for x in texts)
    return np.frombuffer(b"".join(digests), "<u8")


def of_rows(features: Sequence[Feature], failed: Mask) -> Hashes:
    """A different hash for each row: of its identifier if the table has one, else of its cells.

    Args:
      features: The table's columns, in order of name, with those that describe nothing.
      failed: Whether each row is an error, `[rows]`.
    """
    content = sum(map(_of_cells, features), mixed(failed.astype(np.uint64)))
    ids = (_of_cells(feature) for feature in features if feature.is_identifier)
    keys = next((x for x in ids if len(np.unique(x)) > _DISTINCT_IDS * len(x)), content)
    # Rows that share a key are told apart by a count. Those with equal content are interchangeable.
    order = np.argsort(content, kind="stable")
    repeats = np.empty_like(keys)
    repeats[order] = pd.Series(keys[order]).groupby(keys[order], sort=False).cumcount()
    return mixed(keys) + repeats


def _of_cells(feature: Feature) -> Hashes:
    """A missing value gives 0. A number keeps its hash if a stray word makes its column text."""
    salt = of_texts([column_key(feature.name)])
    if feature.is_number:
        return np.where(feature.missing, np.uint64(0), mixed(_bits(feature.values) + salt))
    if feature.categories is None:
        distinct = _bits(np.array([0.0, 1.0]))
    else:
        words = feature.categories.str.normalize("NFKC").str.casefold()
        is_number = words.str.fullmatch(r"-?[0-9]{1,15}(\.[0-9]*)?").astype(bool)
        distinct = of_texts(words).copy()
        distinct[is_number] = _bits(np.array([float(word) for word in words[is_number]]))
    return np.append(mixed(distinct + salt), np.uint64(0)).take(feature.values)


def _bits(numbers: Float[np.ndarray, " rows"]) -> Hashes:
    # A spreadsheet keeps 15 digits of a number, so the last bits are left out.
    return mixed((numbers.astype(float) + 0.0).view(np.uint64) + np.uint64(2**11) >> 12)
