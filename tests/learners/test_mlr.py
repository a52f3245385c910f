"""MLR against its formulas, and on data with planted structure."""

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from propense.core.design_matrix import DesignMatrix
from propense.core.executor import Executor
from propense.core.sparse import CsrMatrix
from propense.learners.dataset import Dataset
from propense.learners.fm.fit import FMObjective, FMSettings
from propense.learners.mlr.kernels import Head
from propense.learners.mlr.model import NO_ROLES
from propense.learners.mlr.objective import MLRObjective
from propense.models import MLRClassifier


def small_sample():
    rng = np.random.default_rng(0)
    own, side = (rng.normal(size=shape) * (rng.random(shape) < 0.6) for shape in ((40, 4), (6, 7)))
    side[:, :4] = 0
    design = DesignMatrix.with_shared_rows(
        CsrMatrix.from_dense(own), 7, [(CsrMatrix.from_dense(side), rng.integers(6, size=40))]
    )
    return Dataset(None, design, y=rng.integers(2, size=40).astype(float), weights=rng.uniform(0.5, 2, 40))


def assert_gradient_matches(objective, shape):
    weights = np.random.default_rng(1).normal(0, 0.7, shape)
    steps = 1e-6 * np.eye(weights.size).reshape(-1, *shape)
    numeric = [(objective(weights + step)[0] - objective(weights - step)[0]) / 2e-6 for step in steps]
    assert objective(weights)[1].ravel() == pytest.approx(numeric, abs=1e-6)


@pytest.mark.parametrize(
    "head", [Head(3, False, False), Head(3, True, True), Head(0, True, False), Head(0, True, True)]
)
def test_gradients_match_finite_differences(head):
    objective = MLRObjective(small_sample(), head, NO_ROLES, np.full(head.width, 0.3), Executor(1), np.float64)
    assert_gradient_matches(objective, (9, head.width))


def test_fm_gradients_match_finite_differences():
    assert_gradient_matches(FMObjective(small_sample(), FMSettings(3), Executor(1)), (8, 4))


def test_float32_agrees_with_float64():
    weights = np.random.default_rng(1).normal(0, 3, (9, 26))
    objective = MLRObjective(small_sample(), Head(12, True, True), NO_ROLES, np.zeros(26), Executor(1))
    (loss, gradient), (narrow_loss, narrow_gradient) = objective(weights), objective(weights.astype(np.float32))
    assert narrow_loss == pytest.approx(loss, rel=1e-5)
    assert narrow_gradient == pytest.approx(gradient, rel=1e-3, abs=1e-3)


def two_groups(rows, noise_columns=0, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3 + noise_columns))
    return x, rng.random(rows) < expit(np.where(x[:, 0] > 0, 3 * x[:, 1], 2 * x[:, 2] - 2 * x[:, 1]))


def parts(model, x):
    gates = softmax(x @ model.gate_coef_.T + model.gate_intercept_, axis=1)
    return gates, expit(x @ model.expert_coef_.T + model.expert_intercept_)


def test_probabilities_follow_the_formula():
    x, y = two_groups(500)
    model = MLRClassifier(3, random_state=0).fit(x, y)
    gates, experts = parts(model, x)
    assert model.gate_coef_.shape == model.expert_coef_.shape == (3, 3)
    assert model.regions(x) == pytest.approx(gates)
    assert model.predict_proba(x)[:, 1] == pytest.approx((gates * experts).sum(axis=1))


@pytest.mark.parametrize(("l1", "l21"), [(1, 1), (8, 0), (0, 8)])
def test_one_region_is_l1_logistic_regression(l1, l21):
    x, y = two_groups(800, 12)
    theirs = LogisticRegression(C=1 / (l1 + l21), l1_ratio=1, solver="saga", tol=1e-10, max_iter=10_000).fit(x, y)
    ours = MLRClassifier(1, l1=l1, l21=l21).fit(x, y)
    assert ours.expert_coef_ == pytest.approx(theirs.coef_, abs=1e-4)
    assert np.array_equal(ours.expert_coef_ == 0, theirs.coef_ == 0)
    assert not ours.gate_coef_.any()


@pytest.mark.parametrize(("l1", "l21"), [(1, 1), (3, 0), (0, 12), (1, 12)])
def test_the_objective_never_rises_and_ends_at_an_optimum(l1, l21):
    x, y = two_groups(1000, 8)
    model = MLRClassifier(3, l1=l1, l21=l21, max_iter=3000, tol=1e-12, random_state=0).fit(x, y)
    gates, experts = parts(model, x)
    p = (gates * experts).sum(axis=1, keepdims=True)
    by_row = (p - y[:, None]) / (p * (1 - p)) * np.hstack([gates * (experts - p), gates * experts * (1 - experts)])
    weights, gradient = np.vstack([model.gate_coef_, model.expert_coef_]).T, x.T @ by_row
    norms = np.linalg.norm(weights, axis=1)
    loss = -np.log(np.where(y, p[:, 0], 1 - p[:, 0])).sum()

    assert (np.diff(model.objective_curve_) <= 0).all()
    assert model.objective_curve_[-1] == pytest.approx(loss + l1 * np.abs(weights).sum() + l21 * norms.sum())
    assert np.abs(by_row.sum(axis=0)).max() < 0.02
    for row, slope, norm in zip(weights, gradient, norms, strict=True):
        if norm == 0:
            assert np.linalg.norm(np.maximum(np.abs(slope) - l1, 0)) <= l21 + 0.02
        else:
            slack = np.abs(slope + l21 * row / norm + l1 * np.sign(row)) - l1 * (row == 0)
            assert slack.max() < 0.02


