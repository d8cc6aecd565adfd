"""The paper's sealed setting for google/gemma-2-9b-it, on all 3,652 When2Call rows.

    sakiko run when2call_gemma2_9b --workdir out/gemma2_9b

It needs an accelerator, and has not been run. The paper's verdict is DECLINE. The split has the
paper's shares but not its rows, so the counts will differ.
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.default_config("repair")
    config.model.name = "google/gemma-2-9b-it"
    config.model.dtype = "bfloat16"
    config.data.source = "when2call"
    config.channels.primary = "cannot_answer:tool_call"
    return config
