"""``--tune``: a search of a grid on the validation rows, one parameter at a time."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from propense.core.progress import step
from propense.learners.dataset import Dataset
from propense.training.calibration import fit_shift
from propense.training.context import FitContext, FitResult, Recipe

_BOOSTING = {
    "num_leaves": (8, 32, 96),
    "max_depth": (3, 5, 12),
    "learning_rate": (0.03, 0.2),
    "bagging_fraction": (0.5, 0.8),
    "min_data_in_leaf": (5, 40, 400),
    "lambda_l2": (1.0, 300.0),
}
GRIDS: Mapping[str, Mapping[str, tuple[float, ...]]] = {
    "linear and trees": _BOOSTING,
    "trees": _BOOSTING,
    "linear": {"l2": (1.0, 10.0, 1000.0)},
    "tree": {"max_depth": (2, 4, 5)},
    "forest": {"min_data_in_leaf": (5, 20, 200), "bagging_fraction": (0.3, 0.9), "max_depth": (6, 10)},
    "mlp": {"weight_decay": (0.03, 3.0), "hidden_1": (16, 64)},
    "lr": {"l1": (0.1, 1.0)},
    "fm": {"n_factors": (4, 8, 32)},
    "gbdt-lr": {"num_leaves": (6, 24), "learning_rate": (0.1, 0.4), "max_trees": (20, 100)},
    "mlr": {"n_regions": (3, 6, 24), "l21": (0.1, 2.0), "l1": (0.2, 1.0)},
}
_LEAST_GAIN = 3e-4
"""A smaller share of the loss is no reason to leave a default."""


class Trial(NamedTuple):
    """One fit of the search."""

    learner: str
    parameters: str
    validation_loss: float
    chosen: bool = False


def with_parameters(context: FitContext, parameters: Mapping[str, float]) -> FitContext:
    """As if the user had set them."""
    if not parameters:
        return context
    learner = replace(context.learner, parameters={**context.learner.parameters, **parameters})
    # Learners that start from LR share it, unless it is LR's own penalty that has changed.
    return replace(context, learner=learner, ridges={} if learner.model == "lr" else context.ridges)


def tune(
    name: str, recipe: Recipe, default: FitResult, context: FitContext, train: Dataset, valid: Dataset
) -> tuple[FitResult, list[Trial]]:
    """The best fit, and all that were tried. Parameters that the user has set stay as they are."""

    def judge(fit: FitResult) -> Trial:
        z = fit.model.decision_function(valid, context.executor)
        text = ", ".join(f"{parameter}={value:g}" for parameter, value in fit.tuned.items())
        return Trial(
            name, text or "the defaults", valid.loss(z + fit_shift(*valid.allgather(valid.y, z, valid.weights)))
        )

    best, trials, winner = default, [judge(default)], 0
    for parameter, values in GRIDS[name].items():
        for value in () if parameter in context.learner.parameters else values:
            step(f"Tuning {name}: {parameter}={value:g}")
            tuned = {**best.tuned, parameter: value}
            fit = recipe(with_parameters(context, tuned), train, valid, None)._replace(tuned=tuned)
            trials.append(judge(fit))
            if trials[-1].validation_loss < trials[winner].validation_loss * (1 - _LEAST_GAIN):
                best, winner = fit, len(trials) - 1
    trials[winner] = trials[winner]._replace(chosen=True)
    return best, trials
