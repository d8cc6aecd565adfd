import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import sakiko_jax as sj
from sakiko_jax.cli import main
from sakiko_jax.studies.repair.verdicts import summary
from sakiko_jax.studies.repair.verdicts import words as repair_words

CHANNEL = "NA:None"


def log_of(arrived=38, other=14, errors=87, correct=211, exposed=6, broken=0):
    """The paper's Qwen3-8B counts, under labels that a careless reader takes for gaps."""
    stayed = errors - arrived - other
    gold = ["NA"] * errors + ["None"] * correct
    baseline = ["None"] * (errors + correct)
    prediction = np.repeat(
        ["NA", "ask", "None", "ask", "None"], [arrived, other, stayed, broken, correct - broken]
    )
    place = np.arange(len(gold))
    log = sj.decision_log(
        gold,
        baseline,
        prediction,
        controls={"zero": baseline, "random": [baseline] * 19},
        ids=[f"{i:03}" for i in place],
        fired=place < errors + exposed,
    )
    return log[(log["arm"] == "real") | log["fired"]]


def cli(capsys, *words):
    code = main([*map(str, words), "--json"])
    out, err = capsys.readouterr()
    return code, json.loads(out) if out else err


def test_the_papers_admitted_result():
    result = sj.adjudicate(log_of(), CHANNEL)
    assert (result["verdict"], result["p_value"], result["preregistered"]) == ("ADMIT", 0.05, False)
    assert list(result["counts"].values()) == [87, 35, 38, 14, 211, 6, 0, 38]
    assert result["mcnemar_p"] == pytest.approx(scipy.stats.binomtest(0, 38).pvalue)
    assert (result["repair_rate"], result["lateral_drift"]) == (38 / 87, 14 / 87)
    assert sj.adjudicate(log_of(), CHANNEL, "strict")["verdict"] == "DECLINE"
    assert sj.adjudicate(log_of().sample(frac=1, random_state=0), CHANNEL) == result


def test_with_no_channel_every_one_is_covered_and_none_is_admitted():
    extra = sj.decision_log(
        ["ask"] * 3, ["NA"] * 3, ["ask", "None", "NA"], ids=list("abc"), fired=[True] * 3
    )
    result = sj.adjudicate(pd.concat([log_of(), extra]))
    assert (result["verdict"], result["exploratory"]) == ("UNADJUDICABLE", True)
    assert [list(c["counts"].values())[:4] for c in result["channels"]] == [
        [87, 35, 38, 14],
        [3, 1, 1, 1],
    ]


def test_missing_arms_are_not_evaluated_and_every_row_is_exposed():
    log = log_of().query("arm == 'real'").drop(columns=["fired", "arm"])
    result = sj.adjudicate(log, CHANNEL)
    assert (result["verdict"], result["not_evaluated"]) == (
        "UNADJUDICABLE",
        ["specificity", "zero_arm"],
    )
    assert result["counts"]["exposed"] == 211


@pytest.mark.parametrize(
    ("column", "value", "failed"),
    [
        ("prediction", "NA", "zero_arm"),
        ("gold", "ask", "integrity"),
        ("id", "001", "integrity"),
        ("id", "x", "integrity"),
    ],
)
def test_an_inconsistent_log_is_void(column, value, failed):
    log = log_of()
    log.loc[(log["arm"] == "zero") & (log["id"] == "000"), column] = value
    result = sj.adjudicate(log, CHANNEL)
    assert (result["verdict"], result["failed"]) == ("VOID", [failed])


def test_a_decline_on_intervals_says_how_many_rows_would_do():
    log = log_of(37, 27, 124, 214, 50, 1)
    result = sj.adjudicate(log, CHANNEL)
    assert result["failed"] == ["gain_interval", "hit_interval"]
    assert 250 < result["rows_needed"] * 64 / 338 < 380
    planned = sj.plan(log, CHANNEL)
    assert planned["paper"]["rows"] == result["rows_needed"]
    assert (
        result["certified"]["groups_needed"] < planned["certified"]["rows"] < result["rows_needed"]
    )


