"""`load_fix`, `Fix.encode` and `sakiko try`, with fixes made by hand for the planted agent."""

import dataclasses
import json
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import scipy.stats

import sakiko_jax as sj
from sakiko_jax import cli
from sakiko_jax.artifacts import fix_file, identity, trial
from sakiko_jax.artifacts.fix import Audited, Fix, Remedy
from sakiko_jax.backends.ported import PortedModel
from sakiko_jax.models import loading
from sakiko_jax.probes import Probe
from sakiko_jax.runs import formats
from tests import planted, planted_agent
from tests.planted_agent import CALL, TEXTS, TOOL

STORED = Path(__file__).parent.parent / "stored"
POINT, ASK = ("resid_post", 1), "request_for_info"
TOPICS = ["fetch", "murky", "chat", "murky"]


def said(text):
    return [{"role": "user", "content": text}]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agent")
    planted_agent.save_model(folder)
    return sj.load(folder, "float32")


@pytest.fixture(scope="module")
def fixes(model):
    """Each makes the model ask on the topic `murky`, where it calls."""
    ported = PortedModel.loaded(model)
    tokens = identity.signature_tokens(ported)
    shape = model.layers, model.width, model.spec.vocab
    marks = identity.template_hash(ported), {}, tokens, identity.signature(ported, tokens)
    audited = Audited("", ported.identity.revision, "float32", *shape, *marks)
    axis = dict(zip(planted.TOPICS, np.eye(model.width)[1:], strict=False))
    gate = Probe(100 * axis["murky"], np.array(-5.0)), Probe(0 * axis["murky"], np.array(9.0))
    base = Fix("edit", "ADMIT", "abc", audited, "actions", "", 100, 50, POINT, POINT)
    gated = {"threshold": 0.5, "min_miss": 0.05}
    opening = (planted.WORDS.index("ASK"),)
    line = "vague vague"
    settings = {
        "prompt": {"line": line, "line_tokens": tuple(ported.tokenize(line))},
        "bias": {"opener": planted.WORDS.index("CALL"), "bias": -99.0},
        "force": gated | {"remedies": (Remedy(ASK, *gate, opening=opening),)},
        "edit": gated | {"remedies": (Remedy(ASK, *gate, axis["vague"]),), "dose": 0.5},
    }
    return {name: dataclasses.replace(base, entrant=name, **own) for name, own in settings.items()}


def save(fix, path, **changes):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(fix_file.to_bytes(dataclasses.replace(fix, **changes)))
    return path


@pytest.fixture
def run(fixes, tmp_path):
    for name, fix in fixes.items():
        save(fix, tmp_path / "run" / fix_file.name_of(name))
    return save(fixes["force"], tmp_path / "run" / fix_file.NAME).parent


def test_a_run_an_export_and_a_file_all_load(run, fixes, tmp_path):
    exported = save(fixes["bias"], tmp_path / "export" / fix_file.NAME)
    with warnings.catch_warnings(action="error"):
        assert sj.load_fix(run).entrant == "force"
        for name, fix in fixes.items():
            assert fix_file.to_bytes(sj.load_fix(run, name)) == fix_file.to_bytes(fix)
        assert sj.load_fix(exported.parent, "bias").bias == sj.load_fix(str(exported)).bias == -99


def test_a_fix_that_was_not_admitted_warns(fixes, tmp_path):
    with pytest.warns(UserWarning, match="has the verdict DECLINE, not ADMIT"):
        sj.load_fix(save(fixes["edit"], tmp_path / "f.safetensors", verdict="DECLINE"))


def test_an_entrant_that_is_not_there(run):
    (run / fix_file.name_of("bias")).unlink()
    for path, entrant, message in [
        (run, "bias", "no fix of the entrant bias, only of prompt, force, edit"),
        (run / fix_file.NAME, "edit", "no fix of the entrant edit, only of force"),
        (run, "../fix", "must be one of prompt, bias, force, edit"),
        (run / "missing", None, "does not exist"),
        (run / "fixes", None, "neither a run folder nor an exported fix"),
    ]:
        with pytest.raises(sj.InputError, match=message):
            sj.load_fix(path, entrant)


@pytest.mark.parametrize(
    ("stored", "changes", "message"),
    [
        ("format-2/repair", {}, "paper's preset.*load_direction"),
        ("format-1/sweep", {}, "holds a sweep study"),
        ("format-1-unfinished/test", {}, "has not finished"),
        ("format-2/agent", {}, "removed or never written"),
        ("format-2/agent", {"stopped_at": "seal"}, "still sealed"),
        (
            "format-2/agent",
            {"stopped_at": "router", "verdict": "DECLINE"},
            "DECLINE, since no gate",
        ),
    ],
)
def test_a_run_with_no_fix_says_why(stored, changes, message, tmp_path):
    result = shutil.copytree(STORED / stored, tmp_path / "run") / "result.json"
    if changes:
        result.write_text(json.dumps(json.loads(result.read_bytes()) | changes))
    with pytest.raises(sj.InputError, match=message):
        sj.load_fix(result.parent)


