"""`sakiko fit`, and the rehearsal behind it. Virtual devices stand in for a pod's chips."""

import gc
import json

import jax
import numpy as np
import pytest

import sakiko_jax as sj
from sakiko_jax import cli
from sakiko_jax.engine import batching, pod_fit, programs, rehearsal, workload
from sakiko_jax.models import mesh
from sakiko_jax.models.model import Model

PASSES = ["scoring", "reply scoring", "capture", "gradients", "training", "decoding"]
JOB = workload.Workload(3, 40, 4, layer=1, batching=sj.Batching(16, 128, 1))
FLAGS = ["--arms", "3", "--prompt-tokens", "40", "--reply-tokens", "4", "--batching", "16,128,1"]
MEMORY = 2**30


class Metered(programs.Runtime):
    """Runs each program, and notes what JAX holds on the device at that time."""

    def __init__(self):
        gc.collect()
        self.peak, self.before = 0, self.held()

    def held(self):
        return sum(x.nbytes for x in jax.live_arrays() if isinstance(x.sharding, jax.NamedSharding))

    def memory(self):
        return MEMORY

    def run(self, program, layout, arguments):
        used = program.jitted.lower(layout, *arguments).compile().memory_analysis()
        needed = used.temp_size_in_bytes + used.output_size_in_bytes - used.alias_size_in_bytes
        self.peak = max(self.peak, self.held() - self.before + needed)
        return super().run(program, layout, arguments)


@pytest.fixture
def as_accelerator(monkeypatch):
    monkeypatch.setattr(batching, "is_cpu", lambda _: False)


@pytest.fixture
def fit(tiny, monkeypatch, capsys, as_accelerator):
    def run(*flags, memory=MEMORY):
        monkeypatch.setattr(pod_fit, "pod_devices", lambda _: (jax.devices()[:4], memory))
        code = cli.main(["fit", tiny("llama")[0].folder, "v5e:2x2", "--mesh", "1,2,2", *flags])
        return code, *(" ".join(text.split()) for text in capsys.readouterr())

    return run


@pytest.mark.parametrize("name", PASSES)
def test_a_rehearsal_finds_the_peak_of_the_real_pass(tiny, name, monkeypatch, as_accelerator):
    monkeypatch.setattr(Model, "end_tokens", [])
    model = tiny("llama")[0]
    run = workload.passes(JOB, model.spec, 1, 128, 1)[name].run
    usage = rehearsal.Rehearsal(model.spec, model.dtype, model.mesh, MEMORY).measure(run)
    with programs.running_on(metered := Metered()):
        run(model)
    above_weights = usage.peak_bytes - mesh.weight_bytes(model.spec, model.dtype)
    assert above_weights == pytest.approx(metered.peak, rel=0.01)


def test_a_rehearsal_sizes_its_batches_for_the_chip_and_not_for_this_host(tiny, as_accelerator):
    model = tiny("llama")[0]
    edit = sj.Edit("add", "mlp_out", 1, np.ones((64, model.width)))

    def peak(memory):
        stage = rehearsal.Rehearsal(model.spec, model.dtype, model.mesh, memory)
        return stage.measure(lambda m: sj.score(m, [[3, 4]], [[[5]]], edit)).peak_bytes

    assert peak(2**25) < 2**25 < peak(2**34)


def test_idle_chips_take_arms_in_a_rehearsal_too(tiny):
    model = sj.load(tiny("llama")[0].folder, mesh=(1, 4, 1))
    edit = sj.Edit("add", "mlp_out", 1, np.ones((4, model.width)))
    stage = rehearsal.Rehearsal(model.spec, model.dtype, model.mesh, MEMORY)
    usage = stage.measure(lambda m: sj.score(m, [[3, 4]], [[[5]]], edit))
    outputs = jax.tree.leaves([compiled.outputs for compiled in usage.programs])
    assert {x.sharding.mesh.devices.shape for x in outputs} == {(4, 1, 1)}


def test_the_engine_computes_again_after_a_rehearsal_fails(tiny):
    model = tiny("llama")[0]
    stage = rehearsal.Rehearsal(model.spec, model.dtype, model.mesh, MEMORY)
    with pytest.raises(sj.InputError, match="no prompts"):
        stage.measure(lambda m: sj.score(m, [], []))
    assert sj.score(model, [[3, 4]], [[[5]]]).item() < 0


def test_the_passes_that_do_not_fit_are_named_with_what_to_lower(fit, monkeypatch):
    monkeypatch.setattr(batching.Sizes, "slots", lambda *_: 64)  # They would shrink to fit.
    code, printed, _ = fit(*FLAGS, "--json")
    roomy = json.loads(printed)
    peaks = {name: each["peak_bytes"] for name, each in roomy["passes"].items()}
    assert (code, list(peaks), roomy["all_fit"]) == (0, PASSES, True)
    assert min(peaks.values()) > roomy["weight_bytes"]
    assert roomy["peak_bytes"] == peaks["scoring"]
    assert list(roomy["programs"]) == ["layer 0", "head"]

    # With every size given, the engine makes the same choices for less memory.
    code, printed, _ = fit(*FLAGS, memory=peaks["decoding"] - 1)
    headline = printed.partition(". ")[0]
    assert code == 0
    assert "does not fit" in headline and "decoding" in headline and "capture" not in headline
    assert "Decoding: Lower the tokens in a tree" in printed


def test_a_program_that_the_compiler_refuses_fails_only_its_pass(fit, monkeypatch):
    real = jax.stages.Lowered.compile

    def compile_or_refuse(lowered):
        if "owners" in lowered.args_info[0][-1]:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Ran out of memory in hbm.")
        return real(lowered)

    monkeypatch.setattr(jax.stages.Lowered, "compile", compile_or_refuse)
    code, printed, _ = fit(*FLAGS)
    assert code == 0
    assert "a chip: gradients. " in printed
    assert "gradients tree_backward.backward refused no" in printed


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--batching 1,2", "three whole numbers"),
        ("--batching 0,-1,0", "three whole numbers"),
        ("--arms 0", "arms must be at least 1"),
        ("--reply-tokens 0", "reply tokens must be at least 1"),
        ("--prompt-tokens 1000000", "Lower the prompt tokens"),
        ("--layer 99", "out of range"),
    ],
)
def test_a_bad_size_is_named(fit, flags, message):
    code, _, error = fit(*flags.split())
    assert code == 2 and message in error
