"""Times capture on three trajectories: all turns in one tree, against one pass for each turn.

    python experiments/benchmark_capture.py gpt-4o-airline.json airline_tools.json --layer 2

Both run every layer up to the one read, so a low one makes the benchmark short.
"""

import argparse
import json
import time

import numpy as np

import sakiko_jax as sj
from sakiko_jax.data.decisions import read_tools
from sakiko_jax.data.trajectories import read_trajectories


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trajectories")
    parser.add_argument("tools")
    parser.add_argument("--layer", type=int, required=True)
    args = parser.parse_args()
    model, point = sj.load("ibm-granite/granite-4.0-350m", "bfloat16"), ("resid_post", args.layer)
    chosen = read_trajectories(args.trajectories, read_tools(args.tools))[:3]
    prompts = [sj.encode(model, turn.context, turn.tools) for one in chosen for turn in one.turns]

    def timed(groups: list[list[list[int]]]) -> tuple[np.ndarray, float]:
        start = time.perf_counter()
        found = [sj.capture(model, group, [point], last=32)[point] for group in groups]
        return np.concatenate(found), time.perf_counter() - start

    timed([prompts, prompts[:1], [max(prompts, key=len)]])  # Compiles.
    (together, shared), (apart, alone) = timed([prompts]), timed([[p] for p in prompts])
    gap = np.linalg.norm(together - apart, axis=1) / np.linalg.norm(apart, axis=1)
    figures = {"turns": len(prompts), "tokens": sum(map(len, prompts)), "seconds": shared}
    print(json.dumps(figures | {"seconds_one_by_one": alone, "relative_gap": float(gap.max())}))


if __name__ == "__main__":
    main()
