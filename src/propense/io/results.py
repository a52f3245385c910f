"""How to know Propense's own results, which are never taken as data when they lie beside it."""

import re
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

_REASON = re.compile(r"reason_\d+")
_ABOUT_THE_FUTURE = re.compile(r"lapse_probability|next_visit|expected_(value|low|high)|probability(_\d+)?")


def kind_of_result(columns: Sequence[str]) -> str | None:
    """Name the result that has these columns, or return None if they are no result's."""
    names = [name for name in columns if not _REASON.fullmatch(name)]
    if names[2:] == ["rank", "score"]:
        return "candidates"
    if names[1:2] == ["as_of"] and {"last_seen", "at_risk"} <= set(names):
        return "activity scores"
    if names[1:2] == ["as_of"] and {"total_events", "recency"} <= set(names):
        return "snapshots"
    if names[:4] == ["day", "model", "rows", "predicted"]:
        return "daily history"
    # The scores of impressions follow the input's own columns, and a daily run adds the day to them.
    return "click scores" if names[-1:] == ["probability"] or names[-2:] == ["probability", "as_of"] else None


def can_be_added(present: Sequence[str], column: str) -> bool:
    """Return whether a table with the `present` columns holds activity scores that only lack this forecast."""
    return kind_of_result(present) == "activity scores" and bool(_ABOUT_THE_FUTURE.fullmatch(column))


def is_result(columns: Sequence[str]) -> bool:
    """Return whether these are the columns of a result."""
    return kind_of_result(columns) is not None


def is_daily_folder(folder: Path) -> bool:
    """Return whether `propense daily` keeps its state and results there."""
    with suppress(OSError), (folder / "daily.json").open("rb") as state:
        return b'"propense daily"' in state.read(1 << 10)
    return False


def is_model_file(archive: zipfile.ZipFile) -> bool:
    """Return whether a zip archive is a saved model, whatever it is called."""
    if "manifest.json" not in archive.namelist():
        return False
    with archive.open("manifest.json") as manifest:
        return b'"format": "propense"' in manifest.read(1 << 10)
