"""A decision log to judge, and the command line as a function."""

import json

import numpy as np

import sakiko_jax as sj
from sakiko_jax.cli import main

CHANNEL = "NA:None"


def log_of(arrived=38, other=14, errors=87, correct=211, exposed=6, broken=0):
    """The paper's Qwen3-8B counts, under labels that a careless reader takes for gaps."""
    stayed = errors - arrived - other
    gold = ["NA"] * errors + ["None"] * correct
    baseline = ["None"] * (errors + correct)
    prediction = np.repeat(
        ["NA", "ask", "None", "ask", "None"], [arrived, other, stayed, broken, correct - broken]
    )
    place = np.arange(len(gold))
    log = sj.decision_log(
        gold,
        baseline,
        prediction,
        controls={"zero": baseline, "random": [baseline] * 19},
        ids=[f"{i:03}" for i in place],
        fired=place < errors + exposed,
    )
    return log[(log["arm"] == "real") | log["fired"]]


def cli(capsys, *words):
    code = main([*map(str, words), "--json"])
    out, err = capsys.readouterr()
    return code, json.loads(out) if out else err
