"""`sakiko repair`, on a tiny model that writes replies and has two planted faults."""

import html
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import scipy.special

import sakiko_jax as sj
from sakiko_jax import cli
from sakiko_jax.chat.actions import parse_action
from sakiko_jax.data import splits
from sakiko_jax.data.decisions import Decision
from sakiko_jax.runs import checkpoints
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies.repair.agent import calls, controls, judging, words
from sakiko_jax.studies.repair.agent.result import AgentResult
from tests import planted, planted_agent
from tests.planted_agent import CALL, TEXTS
from tests.runs import faults
from tests.typed import assert_typed


@pytest.fixture(scope="module")
def model_folder(tmp_path_factory):
    planted_agent.save_model(folder := tmp_path_factory.mktemp("agent") / "model")
    return folder


def edit_alone(model_folder, data):
    return planted_agent.without_contest(planted_agent.config_for(model_folder, data))


@pytest.fixture
def config_of(model_folder, tmp_path, monkeypatch):
    """Each test has a ledger of its own, so its run is a first look."""
    monkeypatch.setenv("SAKIKO_LEDGER", str(tmp_path / "ledger"))
    return lambda rows: edit_alone(model_folder, planted.write_rows(tmp_path / "log.jsonl", rows))


@pytest.fixture(scope="module")
def repaired(model_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("repaired")
    data = planted.write_rows(folder / "log.jsonl", planted_agent.rows())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SAKIKO_LEDGER", str(folder / "ledger"))
        return folder / "run", sj.run(edit_alone(model_folder, data), folder / "run")


def said(result):
    return " ".join([words.headline(result), *words.lines(result)])


def test_both_faults_are_repaired_under_one_verdict(repaired):
    workdir, result = repaired
    assert (result["verdict"], result["licence"], result["failed"]) == ("ADMIT", "certified", [])
    assert result["accuracy"] == {"before": pytest.approx(0.6, abs=0.02), "after": 1.0}
    remedies = {remedy["action"]: remedy["fixed"] for remedy in result["fix"]["remedies"]}
    assert set(remedies) == {"tool_call", "request_for_info"}
    assert sum(remedies.values()) == result["counts"]["fixed"] == result["counts"]["channel_errors"]
    added = remedies["tool_call"]
    assert result["calls"]["added"]["gold_tool"] == {"passed": added, "of": added}
    assert result["zero_arm"]["passed"] is True
    assert "no unseen tools" in said(result)
    screens = result["failure_slices"]
    assert (screens["remaining"]["error_rate"], screens["broken"]["error_rate"]) == (0, 0)
    assert "Where do errors remain?" in (workdir / "report.html").read_text()
    assert sj.verify(workdir) == []
    assert_typed(result, AgentResult)


def test_the_records_hold_what_the_sealed_fix_makes_the_model_write(repaired, model_folder):
    (workdir, result), model = repaired, sj.load(model_folder)
    real = pd.read_parquet(workdir / "records").query("arm == 'real'").set_index("id")
    assert sorted(real.index) == sorted(RunFolder(workdir).plan()["splits"]["test"])
    rows = {row["id"]: row for row in planted_agent.rows()}
    prompts = [sj.encode(model, rows[i]["messages"], rows[i]["tools"]) for i in real.index]
    arrays, fix = RunFolder(workdir).sealed_arrays(), result["fix"]
    point = tuple(result["sites"]["observe"])
    h = sj.capture(model, prompts, [point])[point]
    need, miss = (
        scipy.special.expit(h @ arrays[f"{probe}_weights"].T + arrays[f"{probe}_biases"])
        for probe in ("need", "miss")
    )
    chances = need * (miss >= 0.05)
    assert list(chances.max(axis=1) >= fix["threshold"]) == list(real["fired"])
    edit = sj.Edit("add", *result["sites"]["inject"], arrays["vectors"], fix["dose"], "reply")
    edited, plain = (sj.generate(model, prompts, e, max_tokens=8) for e in (edit, None))
    for i, row in enumerate(real.itertuples()):
        before = model.tokenizer.decode(plain[i][:-1])
        assert parse_action(before, ["f"]) == row.baseline
        if row.fired:
            after = model.tokenizer.decode(edited[chances[i].argmax()][i][:-1])
            assert (row.baseline_reply, row.reply) == (before, after)


def test_the_report_opens_with_accuracy_and_shows_replies(repaired):
    page = html.unescape((repaired[0] / "report.html").read_text(encoding="utf-8"))
    assert page.index("→ 100.0%. ADMIT") < page.index(TEXTS["NO"]) < page.index("The certificate")
    assert "<tool_call>" not in (repaired[0] / "report.html").read_text(encoding="utf-8")
    assert CALL in page


def test_adjudicate_agrees_with_the_run(repaired, tmp_path):
    workdir, result = shutil.copytree(repaired[0], tmp_path / "run"), repaired[1]
    for judged in (sj.adjudicate(workdir), sj.adjudicate(workdir / "records", licence="certified")):
        assert (judged["certified"], judged["counts"]) == (result["certified"], result["counts"])
        assert judged["p_value"] is None  # Curtailed arms cannot be read as whole ones.


def test_curtailing_leaves_the_p_value_as_it_was(repaired, config_of, tmp_path, monkeypatch):
    def all_at_once(waiting, _):
        batch = [(arm, place) for arm, places in waiting.items() for place in places]
        waiting.clear()
        return batch

    monkeypatch.setattr(controls, "_next_round", all_at_once)
    whole = sj.run(config_of(planted_agent.rows()), tmp_path / "run")
    assert whole["p_value"] == repaired[1]["p_value"]
    assert whole["specificity"]["replies"] == 19 * 20 > 3 * repaired[1]["specificity"]["replies"]


@pytest.mark.parametrize(
    ("damage", "failed"),
    [
        (lambda log: log[log["arm"] != "random_03"], "integrity"),
        (lambda log: log.assign(fired=log["fired"] | (log["arm"] == "real")), "integrity"),
        (lambda log: log.assign(drift=log["drift"] + 0.01), "zero_arm"),
    ],
)
def test_records_that_fail_a_check_are_void(repaired, monkeypatch, damage, failed):
    folder = RunFolder(repaired[0])
    damaged = damage(folder.records())
    monkeypatch.setattr(folder, "records", lambda: damaged)
    found = judging.result(folder)
    assert (found["verdict"], found["failed"]) == ("VOID", [failed])


def test_a_run_killed_at_every_checkpoint_ends_the_same(repaired, config_of, tmp_path, monkeypatch):
    config, save, kills = config_of(planted_agent.rows()), checkpoints.save, []

    def save_then_die(path, arrays):
        save(path, arrays)
        if path.parent.name == "checkpoints":
            kills.append(set(arrays))
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "save", save_then_die)
    for _ in range(5):
        with pytest.raises(KeyboardInterrupt):
            sj.run(config, tmp_path / "run")
    assert sj.run(config, tmp_path / "run") == repaired[1]
    assert kills.count({"vector"}) == 2
    shards = (folder / "records" / "00000.parquet" for folder in (tmp_path / "run", repaired[0]))
    assert len({shard.read_bytes() for shard in shards}) == 1


