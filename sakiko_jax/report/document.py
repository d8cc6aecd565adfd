"""A result as headings, figures and tables, for the page and the terminal alike."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from matplotlib.axes import Axes

from sakiko_jax.report import page
from sakiko_jax.report.formats import Table
from sakiko_jax.report.terminal import say, tabulate


class Chart(NamedTuple):
    caption: str
    draw: Callable[[Axes], None]


class Section(NamedTuple):
    title: str
    note: str = ""
    charts: Sequence[Chart] = ()
    tables: Sequence[Table] = ()
    brief: bool = False  # Whether its tables are printed in the terminal too.


class Document(NamedTuple):
    title: str
    about: str
    headline: str
    lines: Sequence[str] = ()
    sections: Sequence[Section] = ()
    tone: str = "plain"  # Or the verdict whose colour it takes.

    def html(self) -> bytes:
        figures = page.Figures()
        for chart in (chart for section in self.sections for chart in section.charts):
            with figures.draw(chart.caption) as axes:
                chart.draw(axes)
        return page.render("document.html", it=self, figures=figures).encode(errors="replace")

    def show(self) -> None:
        say(self.headline, "bold")
        say()
        for line in self.lines:
            say(line)
        for section in (section for section in self.sections if section.brief):
            say()
            say(section.title, "bold")
            for table in section.tables:
                tabulate(table, most=40)


def about(result: dict) -> str:
    model, sizes = result["model"], result["split_sizes"]
    rows = ", ".join(f"{size:,} in {name}" for name, size in sizes.items())
    dtype = f" in {model['dtype']}" if "dtype" in model else ""
    return f"{model['name']}{dtype} · rows: {rows} · plan {result['plan'][:12]}"
