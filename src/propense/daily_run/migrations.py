"""Brings the files of an older daily folder up to the current format, as they are loaded.

No other module knows of an older format. The functions here work on stored names, never on the code's.
"""

import datetime as dt
import os
from typing import Any

import polars as pl

FORMAT_VERSION = 2

Json = dict[str, Any]


def _journal_from_1_to_2(journal: Json) -> None:
    """Add the fields of format 2, with the values that let the folder go on as it was started."""
    journal.setdefault("fortnights", [])
    journal["before_force"] = None
    journal["out_owner"] = None
    if journal["options"].get("out"):
        # Format 1 did not record whose --out it was. No folder can be at this place, so the user is asked once.
        journal["out_owner"] = {"path": os.devnull, "file_id": ""}
    if journal["task"] == "activity":
        # Its models and metrics count every row as a visit.
        journal["options"]["all_visits"] = True


_JOURNAL_STEPS = {1: _journal_from_1_to_2}


def migrate_journal(journal: Json) -> None:
    """Change a parsed ``daily.json`` in place, so that it has the fields of the current format."""
    for version in range(journal["format_version"], FORMAT_VERSION):
        _JOURNAL_STEPS[version](journal)


def migrated_table(name: str, table: pl.DataFrame) -> pl.DataFrame:
    """Return a table of ``.kept/`` as the current format has it.

    These tables are never rewritten, so they may be older than their journal. Their columns tell their format.
    """
    if name.startswith("scores-") and "status" in table and "last_seen" not in table:
        return _ledger_from_1_to_2(table)
    return table


def _ledger_from_1_to_2(ledger: pl.DataFrame) -> pl.DataFrame:
    """Add ``last_seen``, with dates that make every later log need the new and active users, and no others.

    The statuses followed another rule, so they are dropped, and the day is scored again to compare with it.
    """
    was_seen_lately = pl.col("status").is_in(["new", "active"])
    last_seen = pl.when(was_seen_lately).then(dt.date.max).otherwise(dt.date.min)
    return ledger.with_columns(last_seen=last_seen, status=pl.lit(None, pl.String))
