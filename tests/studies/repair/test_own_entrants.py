"""The user's own methods in the contest, and finished runs made into figures and tables."""

import json
import re

import matplotlib.image
import numpy as np
import pandas as pd
import pytest
import scipy.stats

import sakiko_jax as sj
from sakiko_jax.cli import main
from sakiko_jax.interventions import Plane
from sakiko_jax.studies.repair.agent import comparison, words
from sakiko_jax.studies.repair.agent.result import AgentResult
from tests import planted, planted_agent
from tests.typed import assert_typed

SEEN, GLOBAL = [], {}


def idle(rows):
    """Turns two axes that the planted model never reads, at two layers, and only for calls."""
    SEEN.append(rows)
    plane = Plane(*np.eye(planted.WIDTH)[-2:])
    edits = [sj.Edit("rotate", "resid_post", layer, plane, 0.5, "reply") for layer in (0, 2)]
    return edits if rows.action == "tool_call" else None


def from_a_global(rows):
    return GLOBAL["vector"] if rows.action == "tool_call" else None


def everywhere(rows):
    return sj.Edit("add", *rows.point, np.ones(planted.WIDTH))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("entrants")
    planted_agent.save_model(folder / "model")
    planted.write_rows(folder / "log.jsonl", planted_agent.rows())
    # From the topic `vague`, on which the model asks, to `fetch`, on which it calls.
    np.save(folder / "call.npy", 2 * (np.eye(planted.WIDTH)[1] - np.eye(planted.WIDTH)[2]))
    return folder


def config_for(files, **entrants):
    config = planted_agent.config_for(files / "model", files / "log.jsonl")
    config.arms.random, config.contest.rivals, config.contest.entrants = 0, (), entrants
    config.contest.scored_rows, config.side_effects.rows = 2, 2
    return config


@pytest.fixture(scope="module")
def compared(files):
    built_in = {name: name for name in ("difference_of_means", "gradient", "low_rank")}
    config = config_for(files, idle=idle, saved=str(files / "call.npy"), **built_in)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SAKIKO_LEDGER", str(files / "ledger"))
        sj.run(config, files / "run", development_only=True)  # So that the test reads the seal.
        return files / "run", sj.run(config, files / "run")


def test_methods_that_work_are_told_from_one_that_does_not_on_equal_terms(compared):
    workdir, result = compared
    assert_typed(result, AgentResult)
    assert sj.verify(workdir) == []
    entrants = result["contest"]["entrants"]
    assert [*entrants] == ["edit", "difference_of_means", "gradient", "idle", "low_rank", "saved"]
    assert {entrant["settings_tried"] for entrant in entrants.values()} == {14}
    for name in ("edit", "gradient", "low_rank", "saved"):
        assert (entrants[name]["verdict"], entrants[name]["replies"]["accuracy"]) == ("ADMIT", 1)
    assert (entrants["idle"]["counts"]["fixed"], entrants["idle"]["fired"] > 0) == (0, True)
    assert "low_rank" in entrants["idle"]["beaten_by"]
    assert result["contest"]["recommended"] == "edit"
    assert [path.name for path in (workdir / "fixes").iterdir()] == ["edit.safetensors"]
    assert "low_rank reaches 100.0% (ADMIT)" in " ".join(words.lines(result))


def test_a_method_sees_only_train_rows_and_the_plan_holds_no_path(compared, files):
    plan = json.loads((compared[0] / "plan.json").read_text())
    assert str(files) not in json.dumps(plan)
    model, by_id = sj.load(files / "model"), {row["id"]: row for row in planted_agent.rows()}
    train = [
        sj.encode(model, by_id[i]["messages"], by_id[i]["tools"]) for i in plan["splits"]["train"]
    ]
    assert {rows.action for rows in SEEN} == {"tool_call", "request_for_info"}
    assert all(prompt in train for rows in SEEN for prompt in rows.prompts + rows.references)


def test_another_vector_in_the_file_is_another_plan(files, tmp_path):
    config = config_for(files, saved=str(tmp_path / "v.npy"))
    np.save(tmp_path / "v.npy", np.ones(planted.WIDTH))
    sj.freeze(config, tmp_path / "run")
    np.save(tmp_path / "v.npy", -np.ones(planted.WIDTH))
    with pytest.raises(sj.InputError, match=r"entrants\.saved"):
        sj.freeze(config, tmp_path / "run")


@pytest.mark.parametrize(
    ("entrants", "message"),
    [
        ({"force": "gradient"}, "uses the name 'force' itself"),
        ({"random_1": "gradient"}, "uses the name 'random_1' itself"),
        ({"My way": "gradient"}, "small letters, digits and underscores"),
        ({"mine": "pca"}, "must be difference_of_means, gradient, low_rank, module:function, or"),
        ({"mine": lambda rows: None}, "defined with `def` at the top"),
        ({"mine": everywhere}, 'The entrant mine failed for .*positions="reply"'),
    ],
)
def test_an_entrant_that_cannot_run_is_named(files, tmp_path, entrants, message):
    with pytest.raises(sj.InputError, match=message):
        sj.run(config_for(files, **entrants), tmp_path / "run", development_only=True)


