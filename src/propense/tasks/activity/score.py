"""Scoring: every user's chance of being back, as of one day."""

import numpy as np
import polars as pl

from propense.events.history import EventLog, Histories
from propense.features.labels import rows_on
from propense.features.scales import to_matrix
from propense.io.dates import to_date
from propense.io.sources import Source
from propense.metrics.measures import probabilities
from propense.partitions import Executor
from propense.progress import counted, inform, note, step
from propense.tasks.activity.fitted import Fitted
from propense.tasks.activity.inputs import check_history, with_model


def score(model: Fitted, log: EventLog, users: Source, executor: Executor) -> pl.DataFrame:
    """One row a user on the log's last complete day, the least likely to return first."""
    day = log.last_day
    check_history(log, model, day)
    if day - log.last_event_day > 2:
        note(
            f"The last event is on {to_date(log.last_event_day)}. Everyone counts as away from then to {to_date(day)}."
        )
    snapshots = with_model(log, model, users, executor)
    step("Scoring users")

    def of_partition(histories: Histories) -> tuple[pl.DataFrame, int]:
        partition = snapshots.of(histories)
        rows = partition.rows_on(np.array([day]))
        x = to_matrix(partition.features(rows))
        p = probabilities(model.log_odds(x, Executor(1)))
        seen = len(rows_on(partition.visits, np.array([day]), None).days)
        return pl.DataFrame({"user": histories.users.gather(rows.users), "p": p}), seen - len(p)

    tables, inactive = zip(*executor.map(of_partition, log.partitions), strict=True)
    if sum(inactive):
        within = counted(model.question.active_within or 0, "day")
        note(f"Left out {counted(sum(inactive), 'user')} with no visit in the last {within}, as in training.")
    if model.question.passive_actions and (others := log.n_users - sum(inactive) - sum(map(len, tables))):
        note(f"Left out {counted(others, 'user')} with no visit up to {to_date(day)}.")
    table = pl.concat(tables).sort("p", "user")
    inform(f"Scored {counted(table.height, 'user')} as of {to_date(day)}.")
    return log.with_users(
        table["user"],
        table.select(as_of=pl.lit(to_date(day)), probability="p", score=(100 * pl.col("p")).round().cast(pl.Int64)),
    )
