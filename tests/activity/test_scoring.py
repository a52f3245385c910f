import datetime as dt

import polars as pl
import pytest
from logs import day, steady_log
from polars.testing import assert_frame_equal

import propense
from propense import InputError
from propense.activity.simulation import LAST_DAY

date = pl.col("timestamp").dt.date()


def test_one_row_a_user_with_the_most_at_risk_first(log, model):
    scores = model.score(log)
    assert scores.columns == [
        *("user_id", "as_of", "probability", "score", "last_seen", "status", "at_risk", "segment"),
        *("reason_1", "reason_2", "reason_3", "lapse_probability", "expected_value", "next_visit"),
    ]
    assert sorted(scores["user_id"]) == sorted(log["user_id"].unique())
    assert scores["as_of"].unique().to_list() == [LAST_DAY]
    assert scores["at_risk"].is_sorted(descending=True)
    assert scores["score"].to_list() == [round(100 * p) for p in scores["probability"]]
    assert_frame_equal(model.score(log, top=5), scores.head(5))


def test_as_of_sees_nothing_later(log, model):
    cut = LAST_DAY - dt.timedelta(30)
    cut_scores = model.score(log.filter(date <= cut), as_of=str(cut), horizons="1,20")
    assert_frame_equal(model.score(log, as_of=cut, horizons=[1, 20]), cut_scores, check_exact=True)


def test_a_user_seen_once_long_ago_has_a_low_score(log, model):
    old = log.head(1).with_columns(pl.col("timestamp") - dt.timedelta(230), user_id=pl.lit("old"))
    assert model.score(pl.concat([log, old])).filter(user_id="old")["score"].item() <= 5


def test_unseen_and_empty_values_leave_other_users_unchanged(log, model, caplog):
    odd = log.tail(3).with_columns(user_id=pl.lit("new"), action=pl.Series(["dance", None, "view"]), amount=None)
    scores = model.score(pl.concat([log, odd], how="vertical_relaxed"))
    assert 0 < scores.filter(user_id="new")["probability"].item() < 1
    assert_frame_equal(scores.filter(pl.col("user_id") != "new"), model.score(log), check_exact=True)
    assert "2 rows (0.0%) with an action unseen" in caplog.text


def test_integer_ids_score_alike_from_any_file(tmp_path):
    log = steady_log(0, 200, 40, 0.1)[0]
    model = propense.train_activity(log)
    expected = model.score(log).with_columns(pl.col("user_id").cast(pl.String))
    for dtype in pl.Int64, pl.Float64:
        log.with_columns(pl.col("user_id").cast(dtype)).write_csv(tmp_path / "events.csv")
        assert_frame_equal(model.score(tmp_path / "events.csv"), expected)


def test_a_short_export_is_refused_with_the_span_needed():
    log = steady_log(0, 200, 365, 0.05)[0]
    model = propense.train_activity(log, max_rows=5000)
    with pytest.raises(InputError, match=r"30 days of history.*needs 2\d\d"):
        model.score(log.filter(pl.col("timestamp") >= day(335)))
    assert model.score(log.filter(pl.col("timestamp") >= day(60))).height > 150
    assert model.score(log, as_of=day(30)).height == 200


@pytest.mark.parametrize("column", ["user_id", "timestamp", "action", "amount"])
def test_a_missing_column_is_named(log, model, column):
    with pytest.raises(InputError, match=f"no column '{column}'"):
        model.score(log.drop(column))


def test_dates_alone_are_refused_by_a_model_that_knows_times(log, model):
    with pytest.raises(InputError, match="only dates"):
        model.score(log.with_columns(date))


def test_the_model_remembers_its_columns_and_zone(log):
    aware = log.with_columns(pl.col("timestamp").dt.replace_time_zone("Asia/Shanghai").dt.convert_time_zone("UTC"))
    renamed = aware.rename({"user_id": "who", "timestamp": "when"})
    model = propense.train_activity(renamed, user="who", time="when", timezone="Asia/Shanghai", model="lr")
    expected = propense.train_activity(log, model="lr").score(log)
    assert_frame_equal(model.score(renamed).rename({"who": "user_id"}), expected)
    assert_frame_equal(model.score(aware, user="user_id", time="timestamp"), expected)


def test_a_few_old_rows_do_not_make_a_short_export_long(log, model):
    old = log.head(3).with_columns(pl.col("timestamp") + pl.duration(days=20 * pl.int_range(3)))
    with pytest.raises(InputError, match="10 days of history"):
        model.score(pl.concat([old, log.filter(date > LAST_DAY - dt.timedelta(10))]))


def test_a_rolling_export_stays_calibrated():
    log = steady_log(0, 3000, 200, 0.05)[0].filter(pl.col("timestamp") > day(0))
    model = propense.train_activity(log, as_of=day(90), max_rows=40_000)
    evaluation = model.evaluate(log.filter(pl.col("timestamp") > day(100)))
    assert evaluation.predicted.value == pytest.approx(evaluation.observed.value, abs=0.015)


def test_a_log_without_the_target_or_without_amounts_is_refused(log, model):
    with pytest.raises(InputError, match="predicts 'buy'"):
        propense.train_activity(log, target_action="buy", model="lr").score(log.filter(pl.col("action") != "buy"))
    with pytest.raises(InputError, match="with amounts"):
        model.score(log.with_columns(amount=None))
