"""A fitted model: a blend of learners' log-odds, and its calibration."""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from propense.arrays import Floats
from propense.models.boosted import Boosted
from propense.models.factors import Factors
from propense.models.gbdt_lr import LeafModel
from propense.models.mixture import Mixture
from propense.models.sample import Inputs
from propense.partitions import Executor
from propense.progress import counted
from propense.training.calibration import Calibration

Member: TypeAlias = Boosted | Mixture | Factors | LeafModel


@dataclass(frozen=True)
class Predictor:
    """``calibration(sum of shares * members)``."""

    members: tuple[Member, ...]
    shares: tuple[float, ...]
    calibration: Calibration

    def __post_init__(self) -> None:
        if not len(self.members) == len(self.shares) > 0:
            raise ValueError("the learners and their shares differ in number")

    @property
    def reads_dense(self) -> bool:
        """Whether a member needs the dense form of its input."""
        return any(isinstance(member, Boosted) for member in self.members)

    @property
    def reads_sparse(self) -> bool:
        """Whether a member needs the sparse form."""
        return not all(isinstance(member, Boosted) for member in self.members)

    def log_odds(self, inputs: Inputs, executor: Executor) -> Floats:
        """Each row's calibrated log-odds."""
        pairs = ((member, share) for member, share in zip(self.members, self.shares, strict=True) if share)
        return self.calibration(np.sum([share * member.log_odds(inputs, executor) for member, share in pairs], axis=0))

    def shifted(self, by: float) -> "Predictor":
        """The same, with every log-odds higher by `by`."""
        return replace(self, calibration=self.calibration.shifted(by))

    def describe(self) -> str:
        """The members in words."""
        if len(self.members) == 1:
            return _describe(self.members[0])
        return "; ".join(
            f"{share:.0%} {_describe(m)}" for m, share in zip(self.members, self.shares, strict=True) if share
        )


def _describe(member: Member) -> str:
    if isinstance(member, Boosted):
        parts = [f"a linear model on {len(member.linear.coef)} features"] * bool(member.linear.coef.any())
        return " and ".join(parts + [counted(len(member.trees), "tree")] * bool(len(member.trees))) or "a constant"
    if isinstance(member, Factors):
        return f"FM with {counted(member.n_factors, 'factor')}"
    if isinstance(member, LeafModel):
        return f"GBDT+LR with {counted(sum(map(len, member.leaves.halves)), 'tree')}"
    return f"MLR with {counted(member.head.regions, 'region')}" if member.head.regions else "LR"
