"""Times and numbers keep their value, whatever notation each file has, and estimators theirs, whatever the matrix."""

import copy
import datetime as dt
import json
import pickle

import numpy as np
import polars as pl
import pytest
import scipy.sparse
from sklearn.metrics import log_loss
from sklearn.preprocessing import OneHotEncoder

import propense
from propense import InputError
from propense.io.sources import open_table
from propense.io.values.date_formats import find_date_order
from propense.io.values.dates import to_minutes
from propense.io.values.numbers import NumberColumn
from propense.metrics.losses import sigmoid
from propense.models import FMClassifier, GBDTLRClassifier, LRClassifier, MLRClassifier

DMY, MDY = "%d/%m/%Y", "%m/%d/%Y"


@pytest.fixture
def folder(tmp_path):
    """Write each list of values as a file, and open them all as one table."""

    def write(*files):
        for number, values in enumerate(files):
            pl.DataFrame({"user": "u", "x": values}).write_csv(tmp_path / f"{number:02}.csv")
        return open_table(tmp_path)

    return write


def times(table, zone="UTC", order=None):
    order = order or find_date_order(table, "x")
    minutes = pl.concat(to_minutes(batch, "x", zone, order) for batch in table.batches(["x"]))
    return (minutes.cast(pl.Int64) * 60_000).cast(pl.Datetime("ms")).to_list()


def numbers(table, decimal=None):
    column = NumberColumn(table, "x", decimal)
    return pl.concat(column.read(batch) for batch in table.batches(["x"])).to_list()


def days(month, day, count):
    return [dt.datetime(2026, month, day) + dt.timedelta(later) for later in range(count)]


def written(dates, date_format):
    return [date.strftime(date_format) for date in dates]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("2025-11-04 09", "2025-11-04 09:00"),
        ("2025-11-04T09Z", "2025-11-04 09:00"),
        ("25.11.2025 9", "2025-11-25 09:00"),
        ("11/25/2025 9 PM", "2025-11-25 21:00"),
        *(
            (month, "2025-05-01")
            for month in ("2025-05", "2025/05", "05/2025", "May 2025", "2025年5月", "202505", 202505)
        ),
        (20695, "2026-08-30"),
        ("20695.5", "2026-08-30 12:00"),
        (36526, "2000-01-01"),
        ("2461309.12222222", "2026-09-25 14:56"),
        (1033225913, "2002-09-28 15:11"),
        (978300760000, "2000-12-31 22:12"),
    ],
)
def test_other_ways_to_write_a_time(value, expected):
    assert times(open_table(pl.DataFrame({"x": [value]}))) == [dt.datetime.fromisoformat(expected)]


@pytest.mark.parametrize("value", ["2025-11-04 09-10", "2025-11-04 25", "2025-13", 202513])
def test_what_only_looks_like_an_hour_or_a_month_is_refused(value):
    with pytest.raises(InputError, match="cannot be read as a date"):
        times(open_table(pl.DataFrame({"x": [value]})))


@pytest.mark.parametrize("formats", [(DMY, MDY), (MDY, DMY), ("%d/%m/%y", "%m/%d/%y"), ("%d/%m/%y", "%y/%m/%d")])
def test_each_file_settles_its_own_date_order(folder, formats):
    august, september = days(8, 1, 31), days(9, 1, 30)
    assert times(folder(written(august, formats[0]), written(september, formats[1]))) == august + september


def test_a_long_file_keeps_its_order_in_batches_that_do_not_tell(folder):
    long = days(9, 13, 1) + days(9, 5, 1) * 300_000
    assert times(folder(["25/08/2026"], pl.Series(long).dt.to_string(MDY)))[1:] == long


def test_orders_by_file_travel_as_a_string_and_do_not_reach_another_table(folder):
    table = folder(["25/08/2026"], ["09/25/2026"])
    order = find_date_order(table, "x")
    assert json.dumps(order) == '"dmy"'
    for copied in pickle.loads(pickle.dumps(order)), copy.deepcopy(order):
        assert times(table, order=copied) == days(8, 25, 1) + days(9, 25, 1)
    later = folder(["05/10/2026"], ["06/10/2026"])
    assert times(later, order=find_date_order(later, "x", order)) == days(10, 5, 2)


@pytest.mark.parametrize(("first_month", "count"), [(8, 1), (8, 5), (1, 5)])
def test_september_does_not_become_january_to_may(folder, first_month, count):
    earlier = [day for day in days(first_month, 1, 250) if day < dt.datetime(2026, 9, 1)]
    table = folder(written(earlier, DMY), written(days(9, 1, count), MDY))
    with pytest.raises(InputError, match=r"00.csv puts the day first.*'09/01/2026' in .*01.csv.*`date_order` dmy"):
        times(table)
    assert times(table, order="dmy")[len(earlier)] == dt.datetime(2026, 1, 9)


