import re
from pathlib import Path

import pytest

from tests import reference

ROOT = Path(__file__).parent.parent
PAGES = {p: p.read_text(encoding="utf-8") for p in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
EXAMPLES = {
    f"{path.stem}-{i}": code
    for path, text in sorted(PAGES.items())
    for i, code in enumerate(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    if path.stem != "tutorial"  # Its blocks depend on each other, and have a test of their own.
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_python_example_runs(name):
    exec(EXAMPLES[name], {})


def test_links_lead_to_a_file_and_heading():
    for path, text in PAGES.items():
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (path.parent / name).resolve() if name else path
            assert target.exists(), f"{path.name}: {name}"
            headings = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
            assert not anchor or anchor in slugs, f"{path.name}: {name}#{anchor}"


def test_the_reference_is_what_the_docstrings_give():
    hint = "Run: python -m tests.reference > docs/reference.md"
    assert PAGES[ROOT / "docs/reference.md"] == reference.page(), hint
