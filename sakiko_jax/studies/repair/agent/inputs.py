"""An agent's log as checked, split and encoded rows. No model runs here."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, TypedDict, cast

from ml_collections import FrozenConfigDict
from typing_extensions import override

from sakiko_jax.artifacts.fix import BIAS, FORCE, PROMPT
from sakiko_jax.backends.ported import PortedModel
from sakiko_jax.chat import candidates, parsers
from sakiko_jax.chat.actions import ACTIONS
from sakiko_jax.chat.system import with_system
from sakiko_jax.data import benchmarks, demo_agents, splits, unrelated
from sakiko_jax.data.agent_log import read_agent_log
from sakiko_jax.data.decisions import Decision
from sakiko_jax.data.requests import read_requests
from sakiko_jax.errors import InputError
from sakiko_jax.models.model import Model
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.runs.files import digest
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import examples
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.examples import Example
from sakiko_jax.studies.models import model_for
from sakiko_jax.studies.repair.agent import method_sources
from sakiko_jax.studies.repair.agent.grading import ActionReader
from sakiko_jax.studies.repair.sites import Sites, sites_for
from sakiko_jax.studies.repair.steps import SPLITS, Inputs

_MOST_UNLABELLED = 200  # That are ranked for labelling. Each costs a pass over its prompt.


def check(config: FrozenConfigDict) -> None:
    """Raises InputError for settings that do not go with a trained edit."""
    if not (config.readout.parser and config.licence.binding == "certified"):
        raise InputError(
            "A trained edit is judged on written replies under the certified licence, so it needs "
            "a readout.parser and licence.binding=certified. Start from the config agent_log."
        )
    if config.readout.parser == "actions":
        named = {*config.readout.actions, *config.readout.candidates}
        if unknown := sorted(named - {*ACTIONS, parsers.NO_CALL}):
            raise InputError(
                f"readout.actions or readout.candidates names {unknown[0]!r}, and the parser's "
                f"actions are {', '.join(ACTIONS)}."
            )
    if config.contest.line and PROMPT not in config.contest.rivals:
        raise InputError("contest.line is for the rival prompt, which contest.rivals leaves out.")
    if config.side_effects.path and not config.side_effects.rows:
        raise InputError("side_effects.path is given, but side_effects.rows is 0. Raise that.")
    if config.data.source in ("toolbox", "log"):
        raise InputError(f"A trained edit cannot use data.source={config.data.source}.")


class RowCounts(TypedDict):
    """What a log holds.

    Attributes:
      rows: The labelled ones that the run uses.
      unlabelled: Those that are set aside.
      gold: The labelled ones, by action.
    """

    rows: int
    unlabelled: int
    gold: dict[str, int]


@dataclasses.dataclass(frozen=True)
class Rows:
    """The rows of a config, before they are split.

    Attributes:
      reader: Of actions, in the vocabulary of these labels.
      labelled: Those that the run uses, sorted by id.
      unlabelled: Those that are set aside for want of a label.
      left_out: How many more there were, by the reason.
      assumed_right: Whether the labels are only the log's own assistant turns.
    """

    reader: ActionReader
    labelled: list[Decision]
    unlabelled: list[Decision]
    left_out: dict[str, int]
    assumed_right: bool

    @classmethod
    def read(cls, config: FrozenConfigDict, model: PortedModel) -> "Rows":
        """Reads the file, benchmark or demo that `config.data` names, and checks its labels.

        Raises:
          InputError: If there is no file, or a row or a label in it is wrong.
        """
        data, reader, unlabelled, left_out = config.data, ActionReader.of(config, model), [], {}
        assumed_right = False
        if data.source in benchmarks.NAMES:
            labelled = benchmarks.load(data.source, data.path)
        elif data.source == "demo":
            if data.path:
                raise InputError("The demo generates its rows. For your own: sakiko repair FILE.")
            labelled = demo_agents.generate(config.seed)
        elif data.path:
            log = read_agent_log(data.path, reader.message_action)
            labelled, unlabelled, left_out = log.labelled, log.unlabelled, log.left_out()
            assumed_right = log.is_good_conversations
        else:
            raise InputError("Name your file of requests: sakiko repair FILE --workdir DIR.")
        reader, labelled = reader.with_labels(labelled, config.readout.actions)
        used = splits.sample_groups(labelled, data.sample, config.seed)
        left_out["rows beyond data.sample"] = len(labelled) - len(used)
        reasons = {reason: count for reason, count in left_out.items() if count}
        return cls(reader, sorted(used, key=lambda row: row.id), unlabelled, reasons, assumed_right)

    def counts(self) -> RowCounts:
        """How many there are of each kind."""
        gold = collections.Counter(row.gold for row in self.labelled)
        return {
            "rows": len(self.labelled),
            "unlabelled": len(self.unlabelled),
            "gold": dict(sorted(gold.items())),
        }


@dataclasses.dataclass(frozen=True)
class AgentInputs(Inputs):
    """`Inputs`, and these.

    Attributes:
      model: One that can be trained through.
      rows: As they were read.
      to_rank: A sample of the unlabelled rows, to find those that are worth labelling.
      unrelated: Requests that have nothing to do with the fix, on which to see its side effects.
      entrants: Those of `contest.entrants`, by name.
    """

    model: PortedModel
    rows: Rows
    to_rank: list[Example]
    unrelated: list[Example]
    entrants: dict[str, method_sources.Source]

    @classmethod
    def read(cls, config: FrozenConfigDict, model: Any) -> "AgentInputs":
        """Reads, splits and encodes the config's rows, for the user's `model` or the config's.

        Raises:
          InputError: For a bad row, too few rows, or a setting that does not suit the model.
        """
        model = _ported(config, model)
        sites, rows = _sites(config, model.identity.layers), Rows.read(config, model)
        labelled = _encoded(rows.labelled, config, model)
        assigned = _assign(rows.labelled, config)
        by_split = {
            name: [row for row, split in zip(labelled, assigned, strict=True) if split == name]
            for name in SPLITS
        }
        _check_support_is_possible(by_split["train"], config)
        to_rank = _to_rank(rows.unlabelled, by_split["test"], config, model)
        other_traffic = _unrelated(by_split["train"], config, model)
        entrants = method_sources.find(config, model, sites.inject)
        return cls(config, model, sites, by_split, rows, to_rank, other_traffic, entrants)

    @property
    def reader(self) -> ActionReader:
        """Of the actions that replies take."""
        return self.rows.reader

    def opening(self, action: str) -> list[int]:
        """How a reply that takes an action is made to begin; empty if nothing says how."""
        given = self.config.readout.candidates.get(action)
        text = given or candidates.default_candidate(
            action, self.model.call_text, self.model.tokenize
        )
        return self.model.tokenize(text) if text else []

    @property
    def needs_margins(self) -> bool:
        """Whether a rival acts on the opener's logit."""
        return bool({BIAS, FORCE} & {*self.config.contest.rivals})

    @functools.cached_property
    def opener(self) -> int:
        """The token that the rivals bias and ban: the first of a call's opening."""
        return self.opening(candidates.CALL)[0]

    def with_line(self, rows: Sequence[Example], line: str) -> list[Example]:
        """The `rows`, with a `line` that ends their system prompt wherever there is room for it."""

        def lengthened(row: Example) -> Example:
            messages = with_system(row.decision.messages, self.config.readout.system, line)
            prompt = self.model.encode(messages, row.decision.tools)
            if self.model.identity.no_room(len(prompt), self.config.readout.max_tokens):
                return row
            return row._replace(encoded=row.encoded._replace(prompt=prompt))

        return [*map(lengthened, rows)]

    @override
    def plan(self) -> dict[str, Any]:
        planned = examples.planned(self.config, self.model, self.splits)
        planned["data"] |= {
            "gold_replies": digest([row.gold_reply for row in self.rows.labelled]),
            "to_rank": digest([row.encoded for row in self.to_rank]),
            "counts": {**self.rows.counts(), "left_out": self.rows.left_out},
        }
        if self.unrelated:
            planned["data"]["unrelated"] = digest([row.encoded for row in self.unrelated])
        if sources := self.entrants.items():
            planned["config"]["contest"]["entrants"] = {name: x.described for name, x in sources}
            planned["entrants"] = {name: x.content for name, x in sources}
        parser = parsers.source_hash(self.config.readout.parser)
        return planned | {"parser": parser, "sites": self.sites._asdict()}

    @override
    def unplanned(self, arrays: Arrays) -> str:
        """The user's function may read files and globals, which its own text does not show."""
        functions = (name for name, source in self.entrants.items() if source.is_function)
        prefixes = tuple(map(method_sources.array_prefix, functions))
        made = {name: x.tolist() for name, x in sorted(arrays.items()) if name.startswith(prefixes)}
        return digest(made) if made else ""

    @override
    def checkpointed(self, folder: RunFolder) -> Checkpointed:
        parser = self.config.readout.parser  # It decides where a reply may stop early.
        return Checkpointed(self.model, folder, self.config, [parser, parsers.source_hash(parser)])


