"""A second plan uses the first's model work, and ends as it would have without it."""

import collections
import contextlib
import copy
import dataclasses
import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import sakiko_jax as sj
from sakiko_jax.backends.ported import PortedModel
from sakiko_jax.engine.prefill import Prefilled
from sakiko_jax.runs import checkpoints
from sakiko_jax.runs.cache import Cache
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import caching, configs
from sakiko_jax.studies.checkpointing import Checkpointed, Encoded
from sakiko_jax.studies.models import model_for
from sakiko_jax.studies.repair.agent.answers import answer
from sakiko_jax.studies.repair.agent.inputs import AgentInputs
from tests import planted, planted_agent

PASSES = ("prefill", "train", "gradient", "score_and_capture", "score_each", "generate")
ROWS = [Encoded([1, 2, token], [[3], [4]]) for token in range(5, 9)]
POINT = ("mlp_out", 1)
CONTROL_ROWS = 4


@contextlib.contextmanager
def watched(home, gigabytes=1):
    """Uses the cache and the ledger in `home`. Yields the rows of each kind of model work."""
    work, write = collections.Counter(), Prefilled.write

    def counted(name, method):
        def call(self, prompts, *args, **options):
            work[name] += len(prompts)
            return method(self, prompts, *args, **options)

        return call

    def counted_write(self, orders, *args):
        for vector in (order.steering.vector for order in orders):
            work["no vector" if vector is None else "vector" if vector.any() else "zero"] += 1
        return write(self, orders, *args)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SAKIKO_HOME", str(home))
        patch.setenv("SAKIKO_CACHE_GB", str(gigabytes))
        patch.setattr(Prefilled, "write", counted_write)
        for name in PASSES:
            patch.setattr(PortedModel, name, counted(name, getattr(PortedModel, name)))
        yield work


class Ran(NamedTuple):
    config: object
    home: Path
    folder: RunFolder
    result: dict
    work: collections.Counter

    def then(self, place, changes, gigabytes=1):
        """Another plan, on a copy of the home as this one left it."""
        shutil.copytree(self.home, place / "home")
        (config := copy.deepcopy(self.config)).update_from_flattened_dict(changes)
        return ran(config, place, gigabytes)


def ran(config, place, gigabytes=1):
    with watched(place / "home", gigabytes) as work:
        result = sj.run(config, place / "run")
    assert sj.verify(place / "run") == []
    return Ran(config, place / "home", RunFolder(place / "run"), result, work)


@pytest.fixture(scope="module")
def agent_config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agent")
    planted_agent.save_model(folder / "model")
    data = planted.write_rows(folder / "log.jsonl", planted_agent.rows())
    config = planted_agent.config_for(folder / "model", data)
    config.arms.update(random=1, random_rows=CONTROL_ROWS)
    config.contest.default_lines, config.side_effects.rows = 1, 4
    config.execution.checkpoint_tokens = 8000  # Two pieces of train, and two of test.
    return config


@pytest.fixture(scope="module")
def first(agent_config, tmp_path_factory):
    return ran(agent_config, tmp_path_factory.mktemp("first"))


def flat(value, name=""):
    if isinstance(value, dict | list):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return {k: v for key, part in parts for k, v in flat(part, f"{name}.{key}").items()}
    return {name: value}


def assert_same(cached, plain):
    """Replies that are written in other batches may have logits that round differently."""
    assert flat(cached.result) == pytest.approx(flat(plain.result), abs=1e-5)
    pd.testing.assert_frame_equal(cached.folder.records(), plain.folder.records(), atol=1e-5)
    assert cached.folder.sealed_choices() == plain.folder.sealed_choices()
    np.testing.assert_equal(cached.folder.sealed_arrays(), plain.folder.sealed_arrays())
    events = [[entry["event"] for entry in x.folder.ledger.entries()] for x in (cached, plain)]
    assert events[0] == events[1]
    assert cached.result["looks"] == 2


def record_bytes(run):
    return [path.read_bytes() for path in sorted((run.folder.root / "records").iterdir())]


def test_a_first_plan_is_as_without_the_cache(first, tmp_path):
    plain = ran(first.config, tmp_path, gigabytes=0)
    assert not (plain.home / "model-work").exists()
    assert (first.result, first.work) == (plain.result, plain.work)
    assert record_bytes(first) == record_bytes(plain)
    assert first.result["looks"] == 1


def test_another_licence_runs_only_the_zero_and_random_arms(first, tmp_path):
    changes = {"licence.worth": 1.5}
    second = first.then(tmp_path / "on", changes)
    assert_same(second, first.then(tmp_path / "off", changes, gigabytes=0))
    assert 0 < second.work.pop("vector") <= CONTROL_ROWS
    assert second.work == {"prefill": CONTROL_ROWS, "zero": CONTROL_ROWS}


