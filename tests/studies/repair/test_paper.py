"""The whole protocol, on a tiny model with a planted fault."""

import json

import numpy as np
import pandas as pd
import pytest
from ml_collections import FrozenConfigDict
from sklearn.metrics import roc_auc_score

import sakiko_jax as sj
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import configs
from sakiko_jax.studies.repair import failures, gates
from sakiko_jax.studies.repair.paper import dose, preflight_summary, routing
from sakiko_jax.studies.repair.paper.baseline import Baseline
from sakiko_jax.studies.repair.paper.result import PaperResult
from sakiko_jax.studies.repair.sites import sites_for
from sakiko_jax.studies.repair.verdicts import assessment, log, report
from sakiko_jax.studies.repair.verdicts import words as repair_words
from sakiko_jax.studies.repair.verdicts.terms import Terms
from tests import planted
from tests.typed import assert_typed

# What depends on the other plans in the user's ledger.
UNLOOKED = dict.fromkeys(("looks", "fitted_elsewhere", "certified", "licences", "channels"))


def words(result):
    return " ".join(repair_words.reasons(result) + repair_words.caveats(result))


def test_a_planted_fault_is_admitted(audit):
    workdir, result = audit
    assert (result["verdict"], result["failed"], result["exploratory"]) == ("ADMIT", [], False)
    assert result["channel"] == {"gold": "cannot_answer", "source": "tool_call"}
    counts = result["counts"]
    assert counts["arrived"] == counts["channel_errors"] == result["net_gain"] > 40
    assert counts["broken"] == counts["other_wrong"] == 0
    assert json.loads((workdir / "result.json").read_text()) == {"format": 5} | result
    assert sj.verify(workdir) == []
    assert_typed(result, PaperResult)


def test_every_arm_is_recorded_and_does_what_its_name_says(audit, planted_files):
    workdir, result = audit
    arms = {arm["name"]: arm["counts"] for arm in result["arms"]}
    named = {"zero", "real", "reversed", "wrong_layer", "difference_of_means", "ungated"}
    assert set(arms) == named | {"score_shift"} | {f"random_{i:02}" for i in range(59)}
    assert (
        arms["zero"]["retained"] == arms["reversed"]["retained"] == arms["real"]["channel_errors"]
    )
    assert arms["ungated"]["exposed"] > arms["real"]["exposed"]

    records = pd.read_parquet(workdir / "records").set_index(["arm", "id"])
    row = next(r for r in planted.rows() if ("zero", r["id"]) in records.index)
    model = sj.load(planted_files[0])
    rows = [sj.encode(model, row["messages"])], [[[2], [3], [4], [5]]]
    chosen = result["development"]["channels"][0]
    vectors = dict(
        zip(chosen["directions"], RunFolder(workdir).sealed_arrays()["0-directions"], strict=True)
    )
    np.testing.assert_allclose(np.linalg.norm(list(vectors.values()), axis=1), 1, atol=1e-5)
    assert chosen["budget"] == pytest.approx(chosen["dose"] * chosen["scale"])
    expected = {
        "real": (1, vectors["real"]),
        "reversed": (1, -vectors["real"]),
        "wrong_layer": (2, vectors["real"]),
        "random_07": (1, vectors["random_07"]),
    }
    for arm, (layer, vector) in expected.items():
        direct = sj.score(model, *rows, sj.Edit("add", "mlp_out", layer, vector, chosen["budget"]))
        np.testing.assert_allclose(records.loc[(arm, row["id"]), "scores"], direct[0], atol=1e-4)
    shifted = records.loc[("score_shift", row["id"])]
    half = chosen["margin_shift"] / 2
    np.testing.assert_allclose(
        shifted["scores"] - shifted["baseline_scores"], [-half, 0, half, 0], atol=1e-5
    )


def test_the_smallest_passing_dose_is_chosen(audit):
    chosen = audit[1]["development"]["channels"][0]
    passing = [step["dose"] for step in chosen["dose_curve"] if not step["failed"]]
    assert len(passing) > 1
    assert chosen["dose"] == min(passing) > chosen["dose_curve"][0]["dose"]