def checked_rows(config: FrozenConfigDict) -> Rows:
    """A config's rows, once each is known to fit the model. It loads no weights."""
    model = _ported(config, None)
    rows = Rows.read(config, model)
    _encoded(rows.labelled, config, model)
    return rows


def _ported(config: FrozenConfigDict, model: Any) -> PortedModel:
    if model is not None and not isinstance(model, Model):
        raise InputError(
            "A trained edit needs a model from `sj.load`. To audit a model of your own, use the "
            "paper's preset, such as the config own_data."
        )
    return cast(PortedModel, model_for(config, model))


def _encoded(
    rows: Sequence[Decision], config: FrozenConfigDict, model: PortedModel
) -> list[Example]:
    """Each row's prompt, which is checked to leave room for the longest reply."""
    written = max(config.readout.max_tokens, config.training.tokens)
    return [examples.encode(row, config, model, lambda _: [], written) for row in rows]


def _to_rank(
    unlabelled: list[Decision], test: list[Example], config: FrozenConfigDict, model: PortedModel
) -> list[Example]:
    """A sample, less turns of sealed dialogues, whose history would show test rows."""
    sealed, sample = {row.decision.unit for row in test}, []
    others = [row for row in unlabelled if row.messages and row.unit not in sealed]
    for row in splits.sample(others, _MOST_UNLABELLED, config.seed):
        # A row that is set aside must not stop the run by being too long.
        with contextlib.suppress(InputError):
            sample += _encoded([row], config, model)
    return sample


