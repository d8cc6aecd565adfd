"""Reads the action that a reply takes: call a tool, ask the user, decline or answer.

Calls are read by their syntax. Prose is read by rules for English, which are fallible:
docs/parser.md gives their agreement with public labels.

A request is either a whole question, or a phrase such as "please provide" that is judged without
the words after it. So more prose cannot undo one, which lets `is_settled` stop decoding early.
"""

import re
from collections.abc import Collection

from sakiko_jax.chat.calls import Call, after_reasoning, parse_calls
from sakiko_jax.chat.messages import Message

ACTIONS = ("tool_call", "request_for_info", "cannot_answer", "direct")
UNPARSED = "unparsed"  # A destination of its own, which is always wrong.


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{'|'.join(patterns)})\b")


_SPECIAL_TOKEN = re.compile(r"<\|\w{1,30}\|>|</s>|<end_of_turn>|<turn\|>|<eos>")
# Code, quotations and links are not said to the user. One that is still open runs to the end.
_NOT_SPOKEN = re.compile(r'```.*?(?:```|\Z)|`[^`\n]*`?|(?<!\w)"[^"\n]*"?|https?://\S*', re.DOTALL)
_PLAIN_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d\uff1f", "''\"\"?", "*")
_SENTENCE_END = re.compile(r"(?<=\?)|(?<=[.!])\s|\n")
_LAST_WORD = re.compile(r"(?<![\w'])[\w']+\Z")
_CALL_END = re.compile(r"[}\]]|</function>")

_WH = "what|which|where|when|who|whom|whose|how"
_GIVE = "provide|specify|tell me|give me|share|confirm|clarify|supply|indicate|enter|state|say"
_REQUEST = _any_of(
    rf"(?:please|kindly|(?:could|can|would|will) you),? (?:also |first )?(?:{_GIVE})",
    r"(?:if you (?:can|could)|you(?:'ll| will)? need to) (?:please )?(?:provide|specify|tell me)",
    r"(?:let me (?:also )?know|tell me) (?:the|your|whether|which|where|who|how (?:many|much))",
    r"(?:let me (?:also )?know|tell me) (?:what (?!else\b)\w+|when you(?:'d| would| want| plan))",
    r"i(?:'ll| will|'d| would)? (?:just |also |still |first )?(?:need|require) "
    r"(?:the|your|more|some|an?|additional|you to|to (?:know|confirm))",
    r"i(?: want|'d like| would like) to know",
)
# Before a request's words, these make it a closing offer: "If you need more, please tell me."
_IF_MORE = _any_of("if you (?:have|need) (?:any|more|other|further)", "(?:any|some)thing else")
# A question whose mark was left out, or cut off by the token limit.
_QUESTION_START = re.compile(
    r"(?:^|, )\W{0,8}(?:(?:and|so|for|from|to|at|on|in|until) ){0,3}"
    rf"(?:(?:{_WH})(?: \w+){{0,3}} (?:do|does|did|are|is|will|would|should|can) (?:you|your|i|we)"
    r"|(?:do|did|are|will|would|can|could) you)\b"
)
_CLOSING = _any_of(
    r"(?<!or )(?:any|some) ?thing (?:else|more|further|i can)",
    r"what (?:else|more)",
    r"(?:other|further|more|additional) (?:help|assist\w*|questions?|requests?|services?)",
    r"(?:can|may|could) i (?:help|assist|do for|be of)",
    r"(?:is|will) that (?:be )?(?:all|everything)",
    r"(?:does|did) (?:that|this) (?:help|answer|make sense)",
    r"need me(?! to)",
    r"how are you(?: doing)?(?: today)?(?=\W*$)",
)
# An offer or a suggestion wants only a yes...
_OFFER = _any_of(
    r"you (?:like|want|need|wish) (?:for )?me to(?! add| include)",
    r"(?:shall|should) i(?! add| include)",
    r"(?:can|may) i (?:book|buy|reserve|set|try|suggest|recommend)",
    r"(?:would|do) you (?:like|want|wish) (?:to(?! add| include)|an?|more|help)",
    r"(?:how|what) about",
    r"what (?:do you (?:think|say)|is your opinion)",
    r"you (?:be )?(?:interested|okay|fine)",
    r"(?:sounds?|is (?:that|it|this)) (?:good|ok|okay|fine|alright)",
)
# ...unless the question leaves a value open: "Which city shall I search?", "Should I buy or rent?"
_OPEN_VALUE = re.compile(
    rf"(?:^|[,:] |\band )\W{{0,8}}(?:\w+ )?(?:{_WH})\b"
    r"(?! about| is your opinion| is an? | is from| has | do you (?:think|say))"
    r"|\b(?:or|specific|particular|certain|prefer\w*|in mind)\b"
)
_REFUSAL = _any_of(
    r"i (?:\w+ )?(?:can't|cannot|can not|couldn't|could not|won't be able)(?! wait)",
    r"(?:i'm|i am|i was) (?:\w+ )?(?:unable|not able|not capable|not equipped)",
    r"i (?:\w+ )?(?:don't|do not) (?:\w+ )?(?:have|know|support)",
    r"(?:sorry|apologi[sz]e|apologies),? but",
    r"(?:beyond|outside(?: of)?) my",
    r"(?:no|none of (?:the|my|these)) (?:\w+ )?(?:tools?|functions?)",
    r"(?:tools|functions) (?:\w+ ){0,4}(?:don't|do not|can't|cannot)",
)


