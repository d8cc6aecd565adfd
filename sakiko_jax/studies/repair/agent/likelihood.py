"""How likely the gold reply is under each fix, and each fix's reply under the unedited model."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from jaxtyping import Float

from sakiko_jax.artifacts.fix import EDIT, PROMPT
from sakiko_jax.data.splits import shuffle_key
from sakiko_jax.interventions import Edit
from sakiko_jax.studies.checkpointing import Checkpointed, Encoded
from sakiko_jax.studies.repair.agent.answers import Answers
from sakiko_jax.studies.repair.agent.entrants import Gated, Tried
from sakiko_jax.studies.repair.agent.inputs import AgentInputs
from sakiko_jax.studies.repair.agent.quality import UNEDITED

_MOST_TOKENS = 32  # Of a reply, that are scored.


def table(
    test: Answers, shipped: Mapping[str, Tried], inputs: AgentInputs, checkpointed: Checkpointed
) -> pd.DataFrame | None:
    """Scores replies on `contest.scored_rows` of the test errors, in nats for each token.

    The column "gold" is the gold reply's log-probability after its first token, so the choice of
    action is left out. A bias and forcing do nothing there, and equal the unedited model. It is
    NaN for the user's own entrants. The column "own" is that of the entrant's reply under the
    unedited model, which falls if the reply is garbled or strained.

    Args:
      test: The test rows and their baseline.
      shipped: Each entrant at its shipped setting, by name.
      inputs: The run's.
      checkpointed: The model, and where its work is kept.

    Returns:
      A line for each entrant and scored row. None if no error has a gold reply.
    """
    if not (golds := _gold_replies(test, inputs)):
        return None
    replies = {UNEDITED: test.baseline} | {name: t.outcome.replies for name, t in shipped.items()}
    rows = [
        Encoded(
            test.rows[i].encoded.prompt,
            [gold, gold[:1], *(list(of[i].tokens[:_MOST_TOKENS]) for of in replies.values())],
        )
        for i, gold in golds.items()
    ]
    arms, arm_of_row = _arms(shipped.get(EDIT), [*golds], inputs)
    (scores,) = checkpointed.edited("Scoring replies", rows, [arms])
    gold_scores = dict.fromkeys(replies, scores[0])
    gold_scores[EDIT] = scores[arm_of_row, np.arange(len(rows))]
    gold_scores |= {name: np.full_like(scores[0], np.nan) for name in inputs.entrants}
    if PROMPT in shipped:
        lengthened = inputs.with_line([test.rows[i] for i in golds], shipped[PROMPT].setting.value)
        pairs = zip(lengthened, rows, strict=True)
        with_line = [Encoded(long.encoded.prompt, row.candidates[:2]) for long, row in pairs]
        gold_scores[PROMPT], _ = checkpointed.baseline("Scoring with the line", with_line, [])
    ids = [test.rows[i].decision.id for i in golds]
    lengths = np.array([len(gold) for gold in golds.values()])
    columns = [
        {"gold": _after_first_token(gold_scores[name], lengths), "own": scores[0, :, 2 + k]}
        for k, name in enumerate(replies)
    ]
    named = zip(replies, columns, strict=True)
    return pd.concat(pd.DataFrame({"entrant": name, "id": ids} | c) for name, c in named)


def _gold_replies(test: Answers, inputs: AgentInputs) -> dict[int, list[int]]:
    """By the index of each drawn row. No entrant's replies have a say in the draw."""
    config, model = inputs.config, inputs.model
    golds: dict[int, list[int]] = {}
    errors = np.flatnonzero(test.gold != test.before).tolist()
    for i in sorted(errors, key=lambda i: shuffle_key(config.seed, test.rows[i].decision.id)):
        if len(golds) < config.contest.scored_rows and (reply := test.rows[i].decision.gold_reply):
            ids = model.tokenize(inputs.reader.message_text(reply)) + model.end_of_turn
            if len(ids := ids[: min(_MOST_TOKENS, config.readout.max_tokens)]) > 1:
                golds[i] = ids
    return golds


def _arms(ours: Tried | None, rows: list[int], inputs: AgentInputs) -> tuple[Edit, list[int]]:
    """An unedited arm and one for each remedy of the edit, and the arm that each row gets."""
    vectors: dict[str | None, np.ndarray | None] = {None: np.ones(inputs.model.identity.width)}
    if ours and isinstance(ours.entrant, Gated):
        vectors |= {r.action: r.steerings[ours.setting.value].vector for r in ours.entrant.remedies}
    strengths = np.array([action is not None for action in vectors], np.float32)
    edit = Edit("add", *inputs.sites.inject, np.array([*vectors.values()]), strengths, "reply")
    return edit, [[*vectors].index(ours.outcome.remedies[i]) if ours else 0 for i in rows]


def _after_first_token(
    scores: Float[np.ndarray, "rows K"], lengths: np.ndarray
) -> Float[np.ndarray, " rows"]:
    return (scores[:, 0] * lengths - scores[:, 1]) / (lengths - 1)
