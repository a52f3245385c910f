"""A multi-layer perceptron: trained by scikit-learn's Adam, and applied by a kernel of ours."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, pairwise
from typing import ClassVar, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from propense.core.arrays import Floats
from propense.core.compilation import kernel
from propense.core.executor import Executor
from propense.learners.dataset import Dataset, ModelInputs
from propense.learners.scaling import Scaler
from propense.optim.early_stopping import SolverResult, run_with_early_stopping

_BLOCK_ROWS = 256
_SLICE_ROWS = 16_000
_AVERAGING = 0.6
"""Adam's weights jitter, so each iteration keeps this share of the average so far."""


@dataclass(frozen=True)
class MLPModel:
    """A layer is ``(n_inputs + 1, n_outputs)``, its biases last. Hidden units are rectified."""

    KIND: ClassVar = "network"
    scaler: Scaler
    layers: tuple[Floats, ...]

    def __post_init__(self) -> None:
        widths = [len(self.scaler.centre), *(layer.shape[-1] for layer in self.layers)]
        if [layer.shape for layer in self.layers] != [(a + 1, b) for a, b in pairwise(widths)] or widths[-1] != 1:
            raise ValueError("the network's layers do not fit together")

    @property
    def n_parameters(self) -> int:
        """Weights and biases."""
        return sum(layer.size for layer in self.layers)

    def decision_function(self, inputs: ModelInputs, executor: Executor) -> Floats:
        """Each row's log-odds."""

        def of_rows(x: Floats) -> Floats:
            return self.sums(through(self.layers[0], self.scaler.standardised(x)))[-1][0].astype(np.float64)  # type: ignore[no-any-return]

        return inputs.by_chunks(of_rows, len(self.scaler.centre), executor)

    def sums(self, first: Floats) -> list[Floats]:
        """Every layer's sums, ``(n_units, n_rows)``, from those of the first."""
        sums = [first]
        for layer in self.layers[1:]:
            sums.append(through(layer, np.maximum(sums[-1], 0)))
        return sums


@kernel
def through(layer: Floats, x: Floats) -> Floats:
    """``layer.T @ x``, with a further row of `layer` as biases. Unlike with BLAS, no row depends on its batch."""
    out = np.zeros((layer.shape[1], x.shape[1]), np.float32)
    for first in range(0, x.shape[1], _BLOCK_ROWS):
        for unit in range(len(out)):
            sums = out[unit, first : first + _BLOCK_ROWS]
            if len(layer) > len(x):
                sums[:] = layer[-1, unit]
            for feature in range(len(x)):
                values, weight = x[feature, first : first + _BLOCK_ROWS], layer[feature, unit]
                for row in range(len(sums)):
                    sums[row] += weight * values[row]
    return out


class _Averaged(NamedTuple):
    weights: Floats
    objective: float


def fit_mlp(
    sample: Dataset, hidden: Sequence[int], weight_decay: float, most_iterations: int, seed: int, valid: Dataset | None
) -> tuple[MLPModel, SolverResult]:
    """An iteration is a pass over a slice of the rows. With `valid`, stop where its loss is least."""
    from sklearn.neural_network import MLPClassifier

    scaler, rng = Scaler.fit(sample.x), np.random.default_rng(seed)
    slices = np.array_split(rng.permutation(len(sample)), -(-len(sample) // _SLICE_ROWS))
    batch = min(max(len(sample) // 60, 16), 256, len(slices[-1]))
    adam = MLPClassifier(hidden, alpha=weight_decay, batch_size=batch, learning_rate_init=0.003, shuffle=False)
    adam.set_params(random_state=seed)
    shapes = [(inputs + 1, outputs) for inputs, outputs in pairwise([len(sample.x), *hidden, 1])]
    # A batch whose weights are all tiny would be ruled by the penalty, which scikit-learn divides by their sum.
    weights = (sample.weights / sample.weights.mean() + 1e-6).astype(np.float32)

    def iterations() -> Iterator[_Averaged]:
        average = None
        for own in cycle(slices):
            rows = rng.permutation(own)
            adam.partial_fit(scaler.standardised(sample.x[:, rows]).T, sample.y[rows], weights[rows], classes=[0, 1])
            flat = np.concatenate(
                [np.vstack(layer).ravel() for layer in zip(adam.coefs_, adam.intercepts_, strict=True)]
            )
            average = flat if average is None else _AVERAGING * average + (1 - _AVERAGING) * flat
            yield _Averaged(average, adam.loss_)

    def network(flat: Floats) -> MLPModel:
        parts = np.split(flat.astype(np.float32), np.cumsum(np.prod(shapes, axis=1))[:-1])
        return MLPModel(scaler, tuple(map(np.reshape, parts, shapes)))

    def judge(flat: Floats) -> float:
        assert valid is not None
        return valid.loss(network(flat).decision_function(valid, Executor(1)))

    with threadpool_limits(1, "blas"):
        descent = run_with_early_stopping(iterations(), most_iterations, judge if valid else None)
    return network(descent.weights), descent
