"""An audit's checked input."""

import dataclasses
import functools
from typing import Any, cast

import numpy as np
from jaxtyping import Float
from ml_collections import FrozenConfigDict

from sakiko_jax.backends.interface import LanguageModel
from sakiko_jax.models.model import check_experts
from sakiko_jax.runs.files import digest
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import examples
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.models import model_for
from sakiko_jax.studies.repair.baseline import Baseline, Sites, sites_for
from sakiko_jax.studies.repair.config import check_actions
from sakiko_jax.studies.repair.paper import exchange
from sakiko_jax.studies.repair.readouts import Generated
from sakiko_jax.studies.scored_actions import CandidateTexts, with_actions

SPLITS = ("train", "dev", "test")


@dataclasses.dataclass(frozen=True)
class Audit:
    config: FrozenConfigDict
    model: LanguageModel
    generated: Generated | None
    sites: Sites
    given: Float[np.ndarray, " D"] | None  # A direction made elsewhere.
    shared: dict[str, str]  # Candidates, by action.
    rows: examples.Splits

    @classmethod
    def read(cls, config: FrozenConfigDict, model: Any) -> "Audit":
        decisions = examples.read(config)
        config = with_actions(config, decisions)
        check_actions(config)
        readout, model = config.readout, model_for(config, model)
        sites, given = sites_for(config, model.identity.layers), None
        if config.direction.path:
            sites, given = exchange.imported(config, sites, model.identity)
        for site, layer in sites:  # The wrong-layer arm is gated too.
            check_experts(config.sites.experts, site, model.identity.experts[layer])
        encode = functools.partial(examples.split_and_encode, decisions, SPLITS, config, model)
        if readout.parser:
            rows = encode(lambda _: [[] for _ in readout.actions], readout.max_tokens)
            return cls(config, model, Generated(model, readout), sites, given, {}, rows)
        texts = CandidateTexts.of(readout, model, decisions)
        rows = encode(texts.token_ids)
        return cls(config, model, None, sites, given, texts.shared, rows)

    def plan(self) -> dict[str, Any]:
        whole = len(self.shared) == len(self.config.readout.actions)
        shared = [self.model.tokenize(text) for text in self.shared.values()]
        return examples.planned(self.config, self.model, self.rows) | {
            "parser": self.generated and self.generated.parser_hash(),
            "sites": self.sites._asdict(),
            "direction": None if self.given is None else digest(self.given.tolist()),
            "own_candidates": any(r.decision.candidates for s in self.rows.values() for r in s),
            "shared_candidates": shared if whole else None,
        }

    def checkpointed(self, folder: RunFolder) -> Checkpointed:
        parsed = self.generated and [self.config.readout.to_dict(), self.generated.parser_hash()]
        return Checkpointed(
            cast(LanguageModel, self.generated) or self.model, folder, self.config, parsed
        )

    def development_baseline(self, checkpointed: Checkpointed) -> tuple[Baseline, Baseline]:
        rows, count = self.rows["train"] + self.rows["dev"], len(self.rows["train"])
        both = Baseline.measure("Baseline on train and dev", rows, self.sites, checkpointed)
        return both.part(np.arange(count)), both.part(np.arange(count, len(rows)))

    def test_baseline(self, checkpointed: Checkpointed) -> Baseline:
        return Baseline.measure("Baseline on test", self.rows["test"], self.sites, checkpointed)
