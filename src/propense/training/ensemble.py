"""A fitted model: a blend of learners' log-odds, and its calibration."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from propense.core.arrays import Floats
from propense.core.executor import Executor
from propense.core.progress import counted
from propense.learners.attributions import Parts, Topics, contributions
from propense.learners.dataset import Inputs
from propense.learners.fm.model import Factors
from propense.learners.forest import Forest
from propense.learners.gbdt import Boosted
from propense.learners.gbdt_lr import LeafModel
from propense.learners.mlp import Network
from propense.learners.mlr.model import Mixture
from propense.training.calibration import Calibration

DenseMember: TypeAlias = Boosted | Forest | Network
"""These cannot go on learning from new rows."""
Member: TypeAlias = DenseMember | Mixture | Factors | LeafModel


@dataclass(frozen=True)
class Predictor:
    """``calibration(sum of shares * members)``."""

    members: tuple[Member, ...]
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

    def log_odds(self, inputs: Inputs, executor: Executor) -> Floats:
        """Each row's calibrated log-odds."""
        return self.calibration(self.blended(inputs, executor))

    @cached_property
    def used(self) -> list[tuple[Member, float]]:
        """The members that have a share, with it."""
        return [(member, share) for member, share in zip(self.members, self.shares, strict=True) if share]

    def blended(self, inputs: Inputs, executor: Executor) -> Floats:
        """Each row's log-odds before the calibration."""
        if self.shares == (1,):
            return self.members[0].log_odds(inputs, executor).astype(np.float64, copy=False)
        # Unlike NumPy's, this sum takes one order for any number of rows.
        return sum(share * member.log_odds(inputs, executor) for member, share in self.used)  # type: ignore[return-value]

    def staged(self, inputs: Inputs) -> Floats:
        """Calibrated log-odds as trees join the first member that has any: ``(n_rows, n_trees + 1)``, or no columns."""
        blended = self.blended(inputs, Executor(1))[:, None]
        for member, share in self.used:
            if isinstance(member, Boosted | Forest) and len(member.trees):
                stages = member.staged(np.ascontiguousarray(inputs.x))
                return self.calibration(blended + share * (stages - stages[:, -1:]))
        return blended[:, :0]

    def parts(self, inputs: Inputs, topics: Topics) -> Parts:
        """What each topic adds to each row's calibrated log-odds."""
        own = [(contributions(member, inputs, topics), share) for member, share in self.used]
        blend = Parts(
            sum(share * parts.base for parts, share in own), np.sum([share * p.values for p, share in own], 0)
        )
        base = float(self.calibration(np.array(blend.base)))
        return blend.through(base, self.calibration(blend.base + blend.values.sum(axis=1)))

    def shifted(self, by: float) -> "Predictor":
        """The same, with every log-odds higher by `by`."""
        return replace(self, calibration=self.calibration.shifted(by))

    def describe(self) -> str:
        """The members in words."""
        if len(self.members) == 1:
            return _describe(self.members[0])
        return "; ".join(f"{share:.0%} {_describe(member)}" for member, share in self.used)


def _describe(member: Member) -> str:
    if isinstance(member, Boosted):
        parts = [f"a linear model on {len(member.linear.coef)} features"] * bool(member.linear.coef.any())
        return " and ".join(parts + [counted(len(member.trees), "tree")] * bool(len(member.trees))) or "a constant"
    if isinstance(member, Forest):
        return f"a forest of {counted(len(member.trees), 'tree')}"
    if isinstance(member, Network):
        return f"an MLP with {counted(member.n_parameters, 'parameter')}"
    if isinstance(member, Factors):
        return f"FM with {counted(member.n_factors, 'factor')}"
    if isinstance(member, LeafModel):
        return f"GBDT+LR with {counted(sum(map(len, member.leaves.halves)), 'tree')}"
    return f"MLR with {counted(member.head.regions, 'region')}" if member.head.regions else "LR"
