"""Janus beside SliceLine, on one run's per-example LongBench v2 results.

    pip install sliceline
    python experiments/compare_sliceline.py Llama-3.1-8B-Instruct.jsonl

Both see the same columns. SliceLine has no holdout of its own, so it is fitted on a random half
and its best slices are then counted on the other half.
"""

import json
import sys

import numpy as np
import pandas as pd
from sliceline.slicefinder import Slicefinder

import sakiko_jax as sj

COLUMNS = ["domain", "sub_domain", "difficulty", "length", "answer"]


def main() -> None:
    table = pd.read_json(sys.argv[1], lines=True)
    janus = sj.slices(table[[*COLUMNS, "judge"]], correct="judge")
    counts = {name: len(janus[name]) for name in ("survivors", "confirmed")}
    print(
        json.dumps({k: janus[k] for k in ("error_rate", "descriptors", "fixed_threshold")} | counts)
    )

    features, errors = table[COLUMNS].to_numpy(object), (~table["judge"]).to_numpy(float)
    fitted = np.random.default_rng(0).permutation(len(table)) < len(table) / 2
    finder = Slicefinder(alpha=0.95, k=5, max_l=2, min_sup=8, verbose=False)
    finder.fit(features[fitted], errors[fitted])
    for values, inside in zip(finder.top_slices_, finder.transform(features).T > 0, strict=True):
        found = {"slice": {c: v for c, v in zip(COLUMNS, values, strict=True) if v is not None}}
        for name, half in (("fitted", fitted), ("held_out", ~fitted)):
            found[name] = {
                "rows": int((inside & half).sum()),
                "error_rate": errors[inside & half].mean(),
                "lift": errors[inside & half].mean() - errors[~inside & half].mean(),
            }
        print(json.dumps(found))


if __name__ == "__main__":
    main()
