"""Exports that cover the same time twice, such as a monthly file beside a weekly one, read as one copy."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from propense.arrays import Ints
from propense.io.table import Batch, Part, Table

REPEATED = "that another file has too"
"""The reason for leaving out such rows, in the account of the input."""

_LEAST_SHARED = 0.95
"""Of the rows in a stretch of time. The rest may have arrived late, between the two exports."""
_FEWEST_SHARED = 3
_FALSE_ALARMS = 0.01


def has_doubled_stretch(times: Ints, fingerprints: Ints) -> bool:
    """Return whether, for some stretch of time, every row stands more than once. Overlapping files look like that.

    It is a cheap first test, on rows that are in memory anyway. Equal rows also occur by chance, as when a user comes
    twice in one minute, so the stretch has to be longer than chance would make it.
    """
    rows = pl.DataFrame({"time": times, "row": fingerprints}).group_by("time", "row").len().sort("time", "row")
    is_doubled = (rows["len"] > 1).to_numpy()
    if np.count_nonzero(is_doubled) < _FEWEST_SHARED:
        return False
    share = float(is_doubled.mean())
    if share > _LEAST_SHARED:
        return True
    longest = np.diff(np.flatnonzero(np.r_[True, ~is_doubled, True])).max() - 1
    return bool(longest >= _FEWEST_SHARED and len(is_doubled) * (1 - share) * share**longest < _FALSE_ALARMS)


def without_overlaps(
    table: Table, columns: Sequence[str], identify: Callable[[Batch], tuple[pl.Series, pl.Series]]
) -> tuple[Table, int]:
    """Drop the rows that an earlier file has too, wherever two files cover the same time. This reads every row.

    Files that were cut from one export in some other way share few rows, and keep them all.

    Args:
        table: A table of several files.
        columns: The columns that `identify` needs.
        identify: Gives the time and a fingerprint of each row of a batch. Rows without a time are kept.

    Returns:
        The table without those rows, and their number.
    """
    frames = [
        pl.DataFrame(dict(zip(("time", "row"), identify(batch), strict=True))).with_columns(part=number)
        for number, part in enumerate(table.parts)
        for batch in Table(table.name, [part]).batches(columns)
    ]
    # The second of two equal rows in one file is repeated only by the second in another.
    rows = pl.concat(frames).with_columns(
        position=pl.int_range(pl.len()).over("part"), occurrence=pl.int_range(pl.len()).over("part", "time", "row")
    )
    rows = rows.drop_nulls("time").with_columns(is_repeat=~pl.struct("time", "row", "occurrence").is_first_distinct())
    parts, n_dropped = list(table.parts), 0
    for (number,), repeats in rows.filter("is_repeat").partition_by("part", as_dict=True).items():
        span = rows.filter(pl.col("time").is_between(repeats["time"].min(), repeats["time"].max()))
        in_part = (span["part"] == number).sum()
        in_earlier = ((span["part"] < number) & ~span["is_repeat"]).sum()
        # Of one day that is cut in two, the smaller half may well have only users that the larger has too.
        compared = min(in_part, in_earlier) if repeats["time"].n_unique() > 1 else max(in_part, in_earlier)
        if repeats.height >= max(_LEAST_SHARED * compared, _FEWEST_SHARED):
            parts[number] = _WithoutRows(parts[number], repeats["position"].to_numpy())
            n_dropped += repeats.height
    return replace(table, parts=parts), n_dropped


@dataclass
class _WithoutRows:
    """A file without some of its rows, which are given by their positions from 0."""

    part: Part
    dropped: Ints

    def __post_init__(self) -> None:
        self.name, self.columns = self.part.name, self.part.columns
        self.encoding = getattr(self.part, "encoding", None)

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        first = 0
        for batch in self.part.batches(columns):
            positions = np.arange(first, first := first + batch.frame.height)
            yield batch.filter(pl.Series(np.isin(positions, self.dropped, invert=True)))
