import datetime as dt

import polars as pl
import pytest

from propense import InputError
from propense.io.sources import open_table
from propense.io.values.date_formats import find_date_order
from propense.io.values.dates import to_minutes


def parsed(values, zone="UTC", order=None):
    table = open_table(pl.DataFrame({"time": values}))
    minutes = to_minutes(next(table.batches(["time"])), "time", zone, order or find_date_order(table, "time"))
    return [m if m is None else f"{dt.datetime(1970, 1, 1) + dt.timedelta(minutes=m):%Y-%m-%d %H:%M}" for m in minutes]


@pytest.mark.parametrize(
    "value",
    [
        "2026-09-25",
        "2026/9/25",
        "20260925",
        20260925,
        "25.09.2026",
        "9/25/26",
        "25/9/2026",
        "2026年9月25日",
        "25 Sep 2026",
        "25-SEP-26",
        "September 25, 2026",
        "46290",
        dt.date(2026, 9, 25),
    ],
)
def test_dates_are_taken_as_written(value):
    assert parsed([value], "America/New_York") == ["2026-09-25 00:00"]


@pytest.mark.parametrize(
    "value",
    [
        "2026-09-25 14:56",
        " 2026-09-25T14:56:59.999 ",
        "2026/9/25 14:56",
        "9/25/26 2:56 PM",
        "9/25/2026, 2:56:07 pm",
        "25.09.2026 14:56:00",
        "2026年9月25日 14:56",
        "20260925145600",
        "46290.622222",
        dt.datetime(2026, 9, 25, 14, 56, 59),
    ],
)
def test_times_without_an_offset_are_taken_as_written(value):
    assert parsed([value], "Asia/Shanghai") == ["2026-09-25 14:56"]


@pytest.mark.parametrize(
    "value",
    [
        1790348160,
        "1790348160",
        1790348160.5,
        1790348160000,
        "1790348160000000",
        1790348160000000000,
        "2026-09-25T14:56Z",
        "2026-09-25 14:56:00 UTC",
        "2026-09-25T16:56:00.000+02:00",
        "2026-09-25 09:56:00-05",
        "2026-09-25 20:26:00 +0530",
        dt.datetime(2026, 9, 25, 14, 56, tzinfo=dt.UTC),
    ],
)
def test_instants_move_to_the_chosen_zone(value):
    assert parsed([value]) == ["2026-09-25 14:56"]
    assert parsed([value], "Asia/Shanghai") == ["2026-09-25 22:56"]


def test_offsets_and_precision_may_vary_within_a_column():
    values = ["2026-03-01T23:30Z", "2026-03-02T07:30+08:00", "", "2026-03-01 23:30:00.5Z", "2026-03-01"]
    assert parsed(values) == [*["2026-03-01 23:30"] * 2, None, "2026-03-01 23:30", "2026-03-01 00:00"]


def test_the_last_nanosecond_belongs_to_its_day():
    ticks = pl.Series([1790380800 * 10**9 - 1, 1790380800 * 10**9, -1]).cast(pl.Datetime("ns"))
    assert parsed(ticks) == ["2026-09-25 23:59", "2026-09-26 00:00", "1969-12-31 23:59"]


def test_two_digit_years_may_come_first():
    assert parsed([f"26/05/{day:02}" for day in range(1, 9)])[-1] == "2026-05-08 00:00"


def test_leading_zeros_among_epoch_seconds_are_1970():
    assert parsed([0] * 2000 + [1790348160])[-2:] == ["1970-01-01 00:00", "2026-09-25 14:56"]


def test_one_late_value_settles_the_order_for_all():
    assert parsed(["05/09/2026"] * 300_000 + ["25/09/2026"])[0] == "2026-09-05 00:00"


def test_dates_that_fit_both_orders_need_the_option():
    with pytest.raises(InputError, match=r"'05/09/2026' fit both.*`date_order`"):
        parsed(["05/09/2026", "06/09/2026"])
    assert parsed(["05/09/2026"], order="mdy") == ["2026-05-09 00:00"]


@pytest.mark.parametrize(
    "values",
    [
        ["25/09/2026", "25/09/2026", "09/25/2026"],
        ["2026-09-05", "25/09/2026"],
        ["25/09/2026", "25/09/26"],
        ["20260905", "20260906", "20261345"],
        ["1790348160", "1790348160", "soon"],
        [3],
        ["08:00"],
        [True],
    ],
)
def test_one_format_must_fit_the_whole_column(values):
    with pytest.raises(InputError, match=f"row {len(values)}, column 'time': '{values[-1]}'"):
        parsed(values)
