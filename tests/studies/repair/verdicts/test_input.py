"""Logs in every format, and what is said of bad ones."""

import pandas as pd
import pytest

import sakiko_jax as sj
from tests.studies.repair.verdicts.logs import CHANNEL, cli, log_of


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
        ("a.jsonl", lambda log, path: log.to_json(path, orient="records")),
        ("a.xlsx", lambda log, path: log.to_excel(path, startrow=2)),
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
        (b"My log\n" + HEADER.encode(), "has no rows"),
        (HEADER.encode() + b"1,\x81,b,a,1\n", "not UTF-8"),
        (HEADER.encode("utf-16-le"), "not UTF-8"),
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


def test_columns_and_the_real_arm_can_be_named(tmp_path, capsys):
    log = log_of().replace({"arm": {"real": "Steered"}})
    own = pd.DataFrame(
        {
            "key": log["id"],
            "variant": log["arm"],
            "gold": "a column of another meaning",
            "label": log["gold"],
            "out": [{"acts": pair} for pair in log[["baseline", "prediction"]].to_numpy().tolist()],
            "router": [{"on": fired} for fired in log["fired"]],
        }
    )
    own.to_json(path := tmp_path / "a.jsonl", orient="records", lines=True)
    words = ["adjudicate", path, "--channel", CHANNEL, "--id=key", "--gold=label", "--arm=variant"]
    assert "Name it with --baseline" in cli(capsys, *words)[1]
    words += ["--baseline=out.acts.0", "--prediction=out.acts.1", "--fired=router.on"]
    assert "--real-arm" in cli(capsys, *words)[1]
    result, expected = (
        cli(capsys, *words, "--real-arm=steered")[1],
        sj.adjudicate(log_of(), CHANNEL),
    )
    assert [result[key] for key in ("verdict", "counts", "p_value", "notes")] == [
        expected[key] for key in ("verdict", "counts", "p_value", "notes")
    ]


def test_a_log_of_fired_rows_alone_gets_a_note():
    log = log_of()
    assert "Every row fired" in sj.adjudicate(log[log["fired"]], "NA:None")["notes"][0]


@pytest.mark.parametrize(
    ("name", "family"),
    [("random-7", "random"), ("Random 7", "random"), ("random7", "random"), ("random-layer", None)],
)
def test_a_numbered_random_arm_is_a_null_however_it_is_joined(name, family):
    log = sj.decision_log(["a"], ["b"], ["a"], controls={name: ["a"]})
    assert sj.adjudicate(log)["arms"][0]["family"] == family


def test_letter_case_is_ignored_in_a_spreadsheet_and_kept_in_a_programs_log(tmp_path):
    log = sj.decision_log(["ask", "Ask.", "call"], ["call", "call", "CALL"], ["ASK", "ask", "call"])
    log.to_csv(tmp_path / "a.csv")
    result = sj.adjudicate(tmp_path / "a.csv", "ask:call")
    assert (result["counts"]["arrived"], result["counts"]["correct"]) == (2, 1)
    assert "Respelt: ASK, Ask., CALL" in result["notes"][0]
    assert "count as different" in sj.adjudicate(log)["notes"][-1]


def test_open_answers_get_one_verdict_on_all_errors():
    gold = list(range(50))
    before = [x if x < 30 else -x for x in gold]
    after = [x if 12 <= x < 35 else x + 99 for x in gold]
    log = sj.decision_log(gold, before, after, controls={"zero": before})
    result = sj.adjudicate(log)
    counts = result["counts"]
    assert (result["verdict"], len(result["channels"]), result["exploratory"]) == (
        "DECLINE",
        1,
        False,
    )
    assert [counts[k] for k in ("channel_errors", "arrived", "retained", "broken")] == [
        20,
        5,
        15,
        12,
    ]
    assert sj.adjudicate(log, "right:wrong") == result
    assert len(sj.adjudicate(log, answers="actions")["channels"]) == 20
    log.loc[log.index[-1], "prediction"] = 7  # The zero arm goes from one wrong answer to another.
    assert sj.adjudicate(log)["verdict"] == "VOID"


def test_flags_for_being_right_need_no_gold():
    old, new = ([{"ok": x} for x in flags] for flags in ([0, 0, 1, 1], [1, 1, 0, 1]))
    table = pd.DataFrame({"id": range(4), "old": old, "new": new})
    one = sj.adjudicate(
        table, columns={"baseline": "old.ok", "prediction": "new.ok"}, answers="graded"
    )
    two = sj.adjudicate(sj.pair_logs(table, table.assign(old=new), metric="old.ok"))
    assert one["counts"] == two["counts"]
    assert (one["counts"]["fixed"], one["counts"]["broken"]) == (2, 1)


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


def test_longbench_bookend_against_baseline(benchmarks):
    runs = (
        benchmarks / "longbench_v2_results" / n / "Llama-3.1-8B-Instruct.jsonl"
        for n in ("baseline", "bookend_prompt")
    )
    result = sj.adjudicate(sj.pair_logs(*runs, id="_id", gold="answer", prediction="pred"))
    assert (result["counts"]["fixed"], result["counts"]["broken"]) == (42, 38)
