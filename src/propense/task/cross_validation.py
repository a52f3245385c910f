"""Runs learners and baselines on the same folds, for any task."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from propense.core.arrays import Floats
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import counted, step
from propense.learners.lightgbm_trees import import_lightgbm
from propense.metrics.intervals import percentile_interval
from propense.metrics.losses import log_losses, sigmoid
from propense.metrics.resampling import CrossValidation
from propense.metrics.scorecard import (
    DecisionThreshold,
    Outcomes,
    bootstrap_probability_metrics,
    bootstrap_value_metrics,
)
from propense.store.modelfile import size_of
from propense.task.comparison import Comparison
from propense.training.config import LearnerConfig


class FoldResult(NamedTuple):
    """What one learner gave on one fold."""

    predictions: Floats
    """The test rows' log-odds or, for a numeric target, their expected totals."""
    fitted: Any
    """What a model file would keep of the learner. Only its size is used."""


@dataclass(frozen=True)
class Fold:
    """One split into training, validation and test rows."""

    outcomes: Outcomes
    """The test rows' labels or, for a numeric target, their totals."""
    baselines: Mapping[str, Floats]
    """Each baseline's predictions for the test rows."""
    fit_and_predict: Callable[[LearnerConfig], FoldResult]
    """Fits a learner on this fold, and predicts the test rows."""


@dataclass(frozen=True)
class Experiment:
    """The folds that a task makes for a comparison."""

    description: str
    """How the test rows were chosen, in words."""
    folds: Iterable[Fold]
    refits: Iterable[Fold]
    """Bootstrap draws of one split's training rows, all with the same test rows."""
    is_numeric: bool = False


@dataclass
class _LearnerRuns:
    """What one learner gave on all folds."""

    predictions: dict[int, list[Floats]] = field(default_factory=lambda: defaultdict(list))
    """For each seed, from 0 on, the predictions of each fold."""
    seconds: list[float] = field(default_factory=list)
    n_bytes: int = 0

    def run(self, learner: LearnerConfig, fold: Fold, seed_offset: int) -> None:
        """Fit the learner on one fold, and record the result."""
        started = time.perf_counter()
        result = fold.fit_and_predict(replace(learner, seed=(learner.seed + seed_offset) % 2**31))
        self.seconds.append(time.perf_counter() - started)
        self.predictions[seed_offset].append(result.predictions)
        if not self.n_bytes:
            self.n_bytes = size_of(result.fitted)

    def seed_spread(self, outcomes: Outcomes, is_numeric: bool) -> float:
        """Return the standard deviation of the main metric over the seeds."""
        by_seed = np.array([np.concatenate(folds) for folds in self.predictions.values()])
        losses = (by_seed - outcomes.y) ** 2 if is_numeric else log_losses(outcomes.y, by_seed)
        return float(np.average(losses, axis=1, weights=outcomes.weights).std(ddof=1))


def require_both_labels(*labels: Floats) -> None:
    """Raise an `InputError` unless each array of `labels` has positives and negatives."""
    if not all(len(y) and y.min() < y.max() for y in labels):
        raise InputError(
            "A split leaves only one label to learn or validate on. It needs more rows, or another --split."
        )