def test_damaged_foreign_and_newer_files(fixes, tmp_path, monkeypatch):
    edit, path = fixes["edit"], tmp_path / "f.safetensors"

    def refused(message):
        with pytest.raises(sj.InputError, match=message):
            sj.load_fix(path)

    whole = fix_file.to_bytes(edit)
    for content in (b"", whole[:-9], whole.replace(b"threshold", b"thresh0ld")):
        path.write_bytes(content)
        refused("is not a whole fix")
    shutil.copy(STORED / "format-2/repair/direction.safetensors", path)
    refused("is not a fix from")
    for name, changes in {
        "entrant": {"entrant": "magic"},
        "inject": {"inject": ("resid_post", 3)},
        "dose": {"dose": np.nan},
        "opener": {"entrant": "bias"},
        "vectors": {"remedies": fixes["force"].remedies},
        "probes": {"model": edit.model._replace(width=8, signature=None)},
    }.items():
        save(edit, path, **changes)
        refused(f"is damaged: its {name} cannot")
    with monkeypatch.context() as patch:
        patch.setitem(formats.UPGRADES, "fix", (*formats.UPGRADES["fix"], dict))
        save(edit, path)
    refused("written by a newer release")


def test_encode_adds_the_system_prompt_and_the_line(model, fixes):
    fix = dataclasses.replace(fixes["prompt"], system="w1")
    own = [{"role": "system", "content": "w2"}, *said("fetch")]
    prompts = [fix.encode(model, messages, [TOOL]) for messages in (said("fetch"), own)]
    texts = [model.tokenizer.decode(prompt[1:]) for prompt in prompts]
    assert texts == ["w1 vague vague fetch GO", "w2 vague vague fetch GO"]
    assert fix.fires(model, prompts).all()
    assert fix.generate(model, prompts, max_tokens=4) == sj.generate(model, prompts, max_tokens=4)
    for use in (fix.fires, fix.generate):
        with pytest.raises(sj.InputError, match=r"row 2 lacks this fix's line.*fix\.encode"):
            use(model, [*prompts, sj.encode(model, said("vague fetch vague"))])


def test_a_line_is_found_when_its_tokens_differ_in_the_prompt(model, fixes):
    fix = dataclasses.replace(fixes["prompt"], line_tokens=(3, 3))
    assert fix.fires(model, [fix.encode(model, said("fetch"))]).all()


def test_another_chat_template_warns(model, fixes):
    fix, prompts = fixes["bias"], [[3]]
    with warnings.catch_warnings(action="error"):
        fix.fires(model, prompts)
    with pytest.warns(UserWarning, match="another chat template"):
        dataclasses.replace(fix, model=fix.model._replace(template="0")).fires(model, prompts)


@pytest.fixture
def tried(model, tmp_path, capsys):
    """Runs `sakiko try`, and gives its exit code, stdout and stderr."""

    def command(fix, *flags, texts=TOPICS, named=True):
        lines = [{"messages": said(text), "tools": [TOOL], "app": "web"} for text in texts]
        (path := tmp_path / "new.jsonl").write_text("\n".join(map(json.dumps, lines)))
        flags = ["--max-tokens", "4", *["--model", model.folder] * named, *flags]
        return cli.main(["try", str(fix), str(path), *flags]), *capsys.readouterr()

    return command


@pytest.mark.parametrize("entrant", ["prompt", "bias", "force", "edit"])
def test_try_gives_every_row_before_and_after(tried, run, model, fixes, entrant):
    code, out, err = tried(run, "--json", "--entrant", entrant)
    result, fix = json.loads(out), fixes[entrant]

    def column(name):
        return [row[name] for row in result["rows"]]

    replies = fix.generate(
        model, [fix.encode(model, said(t), [TOOL]) for t in TOPICS], max_tokens=4
    )
    assert (code, "sakiko:" in err, column("id")) == (0, False, ["1", "2", "3", "4"])
    assert column("baseline_reply") == [CALL, CALL, TEXTS["SAY"], CALL]
    assert column("baseline_action") == ["tool_call", "tool_call", "direct", "tool_call"]
    assert column("reply") == [model.tokenizer.decode(reply[:-1]) for reply in replies]
    assert column("reply")[1::2] == [TEXTS["ASK"]] * 2 and column("action")[1::2] == [ASK] * 2
    assert column("metadata")[0] == {"app": "web"} and not any(column("cut_off"))
    if entrant in ("force", "edit"):
        assert (column("remedy"), column("fired")) == ([None, ASK] * 2, [False, True] * 2)
        assert (result["fired"], result["changed"], result["rate_differs"]) == (2, 2, False)
    else:
        assert (column("remedy"), result["fired"], result["rate_differs"]) == ([None] * 4, 4, None)


