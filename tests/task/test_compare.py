"""Resampling, comparing and tuning."""

import json

import numpy as np
import polars as pl
import pytest
from logs import steady_log

import propense
from propense import InputError
from propense.metrics import resampling
from propense.metrics.names import METRIC_FORMATS

rng = np.random.default_rng(0)
GROUPS = rng.integers(3000, size=9000)
Y = (rng.random(3000) < 0.1)[GROUPS].astype(float)


@pytest.mark.parametrize("way", [resampling.k_fold, resampling.bootstrap])
def test_a_groups_rows_stay_together(way):
    for fold in way(Y, GROUPS, 4, 0):
        parts = [set(GROUPS[rows]) for rows in fold]
        assert sum(map(len, parts)) == len(set.union(*parts)) == len(set(GROUPS))


def test_folds_are_stratified_and_cover_every_row_once():
    y = Y[:1000]
    tests = [fold.test for fold in resampling.k_fold(y, np.arange(1000), 5, 0)]
    assert sorted(np.concatenate(tests)) == list(range(1000))
    assert np.ptp([y[rows].sum() for rows in tests]) <= 1
    assert sorted(fold.test.item() for fold in resampling.k_fold(y[:50], np.arange(50), 50, 0)) == list(range(50))


def test_about_368_in_1000_stay_out_of_a_draw():
    assert np.mean(
        [len(fold.test) / 9000 for fold in resampling.bootstrap(Y, np.arange(9000), 20, 0)]
    ) == pytest.approx(0.368, abs=0.004)


def test_rolling_periods_follow_time_and_do_not_overlap():
    folds = list(resampling.rolling_origin(GROUPS * 1.0, 4))
    assert all(
        GROUPS[f.train].max() < GROUPS[f.valid].min() and GROUPS[f.valid].max() < GROUPS[f.test].min() for f in folds
    )
    assert len({*np.concatenate([fold.test for fold in folds])}) == sum(len(fold.test) for fold in folds) > 3500


@pytest.mark.parametrize("split", resampling.SPLITS)
def test_every_split_of_both_tasks(log, impressions, split):
    options = {"models": "lr,tree", "split": split, "folds": 3}
    for found in (
        propense.compare_activity(log, max_rows=8000, **options),
        propense.compare_clicks(impressions.early[:8000], set={"crosses": 0}, **options),
    ):
        rows = found.table.rows_by_key("learner", named=True, unique=True)
        assert rows["lr"]["verdict"] in ("best", "within noise")
        assert (rows["overall rate"]["verdict"], rows["overall rate"]["is_rule"], len(rows)) == ("worse", True, 4)
        assert rows["lr"]["bytes"] > 0 < rows["lr"]["seconds"]
        for name in list(METRIC_FORMATS)[:12]:
            assert rows["lr"][f"{name}_low"] <= rows["lr"][name] <= rows["lr"][f"{name}_high"]
        assert found.table["log_loss"].is_sorted()


def test_a_hold_out_gives_the_figures_of_training(log, model, impressions, click_model):
    for found, trained in (
        (propense.compare_activity(log, models="auto"), model),
        (propense.compare_clicks(impressions.early, models="auto"), click_model),
    ):
        row = found.table.filter(learner="auto").row(0, named=True)
        assert (row["log_loss"], row["auc_low"]) == pytest.approx((trained.test.log_loss.value, trained.test.auc.low))


def test_noise_is_called_noise():
    table = pl.DataFrame({"a": np.random.default_rng(1).integers(5, size=3000), "label": Y[:3000]})
    found = propense.compare_clicks(table, models="lr,gbdt")
    assert set(found.table["verdict"]) == {"best", "within noise"}
    assert "within noise" in found.summary()


def test_the_spread_over_seeds_and_the_bias_variance_split(log):
    found = propense.compare_activity(
        log, models="lr,tree,forest", seeds=2, bias_variance=True, max_rows=4000, set={"max_trees": 20}
    )
    rows = found.table.rows_by_key("learner", named=True, unique=True)
    assert rows["lr"]["seed_spread"] == 0 < rows["forest"]["seed_spread"]
    assert rows["tree"]["variance"] > 1.5 * rows["lr"]["variance"] > 0
    assert rows["lr"]["bias_and_noise"] + rows["lr"]["variance"] == pytest.approx(rows["lr"]["brier"], rel=0.05)


