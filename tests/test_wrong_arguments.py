"""Each public function, with one argument of the wrong kind, raises InputError."""

import jax
import numpy as np
import pandas as pd
import pytest

import sakiko_jax as sj
from sakiko_jax.interventions import LowRank, Plane, add, low_rank, rotate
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


AXES, H = np.eye(3), np.ones(3)
SLANT = np.array([0.3, 0.7, 0.11])
MISTAKES = [
    (lambda m: sj.generate(m, PROMPTS, sj.Edit("add", *POINT, VECTOR, 1, -1)), "positions as"),
    (lambda m: sj.Edit("add", *POINT, VECTOR, experts=3), "experts as a tuple"),
    (lambda m: sj.score(m, PROMPTS, [7]), "candidates for row 0"),
    (lambda m: sj.generate(m, [[3, [4, 5]]]), "row 0 is not a list of token ids"),
    (lambda m: sj.capture(m, PROMPTS, [("resid_post", [0, 1])]), "Layer .* out of range"),
    (lambda m: sj.score(m, PROMPTS, CANDIDATES, batching=8), "sj.Batching"),
    (lambda m: sj.generate(m, PROMPTS, max_tokens=None), "max_tokens must be"),
    (lambda m: sj.generate(m, PROMPTS, max_tokens=2, temperature=None), "temperature as a number"),
    (lambda m: sj.train(m, PROMPTS, [[2]], EDIT, steps=1e1), "steps must be"),
    (lambda m: sj.train(m, PROMPTS, [[2]], EDIT, optimizer=0.01), "optax optimizer"),
    (lambda m: LowRank.identity(0, 2, 3), "random key"),
    (lambda m: LowRank.identity(jax.random.key(0), 2.0, 3), "whole rank"),
    (lambda m: sj.grid(sj.Edit("rotate", *POINT, Plane(AXES[:2], AXES))), r"not \[2, 3\]"),
    (lambda m: add([1.0, 2.0, 3.0], H, 1), "activations as an array"),
    (lambda m: rotate([1.0, 2.0, 3.0], Plane(*AXES[:2]), 1), "activations as an array"),
    (lambda m: rotate(H, Plane(*AXES[:2]), [0.1, 0.2]), "must be a scalar"),
    (lambda m: rotate(H, Plane(SLANT, 3 * SLANT), 0.1), "Number 2 is zero, or lies in"),
    (lambda m: low_rank(H, LowRank(AXES, AXES, H), H), "must be a scalar"),
    (lambda m: low_rank(H, LowRank(0 * AXES, AXES, H)), "Number 1 is zero"),
]


@pytest.mark.parametrize(("call", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_likely_mistake_is_told_what_was_expected(call, message, model):
    with pytest.raises(sj.InputError, match=message):
        call(model)


def test_a_numpy_integer_is_a_count_and_false_is_a_temperature(model):
    expected = sj.generate(model, PROMPTS, max_tokens=2)
    assert sj.generate(model, PROMPTS, max_tokens=np.int64(2), temperature=False) == expected