def _unrelated(train: list[Example], config: FrozenConfigDict, model: PortedModel) -> list[Example]:
    """A sample of the user's file, or else built-in requests that are offered the agent's tools."""
    path, count = config.side_effects.path, config.side_effects.rows
    if not count:
        return []
    if path:
        return _encoded(splits.sample(read_requests(path), count, config.seed), config, model)
    sample = []
    for row in unrelated.generate([row.decision.tools for row in train], count, config.seed):
        with contextlib.suppress(InputError):  # Ours must not stop the run by being too long.
            sample += _encoded([row], config, model)
    return sample


def _sites(config: FrozenConfigDict, layers: int) -> Sites:
    observe, inject = sites_for(config, layers)
    if observe[1] > inject[1] and config.sites.observe_layer is not None:
        raise InputError(
            f"sites.observe_layer is {observe[1]}, above the edit at layer {inject[1]}. A gate "
            "that ships must decide before the edit acts, so put it at or below that layer."
        )
    return Sites(min(observe, inject), inject)


def _assign(rows: Sequence[Decision], config: FrozenConfigDict) -> list[str]:
    shares = dict(zip(SPLITS, config.data.splits, strict=True))
    if not config.data.hold_out_tools:
        return examples.assign(rows, shares, config.seed)
    units = splits.connected([[row.unit, *map(digest, row.tools)] for row in rows])
    if len(set(units)) < len(SPLITS):
        raise InputError(
            f"data.hold_out_tools needs at least {len(SPLITS)} sets of rows that have no tool in "
            f"common, and these rows make {len(set(units))}."
        )
    return splits.assign(units, [row.gold for row in rows], shares, config.seed)


def _check_support_is_possible(train: Sequence[Example], config: FrozenConfigDict) -> None:
    ((action, count),) = collections.Counter(row.decision.gold for row in train).most_common(1)
    if count < (needed := config.support.train_errors):
        raise InputError(
            f"Too few rows to learn a fix from. It needs {needed} errors of one action in train, "
            f"and train has only {count} rows of its commonest action, {action}. Add labelled "
            "rows: a verdict usually takes 400 or more."
        )
