"""What `sakiko adjudicate` prints, returns and imports."""

import subprocess
import sys

from sakiko_jax.cli import main
from tests.studies.repair.verdicts.logs import CHANNEL, cli, log_of


def test_a_named_verdict_fails_ci(tmp_path, capsys):
    log_of().to_csv(tmp_path / "a.csv")
    words = "adjudicate", tmp_path / "a.csv", "--channel", CHANNEL, "--fail-on", "decline,VOID"
    assert [cli(capsys, *words, "--licence", name)[0] for name in ("paper", "strict")] == [0, 1]
    assert cli(capsys, *words, "--fail-on", "NO")[0] == 2


def test_users_text_stays_text(tmp_path, capsys):
    label = "<script>[/x]$\\frac$\x1b[2J"
    log = log_of(broken=2).replace("NA", label).assign(text="<img src=x>", day="<b>")
    log.to_csv(tmp_path / "a.csv")
    assert (
        main(["adjudicate", str(tmp_path / "a.csv"), "--by=day", f"--report={tmp_path}/r.html"])
        == 0
    )
    out, page = capsys.readouterr().out, (tmp_path / "r.html").read_text()
    assert "<script>[/x]" in out
    assert "not preregistered" in " ".join(out.split())
    assert "\x1b" not in out
    assert "<script" not in page
    assert "&lt;img src=x&gt;" in page
    assert "http" not in page


def test_the_log_commands_load_no_model_code(tmp_path):
    log_of().to_csv(tmp_path / "a.csv")
    script = f"""
import sys
from sakiko_jax.cli import main
assert main(["adjudicate", "{tmp_path}/a.csv"]) == 0
assert main(["slices", "{tmp_path}/a.csv", "--error=fired"]) == 0
assert not {{"transformers", "flax", "matplotlib", "orbax"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
