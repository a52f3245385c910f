"""New users: how many of each week's come back, and how well the model predicts users of little history."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from propense.activity.events.history import Histories
from propense.activity.features.labels import label_rows
from propense.activity.features.snapshots import Snapshots
from propense.activity.features.visits import SnapshotRows
from propense.activity.fitting.sampling import SnapshotSample
from propense.core.arrays import Floats, Ints
from propense.core.executor import Executor
from propense.core.progress import counted
from propense.io.values.days import to_date
from propense.metrics.losses import log_losses, probabilities
from propense.metrics.ranking import Ranking

_WINDOWS = {1: "a day", 7: "7 days", 30: "30 days"}
_FIRST_MONDAY = 4
"""Day 0, 1970-01-01, was a Thursday."""
_MAX_WEEKS = 104
"""Only the latest weeks get a row, so that a model file does not grow with the log. The totals cover all weeks."""

# A log's opening lasts until this share of the gaps between visits would have ended, so that most regulars have shown
# up, but for no more than this share of the log.
_OPENING_GAP_QUANTILE = 0.9
_MAX_OPENING_SHARE = 0.5

_TENURES = {"first day": 0, "first week": 1, "first month": 7, "later": 30}
"""The days since the first visit from which each tenure starts."""
_MIN_USERS_OF_A_LABEL = 30
"""With fewer users in either class, the standard error of a ROC-AUC exceeds about 0.05, and none is given."""


def retention_table(snapshots: Snapshots, executor: Executor) -> pl.DataFrame:
    """Return the share of each week's new users who are back within 1, 7 and 30 days of their first visit.

    Returns:
        The columns ``cohort``, ``first_day``, ``last_day``, ``users``, ``back_1``, ``back_7`` and ``back_30``. Each
        week with a first visit has a row, from Monday on. Its ``cohort`` is ``opening week`` at the log's start, where
        new users cannot be told from old customers, and ``week`` after that. The rows ``opening`` and ``all`` follow,
        which pool the two kinds. A week's cell is null, and not pooled, until the window of its last day has closed.
    """
    log = snapshots.log
    first_monday = log.first_day - (log.first_day - _FIRST_MONDAY) % 7
    n_weeks = (log.last_day - first_monday) // 7 + 1
    n_days = log.last_day + 1 - log.first_day

    def count(histories: Histories) -> tuple[Ints, Ints]:
        partition = snapshots.for_partition(histories, detailed=False)
        visits = partition.visits
        first_visits = SnapshotRows(
            starts=np.r_[0, np.cumsum(np.diff(visits.starts) > 0)].astype(visits.starts.dtype),
            days=visits.days[visits.firsts],
        )
        # Old history from before the log's start falls in its first week, and a first visit after its end in none.
        weeks = ((first_visits.days - first_monday) // 7).clip(0)
        has_joined = first_visits.days <= log.last_day
        groups = [has_joined, *(has_joined & (label_rows(partition.returns, first_visits, n) > 0) for n in _WINDOWS)]
        is_repeat = visits.days <= log.last_day
        is_repeat[visits.firsts] = False
        gaps = np.diff(visits.days)[is_repeat[1:]]
        return (
            np.array([np.bincount(weeks[group], minlength=n_weeks) for group in groups]),
            np.bincount(gaps, minlength=n_days)[:n_days],
        )

    counts_by_partition, gaps_by_partition = zip(*executor.map(count, log.partitions), strict=True)
    counts = np.sum(counts_by_partition, axis=0)
    mondays = first_monday + 7 * np.arange(n_weeks)
    # A window that reaches past the last day has been counted from later events, and must not be shown.
    is_closed = mondays + 6 + np.array(list(_WINDOWS))[:, None] <= log.last_day

    def row(cohort: str, weeks: Ints) -> dict[str, Any]:
        cells: dict[str, float | None] = {}
        for window, n_back, closed in zip(_WINDOWS, counts[1:], is_closed, strict=True):
            shown = weeks[closed[weeks]]
            n_users = counts[0, shown].sum()
            cells[f"back_{window}"] = n_back[shown].sum() / n_users if n_users else None
        return {
            "cohort": cohort,
            "first_day": str(to_date(max(mondays[weeks[0]], log.first_day))),
            "last_day": str(to_date(min(mondays[weeks[-1]] + 6, log.last_day))),
            "users": counts[0, weeks].sum(),
            **cells,
        }

    is_opening = mondays < log.first_day + _opening_days(np.sum(gaps_by_partition, axis=0))
    weeks = np.flatnonzero(counts[0])
    rows = [row("opening week" if is_opening[week] else "week", np.array([week])) for week in weeks[-_MAX_WEEKS:]]
    pools = {"opening": weeks[is_opening[weeks]], "all": weeks[~is_opening[weeks]]}
    rows += [row(cohort, pooled) for cohort, pooled in pools.items() if len(pooled)]
    schema = {"cohort": pl.String, "first_day": pl.String, "last_day": pl.String, "users": pl.Int64}
    return pl.DataFrame(rows, schema | {f"back_{window}": pl.Float64 for window in _WINDOWS})


def _opening_days(gap_counts: Ints) -> int:
    """Return how long old customers keep showing up for the first time. `gap_counts` has an entry a day of the log."""
    long_gap = int(np.searchsorted(gap_counts.cumsum(), _OPENING_GAP_QUANTILE * gap_counts.sum()))
    return max(min(long_gap, int(_MAX_OPENING_SHARE * len(gap_counts))), 1)


def tenure_table(test: SnapshotSample, log_odds: Floats) -> pl.DataFrame:
    """Return the test figures of the rows of each tenure, which is the days since the user's first visit.

    Returns:
        The columns ``tenure``, ``rows``, ``auc``, ``log_loss``, ``predicted`` and ``observed``, with a row for each
        tenure that occurs. ``auc`` is null where few users came back, or few stayed away.
    """
    tenures = np.digitize(np.expm1(test.feature("age")).round(), list(_TENURES.values())) - 1
    rows = []
    for index, tenure in enumerate(_TENURES):
        chosen = np.flatnonzero(tenures == index)
        if not len(chosen):
            continue
        y = test.dataset.y[chosen].astype(np.float64)
        z = log_odds[chosen].astype(np.float64)
        users = test.user_hashes[chosen]
        auc = None
        if min(len(np.unique(users[y == label])) for label in (0, 1)) >= _MIN_USERS_OF_A_LABEL:
            auc = Ranking(y, z, np.zeros(len(y), np.int64)).measure(np.ones(1), float(len(y)), float(y.sum())).auc
        rows.append(
            {
                "tenure": tenure,
                "rows": len(y),
                "auc": auc,
                "log_loss": log_losses(y, z).mean(),
                "predicted": probabilities(z).mean(),
                "observed": y.mean(),
            }
        )
    figures = dict.fromkeys(("auc", "log_loss", "predicted", "observed"), pl.Float64)
    return pl.DataFrame(rows, {"tenure": pl.String, "rows": pl.Int64, **figures})


def newcomer_lines(tables: Mapping[str, pl.DataFrame]) -> list[str]:
    """Sum up the tables ``retention`` and ``tenure`` in up to six lines. A model without them gets none."""
    if "retention" not in tables or "tenure" not in tables:
        return []
    lines = [_describe_retention(row) for row in tables["retention"].tail(1).rows(named=True)]
    lines.append(f"{'Test by tenure:':<15}  snapshots  ROC-AUC  log loss  expected  were back")
    for tenure, n_rows, auc, log_loss, predicted, observed in tables["tenure"].rows():
        auc_text = "too few" if auc is None else f"{auc:.3f}"
        lines.append(f"  {tenure:<13}  {n_rows:9,}  {auc_text:>7}  {log_loss:8.4f}  {predicted:8.1%}  {observed:9.1%}")
    return lines


def _describe_retention(pool: Mapping[str, Any]) -> str:
    users = f"{counted(pool['users'], 'new user')} from {pool['first_day']} on"
    if pool["cohort"] == "opening":
        users = f"{counted(pool['users'], 'user')}, all first seen so early that they may be old customers"
    shares = [
        f"{pool[f'back_{window}']:.1%} within {words}"
        for window, words in _WINDOWS.items()
        if pool[f"back_{window}"] is not None
    ]
    return f"Back after the first visit: {', '.join(shares) or 'too early to say'} ({users})."
