"""Where the work runs, and writing what it gives."""

import os
from collections.abc import Iterable
from typing import Any

import polars as pl

from propense.errors import needing_extra
from propense.io.output import Destination
from propense.partitions import Executor


def to_executor(threads: int | None, cluster: Any) -> Executor:
    """This machine's, or that of a Dask scheduler's address or client."""
    local = Executor.local(threads)
    if cluster is None:
        return local
    with needing_extra("cluster"):
        from propense.cluster.executor import connect
    return connect(cluster, local.threads)


def write(batches: Iterable[pl.DataFrame], out: str | os.PathLike[str]) -> int:
    """Write what ``score_in_batches`` or ``snapshots_in_batches`` gives, as ``--out`` does. It gives the rows."""
    return Destination(out).write(batches)
