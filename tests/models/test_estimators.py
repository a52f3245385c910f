"""One contract for the four estimators."""

import doctest
import pickle
import sys

import numpy as np
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks

from propense.metrics.losses import sigmoid
from propense.models import FMClassifier, GBDTLRClassifier, LRClassifier, MLRClassifier

BATCH = [LRClassifier(), FMClassifier(), GBDTLRClassifier(), MLRClassifier()]
ONLINE = [LRClassifier(solver="online"), FMClassifier(solver="online"), MLRClassifier(solver="online")]


def seeded(estimator, **changes):
    return clone(estimator).set_params(random_state=0, **changes)


def id_table(rows, seed=0):
    """Three ID columns, of which the first two interact."""
    truth, rng = np.random.default_rng(0), np.random.default_rng(seed + 1)
    ids = rng.integers(0, [4, 30, 200], (rows, 3))
    z = truth.normal(0, 1.5, (4, 30))[ids[:, 0], ids[:, 1]] + truth.normal(0, 0.7, 200)[ids[:, 2]] - 1
    x = OneHotEncoder(categories=[range(4), range(30), range(200)], dtype=np.float32).fit_transform(ids)
    return ids, x, (rng.random(rows) < sigmoid(z)).astype(int)


@parametrize_with_checks(BATCH)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", BATCH, ids=repr)
def test_the_docstrings_example(estimator):
    failed, tried = doctest.testmod(sys.modules[type(estimator).__module__])
    assert tried > failed == 0


@pytest.mark.parametrize("estimator", BATCH + ONLINE, ids=repr)
def test_threads_format_and_batch_size_change_nothing(estimator):
    _, x, y = id_table(90_000)
    short = {"max_iter": 5}
    one = seeded(estimator, n_jobs=1, **short).fit(x, y)
    p = one.predict_proba(x[:500])
    assert np.array_equal(p, seeded(estimator, n_jobs=3, **short).fit(x, y).predict_proba(x[:500]))
    assert np.array_equal(p, one.predict_proba(x[:500].toarray()))
    assert np.array_equal(p[7], one.predict_proba(x[7:8])[0])


@pytest.mark.parametrize("estimator", BATCH[1:] + ONLINE[1:], ids=repr)
def test_interactions_are_learned(estimator):
    (_, x, y), (_, later_x, later_y) = id_table(30_000), id_table(10_000, seed=1)
    linear = log_loss(later_y, LogisticRegression().fit(x, y).predict_proba(later_x))
    assert log_loss(later_y, seeded(estimator, max_iter=100).fit(x, y).predict_proba(later_x)) < 0.9 * linear


@pytest.mark.parametrize("estimator", [*ONLINE, MLRClassifier(l1=0.1, l21=0.1)], ids=repr)
def test_a_stream_may_be_cut_and_saved_anywhere(estimator):
    _, x, y = id_table(3000)
    whole = seeded(estimator).partial_fit(x, y, classes=[0, 1])
    parts = pickle.loads(pickle.dumps(seeded(estimator).partial_fit(x[:1234], y[:1234], classes=[0, 1])))
    assert np.array_equal(parts.partial_fit(x[1234:], y[1234:]).predict_proba(x), whole.predict_proba(x))


@pytest.mark.parametrize("estimator", BATCH, ids=repr)
def test_the_online_solver_goes_on_from_a_batch_fit(estimator):
    (_, x, y), (_, more_x, more_y), (_, later_x, later_y) = id_table(2000), id_table(30_000, 1), id_table(10_000, 2)
    model = seeded(estimator, max_iter=50).fit(x, y)
    before = model.predict_proba(later_x)
    assert model.partial_fit(x[:1], y[:1]).predict_proba(later_x) == pytest.approx(before, abs=0.1)
    assert log_loss(later_y, model.partial_fit(more_x, more_y).predict_proba(later_x)) < log_loss(later_y, before)


