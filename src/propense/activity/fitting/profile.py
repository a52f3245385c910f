"""Profiles a sample of the users at training: their segments, and how much is at risk. It names nobody."""

from typing import NamedTuple

import numpy as np
import polars as pl

from propense.activity.events.history import Histories
from propense.activity.features.groups import feature_groups_of, group_titles
from propense.activity.features.lifecycle import ACTIVE, GONE, STATUSES, LapseSpec
from propense.activity.features.snapshots import Snapshots
from propense.activity.features.target import TargetSpec
from propense.activity.features.visits import totals_so_far
from propense.activity.fitting.sampling import split_uniforms
from propense.activity.forecaster import Forecast, Forecaster, Observed
from propense.activity.scoring.risk import DaySnapshots, observed_together, risk_columns
from propense.activity.segments import SegmentConfig, Segments, fit_segments
from propense.activity.state import ActivityTrainingInfo, UsualRisk
from propense.core.arrays import Bools, Floats
from propense.core.executor import Executor
from propense.metrics.losses import probabilities
from propense.training.insights import Tables, importance

_SAMPLED_USERS = 10_000
_MAX_MOVEMENT_DAYS = 28


class Profile(NamedTuple):
    """What a model keeps of the profile. See the fields of `ActivityState`."""

    segments: Segments
    mean_attributions: tuple[float, ...]
    usual_risk: UsualRisk
    tables: Tables


class _Day(NamedTuple):
    """The sampled users on one day."""

    table: pl.DataFrame
    observed: Observed


