"""Every measure, against scikit-learn or a worked value."""

import numpy as np
import polars as pl
import pytest
import scipy.stats
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.tree import DecisionTreeClassifier

from propense.core.executor import Executor
from propense.metrics.curves import calibration_table, cost_table, threshold_table
from propense.metrics.differences import difference_of_means, difference_of_rates
from propense.metrics.evaluation import evaluate_probabilities, evaluate_values
from propense.metrics.losses import logit, sigmoid
from propense.metrics.scorecard import DecisionThreshold, Outcomes, Scorecard
from propense.metrics.separation import best_splits, gini, psi

rng = np.random.default_rng(0)
Z = rng.normal(size=2000).round(1)  # Full of ties.
P = sigmoid(Z)
Y = (rng.random(2000) < P).astype(float)
ROWS = np.arange(2000)
ONE_THREAD = Executor(1)


def evaluate(y, z, groups=None, rule=None):
    groups = np.arange(len(y)) if groups is None else groups
    return evaluate_probabilities(
        Outcomes(np.array(y, float), groups, groups, 0.4), z, z if rule is None else rule, 0, Executor(2)
    )


@pytest.mark.parametrize("weights", [np.ones(2000), rng.random(2000), rng.integers(3, size=2000) * 1.0])
def test_measures_equal_scikit_learns_with_ties_and_weights(weights):
    ours = Scorecard(Y, Z, ROWS, 0.4, DecisionThreshold(threshold=0.3, beta=2)).measure(weights)
    flagged = P >= 0.3
    w = {"sample_weight": weights}
    theirs = {
        "auc": metrics.roc_auc_score(Y, Z, **w),
        "pr_auc": metrics.average_precision_score(Y, Z, **w),
        "pr_auc_negative": metrics.average_precision_score(1 - Y, -Z, **w),
        "log_loss": metrics.log_loss(Y, P, **w),
        "normalised_entropy": metrics.log_loss(Y, P, **w) / scipy.stats.entropy([0.4, 0.6]),
        "brier": metrics.brier_score_loss(Y, P, **w),
        "predicted_over_observed": (weights @ P) / (weights @ Y),
        "accuracy": metrics.accuracy_score(Y, flagged, **w),
        "precision": metrics.precision_score(Y, flagged, **w),
        "recall": metrics.recall_score(Y, flagged, **w),
        "f_beta": metrics.fbeta_score(Y, flagged, beta=2, **w),
    }
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs)


def test_a_weight_is_a_repeated_row_in_the_measures_that_scikit_learn_lacks():
    times = np.random.default_rng(1).integers(4, size=2000)
    weighted = Scorecard(Y, Z, ROWS, 0.4, DecisionThreshold()).measure(times * 1.0)
    repeated = evaluate(np.repeat(Y, times), np.repeat(Z, times))
    assert (weighted["break_even"], weighted["lift"]) == pytest.approx((repeated.break_even.value, repeated.lift.value))


def test_worked_break_even_and_lift():
    """Four positives in ten rows. The first two rows are tied, and so are the fourth and the fifth."""
    result = evaluate([1, 0, 1, 1, 0, 0, 1, 0, 0, 0], np.array([9.0, 9, 8, 7, 7, 5, 4, 3, 2, 1]))
    assert result.break_even.value == pytest.approx(2.5 / 4)
    assert result.lift.value == pytest.approx(0.5 / 0.4)


def test_calibration_equals_scikit_learns_curve():
    p = np.random.default_rng(1).random(2000)
    observed, predicted = calibration_curve(Y, p, n_bins=10, strategy="quantile")
    assert (
        pytest.approx(np.array([observed, predicted]))
        == calibration_table(Y, p).select("observed", "predicted").to_numpy().T
    )
    assert evaluate(Y, logit(p)).calibration_error.value == pytest.approx(np.abs(observed - predicted).mean())


def test_per_user_auc_weighs_users_by_their_rows():
    users = np.random.default_rng(1).integers(500, size=2000)
    masks = [rows for user in range(500) if len(set(Y[rows := users == user])) == 2]
    expected = np.average([metrics.roc_auc_score(Y[rows], Z[rows]) for rows in masks], weights=np.sum(masks, axis=1))
    assert evaluate(Y, Z, users).gauc.value == pytest.approx(expected)


