"""Public logs, as published. These tests skip where the data is absent."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import propense


def test_the_raw_cdnow_file_equals_the_clean_one(real_data):
    raw = propense.snapshots(real_data / "raw/CDNOW_master.txt.gz", days="1998-06-01")
    clean = propense.snapshots(real_data / "events/cdnow.parquet", days="1998-06-01")
    assert raw["customer_id"].min() == "00001"
    raw = raw.rename({"customer_id": "user_id"}).cast({"user_id": pl.Int64})
    assert_frame_equal(raw.sort("user_id"), clean.sort("user_id"))


def test_the_raw_retail_file_equals_the_clean_one(real_data):
    raw = propense.snapshots(real_data / "raw/online_retail_2010-12-01.csv", as_of="2010-12-01")
    clean = propense.snapshots(real_data / "events/online_retail.parquet", as_of="2010-12-01", action="")
    raw = raw.rename({"CustomerID": "user_id"}).cast({"user_id": pl.Int64})
    assert_frame_equal(raw.sort("user_id"), clean.sort("user_id"))


@pytest.mark.parametrize(
    ("name", "last_day"),
    [("online_retail", "2011-12-08"), ("cdnow", "1998-06-30"), ("grocery", "2007-12-30"), ("kwai", "2000-01-30")],
)
def test_only_the_retail_log_stops_in_mid_day(real_data, name, last_day):
    assert str(propense.snapshots(real_data / f"events/{name}.parquet", features="core")["as_of"].max()) == last_day


def test_active_users_of_kwai_are_calibrated_on_later_days(real_data):
    events, users = real_data / "events/kwai.parquet", real_data / "events/kwai_users.parquet"
    model = propense.train_activity(events, as_of="2000-01-23", users=users, active_within=7, max_rows=50_000)
    evaluation = model.evaluate(events, users=users)
    assert evaluation.predicted.value == pytest.approx(evaluation.observed.value, abs=0.03)
    assert evaluation.gain.low > 0


def test_unseen_result_pages_of_yandex_get_the_right_number_of_clicks(real_data):
    table = pl.read_parquet(real_data / "clicks/yandex.parquet")
    is_new = pl.col("serp_id") % 5 == 0
    evaluation = propense.train_clicks(table.filter(~is_new), model="lr").evaluate(table.filter(is_new))
    assert evaluation.predicted.value == pytest.approx(evaluation.observed.value, rel=0.03)


def test_the_raw_libsvm_files(real_data):
    model = propense.train_clicks(real_data / "raw/a9a.libsvm.gz")
    assert model.evaluate(real_data / "raw/a9a_test.libsvm.gz").auc.value > 0.9


def test_very_rare_clicks_give_a_sound_model(real_data):
    test = propense.train_clicks(real_data / "clicks/open_bandit.parquet").test
    assert test.gain.high > 0
    assert test.observed.low < test.predicted.value < test.observed.high


def test_the_top_of_online_retail_holds_more_lapsed_value_than_an_rfm_list(real_data):
    backtest = propense.train_activity(real_data / "events" / "online_retail.parquet").tables["backtest"]
    (tenth,) = backtest.filter(top=0.1).iter_rows(named=True)
    assert tenth["found"] > 1.2 * tenth["found_by_rfm"]
