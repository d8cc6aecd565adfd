"""How likely a reply is to open a tool call.

An *opener* is the text with which a kind of reply begins, such as `<tool_call>`. Scoring it takes
one pass, where writing the reply would take many.
"""

from typing import Any

import numpy as np
from jaxtyping import Float

from sakiko_jax.chat.templates import CallText, Tokenize, call_opener
from sakiko_jax.ranges import TEXT, Key

KEYS = {"opener": Key("", TEXT), "direct": Key("", TEXT)}  # Of a config's `readout`.


def opener_texts(readout: Any, call_text: CallText, tokenize: Tokenize) -> list[str]:
    """The call's opener, and perhaps a direct reply's to set against it.

    Args:
      readout: A config section with `KEYS`. An empty `opener` stands for the model's own.
      call_text: Writes a call as the model does.
      tokenize: The model's.
    """
    opener = readout.opener or call_opener(call_text, tokenize)
    return [text for text in (opener, readout.direct) if text]


def propensity(
    scores: Float[np.ndarray, "... K"], openers: list[list[int]]
) -> Float[np.ndarray, "..."]:
    """The log-probability that a reply opens a tool call.

    With one opener it is `log p(call)`. With a direct reply's opener too, it is
    `log (p(call) / (p(call) + p(direct)))`.

    Args:
      scores: Each opener's mean log-probability for a token, `[..., K]`, with the call's first.
      openers: The token ids of the K openers, whose lengths turn the means into sums.

    Returns:
      In nats, `[...]`.
    """
    totals = scores.astype(float) * [len(ids) for ids in openers]
    normaliser = np.logaddexp.reduce(totals, axis=-1) if len(openers) > 1 else 0
    return totals[..., 0] - normaliser
