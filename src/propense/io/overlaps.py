"""Exports that cover the same time twice, such as a monthly file beside a weekly one, read as one copy."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from propense.core.arrays import Ints
from propense.io.table import Batch, Table, TablePart

OVERLAP_REASON = "that another file has too"
"""The reason for leaving out such rows, in the account of the input."""

_MIN_SHARED_FRACTION = 0.95
"""Two exports share this much of the rows in a stretch of time. The rest may have arrived late, between the two."""
_MIN_SHARED_ROWS = 3
_MAX_FALSE_ALARMS = 0.01
"""A run of doubled rows is suspect if the expected number of runs as long, by chance alone, is below this."""
_MAX_COLLISION_RATE = 0.8
"""Where a new row is likelier than this to equal an earlier one anyway, sharing 95% of the rows proves nothing."""
_SKETCHED_ROWS = 50_000


def has_doubled_stretch(times: Ints, fingerprints: Ints) -> bool:
    """Return whether, for some stretch of time, every row stands more than once. Overlapping files look like that.

    It is a cheap first test, on rows that are in memory anyway. Equal rows also occur by chance, as when a user comes
    twice in one minute, so the stretch has to be longer than chance would make it.
    """
    rows = pl.DataFrame({"time": times, "row": fingerprints}).group_by("time", "row").len().sort("time", "row")
    is_doubled = (rows["len"] > 1).to_numpy()
    if np.count_nonzero(is_doubled) < _MIN_SHARED_ROWS:
        return False
    share = float(is_doubled.mean())
    if share > _MIN_SHARED_FRACTION:
        return True
    longest = np.diff(np.flatnonzero(np.r_[True, ~is_doubled, True])).max() - 1
    expected_by_chance = len(is_doubled) * (1 - share) * share**longest
    return bool(longest >= _MIN_SHARED_ROWS and expected_by_chance < _MAX_FALSE_ALARMS)


def without_overlaps(
    table: Table, columns: Sequence[str], identify: Callable[[Batch], tuple[pl.Series, pl.Series]]
) -> tuple[Table, int]:
    """Drop the rows that an earlier file has too, wherever two files cover the same time. This reads every row.

    Files that were cut from one export in some other way share few rows, and keep them all.

    Args:
        table: A table of several files.
        columns: The columns that `identify` needs.
        identify: Gives the time and a fingerprint of each row of a batch. Rows without a time are kept, unless
            their whole file is a copy.

    Returns:
        The table without those rows, and their number.
    """
    frames = [
        pl.DataFrame(dict(zip(("time", "row"), identify(batch), strict=True))).with_columns(part=number)
        for number, part in enumerate(table.parts)
        for batch in Table(table.name, [part]).batches(columns)
    ]
    rows = pl.concat(frames)
    repeats = _repeats_by_part(rows)
    parts = list(table.parts)
    for number, positions in repeats.items():
        parts[number] = _WithoutRows(parts[number], positions, is_copy=len(positions) == (rows["part"] == number).sum())
    return replace(table, parts=parts), sum(map(len, repeats.values()))


def without_copies(table: Table) -> Table:
    """Leave out the files of which `without_overlaps` has kept no row."""
    return replace(table, parts=[part for part in table.parts if not (isinstance(part, _WithoutRows) and part.is_copy)])


def _repeats_by_part(rows: pl.DataFrame) -> dict[int, Ints]:
    """Return the positions of the rows to drop from each file, given every row's ``part``, ``time`` and ``row``."""
    rows = rows.with_columns(position=pl.int_range(pl.len()).over("part"))
    # A copy of a whole file has the same rows in the same order, and is known even without times.
    digest = (pl.struct("time", "row", "position").hash() // 2**32).sum()
    files = rows.group_by("part").agg(pl.len(), digest=digest).sort("part")
    copies = files.filter(~pl.struct("len", "digest").is_first_distinct(), pl.col("len") >= _MIN_SHARED_ROWS)
    dropped = {number: np.arange(n_rows) for number, n_rows, _ in copies.rows()}

    rows = rows.filter(~pl.col("part").is_in(list(dropped))).drop_nulls("time")
    if not rows.select(pl.struct("time", "row").is_duplicated().any()).item():
        return dropped
    # The second of two equal rows in one file is repeated only by the second in another.
    rows = rows.with_columns(occurrence=pl.int_range(pl.len()).over("part", "time", "row"))
    rows = rows.with_columns(is_repeat=~pl.struct("time", "row", "occurrence").is_first_distinct())
    for (number,), repeats in rows.filter("is_repeat").partition_by("part", as_dict=True).items():
        if repeats.height < _MIN_SHARED_ROWS:
            continue
        span = rows.filter(pl.col("time").is_between(repeats["time"].min(), repeats["time"].max()))
        earlier = span.filter(pl.col("part") < number, ~pl.col("is_repeat"))
        if _is_same_stretch(span.filter(pl.col("part") == number), earlier, repeats):
            dropped[number] = repeats["position"].to_numpy()
    return dropped


def _is_same_stretch(later: pl.DataFrame, earlier: pl.DataFrame, repeats: pl.DataFrame) -> bool:
    """Return whether the rows that a file and the earlier ones have for a stretch of time are one export twice."""
    n_times = repeats["time"].n_unique()
    # Of one day that is cut in two, the smaller half may well have only users that the larger has too.
    compared = min(later.height, earlier.height) if n_times > 1 else max(later.height, earlier.height)
    if repeats.height < _MIN_SHARED_FRACTION * compared:
        return False
    # The Good-Turing estimate of the chance that a new row equals an earlier one.
    chance = earlier.select(pl.struct("time", "row").is_duplicated().mean()).item()
    if chance < _MAX_COLLISION_RATE:
        return True
    # Only equal counts of every row tell then. An export may start or end within its first or last unit of time.
    is_compared = pl.col("time").is_between(
        repeats["time"].min(), repeats["time"].max(), closed="none" if n_times > 2 else "both"
    )
    return len({frame.filter(is_compared).height for frame in (later, earlier, repeats)}) == 1


class OverlapSketch:
    """A sample of bounded size, taken while a table is read, that tells whether `without_overlaps` is worth a pass.

    Rows are sampled by their hashes, so that a row's copies are sampled with it.
    """

    def __init__(self) -> None:
        self._frames: list[pl.DataFrame] = []
        self._largest_hash = 2**64 - 1
        self._n_rows = 0
        self._part = 0

    def add(self, times: pl.Series, fingerprints: pl.Series, file_starts: Sequence[int]) -> None:
        """Add the next rows of the table, given the indices of those at which a file starts."""
        hashes = pl.DataFrame({"time": times, "row": fingerprints}).hash_rows()
        sampled = (hashes <= self._largest_hash).arg_true()
        parts = self._part + np.searchsorted(file_starts, sampled.to_numpy(), side="right")
        self._part += len(file_starts)
        self._keep(pl.DataFrame({"time": times.gather(sampled), "row": hashes.gather(sampled), "part": parts}))

    def extend(self, other: "OverlapSketch", part: int) -> None:
        """Merge in the sketch of the table's next split, which lies in the file with the number `part`."""
        self._largest_hash = min(self._largest_hash, other._largest_hash)
        for frame in other._frames:
            self._keep(frame.with_columns(part=pl.lit(part, pl.Int64)))

    def shows_overlap(self) -> bool:
        """Return whether some file seems to repeat rows of another."""
        return bool(self._frames and _repeats_by_part(self._sample()))

    def _keep(self, frame: pl.DataFrame) -> None:
        self._frames.append(frame)
        self._n_rows += frame.height
        while self._n_rows > _SKETCHED_ROWS and self._largest_hash:
            self._largest_hash //= 2
            self._frames = [self._sample()]
            self._n_rows = self._frames[0].height

    def _sample(self) -> pl.DataFrame:
        return pl.concat(self._frames).filter(pl.col("row") <= pl.lit(self._largest_hash, pl.UInt64))


@dataclass
class _WithoutRows:
    """A file without some of its rows, which are given by their positions from 0."""

    part: TablePart
    dropped: Ints
    is_copy: bool
    """Whether those are all its rows."""

    def __post_init__(self) -> None:
        self.name = self.part.name
        self.columns = self.part.columns

    @property
    def encoding(self) -> str | None:
        return self.part.encoding

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        first = 0
        for batch in self.part.batches(columns):
            positions = np.arange(first, first + batch.frame.height)
            first += batch.frame.height
            nearest = self.dropped.take(np.searchsorted(self.dropped, positions), mode="clip")
            yield batch.filter(pl.Series(nearest != positions))
