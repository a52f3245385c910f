"""`ClickClassifier` is `train_clicks` behind scikit-learn's interface."""

import doctest
import inspect
import logging
import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

import propense
from propense.models import ClickClassifier

QUICK = {"model": "lr", "set": {"l2": 1.0}}


@pytest.fixture(scope="module")
def table():
    return propense.simulate_clicks(2000)


@pytest.fixture(scope="module")
def colours():
    """Red rows are positive 80% of the time, and blue ones 20%."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"colour": rng.choice(["red", "blue"], 1500), "size": rng.normal(size=1500)})
    return frame, rng.random(1500) < np.where(frame["colour"] == "red", 0.8, 0.2)


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.DataFrame.to_pandas], ids=["polars", "pandas"])
def test_it_gives_the_probabilities_of_train_clicks(table, convert):
    features = convert(table.drop("click"))
    classifier = ClickClassifier(**QUICK).fit(features, convert(table)["click"])
    expected = propense.train_clicks(table, **QUICK).score(table)["probability"].to_numpy()
    assert classifier.predict_proba(features) == pytest.approx(np.column_stack([1 - expected, expected]))
    assert classifier.decision_function(features) == pytest.approx(np.log(expected / (1 - expected)), abs=1e-5)
    assert list(classifier.feature_names_in_) == list(features.columns) == table.drop("click").columns
    assert classifier.model_.fitted.schema.label == "click"


def test_any_two_labels_and_any_index_or_column_names(colours):
    frame, is_positive = colours
    frame = frame.rename(columns={"colour": "label", "size": "probability"}).set_axis(range(1500, 0, -1))
    classifier = ClickClassifier(**QUICK).fit(frame, pd.Series(np.where(is_positive, "stays", "leaves")))
    assert classifier.classes_.tolist() == ["leaves", "stays"]
    assert classifier.predict(frame).tolist() == np.where(frame["label"] == "red", "stays", "leaves").tolist()
    assert classifier.predict_proba(frame[:0]).shape == (0, 2)


def test_sample_weights_move_the_probabilities(colours):
    frame, y = colours
    # With positives weighing four times as much, blue rows are even: 4 * 20% against 80%.
    classifier = ClickClassifier(**QUICK).fit(frame, y, sample_weight=np.where(y, 4, 1))
    assert classifier.predict_proba(frame[frame["colour"] == "blue"])[:, 1].mean() == pytest.approx(0.5, abs=0.06)
    frame = frame.assign(sample_weight=np.where(y, 4, 1))
    unweighted = ClickClassifier(**QUICK).fit(frame, y)
    assert unweighted.predict_proba(frame[frame["colour"] == "blue"])[:, 1].mean() == pytest.approx(0.2, abs=0.04)


def test_pipelines_and_searches(colours):
    frame, y = colours
    # The transformer gives an array of objects, without names.
    pipeline = make_pipeline(make_column_transformer(("passthrough", ["size", "colour"])), ClickClassifier(**QUICK))
    assert cross_val_score(pipeline, frame, y, cv=2, scoring="roc_auc").min() > 0.75
    search = GridSearchCV(ClickClassifier(**QUICK), {"ignore": ["colour", "size"]}, cv=2, scoring="neg_log_loss")
    assert search.fit(pl.from_pandas(frame), y).best_params_ == {"ignore": "size"}


def test_a_used_model_survives_pickle_and_a_clone_is_unfitted(table):
    features = table.drop("click")
    classifier = ClickClassifier(set={"max_iter": 5, "n_regions": 2}).fit(features, table["click"])
    expected = classifier.predict_proba(features)
    assert np.array_equal(pickle.loads(pickle.dumps(classifier)).predict_proba(features), expected)
    with pytest.raises(NotFittedError):
        clone(classifier).predict(features)


def test_side_tables_serve_fitting_and_predicting(colours):
    frame, y = colours
    users = pl.DataFrame({"user_id": range(1500), "colour": frame["colour"].tolist()})
    features = pl.DataFrame({"user_id": range(1500), "size": frame["size"].tolist()})
    classifier = ClickClassifier(**QUICK, options={"users": users}).fit(features[:1000], y[:1000])
    assert classifier.score(features[1000:], y[1000:]) > 0.75


def test_it_is_quiet_unless_verbose(colours, caplog):
    caplog.set_level(logging.INFO, "propense")
    ClickClassifier(**QUICK).fit(*colours).predict(colours[0])
    assert not caplog.records
    ClickClassifier(**QUICK, verbose=True).fit(*colours)
    assert caplog.records


def test_bad_input_is_refused(colours):
    frame, y = colours
    with pytest.raises(ValueError, match="Only binary"):
        ClickClassifier().fit(frame, np.arange(1500) % 3)
    with pytest.raises(ValueError, match="inconsistent numbers"):
        ClickClassifier().fit(frame, y[1:])
    with pytest.raises(ValueError, match="Give it as random_state"):
        ClickClassifier(options={"seed": 1}).fit(frame, y)
    with pytest.raises(ValueError, match="feature names should match"):
        ClickClassifier(**QUICK).fit(frame, y).predict(frame[["size"]])


def test_every_parameter_is_documented_and_the_example_runs():
    documented = re.findall(r"^    (\w+): ", inspect.getdoc(ClickClassifier), re.MULTILINE)
    assert set(ClickClassifier().get_params()) <= set(documented)
    example = doctest.DocTestParser().get_doctest(ClickClassifier.__doc__, {}, "ClickClassifier", None, 0)
    assert doctest.DocTestRunner(verbose=False).run(example) == (0, 5)
