"""Scoring: every user's chance of being back as of one day, what is at risk, and why."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from propense.activity.events.history import EventLog, Histories
from propense.activity.features.groups import describe_reasons, feature_groups_of
from propense.activity.features.labels import rows_on
from propense.activity.features.lifecycle import GONE, SLIPPING, STATUSES, Lifecycle
from propense.activity.features.scales import to_matrix
from propense.activity.features.snapshots import PartitionSnapshots, Snapshots
from propense.activity.scoring.inputs import check_history, snapshots_for_model
from propense.activity.state import ActivityState
from propense.core.arrays import Floats, Ints
from propense.core.executor import Executor
from propense.core.progress import counted, note, step
from propense.io.shards import ShardedFrame
from propense.io.sources import Source
from propense.io.values.days import to_date
from propense.learners.attributions import Attributions
from propense.metrics.losses import probabilities
from propense.task.reasons import MIN_REASON_LOG_ODDS, top_reasons

_MAX_EMPTY_DAYS = 2
"""A scoring day that lies further past the last event gets a note."""


class ScoredPartition:
    """The features, scores and reasons of one partition's users on the log's last complete day."""

    def __init__(self, model: ActivityState, partition: PartitionSnapshots) -> None:
        self.model = model
        self.partition = partition
        self.rows = partition.rows_on(np.array([partition.snapshots.log.last_day]))
        self.columns = partition.features(self.rows)
        self.x = to_matrix(self.columns)
        self.group_names, self._groups = feature_groups_of(
            model.features, model.feature_spec.attributes, model.target_spec.target
        )

    @cached_property
    def attributions(self) -> Attributions:
        """What each group of features adds, against the average active user of training."""
        return self.model.forecaster.attributions(self.x, self._groups).centred(self.model.mean_attributions)

    def describe(self, group: int, rows: Ints, raises: bool) -> tuple[pl.Series, Ints]:
        """Put one group's features into words for some rows. See `describe_reasons`."""
        return describe_reasons(self.partition, self.rows, self.columns, self.group_names[group], rows, raises)

    def table(self, n_reasons: int) -> pl.DataFrame:
        """Return one row a user, with statuses and segments still as numbers. `format_scores` finishes it."""
        model = self.model
        log_odds = model.forecaster.log_odds(self.x, Executor(1))
        probability = probabilities(log_odds)
        lifecycle = Lifecycle.of(self.partition, self.rows, model.training.typical_gap)
        risk = lifecycle.risk(probability, model.training.return_rate)
        table = pl.DataFrame(
            {
                "user": self.partition.histories.users.gather(self.rows.users),
                "probability": probability,
                "last_seen": pl.Series(self.rows.days - self.columns["recency"].values).cast(pl.Date),
                "status": risk.status.astype(np.uint8),
                "usual_value": lifecycle.usual_value,
                "at_risk": risk.at_risk.round(4),
                "segment": model.segments.assign(self.x, model.features).astype(np.uint8),
            }
        )
        expected = None
        if model.forecaster.conditional_mean:
            expected = model.forecaster.expected_total(self.x, log_odds, Executor(1))
            table = table.with_columns(expected=expected)
        if not n_reasons:
            return table
        threshold: Floats | float = MIN_REASON_LOG_ODDS
        if expected is not None:  # The attributions are then in the target's unit, so the threshold is relative.
            threshold = MIN_REASON_LOG_ODDS * np.maximum(np.abs(expected), abs(self.attributions.base))
        return table.hstack(top_reasons(self.attributions.values, n_reasons, threshold, self.describe))


class _PartitionCounts(NamedTuple):
    scored: int
    inactive: int
    """Users who have a visit, and are left out by ``active_within``."""


def snapshots_for_scoring(model: ActivityState, log: EventLog, users: Source, executor: Executor) -> Snapshots:
    """Return the log's snapshots with the model's features, if it has enough history for its last day."""
    check_history(log, model, log.last_day)
    if log.last_day - log.last_event_day > _MAX_EMPTY_DAYS:
        note(
            f"The last event is on {to_date(log.last_event_day)}. "
            f"Everyone counts as away from then to {to_date(log.last_day)}."
        )
    return snapshots_for_model(log, model, users, executor)


def score(
    model: ActivityState, log: EventLog, users: Source, n_reasons: int, executor: Executor, top: int | None = None
) -> ShardedFrame:
    """Return one row a user on the log's last complete day, the most at risk first.

    Args:
        model: The model.
        log: The events.
        users: The table of user attributes, if the model has any.
        n_reasons: How many reasons to give for each score.
        executor: Where to run.
        top: If given, only so many rows are kept.
    """
    snapshots = snapshots_for_scoring(model, log, users, executor)
    day = log.last_day
    step("Scoring users")

    def first_rows(table: pl.DataFrame) -> pl.DataFrame:
        return most_at_risk_first(table).head(top) if top else table

    def of_partition(histories: Histories) -> tuple[pl.DataFrame, _PartitionCounts]:
        partition = snapshots.for_partition(histories)
        table = ScoredPartition(model, partition).table(n_reasons)
        n_seen = len(rows_on(partition.visits, np.array([day]), active_within=None).days)
        return first_rows(table), _PartitionCounts(scored=table.height, inactive=n_seen - table.height)

    results = executor.persist(of_partition, log.partitions)
    counts = executor.map(lambda result: result[1], results)
    n_scored = sum(count.scored for count in counts)
    n_inactive = sum(count.inactive for count in counts)
    if n_inactive:
        within = counted(model.target_spec.active_within or 0, "day")
        note(f"Left out {counted(n_inactive, 'user')} with no visit in the last {within}, as in training.")
    n_without_visit = log.n_users - n_inactive - n_scored
    if model.target_spec.passive_actions and n_without_visit:
        note(f"Left out {counted(n_without_visit, 'user')} with no visit up to {to_date(day)}.")

    step(f"Ordering {counted(n_scored, 'user')}")
    tables = executor.persist(lambda result: result[0], results)
    if top:
        tables = executor.persist(lambda heads: first_rows(pl.concat(heads)), [tables])
    return ShardedFrame(tables, executor, lambda table: format_scores(most_at_risk_first(table), model, log))


def most_at_risk_first(table: pl.DataFrame) -> pl.DataFrame:
    """Sort by value at risk. Then come the other slipping users by value, the rest by probability, and the gone."""
    status = pl.col("status")
    at_risk = pl.col("at_risk")
    # One key sorts several times as fast as four. The groups take its ranges below -1, to 0, to 1 and to 2.
    key = (
        pl.when(at_risk > 0)
        .then(-1 - at_risk)
        .when(status == SLIPPING)
        .then(1 / (1 + pl.col("usual_value")) - 1)
        .when(status == GONE)
        .then(pl.col("probability") + 1)
        .otherwise(pl.col("probability"))
    )
    return table.sort(key, "user")


def format_scores(table: pl.DataFrame, model: ActivityState, log: EventLog) -> pl.DataFrame:
    """Give a `ScoredPartition.table` the columns, names and IDs that users get."""
    if model.target_spec.is_numeric:
        prediction = [pl.col("expected")]
    else:
        prediction = [pl.col("probability"), (100 * pl.col("probability")).round().cast(pl.Int64).alias("score")]
    shown = table.select(
        pl.lit(to_date(log.last_day)).alias("as_of"),
        *prediction,
        "last_seen",
        pl.Series("status", STATUSES).gather(table["status"]),
        "at_risk",
        pl.Series("segment", model.segments.names).gather(table["segment"]),
        pl.selectors.starts_with("reason_"),
    )
    return log.with_users(table["user"], shown if table.height else shown.clear())
