"""An agent's log as checked, split and encoded rows. No model runs here."""

import collections
import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any, cast

from ml_collections import FrozenConfigDict

from sakiko_jax.backends.ported import PortedModel
from sakiko_jax.chat import parsers
from sakiko_jax.data import benchmarks, demo_agents, splits
from sakiko_jax.data.agent_log import read_agent_log
from sakiko_jax.data.decisions import Decision
from sakiko_jax.errors import InputError
from sakiko_jax.models.model import Model
from sakiko_jax.runs.files import digest
from sakiko_jax.studies import examples
from sakiko_jax.studies.examples import Example
from sakiko_jax.studies.models import model_for
from sakiko_jax.studies.repair.agent.readout import Readout
from sakiko_jax.studies.repair.baseline import Sites, sites_for
from sakiko_jax.studies.repair.inputs import SPLITS

_MOST_UNLABELLED = 200  # That are ranked for labelling. Each costs a pass over its prompt.


@dataclasses.dataclass(frozen=True)
class Rows:
    """The rows of a config, before they are split.

    Attributes:
      labelled: Those that the run uses, sorted by id.
      unlabelled: Those that are set aside for want of a label.
      left_out: How many more there were, by the reason.
    """

    readout: Readout
    labelled: list[Decision]
    unlabelled: list[Decision]
    left_out: dict[str, int]

    @classmethod
    def read(cls, config: FrozenConfigDict, readout: Readout) -> "Rows":
        data, unlabelled, left_out = config.data, [], {}
        if data.source in benchmarks.NAMES:
            labelled = benchmarks.load(data.source, data.path)
        elif data.source == "demo":
            if data.path:
                raise InputError("The demo generates its rows. For your own: sakiko repair FILE.")
            labelled = demo_agents.generate(config.seed)
        elif data.path:
            log = read_agent_log(data.path, readout.message_action)
            labelled, unlabelled = log.labelled, log.unlabelled
            left_out["assistant turns before any request"] = log.skipped_greetings
            left_out["assistant turns whose action cannot be read"] = log.skipped_unparsed
        else:
            raise InputError("Name your JSON Lines file: sakiko repair FILE --workdir DIR.")
        readout, labelled = readout.with_labels(labelled, config.readout.actions)
        used = splits.sample_groups(labelled, data.sample, config.seed)
        left_out["rows beyond data.sample"] = len(labelled) - len(used)
        reasons = {reason: count for reason, count in left_out.items() if count}
        return cls(readout, sorted(used, key=lambda row: row.id), unlabelled, reasons)

    def summary(self) -> dict[str, Any]:
        gold = collections.Counter(row.gold for row in self.labelled)
        return {
            "rows": len(self.labelled),
            "unlabelled": len(self.unlabelled),
            "gold": dict(sorted(gold.items())),
        }


@dataclasses.dataclass(frozen=True)
class Inputs:
    """Everything that the protocol works on.

    Attributes:
      sites: Where the gates read, and where the vectors are added.
      splits: The labelled rows of train, dev and test.
      to_rank: A sample of the unlabelled rows, to find those that are worth labelling.
    """

    config: FrozenConfigDict
    model: PortedModel
    sites: Sites
    rows: Rows
    splits: dict[str, list[Example]]
    to_rank: list[Example]

    @classmethod
    def read(cls, config: FrozenConfigDict, model: Any) -> "Inputs":
        model = ported(config, model)
        sites = _sites(config, model.identity.layers)
        rows = Rows.read(config, Readout.of(config, model))
        labelled = encoded(rows.labelled, config, model)
        assigned = _assign(rows.labelled, config)
        by_split = {
            name: [row for row, split in zip(labelled, assigned, strict=True) if split == name]
            for name in SPLITS
        }
        _check_support_is_possible(by_split["train"], config)
        to_rank = _to_rank(rows.unlabelled, by_split["test"], config, model)
        return cls(config, model, sites, rows, by_split, to_rank)

    @property
    def readout(self) -> Readout:
        return self.rows.readout

    def plan(self) -> dict[str, Any]:
        planned = examples.planned(self.config, self.model, self.splits)
        planned["data"] |= {
            "gold_replies": digest([row.gold_reply for row in self.rows.labelled]),
            "to_rank": digest([row.encoded for row in self.to_rank]),
            "counts": self.rows.summary() | {"left_out": self.rows.left_out},
        }
        parser = parsers.source_hash(self.config.readout.parser)
        return planned | {"parser": parser, "sites": self.sites._asdict()}


def ported(config: FrozenConfigDict, model: Any) -> PortedModel:
    if model is not None and not isinstance(model, Model):
        raise InputError(
            "A trained edit needs a model from `sj.load`. To audit a model of your own, use the "
            "paper's preset, such as the config own_data."
        )
    return cast(PortedModel, model_for(config, model))


def encoded(
    rows: Sequence[Decision], config: FrozenConfigDict, model: PortedModel
) -> list[Example]:
    """Each row's prompt, which is checked to leave room for the longest reply."""
    written = max(config.readout.max_tokens, config.training.tokens)
    return [examples.encode(row, config, model, lambda _: [], written) for row in rows]


def _to_rank(
    unlabelled: list[Decision], test: list[Example], config: FrozenConfigDict, model: PortedModel
) -> list[Example]:
    """A sample, less turns of sealed dialogues, whose history would show test rows."""
    sealed, found = {row.decision.unit for row in test}, []
    others = [row for row in unlabelled if row.messages and row.unit not in sealed]
    for row in splits.sample(others, _MOST_UNLABELLED, config.seed):
        # A row that is set aside must not stop the run by being too long.
        with contextlib.suppress(InputError):
            found += encoded([row], config, model)
    return found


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
