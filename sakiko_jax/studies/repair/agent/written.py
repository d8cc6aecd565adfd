"""All that has been read from one piece's prompts and written for them, by any plan."""

import dataclasses

import numpy as np
from jaxtyping import Float

from sakiko_jax.runs.checkpoints import Arrays

UNSTEERED = ""  # Stands where the name of a steering would.


@dataclasses.dataclass
class Written:
    """One entry of the user's cache, which each plan extends with the replies that it lacks.

    It is one entry so that a piece's work is kept whole or not at all. A run that was killed with
    half of it kept would write the rest in other batches, which round differently.

    Attributes:
      activations: Of each prompt's last token, `[rows, D]`. None until the prompts are read.
      margins: By the id of an opener, its lead on each row, `[rows]`.
      replies: By a row's index and a steering's name, the reply's tokens and their logits.
    """

    activations: Float[np.ndarray, "rows D"] | None = None
    margins: dict[int, Float[np.ndarray, " rows"]] = dataclasses.field(default_factory=dict)
    replies: dict[tuple[int, str], tuple[list[int], list[float]]] = dataclasses.field(
        default_factory=dict
    )

    @classmethod
    def of(cls, arrays: Arrays | None) -> "Written":
        """The inverse of `arrays`. With None, nothing has been written."""
        if arrays is None:
            return cls()
        keys = zip(arrays["rows"].tolist(), arrays["steerings"].tolist(), strict=True)
        ends = np.cumsum(arrays["lengths"])[:-1]
        tokens, logits = (
            [part.tolist() for part in np.split(arrays[name], ends)]
            for name in ("tokens", "logits")
        )
        margins = dict(zip(arrays["openers"].tolist(), arrays["margins"], strict=True))
        replies = dict(zip(keys, zip(tokens, logits, strict=True), strict=True))
        return cls(arrays["activations"], margins, replies)

    def arrays(self) -> Arrays:
        """For the cache, once the prompts have been read. The replies are laid end to end."""
        rows, steerings = zip(*self.replies, strict=True)
        tokens, logits = zip(*self.replies.values(), strict=True)
        return {
            "activations": np.asarray(self.activations),
            "openers": np.array([*self.margins], np.int32),
            "margins": np.array([*self.margins.values()], np.float32),
            "rows": np.array(rows, np.int32),
            "steerings": np.array(steerings),
            "lengths": np.array([*map(len, tokens)], np.int32),
            "tokens": np.concatenate(tokens).astype(np.int32),
            "logits": np.concatenate(logits).astype(np.float32),
        }