def test_a_disk_that_fails_at_each_kind_of_write_costs_nothing(repaired, config_of, tmp_path):
    (tmp_path / "plan.py").write_text(
        f"def get_config(): return {config_of(planted_agent.rows()).to_dict()!r}"
    )
    workdir, failed, written = tmp_path / "run", set(), [None]

    def is_new(path):
        """A write to the ledger is told from the others by the file that came before it."""
        if path.parent == workdir / "ledger":
            kind = path.name == "head.json", written[-1]
        else:
            is_own = workdir in (path.parent, path.parent.parent) and path.suffix
            has_role = path.parent.name in ("fitted", "tested")
            other = "list" if path.name == "files.json" else "arrays"
            written.append(kind := path.name if is_own else path.parent.name if has_role else other)
        return kind not in failed and not failed.add(kind)

    command = ["run", tmp_path / "plan.py", "--workdir", workdir, "--json"]
    while (tried := faults.attempt(command, is_new)).failed_at:
        (message,) = tried.messages
        assert tried.code == 2 and str(tried.failed_at) in message
    assert (tried.code, tried.messages, sj.verify(workdir)) == (0, [], [])
    assert {"plan.json", "list", "seal.json", "tested", "result.json", "report.html"} < failed
    assert faults.outcome(workdir) == faults.outcome(repaired[0])