def test_a_function_that_gives_other_edits_is_another_use_of_the_test(files, tmp_path, monkeypatch):
    """The edit is too short of training to pass on dev, so the test opens for the entrant alone."""
    monkeypatch.setenv("SAKIKO_LEDGER", str(tmp_path / "ledger"))
    config = config_for(files, mine=from_a_global)
    config.training.steps, config.router.thresholds, config.dose.grid = 1, (0.8,), (1.0,)
    config.contest.scored_rows = config.side_effects.rows = 0
    results = []
    for run, strength in enumerate((2.0, 2.0, 3.0)):
        vector = np.load(files / "call.npy")
        GLOBAL["vector"] = sj.Edit("add", "resid_post", 2, vector, strength, "reply")
        results.append(sj.run(config, tmp_path / str(run)))
    assert len({result["plan"] for result in results}) == 1
    assert [result["looks"] for result in results] == [1, 1, 2]
    sj.view(tmp_path / "0").export(tmp_path / "out")
    table = pd.read_csv(tmp_path / "out/methods-compared.csv").set_index("Method")
    assert table["Setting"]["edit"] == "stopped on dev" and table["Fixed"]["mine"] > 0
    assert "no edit was tested in" in sj.view(tmp_path / "0", tmp_path / "2")._html().decode()


def test_methods_with_the_same_chain_tie_whichever_link_each_ships():
    """With so few correct rows, only the edit's uncorrected level lets it past its first link."""

    def arm(name, fixed):
        baseline, rows = ["a"] * 70 + ["b"] * 80, range(150)
        prediction = ["a"] * (70 + fixed) + ["b"] * (80 - fixed)
        columns = {"baseline": baseline, "prediction": prediction, "group": None, "gold": "a"}
        log = pd.DataFrame({"id": map(str, rows), "arm": name} | columns)
        return log.assign(fired=log["baseline"] != log["prediction"])

    shipped = [arm("real", 60), arm("mine", 30)]
    links = [arm(f"{x}chain_{i}", n) for x in ("", "mine_") for i, n in enumerate((30, 60))]
    settings = [{"threshold": 0.9, "dose": x, "value": x, "counts": {}} for x in (0.5, 1.0)]
    tuned = {"settings": settings, "chain": [0, 1], "remedies": ["a"]}
    section = comparison.section(pd.concat(shipped + links), tuned | {"rivals": {"mine": tuned}})
    _, edit, mine = section.tables[0].rows
    assert edit[1:-1] == mine[1:-1] and (mine[1], mine[3], mine[-1]) == ("0.9, 1", "60", "1")


def test_every_chart_and_table_leaves_as_files(compared, tmp_path):
    workdir, result = compared
    assert main(["report", str(workdir), "--export", str(tmp_path)]) == 0
    page = (workdir / "report.html").read_text()
    for endings, tag in ((("pdf", "svg", "png"), "<img"), (("csv", "tex"), "<table")):
        assert {len([*tmp_path.glob(f"*.{ending}")]) for ending in endings} == {page.count(tag)}
    table = pd.read_csv(tmp_path / "methods-compared.csv").set_index("Method")
    assert (
        table["Fixed"]["low_rank"] == result["contest"]["entrants"]["low_rank"]["counts"]["fixed"]
    )
    latex = (tmp_path / "methods-compared.tex").read_text()
    assert re.search(r"\nlow\\_rank & [\d.]+, [\d.]+ & 1.000 \{\[\}", latex)
    figure = tmp_path / "accuracy-on-test-with-95-intervals"
    assert matplotlib.image.imread(figure.with_suffix(".png")).shape[1] == 3.25 * 300
    assert b"/Type3" not in figure.with_suffix(".pdf").read_bytes()
    with pytest.raises(sj.InputError, match="outside the run's own"):
        sj.view(workdir).export(workdir / "figures")


def test_finished_runs_are_compared_row_by_row(planted_files, tmp_path):
    """Both read the same rows. One vector repairs the planted fault, and the other does nothing."""
    config = planted.config_for(*planted_files)
    config.arms.update(random=0, controls=())
    config.channels.primary, config.go_on_past_gates = "cannot_answer:tool_call", True
    axes = np.eye(planted.WIDTH)
    for name, vector in {"good": axes[3] - axes[4], "idle": axes[-1]}.items():
        np.save(tmp_path / f"{name}.npy", vector)
        config.direction.path, config.sites.inject_layer = str(tmp_path / f"{name}.npy"), 1
        sj.run(config, tmp_path / name)
    runs = sj.view(tmp_path / "good", tmp_path / "idle")
    runs.export(tmp_path / "out")
    real = runs.records.query("arm == 'real'")
    right = real.assign(right=real["prediction"] == real["gold"]).pivot(
        index="id", columns="run", values="right"
    )
    wins, losses = ((right.iloc[:, i] & ~right.iloc[:, 1 - i]).sum() for i in (0, 1))
    (pair,) = pd.read_csv(tmp_path / "out/on-the-same-rows.csv").to_dict("records")
    assert (pair["Only first right"], pair["Only second"]) == (wins, losses) and wins > 20
    assert scipy.stats.binomtest(wins, wins + losses).pvalue / 1.1 <= pair["p"] < 0.01
    assert "direction's file" in (tmp_path / "out/what-differs.csv").read_text()
    differing = pd.read_csv(tmp_path / "out/what-differs.csv", dtype=str, keep_default_na=False)
    assert "nan" not in differing.to_numpy()
