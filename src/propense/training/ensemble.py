"""What every task scores with: a blend of fitted models' log-odds, and its calibration."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from propense.core.arrays import Floats
from propense.core.executor import Executor
from propense.learners import registry  # noqa: F401  A stored member is found among the classes that were imported.
from propense.learners.attributions import Attributions, FeatureGroups
from propense.learners.dataset import ModelInputs
from propense.learners.protocol import FittedModel, OnlineModel, StagedModel
from propense.training.calibration import Calibration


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
        return any(member.INPUTS == "dense" for member in self.members)

    @cached_property
    def reads_sparse(self) -> bool:
        """Whether a member needs the sparse form."""
        return any(member.INPUTS == "sparse" for member in self.members)

    @property
    def can_resume(self) -> bool:
        """Whether a member can go on learning from new rows."""
        return any(isinstance(member, OnlineModel) for member in self.members)

    @cached_property
    def active(self) -> list[tuple[FittedModel, float]]:
        """The members whose share is not zero, each with its share."""
        return [(member, share) for member, share in zip(self.members, self.shares, strict=True) if share]

    def decision_function(self, inputs: ModelInputs, executor: Executor) -> Floats:
        """Return each row's calibrated log-odds."""
        return self.calibration(self.blended(inputs, executor))

    def blended(self, inputs: ModelInputs, executor: Executor) -> Floats:
        """Return each row's log-odds before the calibration."""
        if self.shares == (1,):
            return self.members[0].decision_function(inputs, executor).astype(np.float64, copy=False)
        terms = (share * member.decision_function(inputs, executor) for member, share in self.active)
        # Unlike NumPy's, this sum takes one order for any number of rows.
        return sum(terms)  # type: ignore[return-value]

    def staged(self, inputs: ModelInputs) -> Floats:
        """Return the calibrated log-odds as trees join the first member that has any.

        The result is ``(n_rows, n_trees + 1)``, and has no columns if no member has trees.
        """
        blended = self.blended(inputs, Executor(1))[:, None]
        for member, share in self.active:
            if isinstance(member, StagedModel):
                stages = member.staged(np.ascontiguousarray(inputs.x))
                if stages.shape[1] > 1:
                    return self.calibration(blended + share * (stages - stages[:, -1:]))
        return blended[:, :0]

    def attributions(self, inputs: ModelInputs, groups: FeatureGroups) -> Attributions:
        """Return what each group of features adds to each row's calibrated log-odds."""
        by_member = [(member.attributions(inputs, groups), share) for member, share in self.active]
        blend = Attributions(
            base=sum(share * attributions.base for attributions, share in by_member),
            values=np.sum([share * attributions.values for attributions, share in by_member], 0),
        )
        return blend.rescaled(float(self.calibration(np.array(blend.base))), self.calibration(blend.results))

    def shifted(self, by: float) -> "CalibratedEnsemble":
        """Return the ensemble with every log-odds higher by `by`."""
        return replace(self, calibration=self.calibration.shifted(by))

    def without_state(self) -> "CalibratedEnsemble":
        """Return the ensemble without the online solver's state."""
        members = (member.without_state() if isinstance(member, OnlineModel) else member for member in self.members)
        return replace(self, members=tuple(members))

    def describe(self) -> str:
        """Return the members in words."""
        if len(self.members) == 1:
            return self.members[0].describe()
        return "; ".join(f"{share:.0%} {member.describe()}" for member, share in self.active)