def test_good_conversations_need_no_labels(config_of, tmp_path):
    lines = [
        {"messages": [*row["messages"], row["gold_reply"]], "tools": row["tools"]}
        for row in planted_agent.rows()
    ]
    result = sj.run(config_of(lines), tmp_path / "run")
    assert (result["verdict"], result["accuracy"]["after"]) == ("ADMIT", 1.0)


def test_a_partly_labelled_log_with_no_gold_replies(config_of, tmp_path):
    names = {"tool_call": "Call", "request_for_info": "ask", "direct": "answer"}
    rows = [row | {"gold": names[row["gold"]], "gold_reply": None} for row in planted_agent.rows()]
    rows = [row | {"gold": None} if i % 12 == 0 else row for i, row in enumerate(rows)]
    config = config_of([*rows, {"messages": rows[0]["messages"] * 200}])
    result = sj.run(config, tmp_path / "run")
    assert (result["verdict"], result["data"]["unlabelled"]) == ("ADMIT", 51)
    listed = {row["id"].partition("-")[0] for row in result["development"]["worth_labelling"]}
    assert listed == {"murky", "never"}


def test_a_second_look_is_never_admitted(config_of, tmp_path):
    config = config_of(planted_agent.rows())
    assert sj.run(config, tmp_path / "first", development_only=True)["stopped_at"] == "seal"
    assert sj.run(config, tmp_path / "first")["verdict"] == "ADMIT"
    config.arms.random = 0
    again = sj.run(config, tmp_path / "second")
    assert (again["verdict"], again["exploratory"], again["p_value"]) == (
        "UNADJUDICABLE",
        True,
        None,
    )


def shuffled_labels(rows):
    golds = np.random.default_rng(0).permutation(["tool_call", "request_for_info"] * 100)
    return [row | {"gold": gold} for row, gold in zip(rows, golds.tolist(), strict=True)]


@pytest.mark.parametrize(
    ("stage", "verdict", "advice"),
    [
        ("support", "UNADJUDICABLE", "0 errors in train, and a fix needs 15. Add rows"),
        ("router", "DECLINE", "and needs 0.75. Check that the labels"),
        ("dose", "DECLINE", "The best fixed 0 of"),
    ],
)
def test_a_stop_names_its_condition(config_of, tmp_path, capsys, stage, verdict, advice):
    rows = planted_agent.rows(200 if stage == "router" else 120)
    if stage == "support":
        rows = [row for row in rows if row["id"].startswith(("fetch", "vague"))]
    if stage == "router":
        asked = {"gold_reply": TEXTS["ASK"]}
        rows = shuffled_labels([row | asked for row in rows if row["id"].startswith("fetch")])
    config = config_of(rows)
    config.dose.grid = (1e-3,)
    result = sj.run(config, tmp_path / "run")
    assert (result["stopped_at"], result["verdict"], result["looks"]) == (stage, verdict, 0)
    assert advice in said(result)
    assert_typed(result, AgentResult)
    assert sj.verify(tmp_path / "run") == []
    assert cli.main(["report", str(tmp_path / "run")]) == 0
    assert "no fix was made" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda rows: [{"messages": row["messages"]} for row in rows],
            "no labels and no assistant",
        ),
        (lambda rows: rows[:200], "All 200 labelled rows have the action 'tool_call'"),
        (lambda rows: [rows[0] | {"tools": []}, *rows[1:]], "line 1: the gold action is a call"),
        (lambda rows: rows[::20], "Too few rows"),
        (lambda rows: [rows[0] | {"gold": "dance"}, *rows[1:]], "line 1: the gold action 'dance'"),
        (
            lambda rows: [*rows, rows[0] | {"id": "x", "messages": rows[0]["messages"] * 200}],
            "line 601: the row 'x' has",
        ),
    ],
)
def test_bad_input_is_refused_before_any_work(config_of, tmp_path, capsys, change, message):
    config = config_of(change(planted_agent.rows()))
    command = ["repair", config.data.path, "--model", config.model.name]
    assert cli.main([*command, "--workdir", str(tmp_path / "run")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_replies_that_never_end_stop_the_run(config_of, tmp_path):
    rows = [row | {"gold": "call"} for row in planted_agent.rows() if row["id"].startswith("chat")]
    config = config_of([*rows, planted_agent.rows()[-1]])
    planted_agent.save_model(folder := tmp_path / "endless", ends=False)
    config.model.name = str(folder)
    with pytest.raises(sj.InputError, match="replies do not end"):
        sj.run(config, tmp_path / "run")


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("data.folds=5", "no effect with a trained edit"),
        ("sites.observe_layer=2", "must decide before the edit"),
        ("readout.candidates.ask=Which", "the parser's actions are"),
        ("licence.binding=paper", "licence.binding=certified"),
        ("data.hold_out_tools=true", "no tool in common"),
    ],
)
def test_settings_that_cannot_work_are_named(config_of, tmp_path, capsys, key, message):
    config = config_of(planted_agent.rows())
    command = ["repair", config.data.path, "--model", config.model.name]
    command += f"--config.{key}".split("=")
    assert cli.main([*command, "--workdir", str(tmp_path / "run")]) == 2
    assert message in capsys.readouterr().err


