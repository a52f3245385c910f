"""The health check of an event log."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from propense.activity.events.history import EventLog, Histories
from propense.activity.fitting.prepare import LabelledLog
from propense.activity.fitting.sampling import SnapshotSample
from propense.core.arrays import Floats
from propense.core.executor import Executor
from propense.core.progress import counted, step
from propense.health import features, rows
from propense.health.features import TRUST_ADVICE
from propense.health.findings import NOTE, OK, Finding, Health
from propense.health.volume import check_daily_volume
from propense.io.values.dates import to_minutes
from propense.io.values.days import MINUTES_PER_DAY
from propense.learners.dataset import Dataset
from propense.metrics.separation import BestSplit, best_splits
from propense.training.insights import REPORT_ROWS

QUICK_CELLS = 1_000_000
THOROUGH_CELLS = 200_000_000
"""How much of the file is read again, in all its columns, to look for duplicates: in training, and by ``check``."""
_NEVER_GROWING = r"log_\w+_last|last_hour|(last_events|user):.*"
"""The features that do not grow with the length of the log."""
_STEADY = _NEVER_GROWING + r"|(days|log_events|log_amount)_h[137]|trend"
"""Those, and the ones that stop growing after about `_RECENT_DAYS`."""
_RECENT_DAYS = 14
_MIN_OF_A_LABEL = 30
"""The test for leaks goes back from the last day until it has so many rows of each label."""


def check_health(
    labelled: LabelledLog,
    training: SnapshotSample,
    test: SnapshotSample,
    trusted: Sequence[str],
    executor: Executor,
    cells: int = QUICK_CELLS,
) -> Health:
    """Check a log's size, balance, missing days, duplicates, drift and leaks.

    Args:
        labelled: The log.
        training: The snapshots of the training period.
        test: Those of the test period.
        trusted: User attributes that are known to be no leak.
        executor: Where to run.
        cells: How many of the file's cells to read again.
    """
    step("Checking the data")
    log = labelled.snapshots.log
    counts = labelled.label_counts
    size = (
        f"{counted(log.n_events, 'row')} of {counted(log.n_users, 'user')} over "
        f"{counted(log.last_day + 1 - log.first_day, 'day')}"
    )
    # A user's rows within one horizon are nearly one observation.
    n_independent = counts.n_rows.sum(axis=0).min() / min(counts.horizon, len(counts.days))
    outcome = f"snapshots of users who are {labelled.snapshots.target_spec.describe()}"
    findings = rows.check_size_and_balance(size, labelled.return_rate(labelled.all_days), outcome, n_independent)
    findings.append(rows.check_dominance(np.concatenate(executor.map(_events_by_user, log.partitions)), "events"))
    n_discounted = int(np.count_nonzero(~counts.is_ordinary))
    findings += check_daily_volume(log.volume, log.first_day, log.last_day, n_discounted)
    columns = log.table.common_columns
    findings += rows.check_rows_and_columns(
        _frames(log, columns), cells // len(columns), rows_should_differ=log.has_clock
    )

    studied = training.dataset.resampled_evenly(REPORT_ROWS)
    splits = dict(zip(training.features, best_splits(studied.x, studied.y), strict=True))
    psis = _drifts(training, test, log.first_day)
    recent_users = test.user_hashes[test.feature("recency") < np.log1p(_RECENT_DAYS)]
    findings.append(features.check_drift(psis, len(np.unique(recent_users))))
    findings += _leaks(labelled, test, trusted)
    return Health.of(findings, features.feature_table(splits, psis))


def _drifts(training: SnapshotSample, test: SnapshotSample, first_day: int) -> dict[str, float]:
    """Return the population stability index, from training to test, of each feature that should have stayed alike."""
    # In a log's first days nearly every feature still grows.
    settled = training.dataset.take(np.flatnonzero(training.days >= first_day + _RECENT_DAYS))
    before = settled.resampled_evenly(REPORT_ROWS)
    pattern = _STEADY
    if not len(before):
        before = training.dataset.resampled_evenly(REPORT_ROWS)
        pattern = _NEVER_GROWING
    after = test.dataset.resampled_evenly(REPORT_ROWS)
    return features.feature_psis(
        _of_recent_users(before, training.features, pattern), _of_recent_users(after, training.features, pattern)
    )


def _events_by_user(histories: Histories) -> Floats:
    n_rows = np.diff(histories.starts)
    counts = histories.events.counts
    return np.add.reduceat(counts, histories.starts[:-1][n_rows > 0], dtype=np.float64) if len(counts) else n_rows


def _frames(log: EventLog, columns: list[str]) -> Iterator[pl.DataFrame]:
    """Yield the file's rows, up to the last day that is used."""
    for batch in log.table.batches(columns):
        minutes = to_minutes(batch, log.columns.time or "", log.columns.timezone, log.columns.date_order)
        yield batch.frame.filter(minutes < (log.last_day + 1) * MINUTES_PER_DAY)


def _of_recent_users(dataset: Dataset, names: Sequence[str], pattern: str) -> dict[str, Floats]:
    """Return the features that match `pattern`, for the users seen lately. The share of those long gone only grows."""
    is_recent = dataset.x[names.index("recency")] < np.log1p(_RECENT_DAYS)
    return {
        name: values[is_recent] for name, values in zip(names, dataset.x, strict=True) if re.fullmatch(pattern, name)
    }


def steady_features(dataset: Dataset, names: Sequence[str]) -> dict[str, Floats]:
    """Return the features that do not grow with the length of the log, for the users seen lately."""
    return _of_recent_users(dataset, names, _STEADY)


def _leaks(labelled: LabelledLog, test: SnapshotSample, trusted: Sequence[str]) -> list[Finding]:
    """Report the user attributes that were left out as leaks, and any that predict too well. Nothing else can leak."""
    feature_spec = labelled.snapshots.feature_spec
    by_attribute: dict[str, BestSplit] = {}
    best_honest = 0.0
    y = test.dataset.y
    if feature_spec and feature_spec.attributes:
        latest = _latest_rows(test)
        y = latest.y
        splits = dict(zip(test.features, best_splits(latest.x, y), strict=True))
        for attribute in feature_spec.attributes:
            by_attribute[attribute.column] = max(splits.pop(name) for name in attribute.features)
        best_honest = max(split.explained for split in splits.values())
    cure = "remove it from the --users table, or date that table's rows"
    findings = features.check_leaks(by_attribute, y, best_honest, trusted, cure)
    if not feature_spec or not feature_spec.leaks:
        return findings
    left_out = [
        Finding("leaks", NOTE, f"{column!r} is left out as a leak: {feature_spec.left_out[column]}.", TRUST_ADVICE)
        for column in feature_spec.leaks
    ]
    return left_out + [finding for finding in findings if finding.level != OK]


def _latest_rows(test: SnapshotSample) -> Dataset:
    """Return the rows of the last labelled days, on which a column that was filled in at the export shows most."""
    for first_day in np.unique(test.days)[::-1]:
        is_late = test.days >= first_day
        if min(np.bincount(test.dataset.y[is_late] > 0, minlength=2)) >= _MIN_OF_A_LABEL:
            break
    return test.dataset.take(np.flatnonzero(is_late)[:REPORT_ROWS])
