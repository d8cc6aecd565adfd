"""Prints BFCL's live questions as a plain log, in which each ends with its gold action.

    python experiments/bfcl_as_log.py [FOLDER] > bfcl_live.jsonl

FOLDER holds BFCL's files; without it they are downloaded. Only requests with one tool are kept, so
that a call's name is known, and only where its schema is short, to suit a CPU. What is written
keeps BFCL's licence.
"""

import json
import sys

from sakiko_jax.data import benchmarks

MOST_LETTERS = 1200


def main() -> None:
    for row in benchmarks.load("bfcl", *sys.argv[1:]):
        if len(row.tools) == 1 and len(json.dumps(row.tools)) <= MOST_LETTERS:
            calls = [{"name": row.tool_names[0]}] if row.gold == "tool_call" else []
            reply = {"role": "assistant", "content": "...", "tool_calls": calls}
            history = [x | {"weight": 0} if x["role"] == "assistant" else x for x in row.messages]
            record = {"id": row.id, "group": row.unit, "tools": row.tools}
            print(json.dumps(record | {"messages": [*history, reply]}))


if __name__ == "__main__":
    main()
