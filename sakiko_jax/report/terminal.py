"""Printing to stdout. Users' text is never read as markup or as an escape sequence."""

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from sakiko_jax.report.formats import Table


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def say(text: str = "", style: str = "") -> None:
    Console().print(Text(printable(text), style))


def tabulate(table: Table, most: int = 20) -> None:
    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for i, title in enumerate(table.header):
        grid.add_column(
            Text(printable(title)), justify="left" if i < table.labels else "right", overflow="fold"
        )
    for row in table.rows[:most]:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    Console().print(grid)
    if len(table.rows) > most:
        say(f"... and {len(table.rows) - most:,} more rows.")
