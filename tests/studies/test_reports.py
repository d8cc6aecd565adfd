"""What every study's result and report must do."""

import json
import re
from pathlib import Path

import pytest

from sakiko_jax import studies
from sakiko_jax.report.formats import Table
from sakiko_jax.report.terminal import tabulate
from sakiko_jax.runs import files
from sakiko_jax.runs.folder import RunFolder

STORED = Path(__file__).parents[1] / "stored"
WITH_TEST_ROWS = ["1/monitor", "1/propensity", "1/slices", "1/sweep", "3/contest", "3/repair"]


def stored(name):
    folder = RunFolder(STORED / f"format-{name}")
    result = files.read_json(folder.result_path)
    return folder, studies.find(result["study"]), result


def widths(result):
    """Of every interval, at any depth."""
    found = []

    def note(fields):
        if fields.get("low") is not None and "high" in fields:
            found.append(fields["high"] - fields["low"])
        return fields

    json.loads(json.dumps(result), object_hook=note)
    return found


@pytest.mark.parametrize(
    "name", ["1/backtrace", "1/monitor", "1/propensity", "3/contest", "3/repair"]
)
def test_records_that_gave_an_interval_of_zero_width_no_longer_do(name, monkeypatch):
    folder, study, result = stored(name)
    monkeypatch.setattr(RunFolder, "result_format", lambda _: 4)
    # Sealed choices are copied into a result as they were.
    before, now = ({**x, "development": None} for x in (result, study.result(folder)))
    assert min(widths(before)) == 0 and min(widths(now)) > 1e-12


@pytest.mark.parametrize("name", WITH_TEST_ROWS)
def test_a_second_look_is_marked_in_the_headline(name, capsys):
    folder, study, result = stored(name)
    for looks in (1, 2):
        study.report(folder, result | {"looks": looks}).show()
        headline = " ".join(re.split(r"\n\s*\n", capsys.readouterr().out)[0].split())
        assert ("Exploratory: 2 plans have opened" in headline) == (looks == 2)


def test_a_sweep_on_few_groups_says_so(capsys):
    folder, study, result = stored("1/sweep")
    study.report(folder, result | {"test": result["test"] | {"groups": 4}}).show()
    assert "only 4 groups, the intervals are too narrow" in " ".join(
        capsys.readouterr().out.split()
    )


def test_a_table_too_wide_for_the_terminal_keeps_its_labels_and_numbers(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    cells = [f"0.{i}00 [0.000, 1.000]" for i in range(5)]
    tabulate(Table(["Probe", *"abcde"], [["Latents", *cells]]))
    lines = [line for line in capsys.readouterr().out.splitlines() if "[" in line]
    assert len(lines) == 2 and all("Latents" in line for line in lines)
    assert all(cell in "".join(lines) for cell in cells)
