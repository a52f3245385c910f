"""The stored form of a daily folder, in this and older formats."""

import datetime as dt
import json
from pathlib import Path

import polars as pl

from propense.daily_run.folder import Folder
from propense.daily_run.journal_format import to_json

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_a_journal_is_written_under_the_names_that_it_was_read_by():
    folder = FIXTURES / "format-2" / "daily"
    written = json.dumps(to_json(Folder(folder).read_journal()))
    assert written == json.dumps(json.loads((folder / "daily.json").read_text()))


def test_a_journal_of_format_1_goes_on_counting_every_row_as_a_visit():
    journal = Folder(FIXTURES / "format-1" / "daily").read_journal()
    assert journal.options == {"horizon": 2, "model": "lr", "all_visits": True}
    assert journal.out_owner is None


def test_a_ledger_of_format_1_requires_its_new_and_active_users():
    ledger = Folder(FIXTURES / "format-1" / "daily").kept("scores-2026-09-01", ["last_seen"])
    required = ledger.filter(pl.col("last_seen") > dt.date(2026, 7, 1))
    assert 0 < required.height < ledger.height
    stored = pl.read_parquet(FIXTURES / "format-1" / "daily" / ".kept" / "scores-2026-09-01.parquet")
    assert required["user"].equals(stored.filter(pl.col("status").is_in(["new", "active"]))["user"])
