"""Printing to stdout. Users' text is never read as markup or as an escape sequence."""

import rich.box
import rich.table
from rich.console import Console, JustifyMethod
from rich.text import Text

from sakiko_jax.report.formats import Table

_SHORT = 36


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def say(text: str = "", style: str = "") -> None:
    Console().print(Text(printable(text), style))


def tabulate(table: Table, most: int = 20) -> None:
    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for i, (title, width) in enumerate(zip(table.header, _widths(table, most), strict=True)):
        justify: JustifyMethod = "left" if i < table.labels else "right"
        grid.add_column(Text(printable(title)), justify=justify, overflow="fold", width=width)
    for row in table.rows[:most]:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    Console().print(grid)
    if len(table.rows) > most:
        say(f"... and {len(table.rows) - most:,} more rows.")


def _widths(table: Table, most: int) -> list[int | None]:
    """On a narrow screen the headers wrap first, then the labels. Numbers stay whole."""
    columns, room = list(zip(table.header, *table.rows[:most], strict=True)), Console().width
    if sum(2 + max(map(len, column)) for column in columns) <= room:
        return [None] * len(columns)
    whole = [max(map(len, [*cells, *title.split()]), default=0) for title, *cells in columns]
    wrapping = table.labels if sum(whole) + 2 * len(whole) > room else 0
    return [None if i < wrapping or width > _SHORT else width for i, width in enumerate(whole)]
