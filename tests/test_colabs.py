"""Each notebook in a real kernel, at a small size and less its install cell."""

import html
import os
from pathlib import Path

import nbclient
import nbformat
import pytest
import transformers

from sakiko_jax.studies.models import DEFAULT_MODEL
from tests import oracle, planted

COLABS = Path(__file__).parent.parent / "colabs"


@pytest.fixture(scope="module")
def babbler(tmp_path_factory):
    """Random weights behind the default model's tokenizer and template."""
    folder, config = tmp_path_factory.mktemp("babbler"), oracle.tiny_config("granite")
    tokenizer = transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    config.update({"vocab_size": len(tokenizer), "max_position_embeddings": 2048})
    oracle.randomised(transformers.AutoModelForCausalLM.from_config(config)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def shown(name, folder, **parameters):
    """All that the notebook prints and displays, as text."""
    notebook = nbformat.read(COLABS / f"{name}.ipynb", 4)
    _, install, settings, *_ = notebook.cells
    assert (install.metadata.tags, settings.metadata.tags) == (["install"], ["parameters"])
    install.source = ""
    settings.source += "".join(f"\n{key}; {key} = {x!r}" for key, x in parameters.items())
    client = nbclient.NotebookClient(notebook, resources={"metadata": {"path": folder}})
    client.execute(env=os.environ | {"MPLBACKEND": "inline"})
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    return html.unescape(str(outputs))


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
    assert "At layer 2" in text
    assert "image/png" in text


def test_your_own_model(tmp_path):
    text = shown("your_own_model", tmp_path)
    assert "Ruling(verdict=" in text
    assert "image/png" in text


def test_your_own_logs(tmp_path):
    text = shown("your_own_logs", tmp_path)
    assert '<div class="verdict DECLINE">' in text
    assert "language = ja" in text


def test_the_monitor_and_backtrace(tmp_path, babbler):
    monitor = {"data.sample": 8, "sae.steps": 2, "features.layers": (2,), "probe.c": (1.0,)}
    monitor |= {"ablation.rows": 0, "replay.trajectories": 0}
    backtrace = {"logic.tasks": 1, "agent.max_tokens": 2}
    settings = {"MONITOR_SETTINGS": monitor, "BACKTRACE_SETTINGS": backtrace}
    text = shown("monitor_and_backtrace", tmp_path, MODEL=babbler, **settings)
    assert text.count("<iframe") == 2
    assert "p_tool" in text
