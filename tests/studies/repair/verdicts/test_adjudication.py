import pandas as pd
import pytest
import scipy.stats

import sakiko_jax as sj
from sakiko_jax.cli import main
from sakiko_jax.studies.repair.verdicts import summary
from sakiko_jax.studies.repair.verdicts import words as repair_words
from tests.studies.repair.verdicts.logs import CHANNEL, log_of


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
