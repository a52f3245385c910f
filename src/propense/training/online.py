"""Learners that take their rows one batch at a time."""

from collections.abc import Sequence

from propense.core.arrays import Ints
from propense.learners.dataset import Dataset
from propense.learners.fm.model import FMModel
from propense.learners.mlr.fit import MLRSettings, Structure
from propense.learners.mlr.model import NO_ROLES, MLRModel
from propense.training.context import FitContext
from propense.training.ensemble import DenseMember, FittedModel


def untrained(context: FitContext, name: str, n_features: int) -> FittedModel:
    """An ``lr``, ``fm`` or ``mlr`` that has seen nothing."""
    rate = context.get("online_rate", None)
    if name == "fm":
        return FMModel.untrained(context.get("n_factors", 16), n_features, rate or 0.05)
    n_regions = context.get("n_regions", 12) if name == "mlr" else 0
    settings = MLRSettings(n_regions, context.get("l1", 0.0), context.get("l21", 0.0), 0.0, learning_rate=rate)
    return MLRModel.untrained(context.structure.head(n_regions), n_features, settings.steps, context.learner.seed)


def roles_of(member: FittedModel, structure: Structure) -> Ints:
    """Which weights each feature has in `member`."""
    if not isinstance(member, MLRModel):
        return NO_ROLES
    return (
        structure if member.head.bias else Structure(structure.gates, None, structure.cascade, structure.cascade_only)
    ).roles(member.head.regions)


def learn(
    context: FitContext, members: Sequence[FittedModel], roles: Sequence[Ints], sample: Dataset
) -> list[FittedModel]:
    """One pass of each member, side by side. Trees stay as they are."""

    def of_member(pair: tuple[FittedModel, Ints]) -> FittedModel:
        member, own_roles = pair
        return (
            member if isinstance(member, DenseMember) else member.partial_fit(sample, own_roles, context.learner.seed)
        )

    return context.executor.map(of_member, zip(members, roles, strict=True))


def reopened(members: Sequence[FittedModel], n_features: int) -> list[FittedModel]:
    """Copies that can learn, with room for `n_features`."""
    return [member if isinstance(member, DenseMember) else member.reopened(n_features) for member in members]
