import errno
import os
import subprocess
import sys
import zipfile

import polars as pl
import pytest

from propense.io.sources import open_table
from propense.io.writers.output import write_table

TABLE = pl.DataFrame({"user": ["007", "=1+1", "{=1+1}", "-5", "+cmd|x", "@a", "用户"], "id": 9007199254740993})


def read_back(path):
    table = open_table(path)
    return next(table.batches(table.columns)).frame.cast(pl.String)


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", "t.jsonl"])
def test_typed_formats_keep_every_value(tmp_path, name):
    write_table([TABLE[:3], TABLE[3:]], tmp_path / name)
    assert read_back(tmp_path / name).equals(TABLE.cast(pl.String))


def test_a_workbook_has_no_formula(tmp_path):
    write_table([TABLE[:3], TABLE[3:]], tmp_path / "t.xlsx")
    assert b"<f" not in zipfile.ZipFile(tmp_path / "t.xlsx").read("xl/worksheets/sheet1.xml")


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.csv.gz"])
def test_text_formats_disarm_formulas(tmp_path, name):
    write_table([TABLE.rename({"id": "=id"})], tmp_path / name)
    table = read_back(tmp_path / name)
    assert table.columns == ["user", "'=id"]
    assert table["user"].to_list() == ["007", "'=1+1", "{=1+1}", "-5", "'+cmd|x", "'@a", "用户"]


def test_a_full_disk_leaves_the_earlier_output(run, log, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    log.write_parquet("events.parquet")
    (tmp_path / "out.csv").write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    result = run("snapshots", "events.parquet", "--out", "out.csv")
    assert result.code == 1
    assert "out.csv: No space left" in result.err
    assert (tmp_path / "out.csv").read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["events.parquet", "out.csv"]


def test_a_killed_writer_leaves_the_earlier_output(tmp_path):
    (tmp_path / "out.csv").write_text("earlier")
    script = (
        "import os, pathlib; from propense.io.writers.atomic import replacing\n"
        "with replacing(pathlib.Path('out.csv')) as file: file.write(b'half'); file.flush(); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=False).returncode == 9
    assert (tmp_path / "out.csv").read_text() == "earlier"
