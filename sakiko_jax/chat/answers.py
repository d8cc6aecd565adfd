"""The answer that a reply commits to."""

import re

from sakiko_jax.chat.calls import after_reasoning

_BRACED = r"\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}"  # With up to two levels of braces within.
_REST = r"[\s*]*(?:\$\$|\\\[)?\s*(.+)"  # The rest of the line, or a displayed formula's first.
_BOXED = rf"\\boxed{_BRACED}"
_FORMS = (rf"\banswer[\s*]*:{_REST}", _BOXED, rf"\banswer\s+is\b[\s*]*:?{_REST}")  # Best first.
_LATEX_TEXT = rf"^\\text(?:bf)?{_BRACED}$"


def visible(reply: str) -> str:
    """What the user would see: no reasoning, and no channel markers."""
    return (after_reasoning(reply) or "").rpartition("<|message|>")[2].strip()


def final_answer(reply: str) -> str | None:
    r"""The answer that a reply states after any reasoning; None if it states none.

    It is what follows the last "Answer:"; or else the content of the last `\boxed{}`; or else what
    follows the last "answer is".

    >>> final_answer("**Answer:** 12\nThe answer is correct."), final_answer(r"\boxed{\text{No}}")
    ('12', 'No')
    >>> final_answer("Final Answer:\n$$\n42\n$$"), final_answer("Answer: ...")
    ('42', None)
    """
    text = visible(reply)
    for form in _FORMS:
        if matches := re.findall(form, text, re.IGNORECASE):
            return _unwrapped(matches[-1])
    return None


def _unwrapped(answer: str) -> str | None:
    """Without a box, a LaTeX text command or bold marks; None if only dots are left."""
    if boxes := re.findall(_BOXED, answer):
        answer = boxes[-1] or answer
    answer = re.sub(_LATEX_TEXT, r"\1", answer.strip()).strip(" *")
    return answer if answer.strip(".…") else None
