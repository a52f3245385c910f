import datetime as dt
from decimal import Decimal

import polars as pl
import pytest

from propense import InputError
from propense.io.table import Batch
from propense.io.values.dates import TimeEvidence, has_time_of_day, join_date_and_clock, time_evidence, to_minutes

SAMPLES = {
    TimeEvidence.DATES: [
        [dt.date(2026, 9, 5)],
        [dt.datetime(1999, 9, 5, 8, tzinfo=dt.UTC)],
        ["25/09/2026", "09/25/2026", "2026-09-25T08:00+08:00"],
        ["05.09.26"],
        ["2025-05"],
        ["2025-11-04 09"],
        [20260905, 0, -1, 0, 19700101],
        ["2026090508"],
        [1790348160.5, float("nan")],
        ["1790348160000"] * 9 + ["soon"],
        ["2026-09-05"] * 9 + ["soon", "0", "NULL", "", "1970-01-01"],
        pl.Series(["2026-09-05"], dtype=pl.Categorical),
    ],
    TimeEvidence.PLAUSIBLE: [[1033225913], ["46290.5"], [20695], [2461309.12], [202505], [14102100], ["5.9.26"]],
    TimeEvidence.CLOCK: [
        ["14:05", "2:05 PM", "14:05:09+02:00"],
        [dt.time(14, 5)],
        ["1899-12-31 14:05:00"],
        [dt.datetime(1899, 12, 31, 14, 5)],
    ],
    TimeEvidence.NONE: [
        [],
        [None],
        ["", " "],
        [0, 0],
        [1, 1],
        ["3", "14"],
        [-5.0, float("inf"), 1e300],
        [dt.timedelta(hours=3)],
        [True],
        [[20260905]],
        [{"day": 20260905}],
        [b"\xff"],
        [Decimal("1.5")],
        ["u1", "u2"],
        ["45/45/2026"],
        ["٢٠٢٦-٠٩-٠٥"],
        list(range(20_000_001, 20_000_100)),
        pl.Series([object()]),
    ],
}


@pytest.mark.parametrize(("verdict", "values"), [(key, values) for key in SAMPLES for values in SAMPLES[key]])
def test_values_say_whether_they_are_times(verdict, values):
    assert time_evidence(pl.Series(values)) is verdict
    if verdict is TimeEvidence.NONE:
        assert not has_time_of_day(pl.Series(values))


@pytest.mark.parametrize("value", ["2026-09-05 08:00", "9/25/26 2 PM", 2026090508, 46290.5, 1790348160, "14:05"])
def test_times_tell_the_hour(value):
    assert has_time_of_day(pl.Series([value]))


@pytest.mark.parametrize(
    "value", ["2026-09-05", "2026-09-05T00:00:00+08:00", 20260905, 46290, dt.date(2026, 9, 5), dt.datetime(2026, 9, 5)]
)
def test_dates_and_midnights_do_not_tell_the_hour(value):
    assert not has_time_of_day(pl.Series([value]))


def joined(dates, clocks, zone="UTC"):
    times = join_date_and_clock(pl.Series("date", dates), pl.Series("time", clocks))
    minutes = to_minutes(Batch(times.to_frame(), lambda row: f"row {row + 1}"), "date", zone, "mdy")
    return (minutes.cast(pl.Int64) * 60_000).cast(pl.Datetime("ms")).dt.to_string("%Y-%m-%d %H:%M").to_list()


@pytest.mark.parametrize(
    "date",
    [
        "2026-09-25",
        "9/25/2026 12:00:00 AM",
        "25 Sep 26",
        "2026年9月25日",
        "20260925",
        20260925,
        46290.0,
        dt.date(2026, 9, 25),
        dt.datetime(2026, 9, 25),
    ],
)
def test_any_date_joins_a_clock(date):
    assert joined([date, date, None], ["14:05", None, "14:05"]) == ["2026-09-25 14:05", "2026-09-25 00:00", None]


@pytest.mark.parametrize(
    "clock",
    [
        "9:00",
        "9:00 AM",
        "9 am",
        "03:00:00+02:00",
        "1899-12-31 09:00:00",
        "09",
        9,
        9.0,
        dt.time(9),
        dt.timedelta(hours=9),
        dt.datetime(1899, 12, 31, 9),
    ],
)
def test_any_clock_joins_a_date(clock):
    assert joined([20260925] * 2, [clock, None], "Asia/Shanghai") == ["2026-09-25 09:00", "2026-09-25 00:00"]


@pytest.mark.parametrize(("date", "clock"), [("2026-09-25", "noon"), ("2026-09-25", "25"), ("soon", "14:05")])
def test_a_bad_date_or_clock_is_refused_with_its_row(date, clock):
    with pytest.raises(InputError, match=f"row 2, column 'date': '{date} {clock}"):
        joined(["2026-09-25", date], ["14:05", clock])
