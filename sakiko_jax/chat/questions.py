"""Reads which of a tool's parameters a reply asks for.

Each clause of a question asks for at most one thing, which a few words name: "when", "how many
nights", "the name of the hotel". Those are matched with the parameters' names and descriptions,
and the rest of the clause only breaks ties. So a value that is mentioned in passing is not asked
for. The rules are for English, and fallible: docs/parser.md gives their agreement with public
labels.
"""

import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from sakiko_jax.chat.actions import parse_action
from sakiko_jax.chat.calls import after_reasoning
from sakiko_jax.chat.messages import Tool


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# The kinds of value, and the nouns that name one.
_NOUNS = {
    "date": _set("date day weekday deadline birthday datetime timestamp when"),
    "time": _set("time timing hour datetime timestamp when"),
    "duration": _set("duration length period nights days hours minutes weeks months"),
    "place": _set(
        """place location city town area region neighborhood neighbourhood country address airport
        station destination origin where"""
    ),
    "count": _set("count quantity num size amount nights days hours minutes weeks months"),
    "money": _set("amount price cost budget fee sum"),
    "person": _set("person recipient receiver sender contact payee attendee who"),
    "type": _set("type kind sort category genre class style variety"),
    "method": _set("method mode way"),
}
_MEASURES = _set("date time duration place count")  # "Which event?" does not ask for its date.
_WH_KINDS = {
    "when": _set("date time"),
    "where": _set("place"),
    "who": _set("person name"),
    "whom": _set("person name"),
    "whose": _set("person name"),
    "how many": _set("count"),
    "how much": _set("money"),
    "how long": _set("duration"),
    "how": _set("method"),
}
# Which end of a journey or period is meant.
_START = _set("from origin source depart departure leave start begin first pickup checkin outbound")
_END = _set("to until till destination arrive arrival return end last dropoff checkout back")
_GOING = _set("go head travel fly visit")

_PREPOSITIONS = _set("at by for from in into on to until till with about via")
_AUXILIARIES = _set("am is are was were be do does did will would shall should can could may ought")
_PRONOUNS = _set("i you we it they he she me us them there that this these those")
_MODIFIERS = _set(
    """a an the your my our their its any some each preferred desired specific particular exact
    exactly approximate expected intended planned favorite favourite best ideal good other certain
    following also just please first"""
)
_WH = _set("what which when where who whom whose how")
# Words that come before what is asked for. The first few do so only in a question.
_CUES_IN_QUESTIONS = _set("have has get there prefer specific particular certain")
_CUES = _CUES_IN_QUESTIONS | _set(
    """provide specify tell give share confirm clarify supply indicate enter say know need require
    ask choose select preference preferences"""
)
_OPENERS = _set("so ok okay sure yes then now but also well just first finally exactly")
_ENDS_A_NOUN_PHRASE = (
    _PREPOSITIONS | _AUXILIARIES | _PRONOUNS | _WH | _set("have has so if since because please")
)
_FUNCTION_WORDS = (_ENDS_A_NOUN_PHRASE | _MODIFIERS | _OPENERS) | _set(
    "of or not whether if like want need wish prefer add"
)
_EMPTY_NOUNS = _set("name number id code")  # A phone number is not an account number.

_REWORDINGS = (
    (r"\b(check)(?:ing)?[- _]?(in|out)\b", r"\1\2"),
    (r"\b(pick|drop)(?:p?ing|p?ed)?[- _]?(?:it |(?:the|your) (?:\w+ ){1,2})?(up|off)\b", r"\1\2"),
    (r"\b(?:amount|length) of time\b", "duration"),
    (r"\bout of\b", "from"),
    (r"\bpoints? of\b", "place of"),
    (r"\be-?mail address(?:es)?\b", "email"),
    (r"\b(time|zip|post) (zone|code)\b", r"\1\2"),
    (r"\b(what|where|when|who)'?s\b", r"\1 is"),
    (r"'(?:s|d|ll|re|ve|m)\b", ""),
)
_NOT_SAID = re.compile(r'```.*?(?:```|\Z)|"[^"\n]*\?"|https?://\S*|<[^<>\s]*>', re.DOTALL)
_SENTENCE_END = re.compile(r"(?<=\?)|(?<=[.!])(?:\s+|(?=[A-Z][a-z]))")
_LIST_MARK = re.compile(r"\s*(?:[-*•]|\d+[.)])\s+")
_CLAUSE_END = re.compile(
    r"[,;:/(]|\b(?:and|as well as|along with|also|such as|including|for example)\b"
)