@pytest.mark.parametrize("estimator", BATCH + ONLINE, ids=repr)
def test_shared_rows_equal_joined_rows(estimator):
    rng = np.random.default_rng(0)
    own, users, items = (scipy.sparse.random(rows, 8, 0.4, "csr", rng=rng) for rows in (600, 30, 50))
    user, item = rng.integers(30, size=600), rng.integers(50, size=600)
    joined = scipy.sparse.hstack([own, users[user], items[item]], "csr")
    y, shared = rng.random(600) < sigmoid(joined @ rng.normal(size=24)), [(users, user), (items, item)]
    expected = seeded(estimator, max_iter=15).fit(joined, y).predict_proba(joined)
    got = seeded(estimator, max_iter=15).fit(own, y, shared=shared).predict_proba(own, shared=shared)
    # Sums are taken in another order, and the online solver works in Float32.
    assert got == pytest.approx(expected, abs=1e-5)


def test_in_a_pipeline_and_a_search():
    ids, _, y = id_table(4000)
    pipeline = make_pipeline(OneHotEncoder(handle_unknown="ignore"), MLRClassifier(max_iter=60, random_state=0))
    search = GridSearchCV(pipeline, {"mlrclassifier__n_regions": [1, 4]}, scoring="neg_log_loss", cv=2).fit(ids, y)
    assert search.best_params_ == {"mlrclassifier__n_regions": 4}


def test_lr_equals_scikit_learns():
    _, x, y = id_table(3000)
    x, weights = x.astype(float), np.random.default_rng(0).uniform(0, 2, 3000)
    theirs = LogisticRegression(C=1 / 2, tol=1e-10, max_iter=1000).fit(x, y, weights)
    assert LRClassifier(l2=2).fit(x, y, weights).coef_ == pytest.approx(theirs.coef_, abs=1e-3)


def test_online_lr_equals_ftrl_written_out():
    """Algorithm 1 of McMahan et al. (2013), with the intercept as a feature that has no penalty."""
    _, x, y = id_table(1500)
    x, l1 = np.column_stack([x.toarray(), np.ones(1500)]), np.append(np.full(234, 0.8), 0)
    z, squares = np.zeros(235), np.zeros(235)

    def weights():
        return -np.sign(z) * np.maximum(np.abs(z) - l1, 0) * 0.1 / np.sqrt(3 + squares)

    for row, label in zip(x, y, strict=True):
        gradient = (sigmoid(row @ weights()) - label) * row
        z += gradient - (np.sqrt(3 + squares + gradient**2) - np.sqrt(3 + squares)) / 0.1 * weights()
        squares += gradient**2
    ours = LRClassifier(l1=0.8, learning_rate=0.1).partial_fit(x[:, :-1], y, classes=[0, 1]).coef_[0]
    # Our rates come from an inverse root that is good to 4%.
    assert ours == pytest.approx(weights()[:-1], abs=0.02)
    assert np.mean((ours == 0) == (weights()[:-1] == 0)) > 0.98
    assert np.mean(ours == 0) > 0.3


def test_fm_equals_its_sum_over_pairs():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 5)) * (rng.random((300, 5)) < 0.7)
    model = FMClassifier(3, factor_l2=1, random_state=0).fit(x, x[:, 0] * x[:, 1] + x[:, 2] > 0)
    pairs = np.einsum("ni,nj,ij->n", x, x, np.triu(model.factors_ @ model.factors_.T, 1))
    assert model.decision_function(x) == pytest.approx(model.intercept_ + x @ model.coef_[0] + pairs)


@pytest.mark.parametrize("seed", range(3))
def test_gbdt_lr_learns_from_few_distinct_rows_and_beside_a_huge_column(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(2, size=(5000, 2))
    assert GBDTLRClassifier(random_state=seed).fit(x, x[:, 0] ^ x[:, 1]).score(x, x[:, 0] ^ x[:, 1]) == 1
    x = np.column_stack([rng.uniform(-1, 1, (2000, 2)), 1.7e12 + rng.random(2000) * 1e9])
    assert GBDTLRClassifier(random_state=seed).fit(x, x[:, 0] * x[:, 1] > 0).score(x, x[:, 0] * x[:, 1] > 0) > 0.9


@pytest.mark.parametrize("kind", [LRClassifier, FMClassifier, MLRClassifier])
def test_the_online_solver_refuses_values_that_would_make_it_diverge(kind):
    with pytest.raises(ValueError, match="Scale the features"):
        kind(solver="online").fit([[1.0, 1e5], [0.0, 2e5]], [0, 1])