def test_the_command(log, run):
    log.write_csv("events.csv")
    words = "compare", "activity", "events.csv", "--models", "lr,average", "--members", "lr,tree", "--max-rows", 4000
    assert [row["learner"] for row in json.loads(run(*words, "--json").out)["learners"]].count("average") == 1
    assert all(title in run(*words).out for title in ("recency rule", "PR-AUC", "kB", "against the best"))
    for options in ("--models", "lr,svm"), ("--split", "random"), ("--folds", 1), ("--threshold", 2):
        refused = run("compare", "activity", "events.csv", *options)
        assert (refused.code, options[0] in refused.err) == (2, True)


def test_tuning_goes_by_validation_and_leaves_what_was_set(impressions):
    table = impressions.early[:6000]
    tuned = propense.train_clicks(
        table, model="gbdt", tune=True, set={"learning_rate": 0.2, "max_trees": 20, "crosses": 0}
    )
    trials = tuned.tables["tuning"]
    assert trials.filter("chosen")["validation_loss"][0] <= trials["validation_loss"].min() * 1.0004
    assert trials["parameters"].str.contains("max_depth").any()
    assert not trials["parameters"].str.contains("learning_rate").any()
    # The test rows are the latest, and their labels must steer nothing.
    flipped = table.with_columns(
        click=pl.when(pl.int_range(pl.len()) > 5500).then(1 - pl.col("click")).otherwise("click")
    )
    other = propense.train_clicks(
        flipped, model="gbdt", tune=True, set={"learning_rate": 0.2, "max_trees": 20, "crosses": 0}
    )
    assert other.tables["tuning"].equals(trials)


def test_the_refit_keeps_what_tuning_chose():
    x = np.random.default_rng(0).random((4, 8000))
    tuned = propense.train_clicks(
        pl.DataFrame([*x, (x > 0.25).all(axis=0)], [*"abcd", "label"]), model="tree", tune=True
    )
    chosen = tuned.tables["tuning"].filter("chosen")["parameters"][0]
    assert chosen == f"max_depth={tuned.tables['rules']['depth'].max()}" != "max_depth=3"
    assert chosen in tuned.summary()


def test_members_belong_to_an_ensemble(log):
    for options in (
        {"members": "lr,gbdt"},
        {"model": "stack", "members": "lr"},
        {"model": "stack", "members": "lr,auto"},
    ):
        with pytest.raises(InputError, match="`members`"):
            propense.train_activity(log, **options)


@pytest.mark.parametrize("name", ["auto", "lr", "gbdt"])
def test_a_numeric_target_comes_near_the_truth(name):
    log, weekly = steady_log(0, 1500, 120, 0.15)
    price = np.random.default_rng(0).lognormal(3, 1, 1500)
    log = log.with_columns(amount=price[log["user_id"]])
    model = propense.train_activity(log, target="amount", model=name, max_rows=30_000)
    scores, truth = model.score(log).sort("user_id"), 7 * (1 - (1 - weekly) ** (1 / 7)) * price
    assert scores.columns[:6] == ["user_id", "as_of", "expected", "expected_low", "expected_high", "probability"]
    assert scores["expected"].mean() == pytest.approx(truth.mean(), rel=0.1)
    assert np.corrcoef(scores["expected"], truth)[0, 1] > (0.85 if name == "gbdt" else 0.95)
    assert model.test.to_dict()["mae"]["value"] == model.test.totals.mae.value


def test_a_numeric_label_is_the_total_of_the_horizon(log):
    day, date = log["timestamp"].dt.date().median().date(), pl.col("timestamp").dt.date()
    ahead = log.filter((date - day).dt.total_days().is_between(1, 7), action="buy")
    for target, total in ("events", pl.len()), ("amount", pl.sum("amount")):
        table = propense.snapshots(log, days=day, features="core", target=target, target_action="buy")
        table = table.join(ahead.group_by("user_id").agg(total=total), "user_id", "left").fill_null(0)
        assert table["label"].to_list() == pytest.approx(table["total"].to_list())
    found = propense.compare_activity(log, models="lr", target="events").table
    assert (found["learner"][0], found["verdict"][-1], "mae_low" in found) == ("lr", "worse", True)
