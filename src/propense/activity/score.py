"""Scoring: every user's chance of being back as of one day, what is at risk, and why."""

from functools import cached_property

import numpy as np
import polars as pl

from propense.activity.events.history import EventLog, Histories
from propense.activity.feature_groups import feature_groups_of
from propense.activity.features.labels import rows_on
from propense.activity.features.lifecycle import GONE, SLIPPING, STATUSES, Lifecycle
from propense.activity.features.scales import to_matrix
from propense.activity.features.snapshots import PartitionSnapshots, Snapshots
from propense.activity.inputs import check_history, with_model
from propense.activity.reasons import describe_reasons
from propense.activity.state import ActivityState
from propense.core.arrays import Floats, Ints
from propense.core.executor import Executor
from propense.core.progress import counted, note, step
from propense.io.shards import ShardedFrame
from propense.io.sources import Source
from propense.io.values.days import to_date
from propense.learners.attributions import Attributions
from propense.metrics.losses import probabilities
from propense.task.reasons import LEAST_LOG_ODDS, top_reasons


class ScoredPartition:
    """Some users on the log's last complete day."""

    def __init__(self, model: ActivityState, partition: PartitionSnapshots) -> None:
        self.model, self.partition = model, partition
        self.rows = partition.rows_on(np.array([partition.snapshots.log.last_day]))
        self.columns = partition.features(self.rows)
        self.x = to_matrix(self.columns)
        self.topics, self._topics = feature_groups_of(
            model.features, model.feature_spec.attributes, model.target_spec.target
        )

    @cached_property
    def parts(self) -> Attributions:
        """What each topic adds, against the average active user of training."""
        return self.model.forecaster.attributions(self.x, self._topics).centred(self.model.mean_attributions)

    def say(self, topic: int, rows: Ints, raises: bool) -> tuple[pl.Series, Ints]:
        """See `describe_reasons`."""
        return describe_reasons(self.partition, self.rows, self.columns, self.topics[topic], rows, raises)

    def table(self, n_reasons: int) -> pl.DataFrame:
        """With statuses and segments as numbers."""
        model, rows, forecaster = self.model, self.rows, self.model.forecaster
        z = forecaster.log_odds(self.x, Executor(1))
        standing = Lifecycle.of(self.partition, rows, model.training.typical_gap)
        standing = standing.given(probabilities(z), model.training.rate)
        table = pl.DataFrame({
            "user": self.partition.histories.users.gather(rows.users),
            "probability": probabilities(z),
            "last_seen": pl.Series(rows.days - self.columns["recency"].values).cast(pl.Date),
            "status": standing.status.astype(np.uint8),
            "usual_value": standing.usual_value,
            "at_risk": standing.at_risk(probabilities(z)).round(4),
            "segment": model.segments.assign(self.x, model.features).astype(np.uint8),
        })  # fmt: skip
        least: Floats | float = LEAST_LOG_ODDS
        if forecaster.conditional_mean:
            table = table.with_columns(expected=(expected := forecaster.expected(self.x, z, Executor(1))))
            least = LEAST_LOG_ODDS * np.maximum(np.abs(expected), abs(self.parts.base) if n_reasons else 0)
        return table.hstack(top_reasons(self.parts.values, n_reasons, least, self.say)) if n_reasons else table


def for_scoring(model: ActivityState, log: EventLog, users: Source, executor: Executor) -> Snapshots:
    """The model's snapshots of a log that has enough history."""
    check_history(log, model, log.last_day)
    if log.last_day - log.last_event_day > 2:
        note(
            f"The last event is on {to_date(log.last_event_day)}. "
            f"Everyone counts as away from then to {to_date(log.last_day)}."
        )
    return with_model(log, model, users, executor)


def score(
    model: ActivityState, log: EventLog, users: Source, n_reasons: int, executor: Executor, top: int | None = None
) -> ShardedFrame:
    """One row a user on the log's last complete day, the most at risk first."""
    day, snapshots = log.last_day, for_scoring(model, log, users, executor)
    step("Scoring users")

    def of_partition(histories: Histories) -> tuple[pl.DataFrame, int, int]:
        partition = snapshots.of(histories)
        table = ScoredPartition(model, partition).table(n_reasons)
        inactive = len(rows_on(partition.visits, np.array([day]), None).days) - table.height
        return most_at_risk_first(table).head(top) if top else table, table.height, inactive

    held = executor.persist(of_partition, log.partitions)
    scored, inactive = zip(*executor.map(lambda own: own[1:], held), strict=True)
    if sum(inactive):
        within = counted(model.target_spec.active_within or 0, "day")
        note(f"Left out {counted(sum(inactive), 'user')} with no visit in the last {within}, as in training.")
    if model.target_spec.passive_actions and (others := log.n_users - sum(inactive) - sum(scored)):
        note(f"Left out {counted(others, 'user')} with no visit up to {to_date(day)}.")
    step(f"Ordering {counted(sum(scored), 'user')}")
    tables = executor.persist(lambda own: own[0], held)
    tables = executor.persist(lambda own: most_at_risk_first(pl.concat(own)).head(top), [tables]) if top else tables
    return ShardedFrame(tables, executor, lambda table: as_given(most_at_risk_first(table), model, log))


def most_at_risk_first(table: pl.DataFrame) -> pl.DataFrame:
    """With nothing at risk: the slipping by value, then the rest by probability, and those who are gone last."""
    status, at_risk = pl.col("status"), pl.col("at_risk")
    # One key sorts several times as fast as four.
    key = (
        pl.when(at_risk > 0).then(-1 - at_risk)
        .when(status == SLIPPING).then(1 / (1 + pl.col("usual_value")) - 1)
        .otherwise(pl.col("probability") + (status == GONE))
    )  # fmt: skip
    return table.sort(key, "user")


def as_given(table: pl.DataFrame, model: ActivityState, log: EventLog) -> pl.DataFrame:
    """An `ScoredPartition`'s table as users get it."""
    chance = pl.col("probability"), (100 * pl.col("probability")).round().cast(pl.Int64).alias("score")
    shown = table.select(
        pl.lit(to_date(log.last_day)).alias("as_of"),
        *([pl.col("expected")] if model.target_spec.is_numeric else chance),
        "last_seen",
        pl.Series("status", STATUSES).gather(table["status"]),
        "at_risk",
        pl.Series("segment", model.segments.names).gather(table["segment"]),
        pl.selectors.starts_with("reason_"),
    )
    return log.with_users(table["user"], shown if table.height else shown.clear())
