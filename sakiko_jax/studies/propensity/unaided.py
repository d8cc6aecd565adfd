"""The step that finds which test queries the model can answer with no tools on offer."""

import pandas as pd

from sakiko_jax.studies.propensity import records
from sakiko_jax.studies.propensity.dial import Dial
from sakiko_jax.studies.propensity.grading import is_right
from sakiko_jax.studies.propensity.inputs import first_messages


def measure(dial: Dial) -> list[pd.DataFrame]:
    """Records of the unedited model's `reply` to each test query that has an answer.

    A reply is `correct` or not. One that is cut off before any right answer is not.
    """
    config, model = dial.inputs.config, dial.inputs.model
    if not (queries := [query for query in dial.inputs.queries["test"] if query.answers]):
        return []
    prompts = [model.encode(first_messages(config.readout.system, q), []) for q in queries]
    unedited = records.settings_over([], random=0)
    (replies,) = dial.generate("Unaided", prompts, unedited)
    texts = [reply.text for reply in replies]
    correct = [float(is_right(*pair)) for pair in zip(texts, queries, strict=True)]
    return [
        records.table(records.UNAIDED, "no tools", unedited, queries, reply=texts, correct=correct)
    ]
