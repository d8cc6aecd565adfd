"""One more entry in the table is all that a licence needs."""

import shutil
from pathlib import Path

import pytest

import sakiko_jax as sj
from sakiko_jax.cli import main
from sakiko_jax.stats.licence import LICENCES, paper, statistics
from sakiko_jax.stats.licence.interface import Comparison, Licence
from sakiko_jax.studies.repair.verdicts import planner_summary, summary
from tests.studies.repair.verdicts.logs import CHANNEL, log_of

FEW_SIDEWAYS = Comparison(
    name="sideways",
    statistic=statistics.rate("other_wrong", "channel_errors"),
    relation="<=",
    threshold=0.1,
    meaning="Share of errors sent to another wrong action",
    failure="Too many errors went sideways",
)
STORED = sorted(Path(__file__).parents[3].glob("stored/format-?/repair"))


@pytest.fixture(autouse=True)
def careful(monkeypatch):
    monkeypatch.setitem(LICENCES, "careful", Licence((*paper.CRITERIA, FEW_SIDEWAYS)))


def test_it_binds_and_is_explained(tmp_path, capsys):
    result = sj.adjudicate(log_of(), CHANNEL, "careful", report=tmp_path / "r.html")
    assert (result["verdict"], result["failed"]) == ("DECLINE", ["sideways"])
    summary.show(result)
    page = (tmp_path / "r.html").read_text()
    for text in (" ".join(capsys.readouterr().out.split()), page):
        assert "Too many errors went sideways (sideways is 0.161, needs" in text
        assert "The careful licence binds. Under paper: ADMIT." in text
    assert "Paper, strict and careful" in page
    assert FEW_SIDEWAYS.meaning in page
    assert sj.adjudicate(log_of(other=8), CHANNEL, "careful")["verdict"] == "ADMIT"


def test_a_config_can_name_it(tmp_path):
    keys = f"--config.channels.primary={CHANNEL}", "--config.licence.binding=careful"
    assert main(["freeze", "own_log", "--workdir", str(tmp_path), *keys]) == 0
    result = sj.adjudicate(log_of(), plan=tmp_path)
    assert (result["licence"], result["failed"]) == ("careful", ["sideways"])


def test_the_planner_applies_its_criteria(capsys):
    sizes = sj.plan(hit=0.85, exit=0.6, exposure=0.3, harm=0)
    assert sizes["careful"]["rows"] > 2 * sizes["paper"]["rows"]
    planner_summary.show(sizes)
    assert "careful" in capsys.readouterr().out


def test_results_that_it_does_not_bind_are_as_they_were(tmp_path):
    result = sj.adjudicate(log_of(), CHANNEL)
    assert "careful" not in result["licences"]
    assert "sideways" not in [condition["name"] for condition in result["conditions"]]
    assert STORED
    for stored in STORED:
        assert sj.verify(shutil.copytree(stored, tmp_path / stored.parent.name)) == []
