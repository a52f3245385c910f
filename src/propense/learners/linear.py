"""Logistic regression on dense features, fitted by Newton's method."""

from dataclasses import dataclass, replace

import numpy as np

from propense.core.arrays import Floats
from propense.core.compilation import kernel
from propense.core.executor import Executor, one_blas_thread
from propense.learners.dataset import Dataset
from propense.metrics.losses import log_losses, sigmoid

_CHUNK_ROWS = 4096
_MAX_STEPS = 25
_TOLERANCE = 1e-5
"""Newton's method stops when a step promises less than this share of the loss."""
_MIN_SPREAD = 1e-3
_INTERCEPT_L2 = 0.01
"""It keeps the intercept finite when all rows are of one class."""
_REACH = 0.5
"""How far a feature's effect is carried past the values seen in training, as a share of their range."""


@dataclass(frozen=True)
class LinearModel:
    """``intercept + sum of coef * (clip(x, low, high) - centre)``. Arrays are ``(n_features,)``."""

    coef: Floats
    centre: Floats
    low: Floats
    high: Floats
    intercept: float

    def __post_init__(self) -> None:
        if not self.coef.shape == self.centre.shape == self.low.shape == self.high.shape == (self.coef.size,):
            raise ValueError("the linear model's arrays differ in length")

    @classmethod
    def constant(cls, n_features: int, value: float) -> "LinearModel":
        """Return the model that gives every row the log-odds `value`."""
        zeros = np.zeros(n_features)
        return cls(coef=zeros, centre=zeros, low=zeros, high=zeros, intercept=value)

    def log_odds(self, x: Floats) -> Floats:
        """Return the log-odds of each row of `x`, which is Float32 ``(n_features, n_rows)``."""
        return _predict(x, self.coef, self.centre, self.low, self.high, self.intercept)

    def shrunk(self, share: float, towards: float) -> "LinearModel":
        """Return the blend of this model, at `share`, with the constant log-odds `towards`."""
        return replace(self, coef=self.coef * share, intercept=share * self.intercept + (1 - share) * towards)


def fit_linear(
    dataset: Dataset, l2: float, executor: Executor, start: LinearModel | None = None, signs: Floats | None = None
) -> LinearModel:
    """Minimise the weighted log loss plus ``l2 / 2`` times the squared weights of standardised features.

    Where `signs` has 1 for a feature its weight cannot be negative, and where it has -1 it cannot be positive.
    """
    centre, spread, low, high = np.array(executor.map(_mean_spread_and_range, dataset.x), np.float64).T
    spread = np.where(high > low, spread, np.inf)
    shift = centre.astype(np.float32)[:, None]
    scale = (1 / spread).astype(np.float32)[:, None]

    def standardised(first: int) -> Dataset:
        rows = slice(first, first + _CHUNK_ROWS)
        x = np.ones((len(centre) + 1, len(dataset.y[rows])), np.float32)
        np.multiply(dataset.x[:, rows] - shift, scale, out=x[:-1])
        return Dataset(x, y=dataset.y[rows].astype(np.float32), weights=dataset.weights[rows].astype(np.float32))

    beta = np.append(np.zeros_like(centre), dataset.base_log_odds)
    if start is not None:
        offset = start.intercept + np.sum(start.coef * (centre - start.centre))
        beta = np.append(start.coef * np.where(high > low, spread, 0), offset)
    chunks = executor.map(standardised, range(0, len(dataset), _CHUNK_ROWS))
    with one_blas_thread():
        beta = _newton(chunks, beta, l2, signs, executor)
    reach = _REACH * (high - low)
    return LinearModel(
        coef=beta[:-1] / spread, centre=centre, low=low - reach, high=high + reach, intercept=float(beta[-1])
    )


def _mean_spread_and_range(values: Floats) -> tuple[float, float, float, float]:
    return float(values.mean()), max(float(values.std()), _MIN_SPREAD), float(values.min()), float(values.max())


def _newton(chunks: list[Dataset], beta: Floats, l2: float, signs: Floats | None, executor: Executor) -> Floats:
    """Return the minimum that damped Newton steps reach from `beta`, whose last entry is the intercept."""
    penalty = np.append(np.full(len(beta) - 1, l2 + 1e-3), _INTERCEPT_L2)

    def evaluate(point: Floats) -> tuple[float, Floats, Floats]:
        by_chunk = executor.map(lambda chunk: _derivatives(chunk, point.astype(np.float32)), chunks)
        loss, gradient, hessian = (np.sum(terms, axis=0, dtype=np.float64) for terms in zip(*by_chunk, strict=True))
        return float(loss + np.sum(penalty * point**2) / 2), gradient + penalty * point, hessian + np.diag(penalty)

    loss, gradient, hessian = evaluate(beta)
    for _ in range(_MAX_STEPS):
        step = _newton_step(hessian + 1e-6 * np.diag(np.diag(hessian)), gradient, beta, signs)
        if gradient @ step < 2 * _TOLERANCE * loss:
            return beta - step
        last_loss = loss
        loss, gradient, hessian = evaluate(beta - step)
        while loss > last_loss and np.abs(step).max() > 1e-6:
            step /= 3
            loss, gradient, hessian = evaluate(beta - step)
        beta = beta - step
    return beta


def _newton_step(hessian: Floats, gradient: Floats, beta: Floats, signs: Floats | None) -> Floats:
    """Return what to subtract from `beta` to reach the quadratic model's minimum among weights of the right `signs`."""
    if signs is None:
        return np.linalg.solve(hessian, gradient)
    from scipy.optimize import nnls

    # The dual is non-negative least squares in one multiplier for each weight that has a sign.
    signed = np.flatnonzero(signs)
    inverse = np.linalg.inv(hessian)
    free_step = inverse @ gradient
    directions = inverse[:, signed] * signs[signed]
    lower = np.linalg.cholesky(directions[signed] * signs[signed, None])
    violations = signs[signed] * (free_step - beta)[signed]
    multipliers = nnls(lower.T, np.linalg.solve(lower, violations), maxiter=100 * len(signed))[0]
    return free_step - directions @ multipliers  # type: ignore[no-any-return]


def _derivatives(chunk: Dataset, beta: Floats) -> tuple[float, Floats, Floats]:
    """Return the weighted log loss of some rows, with its gradient and its Hessian."""
    z = beta @ chunk.x
    p = sigmoid(z)
    scaled = chunk.x * np.sqrt(chunk.weights * p * (1 - p))
    return float(chunk.weights @ log_losses(chunk.y, z)), chunk.x @ (chunk.weights * (p - chunk.y)), scaled @ scaled.T


@kernel
def _predict(x: Floats, coef: Floats, centre: Floats, low: Floats, high: Floats, intercept: float) -> Floats:
    """Apply the formula of `LinearModel` a feature at a time, so that the inner loop is vectorised."""
    out = np.full(x.shape[1], intercept)
    for feature in range(len(coef)):
        weight, middle, least, most = coef[feature], centre[feature], low[feature], high[feature]
        values = x[feature]
        for row in range(len(out)):
            out[row] += weight * (min(max(values[row], least), most) - middle)
    return out
