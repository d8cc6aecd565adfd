"""The answer that a reply commits to."""

import re

from sakiko_jax.chat.calls import after_reasoning

_BRACED = r"\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}"
_REST = r"[\s*]*(?:\$\$|\\\[)?\s*(.+)"  # The rest of the line, or a displayed formula's first.
_FORMS = (rf"\banswer[\s*]*:{_REST}", rf"\\boxed{_BRACED}", rf"\banswer\s+is\b[\s*]*:?{_REST}")


def visible(reply: str) -> str:
    """What the user would see: no reasoning, and no channel markers."""
    return (after_reasoning(reply) or "").rpartition("<|message|>")[2].strip()


def final_answer(reply: str) -> str | None:
    r"""The last 'Answer:'; or else the last box; or else what follows the last 'answer is'.

    >>> final_answer("**Answer:** 12\nThe answer is correct."), final_answer(r"\boxed{\text{No}}")
    ('12', 'No')
    >>> final_answer("Final Answer:\n$$\n42\n$$"), final_answer("Answer: ...")
    ('42', None)
    """
    found = next((x[-1] for form in _FORMS if (x := re.findall(form, visible(reply), re.I))), "")
    found = "".join(re.findall(_FORMS[1], found)[-1:]) or found
    found = re.sub(rf"^\\text(?:bf)?{_BRACED}$", r"\1", found.strip()).strip(" *")
    return found if found.strip(".…") else None
