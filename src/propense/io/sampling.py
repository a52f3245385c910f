"""Rows from all over a table, for inspecting its columns without reading it whole."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from propense.io.readers.records import to_series
from propense.io.table import SampledPart, Table, TablePart, find_column

_WHOLE_ROWS = 100_000
"""A table of up to so many rows is read whole, so that its sample does not depend on its format."""
_ESTIMATE_MARGIN = 2
"""The rows of a text file are estimated from its first lines, which may be shorter than the rest."""
_N_RUNS = 24
"""Each run has a fixed cost, such as decoding a Parquet dictionary, so there are few."""
_OVERREAD_FACTOR = 5
"""A part that cannot seek is read from its start, for this many times the rows that it adds to the sample."""


def sample_rows(table: Table, columns: Sequence[str], n_rows: int) -> pl.DataFrame:
    """Return up to `n_rows` rows that are spread over the whole table, in the table's order.

    A small table gives evenly spaced rows. A large one gives runs of consecutive rows, at evenly spaced places.
    """
    sizes = [part.estimate_rows() if isinstance(part, SampledPart) else 0 for part in table.parts]
    max_rows = max(_WHOLE_ROWS, n_rows)
    if sum(sizes) <= _ESTIMATE_MARGIN * max_rows:
        head = _take((batch.frame for batch in table.batches(columns, min_rows=1)), max_rows + 1)
        is_whole = sum(frame.height for frame in head) <= max_rows
        if is_whole or sizes == [0]:
            return _thin(_concat(head, columns), n_rows)
    run_rows = math.ceil(n_rows / _N_RUNS)
    samples = [
        _sample_part(part, columns, places, run_rows)
        for part, places in zip(table.parts, _places(sizes), strict=True)
        if places
    ]
    return _thin(_concat(samples, columns), n_rows)


def _places(sizes: Sequence[int]) -> list[list[float]]:
    """Return the places of each part's runs, from 0 at its start to 1 at its end. Larger parts get more runs."""
    usual_size = np.mean([size for size in sizes if size] or [1])
    weights = np.array([size or usual_size for size in sizes])
    ends = np.cumsum(weights)
    places: list[list[float]] = [[] for _ in sizes]
    for row in np.linspace(0, ends[-1], _N_RUNS):
        index = int(np.searchsorted(ends, row))
        places[index].append(float(np.clip(1 - (ends[index] - row) / weights[index], 0, 1)))
    return places


def _sample_part(part: TablePart, columns: Sequence[str], places: Sequence[float], run_rows: int) -> pl.DataFrame:
    spellings = {name: find_column(name, part.columns, part.name) for name in columns}
    file_columns = list(dict.fromkeys(spellings.values()))
    n_rows = run_rows * len(places)
    frames: list[pl.DataFrame] = []
    if isinstance(part, SampledPart):
        frames = _take(part.runs(file_columns, places, run_rows), _OVERREAD_FACTOR * n_rows)
    if not frames:
        frames = _take((batch.frame for batch in part.batches(file_columns)), _OVERREAD_FACTOR * n_rows)
    sample = _thin(_concat(frames, file_columns), n_rows)
    return pl.DataFrame([sample[spelling].alias(name) for name, spelling in spellings.items()])


def _take(frames: Iterator[pl.DataFrame], n_rows: int) -> list[pl.DataFrame]:
    """Return the first frames that hold `n_rows` rows between them."""
    taken = []
    for frame in frames:
        taken.append(frame)
        n_rows -= frame.height
        if n_rows <= 0:
            break
    return taken


def _concat(frames: Iterable[pl.DataFrame], columns: Sequence[str]) -> pl.DataFrame:
    filled = [frame for frame in frames if frame.height]
    if not filled:
        return pl.DataFrame(schema=dict.fromkeys(columns, pl.String))
    # One file may hold lists where another holds them as text.
    mixed = [name for name in filled[0].columns if len({frame[name].dtype.is_nested() for frame in filled}) > 1]
    filled = [frame.with_columns(_as_text(frame[name]) for name in mixed) for frame in filled]
    return pl.concat(filled, how="vertical_relaxed")


def _as_text(values: pl.Series) -> pl.Series:
    return to_series(values.to_list()).cast(pl.String).alias(values.name)


def _thin(frame: pl.DataFrame, n_rows: int) -> pl.DataFrame:
    """Return at most `n_rows` evenly spaced rows."""
    if frame.height <= n_rows:
        return frame
    return frame[np.arange(n_rows) * frame.height // n_rows]
