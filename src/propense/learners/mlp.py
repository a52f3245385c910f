"""A multi-layer perceptron: trained by scikit-learn's Adam, and applied by a kernel of ours."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle, pairwise
from typing import ClassVar, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from propense.core.arrays import Floats
from propense.core.compilation import kernel
from propense.core.executor import Executor
from propense.core.progress import counted
from propense.learners.attributions import QUADRATURE, Attributions, FeatureGroups
from propense.learners.dataset import Dataset, ModelInputs
from propense.learners.params import Grid, Params, parameter
from propense.learners.protocol import FitResult, FittedModel, InputForm, Learner
from propense.learners.runtime import Runtime
from propense.learners.scaling import Scaler
from propense.optim.early_stopping import SolverResult, run_with_early_stopping

_BLOCK_ROWS = 256
_ITERATION_ROWS = 16_000
"""An iteration is a pass over a slice of at most so many rows."""
_AVERAGING = 0.6
"""Adam's weights jitter, so each iteration keeps this share of the average so far."""


@dataclass(frozen=True)
class MLPParams(Params):
    """The parameters of a network with one or two hidden layers."""

    GRID: ClassVar[Grid] = {"weight_decay": (0.03, 3.0), "hidden_1": (16, 64)}
    hidden_1: int = parameter(32, minimum=1, maximum=1024)
    hidden_2: int = parameter(16, maximum=1024)
    """0 leaves one hidden layer."""
    weight_decay: float = 0.3
    max_iter: int = 200
    """Where early stopping ends at the latest."""


@dataclass(frozen=True)
class MLPModel(FittedModel):
    """A layer is ``(n_inputs + 1, n_outputs)``, its biases last. Hidden units are rectified."""

    KIND: ClassVar[str] = "network"
    INPUTS: ClassVar[InputForm] = "dense"
    scaler: Scaler
    layers: tuple[Floats, ...]

    def __post_init__(self) -> None:
        widths = [len(self.scaler.centre), *(layer.shape[-1] for layer in self.layers)]
        if [layer.shape for layer in self.layers] != _layer_shapes(widths) or widths[-1] != 1:
            raise ValueError("the network's layers do not fit together")

    @property
    def n_parameters(self) -> int:
        """The number of weights and biases."""
        return sum(layer.size for layer in self.layers)

    def decision_function(self, inputs: ModelInputs, executor: Executor) -> Floats:
        """Return each row's log-odds."""

        def predict(x: Floats) -> Floats:
            output = self._preactivations(_affine(self.layers[0], self.scaler.standardised(x)))[-1]
            return output.ravel().astype(np.float64)

        return inputs.by_chunks(predict, len(self.scaler.centre), executor)

    def attributions(self, inputs: ModelInputs, groups: FeatureGroups) -> Attributions:
        """Integrate the gradient from the average row to each row."""
        x = self.scaler.standardised(inputs.x)
        first, *later = self.layers
        change = _affine(first[:-1], x)
        biases = first[-1, :, None]
        mean_gradient = np.zeros_like(change)
        for point, weight in QUADRATURE:
            preactivations = self._preactivations(biases + change * np.float32(point))
            gradient = np.full_like(preactivations[-1], weight)
            for layer, below in zip(later[::-1], preactivations[-2::-1], strict=True):
                gradient = _affine(np.ascontiguousarray(layer[:-1].T), gradient) * (below > 0)
            mean_gradient += gradient
        by_feature = _affine(np.ascontiguousarray(first[:-1].T), mean_gradient) * x
        by_group = np.zeros((groups.size, x.shape[1]))
        for group, contribution in zip(groups.dense, by_feature, strict=True):
            by_group[group] += contribution
        base = self._preactivations(np.ascontiguousarray(biases))[-1].item()
        return Attributions(base, by_group.T).completed(self._preactivations(biases + change)[-1][0])

    def describe(self) -> str:
        """Give the network's size."""
        return f"an MLP with {counted(self.n_parameters, 'parameter')}"

    def _preactivations(self, first: Floats) -> list[Floats]:
        """Return every layer's values before the rectifier, ``(n_units, n_rows)``, from those of the first."""
        values = [first]
        for layer in self.layers[1:]:
            values.append(_affine(layer, np.maximum(values[-1], 0)))
        return values


