"""Reads and checks the dial's queries, tools and corpus, before any weights are loaded."""

import dataclasses
from typing import Any

from ml_collections import FrozenConfigDict

from sakiko_jax.backends.interface import LanguageModel
from sakiko_jax.chat import sizes
from sakiko_jax.chat.messages import Message, Tool
from sakiko_jax.chat.openers import opener_texts
from sakiko_jax.chat.parsers import own_function
from sakiko_jax.chat.system import with_system
from sakiko_jax.data import splits
from sakiko_jax.data.decisions import check_unique, read_tools
from sakiko_jax.data.queries import NO_CALL, Query, read_queries
from sakiko_jax.data.text import read_passages
from sakiko_jax.errors import InputError
from sakiko_jax.models.model import check_layer
from sakiko_jax.runs.files import digest
from sakiko_jax.studies.checkpointing import Encoded
from sakiko_jax.studies.examples import check_length
from sakiko_jax.studies.models import model_for, plan_for
from sakiko_jax.studies.propensity import tools
from sakiko_jax.studies.propensity.config import BENCHMARKS, SPLITS, deepest_layer
from sakiko_jax.studies.propensity.demo import demo_queries
from sakiko_jax.studies.propensity.tools import Functions

_KINDS_WITHOUT_FACTS = ("gsm8k", "bbh")  # Their answers are worked out, not looked up.


@dataclasses.dataclass(frozen=True)
class Inputs:
    """What every step of the dial works from.

    Attributes:
      config: The study's settings.
      model: That is steered.
      queries: By split, each in a shuffled order, so that its first few are a fair sample.
      tools: The schemas on offer to queries that have none of their own.
      passages: What the agent's search looks in.
      openers: Token ids of a call's opener, and perhaps of a direct reply's.
      layers: Those on the map, in ascending order.
    """

    config: FrozenConfigDict
    model: LanguageModel
    queries: dict[str, list[Query]]
    tools: list[Tool]
    passages: list[str]
    openers: list[list[int]]
    layers: list[int]

    @classmethod
    def read(cls, config: FrozenConfigDict, model: Any) -> "Inputs":
        """Reads the files that a config names.

        Args:
          config: The dial's.
          model: What the user passed to `run`; None for the model that the config names.

        Raises:
          InputError: If a setting or a query is invalid, or the agent loop could not run its tools.
        """
        queries, passages = _queries_and_passages(config)
        model = model_for(config, model)
        inputs = cls(
            config=config,
            model=model,
            layers=_layers(config, model.identity.layers),
            queries=_by_split(config, queries),
            tools=_shared_tools(config, queries),
            passages=passages,
            openers=[
                *map(model.tokenize, opener_texts(config.readout, model.call_text, model.tokenize))
            ],
        )
        inputs._check_queries(queries)
        if inputs.agent_queries:
            inputs._check_tools_can_run()
        return inputs

    @property
    def tool_names(self) -> list[str]:
        """Of the tools on offer, in their order."""
        return [tool["function"]["name"] for tool in self.tools]

    @property
    def agent_queries(self) -> list[Query]:
        """Those that the agent loop runs: the first `agent.rows` test queries with answers."""
        return [query for query in self.queries["test"] if query.answers][: self.config.agent.rows]

    def functions(self) -> Functions:
        """What runs each of the tools on offer, for those that the config lets run."""
        runnable: Functions = {"calculator": tools.calculate}
        if self.config.tools.run_python:
            runnable["python"] = tools.run_python
        if self.config.tools.search:
            runnable["search"] = own_function(self.config.tools.search, "tools.search")
        elif self.passages:
            runnable["search"] = tools.searcher(self.passages, self.config.corpus.results)
        own = (tool["function"]["name"] for query in self.agent_queries for tool in query.tools)
        names = {*self.tool_names, *own}
        return {name: function for name, function in runnable.items() if name in names}

    def offered(self, query: Query) -> list[Tool]:
        """The tools that a query is offered: its own, or else the study's."""
        return list(query.tools) or self.tools

    def encoded(self, queries: list[Query], offered: list[Tool] | None = None) -> list[Encoded]:
        """Queries as prompts that offer some tools, by default all, with openers as candidates."""
        system = self.config.readout.system
        prompts = (
            self.model.encode(first_messages(system, query), offered or self.offered(query))
            for query in queries
        )
        return [Encoded(prompt, self.openers) for prompt in prompts]

    def plan(self) -> dict[str, Any]:
        """What is frozen: the settings, the splits, and the model, queries and corpus by hash."""
        queries = [query for split in self.queries.values() for query in split]
        return plan_for(self.config, self.model) | {
            "data": {
                "rows": digest([query.content() for query in queries]),
                "tokens": digest([digest(row) for row in self.encoded(queries)]),
                "corpus": digest(self.passages),
            },
            "splits": {name: [query.id for query in split] for name, split in self.queries.items()},
        }

    def _check_queries(self, queries: list[Query]) -> None:
        if len(self.queries["train"]) < 2:
            raise InputError("A direction needs at least two train queries.")
        model, max_tokens = self.model.identity, self.config.generation.max_tokens
        for query in queries:
            offered = self.offered(query)
            actions = [*(tool["function"]["name"] for tool in offered), NO_CALL]
            try:
                messages = first_messages("", query)
                sizes.check_tokens(messages, offered, model.max_length, self.model.tokenize)
                (row,) = self.encoded([query])
                check_length(query.id, row, max_tokens, model.max_length, model)
                if query.gold not in (None, *actions):
                    raise InputError(f"the gold {query.gold!r} is not one of {', '.join(actions)}")
            except InputError as error:
                raise InputError(f"{query.origin}: {error}.") from error

    def _check_tools_can_run(self) -> None:
        offered = (tool for query in self.agent_queries for tool in self.offered(query))
        names = dict.fromkeys(tool["function"]["name"] for tool in offered)
        for name in names:
            if name not in tools.ARGUMENTS:
                raise InputError(
                    f"The agent loop cannot run the tool {name!r}. Set agent.rows=0 to skip it."
                )
        if "search" in names and "search" not in self.functions():
            raise InputError(
                "The agent's search has nothing to look in. Set corpus.path or tools.search, or "
                "corpus.from_answers=True for an upper bound, or agent.rows=0 to skip the agent."
            )


