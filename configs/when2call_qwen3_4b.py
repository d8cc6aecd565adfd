"""The paper's sealed setting for Qwen/Qwen3-4B, on all 3,652 When2Call rows.

    sakiko run when2call_qwen3_4b --workdir out/qwen3_4b

It needs an accelerator, and has not been run. The paper's verdict is DECLINE. The split has the
paper's shares but not its rows, so the counts will differ.
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.default_config("repair")
    config.model.name = "Qwen/Qwen3-4B"
    config.model.dtype = "bfloat16"
    config.data.source = "when2call"
    config.channels.primary = "cannot_answer:tool_call"
    return config
