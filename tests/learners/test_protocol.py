"""A new learner needs one line of registration, and a parameter either takes effect or is refused."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import polars as pl
import pytest

import propense
from propense.core.arrays import Floats
from propense.learners.attributions import Attributions
from propense.learners.params import Params, parameter
from propense.learners.protocol import FitResult, FittedModel, Learner
from propense.learners.registry import LEARNERS, VARIANTS
from propense.metrics.losses import logit


@dataclass(frozen=True)
class CentroidParams(Params):
    GRID: ClassVar = {"smoothing": (0.01, 1.0)}
    n_best: int = parameter(5, minimum=1, maximum=50)
    smoothing: float = 0.1


@dataclass(frozen=True)
class CentroidModel(FittedModel):
    KIND: ClassVar = "centroid"
    INPUTS: ClassVar = "dense"
    coef: Floats
    intercept: float

    def decision_function(self, inputs, executor):
        return self.intercept + self.coef @ inputs.x

    def attributions(self, inputs, groups):
        return Attributions(self.intercept, (inputs.x.T * self.coef) @ np.eye(groups.size)[groups.dense])

    def describe(self):
        return f"centroids on {np.count_nonzero(self.coef)} features"


class CentroidLearner(Learner):
    """The difference of the classes' means, over the features in which it is largest."""

    Params = CentroidParams
    INPUTS = "dense"

    def fit(self, train, valid, params, runtime):
        return FitResult(self.refit(train, None, params, runtime))

    def refit(self, data, previous, params, runtime):
        x = data.x.astype(float)
        gap = x[:, data.y == 1].mean(axis=1) - x[:, data.y == 0].mean(axis=1)
        variance = x.var(axis=1) + params.smoothing
        best = np.argsort(-(gap**2) / variance)[: params.n_best]
        coef = np.zeros(len(x))
        coef[best] = gap[best] / variance[best] / params.n_best
        return CentroidModel(coef, float(data.base_log_odds - coef @ x.mean(axis=1)))


@pytest.fixture(scope="module")
def table(impressions):
    return impressions.early[:4000]


@pytest.mark.parametrize("task", ["activity", "clicks"])
def test_a_registered_learner_works_with_every_command(task, log, table, run, monkeypatch):
    monkeypatch.setitem(LEARNERS, "centroid", CentroidLearner())
    data = log if task == "activity" else table
    data.write_parquet("data.parquet")
    train = ["train", task, "data.parquet", "--max-rows", 4000, "--report", ""]

    def output(*arguments):
        result = run(*arguments)
        assert result.code == 0, result.err
        return result.out

    summary = output(*train, "--model", "centroid", "--set", "n_best=3", "--tune", "--out", "m")
    assert "centroids on 3 features" in summary
    assert "Of 3 settings for centroid" in summary
    output("score", "m", "data.parquet", "--reasons", 1, "--out", "scores.parquet")
    first = pl.read_parquet("scores.parquet").row(0, named=True)
    assert first["reason_1"]
    subject = first["user_id"] if task == "activity" else 1
    output("explain", "m", "data.parquet", "--id", subject)
    explanation = propense.load("m").explain(data, subject)
    total = explanation.base + explanation.contributions["contribution"].sum()
    assert total == pytest.approx(logit(first["probability"]), abs=1e-4)

    assert "50% centroids on 5" in output(*train, "--model", "average", "--members", "centroid,lr", "--out", "both")
    compare = ["compare", task, "data.parquet", "--max-rows", 4000, "--models", "centroid,tree", "--set", "n_best=2"]
    assert "centroid" in output(*compare)
    assert "up to 50" in run(*train, "--model", "centroid", "--set", "n_best=51", "--out", "no").err
    assert "n_best, smoothing" in run(*train, "--model", "centroid", "--set", "l2=1", "--out", "no").err


