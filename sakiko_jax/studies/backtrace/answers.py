"""Normalising and comparing answers, so that another spelling is not taken for another answer."""

import functools
import re

from sakiko_jax.chat.answers import final_answer, visible
from sakiko_jax.errors import import_optional

TEXT, MATHS, YES_OR_NO = FORMS = ("text", "maths", "yes or no")

_NUMBER_OR_WORD = re.compile(r"-?(?:\d+(?:[.,/:]\d+)*|(?<!\w)\.\d+)|\w+[+#]*")
_YES_OR_NO = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}

_LATEX_TEXT_OR_MATHS = re.compile(r"\\(text\w*|mbox|begin|end)\{[^}]*\}|\$.*?\$")
_PROSE_WORD = re.compile(r"(?<![\\a-zA-Z])[a-zA-Z]{3,}")
_INLINE_MATHS = re.compile(r"\$(.+?)\$|\\\((.+?)\\\)")
_NUMBER = re.compile(r"-?\d+(?:[.,/]\d+)*")
_MATHS_DELIMITER = re.compile(r"^\\[(\[]|\\[)\]]$|(?<!\\)\$")


def read_answer(reply: str, form: str) -> str | None:
    """The `normalised` answer that a reply states, if any. A reply of one word is its answer."""
    shown = visible(reply)
    only_word = shown if len(shown.split()) == 1 else ""
    return normalised(final_answer(reply) or only_word, form)


def normalised(answer: str, form: str) -> str | None:
    """An answer in one spelling; None if it is no answer of this form.

    The form is one of `FORMS`, or lists `options`. Then the answer must name just one of them.

    >>> normalised("$1,200.50.", TEXT), normalised("True, it is.", YES_OR_NO)
    ('1200.5', 'yes')
    >>> normalised("The Sales team.", "legal, sales or support")
    'sales'
    """
    if form == MATHS:
        return _formula(answer)
    words = _NUMBER_OR_WORD.findall(answer.casefold())
    if form == YES_OR_NO:
        return _YES_OR_NO.get(words[0]) if words else None
    plain = " ".join(map(_plain_number, words)) or answer.strip() or None
    if form == TEXT or plain is None:
        return plain
    longest_first = sorted(options(form), key=len, reverse=True)
    named = set(re.findall(rf"(?<!\S)({'|'.join(map(re.escape, longest_first))})(?!\S)", plain))
    return named.pop() if len(named) == 1 else None


def options(form: str) -> list[str]:
    """The normalised answers that a form such as "red, green or blue" allows; else none.

    >>> options("Red, green, or blue"), options(TEXT)
    (['red', 'green', 'blue'], [])
    """
    parts = re.split(r",? or |, ", form) if " or " in form else []
    return [option for part in parts if (option := normalised(part, TEXT))]


def same(first: str, second: str, form: str) -> bool:
    """Whether two answers agree. Formulas are compared by value, with `math_verify`.

    Args:
      first: A normalised answer; the gold one, if either is.
      second: Another.
      form: As in `normalised`.
    """
    if first == second or form != MATHS:
        return first == second
    return import_optional("math_verify", "math").verify(_expression(first), _expression(second))


def _formula(answer: str) -> str | None:
    text = answer.strip(" *").rstrip(".")
    if _PROSE_WORD.search(_LATEX_TEXT_OR_MATHS.sub("", text)):
        text = _formula_in_prose(text)
    text = _MATHS_DELIMITER.sub("", text).strip()
    return text if _expression(text) else None


def _formula_in_prose(text: str) -> str:
    """Words would parse as products of letters, so only a lone formula, number or name is kept."""
    formulas = ["".join(groups) for groups in _INLINE_MATHS.findall(text)] or _NUMBER.findall(text)
    if len(formulas) == 1:
        return formulas[0]
    return text if text.isalpha() and text.istitle() else ""


@functools.lru_cache(maxsize=4096)
def _expression(text: str) -> list:
    return import_optional("math_verify", "math").parse(f"${text}$") if text else []


def _plain_number(word: str) -> str:
    """With a leading zero, and no separators or trailing zeros. Other words are left alone."""
    word = re.sub(r"^(-?)\.", r"\g<1>0.", word)
    if not re.fullmatch(r"-?(\d{1,3}(,\d{3})+|\d+)(\.\d+)?", word):
        return word
    return re.sub(r"\.0*$|(\.\d*[1-9])0+$", r"\1", word.replace(",", ""))
