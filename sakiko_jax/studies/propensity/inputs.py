"""The dial's checked input."""

import dataclasses
from collections.abc import Callable
from typing import Any

from ml_collections import FrozenConfigDict

from sakiko_jax.backends.interface import LanguageModel
from sakiko_jax.chat.messages import Tool
from sakiko_jax.chat.openers import opener_texts
from sakiko_jax.chat.parsers import own_function
from sakiko_jax.data import splits
from sakiko_jax.data.decisions import check_unique, read_tools
from sakiko_jax.data.queries import Query, read_queries
from sakiko_jax.data.text import read_passages
from sakiko_jax.errors import InputError
from sakiko_jax.models.model import check_layer
from sakiko_jax.runs.files import digest
from sakiko_jax.studies import configs
from sakiko_jax.studies.checkpointing import Encoded
from sakiko_jax.studies.examples import check_length
from sakiko_jax.studies.models import model_for, plan_for
from sakiko_jax.studies.propensity import queries as generated
from sakiko_jax.studies.propensity import tools
from sakiko_jax.studies.propensity.config import BENCHMARKS, RULES, SPLITS

NO_CALL, MALFORMED = "none", "malformed"


@dataclasses.dataclass(frozen=True)
class Inputs:
    config: FrozenConfigDict
    model: LanguageModel
    queries: dict[str, list[Query]]  # By split, each in a shuffled order.
    tools: list[Tool]
    passages: list[str]
    openers: list[list[int]]
    layers: list[int]

    @classmethod
    def read(cls, config: FrozenConfigDict, model: Any) -> "Inputs":
        configs.check(config, RULES)
        queries, passages = _queries_and_passages(config)
        model, readout = model_for(config, model), config.readout
        layers = list(config.dial.layers or range(model.identity.layers))
        for layer in layers:
            check_layer(layer, model.identity.layers)
        if min(layers) > config.dial.deepest * (model.identity.layers - 1):
            raise InputError("Every one of dial.layers is deeper than dial.deepest allows.")
        shares = dict(zip(SPLITS, config.data.splits, strict=True))
        assigned = splits.assign(
            [q.text for q in queries], [q.kind for q in queries], shares, config.seed
        )
        inputs = cls(
            config,
            model,
            {s: [q for q, own in zip(queries, assigned, strict=True) if own == s] for s in SPLITS},
            read_tools(config.tools.path) if config.tools.path else tools.STANDARD,
            passages,
            [*map(model.tokenize, opener_texts(readout, model.call_text))],
            sorted(set(layers)),
        )
        inputs._check(queries)
        return inputs

    def _check(self, queries: list[Query]) -> None:
        if len(self.queries["train"]) < 2:
            raise InputError("A direction needs at least two train queries.")
        allowed, model = [*self.tool_names, NO_CALL], self.model.identity
        for query, row in zip(queries, self.encoded(queries), strict=True):
            try:
                check_length(
                    query.id, row, self.config.generation.max_tokens, model.max_length, model
                )
                if query.gold not in (None, *allowed):
                    raise InputError(f"the gold {query.gold!r} is not one of {', '.join(allowed)}")
            except InputError as error:
                raise InputError(f"{query.origin}: {error}.") from error
        if self.graded and (own := [n for n in self.tool_names if n not in tools.ARGUMENTS]):
            raise InputError(
                f"The agent loop cannot run the tool {own[0]!r}. Set agent.rows=0 to skip it."
            )
        if self.graded and "search" in self.tool_names and "search" not in self.functions():
            raise InputError(
                "The agent's search has nothing to look in. Set corpus.path or tools.search, or "
                "corpus.from_answers=True for an upper bound, or agent.rows=0 to skip the agent."
            )

    @property
    def tool_names(self) -> list[str]:
        return [tool["function"]["name"] for tool in self.tools]

    @property
    def graded(self) -> list[Query]:
        """Those that the agent loop runs."""
        return [query for query in self.queries["test"] if query.answers][: self.config.agent.rows]

    def functions(self) -> dict[str, Callable[[str], Any]]:
        found: dict[str, Callable[[str], Any]] = {"calculator": tools.calculate}
        if self.config.tools.run_python:
            found["python"] = tools.run_python
        if self.config.tools.search:
            found["search"] = own_function(self.config.tools.search, "tools.search")
        elif self.passages:
            found["search"] = tools.searcher(self.passages, self.config.corpus.results)
        return {name: function for name, function in found.items() if name in self.tool_names}

    def encoded(self, queries: list[Query], offered: list[Tool] | None = None) -> list[Encoded]:
        conversations = (opening(self.config.readout.system, query) for query in queries)
        encode = self.model.encode
        return [
            Encoded(encode(turns, offered or self.tools), self.openers) for turns in conversations
        ]

    def plan(self) -> dict[str, Any]:
        every = [query for split in self.queries.values() for query in split]
        return plan_for(self.config, self.model) | {
            "data": {
                "rows": digest([vars(query) | {"origin": ""} for query in every]),
                "tokens": digest([digest(row) for row in self.encoded(every)]),
                "corpus": digest(self.passages),
            },
            "splits": {name: [query.id for query in split] for name, split in self.queries.items()},
        }


def opening(system: str, query: Query) -> list[dict[str, Any]]:
    turns = ("system", system), ("user", query.text)
    return [{"role": role, "content": text} for role, text in turns if text]


def _queries_and_passages(config: FrozenConfigDict) -> tuple[list[Query], list[str]]:
    paths = {"own": config.data.path} | {name: config[name].path for name in BENCHMARKS}
    sources = [read_queries(name, path) for name, path in paths.items() if path]
    passages = read_passages(config.corpus.path) if config.corpus.path else []
    if config.data.source == "demo":
        if sources:
            raise InputError("This config generates its queries. For files, use own_dial.")
        made, passages = generated.demo(config.seed)
        sources = [made]
    if not sources:
        raise InputError("Name some queries with data.path, popqa.path, gsm8k.path or bbh.path.")
    chosen = [
        q for source in sources for q in splits.sample(source, config.data.sample, config.seed)
    ]
    check_unique(chosen)
    if config.corpus.from_answers:
        facts = (
            q for source in sources for q in source if q.answers and q.kind not in ("gsm8k", "bbh")
        )
        passages += sorted(f"{query.text} {query.answers[0]}." for query in facts)
    return sorted(chosen, key=lambda q: splits.shuffle_key(config.seed, f"order {q.id}")), passages
