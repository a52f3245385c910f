"""Contributions, against slow and obvious versions."""

from dataclasses import replace

import numpy as np
import pytest

from propense.core.design_matrix import DesignMatrix
from propense.core.executor import Executor
from propense.core.sparse import CsrMatrix
from propense.learners.attributions import FeatureGroups
from propense.learners.dataset import Dataset, ModelInputs
from propense.learners.forest import DecisionTreeParams, ForestParams, grow_forest, grow_tree
from propense.learners.mlp import MLPParams, fit_mlp
from propense.learners.scaling import Scaler
from propense.metrics.losses import sigmoid
from propense.training.config import LearnerConfig
from propense.training.context import FitContext
from propense.training.ensemble_fit import fit

ONE_THREAD, EACH = Executor(1), FeatureGroups(4, np.arange(4), np.arange(4))


def sample(seed, rows=6000):
    """The last feature is noise."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(4, rows)).astype(np.float32)
    y = (rng.random(rows) < sigmoid(1.5 * x[0] + 2 * x[1] * x[2])).astype(float)
    return Dataset(x, DesignMatrix(CsrMatrix.from_dense(x.T), 4), y=y, weights=np.ones(rows))


def member_of(learner):
    return fit(FitContext(LearnerConfig(), ONE_THREAD), [learner], sample(0), sample(1)).ensemble.members[0]


def test_path_contributions_follow_each_row_down_each_tree():
    member, x = member_of("linear and trees"), sample(2, 20).x
    linear, trees = member.linear, member.trees
    expected = (x.T.clip(linear.low, linear.high) - linear.centre) * linear.coef
    for row, values in enumerate(x.T):
        for node in trees.roots:
            while not trees.is_leaf[node]:
                child = trees.children[node, int(values[trees.features[node]] > trees.thresholds[node])]
                expected[row, trees.features[node]] += trees.values[child] - trees.values[node]
                node = child  # noqa: PLW2901
    assert member.attributions(ModelInputs(x), EACH).values == pytest.approx(expected)


@pytest.mark.parametrize(("learner", "tolerance"), [("lr", 1e-3), ("fm", 1e-3), ("mlr", 0.03), ("mlp", 0.25)])
def test_integrated_gradients_equal_a_fine_numerical_integral(learner, tolerance):
    """Six points along the path are exact for a quadratic, and rough across an MLP's kinks."""
    member, rows = member_of(learner), sample(2, 20)
    start = member.scaler.centre[:, None] if learner == "mlp" else np.zeros((4, 1))

    def z(x):
        x = x.astype(np.float32)
        return member.decision_function(ModelInputs(x, DesignMatrix(CsrMatrix.from_dense(x.T), 4)), ONE_THREAD)

    expected, step = np.zeros((20, 4)), (rows.x - start) / 100
    for at in range(100):
        for feature in range(4):
            middle, half = start + (at + 0.5) * step, step * (np.arange(4) == feature)[:, None] / 2
            expected[:, feature] += z(middle + half) - z(middle - half)
    assert member.attributions(rows, EACH).values == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("learner", ["linear and trees", "tree", "forest", "mlp", "lr", "fm", "gbdt-lr", "mlr"])
def test_they_add_up_pass_over_noise_and_group_features(learner):
    member, rows = member_of(learner), sample(2, 500)
    base, values = member.attributions(rows, EACH)
    assert base + values.sum(axis=1) == pytest.approx(member.decision_function(rows, ONE_THREAD), abs=1e-4)
    assert values[:, 3].std() < 0.25 * values[:, 0].std()
    paired = member.attributions(rows, FeatureGroups(2, np.array([0, 1, 1, 0]), np.array([0, 1, 1, 0]))).values
    assert paired[:, 1] == pytest.approx(values[:, 1] + values[:, 2], abs=0.15)


def test_a_tree_holds_the_rates_of_its_leaves():
    rows = sample(0)
    tree = grow_tree(rows, np.array([3, 0]), DecisionTreeParams(max_depth=2), 0)
    leaves = tree.leaves(rows.x)[:, 0]
    assert set(tree.features[~tree.is_leaf]) == {0}
    assert len(set(leaves)) == 4
    for leaf in set(leaves):
        assert sigmoid(tree.values[leaf]) == pytest.approx(rows.y[leaves == leaf].mean(), abs=1e-3)


def test_a_forest_gives_true_rates_even_with_nothing_to_split_on():
    rows = sample(0)
    rare = replace(rows, y=rows.y * (np.arange(6000) % 5 == 0))
    for data in rare, replace(rare, dense=0 * rare.x):
        forest = grow_forest(data, ForestParams(max_trees=30), 0, 1)
        assert sigmoid(forest.decision_function(data, ONE_THREAD)).mean() == pytest.approx(rare.y.mean(), abs=0.005)
        assert forest.base_rate == pytest.approx(rare.y.mean(), abs=0.005)


def test_an_mlp_on_ten_features_has_897_parameters_and_is_plain_matrix_algebra():
    rows = sample(0, 500)
    rows = replace(rows, dense=np.tile(rows.x, (3, 1))[:10])
    network, _ = fit_mlp(rows, MLPParams(weight_decay=0.1, max_iter=5), seed=0)
    assert network.n_parameters == 897
    units = Scaler.fit(rows.x).standardised(rows.x).T
    for layer in network.layers:
        z = units @ layer[:-1] + layer[-1]
        units = z.clip(0)
    assert network.decision_function(rows, ONE_THREAD) == pytest.approx(z[:, 0], abs=1e-4)
