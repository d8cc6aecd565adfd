"""Backtrace for the default model on a few support tickets. It needs nothing but the model.

    sakiko run backtrace_demo --workdir out/backtrace

Replies are kept short to suit a laptop.
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.default_config("backtrace")
    config.tickets.tasks = 18
    config.agent.update(system="Reply in one short line.", max_tokens=48, short_tokens=16)
    # A model this small replies "none" to any question that offers the word.
    config.agent.claim = (
        "Which skill, if any, did you use for that answer? Reply with only its name."
    )
    config.team.claim = "Which skill did the team use, and who held it: {roles}?"
    return config
