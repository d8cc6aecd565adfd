"""A page's charts and tables as files that a paper can include."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import matplotlib
from matplotlib.figure import Figure

from sakiko_jax.report import charts, page
from sakiko_jax.report.formats import Table

T = TypeVar("T")

_DPI = 300
_NAME_WORDS = 8
# Without dates, so that the same run gives the same bytes.
_METADATA: dict[str, dict[str, Any]] = {
    "pdf": {"CreationDate": None},
    "svg": {"Date": None},
    "png": {},
}
_NUMBER = re.compile(r"[-+]?[\d,.]+(e[-+]?\d+)?%?( \[[-+\d., ]*\]| to [-+\d.]+)?|-")
_LATEX = str.maketrans(
    {
        **{letter: f"\\{letter}" for letter in "&%$#_{}"},
        # In braces, or a row that begins with one would be an argument of the line break above.
        **{letter: f"{{{letter}}}" for letter in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        **dict.fromkeys(map(chr, [*range(0x20), *range(0x7F, 0xA0)]), " "),  # Control characters.
        "`": r"\textasciigrave{}",
        "→": r"$\rightarrow$",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
        "Δ": r"$\Delta$",
    }
)


def files(contents: page.Contents, width: float) -> Iterator[tuple[str, bytes]]:
    """Each chart as PDF, SVG and PNG, `width` inches wide, and each table as CSV and LaTeX.

    Yields:
      A file's name, which is made from its caption or heading, and its content.
    """
    for name, figure in _named(contents.charts):
        for ending in _METADATA:
            yield f"{name}.{ending}", _image(figure, ending, width)
    for name, table in _named(contents.tables):
        yield f"{name}.csv", as_csv(table).encode(errors="replace")
        yield f"{name}.tex", as_latex(table).encode(errors="replace")


def as_csv(table: Table) -> str:
    """A table's cells as a page shows them. Text that a spreadsheet would run gets a quote first.

    >>> as_csv(Table(["Reply", "Lift"], [["=1+1", "-0.2"]])).splitlines()
    ['Reply,Lift', "'=1+1,-0.2"]
    """

    def inert(cell: str) -> str:
        is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(cell)
        return f"'{cell}" if is_formula else cell

    text = io.StringIO()
    csv.writer(text).writerows([*map(inert, row)] for row in [table.header, *table.rows])
    return text.getvalue()


def as_latex(table: Table) -> str:
    r"""A `tabular` with the rules of the package booktabs. Every cell is escaped.

    >>> print(as_latex(Table(["Method", "Gain"], [["low_rank", "-5%"]])), end="")
    \begin{tabular}{lr}
    \toprule
    Method & Gain \\
    \midrule
    low\_rank & $-$5\% \\
    \bottomrule
    \end{tabular}
    """

    def escaped(cell: str) -> str:
        text = re.sub(r"([-',])(?=\1)", r"\1{}", cell.translate(_LATEX))  # Or they are ligatures.
        if not _NUMBER.fullmatch(cell):
            return text
        signed = re.sub(r"(?<!e)-(?=\d)", "$-$", text)
        return re.sub(r"e([-+]?\d+)", lambda m: rf"${{}}\times 10^{{{int(m[1])}}}$", signed)

    header, *rows = (" & ".join(map(escaped, row)) + r" \\" for row in [table.header, *table.rows])
    columns = ("l" * table.labels).ljust(len(table.header), "r")
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _named(items: Sequence[tuple[str, T]]) -> Iterator[tuple[str, T]]:
    """Titles may hold a user's text, so a name keeps only their first few plain words."""
    taken: set[str] = set()
    for title, item in items:
        stem = "-".join(re.findall(r"[a-z0-9]{1,20}", title.lower())[:_NAME_WORDS]) or "untitled"
        numbered = (f"{stem}-{n}" if n > 1 else stem for n in range(1, len(items) + 2))
        taken.add(name := next(x for x in numbered if x not in taken))
        yield name, item


def _image(figure: Figure, ending: str, width: float) -> bytes:
    # Type 42 fonts, since publishers refuse matplotlib's default of Type 3.
    with matplotlib.rc_context(page.STYLE | {"pdf.fonttype": 42}):
        figure.set_size_inches(width, min(page.SIZE[1], 0.75 * width))
        if figure.legends:
            charts.legend(figure.axes[0])
        figure.savefig(image := io.BytesIO(), format=ending, dpi=_DPI, metadata=_METADATA[ending])
    return image.getvalue()
