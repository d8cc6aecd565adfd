"""Matching a table's headers, and finding them below a title."""

import warnings
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

MAX_TITLE_ROWS = 50


def column_key(name: str) -> str:
    """What headers are matched by, so that case, and spaces for underscores, make no difference.

    >>> column_key("Gold  Action")
    'gold_action'
    """
    return "_".join(name.casefold().split())


class Header(NamedTuple):
    """The row that heads a table.

    Attributes:
      row: Its position among the rows that were searched, from 0.
      matches: How many of the wanted columns it has.
      title: The text of the first row above it; empty if it is the first that has any.
    """

    row: int
    matches: int
    title: str

    def warn_of_title(self, name: str) -> None:
        """Says that rows above the header of the table `name` are left out, if there are any."""
        if self.title:
            warnings.warn(
                f"{name}: what is above the header, from {self.title[:60]!r} on, is left out.",
                stacklevel=1,
            )


def find_header(rows: Sequence[Sequence[Any]], wanted: Collection[str]) -> Header | None:
    """Finds the first row that has the most of the `wanted` names; None if all rows are empty.

    Of those, one that is at most half as wide as the table gives way to a wider one, since a line
    such as "Outcome, wrong" above the table may hold a name too.

    >>> find_header([["March", "", ""], [], ["id", "Gold", "day"], [1, "a", 2]], ["gold"])
    Header(row=2, matches=1, title='March')

    Args:
      rows: The cells of the first rows of a sheet or file.
      wanted: Columns that the caller will ask for. With none, the first filled row is the header.
    """
    texts = ([text for cell in row if (text := str(cell).strip())] for row in rows)
    if not (filled := {i: cells for i, cells in enumerate(texts) if cells}):
        return None
    first, widest = min(filled), max(map(len, filled.values()))
    if not (keys := set(map(column_key, wanted))):
        return Header(first, 0, "")
    matches = {i: len(keys & set(map(column_key, set(cells)))) for i, cells in filled.items()}
    best = max(filled, key=lambda i: (matches[i], 2 * len(filled[i]) > widest))
    return Header(best, matches[best], " ".join(filled[first]) if best != first else "")
