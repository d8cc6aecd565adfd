"""Every command and code block of the README and the tutorial, in order.

The demo takes ten minutes, so the planted agent and its log stand in for it.
"""

import re
import shlex
import sys
from pathlib import Path

import pytest

from sakiko_jax.cli import main
from tests import planted, planted_agent

ROOT = Path(__file__).parent.parent
MODEL = "ibm-granite/granite-4.0-350m"
REQUEST = "Hi! A room in Lima would be lovely."


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_the_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SAKIKO_LEDGER", str(tmp_path / "ledger"))
    monkeypatch.setattr(sys, "path", [*sys.path])
    planted_agent.save_model(tmp_path / "model")
    planted.write_rows(tmp_path / "planted.jsonl", planted_agent.rows())
    stand_in = [
        *("planted.jsonl", "--model=model", "--config.readout.max_tokens=8"),
        *("--config.execution.block=256", "--config.side_effects.rows=0", "--config.arms.random=0"),
        f"--config.readout.candidates.tool_call={planted_agent.CALL}",
        f"--config.readout.candidates.request_for_info={planted_agent.TEXTS['ASK']}",
    ]
    text, variables = (ROOT / page).read_text(encoding="utf-8"), {}
    for language, code in re.findall(r"```(\w*)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code.replace(MODEL, "model").replace(REQUEST, "murky w1 w0"), variables)
            continue
        for words in (shlex.split(line, comments=True) for line in code.splitlines()):
            if words[0] == "sakiko":
                swapped = [
                    x for word in words[1:] for x in (stand_in if word == "--demo" else [word])
                ]
                # The stand-in is a folder, which a run does not record.
                assert main(swapped + ["--model=model"] * (words[1] == "try")) == 0, words
            else:  # An install, which `.ci/run` has done in the same way.
                assert " ".join(words[:9]) in (ROOT / ".ci/run").read_text()
    for module in ("sakiko_fix", "sakiko_prompt"):
        sys.modules.pop(module, None)
    assert (tmp_path / "my_fix/fix.safetensors").exists()
    if variables:
        printed = capsys.readouterr().out
        assert "With the fix: Which one?" in printed
        assert "Without it: <tool_call>" in printed