@pytest.mark.parametrize("date_format", [DMY, MDY, "%d.%m.%y", "%y/%m/%d"])
@pytest.mark.parametrize("days_a_file", [1, 7])
def test_files_that_fit_both_orders_follow_the_rest_of_their_log(folder, date_format, days_a_file):
    log = days(8, 10, 28)
    files = [written(log[first : first + days_a_file], date_format) for first in range(0, 28, days_a_file)]
    assert times(folder(*files)) == log


def test_dates_in_the_middle_of_a_file_settle_it_before_it_is_refused(folder):
    september = days(9, 1, 5) * 20 + days(9, 25, 1) + days(9, 1, 5) * 20
    assert times(folder(["25/08/2026"], written(september, MDY)))[1:] == september


def test_a_file_cannot_follow_files_that_disagree(folder):
    with pytest.raises(InputError, match=r"00.csv puts the day first and .*01.csv puts the month first.*02.csv"):
        times(folder(["25/08/2026"], ["08/26/2026"], ["09/01/2026"]))


def test_a_log_in_two_notations_gives_the_snapshots_of_a_clean_one(tmp_path):
    log = pl.DataFrame({"user": list("abc") * 40, "date": days(1, 1, 120), "amount": np.arange(120) + 0.25})
    log[:60].write_csv(tmp_path / "de.csv", separator=";", decimal_comma=True, datetime_format=DMY)
    log[60:].write_csv(tmp_path / "us.csv", datetime_format=MDY)
    assert propense.snapshots(tmp_path).equals(propense.snapshots(log))


@pytest.mark.parametrize(
    "values",
    [
        ["2026-09-05T08:00:00", "2026-09-05", "2026-09-05T09:00:00Z"],
        ["2026-09-05T08:00+02:00", "2026-09-05", "2026-09-05 09:00"],
        ["2026-09-05", "2026-09-05T08Z", "2026-09-05 09"],
        ["9/25/26 2:56 PM", None, "9/25/26 2:56 PM -0500"],
    ],
)
def test_times_with_and_without_an_offset_are_refused(folder, values):
    with pytest.raises(InputError, match=r"00.csv, line 4, column 'x': .* only one of the two has an offset"):
        times(folder(values))


def test_a_change_of_offsets_where_a_batch_ends_is_refused():
    naive = ["2026-09-05 08:00"] * 600_000
    n_rows = next(open_table(pl.DataFrame({"x": naive})).batches(["x"])).frame.height
    assert n_rows < len(naive)
    with pytest.raises(InputError, match=f"row {n_rows + 1}, .*offset"):
        times(open_table(pl.DataFrame({"x": naive[:n_rows] + ["2026-09-05 08:00Z"] * 5})))


def test_offsets_are_compared_between_files_that_are_batches_of_their_own(folder):
    table = folder(["2026-09-05 00:00"] * 60_000, ["2026-09-06T00:00Z"])
    assert times(table)[-2:] == days(9, 5, 2)
    with pytest.raises(InputError, match=r"01.csv, line 2.*offset"):
        times(table, "Asia/Shanghai")


def test_files_may_differ_in_offsets_only_where_all_is_in_utc(folder):
    table = folder(["2026-09-05 00:00"], ["2026-09-06T00:00Z"])
    assert times(table) == days(9, 5, 2)
    with pytest.raises(InputError, match=r"01.csv, line 2.*offset"):
        times(table, "Asia/Shanghai")
    with pytest.raises(InputError, match=r"01.csv, line 2.*offset"):
        times(folder(["2026-09-05 00:00"], ["2026-09-06T00:00+08:00"]))


def test_each_file_settles_its_own_decimal_mark(folder):
    table = folder(["12,50", "1.250"], ["7"], ["12.500", "3.5", "1,250"])
    assert numbers(table) == [12.5, 1250, 7, 12.5, 3.5, 1250]
    assert NumberColumn(table, "x", None).parse(pl.Series(["12,50", "3.5"]))[0].to_list() == [12.5, 3.5]


def test_a_long_file_keeps_its_mark_in_batches_that_do_not_tell(folder):
    assert set(numbers(folder(["12,50"], ["12.5"] + ["12.500"] * 300_000))) == {12.5}


