"""Runs learners and simple rules on the same splits, for any task."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from propense.core.arrays import Floats
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import step
from propense.learners.lightgbm_trees import import_lightgbm
from propense.metrics.intervals import estimate
from propense.metrics.losses import log_losses, sigmoid
from propense.metrics.resampling import CrossValidation
from propense.metrics.scorecard import DecisionThreshold, Outcomes, measure_probabilities, measure_values
from propense.store.modelfile import size_of
from propense.task.comparison import Comparison
from propense.training.config import LearnerConfig


class Attempt(NamedTuple):
    """A learner's log-odds or expected totals for the test rows, and what a model file would keep of it."""

    predictions: Floats
    fitted: Any


@dataclass(frozen=True)
class Fold:
    """One split. For a numeric target, `outcomes` holds the totals."""

    outcomes: Outcomes
    rules: Mapping[str, Floats]
    attempt: Callable[[LearnerConfig], Attempt]


@dataclass(frozen=True)
class Experiment:
    """What a task offers for a comparison."""

    described: str
    folds: Iterable[Fold]
    refits: Iterable[Fold]
    """Bootstrap draws of one split's training rows, all with the same test rows."""
    is_numeric: bool = False


def require_both_labels(*labels: Floats) -> None:
    """For the parts that a learner sees."""
    if not all(len(y) and y.min() < y.max() for y in labels):
        raise InputError(
            "A split leaves only one label to learn or validate on. It needs more rows, or another --split."
        )


def compare(
    contest: Experiment,
    learners: Sequence[LearnerConfig],
    plan: CrossValidation,
    decision: DecisionThreshold,
    executor: Executor,
) -> Comparison:
    """The test rows of all rounds are pooled."""
    import_lightgbm()  # Or the first learner's time would include it.
    pooled: dict[tuple[str, int], list[Floats]] = defaultdict(list)
    seconds: dict[str, list[float]] = defaultdict(list)
    sizes: dict[str, int] = {}
    judged = []
    for own in contest.folds:
        judged.append(own.outcomes)
        for learner in learners:
            for offset in range(plan.seeds):
                step(f"Split {len(judged)}: {learner.model}")
                started = time.perf_counter()
                attempt = own.attempt(replace(learner, seed=(learner.seed + offset) % 2**31))
                seconds[learner.model].append(time.perf_counter() - started)
                pooled[learner.model, offset].append(attempt.predictions)
                sizes[learner.model] = sizes.get(learner.model) or size_of(attempt.fitted)
        for name, predictions in own.rules.items():
            pooled[name, 0].append(predictions)

    step("Measuring")
    y, groups, users, rates = zip(*judged, strict=True)
    outcomes = Outcomes(np.concatenate(y), np.concatenate(groups), np.concatenate(users), float(np.mean(rates)))
    names, seed = [name for name, offset in pooled if not offset], learners[0].seed
    first = [np.concatenate(pooled[name, 0]) for name in names]
    if contest.is_numeric:
        main, draws = "mse", measure_values(outcomes.y, outcomes.groups, first, seed, executor)
    else:
        main, draws = "log_loss", measure_probabilities(outcomes, first, decision, seed, executor)
    rows = {
        name: _figures(own, min((own[main] for own in draws), key=lambda own: own[0]), main)
        for name, own in zip(names, draws, strict=True)
    }
    for name in sizes:
        rows[name] |= {"seconds": float(np.median(seconds[name])), "bytes": sizes[name]}
        if plan.seeds > 1:
            runs = np.array([np.concatenate(pooled[name, offset]) for offset in range(plan.seeds)])
            errors = (runs - outcomes.y) ** 2 if contest.is_numeric else log_losses(outcomes.y, runs)
            rows[name]["seed_spread"] = float(errors.mean(axis=1).std(ddof=1))
    if plan.bias_variance:
        for name, parts in _bias_and_variance(contest, learners).items():
            rows[name] |= parts
    table = pl.DataFrame([{"learner": name, "is_rule": name not in sizes, **row} for name, row in rows.items()])
    described = f"{contest.described}: {len(judged)} split{'s' * (len(judged) > 1)}, {len(outcomes.y):,} test rows."
    return Comparison(described, main, decision, table.sort(main, maintain_order=True))


def _figures(draws: Mapping[str, Floats], best: Floats, main: str) -> dict[str, Any]:
    """Each measure with its interval. ``behind`` is the main one less the best learner's, on the same draws."""
    figures: dict[str, Any] = {}
    for name, own in {**draws, "behind": draws[main] - best}.items():
        found = estimate(own)
        figures |= zip(
            (name, f"{name}_low", f"{name}_high"), vars(found).values() if found else [None] * 3, strict=True
        )
    verdict = "best" if draws[main] is best else "worse" if figures["behind_low"] > 0 else "within noise"
    return figures | {"verdict": verdict}


def _bias_and_variance(contest: Experiment, learners: Sequence[LearnerConfig]) -> dict[str, dict[str, float]]:
    """The mean squared error over refits is their variance plus the rest, in which bias and noise cannot be parted."""
    predictions: dict[str, list[Floats]] = defaultdict(list)
    for at, own in enumerate(contest.refits):
        for learner in learners:
            step(f"Bootstrap refit {at + 1}: {learner.model}")
            found = own.attempt(learner).predictions
            predictions[learner.model].append(found if contest.is_numeric else sigmoid(found))
    variances = {name: float(np.var(runs, axis=0, ddof=1).mean()) for name, runs in predictions.items()}
    return {
        name: {
            "variance": variance,
            "bias_and_noise": float(np.mean((predictions[name] - own.outcomes.y) ** 2)) - variance,
        }
        for name, variance in variances.items()
    }
