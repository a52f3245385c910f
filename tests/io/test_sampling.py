"""A sample comes from all over a table, holds only true rows, and does not need the whole table to be read."""

import gzip

import polars as pl
import pytest

from propense.io import sampling
from propense.io.readers import text
from propense.io.sampling import sample_rows
from propense.io.sources import open_table

N_ROWS = 30_000
TABLE = pl.DataFrame({"row": range(N_ROWS)}).select(
    note=pl.format('first, "line"\nsecond\n{}', "row"), row=pl.col("row").cast(pl.String)
)


def saved(form, folder, table=TABLE):
    if form == "polars":
        return table
    if form == "pandas":
        return table.to_pandas()
    path = folder / f"table.{form}"
    if form == "folder":
        path.mkdir()
        for number, part in enumerate(table.iter_slices(1000)):
            (path / f"{number:02}.csv.gz").write_bytes(gzip.compress(part.write_csv().encode(), 0))
    elif form == "csv.gz":
        path.write_bytes(gzip.compress(table.write_csv().encode(), 1))
    else:
        {"csv": table.write_csv, "jsonl": table.write_ndjson, "parquet": table.write_parquet}[form](path)
    return path


@pytest.mark.parametrize("form", ["polars", "pandas", "csv", "csv.gz", "jsonl", "parquet", "folder"])
def test_a_small_table_gives_the_same_rows_in_any_format(form, tmp_path):
    assert sample_rows(open_table(saved(form, tmp_path)), TABLE.columns, 1000).equals(TABLE.gather_every(30))


@pytest.fixture
def _large(monkeypatch):
    monkeypatch.setattr(sampling, "_WHOLE_ROWS", 2000)
    monkeypatch.setattr(text, "BLOCK_BYTES", 1 << 17)


@pytest.mark.usefixtures("_large")
@pytest.mark.parametrize("columns", [["note", "row"], ["row", "note"]], ids=str)
@pytest.mark.parametrize("form", ["polars", "pandas", "csv", "jsonl", "parquet", "folder"])
def test_a_large_table_gives_true_rows_from_all_over(form, columns, tmp_path):
    table = open_table(saved(form, tmp_path, TABLE.select(columns)))
    sample = sample_rows(table, TABLE.columns, 1200)
    rows = sample["row"].cast(pl.Int64)
    assert 900 < sample.height <= 1200
    assert sample.equals(TABLE[rows.unique().sort()])
    assert set(rows * 8 // N_ROWS) == set(range(8))
    assert sample.equals(sample_rows(table, TABLE.columns, 1200))


@pytest.mark.usefixtures("_large")
def test_compressed_text_is_read_only_in_part(tmp_path):
    path = saved("csv.gz", tmp_path)
    path.write_bytes(path.read_bytes()[:-100])
    sample = sample_rows(open_table(path), ["ROW"], 500)
    assert sample["ROW"].n_unique() == 500


def test_a_table_without_rows_gives_none(tmp_path):
    assert sample_rows(open_table(saved("csv", tmp_path, TABLE.clear())), ["row"], 10).shape == (0, 1)
