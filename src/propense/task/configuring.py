"""From the shared options, as callers give them, to the checked configs that the layers below take."""

from propense.metrics.resampling import CrossValidation
from propense.metrics.scorecard import DecisionThreshold
from propense.task.arguments import plain, to_learner_config
from propense.task.shared_options import ComparisonOptions, LearnerOptions
from propense.training.config import LearnerConfig, TaskLearners


def learner_config(options: LearnerOptions, task: TaskLearners | None = None) -> LearnerConfig:
    """Return the learner to train. With `task`, refuse unread parameters."""
    return to_learner_config(
        options.model, options.calibration, options.set, options.seed, options.members, tune=options.tune, task=task
    )


def comparison_configs(options: ComparisonOptions) -> tuple[CrossValidation, DecisionThreshold]:
    """Return how a comparison splits its rows, and where it turns probabilities into decisions."""
    validation = CrossValidation(options.split, plain(options.folds), plain(options.seeds), options.bias_variance)
    return validation, DecisionThreshold(threshold=options.threshold, beta=options.beta)
