"""Prints the PopQA and GSM8K queries that configs/dial_popqa_gsm8k.py leaves out, as JSON Lines.

Run it as `python experiments/unused_queries.py popqa_longtail.jsonl test.jsonl > unused.jsonl`.
"""

import json
import sys
from pathlib import Path

import sakiko_jax as sj
from sakiko_jax.data.queries import read_queries
from sakiko_jax.data.splits import sample


def main() -> None:
    config = sj.load_config(str(Path(__file__).parent / "configs" / "dial_popqa_gsm8k.py"))
    for source, path in zip(("popqa", "gsm8k"), sys.argv[1:], strict=True):
        queries = read_queries(source, path)
        # By text, since PopQA asks some questions twice.
        used = {query.text for query in sample(queries, config.data.sample, config.seed)}
        for query in queries:
            if query.text not in used:
                print(json.dumps({"id": query.id, "kind": query.kind, "query": query.text}))


if __name__ == "__main__":
    main()
