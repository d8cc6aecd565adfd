"""Plans and checkpoints' names change with each thing that decides a result."""

import copy
import dataclasses
import json
import shutil

import numpy as np
import pytest
from ml_collections import FrozenConfigDict

import sakiko_jax as sj
from sakiko_jax import studies
from sakiko_jax.chat import parsers
from sakiko_jax.data.decisions import Decision
from sakiko_jax.runs import checkpoints, files
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import configs, replies
from sakiko_jax.studies.checkpointing import Checkpointed, Encoded, fingerprint
from tests import planted

EDIT = sj.Edit("add", "mlp_out", 1, np.ones((1, 4)), np.ones(1))
ROWS = [Encoded([1, 2], [[3], [4]])]
POINT, OTHER_POINTS = ("mlp_out", 1), [("attn_out", 1), ("mlp_out", 2)]


def scaling(factor):
    weights = np.full(4, factor, np.float32)
    return lambda h, direction, strength: h + weights * direction * strength


def other_than(value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, dict):
        return value | {"other": "x"}
    if isinstance(value, tuple | list):
        return (*value, value[0] if value else 1)
    return 1 if value is None else value + type(value)(1)


def test_each_field_of_an_edit_changes_its_key():
    changes = {
        "op": ["clamp", scaling(1), scaling(2), lambda h, direction, strength: h - direction],
        "site": ["attn_out"],
        "layer": [2],
        "direction": [np.eye(4)[:1]],
        "strength": [np.zeros(1)],
        "positions": ["prompt", "reply", [[True], [False, True]], [[True, False], [True]]],
        "experts": [(0,), (1,)],
    }
    assert [*changes] == [field.name for field in dataclasses.fields(sj.Edit)]
    edits = [dataclasses.replace(EDIT, **{k: v}) for k, values in changes.items() for v in values]
    keys = [files.digest(fingerprint(edit)) for edit in (EDIT, *edits)]
    assert len({*keys}) == len(keys)
    assert files.digest(fingerprint(dataclasses.replace(EDIT, op=scaling(2)))) in keys


class Named(Exception):
    pass


def test_each_argument_of_a_pass_changes_its_checkpoints_name(config, tmp_path, monkeypatch):
    def name_it(path):
        raise Named(path.name)

    monkeypatch.setattr(checkpoints, "exists", name_it)
    model, resolved = planted.Altered(config), configs.resolve(config)

    def name(call, *arguments, key=None):
        with pytest.raises(Named) as named:
            call(Checkpointed(model, RunFolder(tmp_path), resolved, key), "Title", *arguments)
        return str(named.value)

    rows = [
        ROWS,
        [Encoded([1, 5], [[3], [4]])],
        [Encoded([1, 2], [[3], [5]])],
        [*ROWS, Encoded([6], [[3], [4]])],
    ]
    at_reply = dataclasses.replace(EDIT, positions="reply")
    passes = {  # For each argument, its usual value and then others.
        Checkpointed.baseline: (rows, [[p] for p in (POINT, *OTHER_POINTS)], [1, 2]),
        Checkpointed.activations: (rows, [[p] for p in (POINT, *OTHER_POINTS)]),
        Checkpointed.gradients: (rows, [[1, -1], [-1, 1]], [POINT, *OTHER_POINTS]),
        Checkpointed.edited: (rows, [[EDIT], [at_reply]]),
        replies.generate: ([[[1, 2]], [[1, 5]]], [8, 9], [EDIT, at_reply, None]),
    }
    names = []
    for call, arguments in passes.items():
        usual = [values[0] for values in arguments]
        names += [name(call, *usual), name(call, *usual, key="a parser")]
        for i, values in enumerate(arguments):
            names += [name(call, *usual[:i], value, *usual[i + 1 :]) for value in values[1:]]
    identity = model.identity
    for field, value in vars(identity).items():
        model.identity = dataclasses.replace(identity, **{field: other_than(value)})
        names.append(name(Checkpointed.baseline, ROWS, [POINT], 1))
    assert len({*names}) == len(names)


def test_each_field_of_a_row_changes_its_content():
    row = Decision("a", [{"role": "user", "content": "w0"}], [], "direct")
    for field, value in vars(row).items():
        changed = dataclasses.replace(row, **{field: other_than(value)})
        assert (changed.content() == row.content()) == (field == "origin"), field


