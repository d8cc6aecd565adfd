"""Peak memory as arms, rows and prompts grow. Each case runs in its own process, on Linux.

python experiments/random_model.py experiments/shapes/small out/small
python experiments/benchmark_scaling.py out/small
"""

import concurrent.futures
import json
import multiprocessing
import resource
import sys

import numpy as np

import sakiko_jax as sj

# Arms, rows and tokens. With no arms, it captures as the monitor does.
CASES = (
    (8, 40, 200),
    (1000, 40, 200),
    (8, 400, 200),
    (8, 1, 16_000),
    (0, 500, 200),
    (0, 5000, 200),
)


def peak(name: str, arms: int, rows: int, tokens: int) -> dict:
    model, rng = sj.load(name, "float32"), np.random.default_rng(0)
    prompts = rng.integers(model.spec.vocab, size=(rows, tokens)).tolist()
    if arms:
        edit = sj.Edit("add", "mlp_out", model.layers - 2, rng.normal(size=(arms, model.width)))
        sj.score(model, prompts, [[[1], [2, 3]]] * rows, edit)
    else:
        sj.capture(model, prompts, [("resid_post", i) for i in range(model.layers)], last=32)
    used = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"arms": arms, "rows": rows, "tokens": tokens, "peak_gb": used / 1e9}


if __name__ == "__main__":
    for case in CASES:
        with concurrent.futures.ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn")
        ) as fresh:
            print(json.dumps(fresh.submit(peak, sys.argv[1], *case).result()), flush=True)
