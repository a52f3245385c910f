"""A fitted model: a blend of learners' log-odds, and its calibration."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from propense.core.arrays import Floats
from propense.core.executor import Executor
from propense.core.progress import counted
from propense.learners.attributions import Attributions, FeatureGroups, attributions
from propense.learners.dataset import ModelInputs
from propense.learners.fm.model import FMModel
from propense.learners.forest import ForestModel
from propense.learners.gbdt import GBDTModel
from propense.learners.gbdt_lr import GBDTLRModel
from propense.learners.mlp import MLPModel
from propense.learners.mlr.model import MLRModel
from propense.training.calibration import Calibration

DenseMember: TypeAlias = GBDTModel | ForestModel | MLPModel
"""These cannot go on learning from new rows."""
FittedModel: TypeAlias = DenseMember | MLRModel | FMModel | GBDTLRModel


@dataclass(frozen=True)
class CalibratedEnsemble:
    """``calibration(sum of shares * members)``."""

    members: tuple[FittedModel, ...]
    shares: tuple[float, ...]
    calibration: Calibration

    def __post_init__(self) -> None:
        if not len(self.members) == len(self.shares) > 0:
            raise ValueError("the learners and their shares differ in number")

    @cached_property
    def reads_dense(self) -> bool:
        """Whether a member needs the dense form of its input."""
        return any(isinstance(member, DenseMember) for member in self.members)

    @cached_property
    def reads_sparse(self) -> bool:
        """Whether a member needs the sparse form."""
        return not all(isinstance(member, DenseMember) for member in self.members)

    def decision_function(self, inputs: ModelInputs, executor: Executor) -> Floats:
        """Each row's calibrated log-odds."""
        return self.calibration(self.blended(inputs, executor))

    @cached_property
    def used(self) -> list[tuple[FittedModel, float]]:
        """The members that have a share, with it."""
        return [(member, share) for member, share in zip(self.members, self.shares, strict=True) if share]

    def blended(self, inputs: ModelInputs, executor: Executor) -> Floats:
        """Each row's log-odds before the calibration."""
        if self.shares == (1,):
            return self.members[0].decision_function(inputs, executor).astype(np.float64, copy=False)
        # Unlike NumPy's, this sum takes one order for any number of rows.
        return sum(share * member.decision_function(inputs, executor) for member, share in self.used)  # type: ignore[return-value]

    def staged(self, inputs: ModelInputs) -> Floats:
        """Calibrated log-odds as trees join the first member that has any: ``(n_rows, n_trees + 1)``, or no columns."""
        blended = self.blended(inputs, Executor(1))[:, None]
        for member, share in self.used:
            if isinstance(member, GBDTModel | ForestModel) and len(member.trees):
                stages = member.staged(np.ascontiguousarray(inputs.x))
                return self.calibration(blended + share * (stages - stages[:, -1:]))
        return blended[:, :0]

    def attributions(self, inputs: ModelInputs, topics: FeatureGroups) -> Attributions:
        """What each topic adds to each row's calibrated log-odds."""
        own = [(attributions(member, inputs, topics), share) for member, share in self.used]
        blend = Attributions(
            sum(share * parts.base for parts, share in own), np.sum([share * p.values for p, share in own], 0)
        )
        base = float(self.calibration(np.array(blend.base)))
        return blend.through(base, self.calibration(blend.base + blend.values.sum(axis=1)))

    def shifted(self, by: float) -> "CalibratedEnsemble":
        """The same, with every log-odds higher by `by`."""
        return replace(self, calibration=self.calibration.shifted(by))

    def describe(self) -> str:
        """The members in words."""
        if len(self.members) == 1:
            return _describe(self.members[0])
        return "; ".join(f"{share:.0%} {_describe(member)}" for member, share in self.used)


def _describe(member: FittedModel) -> str:
    if isinstance(member, GBDTModel):
        parts = [f"a linear model on {len(member.linear.coef)} features"] * bool(member.linear.coef.any())
        return " and ".join(parts + [counted(len(member.trees), "tree")] * bool(len(member.trees))) or "a constant"
    if isinstance(member, ForestModel):
        return f"a forest of {counted(len(member.trees), 'tree')}"
    if isinstance(member, MLPModel):
        return f"an MLP with {counted(member.n_parameters, 'parameter')}"
    if isinstance(member, FMModel):
        return f"FM with {counted(member.n_factors, 'factor')}"
    if isinstance(member, GBDTLRModel):
        return f"GBDT+LR with {counted(sum(map(len, member.leaves.halves)), 'tree')}"
    return f"MLR with {counted(member.head.regions, 'region')}" if member.head.regions else "LR"