@pytest.mark.parametrize(("rows", "penalty"), [(4000, None), (2000, 0.0)])
def test_four_regions_fit_a_diamond(rows, penalty):
    x = np.random.default_rng(0).uniform(-1, 1, (rows + 5000, 2))
    y = np.abs(x).sum(axis=1) < 1
    models = (MLRClassifier(4, l1=penalty, l21=penalty, random_state=seed) for seed in range(10))
    accuracies = [model.fit(x[:rows], y[:rows]).score(x[rows:], y[rows:]) for model in models]
    assert sum(accuracy >= 0.99 for accuracy in accuracies) >= 9, accuracies


def test_l21_drops_noise_features_at_no_cost():
    (x, y), (later_x, later_y) = two_groups(4000, 100), two_groups(20_000, 100, seed=1)
    model = MLRClassifier(4, l1=0, l21=45, random_state=0).fit(x, y)
    used = model.gate_coef_.any(axis=0) | model.expert_coef_.any(axis=0)
    clean = MLRClassifier(4, l1=0, l21=1, random_state=0).fit(x[:, :3], y).score(later_x[:, :3], later_y)
    assert used[:3].all()
    assert used[3:].mean() <= 0.1
    assert model.score(later_x, later_y) > clean - 0.01


def test_online_penalties_give_exact_zeros():
    x, y = two_groups(20_000, 30)
    model = MLRClassifier(4, l1=0, l21=100, random_state=0).partial_fit(x, y, classes=[False, True])
    used = model.gate_coef_.any(axis=0) | model.expert_coef_.any(axis=0)
    assert used[:3].all()
    assert used[3:].mean() <= 0.1


@pytest.mark.parametrize("solver", ["lbfgs", "online"])
def test_position_bias_and_the_true_item_order_are_recovered(solver):
    """The logging policy shows worse items higher up, so raw click rates rank the items wrongly."""
    rng = np.random.default_rng(0)
    quality, seen = np.linspace(0.25, 0.7, 6), np.array([0.9, 0.6, 0.35, 0.2, 0.1])
    item = rng.integers(6, size=200_000)
    position = np.clip(np.round(item * 0.8 + rng.normal(0, 1.2, len(item))), 0, 4).astype(int)
    y = rng.random(len(item)) < quality[item] * seen[position]

    def rows(items, positions):
        return np.hstack([np.eye(6)[items], np.eye(5)[positions]])

    model = MLRClassifier(2, bias_features=range(6, 11), solver=solver, random_state=0).fit(rows(item, position), y)
    by_position = model.predict_proba(rows([2] * 5, range(5)))[:, 1]
    assert (np.bincount(item, y) / np.bincount(item)).argmax() < 3
    assert by_position / by_position[0] == pytest.approx(seen / seen[0], abs=0.03 if solver == "lbfgs" else 0.06)
    assert (np.diff(model.relevance(rows(range(6), [4, 0, 1, 3, 2, 0]))) > 0).all()


@pytest.mark.parametrize("solver", ["lbfgs", "online"])
def test_the_structure_prior_holds_until_pretraining_frees_it(solver):
    x, y = two_groups(3000)
    y ^= x[:, 0] < -1.5
    options = {"gate_features": [0], "solver": solver, "passes": 10, "random_state": 0}
    prior, freed = (MLRClassifier(2, pretrain=pretrain, **options).fit(x, y) for pretrain in (False, True))
    assert not prior.gate_coef_[:, 1:].any()
    assert not prior.expert_coef_[:, 0].any()
    assert prior.score(x, y) > 0.72
    assert freed.gate_coef_[:, 1:].any() or freed.expert_coef_[:, 0].any()


@pytest.mark.parametrize("solver", ["lbfgs", "online"])
def test_the_cascade_is_one_lr_that_regions_weigh_differently(solver):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_000, 3))
    truth = expit(np.where(x[:, 0] > 0, 2.5, 0.3) * (x[:, 1] - x[:, 2]))
    model = MLRClassifier(2, cascade_features=[1, 2], solver=solver, random_state=0).fit(x, rng.random(20_000) < truth)
    assert not model.expert_coef_[:, 1:].any()
    assert np.abs(model.predict_proba(x)[:, 1] - truth).mean() < 0.06  # One slope for all rows gives 0.13.


def test_regions_that_collapse_are_counted():
    x, y = two_groups(500)
    assert MLRClassifier(2, random_state=0).fit(x, y).n_collapsed_regions_ == 0
    assert MLRClassifier(12, l1=5, l21=5, random_state=0).fit(x, y).n_collapsed_regions_ >= 5


def test_a_backward_pass_does_not_depend_on_its_stretches_of_rows(monkeypatch):
    rng = np.random.default_rng(0)
    own, users = (CsrMatrix.from_fields(rng.integers(20, size=(rows, 3))) for rows in (500, 9))
    own, users = (block._replace(values=rng.random(len(block.columns), np.float32)) for block in (own, users))
    links, by_row = rng.integers(9, size=500), rng.random((500, 5), np.float32)
    whole = DesignMatrix.with_shared_rows(own, 20, [(users, links)]).backward(by_row, Executor(1))
    monkeypatch.setattr("propense.core.design_matrix._STRETCH_ROWS", 64)
    design = DesignMatrix.with_shared_rows(own, 20, [(users, links)])
    np.testing.assert_array_equal(design.backward(by_row, Executor(1)), whole)
    starts, columns, values = design.to_csr()
    np.testing.assert_allclose(whole, csr_matrix((values, columns, starts)).T @ by_row, rtol=1e-5)
