"""Writes the dialogues that `sakiko run sgd` does not sample, as a plain log.

    python experiments/unused_dialogues.py unused.jsonl [FOLDER]

FOLDER holds Schema-Guided Dialogue's files; without it they are downloaded. What is written keeps
that data set's licence, CC BY-SA 4.0.
"""

import json
import sys
from pathlib import Path

import sakiko_jax as sj
from sakiko_jax.data import benchmarks, splits

if __name__ == "__main__":
    config, rows = sj.load_config("sgd"), benchmarks.load("sgd", "".join(sys.argv[2:]))
    used = {row.id for row in splits.sample_groups(rows, config.data.sample, config.seed)}
    fields = "id", "group", "messages", "tools", "gold", "gold_reply"
    unused = [{name: getattr(row, name) for name in fields} for row in rows if row.id not in used]
    Path(sys.argv[1]).write_text("".join(json.dumps(row) + "\n" for row in unused))
    print(f"{len(unused):,} rows of {len({row['group'] for row in unused}):,} dialogues")
