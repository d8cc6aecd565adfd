"""The edit against its rivals and nulls, on the tiny model that writes replies."""

import dataclasses
import html
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import torch
import transformers

import sakiko_jax as sj
from sakiko_jax.cli import main
from sakiko_jax.data.decisions import Decision
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies.examples import Example
from sakiko_jax.studies.repair.agent import (
    chains,
    contest,
    judging,
    nulls,
    quality,
    records,
    reply_report,
    rivals,
    words,
)
from sakiko_jax.studies.repair.agent.answers import Answers
from sakiko_jax.studies.repair.agent.result import AgentResult
from sakiko_jax.studies.replies import Reply
from tests import planted, planted_agent
from tests.artifacts.test_exporting_fixes import exported
from tests.planted_agent import TEXTS, TOOL
from tests.typed import assert_typed

ENTRANTS = ["prompt", "bias", "force", "edit"]
ROWS = {row["id"]: row for row in planted_agent.rows()}
UNRELATED = [
    {"messages": [{"role": "user", "content": f"{topic} w{i}"}], "tools": [TOOL], "source": topic}
    for topic in ("chat", "murky")
    for i in range(3)
]


@pytest.fixture(scope="module")
def model_folder(tmp_path_factory):
    planted_agent.save_model(folder := tmp_path_factory.mktemp("contest") / "model")
    return folder


def run(folder, model_folder, rows, change, **options):
    config = planted_agent.config_for(model_folder, planted.write_rows(folder / "log.jsonl", rows))
    config.arms.random = 1
    change(config)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SAKIKO_LEDGER", str(folder / "ledger"))
        return folder / "run", sj.run(config, folder / "run", **options)


@pytest.fixture(scope="module")
def contested(model_folder, tmp_path_factory):
    def change(config):
        config.arms.shuffled, config.arms.arbitrary = 3, 1
        config.side_effects.path = str(planted.write_rows(folder / "other.jsonl", UNRELATED))

    folder = tmp_path_factory.mktemp("contested")
    return run(folder, model_folder, list(ROWS.values()), change)


def arm(workdir, entrant):
    log = pd.read_parquet(workdir / "records")
    return log[log["arm"] == {"edit": "real"}.get(entrant, entrant)].set_index("id")


def said(result):
    return " ".join([words.headline(result), *words.lines(result)])


def test_the_simplest_fix_that_is_not_beaten_is_recommended(contested):
    workdir, result = contested
    # A line of unknown words does nothing, and one constant can mend only one of the two faults.
    assert result["rivals"] == {
        "prompt": {"verdict": "DECLINE", "fixed": 0, "broken": 0},
        "bias": {"verdict": "ADMIT", "fixed": 48, "broken": 0},
        "force": {"verdict": "ADMIT", "fixed": 96, "broken": 0},
    }
    entrants = result["contest"]["entrants"]
    assert entrants["bias"]["beaten_by"] == ["force", "edit"]
    assert (result["contest"]["recommended"], result["contest"]["winner"]) == ("force", None)
    assert result["verdict"] == "ADMIT" and "Recommended: force" in said(result)
    assert sj.load_fix(workdir).entrant == "force"
    assert max(e["settings_tried"] for e in entrants.values()) == entrants["edit"]["settings_tried"]
    assert sj.verify(workdir) == []
    assert_typed(result, AgentResult)


def test_pairs_are_sign_tests_of_the_groups(contested):
    workdir, result = contested
    logs = {name: arm(workdir, name) for name in ENTRANTS}
    right = pd.DataFrame({name: log["prediction"] == log["gold"] for name, log in logs.items()})
    for pair in result["contest"]["pairs"]:
        lead = right[pair["first"]].astype(int) - right[pair["second"]]
        assert (pair["wins"], pair["losses"]) == ((lead > 0).sum(), (lead < 0).sum())
        by_group = lead.groupby(logs["edit"]["group"]).sum()
        won, decided = (by_group > 0).sum(), (by_group != 0).sum()
        assert pair["p_value"] == pytest.approx(scipy.stats.binom.sf(won - 1, decided, 0.5))


@pytest.mark.filterwarnings("ignore:The prompt fix")
@pytest.mark.parametrize("entrant", ENTRANTS)
def test_each_saved_fix_writes_the_replies_that_were_judged(contested, model_folder, entrant):
    model, fix = sj.load(model_folder), sj.load_fix(contested[0], entrant)
    judged = arm(contested[0], entrant)
    prompts = [fix.encode(model, ROWS[i]["messages"], ROWS[i]["tools"]) for i in judged.index]
    assert list(fix.fires(model, prompts)) == list(judged["fired"])
    written = [model.tokenizer.decode(r[:-1]) for r in fix.generate(model, prompts, max_tokens=8)]
    assert list(np.array(written)[judged["fired"]]) == list(judged["reply"][judged["fired"]])
    assert fix.verdict == contested[1]["contest"]["entrants"][entrant]["verdict"]


