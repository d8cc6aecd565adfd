"""A fix from `sakiko repair`, with all that is needed to apply it."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from sakiko_jax.engine.request import Point
from sakiko_jax.probes import Probe

ENTRANTS = PROMPT, BIAS, FORCE, EDIT = "prompt", "bias", "force", "edit"
"""The kinds of fix, the simplest first."""


class Audited(NamedTuple):
    """The model that a fix was tested on.

    Attributes:
      name: Its hub name; empty for a local folder.
      revision: The hub's commit, or a hash of the files.
      dtype: Of its weights.
      layers: How many blocks it has.
      width: Of its residual stream.
      vocab: The size of its vocabulary.
      template: The SHA-256 of its chat template; empty if unknown.
      rendering: The choices that were made in applying that template.
      signature_tokens: A short, fixed prompt.
      signature: The last block's output at that prompt's last token, `[D]`. It tells this model
        from a fine-tune of the same shape, in any framework. None if unknown.
    """

    name: str
    revision: str
    dtype: str
    layers: int
    width: int
    vocab: int
    template: str
    rendering: dict[str, str]
    signature_tokens: list[int]
    signature: Float[np.ndarray, " D"] | None


class Remedy(NamedTuple):
    """Makes the model take one action, on the rows where its gate fires.

    Attributes:
      action: Its name.
      need: Gives the chance that a row needs the action. It must reach `Fix.threshold`.
      miss: Gives the chance that the model takes another. It must reach `Fix.min_miss`.
      vector: For an edit, what is added at a dose of 1, `[D]`.
      opening: For forcing, the tokens with which the reply is made to begin. With none,
        `Fix.opener` is banned as the first token instead.
    """

    action: str
    need: Probe
    miss: Probe
    vector: Float[np.ndarray, " D"] | None = None
    opening: tuple[int, ...] = ()


@dataclasses.dataclass(frozen=True, eq=False)
class Fix:
    """One entrant of a repair run, at the setting that its verdict is about.

    | `entrant` | What it does |
    |---|---|
    | `prompt` | Ends the system prompt with `line` |
    | `bias` | Adds `bias` to the logit of `opener`, when a reply's first token is chosen |
    | `force` | Where a gate fires, forces that remedy's opening, or bans `opener` |
    | `edit` | Where a gate fires, adds `dose` times that remedy's vector |

    If several gates fire, the one whose `need` is highest takes the row.

    Attributes:
      entrant: One of `ENTRANTS`.
      verdict: Of the sealed test. Only "ADMIT" is a certified repair.
      plan: The hash of the run's plan.
      model: That it belongs to.
      parser: The run's `readout.parser`, which read the replies' actions.
      system: The system prompt that the run gave to requests that had none; perhaps empty.
      test_rows: How many rows it was tested on.
      test_fired: How many of those a gate fired on. With no gates, all.
      observe: The site and layer at which the gates read the last prompt token.
      inject: Those at which a vector is added, from that token on.
      remedies: For `force` and `edit`.
      threshold: See `Remedy`.
      min_miss: See `Remedy`.
      dose: For `edit`.
      opener: The token with which a tool call begins.
      bias: For `bias`.
      line: For `prompt`.
      line_tokens: The ids of `line`, by which a prompt that lacks it is noticed.
    """

    entrant: str
    verdict: str
    plan: str
    model: Audited
    parser: str
    system: str
    test_rows: int
    test_fired: int
    observe: Point
    inject: Point
    remedies: tuple[Remedy, ...] = ()
    threshold: float = 0.0
    min_miss: float = 0.0
    dose: float = 0.0
    opener: int = -1
    bias: float = 0.0
    line: str = ""
    line_tokens: tuple[int, ...] = ()