@pytest.mark.parametrize("study", studies.NAMES)
def test_each_setting_changes_the_plan_but_for_paths_and_batch_sizes(study):
    def variants(section):
        for name, value in section.items():
            if isinstance(value, dict) and value:
                yield from ((f"{name}.{k}", section | {name: v}) for k, v in variants(value))
            else:
                yield name, section | {name: other_than(value)}

    defaults = sj.default_config(study).to_dict()
    usual = configs.planned(FrozenConfigDict(defaults))
    for key, values in variants(defaults):
        is_left_out = key.startswith(("execution.", "model.")) or key.endswith(".path")
        assert (configs.planned(FrozenConfigDict(values)) == usual) == is_left_out, key


@pytest.fixture(params=["backtrace", "slices"])
def without_rows(request, planted_files, tmp_path):
    """The config of a study that writes its own prompts, on a model that the test may change."""
    config = sj.default_config(request.param)
    config.model.name = str(shutil.copytree(planted_files[0], tmp_path / "model"))
    if request.param == "slices":
        config.data.update(source="lookups", lookups=40)
        config.columns.error = "error"
    else:
        config.logic.tasks = 2
    return config


def test_a_models_template_and_end_tokens_are_in_the_plan(without_rows, tmp_path):
    sj.freeze(without_rows, tmp_path / "run")
    assert "date" in RunFolder(tmp_path / "run").plan()["rendering"]
    template = (tmp_path / "model" / "chat_template.jinja").read_text()
    for key, name, text in (
        ("prompts", "chat_template.jinja", f"w1 {template}"),
        ("end_tokens", "generation_config.json", '{"eos_token_id": [7, 8]}'),
    ):
        changed = copy.deepcopy(without_rows)
        changed.model.name = str(shutil.copytree(tmp_path / "model", tmp_path / key))
        (tmp_path / key / name).write_text(text)
        with pytest.raises(sj.InputError, match=f"different plan.*{key}"):
            sj.freeze(changed, tmp_path / "run")


def test_a_plan_from_before_those_fields_keeps_its_hash(without_rows, tmp_path):
    sj.freeze(without_rows, tmp_path / "new")
    plan = json.loads((tmp_path / "new" / "plan.json").read_bytes())
    earlier = {name: plan[name] for name in ("config", "model", "data")}
    assert RunFolder(tmp_path / "old").freeze(earlier) == sj.freeze(without_rows, tmp_path / "old")


@pytest.mark.parametrize("states_version", [True, False])
def test_a_run_goes_on_under_a_later_parser_without_its_kept_work(
    states_version, config, tmp_path, monkeypatch
):
    config.direction.estimator, config.readout.parser = "difference_of_means", "calls"
    config.readout.actions = (*planted.REPLIES, "no_call", "unparsed")
    config.readout.max_tokens = 4
    monkeypatch.setattr(parsers, "VERSION", 1)
    sj.freeze(config, tmp_path / "new")
    plan, folder = RunFolder(tmp_path / "new").plan(), RunFolder(tmp_path / "run")
    frozen = folder.freeze(
        {k: v for k, v in plan.items() if states_version or k != "parser_version"}
    )
    assert sj.freeze(config, folder.root) == frozen
    monkeypatch.setattr(parsers, "VERSION", 2)
    files.write_json(kept := folder.checkpoints / "graded.json", {})
    with pytest.warns(UserWarning, match="version 1 of the parsers, and goes on with version 2"):
        assert sj.run(config, folder.root, development_only=True)["plan"] == frozen
    assert not kept.exists()
    sj.run(config, folder.root, development_only=True)
    assert [entry["event"] for entry in folder.ledger.entries()].count("parser changed") == 1


def test_an_earlier_plan_may_lack_adaptations_and_corrected_tokens_are_explained(config, tmp_path):
    sj.freeze(config, tmp_path)
    folder = RunFolder(tmp_path)
    plan = folder.plan()
    adapted = plan | {"rendering": plan["rendering"] | {"adapted": "one call a turn"}}
    assert folder.freeze(adapted) == folder.plan_hash()
    with pytest.raises(sj.InputError, match="the same rows now give other tokens"):
        folder.freeze(plan | {"data": plan["data"] | {"tokens": "other"}})