def test_the_report_finds_where_the_baseline_fails(audit):
    workdir, result = audit
    found = {f["name"] for f in result["failure_slices"]["baseline"]["confirmed"]}
    assert {"topic = hard", "topic = murky"} <= found
    assert "Where does the baseline fail?" in (workdir / "report.html").read_text()


class Useless(planted.Altered):
    def gradient(self, prompts, *_):
        return np.tile(np.eye(planted.WIDTH)[-1], (len(prompts), 1))


def test_a_useless_direction_stops_with_the_test_sealed(config, tmp_path):
    result = sj.run(config, tmp_path, Useless(config))
    assert (result["verdict"], result["stopped_at"], result["looks"]) == ("DECLINE", "dose", 0)
    assert "exits is 0 (needs 10)" in words(result)
    assert "try larger doses" in words(result)
    assert not (tmp_path / "records").exists()
    assert_typed(result, PaperResult)
    assert sj.verify(tmp_path) == []


def test_going_on_past_a_gate_gives_every_table_and_no_admission(config, tmp_path):
    config.go_on_past_gates = True
    useless = sj.run(config, tmp_path / "a", Useless(config))
    assert (useless["verdict"], useless["exploratory"]) == ("DECLINE", True)
    assert useless["development"]["channels"][0]["dose"] == 0.125
    config.support.train_errors = 500
    good = sj.run(config, tmp_path / "b")
    assert (good["verdict"], good["failed"], good["exploratory"]) == ("UNADJUDICABLE", [], True)
    assert "Exploratory" in (tmp_path / "b" / "report.html").read_text()
    for part in (".", "records", "records/00000.parquet"):
        again = sj.adjudicate(tmp_path / "b" / part, "cannot_answer:tool_call")
        assert (again["verdict"], again["exploratory"]) == ("UNADJUDICABLE", True)


def test_what_a_row_is_missing_is_part_of_its_label_and_no_feature(audit):
    rows = RunFolder(audit[0]).rows()
    asks = rows["gold"] == "request_for_info"
    rows["metadata"] = np.where(asks, '{"missing": "city"}', "{}")
    before, now = (failures.failure_slices(rows, None, 0, n)["baseline"] for n in (3, 4))
    assert any("missing" in finding["name"] for finding in before["confirmed"])
    assert not any("missing" in finding["name"] for finding in now["survivors"])
    assert now["left_out"]["missing"] == "part of the label"


def test_awkward_metadata_costs_no_result(config, tmp_path):
    odd = {"price": "1,200", "wait": np.inf, "note": "\ud83d", "error": "x", "group ": None}
    rows = [row | (odd if i % 2 else {"price": "950"}) for i, row in enumerate(planted.rows())]
    config.data.path = str(planted.write_rows(tmp_path / "r.jsonl", rows))
    result = sj.run(config, tmp_path / "run", development_only=True)
    assert "commas" in result["failure_slices"]["baseline"]["left_out"]["price"]
    RunFolder(tmp_path / "run").open_test([])
    assert sj.verify(tmp_path / "run") == []


def test_too_few_rows_are_unadjudicable(config, tmp_path):
    config.support.dev_references = 500
    result = sj.run(config, tmp_path)
    assert (result["verdict"], result["stopped_at"]) == ("UNADJUDICABLE", "support")
    seen = result["development"]["channels"][0]["dev_references"]
    assert "fails support.dev_references:" in words(result)
    assert f"{seen} references in dev (needs 500)" in words(result)
    assert "`sakiko preflight` says how many" in words(result)