@pytest.mark.parametrize("learner", (LEARNERS | VARIANTS).values(), ids=LEARNERS | VARIANTS)
def test_a_grid_holds_valid_values_of_the_learners_parameters(learner):
    assert learner.Params.GRID
    for name, values in learner.Params.GRID.items():
        for value in values:
            learner.Params.specs()[name].validate(value)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (propense.train_activity, {"model": "gbdt", "set": {"l2": 1}}, "l2 is not a parameter of gbdt.*num_leaves"),
        (propense.train_activity, {"model": "mlr", "set": {"num_leaves": 4}}, "not a parameter of mlr"),
        (propense.train_activity, {"model": "mlr", "set": {"structure": True}}, "not a parameter of mlr"),
        (propense.train_activity, {"model": "lr", "target": "amount", "set": {"max_trees": 4}}, "solver, l2.$"),
        (propense.train_activity, {"model": "forest", "set": {"learning_rate": 0.5}}, "not a parameter"),
        (propense.train_activity, {"set": {"crosses": 2}}, "not a parameter of auto"),
        (propense.train_clicks, {"model": "gbdt", "set": {"l2": 1}}, "not a parameter of gbdt"),
        (propense.train_clicks, {"model": "gbdt", "set": {"n_regions": 2}}, "not a parameter of gbdt"),
        (propense.train_clicks, {"model": "gbdt", "set": {"cascade": True}}, "not a parameter of gbdt"),
        (propense.train_clicks, {"model": "tree", "set": {"crosses": 2}}, "not a parameter of tree"),
        (propense.train_clicks, {"set": {"solver": "online", "num_leaves": 4}}, "not a parameter of auto"),
        (propense.train_clicks, {"set": {"solver": "online", "l2": 1}}, "only by the lbfgs solver"),
        (propense.train_clicks, {"set": {"hash_bits": 12, "max_ids": 9}}, "max_ids is not a parameter"),
        (propense.train_clicks, {"set": {"hash_bits": 40}}, "from 8 up to 28"),
        (propense.compare_clicks, {"models": "lr,gbdt", "set": {"n_factors": 2}}, "not a parameter of lr or gbdt"),
    ],
)
def test_a_parameter_that_nothing_reads_is_refused_before_the_data_is_opened(function, options, message):
    with pytest.raises(propense.InputError, match=message):
        function("no such file.csv", **options)


def test_the_trees_of_a_numeric_target_take_their_parameters_under_another_learner(log):
    model = propense.train_activity(log, model="tree", target="events", max_rows=4000, set={"max_trees": 2})
    assert 0 < len(model.fitted.forecaster.conditional_mean.model.trees) <= 2


def test_max_iter_reaches_lr(table):
    def largest_weight(**parameters):
        model = propense.train_clicks(table, model="lr", set={"crosses": 0, "l2": 0.01, **parameters})
        return np.abs(model.fitted.ensemble.members[0].weights[:, 0]).max()

    assert largest_weight(max_iter=1) < 0.9 * largest_weight()


def test_l1_reaches_the_lr_of_a_blend_and_is_tuned_there(table):
    options = {"model": "average", "members": "lr,tree"}
    sparse = propense.train_clicks(table, set={"crosses": 0, "l1": 5}, **options)
    assert np.mean(sparse.fitted.ensemble.members[0].weights[:, 0] == 0) > 0.9
    tuned = propense.train_clicks(table, set={"crosses": 0, "max_depth": 2}, tune=True, **options)
    assert tuned.tables["tuning"].filter(learner="lr")["validation_loss"].n_unique() == 3


def test_a_large_table_is_sampled_if_the_online_solver_would_ignore_a_parameter(table):
    def rows_used(**parameters):
        return propense.train_clicks(table, model="lr", max_rows=2000, set=parameters).fitted.training.rows_used

    assert rows_used(crosses=0) == len(table)
    assert rows_used(crosses=0, l2=3) <= 2000


def test_a_stored_parameter_that_nothing_reads_still_loads_and_resumes(table, tmp_path):
    fitted = propense.train_clicks(table[:3000], model="lr", set={"crosses": 0}).fitted
    parameters = {"crosses": 0, "num_leaves": 4}
    propense.ClickModel(replace(fitted, learner=replace(fitted.learner, parameters=parameters))).save(tmp_path / "m")
    resumed = propense.train_clicks(table[3000:], model="lr", set=parameters, resume=tmp_path / "m")
    assert resumed.fitted.training.rows == 1000


def test_a_daily_folder_refuses_a_new_unread_parameter_and_runs_on_with_a_remembered_one(log, tmp_path):
    with pytest.raises(propense.InputError, match="l2 is not a parameter of tree"):
        propense.daily(log, tmp_path, model="tree", set={"l2": 3})
    propense.daily(log, tmp_path, as_of="2026-08-20", model="lr", set={"l2": 3}, max_rows=3000, segments=2)
    assert propense.daily(log, tmp_path, as_of="2026-08-21", model="tree").scored == ["2026-08-21"]
    assert "no candidate could be trained" not in (tmp_path / "report.html").read_text()