class MLPLearner(Learner):
    """Trains a small neural network on standardised dense features."""

    Params = MLPParams
    INPUTS = "dense"

    def fit(self, train: Dataset, valid: Dataset, params: MLPParams, runtime: Runtime) -> FitResult:
        """Let validation say when to stop."""
        model, result = fit_mlp(train, params, runtime.seed, valid)
        return FitResult(model, {"iterations": result.iterations}, result.validation_curve)

    def refit(self, data: Dataset, previous: FitResult, params: MLPParams, runtime: Runtime) -> MLPModel:
        """Take as many iterations as before."""
        return fit_mlp(data, replace(params, max_iter=int(previous.choices["iterations"])), runtime.seed)[0]


class _Iterate(NamedTuple):
    weights: Floats
    objective: float


def fit_mlp(
    train: Dataset, params: MLPParams, seed: int, valid: Dataset | None = None
) -> tuple[MLPModel, SolverResult]:
    """Train a network. With `valid`, stop where its loss is least."""
    from sklearn.neural_network import MLPClassifier

    scaler = Scaler.fit(train.x)
    rng = np.random.default_rng(seed)
    slices = np.array_split(rng.permutation(len(train)), -(-len(train) // _ITERATION_ROWS))
    hidden = tuple(width for width in (params.hidden_1, params.hidden_2) if width)
    shapes = _layer_shapes([len(train.x), *hidden, 1])
    adam = MLPClassifier(
        hidden,
        alpha=params.weight_decay,
        batch_size=min(max(len(train) // 60, 16), 256, len(slices[-1])),
        learning_rate_init=0.003,
        shuffle=False,
        random_state=seed,
    )
    # A batch whose weights are all tiny would be ruled by the penalty, which scikit-learn divides by their sum.
    row_weights = (train.weights / train.weights.mean() + 1e-6).astype(np.float32)

    def iterates() -> Iterator[_Iterate]:
        average = None
        for rows in map(rng.permutation, cycle(slices)):
            adam.partial_fit(scaler.standardised(train.x[:, rows]).T, train.y[rows], row_weights[rows], classes=[0, 1])
            layers = zip(adam.coefs_, adam.intercepts_, strict=True)
            flat = np.concatenate([np.vstack(layer).ravel() for layer in layers])
            average = flat if average is None else _AVERAGING * average + (1 - _AVERAGING) * flat
            yield _Iterate(average, adam.loss_)

    def to_model(flat: Floats) -> MLPModel:
        layers = np.split(flat.astype(np.float32), np.cumsum(np.prod(shapes, axis=1))[:-1])
        return MLPModel(scaler, tuple(map(np.reshape, layers, shapes)))

    def validation_loss(flat: Floats) -> float:
        assert valid is not None
        return valid.loss(to_model(flat).decision_function(valid, Executor(1)))

    with threadpool_limits(1, "blas"):
        result = run_with_early_stopping(iterates(), params.max_iter, validation_loss if valid else None)
    return to_model(result.weights), result


def _layer_shapes(widths: list[int]) -> list[tuple[int, int]]:
    return [(n_inputs + 1, n_outputs) for n_inputs, n_outputs in pairwise(widths)]


@kernel
def _affine(layer: Floats, x: Floats) -> Floats:
    """Return ``layer.T @ x``, ``(n_outputs, n_rows)``. If `layer` has one more row than `x`, that row is the biases.

    Unlike with BLAS, no row's result depends on its batch.
    """
    out = np.zeros((layer.shape[1], x.shape[1]), np.float32)
    for first in range(0, x.shape[1], _BLOCK_ROWS):
        for unit in range(len(out)):
            sums = out[unit, first : first + _BLOCK_ROWS]
            if len(layer) > len(x):
                sums[:] = layer[-1, unit]
            for feature in range(len(x)):
                values = x[feature, first : first + _BLOCK_ROWS]
                weight = layer[feature, unit]
                for row in range(len(sums)):
                    sums[row] += weight * values[row]
    return out
