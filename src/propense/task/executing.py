"""Where the work runs, and writing what it gives."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import polars as pl

from propense.core.errors import InputError, needing_extra
from propense.core.executor import Executor
from propense.core.forking import check_fork
from propense.io.results import is_result
from propense.io.shards import ShardedFrame
from propense.io.writers.output import Destination


def to_executor(threads: int | None, cluster: Any = None) -> Executor:
    """Return this machine's executor, or that of a Dask scheduler's address or client. It also checks for a fork."""
    check_fork()
    local = Executor.local(threads)
    if cluster is None:
        return local
    with needing_extra("cluster"):
        from propense.cluster.executor import connect
    return connect(cluster, local.threads)


def write(batches: pl.DataFrame | Iterable[pl.DataFrame], out: str | os.PathLike[str]) -> int:
    """Write a table as ``--out`` does, and return its number of rows.

    Args:
        batches: A Polars DataFrame, or several with the same columns, as ``score_in_batches`` gives them.
        out: A file, a ``FOLDER/`` or a database's table. Scores, lists and snapshots replace only earlier results.

    Example:
        >>> import propense
        >>> propense.write(propense.simulate_clicks(100), "ads.parquet")
        100
    """
    check_fork()
    if not isinstance(out, str | os.PathLike):
        raise InputError(f"write takes the table first, and then a path or an address; not {_type_name(out)}.")
    if isinstance(batches, ShardedFrame):
        return Destination(out).write(batches)
    frames = _checked_frames(batches)
    first = next(frames, None)
    if first is None:
        raise InputError("write was given no batches. Those of score_in_batches can be read only once.")
    return Destination(out, is_for_result=is_result(first.columns)).write(chain([first], frames))


def _checked_frames(batches: Any) -> Iterator[pl.DataFrame]:
    """Yield the frames of `batches`, refusing anything else and any whose columns differ from the first one's."""
    is_single = hasattr(type(batches), "columns") or isinstance(batches, str) or not isinstance(batches, Iterable)
    columns = None
    for frame in [batches] if is_single else batches:
        if not isinstance(frame, pl.DataFrame):
            raise InputError(
                f"write takes a Polars DataFrame or several, not {_type_name(frame)}. "
                "polars.DataFrame(table) converts most tables, and collect() a lazy one."
            )
        columns = columns or frame.columns
        if frame.columns != columns:
            raise InputError(f"write needs batches with the same columns, and got {columns} and then {frame.columns}.")
        yield frame


def _type_name(value: Any) -> str:
    return f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}".removeprefix("builtins.")
