"""Dense logistic regression with weights of known signs."""

import numpy as np
import pytest
from scipy.optimize import minimize

from propense.core.executor import Executor
from propense.learners.dataset import Dataset
from propense.learners.linear import fit_linear


@pytest.mark.parametrize("seed", range(4))
def test_signed_weights_equal_those_of_a_bounded_solver(seed):
    rng = np.random.default_rng(seed)
    x = (rng.normal(size=(8, 2000)) + rng.normal(size=2000)).astype(np.float32)
    y = (rng.random(2000) < 1 / (1 + np.exp(-rng.normal(size=8) @ x))).astype(float)
    signs = np.array([1.0, 1, 1, -1, -1, -1, 0, 0])
    model = fit_linear(Dataset(x, y=y, weights=np.ones(2000)), 5.0, Executor(1), signs=signs)

    standardised = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)

    def loss(beta):
        z = beta[:-1] @ standardised + beta[-1]
        return np.sum(np.logaddexp(0, z) - y * z) + 5 * np.sum(beta[:-1] ** 2) / 2

    bounds = [(0 if sign > 0 else None, 0 if sign < 0 else None) for sign in [*signs, 0]]
    reference = minimize(loss, np.zeros(9), bounds=bounds).x[:-1]
    assert (reference == 0).any()
    assert model.coef * x.std(axis=1) == pytest.approx(reference, abs=3e-3)
