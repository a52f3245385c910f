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
    """A two-part (hurdle) model: ``E[total] = P(return) * E[total | return]``.

    The ensemble gives the log-odds of a return. Features `x` come as ``(n_features, n_rows)``.
    """

    conditional_mean: ConditionalMeanModel | None
    """The second part, which only a numeric target has."""

    def log_odds(self, x: Floats, executor: Executor) -> Floats:
        """Return each row's log-odds of a return."""
        return self.ensemble.decision_function(self.inputs(x), executor)

    def expected_total(self, x: Floats, log_odds: Floats, executor: Executor) -> Floats:
        """Return each row's expected total, given its `log_odds` of a return."""
        assert self.conditional_mean
        return probabilities(log_odds) * self.conditional_mean(x, executor)

    def attributions(self, x: Floats, groups: FeatureGroups) -> Attributions:
        """Split the log-odds among groups of features or, for a numeric target, the expected total."""
        of_log_odds = self.ensemble.attributions(self.inputs(x), groups)
        if not self.conditional_mean:
            return of_log_odds
        probability = probabilities(of_log_odds.results)
        of_probability = of_log_odds.rescaled(float(sigmoid(np.array(of_log_odds.base))), probability)
        of_size = self.conditional_mean.attributions(x, groups)
        # A product's change is each factor's change times the other's midpoint between base and prediction.
        mid_size = of_size.base + of_size.values.sum(axis=1) / 2
        mid_probability = (of_probability.base + probability) / 2
        return Attributions(
            base=of_probability.base * of_size.base,
            values=of_probability.values * mid_size[:, None] + of_size.values * mid_probability[:, None],
        )
