"""``--tune``: a search of a learner's grid on the validation rows, one parameter at a time."""

from typing import NamedTuple

from propense.core.progress import step
from propense.learners.dataset import Dataset
from propense.learners.platt import fit_shift
from propense.learners.protocol import FitResult
from propense.learners.registry import get_learner
from propense.training.context import FitContext

_MIN_GAIN = 3e-4
"""A smaller share of the loss is no reason to leave a default."""


class Trial(NamedTuple):
    """One fit of the search, as a row of the report's table."""

    learner: str
    parameters: str
    validation_loss: float
    chosen: bool = False


def tune(
    name: str, default: FitResult, context: FitContext, train: Dataset, valid: Dataset
) -> tuple[FitResult, list[Trial]]:
    """Return the best fit of the learner `name`, and all its trials. Parameters that the user set stay as they are."""
    learner = get_learner(name)

    def evaluate(fit: FitResult) -> Trial:
        z = fit.model.decision_function(valid, context.executor)
        loss = valid.loss(z + fit_shift(*valid.allgather(valid.y, z, valid.weights)))
        text = ", ".join(f"{parameter}={value:g}" for parameter, value in fit.tuned.items())
        return Trial(learner=name, parameters=text or "the defaults", validation_loss=loss)

    best = default
    best_index = 0
    trials = [evaluate(default)]
    for parameter, values in learner.Params.GRID.items():
        if parameter in context.config.parameters:
            continue
        for value in values:
            step(f"Tuning {name}: {parameter}={value:g}")
            tuned = {**best.tuned, parameter: value}
            fit = learner.fit(train, valid, context.params(name, tuned), context.runtime)._replace(tuned=tuned)
            trials.append(evaluate(fit))
            if trials[-1].validation_loss < trials[best_index].validation_loss * (1 - _MIN_GAIN):
                best = fit
                best_index = len(trials) - 1
    trials[best_index] = trials[best_index]._replace(chosen=True)
    return best, trials
