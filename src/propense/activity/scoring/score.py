"""Scoring: every user's chance of being back as of one day, what is at risk, and why."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from propense.activity.evaluation.contacts import is_held_out
from propense.activity.events.history import EventLog, Histories
from propense.activity.features.labels import rows_on
from propense.activity.features.lifecycle import STATUSES
from propense.activity.features.snapshots import Snapshots
from propense.activity.options import DEFAULT_REASONS
from propense.activity.scoring.inputs import check_history, snapshots_for_model
from propense.activity.scoring.partition import ScoredPartition
from propense.activity.scoring.risk import most_at_risk_first
from propense.activity.state import ActivityState
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import counted, note, step
from propense.io.shards import ShardedFrame
from propense.io.sources import Source
from propense.io.values.days import to_date

_MAX_EMPTY_DAYS = 2
"""A scoring day that lies further past the last event gets a note."""


@dataclass(frozen=True)
class ListSpec:
    """Which rows and columns a table of scores has."""

    n_reasons: int = DEFAULT_REASONS
    horizons: tuple[int, ...] = ()
    """Those that get a column ``probability_N``."""
    top: int | None = None
    """If given, the list ends with this many users to contact."""
    holdout: float | None = None
    """If given, this share of the users is marked as a control group."""
    seed: int = 0
    """With the users' IDs, fixes who is in the control group."""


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


def score(model: ActivityState, log: EventLog, users: Source, spec: ListSpec, executor: Executor) -> ShardedFrame:
    """Return one row a user on the log's last complete day, the most at risk first.

    Args:
        model: The model.
        log: The events.
        users: The table of user attributes, if the model has any.
        spec: The rows and columns to give.
        executor: Where to run.
    """
    _check_horizons(model, spec.horizons)
    snapshots = snapshots_for_scoring(model, log, users, executor)
    day = log.last_day
    step("Scoring users")

    def first_rows(table: pl.DataFrame) -> pl.DataFrame:
        if not spec.top:
            return table
        if spec.holdout is None:
            return most_at_risk_first(table).head(spec.top)
        n_contacted_before = (~pl.col("holdout")).cum_sum().shift(fill_value=0)
        return most_at_risk_first(table).filter(n_contacted_before < spec.top)

    def of_partition(histories: Histories) -> tuple[pl.DataFrame, _PartitionCounts]:
        partition = snapshots.for_partition(histories)
        table = ScoredPartition(model, partition).table(spec.n_reasons, spec.horizons)
        if spec.holdout is not None:
            table = table.with_columns(holdout=is_held_out(table["user"], spec.holdout, spec.seed))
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
    if spec.top:
        tables = executor.persist(lambda heads: first_rows(pl.concat(heads)), [tables])
    return ShardedFrame(tables, executor, lambda table: format_scores(most_at_risk_first(table), model, log))


def _check_horizons(model: ActivityState, horizons: tuple[int, ...]) -> None:
    """Refuse a horizon that the model's curve does not reach."""
    if not horizons:
        return
    future = model.forecaster.future
    if future is None:
        raise InputError("--horizons needs a curve of return, which a model of release 0.1.0 lacks. Train it again.")
    longest = max(*future.curve.knots, model.forecaster.horizon)
    if max(horizons) > longest:
        raise InputError(
            f"--horizons asks for {max(horizons):,} days, and this model's curve ends at {longest:,}. A curve reaches "
            "twice as far as the log that it was trained on, up to a year or the model's --horizon."
        )


def format_scores(table: pl.DataFrame, model: ActivityState, log: EventLog) -> pl.DataFrame:
    """Give a `ScoredPartition.table` the columns, names and IDs that users get."""
    if model.target_spec.is_numeric:
        prediction = [pl.col("expected", "expected_low", "expected_high", "probability")]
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
        "lapse_probability",
        "expected_value",
        "next_visit",
        pl.selectors.starts_with("probability_"),
        pl.selectors.by_name("holdout", require_all=False),
    )
    return log.with_users(table["user"], shown if table.height else shown.clear())
