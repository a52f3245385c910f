"""A portrait of the users at training, from a sample of them: their segments, and who is at risk. It names nobody."""

from typing import NamedTuple

import numpy as np
import polars as pl

from propense.activity.events.history import Histories
from propense.activity.feature_groups import feature_groups_of, titles
from propense.activity.features.lifecycle import ACTIVE, GONE, STATUSES, Lifecycle, total_so_far
from propense.activity.features.scales import to_matrix
from propense.activity.features.snapshots import Snapshots
from propense.activity.forecaster import Forecaster
from propense.activity.sampling import user_lots
from propense.activity.score import most_at_risk_first
from propense.activity.segments import SegmentConfig, Segments, fit_segments
from propense.activity.state import ActivityTrainingInfo
from propense.core.arrays import Floats
from propense.core.executor import Executor
from propense.metrics.losses import probabilities
from propense.training.insights import Tables, importance

_USERS, _EXPLAINED_USERS = 10_000, 3000
_TOP_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2)


class Profile(NamedTuple):
    """What the model keeps of it."""

    segments: Segments
    mean_attributions: tuple[float, ...]
    tables: Tables


def movement_days(training: ActivityTrainingInfo) -> int:
    """How far back the users' earlier segments are taken."""
    return max(min(28, (training.last_day - training.first_day) // 3), 1)


def profile_users(
    snapshots: Snapshots, training: ActivityTrainingInfo, tested: Forecaster, final: Forecaster, wanted: SegmentConfig, seed: int,
    executor: Executor,
) -> Profile:  # fmt: skip
    """Today is described by the `final` forecaster, and the last test day by the one that had not seen it."""
    assert snapshots.feature_spec
    log, test = snapshots.log, training.split.test
    days = np.array([log.last_day, test.last_day, log.last_day - movement_days(training)])
    sample = log.sample_users(_USERS, executor)
    pieces = executor.map(lambda own: _snapshots_of(snapshots, own, np.unique(days), training.typical_gap), sample)
    users, features = pl.concat(piece[0] for piece in pieces).with_row_index("row"), pieces[0][2]
    x = np.hstack([piece[1] for piece in pieces])

    def on(day: int, forecaster: Forecaster) -> pl.DataFrame:
        own = users.filter(day=day)
        p = probabilities(forecaster.log_odds(x.take(own["row"], axis=1), executor))
        standing = Lifecycle(*(own[name].to_numpy() for name in ("status", "usual_value", "norm"))).given(
            p, training.rate
        )
        return most_at_risk_first(own.with_columns(probability=p, status=standing.status, at_risk=standing.at_risk(p)))

    # Under --active-within, the last day may have nobody to ask about.
    today = x.take(users.filter(day=log.last_day)["row"], axis=1) if (users["day"] == log.last_day).any() else x
    segments, trials = fit_segments(today if today.size else np.zeros((len(x), 1)), features, wanted, seed)
    users = users.with_columns(segment=segments.assign(x, features))
    now, then = on(log.last_day, final), on(test.last_day, tested)
    then = then.filter(test.holds(then["day"].to_numpy(), user_lots(then["user"].to_numpy(), seed)))

    names, topics = feature_groups_of(features, snapshots.feature_spec.attributes, snapshots.target_spec.target)
    explained = users.filter(day=log.last_day).head(_EXPLAINED_USERS)
    parts = (
        final.attributions(x.take(explained["row"], axis=1), topics).values
        if explained.height
        else np.zeros((1, len(names)))
    )
    is_active = (explained["status"] == ACTIVE).to_numpy()
    usual_parts = tuple((parts[is_active] if is_active.any() else parts).mean(axis=0).tolist())
    scale = sum(size.ids for size in log.sizes) / sum(len(own.users) for own in sample)
    tables = {
        "statuses": _statuses(now, scale),
        "reach": _reach(now, then, scale),
        "segments": _profiles(now, then, scale, has_amounts=snapshots.feature_spec.has_amounts),
        "movement": _movement(now, users.filter(day=days[2]), scale),
    }
    tables = {name: _with_names(table, segments) for name, table in tables.items()}
    question = snapshots.target_spec
    tables["importance"] = importance(titles(names, question.target_actions, question.passive_actions), parts)
    return Profile(segments, usual_parts, tables | ({"segment_trials": trials} if trials.height else {}))


def _snapshots_of(
    snapshots: Snapshots, histories: Histories, days: np.ndarray, typical_gap: float | None
) -> tuple[pl.DataFrame, Floats, tuple[str, ...]]:
    partition = snapshots.of(histories)
    rows = partition.rows_on(days)
    columns, standing = partition.features(rows), Lifecycle.of(partition, rows, typical_gap)
    table = pl.DataFrame({
        "user": histories.hashes[rows.users],
        "day": rows.days,
        "returned": partition.labels(rows),
        "spend": total_so_far(partition.visits, partition.visits.amounts, rows),
        **{name: columns[name].values for name in ("recency", "active_days", "total_events")},
        **vars(standing),
    })  # fmt: skip
    return table, to_matrix(columns), tuple(columns)


def _users(scale: float) -> pl.Expr:
    return (pl.len() * scale).round().cast(pl.Int64).alias("users")


def _grouped(users: pl.DataFrame, key: str, *figures: pl.Expr) -> pl.DataFrame:
    """One group at a time, since the order of Polars's grouped sums depends on its threads."""
    parts = [own.select(pl.first(key), *figures) for own in users.partition_by(key)]
    return pl.concat(parts).sort(key) if parts else users.select(pl.first(key), *figures).clear()


def _statuses(now: pl.DataFrame, scale: float) -> pl.DataFrame:
    share, totals = (pl.len() / now.height).alias("share"), pl.col("usual_value", "at_risk").sum() * scale
    return _grouped(now, "status", _users(scale), share, pl.mean("probability"), totals)


def _reach(now: pl.DataFrame, then: pl.DataFrame, scale: float) -> pl.DataFrame:
    """The top of today's list, beside what the top of the test day's list went on to do."""
    missed = (then["usual_value"] * (1 - then["returned"]) * (then["status"] != GONE)).to_numpy()
    at_risk, rows = now["at_risk"].to_numpy(), []
    for share in _TOP_SHARES:
        today, tested = (max(round(share * own.height), 1) for own in (now, then))
        rows.append({
            "top": share,
            "users": round(today * scale),
            "at_risk": at_risk[:today].sum() * scale,
            "share_of_at_risk": at_risk[:today].sum() / (at_risk.sum() or np.nan),
            "stayed_away": (1 - then["returned"].head(tested)).mean(),
            "share_of_missed_value": missed[:tested].sum() / (missed.sum() or np.nan),
        })  # fmt: skip
    return pl.DataFrame(rows).fill_nan(None)


def _profiles(now: pl.DataFrame, then: pl.DataFrame, scale: float, *, has_amounts: bool) -> pl.DataFrame:
    profiles = _grouped(
        now,
        "segment",
        _users(scale),
        (pl.len() / now.height).alias("share"),
        pl.median("recency", "active_days", *["spend"] * has_amounts).cast(pl.Float64),
        (pl.col("total_events") / pl.col("active_days")).median().alias("events_a_visit"),
        pl.mean("probability"),
        pl.col("probability").quantile(0.1).alias("lowest_tenth"),
        pl.col("probability").quantile(0.9).alias("highest_tenth"),
        pl.sum("at_risk") * scale,
        *((pl.col("status") == status).mean().alias(name) for status, name in enumerate(STATUSES)),
    )
    return profiles.join(_grouped(then, "segment", pl.mean("returned")), "segment", "left", maintain_order="left")


def _movement(now: pl.DataFrame, earlier: pl.DataFrame, scale: float) -> pl.DataFrame:
    """``earlier`` is empty for users who had no snapshot then."""
    pairs = now.join(earlier.select("user", earlier="segment"), "user", "left")
    return pairs.group_by("earlier", "segment").agg(_users(scale)).sort("earlier", "segment", nulls_last=True)


def _with_names(table: pl.DataFrame, segments: Segments) -> pl.DataFrame:
    names = {"status": STATUSES, "segment": segments.names, "earlier": segments.names}
    return table.with_columns(pl.Series(name, own).gather(table[name]) for name, own in names.items() if name in table)
