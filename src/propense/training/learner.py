"""The table learner: a linear model, trees that correct it, and a calibration."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from propense.arrays import Floats
from propense.errors import InputError
from propense.metrics.measures import sigmoid
from propense.models import boosting
from propense.models.linear import Linear, fit_linear
from propense.models.sample import Sample, sampling_rates
from propense.models.trees import Trees
from propense.partitions import Executor
from propense.progress import step
from propense.training.calibration import Calibration, fit_isotonic, fit_line, fit_platt, fit_shift

MODELS = ("auto", "gbdt", "lr")
CALIBRATIONS = {"platt": fit_platt, "isotonic": fit_isotonic}
_PARAMETERS: Mapping[str, float] = {"l2": 100.0, "max_trees": 500, **boosting.TUNABLE}
_FEWEST_TREE_ROWS = 40_000


@dataclass(frozen=True)
class Learner:
    """Which model to fit, and how."""

    model: str = "auto"
    calibration: str = "platt"
    parameters: Mapping[str, float] = field(default_factory=dict)
    seed: int = 0

    def __post_init__(self) -> None:
        if self.model not in MODELS:
            raise InputError(f"--model takes {', '.join(MODELS)}; not {self.model!r}.")
        if self.calibration not in CALIBRATIONS:
            raise InputError(f"--calibration takes {' or '.join(CALIBRATIONS)}, not {self.calibration!r}.")
        if not (isinstance(self.seed, int) and 0 <= self.seed < 2**31):
            raise InputError(f"--seed takes a whole number from 0 to {2**31 - 1}, not {self.seed!r}.")
        for name, value in self.parameters.items():
            if name not in _PARAMETERS:
                raise InputError(f"--set {name} is not a parameter. They are: {', '.join(_PARAMETERS)}.")
            whole = isinstance(_PARAMETERS[name], int)
            least = 1 if name == "max_trees" else 0
            if not (isinstance(value, int if whole else int | float) and least <= value < 2**31):
                raise InputError(f"--set {name} takes a {'whole ' * whole}number of {least} or more, not {value!r}.")

    def parameter(self, name: str) -> float:
        """The value that was set, or the default."""
        return self.parameters.get(name, _PARAMETERS[name])


@dataclass(frozen=True)
class Predictor:
    """A fitted model: ``calibration(linear(x) + trees(x))``."""

    linear: Linear
    linear_share: float
    """The weight that validation gave the linear model, from 0 to 1. `linear` has it applied."""
    trees: Trees
    calibration: Calibration

    def __post_init__(self) -> None:
        if (self.trees.features >= len(self.linear.coef)).any():
            raise ValueError("the trees read a feature that does not exist")

    def log_odds(self, x: Floats) -> Floats:
        """For Float32 ``(n_features, n_rows)``."""
        if len(x) != len(self.linear.coef):
            raise ValueError(f"expected {len(self.linear.coef)} features, not {len(x)}")
        return self.calibration(self.linear.log_odds(x) + self.trees.log_odds(x))

    def shifted(self, by: float) -> "Predictor":
        """The same, with every log-odds higher by `by`."""
        return replace(self, calibration=self.calibration.shifted(by))


def fit(learner: Learner, train: Sample, valid: Sample, executor: Executor) -> Predictor:
    """Learn from `train`. The linear model's share, the number of trees and the calibration come from `valid`."""
    step(f"Fitting on {len(train):,} snapshots")
    linear, share = _linear_part(learner, train, executor), float(learner.model != "gbdt")
    if learner.model == "auto":
        share = min(fit_line(valid.y, linear.log_odds(valid.x), valid.weights, 0.1, 1.0)[0], 1.0)
        linear = linear.shrunk(share, train.base_log_odds)
    trees = _tree_part(learner, linear, train, valid, int(learner.parameter("max_trees")), executor)
    z = Predictor(linear, share, trees, Calibration()).log_odds(valid.x)
    return Predictor(linear, share, trees, CALIBRATIONS[learner.calibration](valid.y, z, valid.weights))


def refit(learner: Learner, chosen: Predictor, sample: Sample, executor: Executor) -> tuple[Predictor, Floats]:
    """Learn from all of `sample` with the choices of `chosen`. Also gives the log-odds of its rows.

    The calibration's intercept is not kept: it corrected drift that this sample now holds.
    """
    step(f"Refitting on {len(sample):,} snapshots")
    linear = _linear_part(learner, sample, executor, chosen.linear).shrunk(chosen.linear_share, sample.base_log_odds)
    trees = _tree_part(learner, linear, sample, None, len(chosen.trees), executor)
    predictor = Predictor(linear, chosen.linear_share, trees, chosen.calibration)
    chunks = (np.ascontiguousarray(sample.x[:, first : first + 16_384]) for first in range(0, len(sample), 16_384))
    z = np.concatenate(list(executor.stream(predictor.log_odds, chunks)))
    shift = fit_shift(sample.y, z, sample.weights)
    return predictor.shifted(shift), z + shift


def _linear_part(learner: Learner, sample: Sample, executor: Executor, start: Linear | None = None) -> Linear:
    if learner.model == "gbdt":
        zeros = np.zeros(len(sample.x))
        return Linear(zeros, zeros, zeros, zeros, sample.base_log_odds)
    return fit_linear(sample, learner.parameter("l2"), executor, start)


def _tree_part(
    learner: Learner, linear: Linear, train: Sample, valid: Sample | None, most_trees: int, executor: Executor
) -> Trees:
    if learner.model == "lr" or not most_trees or train.y.min() == train.y.max():
        return boosting.to_arrays([])
    watched = None
    if valid is not None:
        # A change of level between the periods is the calibration's to correct, and must not steer the stopping.
        z = linear.log_odds(valid.x)
        watched = valid, z + (fit_shift(valid.y, z, valid.weights) if learner.model == "auto" else 0)
    parameters = {name: value for name, value in learner.parameters.items() if name in boosting.TUNABLE}
    start = train, linear.log_odds(train.x)
    if learner.model == "auto" and len(train) > _FEWEST_TREE_ROWS:
        start = _informative_rows(*start, learner.seed)
    return boosting.grow_trees(start, watched, most_trees, parameters, learner.seed, executor.threads)


def _informative_rows(sample: Sample, z: Floats, seed: int) -> tuple[Sample, Floats]:
    """Half of the rows, reweighted: mostly those that the linear model is unsure or wrong about."""
    p = sigmoid(z)
    wanted = sample.weights * (np.abs(sample.y - p) + np.sqrt(p * (1 - p)) / 2 + 0.01)
    rates = sampling_rates(wanted, 1.0, max(len(sample) // 2, _FEWEST_TREE_ROWS))
    rows = np.flatnonzero(np.random.default_rng(seed).random(len(rates)) < rates)
    return replace(sample, weights=sample.weights / rates).take(rows), z[rows]