def first_messages(system: str, query: Query) -> list[Message]:
    """The start of a conversation: the query, with the `system` prompt if it has none."""
    return with_system(query.messages or [{"role": "user", "content": query.text}], system)


def _shared_tools(config: FrozenConfigDict, queries: list[Query]) -> list[Tool]:
    """Those of `tools.path`; or else the list that every query has, or else the standard ones."""
    if config.tools.path:
        return read_tools(config.tools.path)
    first = queries[0].tools
    return list(first) if first and all(q.tools == first for q in queries) else tools.STANDARD


def _layers(config: FrozenConfigDict, depth: int) -> list[int]:
    layers = config.dial.layers or range(depth)
    for layer in layers:
        check_layer(layer, depth)
    if min(layers) > deepest_layer(config, depth):
        raise InputError("Every one of dial.layers is deeper than dial.deepest allows.")
    return sorted(set(layers))


def _by_split(config: FrozenConfigDict, queries: list[Query]) -> dict[str, list[Query]]:
    """Equal texts stay in one split, and kinds are balanced."""
    shares = dict(zip(SPLITS, config.data.splits, strict=True))
    texts, kinds = [query.text for query in queries], [query.kind for query in queries]
    by_split: dict[str, list[Query]] = {name: [] for name in SPLITS}
    for query, name in zip(queries, splits.assign(texts, kinds, shares, config.seed), strict=True):
        by_split[name].append(query)
    return by_split


def _queries_and_passages(config: FrozenConfigDict) -> tuple[list[Query], list[str]]:
    """A shuffled sample from each source of queries, and the corpus."""
    paths = {"own": config.data.path} | {name: config[name].path for name in BENCHMARKS}
    sources = [read_queries(name, path) for name, path in paths.items() if path]
    passages = read_passages(config.corpus.path) if config.corpus.path else []
    if config.data.source == "demo":
        if sources:
            raise InputError("This config generates its queries. For files, use own_dial.")
        generated, passages = demo_queries(config.seed)
        sources = [generated]
    if not sources:
        raise InputError("Name some queries with data.path, popqa.path, gsm8k.path or bbh.path.")
    queries: list[Query] = []
    for source in sources:
        queries += splits.sample(source, config.data.sample, config.seed)
    check_unique(queries)
    if config.corpus.from_answers:
        passages += sorted(
            f"{query.text} {query.answers[0]}."
            for source in sources
            for query in source
            if query.answers and query.kind not in _KINDS_WITHOUT_FACTS
        )
    queries.sort(key=lambda query: splits.shuffle_key(config.seed, f"order {query.id}"))
    return queries, passages
