"""The maths, against scikit-learn and LightGBM."""

from types import SimpleNamespace

import lightgbm
import numpy as np
import pytest
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

from propense.core.executor import Executor
from propense.learners.dataset import Dataset
from propense.learners.lightgbm_trees import flatten_trees
from propense.learners.linear import fit_linear
from propense.learners.platt import fit_line, fit_shift
from propense.metrics.losses import sigmoid
from propense.training.calibration import fit_isotonic, fit_platt
from propense.training.config import LearnerConfig
from propense.training.context import FitContext
from propense.training.drift import recent_shift
from propense.training.ensemble_fit import blend, fit, refit

ONE_THREAD = Executor(1)
CONTEXT, BOTH = FitContext(LearnerConfig(), ONE_THREAD), "linear and trees"


def sample(seed, truth, rows=10_000):
    rng = np.random.default_rng(seed)
    x = (rng.normal(size=(4, rows)) * [[1], [1], [50], [0]] + 3).astype(np.float32)
    y = (rng.random(rows) < sigmoid(truth(x - 3))).astype(float)
    return Dataset(x, y=y, weights=rng.uniform(0.5, 1.5, rows))


def slope(x):
    return x[0] - 0.02 * x[2] - 1


def test_the_linear_model_equals_scikit_learns():
    data = sample(0, slope)
    standard = ((data.x[:3].T - data.x[:3].mean(axis=1)) / data.x[:3].std(axis=1)).astype(float)
    theirs = LogisticRegression(C=1 / 30, tol=1e-10).fit(standard, data.y, data.weights)
    # Ours works in Float32.
    assert fit_linear(data, 30, ONE_THREAD).log_odds(data.x) == pytest.approx(
        theirs.decision_function(standard), abs=1e-3
    )


def test_the_linear_model_survives_separable_rows_and_wild_values():
    data = sample(0, lambda x: 1e3 * x[0])
    model = fit_linear(data, 0, ONE_THREAD)
    assert np.mean((model.log_odds(data.x) > 0) == data.y) > 0.99
    far, farther = (model.log_odds(np.full((4, 1), value, np.float32)) for value in (1e9, 1e30))
    assert far == farther


def test_trees_predict_as_lightgbm_does():
    data = sample(0, lambda x: x[0] * x[1])
    booster = lightgbm.train({"objective": "binary", "verbose": -1}, lightgbm.Dataset(data.x.T, data.y), 20)
    trees = flatten_trees([tree["tree_structure"] for tree in booster.dump_model()["tree_info"]])
    x = sample(1, slope, rows=1001).x
    assert trees.log_odds(x) == pytest.approx(booster.predict(x.T, raw_score=True), abs=1e-12)


def test_trees_find_what_the_linear_model_cannot():
    train, valid, test = (sample(seed, lambda x: 3 * np.sign(x[0] * x[1])) for seed in range(3))
    ensembles = {name: fit(CONTEXT, [name], train, valid).ensemble for name in (BOTH, "trees", "linear")}
    loss = {name: test.loss(ensemble.decision_function(test, ONE_THREAD)) for name, ensemble in ensembles.items()}
    assert max(loss[BOTH], loss["trees"]) < 0.4 < 0.68 < loss["linear"]


def test_validation_decides_the_linear_models_share():
    train = sample(0, slope)
    assert fit(CONTEXT, [BOTH], train, sample(1, slope)).fits[BOTH].choices["share"] > 0.9
    assert fit(CONTEXT, [BOTH], train, sample(1, lambda x: -slope(x))).fits[BOTH].choices["share"] < 0.1


def test_the_blend_finds_planted_shares_and_drops_what_does_not_help():
    members = [
        SimpleNamespace(decision_function=lambda rows, _, at=at: 3 * (rows.x[at] - 3) / [1, 1, 50][at])
        for at in range(3)
    ]
    ensemble, kept = blend(CONTEXT, members, sample(0, lambda x: 3 * (0.7 * x[0] + 0.3 * x[1])))
    assert (kept, ensemble.shares) == ([0, 1], pytest.approx((0.7, 0.3), abs=0.03))


def test_the_refit_drops_an_intercept_that_corrected_drift():
    later = sample(1, lambda x: slope(x) + 1)
    chosen = fit(CONTEXT, [BOTH], sample(0, slope), later)
    assert chosen.ensemble.calibration.intercept == pytest.approx(1, abs=0.15)
    refitted, z = refit(CONTEXT, chosen, later)
    assert sigmoid(z).mean() == pytest.approx(later.y.mean(), abs=0.01)
    assert z == pytest.approx(refitted.decision_function(later, ONE_THREAD))


def scored(rows, truth):
    rng = np.random.default_rng(0)
    z = rng.normal(0, 2, rows)
    return (rng.random(rows) < sigmoid(truth(z))).astype(float), z, np.ones(rows)


def test_without_priors_the_line_is_logistic_regression():
    y, z, weights = scored(5000, lambda z: 0.6 * z - 2)
    theirs = LogisticRegression(C=1e9, tol=1e-10).fit(z[:, None], y)
    assert fit_line(y, z, weights, 1e4, 1e4) == pytest.approx((theirs.coef_[0, 0], theirs.intercept_[0]), abs=1e-4)
    assert sigmoid(z + fit_shift(y, z, weights)).mean() == pytest.approx(y.mean(), abs=1e-3)


def test_few_rows_barely_move_the_calibration_and_no_rows_reverse_it():
    assert fit_platt(*scored(30, lambda z: 0.3 * z)).slope > 0.9
    assert fit_platt(*scored(100_000, lambda z: 0.3 * z)).slope == pytest.approx(0.3, abs=0.02)
    assert fit_platt(*scored(100_000, lambda z: -z)).slope > 0


def test_isotonic_calibration_is_near_scikit_learns_and_strictly_rising():
    y, z, weights = scored(100_000, np.tanh)
    grid, calibration = np.linspace(-4, 4, 200), fit_isotonic(y, z, weights)
    # Ours joins the centres of bins, where theirs has steps.
    assert sigmoid(calibration(grid)) == pytest.approx(IsotonicRegression().fit(z, y).predict(grid), abs=0.03)
    assert (np.diff(calibration(np.linspace(-20, 20, 999))) > 0).all()


@pytest.mark.parametrize(
    ("level", "expected"), [(lambda day: 0.4 * np.sin(day / 20 - 3.4), 0.4), (lambda day: 0 * day, 0)]
)
def test_a_moving_level_is_followed_and_a_steady_one_left_alone(level, expected):
    days = np.repeat(np.arange(100), 2000)
    y, z, weights = scored(len(days), lambda z: z + level(days))
    assert recent_shift(days, y, z, weights, 7) == pytest.approx(expected, abs=0.06)