@pytest.mark.parametrize("entrant", ENTRANTS)
def test_each_export_writes_the_replies_that_were_judged(
    contested, model_folder, entrant, tmp_path, capsys, recwarn
):
    command = ["export", contested[0], tmp_path, "--to", "transformers", "--entrant", entrant]
    assert main([*map(str, command)]) == 0
    peer = transformers.AutoModelForCausalLM.from_pretrained(model_folder, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_folder, padding_side="left")
    tokenizer.pad_token_id, judged = 0, arm(contested[0], entrant)
    with exported(tmp_path).attach(peer, tmp_path / "fix.safetensors", tokenizer) as fix:
        chats = [fix.messages(ROWS[i]["messages"], [TOOL]) for i in judged.index]
        options = {"add_generation_prompt": True, "padding": True, "return_tensors": "pt"}
        batch = tokenizer.apply_chat_template(chats, tools=[{"function": TOOL}], **options)
        prompts = [fix.encode(ROWS[i]["messages"], [TOOL]) for i in judged.index]
        assert tokenizer.pad({"input_ids": prompts})["input_ids"] == batch["input_ids"].tolist()
        replies = peer.generate(**batch, max_new_tokens=1)[:, -1:]
    assert fix.fired == list(judged["fired"])
    written = np.array(tokenizer.batch_decode(replies))[judged["fired"]]
    assert list(written) == list(judged["reply"][judged["fired"]])
    is_declined = entrant == "prompt"
    assert ("It was not admitted" in capsys.readouterr().out) == is_declined
    assert any("verdict is DECLINE" in str(warning.message) for warning in recwarn) == is_declined


def test_a_fix_is_not_exported_without_its_gates(contested, tmp_path, capsys):
    assert main(["export", str(contested[0]), str(tmp_path / "vector.gguf")]) == 2
    assert "--to transformers" in capsys.readouterr().err and not [*tmp_path.iterdir()]


@pytest.mark.filterwarnings("ignore:The prompt fix")
def test_side_effects_are_counted_by_source(contested, model_folder):
    model = sj.load(model_folder)
    plain = sj.generate(model, [sj.encode(model, r["messages"], [TOOL]) for r in UNRELATED])
    for name, entrant in contested[1]["contest"]["entrants"].items():
        fix = sj.load_fix(contested[0], name)
        prompts = [fix.encode(model, row["messages"], [TOOL]) for row in UNRELATED]
        changed = [a != b for a, b in zip(plain, fix.generate(model, prompts), strict=True)]
        expected = np.reshape([fix.fires(model, prompts), changed], (2, 2, 3)).sum(axis=2).T
        assert [[s["fired"], s["changed"]] for s in entrant["side_effects"]] == expected.tolist()
        assert [s["source"] for s in entrant["side_effects"]] == ["chat", "murky"]
    # The edit asks on `murky` requests, whatever file they come from.
    effects = contested[1]["contest"]["entrants"]["edit"]["side_effects"]
    assert [(s["calls_added"], s["calls_dropped"]) for s in effects] == [(0, 0), (0, 3)]
    assert "changed 3 of the replies, adding 0 calls and dropping 3." in said(contested[1])


def test_likelihoods_agree_with_transformers(contested, model_folder):
    peer = transformers.AutoModelForCausalLM.from_pretrained(model_folder, dtype=torch.float32)
    model, replies = sj.load(model_folder), arm(contested[0], "edit")["reply"]
    scored = RunFolder(contested[0]).table("likelihoods").query("entrant == 'edit'")
    assert len(scored) == 16
    for row in scored.itertuples():
        prompt = sj.encode(model, ROWS[row.id]["messages"], [TOOL])
        reply = [*model.tokenizer.encode(replies[row.id]), 0]
        logits = peer(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1].detach()
        expected = logits.log_softmax(-1)[range(len(reply)), reply].mean()
        assert row.own == pytest.approx(float(expected), abs=1e-3)


def test_shuffled_labels_give_a_worse_fix_and_arbitrary_rows_give_as_good_a_one(contested):
    found = contested[1]["contest"]["nulls"]
    assert max(found["shuffled"]["net_gains"]) < 96 and found["shuffled"]["p_value"] == 0.25
    assert (found["arbitrary"]["net_gains"], found["arbitrary"]["p_value"]) == ([96], 1)


def test_the_report_shows_every_entrant(contested):
    page = html.unescape((contested[0] / "report.html").read_text(encoding="utf-8"))
    titles = ["The contest", "The replies", "Replies side by side", "In pairs", "Side effects"]
    assert all(
        title in page
        for title in [*titles, "Nulls", "Rivals on dev", "to the logit of the call's opener"]
    )


