"""What the daily run keeps of a day's users: a ledger of their scores, and a sample of their features for drift."""

import numpy as np
import polars as pl

from propense.activity.events.history import EventLog, Histories
from propense.activity.features.snapshots import Snapshots
from propense.activity.features.target import TargetSpec
from propense.activity.features.visits import SnapshotRows
from propense.activity.fitting.health import steady_features
from propense.activity.fitting.sampling import count_labels, sample_snapshots
from propense.activity.fitting.splits import SplitPart
from propense.core.executor import Executor
from propense.core.progress import counted
from propense.daily_run.guards import is_loss
from propense.daily_run.journal import DayMetrics
from propense.daily_run.monitoring import probability_metrics
from propense.health.guards import BrokenExportError
from propense.io.values.days import to_date
from propense.io.values.ids import id_text

LEDGER_COLUMNS = "user", "status", "segment", "last_seen", "value"
_DRIFT_ROWS = 5000


def to_ledger(scores: pl.DataFrame) -> pl.DataFrame:
    """Return what later days need of a day's scores. ``value`` is the probability, or the expected total."""
    value = "expected" if "expected" in scores else "probability"
    return scores.select("status", "segment", "last_seen", user=id_text(scores.to_series()), value=value)


def _required_users(ledger: pl.DataFrame, log: EventLog) -> pl.Series:
    """Return the ledger's users whom the log must still have, though it may have rolled past the others' visits."""
    return ledger.filter(pl.col("last_seen") > to_date(log.first_day))["user"]


def check_users_kept(ledger: pl.DataFrame, log: EventLog, day: int, executor: Executor) -> None:
    """Refuse a log that lacks many of the users in the ledger of `day`."""
    present = pl.concat(executor.map(lambda histories: histories.users, log.partitions))
    required = _required_users(ledger, log)
    lost = required.filter(~required.is_in(present.implode()))
    if is_loss(len(lost), len(required)):
        raise BrokenExportError(
            f"The log lacks {len(lost):,} of the {counted(len(required), 'user')} scored on {to_date(day)}, such as "
            f"{lost[0]!r}. It may be cut short, or its IDs may be written differently."
        )


def evaluate_ledger(
    ledger: pl.DataFrame, log: EventLog, target_spec: TargetSpec, day: int, executor: Executor
) -> DayMetrics | None:
    """Measure the scores of `day` against what the log says of the horizon after it.

    A user whom the log lacks did not come back. If it has lost many, their outcomes are unknown, and None is returned.
    """
    snapshots = Snapshots(log, target_spec)

    def outcomes_of(histories: Histories) -> pl.DataFrame:
        partition = snapshots.for_partition(histories)
        n_users = len(histories.users)
        one_row_each = SnapshotRows(np.arange(n_users + 1), np.full(n_users, day, np.int32))
        outcomes = partition.totals(one_row_each) if target_spec.is_numeric else partition.labels(one_row_each)
        return pl.DataFrame({"user": histories.users, "outcome": outcomes.astype(np.float64)})

    joined = ledger.join(pl.concat(executor.map(outcomes_of, log.partitions)), "user", "left", maintain_order="left")
    lost = _required_users(joined.filter(pl.col("outcome").is_null()), log)
    if is_loss(len(lost), len(_required_users(joined, log))):
        return None
    y = joined["outcome"].fill_null(0).to_numpy()
    predicted = joined["value"].to_numpy()
    if not target_spec.is_numeric:
        return probability_metrics(y, predicted)
    return {
        "observed": float(y.mean()),
        "mse": float(np.mean((predicted - y) ** 2)),
        "mae": float(np.abs(predicted - y).mean()),
    }


def drift_sample(snapshots: Snapshots, executor: Executor) -> tuple[pl.DataFrame, int]:
    """Sample the steady features of the log's last week. A whole week is taken, so that no weekday looks like drift.

    Returns:
        The sample, and about how many independent rows it is worth.
    """
    week = SplitPart(snapshots.log.last_day - 6, snapshots.log.last_day)
    label_counts = count_labels(snapshots, week.first_day, week.last_day, executor)
    (sample,) = sample_snapshots(snapshots, [label_counts.evaluation_plan(week, _DRIFT_ROWS)], 0, executor)
    table = pl.DataFrame(steady_features(sample.dataset, sample.features))
    return table, min(table.height, len(np.unique(sample.user_hashes))) // 2
