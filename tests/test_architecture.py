from pathlib import Path

from importlinter.cli import lint_imports

import sakiko_jax as sj

ROOT = Path(__file__).parent.parent


def test_imports_point_one_way():
    assert lint_imports(str(ROOT / "pyproject.toml"), no_cache=True) == 0


def test_every_public_name_loads_and_is_in_the_manual():
    manual = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("docs/*.md"))
    for name in sj.__all__:
        assert getattr(sj, name).__doc__
        assert f"sj.{name}" in manual


def test_ci_runs_the_readmes_test_command():
    readme = (ROOT / "README.md").read_text(encoding="utf-8").splitlines()
    (command,) = (line for line in readme if line.endswith("pytest"))
    assert command in (ROOT / ".ci" / "run").read_text()
