"""The settings of a screen."""

import dataclasses

from sakiko_jax.studies import configs

_CHECKS: dict[str, configs.Rule] = {
    "seed": configs.SEED,
    "decoys": configs.between(1, 2000),
    "fdp": configs.SHARE,
    "min_lift": configs.SHARE,
    "min_support": configs.POSITIVE,
    "lift": configs.one_of("standardised", "paper"),
}


@dataclasses.dataclass(frozen=True)
class Settings:
    seed: int = 0
    decoys: int = 200
    fdp: float = 0.10
    min_lift: float = 0.10
    min_support: int = 8
    lift: str = "standardised"
    pairs: bool = True

    def __post_init__(self) -> None:
        configs.check(dataclasses.asdict(self), _CHECKS)
