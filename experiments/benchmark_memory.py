"""Peak memory to load a model in bfloat16 and score two replies, against its weights' size.

Run it as `python experiments/benchmark_memory.py HuggingFaceTB/SmolLM3-3B`, on Linux.
"""

import json
import resource
import sys

import jax

import sakiko_jax as sj


def main() -> None:
    model = sj.load(sys.argv[1], "bfloat16")
    prompt = sj.encode(model, [{"role": "user", "content": "In one word: the capital of France?"}])
    replies = {w: model.tokenizer.encode(w, add_special_tokens=False) for w in ("Paris", "Rome")}
    (scores,) = sj.score(model, [prompt], [list(replies.values())]).tolist()
    weights = sum(leaf.nbytes for leaf in jax.tree.leaves(model))
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    sizes = {"weights_gb": weights / 1e9, "peak_gb": peak / 1e9, "ratio": peak / weights}
    print(json.dumps(sizes | dict(zip(replies, scores, strict=True))))


if __name__ == "__main__":
    main()