def test_with_no_references_the_advice_is_to_use_repair(config, tmp_path, audit, capsys):
    seen = RunFolder(audit[0]).rows()
    references = set(seen.query("gold == 'cannot_answer' and baseline == gold")["id"])
    rows = [row for row in planted.rows() if row["id"] not in references]
    config.data.path = str(planted.write_rows(tmp_path / "r.jsonl", rows))
    config.channels.primary, config.licence.binding = "cannot_answer:tool_call", "certified"
    found = sj.preflight(config, tmp_path / "run")
    assert found["rows_needed"]["support"] is None and found["rows_needed"]["admit"] > 0
    preflight_summary.show_preflight(found)
    for text in (
        " ".join(capsys.readouterr().out.split()),
        words(sj.run(config, tmp_path / "run")),
    ):
        assert "never chooses cannot_answer where it should" in text
        assert "Use `sakiko repair`, which needs none." in text


def test_the_certified_licence_admits_only_a_first_look(config, tmp_path, monkeypatch):
    monkeypatch.setenv("SAKIKO_LEDGER", str(tmp_path / "ledger"))
    config.licence.binding, config.arms.random = "certified", 0
    first = sj.run(config, tmp_path / "first")
    assert (first["verdict"], first["licences"]["paper"]["verdict"]) == ("ADMIT", "UNADJUDICABLE")
    config.licence.worth = 3.0
    second = sj.run(config, tmp_path / "second")
    assert (second["verdict"], second["failed"], second["looks"]) == ("UNADJUDICABLE", [], 2)
    assert second["exploratory"] and "opened before" in repair_words.headline(second)
    for name, result in (("first", first), ("second", second)):
        assert sj.verify(tmp_path / name) == []
        assert sj.adjudicate(tmp_path / name)["certified"] == result["certified"]
    assert sj.adjudicate(tmp_path / "second" / "records", licence="certified")["exploratory"]


def test_a_second_look_under_the_papers_licence_is_marked_in_the_headline(audit):
    first, second = (audit[1] | {"looks": looks} for looks in (1, 2))
    assert "xploratory" not in report.render(first)
    assert repair_words.headline(second).endswith("2 plans have opened these test rows.")
    assert "not corrected for the other tests" in words(second)


def test_a_result_of_format_1_keeps_its_verdict_and_gets_a_warning():
    gold, baseline = ["a"] * 30 + ["b"] * 2000, ["b"] * 2030
    controls = {"random": [baseline] * 19}
    harmful = log.code(
        sj.decision_log(gold, baseline, ["a"] * 90 + ["b"] * 1940, controls=controls)
    )
    terms = Terms(sj.stats.Rules(), "paper", exploratory=False, zero_arm=True, result_format=1)
    stored = assessment.assess(harmful, [(0, 1)], terms) | {"preregistered": True}
    assert (stored["verdict"], list(stored["licences"])) == ("ADMIT", ["paper", "strict"])
    assert "certified" not in stored
    assert "today every licence gives DECLINE" in report.render(stored)


class Blind(planted.Altered):
    def score_and_capture(self, *args):
        scores, captures = super().score_and_capture(*args)
        return scores, captures | {("mlp_out", 2): np.ones((len(scores), planted.WIDTH))}


def test_a_failed_router_declines(config, tmp_path):
    result = sj.run(config, tmp_path, Blind(config))
    assert (result["verdict"], result["stopped_at"]) == ("DECLINE", "router")
    assert "its AUC is 0.500 (needs 0.75)" in words(result)
    assert "--config.sites.observe_layer" in words(result)
    del result["gates"]  # As in format 1.
    assert "(AUC 0.500)" in words(result)


def test_an_imprecise_router_is_told_from_a_blind_one(config, tmp_path):
    config.router.update(thresholds=(0.0,), min_precision=0.99)
    assert "fails router.min_precision: its AUC is 1.000" in words(sj.run(config, tmp_path))