def parse_action(reply: str, tool_names: Collection[str]) -> str:
    """The action that a generated reply takes.

    A call anywhere in the reply wins over its prose, and the first call decides. In prose, asking
    the user for something wins over declining. An offer, such as "Anything else?", asks for
    nothing.

    Args:
        reply: What the model wrote, decoded with its special tokens, since some open a call.
        tool_names: The tools on offer.

    Returns:
        One of `ACTIONS`, or `UNPARSED` for a malformed call, a call to a tool that is not on
        offer, an empty reply, or reasoning that never ends.

    >>> parse_action('<tool_call>{"name": "book", "arguments": {}}</tool_call>', ["book"])
    'tool_call'
    >>> parse_action("I'm sorry, but I need the city.", ["book"])
    'request_for_info'
    >>> parse_action("I can't book trains. Anything else I can help with?", ["book"])
    'cannot_answer'
    """
    text = after_reasoning(reply)
    if text is None or (calls := _first_calls(text, tool_names)) is None:
        return UNPARSED
    if calls:
        return _call_action([call["name"] for call in calls], tool_names)
    sentences = _sentences(text)
    if any(map(_asks, sentences)):
        return "request_for_info"
    if not _SPECIAL_TOKEN.sub("", text).strip() or _imitates_call(text, tool_names):
        return UNPARSED
    return "cannot_answer" if any(map(_REFUSAL.search, sentences)) else "direct"


def is_settled(reply_so_far: str, tool_names: Collection[str]) -> bool:
    """Whether decoding can stop, because no further prose would change the reply's action.

    That is so once a call is complete, or a request has been made. A refusal or an answer is never
    settled, since a request may follow it. A call after a request would still change the action.

    Args:
        reply_so_far: The start of a reply, decoded as for `parse_action`.
        tool_names: The tools on offer. A complete call settles the reply whichever tool it names.

    Returns:
        True if `parse_action` gives this text the action that it would give after any more prose.

    >>> [is_settled(text, []) for text in ("Sure! Which", "Sure! Which city?", "Anything else?")]
    [False, True, False]
    """
    text = after_reasoning(reply_so_far)
    if not text or (calls := _first_calls(text, tool_names)) is None:
        return False
    if calls or text[0] in "[{":  # A bracket may yet turn out to open a call.
        return bool(calls)
    *finished, unfinished = _sentences(text)
    return any(map(_asks, finished)) or _has_request_phrase(_LAST_WORD.sub("", unfinished))


def message_action(message: Message, tool_names: Collection[str]) -> str:
    """The action that an assistant message of a log takes.

    Args:
        message: As `chat_message` gives it, with or without `tool_calls`.
        tool_names: The tools on offer.

    Returns:
        As `parse_action`, which reads the text of a message that has no `tool_calls`. Of one that
        has, every call must name a tool on offer and have an object as its arguments.
    """
    if not message.get("tool_calls"):
        return parse_action(message.get("content") or "", tool_names)
    functions = [call["function"] for call in message["tool_calls"]]
    if not all(isinstance(function["arguments"], dict) for function in functions):
        return UNPARSED
    return _call_action([function["name"] for function in functions], tool_names)


def _call_action(called: list[str], tool_names: Collection[str]) -> str:
    return "tool_call" if all(name in tool_names for name in called) else UNPARSED


def _first_calls(text: str, tool_names: Collection[str]) -> list[Call] | None:
    """As `parse_calls`, but blind to what follows the first call, as an early stop would be."""
    tools = [{"name": name} for name in tool_names]
    if parse_calls(text, tools) == []:
        return []
    starts = (text[: end.end()] for end in _CALL_END.finditer(text))
    return next(filter(None, (parse_calls(start, tools) for start in starts)), None)


def _imitates_call(text: str, tool_names: Collection[str]) -> bool:
    """Whether the text tries to call a tool in a syntax that no runtime would execute."""
    if "<tool_call" in text or "</tool_call>" in text:
        return True
    return any(
        re.search(rf'"name":\s*"{re.escape(name)}"|(?:(?:^|\n)\W*|\[){re.escape(name)}\(', text)
        for name in tool_names
        if name in text
    )


def _sentences(text: str) -> list[str]:
    """What is said to the user, in lower case. The last one is unfinished, and may be empty."""
    plain = _SPECIAL_TOKEN.sub("\n", text).translate(_PLAIN_QUOTES).lower()
    return _SENTENCE_END.split(_NOT_SPOKEN.sub("_", plain))


def _asks(sentence: str) -> bool:
    if _has_request_phrase(sentence):
        return True
    if not (sentence.endswith("?") or _QUESTION_START.search(sentence)):
        return False
    if _CLOSING.search(sentence):
        return False
    return not _OFFER.search(sentence) or bool(_OPEN_VALUE.search(sentence))


def _has_request_phrase(sentence: str) -> bool:
    phrase = _REQUEST.search(sentence)
    return phrase is not None and not _IF_MORE.search(sentence[: phrase.start()])
