"""Every setting has a range, which holds however the value arrives."""

import math
from pathlib import Path

import numpy as np
import pytest

import sakiko_jax as sj
from sakiko_jax import ranges, studies
from sakiko_jax.cli import main
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import configs
from sakiko_jax.studies.grid import Grid
from sakiko_jax.studies.repair.verdicts.terms import rules_of
from tests.studies.repair.verdicts.logs import CHANNEL, log_of

STORED = Path(__file__).parent / "stored"


def leaves(keys, prefix=""):
    for name, key in keys.items():
        yield from leaves(key, f"{prefix}{name}.") if type(key) is dict else [(prefix + name, key)]


def suspects(default):
    """Values of the default's own type, of which any range must refuse some."""
    if isinstance(default, tuple):
        return [(item,) for like in default[:1] or ("", 0) for item in suspects(like)]
    if isinstance(default, dict):
        return [{"name": text} for text in suspects("")]
    if isinstance(default, str):
        return ["\0", "\udcff"]
    return [math.nan, math.inf, -math.inf] if isinstance(default, float) else [-1]


def is_refused(study, name, value):
    config = {"study": study}
    *sections, last = name.split(".")
    (config.setdefault(*sections, {}) if sections else config)[last] = value
    try:
        configs.resolve(configs.ConfigDict(config))
    except sj.InputError as error:
        return name in str(error)
    return False


@pytest.mark.parametrize("study", studies.NAMES)
def test_every_key_has_a_range_that_refuses_something(study):
    for name, key in leaves(studies.find(study).keys):
        assert isinstance(key, ranges.Key), f"{name} needs a range"
        assert key.range.holds(key.default), name
        holds_floats = np.asarray(key.default).dtype.kind == "f" and key.default != ()
        refusals = [is_refused(study, name, value) for value in suspects(key.default)]
        assert all(refusals) if holds_floats else any(refusals), name


@pytest.mark.parametrize(
    "setting",
    [
        *(f"licence.max_p={p}" for p in ("5", "1", "0", "nan", "inf", "1e999", "9" * 400)),
        *("licence.worth=0.5", "licence.min_gain={[]}", "seed=-1", "study=sweep"),
        *("execution.mesh=2,2", "readout.parser=cals", "sites.inject_layer=-1"),
    ],
    ids=lambda setting: setting[:30],
)
def test_a_value_out_of_range_is_refused_before_the_model_is_sought(setting, tmp_path, capsys):
    flags = f"--config.{setting}", f"--config.model.name={tmp_path}/nowhere"
    assert main(["freeze", "quickstart", "--workdir", str(tmp_path / "run"), *flags]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert f" {setting.partition('=')[0]} " in line
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", vars(sj.stats.Rules()))
@pytest.mark.parametrize("value", [-1, math.nan, math.inf, "1", None])
def test_rules_have_the_same_ranges(name, value):
    with pytest.raises(sj.InputError, match=f"{name} must be"):
        sj.stats.Rules(**{name: value})


def test_rules_take_numpys_numbers_and_no_minimum_of_errors():
    rules = sj.stats.Rules(0, max_p=np.float32(0.25), draws=np.int64(200), seed=2**32 - 1)
    judged = sj.stats.judge(sj.stats.Counts(0, 0, 0, 0, 9, 0, 0, 0), rules=rules)
    assert "ADMIT" not in (judged.paper.verdict, judged.strict.verdict)


@pytest.mark.parametrize("value", ["-0.1", "2", "nan", "inf"])
@pytest.mark.parametrize(
    "flag", ["hit", "exit", "exposure", "harm", "channel-share", "correct-share", "power"]
)
def test_the_planners_flags_are_shares(flag, value, capsys):
    rates = "--hit=0.7", "--exit=0.6", "--exposure=0.3", "--harm=0.01"
    assert main(["plan", *rates, f"--{flag}={value}"]) == 2
    assert flag.replace("-", "_") in capsys.readouterr().err


@pytest.mark.parametrize(
    "setting", [{"seed": -1}, {"seed": 0.5}, {"min_support": math.inf}, {"pairs": "no"}]
)
def test_slices_has_its_configs_ranges(setting):
    with pytest.raises(sj.InputError, match=f"{next(iter(setting))} must be"):
        sj.slices(log_of(), "fired", **setting)


def test_a_plan_frozen_out_of_range_opens_but_judges_no_log(tmp_path):
    config = configs.planned(configs.resolve("own_log", {"channels.primary": CHANNEL}))
    config["licence"]["max_p"] = 5.0
    folder = RunFolder(tmp_path)
    with folder.writing():
        folder.freeze({"config": config}, {})
    assert sj.verify(tmp_path) == []
    assert rules_of(folder.plan()["config"]).max_p == 5
    with pytest.raises(sj.InputError, match=r"licence\.max_p must be above 0 and below 1, not 5"):
        sj.adjudicate(log_of(), plan=tmp_path)


def test_every_stored_plan_is_in_range():
    plans = sorted(STORED.rglob("plan.json"))
    assert len(plans) > 10
    for path in plans:
        config = RunFolder(path.parent).plan()["config"]
        assert configs.resolve(configs.ConfigDict(config)).study == config["study"]


def test_a_sweep_needs_a_direction_and_has_its_configs_ranges(tmp_path):
    with pytest.raises(sj.InputError, match=r"--config\.direction\.path=FILE"):
        sj.freeze("own_sweep", tmp_path)
    direction = sj.Direction({0: np.ones(2)}, "resid_post")
    with pytest.raises(sj.InputError, match="strengths must be"):
        Grid.of(direction, 1, [], ["add"], [math.nan], random=0, seed=0)
