"""Reads and checks a sweep's direction and rows, before any weights are loaded."""

import dataclasses
from typing import Any

from ml_collections import FrozenConfigDict

from sakiko_jax.artifacts.exchange import note_other_family, read_direction
from sakiko_jax.backends.interface import LanguageModel
from sakiko_jax.errors import InputError
from sakiko_jax.models.model import check_experts
from sakiko_jax.runs.files import digest
from sakiko_jax.studies import examples
from sakiko_jax.studies.checkpointing import fingerprint
from sakiko_jax.studies.grid import REAL_DIRECTION, Grid
from sakiko_jax.studies.models import model_for
from sakiko_jax.studies.scored_actions import CandidateTexts, with_actions
from sakiko_jax.studies.sweep.config import SPLITS
from sakiko_jax.studies.sweep.records import Readout


@dataclasses.dataclass(frozen=True)
class Inputs:
    """What every step of a sweep works from.

    Attributes:
      config: With the file's own actions filled in, if it named none.
      model: That is edited.
      grid: The cells, and the real and random directions.
      rows: Encoded, by split.
      readout: How scores become a gain.
    """

    config: FrozenConfigDict
    model: LanguageModel
    grid: Grid
    rows: examples.Splits
    readout: Readout

    @classmethod
    def read(cls, config: FrozenConfigDict, model: Any) -> "Inputs":
        """Reads the files that a config names.

        Args:
          config: A sweep's.
          model: What the user passed to `run`; None for the model that the config names.

        Raises:
          InputError: If a setting or a row is invalid, or the direction does not fit the model.
        """
        if not config.direction.path:
            raise InputError("Name the direction's file with --config.direction.path=FILE.")
        model = model_for(config, model)
        grid = _read_grid(config, model)
        config, rows = _read_rows(config, model)
        readout = Readout(
            actions=() if config.readout.token else config.readout.actions,
            sign=-1 if config.readout.goal == "lower" else 1,
        )
        return cls(config, model, grid, rows, readout)

    def plan(self) -> dict[str, Any]:
        """What is frozen: the settings, and the model, rows and real direction by content."""
        # The random directions follow from the real one and the seed.
        vectors = {layer: every[[REAL_DIRECTION]] for layer, every in self.grid.vectors.items()}
        real_edits = dataclasses.replace(self.grid, vectors=vectors).edits()
        direction = digest([fingerprint(edit) for edit in real_edits])
        return examples.planned(self.config, self.model, self.rows) | {"direction": direction}


def _read_grid(config: FrozenConfigDict, language_model: LanguageModel) -> Grid:
    path, sweep = config.direction.path, config.sweep
    site, model = config.direction.site or None, language_model.identity
    direction = read_direction(path, site, sweep.layers)
    if site not in (None, direction.site):
        raise InputError(f"{path} is for the site {direction.site}, not {site}.")
    note_other_family(direction, language_model)
    model.check_width(path, len(next(iter(direction.vectors.values()))))
    grid = Grid.of(
        direction, model.layers, sweep.layers, sweep.ops, sweep.strengths, sweep.random, config.seed
    )
    for layer in grid.vectors:
        check_experts(grid.experts, grid.site, model.experts[layer])
    return grid


def _read_rows(
    config: FrozenConfigDict, model: LanguageModel
) -> tuple[FrozenConfigDict, examples.Splits]:
    """The config with its actions settled, and rows whose candidates are those or the token."""
    decisions = examples.read(config, labelled=not config.readout.token)
    if config.readout.token:
        token = [model.tokenize(config.readout.token)]
        return config, examples.split_and_encode(decisions, SPLITS, config, model, lambda _: token)
    config = with_actions(config, decisions)
    candidates = CandidateTexts.of(config.readout, model, decisions).token_ids
    return config, examples.split_and_encode(decisions, SPLITS, config, model, candidates)
