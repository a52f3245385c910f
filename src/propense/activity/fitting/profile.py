"""Profiles a sample of the users at training: their segments, and how much is at risk. It names nobody."""

from typing import NamedTuple

import numpy as np
import polars as pl

from propense.activity.events.history import Histories
from propense.activity.features.groups import feature_groups_of, group_titles
from propense.activity.features.lifecycle import ACTIVE, GONE, STATUSES, Lifecycle
from propense.activity.features.scales import to_matrix
from propense.activity.features.snapshots import Snapshots
from propense.activity.features.visits import totals_so_far
from propense.activity.fitting.sampling import split_uniforms
from propense.activity.forecaster import Forecaster
from propense.activity.scoring.score import most_at_risk_first
from propense.activity.segments import SegmentConfig, Segments, fit_segments
from propense.activity.state import ActivityTrainingInfo
from propense.core.arrays import Floats, Ints
from propense.core.executor import Executor
from propense.metrics.losses import probabilities
from propense.training.insights import Tables, importance

_SAMPLED_USERS = 10_000
_EXPLAINED_USERS = 3000
"""So many of the sample get attributions, for the means and the importances."""
_TOP_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2)
"""The lengths of a contact list that the report compares, as shares of the users."""
_MAX_MOVEMENT_DAYS = 28


class Profile(NamedTuple):
    """What a model keeps of the profile. See the fields of `ActivityState`."""

    segments: Segments
    mean_attributions: tuple[float, ...]
    tables: Tables


class _Sample(NamedTuple):
    """Snapshots of some users on a few days."""

    rows: pl.DataFrame
    x: Floats
    """``(n_features, n_rows)``."""
    features: tuple[str, ...]

    def x_of(self, rows: pl.DataFrame) -> Floats:
        """Return the features of some of the rows, by their column ``row``."""
        return self.x.take(rows["row"], axis=1)