def test_the_papers_preflight_says_what_to_use_instead(config_of, tmp_path):
    with pytest.raises(sj.InputError, match="--dry-run checks the rows"):
        sj.preflight(config_of(planted_agent.rows()), tmp_path / "run")


def test_a_dry_run_counts_rows_without_weights(config_of, capsys, monkeypatch):
    rows = planted_agent.rows(2)
    config = config_of([*rows, {"messages": rows[0]["messages"]}])
    monkeypatch.setattr("sakiko_jax.models.loading.read_weights", None)
    command = ["repair", config.data.path, "--model", config.model.name, "--dry-run", "--json"]
    assert cli.main(command) == 0
    gold = {"direct": 2, "request_for_info": 4, "tool_call": 4}
    assert json.loads(capsys.readouterr().out) == {"rows": 10, "unlabelled": 1, "gold": gold}
    assert cli.main(command[:-1]) == 0
    said = " ".join(capsys.readouterr().out.split())
    assert "A certificate needs 59 there" in said and "taken to be right" not in said
    turns = ([{"role": "assistant", "content": text}] for text in ("Which day?", "Done."))
    config_of([{"messages": rows[0]["messages"] + turn} for turn in turns])
    assert cli.main(command[:-1]) == 0
    assert "each assistant turn is taken to be right" in " ".join(capsys.readouterr().out.split())


def test_held_out_tools_are_in_no_other_split(config_of, tmp_path):
    def with_own_tool(row):
        number = int(row["id"].partition("-")[2]) % 10
        return row | {"tools": [planted_agent.TOOL | {"description": str(number)}]}

    config = config_of([*map(with_own_tool, planted_agent.rows())])
    config.data.hold_out_tools = True
    result = sj.run(config, tmp_path / "run")
    assert result["test"]["with_unseen_tools"] == result["test"]["rows"] > 0
    assert "Every test row offered tools that the fix had never seen." in said(result)


def test_a_parser_of_your_own_names_the_actions(config_of, tmp_path):
    rows = [row | {"gold": planted_agent.first_word(text_of(row))} for row in planted_agent.rows()]
    config = config_of(rows)
    config.readout.parser = "tests.planted_agent:first_word"
    result = sj.run(config, tmp_path / "run")
    assert result["verdict"] == "ADMIT"
    assert set(result["development"]["remedies"]) == {"<tool_call>", "Which"}


def text_of(row):
    return row["gold_reply"].get("content", CALL)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (CALL, [True, True, True, True]),
        (CALL.replace('"x"', '"y"'), [True, True, True, False]),
        (CALL.replace('"f"', '"g"'), [True, True, False, True]),
        (CALL.replace('"f"', '"h"'), [True, False, False, False]),
        (CALL[:20], [True, False, False, False]),
        ("Which one?", [False, False, False, False]),
    ],
)
def test_calls_are_checked(reply, expected):
    tools = [{"function": planted_agent.TOOL}, {"function": {"name": "g"}}]
    gold = {"tool_calls": [{"function": {"name": "f"}}]}
    found = calls.check(Decision("1", [], tools, "tool_call", gold_reply=gold), reply)
    assert list(found.values()) == expected


def test_rows_that_share_a_key_are_connected():
    names = splits.connected([["a", "x"], ["b", "y"], ["c"], ["d", "y", "z"], ["e", "z", "x"]])
    assert names == ["a", "a", "c", "a", "a"]
