"""An audit's settings and rows, checked before any model runs."""

import dataclasses
import warnings
from typing import Any

import numpy as np
from jaxtyping import Float
from ml_collections import FrozenConfigDict
from typing_extensions import override

from sakiko_jax import directions
from sakiko_jax.artifacts.exchange import note_other_family, read_direction
from sakiko_jax.backends.interface import LanguageModel
from sakiko_jax.backends.ported import PortedModel
from sakiko_jax.chat import parsers
from sakiko_jax.engine.request import Point
from sakiko_jax.errors import InputError
from sakiko_jax.models.model import check_experts, check_layer
from sakiko_jax.runs.files import digest
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import examples
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.models import model_for
from sakiko_jax.studies.repair.estimators import ESTIMATORS, Gradients
from sakiko_jax.studies.repair.readouts import Readout, readout_for
from sakiko_jax.studies.repair.sites import Sites, edited_points, sites_for
from sakiko_jax.studies.repair.steps import SPLITS, Inputs
from sakiko_jax.studies.repair.verdicts.terms import parse_cell, parse_channel
from sakiko_jax.studies.scored_actions import with_actions


def check(config: FrozenConfigDict) -> None:
    """Raises InputError for settings that do not go together in an audit."""
    if config.data.source == "demo" or config.readout.parser == "actions":
        raise InputError(
            f"direction.estimator={config.direction.estimator} runs in the paper's preset, which "
            "cannot use the data.source=demo or readout.parser=actions of `sakiko repair`. Use it "
            "with `sakiko run own_data`, or choose an estimator that trains."
        )
    if config.direction.path and config.arms.shuffled:
        raise InputError("arms.shuffled refits the direction, so it cannot go with direction.path.")
    if config.data.folds and config.channels.steered > 1:
        raise InputError("A cross-fit steers one channel, so channels.steered must be 1.")
    if needs_gradients(config) and not readout_for(config).IS_CONTINUOUS:
        raise InputError(
            "Generated decisions have no gradient. Set direction.estimator to difference_of_means."
        )


def needs_gradients(config: FrozenConfigDict) -> bool:
    """Whether the direction is estimated here, and from gradients."""
    evidence = ESTIMATORS[config.direction.estimator].evidence
    return evidence is Gradients and not config.direction.path


_DEFAULT_SITE = "mlp_out"


@dataclasses.dataclass(frozen=True)
class PaperInputs(Inputs):
    """`Inputs`, and these.

    Attributes:
      readout: How a decision is read.
      given: The unit vector in `direction.path`; None if one is to be estimated.
    """

    readout: Readout
    given: Float[np.ndarray, " D"] | None

    @property
    def injected_at(self) -> list[Point]:
        """Where the edit acts. With several points, a direction is their vectors end to end."""
        return edited_points(self.sites.inject, self.config.sites.more_layers)

    @property
    def wrong_layers(self) -> list[Point]:
        """Where the wrong-layer control acts."""
        return _wrong_layers(self.config, self.sites, self.model)

    @classmethod
    def read(cls, config: FrozenConfigDict, model: Any) -> "PaperInputs":
        """Reads, splits and encodes the config's rows, for the user's `model` or the config's.

        Raises:
          InputError: For a bad row, or a setting that does not suit the rows or the model.
        """
        decisions = examples.read(config)
        config = with_actions(config, decisions)
        if config.channels.primary:
            parse_channel(config.channels.primary, config.readout.actions)
        if config.direction.transition:
            parse_cell(config.direction.transition, config.readout.actions)
        model = model_for(config, model)
        sites, given = sites_for(config, model.identity.layers), None
        if config.direction.path:
            sites, given = _given_direction(config, sites, model)
        _check_more_layers(config, sites, model)
        edited = edited_points(sites.inject, config.sites.more_layers)
        wrong = _wrong_layers(config, sites, model)
        for site, layer in [*wrong, *edited]:
            check_experts(config.sites.experts, site, model.identity.experts[layer])
        if edited[1:] and "wrong_layer" in config.arms.controls and {*edited} & {*wrong}:
            warnings.warn(
                f"The wrong-layer control edits the layers {[i for _, i in wrong]}, which overlap "
                "the edit's own, so it may do as well. To part them, move sites.observe_layer.",
                stacklevel=1,
            )
        readout = readout_for(config).of(config.readout, model, decisions)
        splits = examples.split_and_encode(
            decisions, SPLITS, config, model, readout.candidates, readout.longest_reply
        )
        return cls(config, model, sites, splits, readout, given)

    @override
    def plan(self) -> dict[str, Any]:
        shared = [self.model.tokenize(text) for text in self.readout.shared_candidates.values()]
        covers_every_action = len(shared) == len(self.config.readout.actions)
        rows = [row for split in self.splits.values() for row in split]
        return examples.planned(self.config, self.model, self.splits) | {
            "parser": parsers.source_hash(self.config.readout.parser),
            "sites": self.sites._asdict(),
            "direction": None if self.given is None else digest(self.given.tolist()),
            "own_candidates": any(row.decision.candidates for row in rows),
            "shared_candidates": shared if covers_every_action else None,
        }

    @override
    def checkpointed(self, folder: RunFolder) -> Checkpointed:
        return Checkpointed(self.model, folder, self.config)


