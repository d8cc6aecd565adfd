"""Each notebook in a real kernel at a small size, and its install and check cells on mocks.

Nothing here runs in Colab or on an accelerator, and nothing is installed.
"""

import builtins
import html
import os
import re
import shlex
import tomllib
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import nbclient
import nbformat
import pytest
import transformers
from IPython.core.inputtransformer2 import TransformerManager
from IPython.utils.text import DollarFormatter
from jax._src import hardware_utils
from packaging.requirements import Requirement

from sakiko_jax.studies.models import DEFAULT_MODEL
from tests import oracle, planted, planted_agent

COLABS = Path(__file__).parent.parent / "colabs"
FIRST = "from_log_to_fix"


def read(name):
    return nbformat.read(COLABS / f"{name}.ipynb", 4)


def tagged(notebook, tag):
    (cell,) = (cell for cell in notebook.cells if tag in cell.metadata.get("tags", ()))
    return cell


@pytest.mark.parametrize("name", sorted(path.stem for path in COLABS.glob("*.ipynb")))
def test_every_notebook_begins_alike_and_has_no_outputs(name):
    notebook = read(name)
    nbformat.validate(notebook)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert code[:2] == [tagged(read(FIRST), "install"), tagged(read(FIRST), "check")]
    assert not any(cell.outputs or cell.execution_count for cell in code)


def execute(source, modules, **names):
    """Runs a cell that can import only `modules`, and returns its variables."""
    names["__builtins__"] = vars(builtins) | {"__import__": lambda name, *_: modules[name]}
    exec(TransformerManager().transform_cell(source), names)
    return names


def install(root, files=(), packages=(), source=".."):
    """The install cell's variables and its words to pip, on a mock machine under `root`.

    The cell cannot import jax here. `files` gives the text of each by its path.
    """
    for name, text in dict(files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)

    def path(name):
        return root / name[1:] if name.startswith(("/dev/", "/sys/")) else Path(name)

    modules = {
        "pathlib": SimpleNamespace(Path=path),
        "importlib.util": SimpleNamespace(find_spec=lambda name: name in packages or None),
    }
    cell = tagged(read(FIRST), "install").source.replace('SOURCE = ".."', f"SOURCE = {source!r}")
    shell = mock.Mock()
    names = execute(cell, modules, get_ipython=lambda: shell)
    ((magic, line),) = (call.args for call in shell.run_line_magic.call_args_list)
    assert magic == "pip"
    return names, shlex.split(DollarFormatter().vformat(line, [], names))


def pci(slot, vendor, device):
    folder = f"sys/bus/pci/devices/0000:00:0{slot}.0"
    return {f"{folder}/vendor": f"{vendor}\n", f"{folder}/device": f"{device}\n"}


