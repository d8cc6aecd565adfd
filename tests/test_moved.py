"""Each public name still imports from the module that defined it in an earlier release."""

import importlib
import pickle

import pytest

import sakiko_jax as sj

RELEASED_HOMES = {
    "data.calls": "parse_calls",
    "data.chat": "encode",
    "data.logs": "decision_log pair_logs",
    "engine.batching": "Batching",
    "engine.generation": "generate",
    "engine.gradients": "gradient",
    "engine.scoring": "capture score",
    "errors": "InputError",
    "interventions": "Edit grid",
    "models.loading": "load",
    "models.model": "forward",
    "steering.adapter": "adapt",
    "steering.direction": "Direction",
    "steering.exchange": "load_direction save_direction",
    "steering.monitor": "load_monitor",
    "steering.sweeping": "sweep",
    "studies.configs": "default_config load_config",
    "studies.own_model": "Auditable",
    "studies.repair.adjudication": "adjudicate",
    "studies.repair.planner": "plan",
    "studies.repair.preflight": "preflight",
    "studies.reports": "view",
    "studies.runner": "freeze run verify",
    "studies.slices.janus": "slices",
}


@pytest.mark.parametrize("home", RELEASED_HOMES)
def test_a_released_import_path_gives_todays_object(home):
    module = importlib.import_module(f"sakiko_jax.{home}")
    for name in RELEASED_HOMES[home].split():
        assert getattr(module, name) is getattr(sj, name)


def test_a_pickle_that_names_an_earlier_module_loads():
    assert pickle.loads(b"csakiko_jax.steering.direction\nDirection\n.") is sj.Direction