def test_the_certified_verdict_stands_beside_the_papers(tmp_path, capsys):
    log = log_of(37, 27, 124, 214, 50, 1)
    paper, certified = (sj.adjudicate(log, CHANNEL, name) for name in (None, "certified"))
    assert (paper["licence"], paper["verdict"]) == ("paper", "DECLINE")
    assert (certified["verdict"], certified["failed"]) == ("UNADJUDICABLE", ["direction"])
    assert (paper["licences"], paper["certified"]) == (
        certified["licences"],
        certified["certified"],
    )
    assert paper["certified"]["largest_p"] == pytest.approx(0.130218, abs=1e-6)
    log.to_csv(tmp_path / "a.csv")
    main(["adjudicate", f"{tmp_path}/a.csv", "--channel", CHANNEL, f"--report={tmp_path}/r.html"])
    for text in (capsys.readouterr().out, (tmp_path / "r.html").read_text()):
        assert "Under certified: UNADJUDICABLE, failing direction." in " ".join(text.split())
        assert "27 / 64" in text


def test_with_no_channel_the_certified_licence_judges_the_whole_change(tmp_path, capsys):
    extra = sj.decision_log(["ask"] * 3, ["NA"] * 3, ["ask", "None", "NA"], ids=list("abc"))
    log = pd.concat([log_of().query("arm == 'real'").drop(columns="fired"), extra])
    result = sj.adjudicate(log, licence="certified", report=tmp_path / "r.html")
    assert (result["verdict"], result["exploratory"], result["channel"]) == ("ADMIT", False, None)
    assert list(result["counts"].values()) == [90, 36, 39, 15, 211, 211, 0, 39]
    assert result["arms"][0]["counts"] == result["counts"]
    assert result["certified"]["conditions"][0]["trials"] == 54
    assert {c["verdict"] for c in result["channels"]} == {"UNADJUDICABLE", "DECLINE"}
    assert sj.adjudicate(log)["certified"] == result["certified"]
    assert sj.adjudicate(log, CHANNEL)["certified"]["conditions"][0]["trials"] == 52
    summary.show(result)
    for text in (capsys.readouterr().out, (tmp_path / "r.html").read_text()):
        assert "Of 90 errors of every kind, 39 reached gold" in text


@pytest.mark.parametrize("channel", [CHANNEL, None])
def test_the_certified_licence_counts_a_dialogue_once(channel):
    log = log_of(30, 0, 30)
    assert sj.adjudicate(log, channel, "certified")["verdict"] == "ADMIT"
    log["group"] = log["id"].where(log["gold"] == "None", "one dialogue")
    result = sj.adjudicate(log, channel, "certified")
    assert (result["verdict"], result["failed"]) == ("UNADJUDICABLE", ["direction", "worth"])
    assert [c["groups"] for c in result["certified"]["conditions"]] == [1, 1, 211]


@pytest.mark.parametrize("channel", [CHANNEL, None])
def test_every_licence_declines_an_edit_that_lowers_accuracy(channel):
    result = sj.adjudicate(log_of(30, 0, 30, 2000, 2000, 60), channel)
    assert {name: (r["verdict"], r["failed"]) for name, r in result["licences"].items()} == {
        "paper": ("DECLINE", ["net_gain"]),
        "strict": ("DECLINE", ["net_gain"]),
        "certified": ("DECLINE", ["worth"]),
    }
    assert "It broke more rows than it fixed" in " ".join(repair_words.reasons(result))


def test_a_frozen_plan_fixes_the_certified_thresholds(tmp_path):
    keys = f"channels.primary={CHANNEL}", "licence.binding=certified", "licence.worth=50"
    freeze = ["freeze", "own_log", "--workdir", str(tmp_path), *(f"--config.{k}" for k in keys)]
    assert main([*freeze[:-1], "--config.licence.worth=0.5"]) == 2
    assert main(freeze) == 0
    result = sj.adjudicate(log_of(), plan=tmp_path)
    assert (result["licence"], result["failed"]) == ("certified", ["worth"])


def spreadsheet(log, path):
    untidy = log.assign(
        fired=log["fired"].map({True: "YES", False: "no"}), gold=" " + log["gold"] + " "
    )
    text = untidy.rename(columns=str.upper).to_csv(sep=";", index=False, lineterminator="\r\n")
    path.write_text(f"sep=;\r\n\r\n{text};;;;;\r\n \r\n", "utf-8-sig", newline="")


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.csv", lambda log, path: log.to_csv(path)),
        ("a.CSV", spreadsheet),
        ("a.tsv", lambda log, path: log.assign(fired=1.0 * log["fired"]).to_csv(path, sep="\t")),
        ("a.json", lambda log, path: log.to_json(path, orient="records")),
        ("a.json", lambda log, path: log.to_json(path)),
        ("a.json", lambda log, path: log.to_json(path, orient="records", lines=True)),
        ("a.jsonl", lambda log, path: log.to_json(path, orient="records", lines=True)),
        ("a.parquet", lambda log, path: log.set_index("id").to_parquet(path)),
    ],
)
def test_every_way_of_saving_gives_one_result(tmp_path, capsys, name, save):
    save(log_of(), tmp_path / name)
    assert cli(capsys, "adjudicate", tmp_path / name, "--channel", CHANNEL) == (
        0,
        sj.adjudicate(log_of(), CHANNEL),
    )