def movement_days(training: ActivityTrainingInfo) -> int:
    """Return how many days back the users' earlier segments are taken."""
    return max(min(_MAX_MOVEMENT_DAYS, (training.last_day - training.first_day) // 3), 1)


def profile_users(
    snapshots: Snapshots,
    training: ActivityTrainingInfo,
    tested: Forecaster,
    final: Forecaster,
    segment_config: SegmentConfig,
    seed: int,
    executor: Executor,
) -> Profile:
    """Fit the segments, and make the report's tables of users.

    Args:
        snapshots: The log, with its features chosen.
        training: The periods and rates of training.
        tested: The forecaster that has not seen the test period. It scores the last test day.
        final: The refitted forecaster. It scores today, which is the log's last complete day.
        segment_config: The number of segments, and any earlier ones to carry on.
        seed: The seed of the split and of k-means.
        executor: Where to run.
    """
    assert snapshots.feature_spec
    log = snapshots.log
    test = training.split.test
    earlier_day = log.last_day - movement_days(training)
    partitions = log.sample_users(_SAMPLED_USERS, executor)
    days = np.unique([log.last_day, test.last_day, earlier_day])
    sample = _take_snapshots(snapshots, partitions, days, training.typical_gap, executor)

    segments, trials = fit_segments(_rows_to_cluster(sample, log.last_day), sample.features, segment_config, seed)
    rows = sample.rows.with_columns(segment=segments.assign(sample.x, sample.features))

    def scored(day: int, forecaster: Forecaster) -> pl.DataFrame:
        on_day = rows.filter(day=day)
        probability = probabilities(forecaster.log_odds(sample.x_of(on_day), executor))
        risk = Lifecycle._make(on_day[name].to_numpy() for name in Lifecycle._fields).risk(
            probability, training.return_rate
        )
        return most_at_risk_first(on_day.with_columns(probability=probability, **risk._asdict()))

    today = scored(log.last_day, final)
    test_day = scored(test.last_day, tested)
    test_day = test_day.filter(
        test.holds(test_day["day"].to_numpy(), split_uniforms(test_day["user"].to_numpy(), seed))
    )

    scale = sum(size.ids for size in log.sizes) / sum(len(histories.users) for histories in partitions)
    tables = {
        "statuses": _status_table(today, scale),
        "reach": _reach_table(today, test_day, scale),
        "segments": _segment_table(today, test_day, scale, has_amounts=snapshots.feature_spec.has_amounts),
        "movement": _movement_table(today, rows.filter(day=earlier_day), scale),
    }
    tables = {name: _with_names(table, segments) for name, table in tables.items()}
    mean_attributions, tables["importance"] = _attribution_summary(snapshots, sample, final)
    if trials.height:
        tables["segment_trials"] = trials
    return Profile(segments=segments, mean_attributions=mean_attributions, tables=tables)


def _take_snapshots(
    snapshots: Snapshots, partitions: list[Histories], days: Ints, typical_gap: float | None, executor: Executor
) -> _Sample:
    def of_partition(histories: Histories) -> _Sample:
        partition = snapshots.for_partition(histories)
        rows = partition.rows_on(days)
        columns = partition.features(rows)
        table = pl.DataFrame(
            {
                "user": histories.hashes[rows.users],
                "day": rows.days,
                "returned": partition.labels(rows),
                "spend": totals_so_far(partition.visits, partition.visits.amounts, rows),
                **{name: columns[name].values for name in ("recency", "active_days", "total_events")},
                **Lifecycle.of(partition, rows, typical_gap)._asdict(),
            }
        )
        return _Sample(rows=table, x=to_matrix(columns), features=tuple(columns))

    samples = executor.map(of_partition, partitions)
    return _Sample(
        rows=pl.concat(sample.rows for sample in samples).with_row_index("row"),
        x=np.hstack([sample.x for sample in samples]),
        features=samples[0].features,
    )


def _rows_to_cluster(sample: _Sample, today: int) -> Floats:
    """Return today's features. Under ``--active-within`` today may have no rows, and then any others must do."""
    rows = sample.rows.filter(day=today)
    if rows.height:
        return sample.x_of(rows)
    return sample.x if sample.x.size else np.zeros((len(sample.features), 1))


def _attribution_summary(
    snapshots: Snapshots, sample: _Sample, forecaster: Forecaster
) -> tuple[tuple[float, ...], pl.DataFrame]:
    """Return each feature group's mean attribution among today's active users, and the table of importances."""
    assert snapshots.feature_spec
    names, groups = feature_groups_of(sample.features, snapshots.feature_spec.attributes, snapshots.target_spec.target)
    rows = sample.rows.filter(day=snapshots.log.last_day).head(_EXPLAINED_USERS)
    values = forecaster.attributions(sample.x_of(rows), groups).values if rows.height else np.zeros((1, len(names)))
    is_active = (rows["status_by_gaps"] == ACTIVE).to_numpy()
    means = (values[is_active] if is_active.any() else values).mean(axis=0)
    return tuple(means.tolist()), importance(group_titles(names, snapshots.target_spec), values)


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
    return _grouped(today, "status", _user_count(scale), share, pl.mean("probability"), totals)


def _reach_table(today: pl.DataFrame, test_day: pl.DataFrame, scale: float) -> pl.DataFrame:
    """Describe the top of today's list, beside what the top of the test day's list went on to do."""
    missed_value = (test_day["usual_value"] * (1 - test_day["returned"]) * (test_day["status"] != GONE)).to_numpy()
    at_risk = today["at_risk"].to_numpy()
    rows = []
    for share in _TOP_SHARES:
        n_today = max(round(share * today.height), 1)
        n_test = max(round(share * test_day.height), 1)
        row = {
            "top": share,
            "users": round(n_today * scale),
            "at_risk": at_risk[:n_today].sum() * scale,
            "share_of_at_risk": at_risk[:n_today].sum() / (at_risk.sum() or np.nan),
            "stayed_away": (1 - test_day["returned"].head(n_test)).mean(),
            "share_of_missed_value": missed_value[:n_test].sum() / (missed_value.sum() or np.nan),
        }
        rows.append(row)
    return pl.DataFrame(rows).fill_nan(None)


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
