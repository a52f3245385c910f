"""Exports the table of snapshots, for people who want to fit another model to it."""

import numpy as np
import polars as pl

from propense.activity.events.history import EventLog, Histories
from propense.activity.features.snapshots import Snapshots
from propense.activity.scoring.guards import check_for_labels
from propense.core.arrays import Ints
from propense.core.executor import Executor
from propense.core.progress import note, step
from propense.io.shards import ShardedFrame
from propense.io.values.days import to_date


def default_days(log: EventLog, horizon: int) -> Ints:
    """Return the last complete day and every `horizon` days before it, so that no two labels overlap."""
    return np.arange(log.last_day, log.first_day - 1, -horizon)[::-1].copy()


def export_snapshots(snapshots: Snapshots, days: Ints, executor: Executor) -> ShardedFrame:
    """Return the user, ``as_of``, the features and ``label``, which is null where its window passes the log's end."""
    log = snapshots.log
    horizon = snapshots.target_spec.horizon
    check_for_labels(log, snapshots.target_spec, executor)
    if days[-1] > log.last_day:
        note(f"The log is complete only up to {to_date(log.last_day)}, so later snapshots may lack events.")
    if days[0] < log.first_day:
        note(f"The log starts on {to_date(log.first_day)}, so earlier days have few snapshots or none.")
    step("Taking snapshots")

    def of_partition(histories: Histories) -> pl.DataFrame:
        partition = snapshots.for_partition(histories)
        rows = partition.rows_on(days)
        features = {name: column.values for name, column in partition.features(rows).items()}
        label = pl.Series(partition.totals(rows) if snapshots.target_spec.is_numeric else partition.labels(rows))
        if days[-1] + horizon > log.last_day:
            label = label.set(pl.Series(rows.days + horizon > log.last_day), None)
        table = pl.DataFrame({"as_of": pl.Series(rows.days).cast(pl.Date), **features, "label": label})
        return log.with_users(histories.users[rows.users], table)

    return ShardedFrame(executor.persist(of_partition, log.partitions), executor)