HEADER = "id,gold,baseline,prediction,fired\n"


def test_ids_stay_text_and_whole_numbers_match_however_they_were_written(tmp_path):
    (tmp_path / "a.csv").write_text(HEADER + "007,1,2,1.0,1\n7,1,1,,1\n")
    result = sj.adjudicate(tmp_path / "a.csv")
    assert (result["counts"]["fixed"], result["counts"]["broken"]) == (1, 1)
    assert (result["integrity_problems"], result["null_predictions"]["prediction"]) == ([], 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no rows"),
        (b"id,gold\n1,a\n", "has no column 'baseline'"),
        (b"id,gold,Gold\n1,a,b\n", "more than one column named 'Gold'"),
        (HEADER.encode() + b"1,a,b,a,1\n2,,b,a,1\n", "data row 2: 'gold' is empty"),
        (HEADER.encode() + b"1,a,b,a,maybe\n", "data row 1: 'fired' is 'maybe'"),
        (HEADER.encode() + b"1,a,b,a,1\n2,a,b\n", "row 3: 3 fields"),
        (b"My log\n" + HEADER.encode(), "first row must be the header"),
        (HEADER.encode() + b"1,\xe9,b,a,1\n", "not UTF-8"),
        (HEADER.encode("utf-16"), "not UTF-8"),
        (b"," * 30_000 + b"x\n", "over the limit"),
        (HEADER.encode() + b'1,a,b,a,1\n2,a,b,a,"1\n3,a,b,a,1\n', "line 3: a quote is not closed"),
    ],
    ids=range(11),
)
def test_a_bad_file_gets_a_message_that_names_the_cause(tmp_path, capsys, content, message):
    (tmp_path / "log.csv").write_bytes(content)
    code, text = cli(capsys, "adjudicate", tmp_path / "log.csv")
    assert code == 2
    assert "log.csv" in text
    assert message in text


def test_quotes_after_a_space_and_values_over_several_lines(tmp_path):
    (tmp_path / "a.csv").write_text('id,gold,baseline,prediction,text\n1, "a", b, a,"x\n""y"""\n')
    assert sj.adjudicate(tmp_path / "a.csv")["counts"]["fixed"] == 1


def test_control_arms_may_leave_fired_blank():
    log = log_of()
    blank = log.assign(fired=log["fired"].where(log["arm"] == "real"))
    assert sj.adjudicate(blank, CHANNEL) == sj.adjudicate(log, CHANNEL)


def test_columns_in_different_spellings_are_pointed_out():
    result = sj.adjudicate(sj.decision_log(["A", "B"], ["A", "A"], [0, 1]))
    assert "No prediction (such as '0') is ever a gold label" in result["notes"][0]