def compare(
    experiment: Experiment,
    learners: Sequence[LearnerConfig],
    plan: CrossValidation,
    decision: DecisionThreshold,
    executor: Executor,
) -> Comparison:
    """Run every learner on every fold, and measure them and the baselines on the pooled test rows.

    Args:
        experiment: The task's folds.
        learners: The learners to compare. Their metrics are those of the first seed.
        plan: How many seeds to try, and whether to estimate bias and variance.
        decision: The threshold for precision, recall and the like.
        executor: Where the bootstrap intervals are computed.
    """
    import_lightgbm()  # Or the first learner's time would include the import.
    runs = {learner.model: _LearnerRuns() for learner in learners}
    baselines: dict[str, list[Floats]] = defaultdict(list)
    fold_outcomes = []
    for fold in experiment.folds:
        fold_outcomes.append(fold.outcomes)
        for learner in learners:
            for seed_offset in range(plan.seeds):
                step(f"Split {len(fold_outcomes)}: {learner.model}")
                runs[learner.model].run(learner, fold, seed_offset)
        for name, predictions in fold.baselines.items():
            baselines[name].append(predictions)

    step("Measuring")
    outcomes = _pool(fold_outcomes)
    by_name = {name: run.predictions[0] for name, run in runs.items()} | baselines
    pooled = [np.concatenate(folds) for folds in by_name.values()]
    if experiment.is_numeric:
        main_metric = "mse"
        draws = bootstrap_value_metrics(outcomes.y, outcomes.groups, pooled, learners[0].seed, executor)
    else:
        main_metric = "log_loss"
        draws = bootstrap_probability_metrics(outcomes, pooled, decision, learners[0].seed, executor)
    # The first draw of each metric is its value on the rows as they are.
    best = min((metrics[main_metric] for metrics in draws), key=lambda values: values[0])
    rows = {name: _figures(metrics, best, main_metric) for name, metrics in zip(by_name, draws, strict=True)}

    for name, run in runs.items():
        rows[name] |= {"seconds": float(np.median(run.seconds)), "bytes": run.n_bytes}
        if plan.seeds > 1:
            rows[name]["seed_spread"] = run.seed_spread(outcomes, experiment.is_numeric)
    if plan.bias_variance:
        for name, decomposition in _bias_and_variance(experiment, learners).items():
            rows[name] |= decomposition
    table = pl.DataFrame([{"learner": name, "is_rule": name in baselines, **row} for name, row in rows.items()])
    n_rows = round(outcomes.row_weights.sum())
    return Comparison(
        described=f"{experiment.description}: {counted(len(fold_outcomes), 'split')}, {n_rows:,} test rows.",
        main=main_metric,
        decision=decision,
        table=table.sort(main_metric, maintain_order=True),
    )


def _pool(folds: Sequence[Outcomes]) -> Outcomes:
    return Outcomes(
        y=np.concatenate([fold.y for fold in folds]),
        groups=np.concatenate([fold.groups for fold in folds]),
        users=np.concatenate([fold.users for fold in folds]),
        training_rate=float(np.mean([fold.training_rate for fold in folds])),
        weights=np.concatenate([fold.row_weights for fold in folds]),
    )


def _figures(draws: Mapping[str, Floats], best: Floats, main_metric: str) -> dict[str, Any]:
    """Return each metric with its interval, and a verdict.

    ``behind`` is the main metric less the best learner's. Both are taken on the same bootstrap draws, so its
    interval is that of a paired difference.
    """
    figures: dict[str, Any] = {}
    for name, values in {**draws, "behind": draws[main_metric] - best}.items():
        found = percentile_interval(values)
        figures[name] = found.value if found else None
        figures[f"{name}_low"] = found.low if found else None
        figures[f"{name}_high"] = found.high if found else None
    if draws[main_metric] is best:
        figures["verdict"] = "best"
    else:
        figures["verdict"] = "worse" if figures["behind_low"] > 0 else "within noise"
    return figures


def _bias_and_variance(experiment: Experiment, learners: Sequence[LearnerConfig]) -> dict[str, dict[str, float]]:
    """Split each learner's mean squared error over the bootstrap refits into their variance and the rest.

    The rest is squared bias plus noise, which cannot be told apart without the true probabilities.
    """
    predictions: dict[str, list[Floats]] = defaultdict(list)
    for number, fold in enumerate(experiment.refits, start=1):
        outcomes = fold.outcomes  # Every refit has the same test rows.
        for learner in learners:
            step(f"Bootstrap refit {number}: {learner.model}")
            predicted = fold.fit_and_predict(learner).predictions
            predictions[learner.model].append(predicted if experiment.is_numeric else sigmoid(predicted))
    decompositions = {}
    for name, refits in predictions.items():
        variance = float(np.average(np.var(refits, axis=0, ddof=1), weights=outcomes.weights))
        squared_error = float(np.average(np.mean((refits - outcomes.y) ** 2, axis=0), weights=outcomes.weights))
        decompositions[name] = {"variance": variance, "bias_and_noise": squared_error - variance}
    return decompositions
