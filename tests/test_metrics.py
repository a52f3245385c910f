import numpy as np
import pytest
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

from propense.metrics.grades import grade
from propense.metrics.measures import Ranking, sigmoid
from propense.partitions import Executor

rng = np.random.default_rng(0)
Z = rng.normal(size=2000).round(1)
Y = (rng.random(2000) < sigmoid(Z)).astype(float)
ROWS = np.arange(2000)


def test_figures_equal_scikit_learns():
    grades = grade(Y, Z, np.sign(Z), ROWS // 4, 0, Executor(2))
    assert (grades.rows, grades.users, grades.positives) == (2000, 500, Y.sum())
    assert grades.auc.value == pytest.approx(roc_auc_score(Y, Z))
    assert grades.rule_auc.value == pytest.approx(roc_auc_score(Y, np.sign(Z)))
    assert grades.log_loss.value == pytest.approx(log_loss(Y, sigmoid(Z)))
    assert grades.brier.value == pytest.approx(brier_score_loss(Y, sigmoid(Z)))
    assert grades.gain.value == pytest.approx(1 - log_loss(Y, sigmoid(Z)) / log_loss(Y, sigmoid(np.sign(Z))))


def test_weighted_auc_with_ties():
    weights = np.random.default_rng(1).random(2000)
    assert Ranking(Y, Z, ROWS).auc(weights) == pytest.approx(roc_auc_score(Y, Z, sample_weight=weights))


def test_copies_of_a_users_row_do_not_narrow_the_interval():
    observed = grade(np.repeat(Y, 9), np.repeat(Z, 9), np.repeat(Z, 9), np.repeat(ROWS, 9), 0, Executor(1)).observed
    assert observed.high - observed.low == pytest.approx(2 * 1.96 * Y.std() / np.sqrt(2000), rel=0.15)


def test_one_class_has_no_auc():
    assert grade(0 * Y, Z, Z, ROWS, 0, Executor(1)).auc is None