def test_another_dose_reads_only_rows_that_fire_and_writes_only_its_replies(first, tmp_path):
    changes = {"dose.grid": (1.0, 1.25)}
    second = first.then(tmp_path / "on", changes)
    plain = first.then(tmp_path / "off", changes, gigabytes=0)
    assert_same(second, plain)
    assert second.work["train"] == second.work["no vector"] == 0
    assert second.work["zero"] == CONTROL_ROWS
    assert CONTROL_ROWS < second.work["vector"] < plain.work["vector"]
    assert CONTROL_ROWS < second.work["prefill"] <= second.work["vector"] + CONTROL_ROWS
    assert second.work["prefill"] < plain.work["prefill"] / 3


def test_rivals_can_be_added_to_a_plan_that_had_none(first, tmp_path):
    alone = ran(planted_agent.without_contest(copy.deepcopy(first.config)), tmp_path / "alone")
    second = alone._replace(config=first.config).then(tmp_path / "second", {})
    pd.testing.assert_frame_equal(second.folder.records(), first.folder.records(), atol=1e-5)
    assert second.work["train"] == 0 < second.work["no vector"] < first.work["no vector"]


def test_a_second_plan_that_is_killed_before_each_checkpoint_ends_the_same(
    first, tmp_path, monkeypatch
):
    whole = first.then(tmp_path / "whole", {"dose.grid": (1.0, 1.25)})
    shutil.copytree(first.home, tmp_path / "home")
    put, kills = Cache.put, []

    def put_then_die(self, key, arrays):
        put(self, key, arrays)
        kills.append(key)
        raise KeyboardInterrupt

    monkeypatch.setattr(Cache, "put", put_then_die)
    for _ in range(20):
        with contextlib.suppress(KeyboardInterrupt):
            resumed = ran(whole.config, tmp_path)
            break
    assert len(kills) > 1
    assert (resumed.result, record_bytes(resumed)) == (whole.result, record_bytes(whole))


def test_development_asks_the_cache_for_no_test_row_and_its_folder_stands_alone(
    first, tmp_path, monkeypatch
):
    asked, get_each = [], Cache.get_each
    monkeypatch.setattr(Cache, "get_each", lambda c, keys: asked.extend(keys) or get_each(c, keys))
    home = shutil.copytree(first.home, tmp_path / "home")
    with watched(home) as work:
        result = sj.run(first.config, tmp_path / "run", development_only=True)
    assert (work, result["verdict"], result["looks"]) == ({}, None, 0)
    prompts = {tuple(row.prompt) for key in asked if key[0] == "written" for row in key[1]}
    splits = AgentInputs.read(configs.resolve(first.config), None).splits
    seen = {name: {tuple(x.encoded.prompt) in prompts for x in splits[name]} for name in splits}
    assert seen == {"train": {True}, "dev": {True}, "test": {False}}
    kept = [checkpoints.restore(path) for path in (tmp_path / "run").glob("checkpoints/*/")]
    assert sum("vector" in arrays for arrays in kept) == 2
    assert sum(len(arrays.get("tokens", ())) for arrays in kept) >= len(prompts)


def test_a_damaged_cache_costs_only_time(first, tmp_path):
    for path in (shutil.copytree(first.home, tmp_path / "home") / "model-work").iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    again = ran(first.config, tmp_path)
    assert (again.work, record_bytes(again)) == (first.work, record_bytes(first))


def test_replies_that_never_end_stop_a_run_that_finds_them_in_the_cache(agent_config, tmp_path):
    config = copy.deepcopy(agent_config)
    planted_agent.save_model(tmp_path / "endless", ends=False)
    config.model.name = str(tmp_path / "endless")
    inputs = AgentInputs.read(configs.resolve(config), None)
    chats = [row for row in inputs.splits["train"] if row.decision.gold == "direct"]
    rows = [x._replace(decision=dataclasses.replace(x.decision, gold="tool_call")) for x in chats]
    with watched(tmp_path) as work:
        answer("Title", rows, inputs, inputs.checkpointed(RunFolder(tmp_path / "a")))
        with pytest.raises(sj.InputError, match="replies do not end"):
            checkpointed = inputs.checkpointed(RunFolder(tmp_path / "b"))
            answer("Title", rows, inputs, checkpointed, is_first_pass=True)
    assert work["prefill"] == len(rows)


def test_each_thing_that_decides_a_reply_is_in_its_key(agent_config, tmp_path):
    usual = AgentInputs.read(configs.resolve(agent_config), None)
    row, places = usual.splits["train"][0], (tmp_path / str(i) for i in range(99))

    def is_read(rows=(row,), changes=None, **options):
        (config := copy.deepcopy(agent_config)).update_from_flattened_dict(changes or {})
        inputs = AgentInputs.read(configs.resolve(config), None) if changes else usual
        with watched(tmp_path) as work:
            answer("Title", rows, inputs, inputs.checkpointed(RunFolder(next(places))), **options)
        return bool(work)

    assert (is_read(), is_read(), is_read(changes={"seed": 1})) == (True, False, False)
    assert is_read([usual.splits["train"][1]])
    assert is_read([row._replace(decision=dataclasses.replace(row.decision, tools=[]))])
    assert is_read(tokens=1)
    assert (is_read(margins=True), is_read(margins=True)) == (True, False)
    assert is_read(changes={"readout.candidates.tool_call": "Fine."}, margins=True)
    for changes in ({"readout.max_tokens": 7}, {"sites.observe_layer": 0}):
        assert is_read(changes=changes), changes