def test_the_summary_keeps_users_text_as_text(tried, run):
    code, out, _ = tried(run, "--max-tokens", "1", texts=["murky \x1b[2J[bold]", "chat"])
    assert code == 0 and "\x1b" not in out
    for part in (r"murky \x1b[2J[bold]", f"after ({ASK}): Which one?", "fired on 1 of 2 requests"):
        assert part in out
    assert "2 requests had a reply that reached --max-tokens" in out


def test_traffic_unlike_the_test_rows_warns_only_with_a_gate(tried, run):
    _, out, err = tried(run, "--json", texts=["chat"] * 20)
    assert json.loads(out)["rate_differs"] and "fires on 0% of these requests (0 of 20)" in err
    _, out, err = tried(run, "--entrant", "bias", texts=["chat"] * 20)
    assert "has no gate" in out and "sakiko:" not in err


@pytest.mark.parametrize(
    ("counts", "is_significant", "differs"),
    [
        ((2, 100, 40, 100), True, True),
        ((95, 100, 70, 100), True, True),
        ((0, 4, 60, 100), False, False),
        ((3200, 10_000, 4000, 10_000), True, False),
        ((100, 10_000, 300, 10_000), True, False),
        ((0, 50, 0, 0), False, False),
    ],
)
def test_rates_must_differ_surely_and_by_much(counts, is_significant, differs):
    fired, rows, test_fired, test_rows = counts
    table = [[fired, rows - fired], [test_fired, test_rows - test_fired]]
    assert (scipy.stats.fisher_exact(table).pvalue < 0.005) == is_significant
    assert trial.rates_differ(*counts) == differs


def test_a_parser_that_the_file_names_is_not_imported(tried, fixes, tmp_path, monkeypatch):
    (tmp_path / "own_parser.py").write_text("def read(text): return 'x'")
    monkeypatch.chdir(tmp_path)
    changes = {"parser": "own_parser:read", "verdict": "DECLINE"}
    path = save(fixes["edit"], tmp_path / "f.safetensors", **changes)
    _, out, err = tried(path, "--json")
    assert {row["action"] for row in json.loads(out)["rows"]} == {None}
    assert "Actions are left out" in err and "verdict DECLINE" in err
    assert "  after: Which one?" in tried(path)[1] and "own_parser" not in sys.modules


def test_the_fixs_own_model_is_loaded_at_its_revision_and_dtype(
    tried, model, fixes, tmp_path, monkeypatch
):
    asked, load, loaded = set(), loading.load, []

    def hub(name, revision, **_):
        asked.add((name, revision))
        return model.folder

    monkeypatch.setattr(loading, "snapshot_download", hub)
    monkeypatch.setattr(loading, "load", lambda *a: loaded.append(a[1]) or load(a[0], "auto", a[2]))
    audited = fixes["edit"].model._replace(name="org/agent", revision="c0ffee", dtype="float16")
    code, *_ = tried(save(fixes["edit"], tmp_path / "f.safetensors", model=audited), named=False)
    assert (code, asked, loaded) == (0, {("org/agent", "c0ffee")}, ["float16"])


def test_bad_input_is_refused_before_the_weights_load(tried, run, fixes, tmp_path, monkeypatch):
    monkeypatch.delattr(loading, "load")
    deeper = save(
        fixes["edit"], tmp_path / "f.safetensors", model=fixes["edit"].model._replace(layers=9)
    )
    for (code, out, err), message in [
        (tried(run, named=False), "Give that model's folder with --model"),
        (tried(run, texts=["chat", "w1 " * 600]), "line 2: the request has 602 tokens"),
        (tried(run, texts=[]), "has no rows"),
        (tried(run, "--max-tokens", "0"), "at least 1"),
        (tried(deeper), "for a model with 9 layers"),
    ]:
        assert (code, out) == (2, "") and message in err


def test_try_refuses_other_weights(tried, fixes, tmp_path):
    audited = fixes["edit"].model._replace(signature=1.1 * fixes["edit"].model.signature)
    code, _, err = tried(save(fixes["edit"], tmp_path / "f.safetensors", model=audited))
    assert code == 2 and "differ from the tested model's by 9.1%" in err
