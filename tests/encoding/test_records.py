"""A request's values give exactly what the readers of files make of them, and the usual ones without those readers."""

import datetime as dt
import random

import numpy as np
import pandas as pd
import polars as pl
import pytest

from propense import InputError
from propense.clicks.scoring.side_index import SideIndex
from propense.encoding.fields import Field
from propense.encoding.lists import COMMAS, as_lists
from propense.encoding.plain_values import NotPlainError, plain_milliseconds
from propense.encoding.records import RecordReader
from propense.encoding.tolerance import Tolerance
from propense.io.readers.records import Records
from propense.io.side_table import read_side_table
from propense.io.table import Table
from propense.io.values.date_formats import find_date_order
from propense.io.values.dates import to_milliseconds
from propense.io.values.ids import id_text
from propense.io.values.parse_options import ParseOptions

PIECES = [
    *"0019-.,;:|^ []{}\"'aE\t\n\x1c\x01",
    *(".0", ",00", ":3", ":0", ":-2.5", ":1e-20", ":1e99", ":2.", "long_enough_for_a_buffer"),
    *("\u00e9", "e\u0301", "\u7528\u6237", "\u00a0", "\u3000", "\u037e", "\u0663", "\U0001f600", "\u200d"),
]
SINGLE_VALUES = [None, "", 7, -7, 10**30, 9.0, -0.0, 0.1, 1234.5678, float("nan"), True, "9.0", " -12,00 ", "1.000"]


def random_text(rng):
    return "".join(rng.choices(PIECES, k=rng.randrange(7)))


def reader_of(*fields, **options):
    return RecordReader(fields, ParseOptions(**options), Tolerance())


def assert_alike(reader, values, *, is_plain=True):
    """Compare the two ways for rows with `values`. With `is_plain`, the direct way must manage on its own."""
    rows = [{"x": value} for value in values]
    read = reader._read
    try:
        expected = read(rows, [*reader.ids, *reader.numbers, *reader.lists])
    except InputError:
        assert not is_plain
        with pytest.raises(InputError):
            reader.cells(rows)
        return
    with pytest.MonkeyPatch.context() as patch:
        if is_plain:
            patch.setattr(reader, "_read", lambda *_: pytest.fail(f"{values} left the fast path"))
        cells = reader.cells(rows)
    pairs = [(cells.ids, expected.ids), (cells.numbers, expected.numbers)]
    for items, expected_items in zip(cells.lists, expected.lists, strict=True):
        pairs += zip(items, expected_items, strict=True)
    for got, wanted in pairs:
        np.testing.assert_array_equal(got, wanted, err_msg=repr(values)[:200], strict=True)


def test_ids():
    rng = random.Random(0)
    reader = reader_of(Field("x", "id"))
    assert_alike(reader, [random_text(rng) for _ in range(20_000)])
    assert_alike(reader, [rng.choice([-1, 1]) * 10 ** rng.uniform(-4, 15) for _ in range(2000)])
    for value in SINGLE_VALUES:
        assert_alike(reader, [value])
    for value in "a\0b", 1e-7, 1e20, float("inf"), b"ab", ["a"], dt.date(2026, 1, 1), "\U00011382\U000113c9":
        assert_alike(reader, [value], is_plain=False)


def test_flags():
    reader = reader_of(Field("x", "flag"))
    for value in None, "", True, False, 0, 1, 1.0, 2, "1", "0.0", "TRUE", "Yes", float("nan"):
        assert_alike(reader, [value])
    for value in " true", "1,00", "\u0130":
        assert_alike(reader, [value], is_plain=False)


@pytest.mark.parametrize("kind", ["list", "counts", "sparse"])
@pytest.mark.parametrize("separators", ["", COMMAS, "^", " "])
def test_lists(kind, separators):
    rng = random.Random(1)
    reader = reader_of(Field("x", kind, separators=separators))
    texts = [random_text(rng) for _ in range(3000)]
    lists = [[rng.choice([*SINGLE_VALUES, random_text(rng)]) for _ in range(rng.randrange(4))] for _ in range(500)]
    assert_alike(reader, [*texts, *(f"[{text}]" for text in texts[:500]), *lists, *SINGLE_VALUES])
    for value in None, "", [], 9.0, "12,0":
        assert_alike(reader, [value])
    assert_alike(reader, [[["a"], "b"]], is_plain=False)


def test_a_list_with_commas_keeps_a_last_item_of_zero():
    assert as_lists(pl.Series(["12,0", "3,00"]), COMMAS).to_list() == [["12", "0"], ["3", "00"]]


def test_a_vanishing_count_is_no_item():
    (items,) = reader_of(Field("x", "counts")).cells([{"x": "a:1e-20"}, {"x": "a:3"}]).lists
    assert (items.starts.tolist(), items.values.tolist()) == ([0, 0, 1], [1.0])


