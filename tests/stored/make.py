"""Writes small finished runs: `python -m tests.stored.make tests/stored/format-N [NAME ...]`.

The names are those of `runs`, by default all. When a format changes, add a folder with the runs
that it affects. Never write an old one again: it stands for users' files.
"""

import os
import sys
import tempfile
from pathlib import Path

import sakiko_jax as sj
from sakiko_jax.runs.folder import RunFolder
from tests import planted, planted_agent
from tests.studies.backtrace import test_backtrace
from tests.studies.monitor import test_monitor
from tests.studies.propensity import test_propensity


def runs(scratch):
    """By the name of its folder, each run's config and the model to pass with it."""
    planted.save_model(model := scratch / "model")
    data = planted.write_rows(scratch / "rows.jsonl", planted.rows())
    repair, sweep = planted.config_for(model, data), planted.sweep_config(model, data, scratch)
    repair.arms.random, sweep.data.sample = 19, 40
    planted_agent.save_model(scratch / "agent")
    log = planted.write_rows(scratch / "log.jsonl", planted_agent.rows())
    edit_alone = planted_agent.without_contest(planted_agent.config_for(scratch / "agent", log))
    edit_alone.readout.candidates = {}
    dial = sj.load_config("propensity_demo")
    dial.dial.layers, dial.generation.max_tokens, dial.data.sample = (1,), 200, 32
    backtrace = sj.default_config("backtrace")
    backtrace.logic.tasks = 4
    slices = sj.load_config("own_table")
    table = [
        {"topic": row["topic"], "wrong": row["topic"] in ("hard", "murky")}
        for row in planted.rows()[::3]
    ]
    slices.data.path = str(planted.write_rows(scratch / "table.jsonl", table))
    slices.columns.error = "wrong"
    return {
        "repair": (repair, None),
        "agent": (edit_alone, None),
        "contest": (planted_agent.config_for(scratch / "agent", log), None),
        "sweep": (sweep, None),
        "propensity": (dial, test_propensity.Scripted()),
        "monitor": (test_monitor.config_for(model, scratch, test_monitor.logs(20, 0)), None),
        "backtrace": (backtrace, test_backtrace.scripted(True, bool)),
        "slices": (slices, None),
    }


def tidy(folder):
    RunFolder(folder).discard_outputs("report.html")  # It is large, and `report` makes it again.
    (folder / ".lock").unlink()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SAKIKO_HOME"] = scratch
        known = runs(Path(scratch))
        for name in sys.argv[2:] or known:
            config, model = known[name]
            sj.run(config, folder := Path(sys.argv[1], name), model)
            tidy(folder)
