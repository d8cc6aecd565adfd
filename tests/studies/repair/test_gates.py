"""Whether the gate of `sakiko repair` passes on dev."""

from types import SimpleNamespace

import numpy as np
import pytest

from sakiko_jax.studies import configs
from sakiko_jax.studies.repair import gates
from sakiko_jax.studies.repair.agent import edit


@pytest.mark.parametrize(
    ("is_open", "auc", "failed"),
    [
        ((True, True, True), 0.9, None),
        ((True, True, False), 0.0, "router"),
        ((True, False, False), None, None),
        ((False, True, True), None, "router"),
    ],
)
def test_only_rows_on_which_it_can_fire_count(is_open, auc, failed):
    """Five errors, one other row that outranks them, and nine that do not."""
    config, sizes = configs.resolve("agent_log"), [5, 1, 9]
    activations = np.repeat(np.stack([[1, 2, 0], np.where(is_open, 9, -9)], 1), sizes, axis=0)
    probes = {
        name: gates.Probe(w, np.zeros(()))
        for name, w in zip(("need", "miss"), np.eye(2), strict=True)
    }
    gold = np.repeat(["ask", "call", "call"], sizes)
    cues = SimpleNamespace(activations=activations.astype(float))
    dev = SimpleNamespace(gold=gold, errors=lambda action: gold == action, cues=cues)
    chosen = {"action": "ask"}
    edit.check_gate(
        chosen, gates.NeedAndMiss(probes, gates.Errors("ask"), config.router), dev, config
    )
    assert (chosen["auc"], chosen["failed"]) == (auc, failed)
