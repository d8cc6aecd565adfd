"""The layout that docs/architecture.md describes."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sakiko_jax as sj
from sakiko_jax import studies
from tests import docstrings

ROOT = Path(__file__).parent.parent


def broken_contracts(root):
    """The names of pyproject.toml's import contracts that the package under `root` breaks."""
    script = "from importlinter.cli import lint_imports; lint_imports(no_cache=True)"
    options = {"cwd": root, "env": os.environ | {"PYTHONPATH": str(root), "COLUMNS": "200"}}
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, **options)
    rulings = re.findall(r"^(.+) (KEPT|BROKEN)", ran.stdout, re.MULTILINE)
    assert len(rulings) == 2, ran.stdout + ran.stderr
    return [name for name, ruling in rulings if ruling == "BROKEN"]


def test_imports_point_one_way_and_no_study_imports_anothers_internals():
    assert broken_contracts(ROOT) == []


def test_an_import_against_either_rule_is_caught(tmp_path):
    package = shutil.copytree(ROOT / "sakiko_jax", tmp_path / "sakiko_jax")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    (package / "engine" / "upwards.py").write_text("import sakiko_jax.studies.runner")
    (package / "studies/repair/sideways.py").write_text("import sakiko_jax.studies.slices.janus")
    assert len(broken_contracts(tmp_path)) == 2


@pytest.mark.parametrize("name", studies.NAMES)
def test_each_study_has_the_same_four_files(name):
    files = {path.stem for path in (ROOT / "sakiko_jax" / "studies" / name).rglob("*.py")}
    assert files >= {"config", "protocol", "result", "report"}


def test_everything_public_is_documented():
    assert docstrings.all_gaps(docstrings.SOURCE) == []


def test_the_architecture_page_names_real_files():
    text = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    paths = [str(path) for part in ("sakiko_jax", "tests") for path in (ROOT / part).rglob("*.py")]
    named = set(re.findall(r"`([a-z_/]+\.py)`", text))
    assert len(named) > 20
    assert [name for name in named if not any(p.endswith(f"/{name}") for p in paths)] == []


def test_every_public_name_loads_and_is_in_the_manual():
    manual = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("docs/*.md"))
    for name in sj.__all__:
        assert getattr(sj, name).__doc__
        assert f"sj.{name}" in manual


def test_ci_runs_the_readmes_test_command():
    readme = (ROOT / "README.md").read_text(encoding="utf-8").splitlines()
    (command,) = (line for line in readme if line.endswith("pytest"))
    assert command in (ROOT / ".ci" / "run").read_text()