@pytest.mark.parametrize("step", [1, -1])
def test_three_decimals_do_not_become_thousands(folder, step):
    table = folder(*[["12,50", "8,25"], ["12.500", "8.250"]][::step])
    with pytest.raises(InputError, match=r"0[01].csv has ','.*0[01].csv may differ.*'12.500'.*`decimal`"):
        numbers(table)
    assert numbers(table, ".") == [12.5, 8.25] * 2
    assert sorted(numbers(table, ",")) == [8.25, 12.5, 8250, 12500]


def test_a_file_that_fits_both_marks_follows_where_its_sizes_agree(folder):
    assert numbers(folder(["9.500,50"], ["12.500"])) == [9500.5, 12500]
    assert numbers(folder(["12,50"], ["12", "30", "1.250"])) == [12.5, 12, 30, 1250]
    assert numbers(folder(["12,50"], ["12,125"])) == [12.5, 12.125]


def test_files_that_all_fit_both_marks_need_the_option(folder):
    table = folder(["1,250"], ["2,500"])
    with pytest.raises(InputError, match=r"'1,250'.*`decimal`"):
        numbers(table)
    assert numbers(table, ",") == [1.25, 2.5]


@pytest.mark.parametrize("kind", [LRClassifier, FMClassifier, GBDTLRClassifier, MLRClassifier])
def test_duplicate_and_unsorted_entries_give_the_dense_result(kind):
    rng = np.random.default_rng(0)
    columns = rng.integers(5, size=150 * 6, dtype=np.int32)
    x = scipy.sparse.csr_matrix((np.ones(900), columns.copy(), np.arange(0, 901, 6)), shape=(150, 5))
    dense = x.toarray()
    y = dense[:, 0] * dense[:, 1] + rng.normal(size=150) > 1
    model = kind(max_iter=10, random_state=0).fit(dense, y)
    expected = model.predict_proba(dense)
    assert np.array_equal(model.predict_proba(x), expected)
    assert np.array_equal(kind(max_iter=10, random_state=0).fit(x, y).predict_proba(dense), expected)
    assert np.array_equal(x.indices, columns)
    assert (x.data == 1).all()


@pytest.fixture(scope="module")
def rare_ids():
    """Training and test rows of four ID columns whose effects only add up, with about ten rows an ID."""
    rng = np.random.default_rng(0)
    ids = rng.integers(0, [400, 600, 5, 500], (12_000, 4))
    y = rng.random(12_000) < sigmoid(rng.normal(0, 0.8, (600, 4))[ids, range(4)].sum(axis=1))
    x = OneHotEncoder().fit_transform(ids)
    return x[:5000], y[:5000], x[5000:], y[5000:]


@pytest.mark.parametrize("kind", [FMClassifier, MLRClassifier])
def test_the_defaults_are_no_worse_than_lr_on_rare_ids(rare_ids, kind):
    x, y, test_x, test_y = rare_ids
    ours, linear = (
        log_loss(test_y, model(random_state=0).fit(x, y).predict_proba(test_x)) for model in (kind, LRClassifier)
    )
    assert ours < linear + 0.002  # The truth is linear, so a tie is the best that can be had.


def test_fm_does_not_learn_frequent_ids_by_heart():
    rng = np.random.default_rng(0)
    x = OneHotEncoder().fit_transform(rng.integers(20, size=(4000, 30)))
    y = rng.random(4000) < sigmoid(x @ rng.normal(0, 0.3, 600))
    chosen, fixed, linear = (
        log_loss(y[2000:], model.set_params(random_state=0).fit(x[:2000], y[:2000]).predict_proba(x[2000:]))
        for model in (FMClassifier(), FMClassifier(factor_l2=10, max_iter=40), LRClassifier())
    )
    assert chosen < linear < fixed


def test_given_penalties_are_kept(rare_ids):
    x, y, _, _ = rare_ids
    assert FMClassifier(l2=7, max_iter=4, random_state=0).fit(x, y).l2_ == 7
    fixed = FMClassifier(factor_l2=0.5, max_iter=12, random_state=0).fit(x, y)
    assert (fixed.l2_, fixed.factor_l2_, fixed.n_iter_) == (1, 0.5, 12)


def test_experts_hold_the_lr_that_they_share(rare_ids):
    x, y, _, _ = rare_ids
    model = MLRClassifier(3, random_state=0).fit(x, y)
    experts = sigmoid(x @ model.expert_coef_.T + model.expert_intercept_)
    assert model.expert_coef_.all(axis=0).mean() > 0.99
    assert model.predict_proba(x)[:, 1] == pytest.approx((model.regions(x) * experts).sum(axis=1))
