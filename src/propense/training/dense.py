"""Training for tasks that have only dense features. Learners of sparse rows get those features standardised."""

from dataclasses import dataclass, replace

from propense.core.arrays import Floats
from propense.learners.dataset import Dataset, ModelInputs
from propense.learners.registry import get_learner
from propense.learners.scaling import Scaler
from propense.training.config import TaskLearners
from propense.training.context import FitContext
from propense.training.ensemble import CalibratedEnsemble
from propense.training.ensemble_fit import fit, refit

DENSE_LEARNERS = TaskLearners(
    variants={"auto": ("linear and trees",), "gbdt": ("trees",), "lr": ("linear",)},
    # These tasks have no online solver, and no user features for MLR's structure prior.
    unused=("online_rate", "structure", "pretrain"),
)


@dataclass(frozen=True)
class DenseModel:
    """An ensemble over dense features, which come as ``(n_features, n_rows)``."""

    scaler: Scaler | None
    """Makes the sparse form, if a learner reads it."""
    ensemble: CalibratedEnsemble

    def inputs(self, x: Floats) -> ModelInputs:
        """Return the features in the forms that the ensemble reads."""
        return self.scaler.with_sparse(ModelInputs(x)) if self.scaler else ModelInputs(x)


class DenseFit:
    """A first fit, with every choice made on validation rows, and refits with those choices."""

    def __init__(self, context: FitContext, train: Dataset, valid: Dataset) -> None:
        names = DENSE_LEARNERS.learner_names(context.config)
        reads_sparse = any(get_learner(name).INPUTS == "sparse" for name in names)
        self.context = context
        self.scaler = Scaler.fit(train.x) if reads_sparse else None
        self.ensemble_fit = fit(context, names, self.scaled(train), self.scaled(valid))
        self.model = DenseModel(self.scaler, self.ensemble_fit.ensemble)

    def refit(self, data: Dataset) -> tuple[DenseModel, Floats]:
        """Return the model refitted to `data`, and its log-odds of those rows."""
        ensemble, z = refit(replace(self.context, cache={}), self.ensemble_fit, self.scaled(data))
        return DenseModel(self.scaler, ensemble), z

    def scaled(self, data: Dataset) -> Dataset:
        """Return `data` in the forms that the learners read."""
        return self.scaler.with_sparse(data) if self.scaler else data
