"""Each public function, with one argument of the wrong kind, raises InputError."""

import numpy as np
import pandas as pd
import pytest

import sakiko_jax as sj
from tests import planted

WRONG = {"an array": np.ones(3), "an object": object(), "None": None}
MODEL = object()  # Stands for the planted model.
PROMPTS, CANDIDATES, POINT = [[3, 4]], [[[2], [3]]], ("mlp_out", 1)
VECTOR = np.ones(planted.WIDTH)
EDIT, DIRECTION = sj.Edit("add", *POINT, VECTOR), sj.Direction({1: VECTOR}, "mlp_out")
TABLE = pd.DataFrame({"id": [1, 2], "gold": "a", "prediction": ["a", "b"], "wrong": [0, 1]})
CALLS = {
    "adjudicate": (TABLE.assign(baseline="b"),),
    "capture": (MODEL, PROMPTS, [POINT], 1),
    "default_config": ("repair",),
    "Direction": ({1: VECTOR}, "mlp_out"),
    "encode": (MODEL, [{"role": "user", "content": "w1"}]),
    "forward": (MODEL, PROMPTS),
    "freeze": ("own_data", "run"),
    "generate": (MODEL, PROMPTS),
    "gradient": (MODEL, PROMPTS, CANDIDATES, [1, -1], *POINT),
    "grid": (EDIT,),
    "load": ("model",),
    "load_config": ("own_data",),
    "load_direction": ("v.npy",),
    "load_fix": ("run",),
    "load_monitor": ("run",),
    "pair_logs": (TABLE, TABLE),
    "parse_calls": ("Hello.",),
    "preflight": ("own_data", "run"),
    "run": ("own_data", "run"),
    "save_direction": (DIRECTION, "v.npy"),
    "score": (MODEL, PROMPTS, CANDIDATES),
    "slices": (TABLE, "wrong"),
    "sweep": (MODEL, PROMPTS, CANDIDATES, DIRECTION),
    "train": (MODEL, PROMPTS, [[2]], EDIT),
    "verify": ("run",),
    "view": ("run",),
}


@pytest.fixture(scope="module")
def model(planted_files):
    return sj.load(planted_files[0])


@pytest.mark.parametrize("name", CALLS)
def test_a_wrong_argument_is_an_input_error(name, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    valid, raw = [model if x is MODEL else x for x in CALLS[name]], []
    for place in range(len(valid)):
        for kind, wrong in WRONG.items():
            try:
                getattr(sj, name)(*valid[:place], wrong, *valid[place + 1 :])
                raw.append(f"argument {place}, {kind}: accepted")
            except sj.InputError:
                continue
            except Exception as error:
                raw.append(f"argument {place}, {kind}: {error!r}"[:150])
    assert not raw, "\n".join(raw)


def test_what_a_sweep_returns_is_no_run_folder():
    with pytest.raises(sj.InputError, match="takes the paths of run folders, not DataFrame"):
        sj.view(TABLE)
