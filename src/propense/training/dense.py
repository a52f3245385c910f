"""The table learner on dense features alone. Learners of sparse rows get those features standardised."""

from dataclasses import dataclass, replace

from propense.core.arrays import Floats
from propense.learners.dataset import Dataset, ModelInputs
from propense.learners.scaling import Scaler
from propense.training.context import FitContext
from propense.training.ensemble import CalibratedEnsemble
from propense.training.ensemble_fit import DENSE_RECIPES, fit, refit

_RECIPES = {"auto": ("linear and trees",), "gbdt": ("trees",), "lr": ("linear",)}


@dataclass(frozen=True)
class DenseModel:
    """Features come as ``(n_features, n_rows)``."""

    scaler: Scaler | None
    """For learners that read sparse rows."""
    ensemble: CalibratedEnsemble

    def inputs(self, x: Floats) -> ModelInputs:
        """What the predictor reads."""
        return self.scaler.with_sparse(ModelInputs(x)) if self.scaler else ModelInputs(x)


class DenseFit:
    """A first fit, with every choice from `valid`; and refits with those choices."""

    def __init__(self, context: FitContext, learning: Dataset, valid: Dataset) -> None:
        recipes, self.context = context.learner.recipes(_RECIPES), context
        self.scaler = None if {*recipes} <= {*DENSE_RECIPES} else Scaler.fit(learning.x)
        self.chosen = fit(context, recipes, self.scaled(learning), self.scaled(valid))
        self.first = DenseModel(self.scaler, self.chosen.ensemble)

    def refitted(self, sample: Dataset) -> tuple[DenseModel, Floats]:
        """With the log-odds of its rows."""
        predictor, z = refit(replace(self.context, ridges={}), self.chosen, self.scaled(sample))
        return DenseModel(self.scaler, predictor), z

    def scaled(self, sample: Dataset) -> Dataset:
        """As the learners read it."""
        return self.scaler.with_sparse(sample) if self.scaler else sample