def test_two_files_are_joined_and_what_is_left_out_is_counted(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("key,label,out\n1,x,y\n2,x,x\n3,x,\n4,y,y\n")
    (tmp_path / "b.csv").write_text("out,key,label\nx,3,x\nx,1,x\ny,2,x\ny,8,y\ny,9,y\n")
    words = (
        "adjudicate",
        tmp_path / "a.csv",
        tmp_path / "b.csv",
        "--id=key",
        "--gold=label",
        "--prediction=out",
    )
    _, result = cli(capsys, *words)
    assert (result["counts"]["fixed"], result["counts"]["broken"]) == (2, 1)
    assert result["unpaired"] == {"before": 1, "after": 2}
    assert result["null_predictions"] == {"baseline": 1, "prediction": 0}
    for rows, message in (("x,3,y\n", "one gold label"), ("x,3,x\nx,3,x\n", "already used")):
        (tmp_path / "b.csv").write_text("out,key,label\n" + rows)
        assert message in cli(capsys, *words)[1]


def samples(choices, targets, picks, golds):
    return pd.DataFrame(
        {
            "doc_id": i,
            "target": target,
            "arguments": {
                f"gen_args_{k}": {"arg_0": "Q", "arg_1": f" {c}"} for k, c in enumerate(choices)
            },
            "filtered_resps": [[str(-1.0 - (k != pick)), "False"] for k in range(len(choices))],
            "filter": "none",
            "acc": float(pick == gold),
        }
        for i, (target, pick, gold) in enumerate(zip(targets, picks, golds, strict=True))
    )


@pytest.mark.parametrize("targets", [["1", "2", "1"], ["2", "3", "2"]], ids=["index", "text"])
def test_lm_eval_targets_are_read_as_its_accuracy_says(targets):
    before, after = (samples("123", targets, picks, [1, 2, 1]) for picks in ([0, 2, 0], [1, 0, 2]))
    log = sj.pair_logs(before, after)
    assert log[["gold", "baseline", "prediction"]].to_numpy().tolist() == [
        list("212"),
        list("331"),
        list("213"),
    ]


def test_lm_eval_generations_follow_its_exact_match():
    def generations(replies, right):
        rows = {
            "doc_id": [0, 1],
            "target": ["so #### 4", "7"],
            "arguments": [{}] * 2,
            "exact_match": right,
        }
        one = pd.DataFrame(rows | {"filtered_resps": [[reply] for reply in replies]})
        return pd.concat([one.assign(filter="strict"), one.assign(filter="loose")])

    sides = generations(["5", "7"], [0, 1]), generations(["4", "7.0"], [1, 0])
    counts = sj.adjudicate(sj.pair_logs(*sides, answer_filter="strict"))["counts"]
    assert (counts["fixed"], counts["broken"]) == (1, 1)
    with pytest.raises(sj.InputError, match="loose, strict"):
        sj.pair_logs(*sides)


def test_drift_is_flagged_where_it_happens():
    releases = {"v1": log_of(), "v2": log_of(36, 15), "v10": log_of(exposed=50, broken=30)}
    log = pd.concat(x.assign(release=name, id=name + x["id"]) for name, x in releases.items())
    periods = sj.adjudicate(log, CHANNEL, by="release")["periods"]
    assert [(p["period"], p["drift"]) for p in periods] == [
        ("v1", []),
        ("v2", []),
        ("v10", ["broken"]),
    ]
    assert periods[2]["broken"] == pytest.approx(
        {"value": 30 / 211, "low": 0.097, "high": 0.19}, abs=0.006
    )


@pytest.mark.parametrize("day", ["01/02/2026", "1.2.2026", "Feb 1, 2026"])
def test_dates_that_cannot_be_ordered_are_refused(day):
    with pytest.raises(sj.InputError, match="year first"):
        sj.adjudicate(log_of().assign(day=day), by="day")


def test_a_frozen_plan_fixes_the_terms_and_counts_the_logs(tmp_path):
    settings = f"--config.channels.primary={CHANNEL}", "--config.licence.min_errors=100"
    assert main(["freeze", "own_log", "--workdir", str(tmp_path), *settings]) == 0
    result = sj.adjudicate(log_of(), plan=tmp_path)
    assert (result["preregistered"], result["failed"], result["logs_judged"]) == (
        True,
        ["support"],
        1,
    )
    assert sj.adjudicate(log_of()[::-1], plan=tmp_path)["logs_judged"] == 1
    assert sj.adjudicate(log_of(39), plan=tmp_path)["logs_judged"] == 2
    with pytest.raises(sj.InputError, match="fixes the licence as paper"):
        sj.adjudicate(log_of(), licence="strict", plan=tmp_path)
    assert sj.verify(tmp_path) == []


def test_a_runs_records_adjudicate_to_its_own_result(audit):
    workdir, result = audit
    again = sj.adjudicate(workdir / "records", "cannot_answer:tool_call")
    assert again["channels"] == result["channels"]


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


def test_the_planner_needs_its_rates(capsys):
    assert "exposure, harm" in cli(capsys, "plan", "--hit=0.7", "--exit=0.5")[1]
    assert main(["plan", "--hit=0.73", "--exit=0.6", "--exposure=0.3", "--harm=0.1"]) == 0
    assert "would not satisfy the strict licence" in capsys.readouterr().out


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


def test_longbench_bookend_against_baseline(benchmarks):
    runs = (
        benchmarks / "longbench_v2_results" / n / "Llama-3.1-8B-Instruct.jsonl"
        for n in ("baseline", "bookend_prompt")
    )
    result = sj.adjudicate(sj.pair_logs(*runs, id="_id", gold="answer", prediction="pred"))
    assert (result["counts"]["fixed"], result["counts"]["broken"]) == (42, 38)
