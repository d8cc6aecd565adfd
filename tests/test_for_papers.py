import pytest

from sakiko_jax.report.for_papers import as_latex
from sakiko_jax.report.formats import Table


@pytest.mark.parametrize(
    ("cell", "latex"),
    [
        (r"\input{x} 5% & $", r"\textbackslash{}input\{x\} 5\% \& \$"),
        ("a\x1b\x0c\r\nb", "a    b"),
        ("--force --- it''s !`", r"-{}-force -{}-{}- it'{}'s !\textasciigrave{}"),
        ("2.5e-29", r"2.5${}\times 10^{-29}$"),
        ("-0.1 [-0.2, 0.3]", "$-$0.1 {[}$-$0.2, 0.3{]}"),
    ],
)
def test_a_cell_stays_what_it_was_in_latex(cell, latex):
    assert as_latex(Table(["Cell"], [[cell]])).splitlines()[4] == rf"{latex} \\"
