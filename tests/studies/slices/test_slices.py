"""Janus, on tables with a planted slice, alone and in a run folder."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sakiko_jax as sj
from experiments import calibration
from sakiko_jax.cli import main
from sakiko_jax.data.tables import read_table
from sakiko_jax.runs.files import read_json
from sakiko_jax.studies.slices import SliceReport, descriptors, features, lookups
from sakiko_jax.studies.slices.halves import discovery_half
from sakiko_jax.studies.slices.inputs import Inputs, check_table
from sakiko_jax.studies.slices.result import Finished, Sealed
from sakiko_jax.studies.slices.summary import leaders
from tests.typed import assert_typed

STORED = sorted(Path(__file__).parents[2].glob("stored/*/slices/result.json"))


def table_of(cause, rows=1600):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "row_id": np.arange(rows),
            "note": [f"note {i}" for i in range(rows)],
            "long": rng.random(rows) < 0.3,
            "region": rng.choice(["NA", "None", "007"], rows),
            "cost": np.where(rng.random(rows) < 0.1, np.nan, rng.integers(1, 400, rows) / 4),
        }
    )
    return table.assign(wrong=rng.random(rows) < np.where(table.eval(cause), 0.75, 0.15))


@pytest.mark.parametrize(
    ("cause", "name"),
    [
        ("long", "long"),
        ("region == 'NA'", "region = NA"),
        ("cost > 75", "cost > 7"),
        ("cost != cost", "cost is missing"),
        ("long & (region == '007')", "long & region = 007"),
    ],
)
def test_a_planted_slice_is_confirmed(cause, name):
    result = sj.slices(table_of(cause), "wrong")
    best = max(leaders(result), key=lambda finding: finding["holdout_lift"])
    assert best["name"].startswith(name)
    assert best["holdout_low"] < 0.6 < best["holdout_high"] + 0.05
    assert result["left_out"] == {"note": "identifier or free text", "row_id": "identifier"}


def test_findings_that_say_the_same_are_grouped_under_the_simplest():
    table = table_of("long")
    result = sj.slices(table.assign(short=~table["long"], right=~table["wrong"]), "wrong")
    assert len(result["confirmed"]) > 10
    assert [finding["name"] for finding in leaders(result)] == ["long"]
    assert result["left_out"]["right"] == "a copy of the outcome"
    assert_typed(result, SliceReport)


def test_order_format_and_spelling_change_nothing(tmp_path):
    table = table_of("cost > 75")
    expected = sj.slices(table, "wrong")
    untidy = table.sample(frac=1, random_state=1).iloc[:, ::-1]
    untidy = untidy.assign(
        long=untidy["long"].map({True: "Yes", False: "no"}), wrong=1 - untidy["wrong"]
    )
    untidy.to_csv(tmp_path / "t.csv", sep=";", decimal=",", na_rep="N/A", index=False)
    assert sj.slices(tmp_path / "t.csv", correct="WRONG") == expected
    assert sj.slices(table, "wrong", seed=1)["survivors"] != expected["survivors"]


@pytest.mark.parametrize("text", ["1234.5", "1234,5", "1,234.5", "1.234,5", "1\u00a0234,5"])
def test_numbers_as_people_write_them(text):
    np.testing.assert_array_equal(
        features.from_column(pd.Series([text, "#DIV/0!"])).values, [1234.5, np.nan]
    )


@pytest.mark.parametrize(
    ("sizes", "shares", "expected"),
    [
        (["2.030", "126"], ["0,5", "1"], [2030, 126]),
        (["2.030", "126"], ["0.5", "1"], [2.03, 126]),
        (["2,030", "126"], ["0.5", "1"], [2030, 126]),
        (["2,030", "126"], ["0,5", "1"], [2.03, 126]),
        (["2.030", "1.234,5"], ["a", "b"], [2030, 1234.5]),
        (["2.030", "1.234.567"], ["a", "b"], [2030, 1234567]),
        (["2'030.5", "\uff11\uff12"], ["a", "b"], [2030.5, 12]),
        (["2.031", "1.500"], ["a", "b"], [2.031, 1.5]),
        ([2.031, 126], ["0,5", "1"], [2.031, 126]),
        (["2.030", "126"], ["a", "b"], None),
    ],
)
def test_the_rest_of_the_table_settles_a_separator(sizes, shares, expected):
    rows = {"size": sizes * 2, "share": shares * 2, "wrong": [0, 0, 1, 1]}
    table = read_table(pd.DataFrame(rows, dtype=object))
    if expected is None:
        with pytest.raises(sj.InputError, match=r"the point in 2\.030 could mark thousands"):
            check_table(table, "wrong", None, None, (), 4)
    else:
        assert (
            check_table(table, "wrong", None, None, (), 4).features[-1].values[:2].tolist()
            == expected
        )


def test_values_that_differ_in_case_are_one():
    table = table_of("region == 'None'")
    typed = table.assign(
        region=table["region"].mask(table.index % 3 == 0, table["region"].str.lower())
    )
    with pytest.warns(UserWarning, match="Respelt: na, none"):
        assert sj.slices(typed, "wrong") == sj.slices(table, "wrong")


@pytest.mark.parametrize("dropped", [[], ["row_id"], ["row_id", "note"]])
@pytest.mark.parametrize(
    ("column", "value"), [("cost", 0.01), ("cost", "about 3"), ("region", "A"), ("batch", "A")]
)
def test_changing_one_cell_does_not_redraw_the_halves(dropped, column, value):
    table = table_of("long", 400).drop(columns=dropped).assign(batch=np.arange(400) // 2)
    changed = table.astype({column: object})
    changed.loc[7, column] = value
    group = "batch" if column == "batch" else None
    old, new = (
        discovery_half(check_table(read_table(x), "wrong", None, group, (), 4), 0)
        for x in (table, changed)
    )
    assert old.sum() == 200
    assert (old != new).sum() <= (3 if group else 2 if dropped else 0)


def test_too_many_descriptors_are_refused_before_any_is_made(monkeypatch):
    monkeypatch.setattr(descriptors, "MAX_DESCRIPTORS", 3)
    table = table_of("long")[["region", "wrong"]]
    assert sj.slices(table.assign(twin=table["region"]), "wrong")["descriptors"] == 3
    monkeypatch.setattr(descriptors, "_singles", None)
    with pytest.raises(sj.InputError, match="limit of 3"):
        sj.slices(table.assign(other=table["region"].to_numpy()[::-1]), "wrong")


def test_nested_fields_are_columns():
    table = table_of("long", 400)
    rows = [
        {"doc": {"size": {"long": a}}, "run": {"ok": not b}}
        for a, b in table[["long", "wrong"]].to_numpy()
    ]
    assert (
        sj.slices(pd.DataFrame(rows), correct="run.ok")["confirmed"][0]["name"] == "doc.size.long"
    )
    assert sj.slices(pd.DataFrame(rows), correct="run.ok", ignore=["doc"])["descriptors"] == 0


def test_a_value_that_spoils_a_column_of_numbers_is_named():
    table = table_of("long").astype({"cost": object})
    table.loc[5, "cost"] = "about 3"
    assert sj.slices(table, "wrong", pairs=False)["not_numbers"] == {"cost": "about 3"}


def test_a_wide_file_reads_as_its_frame_does(tmp_path):
    table = table_of("long", 400).join(
        pd.DataFrame(np.random.default_rng(1).random((400, 220)) < 0.5)
    )
    table.to_csv(tmp_path / "t.csv", index=False)
    result = sj.slices(tmp_path / "t.csv", "wrong")
    assert result == sj.slices(table, "wrong")
    assert result["pairs_skipped"]


def test_groups_stay_in_one_half():
    groups = np.arange(100) // 10
    discovery = discovery_half(Inputs(np.zeros(100, bool), groups, [], {}), 0).reshape(10, 10)
    assert sorted(discovery.sum(axis=1)) == [0] * 5 + [10] * 5


def test_rows_that_come_in_groups_are_not_counted_as_independent():
    null = calibration.clustered_rates(tables=20)
    assert null["any_confirmed_ignoring_groups"] > 0.9
    assert null["any_confirmed"] <= 0.2
    table = table_of("long").assign(batch=np.arange(1600) // 20)
    assert leaders(sj.slices(table, "wrong", group="batch"))[0]["name"] == "long"


@pytest.mark.parametrize("table", [table_of("long", 10), table_of("long").assign(wrong=False)])
def test_with_too_few_rows_or_no_errors_nothing_is_reported(table, tmp_path):
    result = sj.slices(table, "wrong", report=tmp_path / "r.html")
    assert (result["floor"], result["survivors"], result["confirmed"]) == (None, [], [])
    assert_typed(result, SliceReport)
    assert "No slice is confirmed" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"error": "region"}, "data row 1: 'region' is"),
        ({}, {"error": "wrong", "correct": "long"}, "outcome once"),
        ({}, {"error": "wrong", "ignore": ["lnog"]}, "no column 'lnog'"),
        ({}, {"error": "wrong", "fdp": 10}, "fdp must be from 0 to 1"),
        ({"cost": ["1,200", "7"] * 800}, {"error": "wrong"}, "thousands or decimals"),
    ],
)
def test_bad_input(changes, options, message):
    with pytest.raises(sj.InputError, match=message):
        sj.slices(table_of("long").assign(**changes), **options)


def test_frozen_settings_give_the_commands_result(tmp_path, capsys):
    table_of("long").to_parquet(path := tmp_path / "t.parquet")
    assert main(["slices", str(path), "--error", "wrong", "--seed", "3", "--json"]) == 0
    direct = json.loads(capsys.readouterr().out)
    keys = f"--config.data.path={path}", "--config.columns.error=wrong", "--config.seed=3"
    assert main(["run", "own_table", "--workdir", str(tmp_path / "run"), *keys]) == 0
    assert "Rows fail more often where long." in capsys.readouterr().out
    stored = json.loads((tmp_path / "run" / "result.json").read_text())
    assert {key: stored[key] for key in direct} == direct
    assert sj.verify(tmp_path / "run") == []
    assert_typed(read_json(tmp_path / "run" / "result.json"), Finished)


def test_a_run_that_stops_at_the_seal_says_so(tmp_path):
    table_of("long", 40).to_parquet(path := tmp_path / "t.parquet")
    config = sj.load_config("own_table")
    config.data.path, config.columns.error = str(path), "wrong"
    assert_typed(sj.run(config, tmp_path / "run", development_only=True), Sealed)
    assert "SEALED" in (tmp_path / "run" / "report.html").read_text()


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.parts[-3])
def test_a_stored_result_has_the_declared_type(path):
    assert_typed(read_json(path), Finished)


def test_every_lookup_can_be_solved_from_its_text():
    for lookup in lookups.generate(40, 0):
        links = dict(re.findall(r"^(\w+)(?:: | -> )(\w+)$", lookup.question, re.MULTILINE))
        word, steps = re.search(r"does (\w+) lead", lookup.question)[1], 0
        while word in links:
            word, steps = links[word], steps + 1
        assert word == ("red", "green", "blue", "black")[lookup.answer]
        assert (steps > 2) == lookup.facts["long_chain"]


def test_the_controlled_study_runs_on_a_model(tmp_path):
    config = sj.load_config("janus_lookups")
    config.model.name, config.data.lookups = "HuggingFaceTB/SmolLM2-135M-Instruct", 4
    result = sj.run(config, tmp_path)
    assert sum(result["rows"].values()) == len(pd.read_parquet(tmp_path / "records")) == 4
    assert sj.verify(tmp_path) == []


def test_a_run_reads_a_column_of_floats_as_the_command_does(tmp_path):
    price = np.resize([1.125, 2.375, 100.0, 250.0], 400)
    frame = pd.DataFrame({"price": price, "row": range(400), "wrong": price > 50})
    frame.assign(wrong=frame["wrong"] & (frame["row"] % 3 > 0)).to_parquet(tmp_path / "t.parquet")
    config = sj.load_config("own_table")
    config.data.path, config.columns.error = str(tmp_path / "t.parquet"), "wrong"
    run, direct = sj.run(config, tmp_path / "run"), sj.slices(config.data.path, "wrong")
    assert {key: run[key] for key in direct} == json.loads(json.dumps(direct))
    assert "price > 2.375" in json.dumps(run)
