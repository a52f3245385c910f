"""Every file and row of the input is used once or accounted for, and no value is changed on the way in."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import shutil
import tarfile
import uuid
import zipfile
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import pytest
import xlsxwriter

import propense
from propense import InputError
from propense.io.readers import text
from propense.io.sampling import sample_rows
from propense.io.sources import open_table
from propense.io.values.ids import check_ids, id_text

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"
LOG = pl.DataFrame(
    {"user_id": [str(1000 + n) for n in range(60)], "date": [f"2026-08-{n % 28 + 1:02}" for n in range(60)]}
)
CSV = LOG.write_csv().encode()


def cells(source, columns=None):
    table = pickle.loads(pickle.dumps(open_table(source)))
    return pl.concat(batch.frame for batch in table.batches(columns or table.columns))


def skipped(source):
    return {Path(name).name: reason for name, reason in open_table(source).skipped.items()}


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def written(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def csv_bytes(table):
    return table.write_csv().encode()


PACKINGS = {
    "a.csv.bz2": lambda table: bz2.compress(csv_bytes(table)),
    "a.csv.xz": lambda table: lzma.compress(csv_bytes(table)),
    "a.csv.zst": lambda table: pa.compress(csv_bytes(table), "zstd", asbytes=True),
    "a.jsonl.lz4": lambda table: pa.compress(table.write_ndjson().encode(), "lz4", asbytes=True),
    "a.zip": lambda table: zipped(
        {
            "x/1.csv": csv_bytes(table[:9]),
            "x/2.parquet": written(table[9:].write_parquet),
            "README.txt": "About",
            "__MACOSX/x/._1.csv": "\0",
        }
    ),
    "a.parquet.gz": lambda table: gzip.compress(written(table.write_parquet)),
    "a.csv.1": csv_bytes,
    "000000_0": csv_bytes,
    "000000_1": lambda table: written(table.write_parquet),
    "000000_2": lambda table: table.write_ndjson().encode(),
    "000000_3": lambda table: written(table.write_excel),
    "0001_part_00.gz": lambda table: gzip.compress(csv_bytes(table)),
    "a.json": lambda table: json.dumps(table.to_dicts(), indent=2).encode(),
}


@pytest.mark.parametrize("name", PACKINGS)
def test_a_file_is_read_however_it_is_packed_and_named(save, name):
    path = save(f"log/{name}", PACKINGS[name](LOG[:30]))
    save("log/z.csv", csv_bytes(LOG[30:]))
    assert cells(path).equals(LOG[:30])
    assert cells(path.parent).equals(LOG)
    assert cells(path.parent / "*").equals(LOG)


@pytest.mark.parametrize("name", ["a.csv.bz2", "a.csv.xz", "a.csv.zst", "a.zip", "000000_1", "a.json"])
def test_a_data_file_that_is_cut_short_is_an_error(save, name):
    save(f"log/{name}", PACKINGS[name](LOG)[:-9])
    with pytest.raises(InputError, match=name):
        cells(save("log/z.csv", CSV).parent)


def test_a_format_that_is_not_read_is_named(save):
    path = save("log/z.csv", CSV)
    with tarfile.open(path.parent / "old", "w:gz") as archive:
        archive.add(path, "z.csv")
    with pytest.raises(InputError, match="old is a tar archive"):
        open_table(path.parent)


def test_what_is_not_read_is_accounted_for(save):
    others = {
        "README": "About\nthis",
        "run.log": "started the export at noon\nwrote all rows\n",
        "a.csv.bak": CSV,
        "_old.csv": CSV,
        "quiet.csv.gz": gzip.compress(b""),
        "quiet.json": "[]",
        "weights.bin": b"\1\0\2",
    }
    for name, content in (others | {"_SUCCESS": "", ".a.csv.crc": "x"}).items():
        save(f"log/{name}", content)
    folder = save("log/a.csv", CSV).parent
    assert cells(folder).equals(LOG)
    assert set(skipped(folder)) == set(others)


def test_sheets_that_are_not_read_are_accounted_for(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        book.add_worksheet("Cover").write(0, 0, "About")
        LOG.write_excel(book, "Log")
    assert list(skipped(tmp_path / "a.xlsx")) == ["a.xlsx, sheet 'Cover'"]


def test_links_are_followed_and_each_file_is_read_once(save, tmp_path):
    first, folder = save("log/a.csv", csv_bytes(LOG[:30])), tmp_path / "log"
    (folder / "more").symlink_to(save("elsewhere/b.csv", csv_bytes(LOG[30:])).parent)
    (folder / "0-latest.csv").symlink_to(first)
    (folder / "hard.csv").hardlink_to(first)
    (folder / "more" / "back").symlink_to(folder)
    (folder / "up").symlink_to(tmp_path)
    for source in folder, folder / "**" / "*.csv", [first, folder, folder / ".." / "log" / "a.csv"]:
        assert cells(source).equals(LOG)
    assert set(skipped(folder)) == {"0-latest.csv", "hard.csv", "back", "up"}


@pytest.mark.parametrize("pattern", ["", "*", "**/*.csv"])
def test_a_broken_link_or_an_unreadable_subfolder_is_an_error(save, monkeypatch, pattern):
    folder = save("log/a.csv", CSV).parent
    (folder / "gone").symlink_to("nowhere")
    with pytest.raises(InputError, match="gone is a broken link"):
        open_table(folder / pattern)

    def iterdir(path, listing=Path.iterdir):  # Permissions would not stop root.
        if path.name == "closed":
            raise PermissionError(13, "Permission denied")
        return listing(path)

    (folder / "gone").unlink()
    (folder / "closed").mkdir()
    monkeypatch.setattr(Path, "iterdir", iterdir)
    with pytest.raises(InputError, match="closed cannot be read"):
        open_table(folder / pattern)


@pytest.mark.parametrize("file_format", ["parquet", "csv"])
def test_key_value_folders_are_columns(tmp_path, file_format):
    log = LOG.with_columns(action=pl.Series(["buy", "add to/cart", None] * 20))[:6]
    folder = tmp_path / "lr=0.1" / "log"
    pyarrow.dataset.write_dataset(
        log.to_arrow(), folder, format=file_format, partitioning=["date", "action"], partitioning_flavor="hive"
    )
    for source in folder, folder / "date=*" / "*" / "*", folder / "**", sorted(folder.iterdir()):
        assert cells(source).sort("user_id").equals(log)
    assert cells(folder, ["date"]).equals(log.select("date"))
    assert sample_rows(open_table(folder), ["action"], 9).equals(log.select("action"))


def test_a_key_that_the_file_also_holds_keeps_the_files_values(save, tmp_path):
    save("log/Date=2026-08/a.csv", CSV)
    assert cells(tmp_path / "log").equals(LOG)


@pytest.mark.parametrize(
    ("marker", "name"),
    [("_delta_log/0.json", "Delta"), (".hoodie/hoodie.properties", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")],
)
def test_a_table_format_with_a_log_is_refused(save, tmp_path, marker, name):
    save(f"lake/events/{marker}", "{}")
    part = save("lake/events/data/dt=1/a.parquet", written(LOG.write_parquet))
    for source in tmp_path / "lake", tmp_path / "lake/events", part.parent, tmp_path / "lake/**/*.parquet":
        with pytest.raises(InputError, match=f"{name} table"):
            open_table(source)
    assert cells(part).equals(LOG)


def test_results_beside_the_data_are_never_data(save, tmp_path):
    folder = save("log/a.csv", CSV).parent
    for name in "candidates.csv", "scores.csv", "amount-scores.csv", "match.propense", "daily/history.csv":
        shutil.copy(FIXTURES / name, folder)
    shutil.copy(FIXTURES / "match.propense", folder / "model.zip")
    shutil.copytree(FIXTURES / "daily", folder / "daily")
    save("log/report.html", "<html>")
    propense.snapshots(LOG, features="core").write_parquet(folder / "features.parquet")
    save("log/out/part-00000.parquet", written(LOG.with_columns(probability=0.5, reason_1=pl.lit("x")).write_parquet))
    for source in folder, folder / "**" / "*.csv", sorted(folder.glob("*.csv")):
        assert cells(source).equals(LOG)
    assert len(skipped(folder)) == 10
    assert cells(folder / "candidates.csv").columns == ["user_id", "item_id", "rank", "score"]
    assert cells(folder / "out").height == LOG.height
    assert len(open_table(folder / "daily" / "scores").parts) == 3


@pytest.mark.parametrize("separator", "\t,")
@pytest.mark.parametrize("closing", ['tv 65"', '"blue" hat'])
@pytest.mark.parametrize("distance", [1, 400])
def test_a_stray_quote_never_swallows_rows(save, separator, closing, distance):
    queries = {10: '"red shoes', 10 + distance: closing}
    rows = [("user", "query", "date"), *((f"u{n}", queries.get(n, "socks"), "2026-08-01") for n in range(500))]
    with pytest.raises(InputError, match=rf"line 12: .*red shoes.* until line {12 + distance}"):
        cells(save("a.txt", "".join(separator.join(row) + "\n" for row in rows)))


def test_a_true_cell_of_several_lines_is_kept(save):
    table = LOG.select("user_id", address=pl.lit("1 High Street\nLeeds, West Yorkshire\nEngland, UK"))
    assert cells(save("a.csv", csv_bytes(table))).equals(table)


@pytest.mark.parametrize("separator", [",", "\t", " ", "::", "\x01"])
@pytest.mark.parametrize(
    "rows",
    [
        [("1001", "5614", "cart", "1762249427"), ("1029", "5693", "pv", "1762250938")],
        [("1001", "2026-08-01"), ("1002", "2026-08-02"), ("1003", "NA")],
        [("guest", "2026-08-01T10:00"), ("1002", "2026-08-02T11:00"), ("1003", "2026-08-02T11:00")],
        [("1", "1", "2"), ("155", "611", "3"), ("22", "546", "1")],
        [("0", "1"), ("0", "2"), ("1", "2")],
        [("u1", "i5"), ("u2", "i77")],
        [("7", "NA", "3"), ("8", "2", "3")],
        [("1", str(item), "5") for item in range(300)] + [("2", "7", "4")],
    ],
    ids=range(8),
)
def test_a_file_without_a_header_keeps_every_row(save, rows, separator):
    table = cells(save("a.dat", "".join(separator.join(row) + "\n" for row in rows)))
    assert table.rows() == rows
    assert table.columns == [str(n + 1) for n in range(table.width)]


@pytest.mark.parametrize(
    "content",
    [
        "user,2025,2026\nann,3,4\nbob,5,6",
        "0,1,2\n5,6,7\n8,9,10",
        "who,1,2\n7,3,4\n8,5,6",
        "C1,C2\na1,b2\na3,b4",
        "a,b\nc,d",
    ],
)
def test_names_that_look_like_values_are_still_a_header(save, content):
    assert open_table(save("a.csv", content)).columns == content.split("\n")[0].split(",")


def test_columns_are_chosen_by_position(save):
    path = save("a.csv", LOG.write_csv(include_header=False))
    assert propense.snapshots(path, user="1", time="2")["1"].n_unique() == LOG.height


def test_a_label_first_file_keeps_its_names(save):
    assert open_table(save("a.txt", "1,a,b\n0,c,d\n")).columns == ["label", "C1", "C2"]


def test_recbole_types_are_no_part_of_a_name(save):
    path = save("a.inter", "user_id:token\tdate:float\n" + LOG.write_csv(separator="\t", include_header=False))
    assert cells(path).equals(LOG)
    assert cells(path, ["user_id:token"]).to_series().to_list() == LOG["user_id"].to_list()


def test_a_json_array_is_read_across_blocks_with_all_its_digits(save, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 1 << 8)
    rows = [{"id": 2**63 + n, "in": {"text": 'a\\"],{' * (n % 5) + "\\"}} for n in range(200)]
    assert cells(save("a.json", json.dumps(rows))).rows() == [(str(row["id"]), row["in"]["text"]) for row in rows]


@pytest.mark.parametrize(("encoding", "expected"), [("utf-8-sig", []), ("gbk", ["gb18030"]), ("utf-16", ["utf-16"])])
def test_the_encoding_is_known_once_the_table_is_read(save, monkeypatch, tmp_path, encoding, expected):
    monkeypatch.setattr(text, "BLOCK_BYTES", 1 << 14)
    save("log/k=1/a.csv", ("user,action\n" + "ann,view\n" * 20_000 + "bob,购买商品，用户行为记录\n").encode(encoding))
    table = open_table(tmp_path / "log")
    list(table.batches(["action"]))
    assert table.encodings == expected


UUIDS = [uuid.UUID("0e3c5a8e-91f2-4c1b-9d55-7a10c2b4f6e9"), uuid.UUID(bytes=b"sixteen letters!"), None]


def test_uuids_are_their_usual_text(tmp_path):
    typed = pa.array([value and value.bytes for value in UUIDS], pa.uuid())
    pyarrow.parquet.write_table(pa.table({"id": typed}), tmp_path / "a.parquet")
    rows = [{"id": value} for value in UUIDS]
    for source in tmp_path / "a.parquet", pa.table({"id": typed}), pd.DataFrame(rows), rows:
        assert cells(source)["id"].to_list() == [str(UUIDS[0]), str(UUIDS[1]), None]
    assert next(open_table(pl.DataFrame(rows)).batches(["id"])).frame["id"][0] == str(UUIDS[0])


def test_bytes_are_the_text_that_they_hold(tmp_path):
    values = [b"u0", "用户".encode(), UUIDS[0].bytes, b"\xff\x00", b"\xed\xa0\x80", None]
    expected = ["u0", "用户", str(UUIDS[0]), "ff00", "eda080", None]
    frame = pl.DataFrame({"id": values, "ids": [[value] for value in values]})
    frame.write_parquet(tmp_path / "a.parquet")
    for source in tmp_path / "a.parquet", frame.to_pandas(), frame.to_dicts():
        assert cells(source, ["id"])["id"].to_list() == expected
    assert cells(frame)["ids"].to_list() == [[value] for value in expected]
    assert id_text(frame["id"]).to_list() == expected


def test_a_decimal_id_has_no_fraction():
    rows = [{"id": Decimal("1000.000000000")}, {"id": Decimal("1E+30")}, {"id": Decimal("0E-9")}]
    assert id_text(cells(rows)["id"]).to_list() == ["1000", str(10**30), "0"]


@pytest.mark.parametrize(
    ("ids", "is_rounded"),
    [
        ([1234567890123450000, 1234567890123460000], True),
        ([1234567890123450, 17], True),
        (["guest", 1234567890123450000], True),
        (["1234567890123450000", str(2**60)], False),
        ([123456789012345, 17], False),
    ],
)
def test_ids_that_a_spreadsheet_rounded_are_refused(tmp_path, ids, is_rounded):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["user", *ids])
        sheet.write_column(0, 1, ["time", 1785542400000000, 1785628800000000])
    if is_rounded:
        with pytest.raises(InputError, match="rounded"):
            check_ids(next(open_table(tmp_path / "a.xlsx").batches(["user"])), "user")
    else:
        assert set(propense.snapshots(tmp_path / "a.xlsx", as_of="2026-08-02")["user"]) == set(map(str, ids))


def test_sparks_times_are_in_utc(tmp_path):
    times = pa.array([datetime(2026, 8, 1, 23, 30)])
    table = pa.table({"time": times, "in": pa.StructArray.from_arrays([times], ["time"])})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet", flavor="spark", store_schema=False)
    assert cells(tmp_path / "a.parquet").row(0) == (datetime(2026, 8, 1, 23, 30, tzinfo=UTC),) * 2


@pytest.mark.parametrize("frequency", ["Y", "Y-MAR", "Q", "Q-JAN", "M", "W", "W-WED", "D", "2D", "h", "min", "s"])
def test_periods_are_their_start_times(tmp_path, frequency):
    periods = pd.Series(pd.PeriodIndex(["1969-02-03 04:05:06", "2026-08-19 10:20:30", None], freq=frequency))
    frame = periods.to_frame("time")
    frame.to_parquet(tmp_path / "a.parquet")
    for source in frame, frame.set_index("time"), tmp_path / "a.parquet":
        starts = cells(source)["time"].cast(pl.Datetime("us"))
        assert starts.to_list() == [*periods.dt.start_time[:2], None]
