"""A fix on new, unlabelled traffic: what fires, and the replies before and after."""

import os
import warnings
from typing import NamedTuple, TypedDict

from sakiko_jax.artifacts import identity
from sakiko_jax.artifacts.fix import BIAS, NO_REMEDY, PROMPT, Fix
from sakiko_jax.backends.ported import PortedModel
from sakiko_jax.chat import sizes
from sakiko_jax.chat.parsers import PARSERS
from sakiko_jax.chat.system import with_system
from sakiko_jax.data.decisions import Decision
from sakiko_jax.data.requests import read_requests
from sakiko_jax.engine.batching import Batching
from sakiko_jax.engine.prefill import Order, prefill
from sakiko_jax.engine.scoring import Progress, scaled
from sakiko_jax.errors import InputError
from sakiko_jax.models import loading
from sakiko_jax.models.model import Model
from sakiko_jax.report.progress import progress_bar
from sakiko_jax.stats.binomial import fisher

# Two rates of firing are very different if they pass all three of these.
_MAX_P, _LEAST_ODDS_RATIO, _LEAST_GAP = 0.01, 2.0, 0.05
_PREFILL_SHARE = 0.3  # Of the work, for the progress bar.


class TriedRow(TypedDict):
    """What the fix did to one request.

    Attributes:
      id: The request's.
      request: The text of its last message.
      fired: Whether the fix acted on it. With no gates, always.
      remedy: The action of the remedy that took it; None if no gate fired.
      baseline_reply: What the model writes without the fix, less its end token.
      reply: What it writes with the fix.
      baseline_action: That of `baseline_reply`; None if the run's parser was the user's own.
      action: That of `reply`, or None likewise.
      cut_off: Whether either reply reached the limit on tokens.
      metadata: The request's.
    """

    id: str
    request: str
    fired: bool
    remedy: str | None
    baseline_reply: str
    reply: str
    baseline_action: str | None
    action: str | None
    cut_off: bool
    metadata: dict[str, str | float]


class Trial(TypedDict):
    """The result of `sakiko try`.

    Attributes:
      entrant: The fix's.
      verdict: Of its sealed test. This traffic has no labels, and so no verdict.
      plan: The hash of its run's plan.
      fired: How many of the `rows` it acted on.
      changed: How many got another reply.
      test_fired: How many of its test rows it acted on.
      test_rows: How many it had.
      rate_differs: Whether `rates_differ` says so of those two rates; None if it has no gates.
      rows: Every request, in the file's order.
    """

    entrant: str
    verdict: str
    plan: str
    fired: int
    changed: int
    test_fired: int
    test_rows: int
    rate_differs: bool | None
    rows: list[TriedRow]


class _Written(NamedTuple):
    remedy: int
    before: list[int]
    after: list[int]


def try_fix(
    fix: Fix, path: str | os.PathLike, model_name: str | None = None, max_tokens: int = 256
) -> Trial:
    """Answers each request of a file greedily, without the fix and with it.

    Every request is checked before the weights are loaded. There is a warning if the gates fire at
    a very different rate than they did on the test rows.

    Args:
      fix: From `load_fix`.
      path: As `read_requests` takes.
      model_name: A hub name or a folder. By default, the fix's own model at its revision.
      max_tokens: The longest reply.

    Returns:
      The replies and their counts.

    Raises:
      InputError: If a request is malformed or too long, or the model is unknown or not the fix's.
    """
    if max_tokens < 1:
        raise InputError(f"--max-tokens must be at least 1, not {max_tokens}.")
    requests, audited = read_requests(path), fix.model
    if not (name := model_name or audited.name):
        raise InputError(
            "This fix was tested on a model with no hub name, and a run records no paths. Give "
            "that model's folder with --model."
        )
    revision = audited.revision if name == audited.name else ""
    ported = PortedModel.named(name, revision, audited.dtype, Batching(), ())
    identity.check_shape(audited, ported.spec, name)
    lines = ["", fix.line] if fix.entrant == PROMPT else [""]
    prompts = [_prompt(row, fix, line, ported, max_tokens) for line in lines for row in requests]
    if fix.parser not in PARSERS:
        warnings.warn(
            f"Actions are left out: the run read them with {fix.parser}, and code that a fix's "
            "file names is never run.",
            stacklevel=2,
        )

    model = loading.load(name, audited.dtype, revision or None)
    identity.check_model(audited, model)
    with progress_bar("Replies", 1) as progress:
        written = _write(fix, model, prompts, max_tokens, progress)
    if fix.entrant == PROMPT:  # Each request came twice: without the line, and then with it.
        pairs = zip(written, written[len(requests) :], strict=False)
        written = [plain._replace(after=lined.after) for plain, lined in pairs]
    rows = [_row(*pair, fix, ported) for pair in zip(requests, written, strict=True)]
    return _summed_up(fix, rows)


