"""Printing to stdout. Users' text is never read as markup or as an escape sequence."""

import sys

import rich.box
import rich.table
from rich.console import Console, JustifyMethod
from rich.text import Text

from sakiko_jax.report.formats import Table

_LEAST_LABEL = 6
_WIDEST_FIXED_COLUMN = 36  # In characters. A column that needs more is left to wrap.


def printable(text: str) -> str:
    r"""The text with control characters spelled out, so that it cannot drive the terminal.

    So are characters that the encoding of stdout lacks, as on a Windows console with cp1252.

    >>> print(printable("red\x1b[31m"))
    red\x1b[31m
    """
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    harmless = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    return harmless.encode(encoding, "backslashreplace").decode(encoding)


def say(text: str = "", style: str = "") -> None:
    """Prints `text` as one paragraph, in a style of the rich library such as "bold"."""
    Console().print(Text(printable(text), style))


def tabulate(table: Table, most: int = 20) -> None:
    """Prints the first `most` rows of `table`, and then how many were left out.

    If its numbers would leave its labels no room, it is printed in parts that each have the labels.
    """
    for part in _parts(table, most):
        _print(part, most)
    if len(table.rows) > most:
        say(f"... and {len(table.rows) - most:,} more rows.")


def _parts(table: Table, most: int) -> list[Table]:
    labels, widths = [*range(table.labels)], _widths(table, most)
    room = Console().width - table.labels * (2 + _LEAST_LABEL)
    parts: list[list[int]] = [[]]
    for i in range(table.labels, len(widths)):
        if labels and parts[-1] and sum(2 + (widths[k] or 0) for k in [*parts[-1], i]) > room:
            parts.append([])
        parts[-1].append(i)

    def with_columns(columns: list[int]) -> Table:
        header, *rows = ([row[i] for i in columns] for row in [table.header, *table.rows])
        return Table(header, rows, table.labels)

    return [with_columns(labels + part) for part in parts] if parts[1:] else [table]


def _print(table: Table, most: int) -> None:
    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for i, (title, width) in enumerate(zip(table.header, _widths(table, most), strict=True)):
        justify: JustifyMethod = "left" if i < table.labels else "right"
        grid.add_column(Text(printable(title)), justify=justify, overflow="fold", width=width)
    for row in table.rows[:most]:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    Console().print(grid)


def _widths(table: Table, most: int) -> list[int | None]:
    """Each column's width, or None to leave it to rich.

    On a narrow screen the headers wrap first, then the labels. Numbers stay whole.
    """
    columns = list(zip(table.header, *table.rows[:most], strict=True))
    screen_width = Console().width
    if sum(2 + max(map(len, column)) for column in columns) <= screen_width:
        return [None] * len(columns)
    # With the header wrapped at its spaces, and every cell on one line.
    needed = [max(map(len, [*cells, *title.split()]), default=0) for title, *cells in columns]
    wrapped_labels = table.labels if sum(needed) + 2 * len(needed) > screen_width else 0
    return [
        None if i < wrapped_labels or width > _WIDEST_FIXED_COLUMN else width
        for i, width in enumerate(needed)
    ]
