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
    columns = zip(table.header, *table.rows[:most], strict=True)
    crowded = sum(2 + max(map(len, column)) for column in columns) > Console().width
    for i, title in enumerate(table.header):
        is_label, cells = i < table.labels, [row[i] for row in table.rows[:most]]
        # Short cells stay whole, so that on a narrow screen it is the headers that wrap.
        whole = max(map(len, cells), default=0) <= _SHORT
        width = max(map(len, [*cells, *title.split()])) if whole and crowded else None
        justify: JustifyMethod = "left" if is_label else "right"
        grid.add_column(Text(printable(title)), justify=justify, overflow="fold", width=width)
    for row in table.rows[:most]:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    Console().print(grid)
    if len(table.rows) > most:
        say(f"... and {len(table.rows) - most:,} more rows.")
