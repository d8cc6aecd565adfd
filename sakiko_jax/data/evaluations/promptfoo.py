"""The results that `promptfoo eval --output` writes, as JSON or JSON Lines.

promptfoo runs each test under every pair of a prompt and a provider, numbered by `promptIdx`.
"""

from typing import Any

import numpy as np
import pandas as pd

from sakiko_jax.data import columns
from sakiko_jax.data.evaluations.evaluation import Evaluation, number, one_filter
from sakiko_jax.data.nested import at

_DESCRIPTIONS = ("testIdx", "promptIdx", "provider", "prompt", "vars", "metadata", "description")
_PROVIDER_ERROR = 2  # As a `failureReason`, where 1 is a failed assertion.


def results_in(content: dict[str, Any]) -> list[Any] | None:
    """The results in the content of a .json file; None if it is not promptfoo's."""
    for results in (at(content, "results", "results"), content.get("results")):
        if isinstance(results, list) and at(results, "0", "success") is not None:
            return results
    return None


def prompts(table: pd.DataFrame) -> list[str]:
    """Each `promptIdx` in a table, in order; none if the table is not promptfoo's."""
    if not {"testIdx", "promptIdx", "success"} <= set(table.columns):
        return []
    return sorted(set(columns.text(table, "promptIdx")), key=columns.natural_order)


def read(rows: pd.DataFrame, prompt: str | None) -> Evaluation | None:
    """Reads promptfoo's results.

    Args:
      rows: From `read_table`.
      prompt: The one `promptIdx` to take. By default, all of them.

    Returns:
      None if the table is not promptfoo's.

    Raises:
      InputError: If there is no such prompt.
    """
    if not prompts(rows):
        return None
    if prompt:
        rows = one_filter(rows, columns.text(rows, "promptIdx"), prompt, "promptIdx")
    tests, is_one_prompt = columns.text(rows, "testIdx"), len(prompts(rows)) == 1
    # `--repeat` gives a test a new index each time.
    cases = columns.text(rows, "testCase", gaps=True).fillna(tests) if "testCase" in rows else tests
    cells = {name: list(rows[name]) for name in ("success", "score") if name in rows}
    named = [scores for scores in rows.get("namedScores", ()) if isinstance(scores, dict)]
    for name in dict.fromkeys(name for scores in named for name in scores):
        cells.setdefault(name, [at(scores, name) for scores in rows["namedScores"]])
    errors = sum(number(reason) == _PROVIDER_ERROR for reason in rows.get("failureReason", ()))
    note = f"In {rows.attrs['name']}, errors from the provider count as wrong: {errors:,}."
    return Evaluation(
        tool="promptfoo",
        rows=rows,
        ids=tests if is_one_prompt else tests + "/" + columns.text(rows, "promptIdx"),
        scores={name: np.array(list(map(number, values))) for name, values in cells.items()},
        outputs=[name for name in rows.columns if name not in _DESCRIPTIONS],
        contents=["vars"],
        groups=cases if cases.duplicated().any() else None,
        texts=rows.get("vars"),
        notes=[note] if errors else [],
    )
