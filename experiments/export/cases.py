"""Exports each entrant of a finished run, with the test rows that check.py compares it on.

    python experiments/export/cases.py sgd out/sgd out/exports

Give the config and the overrides that the run had.
"""

import argparse
import json
import warnings
from pathlib import Path

import sakiko_jax as sj
from sakiko_jax.artifacts import fix_export
from sakiko_jax.chat.messages import as_function_tool
from sakiko_jax.cli import overrides
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import configs
from sakiko_jax.studies.repair.agent import chains
from sakiko_jax.studies.repair.agent.inputs import AgentInputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("config")
    parser.add_argument("workdir")
    parser.add_argument("output", type=Path)
    args, rest = parser.parse_known_args()
    rows = AgentInputs.read(configs.resolve(args.config, overrides.parse(rest)), None).splits[
        "test"
    ]
    folder = RunFolder(args.workdir)
    records = folder.records()
    for entrant in json.loads(folder.result_path.read_bytes())["contest"]["entrants"]:
        with warnings.catch_warnings(action="ignore"):
            fix_export.to_transformers(sj.load_fix(args.workdir, entrant), args.output / entrant)
        judged = records[records["arm"] == chains.arm_of(entrant).name].set_index("id")
        cases = [
            {
                "messages": row.decision.messages,
                "tools": [*map(as_function_tool, row.decision.tools)],
                "fired": (fired := bool(judged["fired"][row.decision.id])),
                "reply": judged["reply"][row.decision.id] if fired else None,
            }
            for row in rows
        ]
        (args.output / entrant / "cases.json").write_text(json.dumps(cases))


if __name__ == "__main__":
    main()