@pytest.mark.parametrize("estimator", ["difference_of_means", "principal_component", "class_mean"])
def test_each_estimator_and_the_harder_nulls(config, tmp_path, estimator):
    config.direction.estimator, config.go_on_past_gates = estimator, True
    config.dose.grid = (1.0, 4.0)
    config.arms.update(random=0, covariance=4, shuffled=5)
    result = sj.run(config, tmp_path)
    assert result["counts"]["arrived"] == result["counts"]["channel_errors"]
    assert result["not_evaluated"] == ["specificity"]
    families = [arm["family"] for arm in result["arms"]]
    assert (families.count("covariance"), families.count("shuffled")) == (4, 5)
    assert set(result["harder_nulls"]) == {"covariance", "shuffled"}


def test_a_gradients_shuffled_null_is_the_whole_development_again(config, tmp_path):
    config.arms.update(random=0, shuffled=19, controls=())
    result = sj.run(config, tmp_path)
    assert result["harder_nulls"] == {"shuffled": 1 / 20}
    assert "Of 19 refits on shuffled labels, 19 stopped" in words(result)
    assert result["integrity_problems"] == sj.verify(tmp_path) == []
    assert sj.adjudicate(tmp_path)["harder_nulls"] == result["harder_nulls"]
    assert_typed(result, PaperResult)


def test_a_refit_that_goes_on_has_its_own_gate_vector_and_dose(config, tmp_path, planted_files):
    config.arms.update(random=0, shuffled=1, controls=())
    config.go_on_past_gates, config.support.train_errors = True, 500
    result = sj.run(config, tmp_path)
    assert result["integrity_problems"] == sj.verify(tmp_path) == []
    refit = result["development"]["channels"][0]["refits"]["shuffled_00"]
    assert "router" in refit["failed_gates"]
    null = RunFolder(tmp_path).records().query("arm == 'shuffled_00'").set_index("id")
    assert null["fired"].all() and (null["gold"] == "tool_call").any()
    model = sj.load(planted_files[0])
    row = next(r for r in planted.rows() if r["id"] in null.index)
    (vector,) = RunFolder(tmp_path).sealed_arrays()["0-shuffled_00-directions"]
    edit = sj.Edit("add", "mlp_out", 1, vector, refit["budget"])
    direct = sj.score(model, [sj.encode(model, row["messages"])], [[[2], [3], [4], [5]]], edit)
    np.testing.assert_allclose(null.loc[row["id"], "scores"], direct[0], atol=1e-4)


def test_decisions_can_be_read_from_generation(config, tmp_path, audit):
    config.readout.update(parser="tests.planted:read_reply", max_tokens=2)
    config.direction.estimator, config.arms.random = "difference_of_means", 0
    with pytest.raises(sj.InputError, match="must include 'unparsed'"):
        sj.freeze(config, tmp_path)
    config.readout.actions += ("unparsed",)
    config.dose.grid = (4.0,)
    result = sj.run(config, tmp_path)
    assert (result["failed"], result["counts"]) == ([], audit[1]["counts"])
    assert "score_shift" not in [arm["name"] for arm in result["arms"]]
    assert sj.verify(tmp_path) == []


def test_several_channels_each_repair_their_own_rows(config, tmp_path):
    config.channels.update(steered=2, priority="probability", primary="request_for_info:tool_call")
    config.support.update(train_errors=40, train_references=40)
    config.arms.random = 3
    result = sj.run(config, tmp_path)
    assert [c["channel"]["gold"] for c in result["channels"]] == [
        "request_for_info",
        "cannot_answer",
    ]
    assert all(c["coverage"]["value"] == 1 for c in result["channels"])
    assert [c["exploratory"] for c in result["channels"]] == [False, True]
    assert repair_words.headline(result).endswith("The other channels are exploratory.")


@pytest.mark.parametrize(
    ("fault", "failed"), [(0.5, ["zero_arm"]), (np.nan, ["zero_arm", "integrity"])]
)
def test_a_faulty_steering_path_voids_the_run(config, tmp_path, fault, failed):
    class Faulty(planted.Altered):
        def score_each(self, *args):
            return ((i, scores + fault) for i, scores in super().score_each(*args))

    config.arms.random = 0
    sj.run(config, tmp_path, development_only=True)
    result = sj.run(config, tmp_path, Faulty(config))
    assert result["verdict"] == "VOID"
    assert result["failed"][-len(failed) :] == failed
    assert sj.adjudicate(tmp_path)["verdict"] == "VOID"


