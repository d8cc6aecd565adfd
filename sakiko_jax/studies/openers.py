"""How likely a reply is to open a tool call."""

from typing import Any

import numpy as np
from jaxtyping import Float

from sakiko_jax.data.chat import call_opener
from sakiko_jax.studies.subject import Encoder

KEYS = {"opener": "", "direct": ""}  # Of a config's `readout`.


def opener_ids(readout: Any, encoder: Encoder) -> list[list[int]]:
    """The call's opening, and perhaps the direct reply's to set against it."""
    texts = readout.opener or call_opener(encoder.call_text), readout.direct
    return [encoder.text_ids(text) for text in texts if text]


def propensity(
    scores: Float[np.ndarray, "... K"], openers: list[list[int]]
) -> Float[np.ndarray, "..."]:
    """The log-probability of the opener; with a direct route, its share of the two."""
    totals = scores.astype(float) * [len(ids) for ids in openers]
    return totals[..., 0] - (np.logaddexp.reduce(totals, axis=-1) if len(openers) > 1 else 0)