def rates_differ(fired: int, rows: int, test_fired: int, test_rows: int) -> bool:
    """Whether two rates of firing differ by more than chance, and by enough to matter.

    Fisher's exact test must give p < 0.01, one's odds must be at least twice the other's, and the
    rates must be at least 5 points apart.

    Args:
      fired: In the new traffic.
      rows: Its size.
      test_fired: In the fix's test.
      test_rows: Its size.

    >>> rates_differ(2, 100, 40, 100), rates_differ(0, 3, 40, 100), rates_differ(360, 999, 440, 999)
    (True, False, False)
    """
    lower, higher = sorted([fired * (test_rows - test_fired), test_fired * (rows - fired)])
    return (
        higher > lower
        and higher >= _LEAST_ODDS_RATIO * lower
        and abs(fired / rows - test_fired / test_rows) >= _LEAST_GAP
        and fisher(fired, rows, test_fired, test_rows) < _MAX_P
    )


def _prompt(row: Decision, fix: Fix, line: str, model: PortedModel, max_tokens: int) -> list[int]:
    try:
        sizes.check_tokens(row.messages, row.tools, model.identity.max_length, model.tokenize)
        prompt = model.encode(with_system(row.messages, fix.system, line), row.tools)
    except InputError as error:
        raise InputError(f"{row.origin}: {error}.") from error
    if why := model.identity.no_room(len(prompt), max_tokens):
        raise InputError(f"{row.origin}: the request {why}. Shorten it, or lower --max-tokens.")
    return prompt


def _write(
    fix: Fix, model: Model, prompts: list[list[int]], max_tokens: int, progress: Progress
) -> list[_Written]:
    """Both replies to each prompt from one prefill. Where the fix does nothing, one serves."""
    written = {}
    for part in prefill(model, prompts, fix.observe, Batching(), scaled(progress, _PREFILL_SHARE)):
        chosen = dict(zip(part.places, fix.choose(part.activations).tolist(), strict=True))
        steered = [
            Order(place, fix.steering(remedy))
            for place, remedy in chosen.items()
            if remedy != NO_REMEDY or fix.entrant == BIAS
        ]
        advance = scaled(progress, (1 - _PREFILL_SHARE) * len(chosen) / len(prompts))
        replies = part.write([*map(Order, chosen), *steered], fix.inject, max_tokens, advance)
        for (place, remedy), reply in zip(chosen.items(), replies, strict=False):
            written[place] = _Written(remedy, reply.tokens, reply.tokens)
        for order, reply in zip(steered, replies[len(chosen) :], strict=True):
            written[order.place] = written[order.place]._replace(after=reply.tokens)
    return [written[place] for place in range(len(prompts))]


def _row(request: Decision, written: _Written, fix: Fix, model: PortedModel) -> TriedRow:
    def has_ended(tokens: list[int]) -> bool:
        return tokens[-1] in model.end_tokens

    def action(text: str) -> str | None:
        # Not `parsers.find`, which would import whatever module the file names.
        parser = PARSERS.get(fix.parser)
        return parser.read(text, request.tool_names) if parser else None

    replies = written.before, written.after
    before, after = (model.decode(t[:-1] if has_ended(t) else t) for t in replies)
    remedy = None if written.remedy == NO_REMEDY else fix.remedies[written.remedy].action
    return {
        "id": request.id,
        "request": request.messages[-1]["content"],
        "fired": remedy is not None or not fix.has_gates,
        "remedy": remedy,
        "baseline_reply": before,
        "reply": after,
        "baseline_action": action(before),
        "action": action(after),
        "cut_off": not all(map(has_ended, replies)),
        "metadata": request.metadata,
    }


def _summed_up(fix: Fix, rows: list[TriedRow]) -> Trial:
    fired = sum(row["fired"] for row in rows)
    counts = fired, len(rows), fix.test_fired, fix.test_rows
    if differs := (rates_differ(*counts) if fix.has_gates else None):
        warnings.warn(
            f"The fix fires on {fired / len(rows):.0%} of these requests ({fired:,} of "
            f"{len(rows):,}), and fired on {fix.test_fired / fix.test_rows:.0%} of its test rows "
            f"({fix.test_fired:,} of {fix.test_rows:,}). Unless the requests are turns of only a "
            "few dialogues, which this check counts as independent, this traffic is unlike those "
            "rows, and the verdict may not hold for it. Label some of it, and run `sakiko repair` "
            "on that.",
            stacklevel=3,
        )
    return {
        "entrant": fix.entrant,
        "verdict": fix.verdict,
        "plan": fix.plan,
        "fired": fired,
        "changed": sum(row["reply"] != row["baseline_reply"] for row in rows),
        "test_fired": fix.test_fired,
        "test_rows": fix.test_rows,
        "rate_differs": differs,
        "rows": rows,
    }