def test_development_never_sees_a_test_row_and_is_not_repeated(config, tmp_path, audit):
    class Watched(planted.Altered):
        def score_and_capture(self, prompts, *rest):
            seen.extend(map(tuple, prompts))
            return super().score_and_capture(prompts, *rest)

    seen, model = [], Watched(config)
    waiting = sj.run(config, tmp_path, model, development_only=True)
    assert (waiting["verdict"], waiting["stopped_at"], sj.verify(tmp_path)) == (None, "seal", [])
    ids = set(RunFolder(tmp_path).plan()["splits"]["test"])
    sealed = {tuple(model.encode(r["messages"], ())) for r in planted.rows() if r["id"] in ids}
    assert sealed.isdisjoint(seen)
    seen.clear()
    finished = sj.run(config, tmp_path, model)
    assert set(seen) == sealed
    assert finished | UNLOOKED == audit[1] | UNLOOKED


def test_the_order_of_rows_and_the_paths_are_no_part_of_a_plan(config, tmp_path, audit):
    config.data.path = str(planted.write_rows(tmp_path / "r.jsonl", planted.rows()[::-1]))
    config.execution.update(block=16, arms=3)
    assert sj.freeze(config, tmp_path / "run") == audit[1]["plan"]


def test_the_papers_sites():
    config = configs.resolve(sj.default_config("repair"))
    assert [tuple(p[1] for p in sites_for(config, n)) for n in (28, 36, 42)] == [
        (20, 16),
        (26, 21),
        (30, 24),
    ]


def baseline_of(gold, prediction, observed=None):
    return Baseline([], np.array(gold), np.eye(3)[prediction], observed, observed)


def test_a_tie_keeps_its_baseline_decision_unless_it_breaks():
    rows, ties = baseline_of([0, 0, 0], [1, 0, 1]), np.array([True, True, False])
    assert dose.with_ties_held(np.array([0, 2, 0]), rows, ties).tolist() == [1, 2, 0]


def test_one_router_wins_each_row():
    rows = baseline_of([0] * 4, [1, 1, 1, 2], np.array([[1.0, 3], [-1, 3], [-1, -1], [3, 3]]))
    probes = [{"router": gates.Probe(weight, np.zeros(()))} for weight in np.eye(2)]
    routes = [routing.Route(gates.Router(p, gates.Errors(0, 1), {}), 0.5) for p in probes]
    assert routing.winners(routes, rows, "order").tolist() == [0, 1, -1, -1]
    assert routing.winners(routes, rows, "probability").tolist() == [1, 1, -1, -1]
    ungated = routing.Route(routes[0].gate)
    assert routing.winners([ungated], rows, "order").tolist() == [0, 0, 0, -1]


def test_a_router_gets_no_credit_for_rows_on_which_it_cannot_fire():
    """The activation shows the model's action and nothing else."""
    gold, prediction = np.repeat([[0, 1, 2], [1, 1, 2]], [50, 50, 300], axis=1)
    observed = (prediction == 1)[:, None] + np.random.default_rng(0).normal(0, 0.1, (400, 1))
    rows = baseline_of(gold, prediction, observed)
    settings = FrozenConfigDict(sj.default_config("repair").router)
    route, on_dev = routing.fit((0, 1), rows, rows, settings)
    chances = route.gate.probability(observed)
    assert on_dev["auc"] == pytest.approx(roc_auc_score(gold[:100] == 0, chances[:100]))
    assert on_dev["threshold"] is None and roc_auc_score(gold == 0, chances) > settings.min_auc

    no_right_calls = baseline_of(gold[gold != 1], prediction[gold != 1], observed[gold != 1])
    _, on_dev = routing.fit((0, 1), no_right_calls, no_right_calls, settings)
    assert (on_dev["auc"], on_dev["precision"]) == (None, 1)
