import datetime as dt

import numpy as np
import polars as pl
import pytest
import reference
from logs import day, random_log
from polars.testing import assert_frame_equal

import propense
from propense import InputError

EPOCH = dt.date(1970, 1, 1)


def test_the_worked_example():
    events = pl.DataFrame({"user": "u", "date": [day(n) for n in (1, 2, 2, 9, 17)], "action": list("aabaa")})
    before, row = propense.snapshots(events, days=[day(9), day(10)], features="core").rows()
    assert row == ("u", day(10), 4, 9, 1, 3, 0.3, -2, 2, 2, 0.75, pytest.approx(0.8113, abs=1e-4), 1)
    assert before[-1] == 0


@pytest.mark.parametrize(
    ("seed", "horizon", "passive", "target", "within"),
    [(0, 7, (), (), None), (1, 3, ("email",), (), None), (2, 10, ("email",), ("buy",), None), (3, 1, (), (), 5)],
)
def test_every_feature_equals_the_reference(seed, horizon, passive, target, within):
    log, days = random_log(seed), [day(n) for n in (0, 3, 17, 18, 38)]
    table = propense.snapshots(
        log,
        days=days,
        horizon=horizon,
        passive_action=passive,
        target_action=target,
        active_within=within,
        all_visits=True,
    )
    first_day = (log.filter(pl.col("count") > 0)["timestamp"].min().date() - EPOCH).days
    expected = {}
    for (user,), user_log in log.group_by("user_id"):
        events = [((t.date() - EPOCH).days, t.hour * 60 + t.minute, *rest) for _, t, *rest in user_log.rows()]
        for date in days:
            row = reference.snapshot(
                events, (date - EPOCH).days, first_day, log["action"].unique(), horizon, passive, target
            )
            if row and (within is None or row["recency"] < within):
                expected[user, date] = row
    assert sorted(table.select("user_id", "as_of").rows()) == sorted(expected)
    assert table.width > 75
    for row in table.iter_rows(named=True):
        reference_row = expected[row.pop("user_id"), row.pop("as_of")]
        # Logarithms of visits are taken in Float32.
        assert row == pytest.approx({name: float(reference_row[name]) for name in row}, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_later_events_change_no_feature(seed):
    log, cut = random_log(seed), day(np.random.default_rng(seed).integers(5, 45))
    early = pl.col("timestamp").dt.date() <= cut
    other_future = random_log(seed + 100, users=60).filter(~early).with_columns(action=pl.col("action") + "!")
    users = pl.DataFrame({"user_id": [f"u{n}" for n in range(60)], "size": range(60)})

    def features(events):
        table = propense.snapshots(events, days=cut, passive_action="email", target_action="buy", users=users)
        return table.drop("label")

    for changed in log.filter(early), pl.concat([log.filter(early), other_future]):
        assert_frame_equal(features(changed), features(log), check_exact=True)


def test_row_order_and_threads_change_nothing():
    log = random_log(0, users=2000, rows=90_000).with_columns(pl.col("amount") * 1.37)
    shuffled = log.sample(fraction=1, shuffle=True, seed=0)
    assert_frame_equal(propense.snapshots(log, threads=1), propense.snapshots(shuffled, threads=4), check_exact=True)


def test_midnight_divides_features_from_labels():
    events = pl.DataFrame(
        {
            "user": ["late", "early", "early"],
            "time": ["2026-08-01 23:59:59", "2026-08-01 10:00:00", "2026-08-02 00:00:00"],
        }
    )
    table = propense.snapshots(events, days="2026-08-01", as_of="2026-08-08", features="core").sort("user")
    assert table.select("user", "total_events", "label").rows() == [("early", 1, 1), ("late", 1, 0)]


def test_a_day_whose_horizon_passes_the_end_has_no_label():
    table = propense.snapshots(random_log(0), as_of=day(45), features="core")
    labelled = table.group_by("as_of").agg(pl.col("label").is_not_null().mean()).sort("as_of")
    assert labelled.rows() == [(day(n), float(n <= 38)) for n in range(3, 46, 7)]


def test_a_message_is_no_visit_and_a_count_of_zero_no_event():
    events = pl.DataFrame(
        {
            "user": ["a", "a", "a", "a", "only mailed", "only zero"],
            "date": [day(0), day(2), day(3), day(5), day(0), day(0)],
            "action": ["view", "Email", "view", "email", "email", "view"],
            "count": [3, 1, 0, 1, 1, 0],
        }
    )
    table = propense.snapshots(events, days=day(3), as_of=day(10), features="core", passive_action="email")
    assert table.select("user", "total_events", "recency", "label").rows() == [("a", 3, 3, 0)]


def test_quantity_times_price_is_the_amount_net_of_refunds():
    events = pl.DataFrame({"user": "a", "date": day(0), "Quantity": [6, -2], "UnitPrice": [2.5, 2.5]})
    row = propense.snapshots(events).row(0, named=True)
    assert (row["total_events"], row["log_amount_last"]) == (2, pytest.approx(np.log(11)))


def test_days_before_the_log_have_no_rows():
    assert propense.snapshots(random_log(0), days=day(-5)).is_empty()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target_action": "purchase"}, "'purchase' is not in the log.*'buy'"),
        ({"target_action": "buy", "passive_action": "buy"}, "both"),
        ({"horizon": 0}, "`horizon`"),
        ({"features": "all"}, "core or default"),
        ({"days": "soon"}, "2026-09-05"),
        ({"timezone": "Mars"}, "`timezone`"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(InputError, match=message):
        propense.snapshots(random_log(0), **options)


@pytest.mark.parametrize(("second_amount", "active_days"), [(5.0, 2), (-5.0, 1)])
def test_core_snapshots_of_parquet_count_no_refund_as_a_visit(tmp_path, second_amount, active_days):
    days = ["2026-08-01", "2026-08-03", "2026-08-05"]
    log = pl.DataFrame({"user_id": ["a", "a", "b"], "timestamp": days, "amount": [5.0, second_amount, 1.0]})
    log.write_parquet(tmp_path / "log.parquet")
    table = propense.snapshots(tmp_path / "log.parquet", features="core", days=days[-1], as_of=days[-1])
    assert table.filter(user_id="a")["active_days"].item() == active_days