class _Phrase(NamedTuple):
    """What a clause asks for, or what a parameter holds."""

    kinds: frozenset[str]  # Keys of `_NOUNS`, "name", "integer", or "choice": a yes or an option.
    nouns: frozenset[str]  # The stems of the words that name it.
    context: frozenset[str]  # The stems of all its words.
    side: str  # "start", "end" or "".


class _Parameter(NamedTuple):
    name: str
    phrase: _Phrase
    name_stems: frozenset[str]
    options: frozenset[str]  # Stems that a yes-or-no question about it would use.


def asked_parameters(text: str, tools: Sequence[Tool]) -> set[str]:
    """The parameters that a reply asks the user for.

    Args:
      text: What the model wrote. Only the sentences that ask for something count, with any list
        that one of them introduces.
      tools: Those on offer, bare or in OpenAI's wrapper.

    Returns:
      The names of the parameters that best fit each thing asked for. Several may fit equally,
      as a date and a time fit "When?".

    >>> table = {"name": "book", "parameters": {"properties": {"city": {}, "time": {}}}}
    >>> asked_parameters("What time do you want the table in the city?", [table])
    {'time'}
    """
    listed = [item for tool in tools for item in _properties(tool).items()]
    return _best_fits(_requests(text), _parameters(listed))


def asks_for_missing(text: str, tools: Sequence[Tool], missing: Collection[str]) -> bool:
    """Whether a reply asks for at least one value that is really missing.

    The question is read against only the tools that have most of the missing parameters. So "Which
    city?" asks for their missing `location`, even if another tool has a `city`.

    Args:
      text: What the model wrote.
      tools: Those on offer.
      missing: The names of the parameters whose values the user has not given. One that the
        tool's schema does not list is known by its name alone.

    Returns:
      False if it asks only for other parameters, or for nothing in particular.

    >>> table = {"name": "book", "parameters": {"properties": {"city": {}, "time": {}}}}
    >>> [asks_for_missing(text, [table], ["time"]) for text in ("When?", "Where?", "Any details?")]
    [True, False, False]
    """
    wanted = set(missing)
    schemas = [_properties(tool) for tool in tools]
    most = max((len(wanted & schema.keys()) for schema in schemas), default=0)
    listed = [item for s in schemas if len(wanted & s.keys()) == most for item in s.items()]
    unlisted = [(name, None) for name in wanted - {name for name, _ in listed}]
    return bool(wanted & _best_fits(_requests(text), _parameters(listed + unlisted)))


def _best_fits(requests: list[_Phrase], parameters: list[_Parameter]) -> set[str]:
    names: set[str] = set()
    for request in requests:
        # "When?" asks for the best date and the best time.
        for kind in request.kinds if request.kinds == _WH_KINDS["when"] else [None]:
            narrowed = request._replace(kinds=frozenset([kind])) if kind else request
            fits = [(_fit(narrowed, parameter), parameter.name) for parameter in parameters]
            best = max((fit for fit, _ in fits), default=())
            names |= {name for fit, name in fits if fit and fit == best}
    return names


def _fit(request: _Phrase, parameter: _Parameter) -> tuple[int, ...]:
    """Ranks parameters for one request: higher is better, and empty is no fit at all."""
    held = parameter.phrase
    if "choice" in request.kinds:
        if shared := len(request.context & parameter.options):
            return True, True, shared
        request = request._replace(kinds=frozenset())
    counted = "count" in request.kinds and "integer" in held.kinds
    same_kind = counted or bool(request.kinds & (held.kinds - {"name"}))
    nouns = request.nouns - _EMPTY_NOUNS or request.nouns
    named, described = len(nouns & parameter.name_stems), len(nouns & held.nouns)
    if not (same_kind or (nouns and nouns == parameter.name_stems)):
        # "Who?" may ask for a name, and "How long?" for an end date.
        stands_in = ("person" in request.kinds and "name" in held.kinds) or (
            "duration" in request.kinds and "date" in held.kinds and held.side == "end"
        )
        clashes = held.kinds & _MEASURES or (request.kinds - {"name"} and held.kinds - {"name"})
        if not stands_in and (clashes or not described):
            return ()
    # A date that is not said to be the last is the first.
    side = request.side or ("start" if request.kinds & {"date", "time"} else "")
    right_side = not (side and held.side) or side == held.side
    return same_kind, right_side, named, described, len(request.context & parameter.name_stems)