def test_the_rule_is_evaluated_on_the_same_rows():
    result = evaluate(Y, Z, ROWS // 4, np.sign(Z))
    assert (result.rows, result.users, result.positives) == (2000, 500, Y.sum())
    assert result.rule_auc.value == pytest.approx(metrics.roc_auc_score(Y, np.sign(Z)))
    assert result.gain.value == pytest.approx(1 - metrics.log_loss(Y, P) / metrics.log_loss(Y, sigmoid(np.sign(Z))))


def test_copies_of_a_users_row_do_not_narrow_the_interval():
    observed = evaluate(np.repeat(Y, 9), np.repeat(Z, 9), np.repeat(ROWS, 9)).observed
    assert observed.high - observed.low == pytest.approx(2 * 1.96 * Y.std() / np.sqrt(2000), rel=0.15)


def test_what_one_class_leaves_undefined_is_none():
    result = evaluate(0 * Y, Z)
    assert [result.auc, result.gauc, result.pr_auc, result.recall, result.lift, result.break_even] == [None] * 6


def test_errors_of_numbers():
    result = evaluate_values(Z, ROWS // 3, P, {"rule": Y}, 0, ONE_THREAD)
    assert result.mse.value == pytest.approx(metrics.mean_squared_error(Z, P))
    assert result.rule_mae.value == pytest.approx(metrics.mean_absolute_error(Z, Y))


def test_each_threshold_has_scikit_learns_confusion_matrix():
    table = threshold_table(Y, P)
    for threshold, *counts in table.select("threshold", "tn", "fp", "fn", "tp").iter_rows():
        assert counts == metrics.confusion_matrix(Y, threshold <= P).ravel().tolist()
    assert table.select(pl.col("recall", "false_positive_rate").gather([0, -1])).rows() == [(0, 0), (1, 1)]


def test_worked_cost_curve():
    """One useful threshold, with a recall of 0.8 and a false positive rate of 0.1."""
    y, p = np.repeat([1.0, 0], 10), np.repeat([0.9, 0.1, 0.9, 0.1], [8, 2, 1, 9])
    costs = cost_table(threshold_table(y, p))["normalised_cost"]
    assert costs.gather([0, 5, 50, 95, 100]).to_list() == pytest.approx([0, 0.05, 0.15, 0.05, 0])


def test_worked_gini_decrease_and_gain_ratio():
    x, y = np.repeat([0, 1], [46, 116]), np.repeat([1.0, 0, 1, 0], [25, 21, 109, 7])
    (split,) = best_splits(x[None].astype(np.float32), y)
    assert (gini(134, 162), gini(134, 162) - split.gini_decrease) == pytest.approx((0.2859, 0.2221), abs=5e-5)
    assert split.gain_ratio == pytest.approx(metrics.mutual_info_score(x, y) / scipy.stats.entropy([46, 116]))


def test_the_best_split_is_scikit_learns():
    stump = DecisionTreeClassifier(max_depth=1).fit(Z[:, None], Y).tree_
    decrease = stump.impurity[0] - stump.impurity[1:] @ stump.n_node_samples[1:] / 2000
    varied, constant = best_splits(np.array([Z, 0 * Z], np.float32), Y)
    assert (varied.gini_decrease, constant.gini_decrease) == pytest.approx((decrease, 0))


def test_worked_psi():
    assert psi(Z, Z) == 0
    # A flag that goes from 10% to 40%, and one that goes from 5% to 0.5%.
    for before, after in (0.1, 0.4), (0.05, 0.005):
        expected = (after - before) * np.log(after / before) + (before - after) * np.log((1 - after) / (1 - before))
        assert psi(2000 * before > ROWS, 2000 * after > ROWS) == pytest.approx(expected)
    tenths = np.repeat(np.arange(10) * 200 + 100, [400, 0, *[200] * 8])
    assert psi(ROWS, tenths) == pytest.approx(0.1 * np.log(2) + (0.1 - 1e-4) * np.log(1e3), rel=0.01)


def test_newcombes_worked_difference_of_rates():
    found = difference_of_rates(np.arange(70) < 56, np.arange(80) < 48)
    assert (found.value, found.low, found.high) == pytest.approx((0.2, 0.0524, 0.3339), abs=1e-4)


def test_the_difference_of_means_covers_the_truth_despite_big_spenders():
    draws = np.random.default_rng(0).lognormal(0, 1.5, (400, 500)) * (np.random.default_rng(1).random((400, 500)) < 0.3)
    found = [difference_of_means(draw[50:], draw[:50]) for draw in draws]
    assert 0.93 <= np.mean([interval.low <= 0 <= interval.high for interval in found]) < 0.98
    theirs = scipy.stats.ttest_ind(draws[0, 50:], draws[0, :50]).confidence_interval()
    assert (found[0].low, found[0].high) == pytest.approx(theirs)