def _wrong_layers(config: FrozenConfigDict, sites: Sites, model: LanguageModel) -> list[Point]:
    """The edit's layers, moved together so that the first is where the gate reads."""
    (site, observed), (_, first) = sites
    moved = [i + observed - first for i in (first, *config.sites.more_layers)]
    return [(site, min(max(i, 0), model.identity.layers - 1)) for i in moved]


def _check_more_layers(config: FrozenConfigDict, sites: Sites, model: LanguageModel) -> None:
    layers = [sites.inject[1], *config.sites.more_layers]
    for layer in layers:
        check_layer(layer, model.identity.layers)
    if len(set(layers)) < len(layers):
        raise InputError(
            f"The edit is at layer {layers[0]}, so sites.more_layers must name others, once each, "
            f"unlike {layers[1:]}."
        )
    if layers[1:] and config.readout.parser and not isinstance(model, PortedModel):
        raise InputError("A model of your own writes under one edit, so unset sites.more_layers.")


def _given_direction(
    config: FrozenConfigDict, sites: Sites, model: LanguageModel
) -> tuple[Sites, Float[np.ndarray, " D"]]:
    """The sites with the edit where `direction.path` puts it, and that file's unit vector."""
    path, layer = config.direction.path, config.sites.inject_layer
    if not config.channels.primary or config.channels.steered > 1:
        raise InputError("With direction.path, name the one channel it is for in channels.primary.")
    # A .svec file has a site by convention, which only a site that the user chose overrides.
    is_conventional = path.lower().endswith(".svec") and config.sites.site == _DEFAULT_SITE
    site = None if is_conventional else config.sites.site
    more = list(config.sites.more_layers)
    given = read_direction(path, site, [] if layer is None else [layer, *more])
    note_other_family(given, model)
    if layer is None and len(given.vectors) == 1:
        (layer,) = given.vectors
    if not {layer, *more} <= {*given.vectors}:
        raise InputError(
            f"{path} has vectors for layers {sorted(given.vectors)}. Name the one to audit in "
            "sites.inject_layer, and any others of them in sites.more_layers."
        )
    if given.experts and given.experts != config.sites.experts:
        raise InputError(
            f"{path} is gated on the experts {given.experts}. Set sites.experts to them."
        )
    check_layer(layer, model.identity.layers)
    model.identity.check_width(path, len(given.vectors[layer]))
    vector = np.concatenate([given.vectors[i] for i in (layer, *more)])
    unit = np.asarray(directions.unit(np.sign(given.budget) * vector))
    return Sites((given.site, sites.observe[1]), (given.site, layer)), unit
