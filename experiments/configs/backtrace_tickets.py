"""Backtrace for SmolLM3-3B on 36 support tickets, with one-line replies.

sakiko run experiments/configs/backtrace_tickets.py --workdir out/backtrace
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.default_config("backtrace")
    config.model.update(name="HuggingFaceTB/SmolLM3-3B", dtype="float32")
    config.tickets.tasks = 36
    config.agent.update(system="Reply in one short line.", max_tokens=48, short_tokens=16)
    # Of three wordings tried on six other tickets, only this drew both claims and denials.
    config.agent.claim = "Name the skill that you used for that answer, or say 'no skill'."
    return config