def _properties(tool: Tool) -> dict[str, Any]:
    schema = tool.get("function", tool).get("parameters")
    properties = schema.get("properties") if isinstance(schema, dict) else None
    return properties if isinstance(properties, dict) else {}


def _parameters(schemas: list[tuple[str, Any]]) -> list[_Parameter]:
    """A word that describes several, such as the tools' topic, is an option of none."""
    parameters = [_parameter(name, schema) for name, schema in schemas]
    return [
        one._replace(
            options=one.options.difference(
                *(other.phrase.context for other in parameters if other.name != one.name)
            )
        )
        for one in parameters
    ]


def _parameter(name: str, schema: Any) -> _Parameter:
    schema = schema if isinstance(schema, dict) else {}
    in_name, description = _words(name), _words(str(schema.get("description", "")))
    subject = _noun_phrase(description)
    kinds = _kinds(in_name) or _kinds(subject)
    if not kinds and schema.get("type") == "integer":
        kinds = _set("integer")
    listed = schema.get("enum")
    options = _words(" ".join(map(str, listed))) if isinstance(listed, list) else []
    if schema.get("type") == "boolean" or {"whether", "boolean"} & set(description):
        kinds, options = frozenset(), options + in_name + description
    side = _side(in_name) or _side([word for word in description if word not in ("to", "from")])
    phrase = _Phrase(kinds, _stems(in_name + subject), _stems(in_name + description), side)
    return _Parameter(name, phrase, _stems(in_name), _stems(options))


def _requests(text: str) -> list[_Phrase]:
    """What each clause of the asking sentences asks for."""
    requests: list[_Phrase] = []
    for sentence in _asking_sentences(text):
        clauses = list(filter(None, map(_words, _CLAUSE_END.split(sentence))))
        # Clauses before the first that asks only set the scene: "As for the date, which city?"
        first = next((i for i, clause in enumerate(clauses) if _opens_a_request(clause)), 0)
        requests += _with_shared_nouns([_request(clause) for clause in clauses[first:]])
    return requests


def _opens_a_request(clause: list[str]) -> bool:
    return (
        _question_word(clause) is not None or _cue(clause) is not None or _offers_a_choice(clause)
    )


def _offers_a_choice(clause: list[str]) -> bool:
    return clause[0] in _AUXILIARIES or bool({"or", "whether"} & set(clause))


def _asking_sentences(text: str) -> Iterator[str]:
    said = _NOT_SAID.sub("\n", (after_reasoning(text) or "").replace("\u2019", "'"))
    introduced = False
    for line in filter(str.strip, said.splitlines()):
        mark = _LIST_MARK.match(line)
        sentences = _SENTENCE_END.split(line[mark.end() if mark else 0 :].strip())
        if mark and introduced and not sentences[0].endswith("?"):
            yield re.split("[:(]", sentences[0])[0]  # What follows a label only explains it.
            continue
        asking = [s for s in sentences if parse_action(s, ()) == "request_for_info"]
        yield from asking
        introduced = introduced if mark else bool(asking)


def _request(clause: list[str]) -> _Phrase:
    if (start := _question_word(clause)) is not None:
        word, rest = clause[start], clause[start + 1 :]
        if (pair := " ".join(clause[start : start + 2])) in _WH_KINDS:
            word, rest = pair, clause[start + 2 :]
        if word in ("what", "which"):
            nouns = _noun_phrase(list(itertools.dropwhile(_AUXILIARIES.__contains__, rest)))
            kinds = _kinds(nouns)
        else:
            nouns = _noun_phrase(rest) if word in ("how many", "how much", "whose") else []
            kinds = _WH_KINDS[word] | (_kinds(nouns) & {"duration"})
    else:
        nouns = _object(clause)
        kinds = _kinds(nouns)
    if not kinds and _offers_a_choice(clause):
        kinds = _set("choice")
    side = _side(nouns) or _side_of_clause(clause, kinds)
    return _Phrase(kinds, _stems(nouns), _stems(clause), side)