def test_a_fixed_reply_that_fails_a_check_is_listed(contested, monkeypatch):
    folder = RunFolder(contested[0])
    log, checked = folder.records(), folder.table("replies")
    forced = log[log["arm"] == "force"]
    fixed, kept = (
        forced["id"][(forced["baseline"] == forced["gold"]) == x].iloc[0] for x in (0, 1)
    )
    checked[[*quality.CHECKS]], checked[[*quality.FAULTS]] = None, False
    monkeypatch.setattr(folder, "table", lambda name: checked)
    assert reply_report.failing_a_check(folder, log, "force") == []
    checked.loc[checked["id"].isin([fixed, kept]), "asks_for_missing"] = False
    (section,) = reply_report.failing_a_check(folder, log, "force")
    ((request, _, after),) = section.tables[0].rows
    assert section.title.endswith("1 of 96") and fixed in request
    assert after.endswith("[fails asks_for_missing]")


def test_the_terminal_gives_the_command_for_this_folder(contested, capsys):
    sj.view(contested[0]).show()
    assert f"sakikoexport{contested[0]}NEW_FOLDER" in "".join(capsys.readouterr().out.split())


def test_a_rival_whose_records_are_not_its_chain_voids_the_run(contested, monkeypatch):
    folder = RunFolder(contested[0])
    log = folder.records()
    flattered = log.assign(prediction=log["prediction"].mask(log["arm"] == "bias", log["gold"]))
    monkeypatch.setattr(folder, "records", lambda: flattered)
    found = judging.result(folder)
    assert {found["verdict"], *(rival["verdict"] for rival in found["rivals"].values())} == {"VOID"}
    assert found["contest"]["recommended"] is None


def test_your_own_line_is_certified_where_the_edit_fails(model_folder, tmp_path, capsys):
    def change(config):
        config.contest.line, config.dose.grid = "vague", (1e-3,)
        config.contest.scored_rows = config.side_effects.rows = 0

    # The line tips `murky` to a question, and cannot outweigh a topic that is said twice.
    rows = [row for row in planted_agent.rows(200) if row["id"].startswith(("fetch", "murky"))]
    for row in rows:
        row["messages"][0]["content"] = row["messages"][0]["content"].replace("fetch", "fetch " * 2)
    workdir, sealed = run(tmp_path, model_folder, rows, change, development_only=True)
    assert "Another entrant is ready" in said(sealed)
    assert "without --development-only" in said(sealed)
    with pytest.raises(sj.InputError, match="still sealed"):
        sj.load_fix(workdir)
    _, result = run(tmp_path, model_folder, rows, change)
    main(["report", str(workdir)])
    assert (result["verdict"], result["stopped_at"], result["looks"]) == ("DECLINE", "dose", 1)
    assert result["rivals"]["prompt"] == {"verdict": "ADMIT", "fixed": 80, "broken": 0}
    assert "The simpler fix prompt is certified at 100.0%" in words.headline(result)
    assert "only new rows can admit another fix" in said(result)
    assert "On dev, your line fixed 40 and broke 0." in capsys.readouterr().out
    assert sj.load_fix(workdir).line == "vague"
    assert sj.verify(workdir) == []
    assert_typed(result, AgentResult)


@pytest.mark.parametrize(
    ("admitted", "beaten", "upheld", "expected"),
    [
        (ENTRANTS, [], False, "prompt"),
        (ENTRANTS, [], True, "prompt"),
        (ENTRANTS, ["prompt", "bias"], False, "force"),
        (ENTRANTS, ["prompt", "bias"], True, "edit"),
        (["force"], [], True, "force"),
        (["force", "edit"], ["edit"], True, "force"),
        ([], [], False, None),
    ],
)
def test_the_recommendation(admitted, beaten, upheld, expected):
    entrants = {
        name: {"verdict": "ADMIT" * (name in admitted), "beaten_by": ["edit"] * (name in beaten)}
        | {"passes_holm": True}
        for name in ENTRANTS
    }
    assert contest.recommend(entrants, [{"upheld": upheld, "reversed": False}]) == expected


def test_the_edit_does_not_displace_forcing_on_mixed_or_uncorrected_evidence():
    admitted = {"verdict": "ADMIT", "beaten_by": [], "passes_holm": True}
    alone, won = admitted | {"passes_holm": False}, {"upheld": True, "reversed": False}
    lost = {"upheld": False, "reversed": True}
    assert contest.recommend({"force": admitted, "edit": admitted}, [won, lost]) == "force"
    assert contest.recommend({"force": admitted, "edit": alone}, [won]) == "force"
    assert contest.recommend({"edit": alone}, []) == "edit"


