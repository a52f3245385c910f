"""Reads what a destination already holds, since a result may replace only an earlier result."""

import glob
from pathlib import Path

import polars as pl


def read_back(path: Path, extension: str, n_rows: int | None) -> pl.LazyFrame:
    """Return the first `n_rows` rows of a file, or all of them, read as this package writes that extension.

    It guesses no separator or encoding: a file that needs a guess is somebody else's, and may raise any error here.
    """
    if extension == ".parquet":
        return pl.scan_parquet(path, glob=False, n_rows=n_rows)
    if extension == ".jsonl":
        return pl.scan_ndjson(glob.escape(str(path)), n_rows=n_rows, infer_schema_length=n_rows)
    if extension == ".xlsx":
        import fastexcel

        book = fastexcel.read_excel(path)
        if len(book.sheet_names) > 1:
            raise ValueError("A workbook of several sheets is not a result.")
        return book.load_sheet(0, n_rows=n_rows, schema_sample_rows=None).to_polars().lazy()
    separator = "\t" if extension.startswith(".tsv") else ","
    return pl.scan_csv(path, separator=separator, infer_schema=False, glob=False, n_rows=n_rows)
