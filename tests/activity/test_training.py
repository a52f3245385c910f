import datetime as dt

import numpy as np
import polars as pl
import pytest
from logs import day, steady_log
from polars.testing import assert_frame_equal

import propense
from propense import InputError
from propense.activity.simulation import LAST_DAY

date = pl.col("timestamp").dt.date()


def saved(model, folder):
    model.save(folder / "model.propense")
    return (folder / "model.propense").read_bytes()


@pytest.mark.parametrize("seed", range(3))
def test_as_of_equals_training_on_the_log_cut_there(log, tmp_path, seed):
    cut = LAST_DAY - dt.timedelta(int(np.random.default_rng(seed).integers(1, 55)))
    future = log.filter(date > cut).with_columns(
        action=pl.lit("new"), amount=float("inf"), user_id=pl.col("user_id") + "x"
    )
    whole = propense.train_activity(pl.concat([log, future]), as_of=cut, seed=seed)
    assert saved(whole, tmp_path) == saved(propense.train_activity(log.filter(date <= cut), seed=seed), tmp_path)


def test_threads_and_row_order_change_nothing_and_the_seed_does(tmp_path):
    log = propense.simulate_events(users=3000, days=60)
    shuffled = log.sample(fraction=1, shuffle=True, seed=0)
    one = propense.train_activity(log, threads=1, max_rows=50_000)
    other = propense.train_activity(shuffled, threads=3, max_rows=50_000)
    assert saved(one, tmp_path) == saved(other, tmp_path)
    assert_frame_equal(one.score(log, threads=1), other.score(shuffled, threads=4), check_exact=True)
    assert saved(one, tmp_path) != saved(propense.train_activity(log, seed=1, max_rows=50_000), tmp_path)


@pytest.mark.parametrize(("mean_rate", "return_rate"), [(0.003, 0.02), (0.55, 0.85)])
def test_probabilities_are_true_at_rare_and_common_returns(mean_rate, return_rate):
    log, truth = steady_log(0, 5000, 90, mean_rate)
    scores = propense.train_activity(log, max_rows=30_000).score(log).sort("user_id")
    assert truth.mean() == pytest.approx(return_rate, rel=0.1)
    assert scores["probability"].mean() == pytest.approx(truth.mean(), abs=0.15 * min(return_rate, 1 - return_rate))
    assert np.mean((scores["probability"].to_numpy() - truth) ** 2) < truth.var()


@pytest.mark.parametrize("mean_rate", [0.003, 0.1, 0.55])
@pytest.mark.parametrize("seed", range(4))
def test_sixty_users_over_thirty_days(seed, mean_rate):
    log, truth = steady_log(seed, 60, 30, mean_rate)
    model = (
        propense.train_activity(log, as_of=day(29))
        if log["timestamp"].max() >= day(22)
        else propense.train_activity(log)
    )
    p = model.score(log, as_of=day(29)).sort("user_id")["probability"].to_numpy()

    def expected_loss(p):
        return -np.mean(truth * np.log(p) + (1 - truth) * np.log(1 - p))

    assert expected_loss(p) < expected_loss(truth.mean()) + 0.02
    assert "Tested on" in model.summary()


def test_it_beats_the_recency_rule_on_later_days(log):
    evaluation = propense.train_activity(log, as_of=LAST_DAY - dt.timedelta(20)).evaluate(log)
    assert (evaluation.first_day, evaluation.last_day) == (LAST_DAY - dt.timedelta(20), LAST_DAY - dt.timedelta(7))
    assert evaluation.gain.low > 0
    assert evaluation.predicted.value == pytest.approx(evaluation.observed.value, abs=0.04)


def test_evaluate_grades_what_score_gave(log):
    cut = LAST_DAY - dt.timedelta(7)
    model = propense.train_activity(log, as_of=cut, target_action="buy", active_within=14)
    scores = model.score(log, as_of=cut)
    bought = scores["user_id"].is_in(log.filter(date > cut, action="buy")["user_id"].implode())
    recent = log.filter(date.is_between(cut - dt.timedelta(13), cut))["user_id"]
    evaluation = model.evaluate(log)
    assert set(scores["user_id"]) == set(recent)
    assert (evaluation.rows, evaluation.positives) == (scores.height, bought.sum())
    assert evaluation.brier.value == pytest.approx(((scores["probability"] - bought) ** 2).mean())


def test_evaluate_refuses_days_that_were_trained_on(log, model):
    with pytest.raises(InputError, match=f"runs to {LAST_DAY + dt.timedelta(7)}"):
        model.evaluate(log)


@pytest.mark.parametrize(
    "options",
    [
        {"model": "gbdt"},
        {"model": "lr"},
        {"model": "fm"},
        {"model": "gbdt-lr"},
        {"model": "mlr"},
        {"calibration": "isotonic"},
        {"horizon": 1},
        {"horizon": 14},
        {"passive_action": "review"},
        {"set": {"num_leaves": 4, "bagging_fraction": 0.5}},
    ],
)
def test_options_give_other_sound_models(log, model, options):
    other = propense.train_activity(log, **options)
    assert other.test.auc.value > 0.8
    assert not other.score(log).equals(model.score(log))


def test_a_huge_value_among_small_ones(log, model):
    odd = log.with_columns(count=1.0).with_columns(pl.col("amount", "count").shift(fill_value=1e9))
    assert propense.train_activity(odd).test.log_loss.value < 1.03 * model.test.log_loss.value


def test_the_summary_suggests_a_longer_horizon_only_where_gaps_are_long(model):
    assert "--horizon" not in model.summary()
    rare = propense.train_activity(steady_log(0, 500, 200, 0.05)[0], max_rows=5000).summary()
    assert "consider --horizon 30" in rare


def test_a_short_log_is_called_optimistic(log, model):
    assert "optimistic" in propense.train_activity(log.filter(date > LAST_DAY - dt.timedelta(10))).summary()
    assert "optimistic" not in model.summary()


@pytest.mark.parametrize(
    ("users", "days", "options", "message"),
    [
        (list(range(40)) * 7, [n // 40 for n in range(280)], {}, "7 complete days.*needs at least 8"),
        (range(40), range(40), {}, "No user in the log is ever back"),
        (list(range(40)) * 30, [n // 40 for n in range(1200)], {}, "Every user in the log is always back"),
        ([1] * 4, [0, 1, 12, 13], {}, "1 user, too few"),
        (range(40), range(40), {"as_of": day(90)}, "after the last event"),
        (range(40), range(40), {"set": {"depth": 3}}, "max_depth"),
        (range(40), range(40), {"model": "magic"}, "auto"),
    ],
)
def test_what_cannot_give_a_model_is_explained(users, days, options, message):
    with pytest.raises(InputError, match=message):
        propense.train_activity(pl.DataFrame({"user": users, "date": [day(n) for n in days]}), **options)


def test_a_campaign_day_does_not_raise_later_probabilities():
    log, truth = steady_log(0, 1000, 120, 0.02)
    campaign = pl.DataFrame({"user_id": range(800), "timestamp": day(110)})
    log = pl.concat([log, campaign])
    scores = propense.train_activity(log, max_rows=40_000).score(log)
    assert scores["probability"].mean() == pytest.approx(truth.mean(), abs=0.03)
