"""A file as people save it gives the same result as the clean one, or an error that names the place."""

import contextlib
import gzip
import json

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from logs import day, random_log
from polars.testing import assert_frame_equal

import propense
from propense import InputError
from propense.io.readers import text

LOG = (
    random_log(0, rows=300)
    .with_columns(pl.col("timestamp").dt.truncate("1m"), pl.col("amount") * 20 + 0.5)
    .sort("timestamp")
)


def read(source, **options):
    return propense.snapshots(source, days=[day(20), day(40)], as_of=day(49), **options)


def csv_text(log=LOG, **options):
    return log.write_csv(datetime_format="%Y-%m-%d %H:%M:%S", **options)


def assert_same(source, log=LOG, **options):
    assert_frame_equal(read(source, **options), read(log), check_exact=True)


@pytest.fixture
def save(tmp_path):
    def save(content, name="events.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


CLEAN = csv_text()
HEADER, BODY = CLEAN.split("\n", 1)
FORMS = {
    "clean": CLEAN,
    "semicolons": csv_text(separator=";", decimal_comma=True),
    "tabs": csv_text(separator="\t"),
    "bars": csv_text(separator="|"),
    "padded": CLEAN.replace(",", " , "),
    "padded quotes": csv_text(quote_style="always").replace(",", ", "),
    "spaces": " " + LOG.write_csv(separator=" ").replace(" ", "   "),
    "quoted": csv_text(quote_style="always"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "title": "Events, exported for the team\n\n" + CLEAN,
    "padded title": "Events,,,,\nExported:,2026-10-01,,,\n,,,,\n" + CLEAN,
    "sep line": "sep=,\n" + CLEAN,
    "empty rows": CLEAN.replace("\nu1,", "\n\n   \n,,,,\nu1,") + ",,\n\n",
    "separator after rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "separator after header": HEADER + ",\n" + BODY,
    "header case": "user_id, TimeStamp ,ACTION,Count,Amount\n" + BODY,
    "column order": csv_text(LOG.select(reversed(LOG.columns))),
    "unsorted": csv_text(LOG.sample(fraction=1, shuffle=True, seed=0)),
    "pandas index": LOG.to_pandas().to_csv(),
    "extra column": csv_text(LOG.with_columns(comment=pl.lit('two\nlines, "quoted"'))),
    "inch mark": csv_text(LOG.with_columns(item=pl.lit('12" ruler')), quote_style="never"),
    "thousands": csv_text(LOG.with_columns(amount=pl.Series([f"${x:,}" for x in LOG["amount"]]))),
    "brackets": csv_text(LOG.with_columns(pl.col("amount").cast(pl.String).str.replace("-(.*)", "(${1})"))),
    "total row": CLEAN + "Total,,,1000,5000\n",
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("block_bytes", [1 << 24, 1 << 12])
def test_layouts(save, monkeypatch, form, block_bytes):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    assert_same(save(FORMS[form]))


@pytest.mark.parametrize(
    ("encoding", "word"),
    [("utf-8", "购买"), ("utf-8-sig", "购买"), ("utf-16", "购买"), ("gbk", "购买商品"), ("cp1252", "café acheté")],
)
def test_encodings(save, encoding, word):
    log = LOG.with_columns(pl.col("action").replace("buy", word))
    assert_same(save(csv_text(log).encode(encoding)), log)
    assert_same(save(gzip.compress(csv_text(log).encode(encoding)), "events.CSV.gz"), log)


def test_an_accent_far_into_the_file(save, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 1 << 11)
    log = LOG.with_columns(action=pl.when(pl.int_range(pl.len()) > 200).then(pl.lit("café acheté")).otherwise("action"))
    assert_same(save(csv_text(log).encode("cp1252")), log)


def test_a_given_encoding_is_used(save):
    log = LOG.with_columns(pl.col("action").replace("buy", "покупка"))
    assert_same(save(csv_text(log).encode("cp1251")), log, encoding="cp1251")


def test_chinese_headers(save):
    table = read(save(("用户ID,时间,行为,次数,金额\n" + BODY).encode("gbk"), "数据 导出/事件.csv"))
    assert_frame_equal(table.rename({"用户ID": "user_id"}), read(LOG))


def test_a_workbook_with_a_title_a_cover_and_two_sheets(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "events.xlsx") as book:
        book.add_worksheet("Cover").write_column(0, 0, ["About", "this export"])
        for part in LOG[:200], LOG[200:]:
            sheet = book.add_worksheet()
            sheet.write(0, 1, "Events")
            part.write_excel(book, sheet, position="B3")
    assert_same(tmp_path / "events.xlsx")


def test_a_late_text_cell_in_a_workbook_is_kept(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "events.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["user", *range(2000), "007"])
        sheet.write_column(0, 1, ["date", *["2026-08-01"] * 2001])
    assert set(propense.snapshots(tmp_path / "events.xlsx")["user"]) == {*map(str, range(2000)), "007"}


def test_a_stray_cell_far_away_is_refused_but_not_one_that_is_only_formatted(tmp_path):
    for name, value in ("stray", "x"), ("formatted", None):
        with xlsxwriter.Workbook(tmp_path / f"{name}.xlsx") as book:
            LOG.write_excel(book, "log")
            book.get_worksheet_by_name("log").write("XFD1048576", value, book.add_format({"bold": True}))
    assert_frame_equal(read(tmp_path / "formatted.xlsx"), read(LOG))
    with pytest.raises(InputError, match="1,048,576 rows by 16,384 columns"):
        read(tmp_path / "stray.xlsx")


@pytest.mark.parametrize("value", ['{"a":' * 50_000 + "1" + "}" * 50_000, "[" * 50_000 + "]" * 50_000], ids=["{", "["])
def test_endless_nesting_is_refused(save, value):
    with pytest.raises(InputError, match="line 1"):
        read(save(f'{{"user_id": "a", "timestamp": "2026-01-01", "x": {value}}}', "deep.jsonl"))


def test_frames():
    frame = LOG.to_pandas().assign(anything=[{1}] * LOG.height)
    categorical = LOG.with_columns(pl.col("user_id", "action").cast(pl.Categorical))
    for table in frame, frame.set_index("timestamp"), LOG.to_arrow(), LOG.lazy(), categorical:
        assert_same(table)


def test_folders_globs_and_lists(save, tmp_path):
    first = save(csv_text(LOG[:100]), "log/a.csv")
    second = save(csv_text(LOG[100:200].rename(str.upper).select(pl.all().reverse())), "log/more/b.csv")
    LOG[200:].write_parquet(third := tmp_path / "log/c.parquet")
    for name in "log/_SUCCESS", "log/quiet day.csv":
        save("", name)
    save("junk", "log/.hidden.csv")
    for source in tmp_path / "log", f"{tmp_path}/log/**/[abc].*", [first, second, third]:
        assert_same(source)


def test_brackets_in_a_name_are_no_pattern(save, tmp_path):
    save(csv_text(LOG[:50]), "data1.csv")
    LOG[:50].write_parquet(tmp_path / "data1.parquet")
    LOG.write_parquet(tmp_path / "data[1].parquet")
    assert_same(save(CLEAN, "data[1].csv"))
    assert_same(tmp_path / "data[1].parquet")


def json_lines(make):
    epoch = pl.col("timestamp").dt.epoch("us")
    return "\n".join(
        json.dumps(make(*row)) for row in LOG.select("user_id", "timestamp", epoch.alias("us"), "action").rows()
    )


EXPORTS = {
    "mixpanel": lambda user, _, us, action: {
        "event": action,
        "properties": {"time": us // 10**6, "distinct_id": user, "$user_id": None, "count": 0, "tags": ["a"]},
    },
    "ga4": lambda user, time, us, action: {
        "event_date": f"{time:%Y%m%d}",
        "event_timestamp": str(us),
        "event_name": action,
        "user_pseudo_id": user,
        "event_params": [{"key": "page", "value": {"int_value": 1}}],
    },
    "amplitude": lambda user, time, _, action: {
        "user_id": user,
        "amplitude_id": 1,
        "event_time": f"{time:%Y-%m-%d %H:%M:%S.%f}",
        "client_event_time": "2020-01-01 00:00:00",
        "event_type": action,
        "event_properties": {},
    },
}


@pytest.mark.parametrize("tool", EXPORTS)
def test_analytics_exports(save, tool):
    table = read(save(json_lines(EXPORTS[tool]), "events.jsonl"))
    assert_frame_equal(table.rename({table.columns[0]: "user_id"}), read(LOG.drop("count", "amount")))


def test_a_mostly_empty_id_is_not_chosen_silently(save):
    def event(user, *rest):
        return EXPORTS["ga4"](user, *rest) | {"user_id": user if user == "u3" else None}

    path = save(json_lines(event), "events.jsonl")
    with pytest.raises(InputError, match=r"'user_id' is empty in 9\d%.*'user_pseudo_id'.*`user`"):
        read(path)
    assert set(read(path, user="user_id")["user_id"]) == {"u3"}


def test_an_empty_id_gives_way_to_the_other(save):
    path = save(json_lines(lambda *row: EXPORTS["ga4"](*row) | {"user_id": None}), "events.jsonl")
    assert read(path).columns[0] == "user_pseudo_id"


def test_of_a_date_and_a_clock_time_the_date_is_used(save):
    assert read(save("user,date,time\na,2026-08-21,08:30\n"))["recency"].to_list() == [0, 20]


@pytest.mark.parametrize("column", ["action", "amount", "user_id", "timestamp"])
@pytest.mark.parametrize("value", [pl.concat_list(1, 2), pl.lit(b"\xff"), pl.duration(days=1), pl.lit(None)])
def test_a_column_of_any_type_is_read_or_refused(column, value):
    with contextlib.suppress(InputError):
        assert read(LOG.with_columns(value.alias(column)))["total_events"].min() >= 1


def test_pythons_nan_in_json_is_an_empty_cell(save):
    lines = [json.dumps({"user": "a", "date": "2026-08-01", "amount": amount}) for amount in (float("nan"), 9)]
    assert read(save("\n".join(lines), "e.jsonl"))["log_amount_last"][0] == pytest.approx(2.302585)


def test_rows_without_a_user_are_counted(save, caplog):
    assert_same(save(CLEAN + ",2026-08-03 10:00:00,view,1,1\n" * 3))
    assert "Left out 3 rows with no user" in caplog.text


ROW = "u1,2026-08-03 10:00:00,view,1,1\n"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("u1,yesterday,view,1,1", "column 'timestamp': 'yesterday'"),
        ("u1,2026-02-30 10:00:00,view,1,1", "column 'timestamp': '2026-02-30 10:00:00'"),
        ("u1,2026-08-03 10:00:00,view,1,lots", "column 'amount': 'lots'"),
        ("u1,2026-08-03 10:00:00,view,1,inf", "column 'amount': 'inf'"),
        ("u1,2026-08-03 10:00:00,view,-1,1", "column 'count': '-1' is negative"),
        ("u1,2026-08-03 10:00:00,view", "nothing for column 'count' after 'view'"),
        ("u1,2026-08-03 10:00:00,view,1,12,5", "'5' stands after the last column, 'amount'"),
        ('u1,2026-08-03 10:00:00,view,1,"1', "never closed"),
    ],
)
@pytest.mark.parametrize("block_bytes", [1 << 24, 1 << 12])
def test_a_bad_row_is_named_with_its_place(save, monkeypatch, row, message, block_bytes):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    two_lines = 'u1,2030-01-01 10:00:00,"two\nlines",1,1\n'
    with pytest.raises(InputError, match=rf"events.csv, line 307\b.*{message}"):
        read(save(f"Title\n\n{CLEAN}{two_lines}\n{row}\n{ROW}"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("e.csv", "", "is empty"),
        ("e.csv", HEADER, "has no events"),
        ("e.csv", "who,timestamp\na,2026-08-01", "`user`.*'who', 'timestamp'"),
        ("e.csv", "user_id,uid,time\na,b,2026-08-01", "'user_id', 'uid' could each be the user"),
        ("e.csv", "user,time,time\na,2026-08-01,2026-08-02", "2 columns called 'time'"),
        ("e.csv.gz", gzip.compress(CLEAN.encode())[:-30], "incomplete gzip"),
        ("e.parquet", CLEAN, "as Parquet"),
        ("e.xlsx", CLEAN, "as a workbook"),
        ("e.zip", CLEAN, "damaged or incomplete zip"),
        ("e.jsonl", '{"user": 1, "time": "2026-08-01"}\n{"user": 2, "ti', "line 2"),
    ],
)
def test_unusable_files_are_explained(save, name, content, message):
    with pytest.raises(InputError, match=message):
        read(save(content, name))


def test_numbers_that_fit_both_decimal_marks_need_the_option(save):
    path = save("user;date;count\na;2026-08-01;1,250\n")
    with pytest.raises(InputError, match=r"'1,250'.*`decimal`"):
        read(path)
    assert [read(path, decimal=mark)["total_events"][0] for mark in ".,"] == [1250, 1.25]


def test_a_mixed_pandas_column_is_read_as_text():
    frame = pd.DataFrame({"user": [7, "007", None], "date": "2026-08-01"})
    assert sorted(propense.snapshots(frame)["user"]) == ["007", "7"]


def test_quotes_after_several_spaces_are_quotes(save):
    assert_same(save(csv_text(quote_style="always").replace('","', '",   "').replace('\n"', '\n "')))


def test_a_field_that_is_only_sometimes_an_object(save):
    others = ["null", '""', "[]", "5", '{"amount": 9}']
    lines = [
        f'{{"user": "u{index}", "date": "2026-08-01", "properties": {properties}}}'
        for index, properties in enumerate(others)
    ]
    table = read(save("\n".join(lines), "e.jsonl")).filter(as_of=day(20)).sort("user")
    assert table["log_amount_last"].to_list() == pytest.approx([0, 0, 0, 0, 2.302585])


def test_an_offset_that_is_no_zone(tmp_path):
    frame = LOG.to_pandas()
    frame["timestamp"] = frame["timestamp"].dt.tz_localize("UTC").dt.tz_convert("+05:30")
    frame.to_parquet(tmp_path / "events.parquet")
    for source in frame, pa.table(frame), tmp_path / "events.parquet":
        assert_same(source)


@pytest.mark.parametrize("formats", [["%y/%m/%d %H:%M"], ["%Y%m%d%H", "%s"], ["%s", "%Y%m%d%H"]], ids=str)
def test_a_file_a_day(save, tmp_path, formats):
    log = LOG.with_columns(pl.col("timestamp").dt.truncate("1h"))
    for index, (_, part) in enumerate(log.group_by(pl.col("timestamp").dt.date(), maintain_order=True)):
        save(part.write_csv(datetime_format=formats[index % len(formats)]), f"log/{index:02}.csv")
    assert_same(tmp_path / "log", log)


def test_ids_that_were_rounded_in_a_later_file_are_refused(save, tmp_path):
    save(HEADER + "\n" + BODY * 3, "log/a.csv")
    save(f"{HEADER}\n{ROW.replace('u1', '1.23457E+15')}", "log/b.csv")
    with pytest.raises(InputError, match=r"b.csv, line 2.*rounded"):
        read(tmp_path / "log")


def test_what_databases_write_for_no_user_is_none(save, caplog):
    assert_same(save(CLEAN + ROW.replace("u1", "\\N") + ROW.replace("u1", "(not set)")))
    assert "Left out 2 rows with no user" in caplog.text
