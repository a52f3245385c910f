"""What the daily run needs to know of a log's users, beside their scores."""

import numpy as np
import polars as pl

from propense.activity.events.history import EventLog, Histories
from propense.activity.features.snapshots import Snapshots
from propense.activity.features.target import TargetSpec
from propense.activity.features.visits import SnapshotRows
from propense.activity.health import steady_features
from propense.activity.sampling import count_labels, draw
from propense.activity.splits import SplitPart
from propense.core.executor import Executor
from propense.daily_run.guards import is_loss
from propense.daily_run.monitoring import grades_of
from propense.io.values.days import to_date
from propense.io.values.ids import id_text

_DRIFT_ROWS = 5000
LEDGER_COLUMNS = "user", "status", "segment", "value"
"""Ledgers of format 2 also have ``last_seen``."""


def ledger_of(scores: pl.DataFrame) -> pl.DataFrame:
    """What later days need of a day's scores."""
    value = "expected" if "expected" in scores else "probability"
    return scores.select("status", "segment", "last_seen", user=id_text(scores.to_series()), value=value)


def expected_users(ledger: pl.DataFrame, log: EventLog) -> pl.Series:
    """Return the ledger's users whom the log must still have, though it may have rolled past the others' visits."""
    if "last_seen" in ledger:
        return ledger.filter(pl.col("last_seen") > to_date(log.first_day))["user"]
    return ledger.filter(pl.col("status").is_in(["new", "active"]))["user"]


def grade_ledger(
    ledger: pl.DataFrame, log: EventLog, question: TargetSpec, day: int, executor: Executor
) -> dict[str, float | None] | None:
    """Grade by what the log says of the horizon after `day`.

    A user whom the log lacks did not come back. If it has lost many, their outcomes are unknown, and there is no grade.
    """
    snapshots = Snapshots(log, question)

    def outcomes(histories: Histories) -> pl.DataFrame:
        partition = snapshots.of(histories)
        rows = SnapshotRows(np.arange(len(histories.users) + 1), np.full(len(histories.users), day, np.int32))
        found = partition.totals(rows) if question.is_numeric else partition.labels(rows)
        return pl.DataFrame({"user": histories.users, "outcome": found.astype(np.float64)})

    joined = ledger.join(pl.concat(executor.map(outcomes, log.partitions)), "user", "left", maintain_order="left")
    if is_loss(len(expected_users(joined.filter(pl.col("outcome").is_null()), log)), len(expected_users(joined, log))):
        return None
    y, value = joined["outcome"].fill_null(0).to_numpy(), joined["value"].to_numpy()
    if question.is_numeric:
        return {
            "observed": float(y.mean()),
            "mse": float(np.mean((value - y) ** 2)),
            "mae": float(np.abs(value - y).mean()),
        }
    return grades_of(y, value)


def last_week(snapshots: Snapshots, executor: Executor) -> tuple[pl.DataFrame, int]:
    """Steady features over a whole week, so that no weekday looks like drift; and about how many users they are of."""
    part = SplitPart(snapshots.log.last_day - 6, snapshots.log.last_day)
    census = count_labels(snapshots, part.first_day, part.last_day, executor)
    (drawn,) = draw(snapshots, [census.evaluation_plan(part, _DRIFT_ROWS)], 0, executor)
    table = pl.DataFrame(steady_features(drawn.dataset, drawn.features))
    return table, min(table.height, len(np.unique(drawn.users))) // 2