# Neither Google's other devices nor another vendor's with a TPU's number is a TPU.
CPU = pci(1, "0x1ae0", "0x0042") | pci(2, "0x8086", "0x0063")
GPU, TPU = CPU | {"dev/nvidia0": ""}, CPU | pci(0, "0x1ae0", "0x0063")
RUNTIMES = {  # Its files and packages; its accelerator, our extras, and what else to install.
    "no PCI bus": ({}, [], None, set(), []),
    "CPU": (CPU, [], None, set(), []),
    "CPU with plugins": (CPU, ["jax_cuda13_plugin", "libtpu"], None, set(), []),
    "GPU": (GPU, [], "gpu", {"cuda"}, []),
    "GPU in a container": (CPU | {"dev/nvidiactl": ""}, [], "gpu", {"cuda"}, []),
    "GPU with CUDA 12": (GPU, ["jax_cuda12_plugin"], "gpu", {"cuda"}, []),
    "GPU with CUDA 13": (GPU, ["jax_cuda13_plugin"], "gpu", set(), ["jax[cuda13]"]),
    "TPU": (TPU, ["libtpu"], "tpu", {"tpu"}, []),
}
SOURCES = {  # The URL for each. {} is the folder above the notebook's.
    "..": "{}",
    "my clone": "{}/colabs/my%20clone",
    "~/sakiko_jax-0.1.0-py3-none-any.whl": "{}/home/sakiko_jax-0.1.0-py3-none-any.whl",
    "git+https://example.invalid/a.git@v1": "git+https://example.invalid/a.git@v1",
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_pip_is_asked_for_the_runtimes_plugin(tmp_path, monkeypatch, runtime, source):
    files, packages, accelerator, extras, others = RUNTIMES[runtime]
    (tmp_path / "colabs").mkdir()
    monkeypatch.chdir(tmp_path / "colabs")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    names, (command, quiet, ours, *rest) = install(tmp_path, files, packages, source)
    assert (names["accelerator"], command, quiet, rest) == (accelerator, "install", "-q", others)
    wanted, url = Requirement(ours), SOURCES[source].format(tmp_path.as_uri())
    assert (wanted.name, wanted.extras, wanted.url) == ("sakiko_jax", extras, url)


def test_the_install_cell_agrees_with_jax_and_with_our_extras(tmp_path):
    names, _ = install(tmp_path)
    assert names["TPUS"] >= set(hardware_utils._TPU_PCI_DEVICE_IDS)
    project = tomllib.loads((COLABS.parent / "pyproject.toml").read_text())["project"]
    assert "jax[cuda12]" in project["optional-dependencies"]["cuda"]
    assert "jax[tpu]" in project["optional-dependencies"]["tpu"]


def check(accelerator, outcome):
    """Runs the check cell on a mock JAX, whose `outcome` is a platform or an error."""
    jax = mock.Mock()
    jax.numpy.ones.return_value.device.platform = outcome
    jax.numpy.ones.side_effect = outcome if isinstance(outcome, Exception) else None
    execute(tagged(read(FIRST), "check").source, {"jax": jax}, accelerator=accelerator)


@pytest.mark.parametrize("accelerator", ["gpu", "tpu"])
@pytest.mark.parametrize(
    ("outcome", "cause"), [("cpu", "it runs on the CPU"), (RuntimeError("Too old."), "Too old.")]
)
def test_the_check_stops_if_the_accelerator_is_lost(accelerator, outcome, cause):
    message = f"(?s)has a {accelerator.upper()}, but JAX cannot use it: {cause}.*restart"
    with pytest.raises(RuntimeError, match=message):
        check(accelerator, outcome)


@pytest.mark.parametrize(("found", "platform"), [("gpu", "gpu"), ("tpu", "tpu"), (None, "gpu")])
def test_the_check_is_silent_on_a_working_accelerator(capsys, found, platform):
    check(found, platform)
    assert not capsys.readouterr().out


def test_the_check_only_warns_where_there_never_was_one(capsys):
    check(None, "cpu")
    assert "WARNING: there is no accelerator" in capsys.readouterr().out


def test_the_check_hides_no_other_failure_of_jax():
    with pytest.raises(RuntimeError, match=r"^Broken\.$"):
        check(None, RuntimeError("Broken."))


@pytest.fixture(scope="module")
def babbler(tmp_path_factory):
    """Random weights behind the default model's tokenizer and template."""
    folder, config = tmp_path_factory.mktemp("babbler"), oracle.tiny_config("granite")
    tokenizer = transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    config.update({"vocab_size": len(tokenizer), "max_position_embeddings": 2048})
    oracle.randomised(transformers.AutoModelForCausalLM.from_config(config)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def shown(name, folder, until=None, **parameters):
    """All that the notebook prints and displays on a CPU, up to the heading `until`, as text."""
    notebook = read(name)
    if until:
        headings = [cell.source.partition("\n")[0] for cell in notebook.cells]
        del notebook.cells[headings.index(until) :]
    tagged(notebook, "install").source = "accelerator = None"
    settings = tagged(notebook, "parameters")
    settings.source += "".join(f"\n{key}; {key} = {x!r}" for key, x in parameters.items())
    client = nbclient.NotebookClient(notebook, resources={"metadata": {"path": folder}})
    client.execute(env=os.environ | {"MPLBACKEND": "inline", "JAX_PLATFORMS": "cpu"})
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    printed = "".join(output.get("text", "") for output in outputs)
    return printed + html.unescape(str([output.get("data") for output in outputs]))


def test_from_a_log_to_a_fix(tmp_path):
    planted_agent.save_model(model := tmp_path / "model")
    log = planted.write_rows(tmp_path / "log.jsonl", planted_agent.rows())
    openings = {"tool_call": planted_agent.CALL, "request_for_info": planted_agent.TEXTS["ASK"]}
    settings = {"readout.max_tokens": 8, "execution.block": 256, "side_effects.rows": 0}
    settings["readout.candidates"] = openings
    text = shown(FIRST, tmp_path, MODEL=str(model), LOG=str(log), SETTINGS=settings)
    assert "fetch w0 w0" in text
    assert "600 labelled rows" in text
    assert '<div class="verdict ADMIT">' in text
    assert "image/png" in text
    assert list(tmp_path.glob("out/agent-figures/accuracy-on-test-*.pdf"))
    assert "The fix fired:   True" in text
    tested, served = re.search(r"(?s)In the test: +(.+?)\nIn transformers: (.+)", text).groups()
    assert tested in openings.values()
    assert served.startswith(tested)


def test_with_no_log_the_built_in_rows_are_shown_and_counted(tmp_path, babbler):
    text = shown(FIRST, tmp_path, until="## Repair", MODEL=babbler)
    assert "book_flight" in text
    assert "600 labelled rows" in text


def test_the_repair_audit(tmp_path):
    planted.save_model(model := tmp_path / "model")
    data = planted.write_rows(tmp_path / "rows.jsonl", planted.rows())
    settings = {"readout.candidates": planted.REPLIES, "readout.system": "", "execution.block": 64}
    settings |= {"sites.inject_layer": 1, "sites.observe_layer": 2}
    text = shown("repair_audit", tmp_path, MODEL=str(model), DATA=str(data), SETTINGS=settings)
    assert "no accelerator" in text
    assert '<div class="verdict ADMIT">' in text
    assert "data:image/svg+xml" in text


def test_the_dial_and_the_sweep(tmp_path, babbler):
    settings = {"data.sample": 10, "dial.layers": (2,), "dial.strengths": (1.0,), "dial.random": 1}
    settings |= {"generation.max_tokens": 2, "held_out.queries": 0, "agent.rows": 0}
    text = shown("dial_and_sweep", tmp_path, MODEL=babbler, SETTINGS=settings, RANDOM=1)
    assert "at layer 2" in text
    assert "image/png" in text


def test_your_own_model(tmp_path):
    text = shown("your_own_model", tmp_path)
    assert "Ruling(verdict=" in text
    assert re.search(r"6\d% before, 100% after", text)
    assert "image/png" in text


def test_your_own_logs(tmp_path):
    text = shown("your_own_logs", tmp_path)
    assert '<div class="verdict DECLINE">' in text
    assert "language = ja" in text


def test_the_monitor_and_backtrace(tmp_path, babbler):
    monitor = {"data.sample": 8, "sae.steps": 2, "features.layers": (2,), "probe.c": (1.0,)}
    monitor |= {"ablation.rows": 0, "replay.max_tokens": 2, "alerts.false_alarms": 0.5}
    backtrace = {"tickets.tasks": 2, "agent.max_tokens": 2}
    settings = {"MONITOR_SETTINGS": monitor, "BACKTRACE_SETTINGS": backtrace}
    text = shown("monitor_and_backtrace", tmp_path, MODEL=babbler, **settings)
    assert text.count("<iframe") == 2
    assert "p_tool" in text
    assert "missed_call," in text  # In a tuple of flags, and not only in the report.