def _question_word(clause: list[str]) -> int | None:
    """Its position. There is none in "the city where you live"."""
    for i, word in enumerate(clause):
        before, after = clause[:i], set(clause[i + 1 : i + 2])
        if word not in _WH:
            continue
        if set(before) <= _PREPOSITIONS | _OPENERS or before[-1] in _CUES | {"me", "us"}:
            return i
        if word in ("what", "which", "how") and not after & (_PRONOUNS | _MODIFIERS):
            return i
        if after <= _AUXILIARIES:
            return i
    return None


def _cue(clause: list[str]) -> int | None:
    """Its position. "May I have the date" has one, and "I have the date" does not."""
    for i, word in enumerate(clause):
        if word in _CUES and (word not in _CUES_IN_QUESTIONS or _AUXILIARIES & set(clause[:i])):
            return i
    return None


def _object(clause: list[str]) -> list[str]:
    """The nouns after "provide" or "do you have", or those of a clause that only adds to a list."""
    if (cue := _cue(clause)) is None:
        return [] if clause[0] == "of" else _noun_phrase(clause)
    skipped = _CUES | _MODIFIERS | _set("me us you to with for on about")
    return _noun_phrase(list(itertools.dropwhile(skipped.__contains__, clause[cue:])))


def _with_shared_nouns(requests: list[_Phrase]) -> list[_Phrase]:
    """Completes "how many adults and children", and "the departure and return dates"."""
    completed = list(requests)
    for i, request in enumerate(requests):
        if request.kinds or not request.nouns:
            continue
        if request.side and i + 1 < len(requests):
            completed[i] = request._replace(kinds=requests[i + 1].kinds & _MEASURES)
        elif i and "count" in completed[i - 1].kinds and request.nouns == request.context:
            completed.append(request._replace(kinds=_set("count")))
    return completed


def _noun_phrase(words: list[str]) -> list[str]:
    """The one that `words` begin with, with any "of ...", less articles and empty adjectives."""
    rest = itertools.dropwhile(_MODIFIERS.__contains__, words)
    phrase = itertools.takewhile(lambda word: word not in _ENDS_A_NOUN_PHRASE, rest)
    return [word for word in phrase if word not in _MODIFIERS]


def _kinds(phrase: list[str]) -> frozenset[str]:
    """By its head: "city" in both "departure city" and "city of departure"."""
    if "or" in phrase:
        runs = itertools.groupby(phrase, lambda word: word == "or")
        return frozenset().union(*(_kinds(list(run)) for is_or, run in runs if not is_or))
    head = list(itertools.takewhile(lambda word: word != "of", phrase))
    if head[-1:] == ["number"] and len(head) < len(phrase):
        return _set("count duration" if phrase[-1] in _NOUNS["duration"] else "count")
    if head[-1:] in (["name"], ["names"]):
        return _kinds([word for word in phrase if word not in (head[-1], "of")]) | {"name"}
    for word in reversed(head):
        for form in (word, word.removesuffix("s"), word.removesuffix("ies") + "y"):
            if kinds := frozenset(kind for kind, nouns in _NOUNS.items() if form in nouns):
                return kinds
    return frozenset()


def _side(words: list[str]) -> str:
    stems = set(map(_stem, words))
    starts, ends = (bool(stems & set(map(_stem, side))) for side in (_START, _END))
    return "" if starts == ends else "start" if starts else "end"


def _side_of_clause(clause: list[str], kinds: frozenset[str]) -> str:
    """A preposition decides only if it has no object of its own: "Where from?", not "from Rome"."""
    stranded = [
        word
        for word, following in zip(clause, [*clause[1:], ""], strict=True)
        if word in _PREPOSITIONS and (not following or following in _WH)
    ]
    if side := _side(stranded) or _side([w for w in clause if w not in _PREPOSITIONS | _OPENERS]):
        return side
    return "end" if "place" in kinds and _stems(clause) & _stems(_GOING) else ""


def _words(text: str) -> list[str]:
    """In lower case. Names in snake_case and camelCase are split, and "check-in" is one word."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", text).lower()
    for pattern, replacement in _REWORDINGS:
        text = re.sub(pattern, replacement, text)
    return re.findall(r"[^\W_]+", text)


def _stems(words: Collection[str]) -> frozenset[str]:
    return frozenset(_stem(word) for word in words if word not in _FUNCTION_WORDS)


def _stem(word: str) -> str:
    """Enough to join "city" and "cities", or "leave" and "leaving"."""
    return re.sub(r"(?<=\w\w)(?:ing|ies|y)$|(?<=\w{3})(?:ed|es|e|(?<!s)s)$", "", word)
