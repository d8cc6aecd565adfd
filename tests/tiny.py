"""Writes two tiny models with planted faults, their rows, and a config for each repair preset.

python -m tests.tiny out/tiny
sakiko run out/tiny/paper.py --workdir out/tiny/audit
sakiko run out/tiny/agent.py --workdir out/tiny/fix
"""

import sys
from pathlib import Path

from tests import planted, planted_agent


def write(folder):
    folder.mkdir(parents=True)
    for name, fixture in (("paper", planted), ("agent", planted_agent)):
        fixture.save_model(model := folder / f"{name}_model")
        rows = planted.write_rows(folder / f"{name}.jsonl", fixture.rows())
        values = fixture.config_for(model, rows).to_dict()
        (folder / f"{name}.py").write_text(f"def get_config():\n    return {values!r}\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]).resolve())
