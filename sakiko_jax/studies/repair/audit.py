"""An audit's checked input."""

import dataclasses
import functools
from typing import Any

import numpy as np
from jaxtyping import Float
from ml_collections import FrozenConfigDict

from sakiko_jax.models.model import check_experts
from sakiko_jax.runs.files import digest
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import candidates, examples
from sakiko_jax.studies.own_model import subject_for
from sakiko_jax.studies.passes import Passes
from sakiko_jax.studies.repair import travel
from sakiko_jax.studies.repair.baseline import Baseline, Sites, sites_for
from sakiko_jax.studies.repair.config import check_actions
from sakiko_jax.studies.repair.generated import Generated
from sakiko_jax.studies.subject import Subject

SPLITS = ("train", "dev", "test")


@dataclasses.dataclass(frozen=True)
class Audit:
    config: FrozenConfigDict
    subject: Subject
    generated: Generated | None
    sites: Sites
    given: Float[np.ndarray, " D"] | None  # A direction made elsewhere.
    shared: dict[str, str]  # Candidates, by action.
    rows: examples.Splits

    @classmethod
    def read(cls, config: FrozenConfigDict, model: Any) -> "Audit":
        decisions = examples.read(config)
        config = examples.with_actions(config, decisions)
        check_actions(config)
        readout, subject = config.readout, subject_for(config, model)
        sites, given = sites_for(config, subject.identity.layers), None
        if config.direction.path:
            sites, given = travel.imported(config, sites, subject.identity)
        for site, layer in sites:  # The wrong-layer arm is gated too.
            check_experts(config.sites.experts, site, subject.identity.experts[layer])
        encode = functools.partial(examples.split_and_encode, decisions, SPLITS, config, subject)
        if readout.parser:
            rows = encode(lambda _: [[] for _ in readout.actions], readout.max_tokens)
            return cls(config, subject, Generated(subject, readout), sites, given, {}, rows)
        shared = candidates.shared_texts(readout, subject.encoder, decisions)
        rows = encode(functools.partial(examples.candidate_ids, readout, subject, shared))
        return cls(config, subject, None, sites, given, shared, rows)

    def plan(self) -> dict[str, Any]:
        whole = len(self.shared) == len(self.config.readout.actions)
        shared = [self.subject.encoder.text_ids(text) for text in self.shared.values()]
        return examples.planned(self.config, self.subject, self.rows) | {
            "parser": self.generated and self.generated.parser_hash(),
            "sites": self.sites._asdict(),
            "direction": None if self.given is None else digest(self.given.tolist()),
            "own_candidates": any(r.decision.candidates for s in self.rows.values() for r in s),
            "shared_candidates": shared if whole else None,
        }

    def passes(self, folder: RunFolder) -> Passes:
        parsed = self.generated and [self.config.readout.to_dict(), self.generated.parser_hash()]
        return Passes(self.generated or self.subject, folder, self.config, parsed)

    def development_baseline(self, passes: Passes) -> tuple[Baseline, Baseline]:
        rows, count = self.rows["train"] + self.rows["dev"], len(self.rows["train"])
        both = Baseline.measure("Baseline on train and dev", rows, self.sites, passes)
        return both.part(np.arange(count)), both.part(np.arange(count, len(rows)))

    def test_baseline(self, passes: Passes) -> Baseline:
        return Baseline.measure("Baseline on test", self.rows["test"], self.sites, passes)