def test_a_second_audit_repeats_no_baseline_and_no_gradient(config, tmp_path):
    config.arms.random = 3
    audit = ran(config, tmp_path / "first")
    assert audit.work["gradient"] and audit.work["score_and_capture"]
    changes = {"dose.grid": config.dose.grid[1:]}
    second = audit.then(tmp_path / "on", changes)
    assert_same(second, audit.then(tmp_path / "off", changes, gigabytes=0))
    assert {*second.work} == {"score_each"}
    assert audit.then(tmp_path / "licence", {"licence.binding": "strict"}).work == {}


def test_a_rows_gradient_is_found_among_other_rows(config, tmp_path):
    resolved = configs.resolve(config)
    model, places = model_for(resolved, None), (tmp_path / str(i) for i in range(99))

    def gradients(rows, weights=(1.0, -1.0), point=POINT, gigabytes=1):
        with watched(tmp_path, gigabytes) as work:
            checkpointed = Checkpointed(model, RunFolder(next(places)), resolved)
            return checkpointed.gradients("Title", rows, weights, point), work["gradient"]

    expected, _ = gradients(ROWS, gigabytes=0)
    assert gradients(ROWS[1:3])[1] == 2
    mixed, computed = gradients(ROWS)
    np.testing.assert_allclose(mixed, expected, atol=1e-6)
    assert computed == 2
    assert gradients(ROWS, weights=(-1.0, 1.0))[1] == gradients(ROWS, point=("mlp_out", 0))[1] == 4


def test_a_checkpoint_from_elsewhere_never_enters_the_cache(config, tmp_path):
    resolved = configs.resolve(config)
    for gigabytes in (0, 1):
        with watched(tmp_path, gigabytes) as work:
            checkpointed = Checkpointed(model_for(resolved, None), RunFolder(tmp_path), resolved)
            checkpointed.baseline("Title", ROWS, [POINT])
            checkpointed.gradients("Title", ROWS, (1.0, -1.0), POINT)
    assert work == {}
    assert not any(tmp_path.glob("model-work/*"))


def test_any_change_of_model_code_or_machine_misses(config, tmp_path, monkeypatch):
    monkeypatch.setenv("SAKIKO_HOME", str(tmp_path))
    monkeypatch.setenv("SAKIKO_CACHE_GB", "1")
    folder = Path(config.model.name)

    def hits(changes=None, given=None, key=None):
        (changed := copy.deepcopy(config)).update_from_flattened_dict(changes or {})
        return bool(caching.cache_for(model_for(configs.resolve(changed), given), key).get("a"))

    def with_file(name, text):
        copied = shutil.copytree(folder, tmp_path / f"with {name}")
        (copied / name).write_text(text)
        return {"model.name": str(copied)}

    def with_json(name, **fields):
        return with_file(name, json.dumps(json.loads((folder / name).read_text()) | fields))

    caching.cache_for(model_for(configs.resolve(config), None)).put("a", {"x": np.ones(1)})
    assert hits(with_file("notes.txt", "The same model in another place.") | {"seed": 1})
    for changes in (
        with_json("config.json", rms_norm_eps=0.5),
        with_json("tokenizer_config.json", clean_up_tokenization_spaces=True),
        with_file("generation_config.json", '{"eos_token_id": [7, 8]}'),
        {"model.dtype": "bfloat16"},
        {"execution.block": 32},
        {"execution.mesh": (1, 2, 1)},
    ):
        assert not hits(changes), changes
    assert not hits(key="a parser")
    assert not caching.cache_for(planted.Altered(config)).get("a")
    for target, name, value in (
        (caching, "SOURCE_DIGEST", "edited"),
        (caching, "_version", lambda _: "0"),
        (caching, "_processor", lambda: ["another"]),
        (jax, "device_count", lambda: 1000),
        (os, "environ", os.environ | {"XLA_FLAGS": "--other"}),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(target, name, value)
            assert not hits(), name
    with jax.default_matmul_precision("bfloat16"):
        assert not hits()
    assert hits()

    loaded = sj.load(folder)
    caching.cache_for(model_for(configs.resolve(config), loaded)).put("a", {"x": np.ones(1)})
    doubled = dataclasses.replace(loaded, params=jax.tree.map(lambda x: 2 * x, loaded.params))
    assert (hits(given=sj.load(folder)), hits(given=doubled)) == (True, False)


def test_a_model_whose_folder_was_overwritten_is_not_taken_for_the_new_one(config, tmp_path):
    folder = shutil.copytree(config.model.name, tmp_path / "checkpoint")
    earlier = sj.load(folder, "float32")
    assert PortedModel.loaded(earlier).identity.name == "local folder"
    path = next(folder.glob("*.safetensors"))
    trained = {name: x * 2 for name, x in safetensors.numpy.load_file(path).items()}
    safetensors.numpy.save_file(trained, path)
    later = sj.load(folder, "float32")
    assert PortedModel.loaded(earlier).identity != PortedModel.loaded(later).identity
