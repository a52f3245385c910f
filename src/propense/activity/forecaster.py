"""From a user's features to their chance of a return and, for a numeric target, their expected total."""

from dataclasses import dataclass

import numpy as np

from propense.core.arrays import Floats
from propense.core.executor import Executor
from propense.learners.attributions import Attributions, FeatureGroups
from propense.metrics.losses import probabilities, sigmoid
from propense.training.conditional_mean import ConditionalMeanModel
from propense.training.dense import DenseModel


@dataclass(frozen=True)
class Forecaster(DenseModel):
    """Its predictor gives the log-odds of a return."""

    conditional_mean: ConditionalMeanModel | None

    def log_odds(self, x: Floats, executor: Executor) -> Floats:
        """Of a return."""
        return self.ensemble.decision_function(self.inputs(x), executor)

    def expected(self, x: Floats, z: Floats, executor: Executor) -> Floats:
        """The chance of a return, from its log-odds `z`, times the size of one."""
        assert self.conditional_mean
        return probabilities(z) * self.conditional_mean(x, executor)

    def attributions(self, x: Floats, topics: FeatureGroups) -> Attributions:
        """Of the log-odds or, for a numeric target, of the expected total."""
        odds = self.ensemble.attributions(self.inputs(x), topics)
        if not self.conditional_mean:
            return odds
        p = probabilities(odds.base + odds.values.sum(axis=1))
        chance, size = (
            odds.through(float(sigmoid(np.array(odds.base))), p),
            self.conditional_mean.attributions(x, topics),
        )
        # A product's change is each factor's change times the other's mean of before and after.
        mean_size, mean_chance = size.base + size.values.sum(axis=1) / 2, (chance.base + p) / 2
        return Attributions(
            chance.base * size.base, chance.values * mean_size[:, None] + size.values * mean_chance[:, None]
        )