def test_an_edit_and_a_rival_that_decide_alike_ship_the_same_link():
    def link(broken):
        gold = np.zeros(400, int)
        before, after = np.r_[[1] * 100, [0] * 300], np.r_[[0] * (400 - broken), [1] * broken]
        columns = {"gold": gold, "baseline": before, "prediction": after, "fired": True}
        return records.count_log(
            pd.DataFrame(columns | {"id": [*map(str, range(400))], "group": None})
        )

    # Of 300 correct rows, 8 broken give p = 0.034 against a rate of 5%.
    assert 0.025 < scipy.stats.binom.cdf(8, 300, 0.05) < 0.05
    both = chains.ship(dict.fromkeys(["force", "edit"], (link(0), link(8))), sj.stats.Rules())
    assert [end.link for end in both.values()] == [0, 0]
    marginal = chains.ship(dict.fromkeys(["force", "edit"], (link(8),)), sj.stats.Rules())
    assert [end.rules.max_p for end in marginal.values()] == [0.025, 0.05]


BOOK = {
    "name": "book",
    "parameters": {"properties": {"city": {}, "date": {}}, "required": ["city", "date"]},
}


def call(name="book", **arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'.replace(
        "'", '"'
    )


@pytest.mark.parametrize(
    ("gold", "text", "expected"),
    [
        ("tool_call", call(city="oslo", date="tomorrow"), {"right_arguments": True, "good": True}),
        ("tool_call", call(city="Bergen", date="x"), {"right_arguments": False, "good": False}),
        ("tool_call", call(city="Osloer", date="x"), {"right_arguments": False}),
        ("no_call", "I cannot do that.", {"asks_for_missing": False, "good": False}),
        ("tool_call", call(city="Oslo"), {"right_tool": True, "right_arguments": False}),
        ("tool_call", call("f", x=1), {"right_tool": False, "good": False}),
        ("request_for_info", "For which date?", {"asks_for_missing": True, "good": True}),
        ("request_for_info", "In which city?", {"asks_for_missing": False, "good": False}),
    ],
)
def test_a_reply_of_the_right_kind_can_still_be_bad(gold, text, expected):
    arguments = {"city": "Oslo", "date": "2019-03-02"}
    decision = Decision(
        "1",
        [{"role": "user", "content": "A table in Oslo, please."}],
        [{"function": BOOK}, {"function": TOOL}],
        gold,
        metadata={"missing": "date"},
        gold_reply={"tool_calls": [{"function": {"name": "book", "arguments": arguments}}]},
    )
    reply = Reply.of(text)._replace(action=gold)
    assert quality.check(decision, reply).items() >= expected.items()


@pytest.mark.parametrize(
    ("tokens", "cut_off", "good"),
    [([*range(30)], False, True), ([*range(10)] * 3, False, False), ([1], True, False)],
)
def test_a_reply_that_loops_or_is_cut_off_is_bad(tokens, cut_off, good):
    reply = Reply.of(TEXTS["SAY"], cut_off)._replace(action="direct", tokens=tokens)
    assert quality.check(Decision("1", [], [], "direct"), reply)["good"] is good


@pytest.mark.parametrize("seed", range(5))
def test_the_bias_from_train_is_the_best_there_is(seed):
    rng = np.random.default_rng(seed)
    needs_call = rng.random(60) < 0.4
    margins = rng.normal(needs_call + rng.normal(0, 2))
    train = SimpleNamespace(
        cues=SimpleNamespace(margins=margins),
        gold=np.where(needs_call, "tool_call", "direct"),
        before=np.where(margins > 0, "tool_call", "direct"),
    )

    def right(bias):
        return ((margins + bias > 0) == needs_call).sum()

    assert right(rivals._best_bias(train)) == max(map(right, np.linspace(-10, 10, 20001)))


def test_shuffling_keeps_each_size_of_group_its_labels():
    golds = {1: ["direct"], 3: ["request_for_info", "request_for_info", "tool_call"]}
    base = Decision("", [], [], "")
    decisions = [
        dataclasses.replace(base, id=f"{size}{i}{turn}", gold=gold, group=f"{size}-{i}")
        for size, labels in golds.items()
        for i in range(100)
        for turn, gold in enumerate(labels)
    ]
    answers = Answers([Example(decision, -1, None) for decision in decisions], None, [], {})
    shuffled = nulls.relabelled(answers, np.random.RandomState(0)).gold
    assert set(shuffled[:100]) == {"direct"}
    calls = shuffled[100:].reshape(100, 3) == "tool_call"
    assert set(calls.sum(axis=1)) == {1} and calls.sum(axis=0).min() > 20
