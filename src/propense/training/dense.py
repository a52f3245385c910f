"""The table learner on dense features alone. Learners of sparse rows get those features standardised."""

from dataclasses import dataclass, replace

from propense.core.arrays import Floats
from propense.learners.dataset import Inputs, Sample
from propense.learners.scaling import Scaler
from propense.training.context import Context
from propense.training.ensemble import Predictor
from propense.training.ensemble_fit import DENSE_RECIPES, fit, refit

_RECIPES = {"auto": ("linear and trees",), "gbdt": ("trees",), "lr": ("linear",)}


@dataclass(frozen=True)
class DenseModel:
    """Features come as ``(n_features, n_rows)``."""

    scaler: Scaler | None
    """For learners that read sparse rows."""
    predictor: Predictor

    def inputs(self, x: Floats) -> Inputs:
        """What the predictor reads."""
        return self.scaler.with_sparse(Inputs(x)) if self.scaler else Inputs(x)


class DenseFit:
    """A first fit, with every choice from `valid`; and refits with those choices."""

    def __init__(self, context: Context, learning: Sample, valid: Sample) -> None:
        recipes, self.context = context.learner.recipes(_RECIPES), context
        self.scaler = None if {*recipes} <= {*DENSE_RECIPES} else Scaler.fit(learning.x)
        self.chosen = fit(context, recipes, self.scaled(learning), self.scaled(valid))
        self.first = DenseModel(self.scaler, self.chosen.predictor)

    def refitted(self, sample: Sample) -> tuple[DenseModel, Floats]:
        """With the log-odds of its rows."""
        predictor, z = refit(replace(self.context, ridges={}), self.chosen, self.scaled(sample))
        return DenseModel(self.scaler, predictor), z

    def scaled(self, sample: Sample) -> Sample:
        """As the learners read it."""
        return self.scaler.with_sparse(sample) if self.scaler else sample