@pytest.mark.parametrize("decimal", [None, ".", ","])
def test_numbers(decimal):
    rng = random.Random(2)
    reader = reader_of(Field("x", "number"), decimal=decimal)
    for value in None, "", "NA", "nan", "-", float("nan"), 3, 2.5, "49866", "-12.5", "12,5", "+1e-3", "0.125", "007":
        assert_alike(reader, [value])
    assert_alike(reader, ["1.5", 2, None, "3", 0.25])
    for _ in range(120):
        texts = ["".join(rng.choices(["1", "0", "234", ".", ",", "-", "e"], k=rng.randint(1, 4))) for _ in range(2)]
        assert_alike(reader, texts[: rng.randint(1, 2)], is_plain=False)
    for value in "1.234", "1,234", "1e30", "inf", 10**400, "$5", True:
        assert_alike(reader, [value], is_plain=False)


@pytest.mark.parametrize(("zone", "order"), [("UTC", "dmy"), ("America/New_York", "mdy")])
def test_times(zone, order):
    rng = random.Random(3)
    options = ParseOptions(timezone=zone, date_order=order)
    reader = reader_of(Field("x", "hour"), Field("x", "weekday"), timezone=zone, date_order=order)
    india = dt.timezone(dt.timedelta(hours=5.5))
    patterns = [
        *("%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S.%f", "%Y-%m-%dT%H:%M:%S.%f123Z", "%Y/%m/%d %H:%M:%S"),
        *("%Y-%m-%d %H:%M:%S UTC", "%Y-%m-%d %H:%M:%S+08", "%Y-%m-%dT%H:%M-0330", "%Y-%m-%dT%H:%M:%S+05:45"),
        "%d.%m.%Y %H:%M" if order == "dmy" else "%m/%d/%Y %H:%M",
    ]
    notations = [
        *(lambda time, pattern=pattern: time.strftime(pattern) for pattern in patterns),
        lambda time: f"{time.year}/{time.month}/{time.day} {time.hour}:{time:%M}",
        lambda time: time,
        lambda time: time.date(),
        lambda time: time.replace(tzinfo=india),
        lambda time: pd.Timestamp(time, tz="UTC"),
        lambda time: time.replace(tzinfo=dt.UTC).timestamp(),
        lambda time: int(time.replace(tzinfo=dt.UTC).timestamp() * 1000),
        lambda time: str(int(time.replace(tzinfo=dt.UTC).timestamp())),
    ]
    clocks_change = dt.datetime(2026, 3, 8)
    for write in notations:
        times = [clocks_change + dt.timedelta(rng.uniform(-days, days)) for days in [1, 300] for _ in range(20)]
        for values in [write(times[0])], [*map(write, times), None]:
            assert_alike(reader, values)
            records = Records([{"x": value} for value in values])
            found_order = find_date_order(Table("rows", [records]), "x", order)
            expected = to_milliseconds(next(records.batches(["x"])), "x", zone, found_order)
            assert plain_milliseconds(values, options, needs_clock=False) == expected.to_list()
    for value in None, "", float("nan"), pd.NaT:
        assert_alike(reader, [value])
    for value in "2026-02-30", "2026-03-01 24:00", "13/13/2026", "25/03/2026", "03/25/2026", 20260301, "soon", 5:
        assert_alike(reader, [value], is_plain=False)


def test_times_with_and_without_an_offset_are_refused_outside_utc():
    reader = reader_of(Field("x", "hour"), timezone="Asia/Tokyo")
    reader._tolerance = Tolerance(strict=("x",))
    with pytest.raises(InputError, match="only one of the two has an offset"):
        reader.cells([{"x": "2026-03-01T10:00Z"}, {"x": "2026-03-01T10:00"}])


@pytest.mark.parametrize("is_dated", [False, True])
def test_side_table_keys(is_dated):
    rng = random.Random(4)
    keys = id_text(pl.Series([random_text(rng) for _ in range(300)] + ["7", "9"])).drop_nulls().unique().sort()
    entries = pl.DataFrame({"user_id": keys, "plan": "free"})
    if is_dated:
        since = pl.DataFrame({"since": [None, dt.datetime(2026, 1, 1), dt.datetime(2026, 1, 3)]})
        entries = entries.join(since, how="cross").sample(fraction=0.6, seed=0)
    table = read_side_table(entries, "user", "user_id", "since" if is_dated else "", ParseOptions(), None, ())
    asked = [*keys, *(f" {key}" for key in keys), *(random_text(rng) for _ in range(300)), *SINGLE_VALUES]
    new_year = int(dt.datetime(2026, 1, 1, tzinfo=dt.UTC).timestamp() * 1000)
    times = [rng.choice([None, new_year - 1, new_year, new_year + 10**9]) for _ in asked]
    text = id_text(next(Records([{"x": key} for key in asked]).batches(["x"])).frame["x"]).fill_null("")
    row_times = pl.Series(times).fill_null(np.iinfo(np.int64).min).to_numpy()
    expected = table.entries_as_of(text, np.arange(len(asked)), row_times) + 1
    index = SideIndex(table)
    assert index.links(asked, times if is_dated else None).tolist() == expected.tolist()
    assert 0 < np.count_nonzero(expected) < len(asked)
    for rounded in "1.23457E+17", 1.23457e17:
        with pytest.raises(NotPlainError):
            index.links([rounded], None)
