"""The members of an ensemble, as they take their rows one batch at a time. Those that cannot stay as they are."""

from collections.abc import Sequence

from propense.core.arrays import Ints
from propense.learners.dataset import Dataset
from propense.learners.mlr.fit import Structure
from propense.learners.protocol import FittedModel, OnlineModel
from propense.training.context import FitContext


def reopened(members: Sequence[FittedModel], n_features: int) -> list[FittedModel]:
    """Return copies that can learn, with room for `n_features`."""
    return [member.reopened(n_features) if isinstance(member, OnlineModel) else member for member in members]


def feature_roles(members: Sequence[FittedModel], structure: Structure) -> list[Ints | None]:
    """Return the features' roles in each member, or None for one that cannot go on learning."""
    return [member.feature_roles(structure) if isinstance(member, OnlineModel) else None for member in members]


def partial_fit(
    context: FitContext, members: Sequence[FittedModel], roles: Sequence[Ints | None], data: Dataset
) -> list[FittedModel]:
    """Take one pass of each member over `data`, side by side. `roles` are their `feature_roles`."""

    def update(index: int) -> FittedModel:
        member, member_roles = members[index], roles[index]
        if member_roles is None:
            return member
        assert isinstance(member, OnlineModel)
        return member.partial_fit(data, member_roles, context.config.seed)

    return context.executor.map(update, range(len(members)))