def movement_days(training: ActivityTrainingInfo) -> int:
    """Return how many days back the users' earlier segments are taken."""
    return max(min(_MAX_MOVEMENT_DAYS, (training.last_day - training.first_day) // 3), 1)


def profile_users(
    snapshots: Snapshots,
    target: TargetSpec,
    training: ActivityTrainingInfo,
    forecaster: Forecaster,
    lapse: LapseSpec,
    segment_config: SegmentConfig,
    seed: int,
    executor: Executor,
) -> Profile:
    """Fit the segments, and make the report's tables of users.

    Args:
        snapshots: The log, with its features chosen.
        target: What was asked for.
        training: The periods and rates of training.
        forecaster: The final forecaster. It scores today, which is the log's last complete day.
        lapse: What a lapse is.
        segment_config: The number of segments, and any earlier ones to carry on.
        seed: The seed of the split and of k-means.
        executor: Where to run.
    """
    assert snapshots.feature_spec
    log = snapshots.log
    test = training.split.test
    partitions = log.sample_users(_SAMPLED_USERS, executor)
    measures = [target.target] if target.is_numeric else []
    days = [
        _take_snapshots(snapshots, partitions, day, lapse, measures, executor)
        for day in (log.last_day, test.last_day, log.last_day - movement_days(training))
    ]
    now = days[0].observed
    features = tuple(now.scales)
    segments, trials = fit_segments(_rows_to_cluster(days), features, segment_config, seed)
    today, test_day, earlier = (
        day.table.with_columns(segment=segments.assign(day.observed.x, features)) for day in days
    )
    test_day = test_day.filter(test.holds(np.array([test.last_day]), split_uniforms(test_day["user"].to_numpy(), seed)))

    forecast = Forecast(forecaster, now, executor)
    usual_value = today["usual_value"].to_numpy()
    risk = risk_columns(
        lapse, forecast.log_odds(lapse.window), now.pasts[lapse.measure], usual_value, training.typical_gap
    )
    today = today.hstack(risk).with_columns(probability=probabilities(forecast.log_odds(target.horizon)))

    scale = sum(size.ids for size in log.sizes) / sum(len(histories.users) for histories in partitions)
    tables = {
        "statuses": _status_table(today, scale),
        "segments": _segment_table(today, test_day, scale, has_amounts=snapshots.feature_spec.has_amounts),
        "movement": _movement_table(today, earlier, scale),
    }
    tables = {name: _with_names(table, segments) for name, table in tables.items()}
    if trials.height:
        tables["segment_trials"] = trials

    grouping = feature_groups_of(features, snapshots.feature_spec.attributes, target.target)
    status = today["status"].to_numpy()
    of_target = forecast.target_attributions(target, grouping).values
    of_lapse = forecast.attributions(lapse.window, grouping).values
    tables["importance"] = importance(group_titles(grouping.names, target), _some_rows(of_target, status >= 0))
    usual_risk = UsualRisk(
        attributions=tuple(_some_rows(of_lapse, status != GONE).mean(axis=0).tolist()),
        value=float(usual_value[usual_value > 0].mean()) if usual_value.any() else None,
    )
    mean_attributions = tuple(_some_rows(of_target, status == ACTIVE).mean(axis=0).tolist())
    return Profile(segments=segments, mean_attributions=mean_attributions, usual_risk=usual_risk, tables=tables)


def _take_snapshots(
    snapshots: Snapshots,
    partitions: list[Histories],
    day: int,
    lapse: LapseSpec,
    measures: list[str],
    executor: Executor,
) -> _Day:
    def of_partition(histories: Histories) -> _Day:
        partition = snapshots.for_partition(histories)
        rows, columns, observed, usual_value = DaySnapshots.of(partition, day, lapse, measures)
        table = pl.DataFrame(
            {
                "user": histories.hashes[rows.users],
                "returned": partition.labels(rows),
                "spend": totals_so_far(partition.visits, partition.visits.amounts, rows),
                "usual_value": usual_value,
                **{name: columns[name].values for name in ("recency", "active_days", "total_events")},
            }
        )
        return _Day(table=table, observed=observed)

    tables, observed = zip(*executor.map(of_partition, partitions), strict=True)
    return _Day(table=pl.concat(tables), observed=observed_together(observed))


def _rows_to_cluster(days: list[_Day]) -> Floats:
    """Return today's features. Under ``--active-within`` today may have no rows, and then any others must do."""
    x = [day.observed.x for day in days]
    return next((rows for rows in x if rows.size), np.zeros((len(x[0]), 1)))


def _some_rows(values: Floats, is_preferred: Bools) -> Floats:
    """Return the preferred rows, or else all, or else a row of zeros."""
    if is_preferred.any():
        return values[is_preferred]
    return values if len(values) else np.zeros((1, values.shape[1]))


# In the tables below, `scale` is the number of the log's users that one user of the sample stands for.


def _user_count(scale: float) -> pl.Expr:
    return (pl.len() * scale).round().cast(pl.Int64).alias("users")


def _grouped(users: pl.DataFrame, key: str, *figures: pl.Expr) -> pl.DataFrame:
    """Aggregate one group at a time, since the order of Polars's grouped sums depends on its threads."""
    groups = [group.select(pl.first(key), *figures) for group in users.partition_by(key)]
    return pl.concat(groups).sort(key) if groups else users.select(pl.first(key), *figures).clear()


def _status_table(today: pl.DataFrame, scale: float) -> pl.DataFrame:
    share = (pl.len() / today.height).alias("share")
    totals = pl.col("usual_value", "at_risk").sum() * scale
    return _grouped(today, "status", _user_count(scale), share, pl.mean("probability", "lapse_probability"), totals)


def _segment_table(today: pl.DataFrame, test_day: pl.DataFrame, scale: float, *, has_amounts: bool) -> pl.DataFrame:
    """Describe each segment today, beside the share of its users who came back after the test day."""
    medians = ["recency", "active_days", "spend"] if has_amounts else ["recency", "active_days"]
    table = _grouped(
        today,
        "segment",
        _user_count(scale),
        (pl.len() / today.height).alias("share"),
        pl.median(*medians).cast(pl.Float64),
        (pl.col("total_events") / pl.col("active_days")).median().alias("events_a_visit"),
        pl.mean("probability"),
        pl.col("probability").quantile(0.1).alias("lowest_tenth"),
        pl.col("probability").quantile(0.9).alias("highest_tenth"),
        pl.sum("at_risk") * scale,
        *((pl.col("status") == status).mean().alias(name) for status, name in enumerate(STATUSES)),
    )
    return table.join(_grouped(test_day, "segment", pl.mean("returned")), "segment", "left", maintain_order="left")


def _movement_table(today: pl.DataFrame, earlier: pl.DataFrame, scale: float) -> pl.DataFrame:
    """Count the users by their ``earlier`` segment, which is null if they had no snapshot then, and by today's."""
    pairs = today.join(earlier.select("user", earlier="segment"), "user", "left")
    return pairs.group_by("earlier", "segment").agg(_user_count(scale)).sort("earlier", "segment", nulls_last=True)


def _with_names(table: pl.DataFrame, segments: Segments) -> pl.DataFrame:
    """Replace the numbers of statuses and segments by their names."""
    names_by_column = {"status": STATUSES, "segment": segments.names, "earlier": segments.names}
    return table.with_columns(
        pl.Series(column, names).gather(table[column]) for column, names in names_by_column.items() if column in table
    )
