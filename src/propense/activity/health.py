"""The health check of an event log."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from propense.activity.events.history import EventLog, Histories
from propense.activity.prepare import LabelledLog
from propense.activity.sampling import SnapshotSample
from propense.core.arrays import Floats
from propense.core.executor import Executor
from propense.core.progress import counted, step
from propense.health import features, rows
from propense.health.features import TRUST_ADVICE
from propense.health.findings import NOTE, OK, Finding, Health
from propense.health.volume import missing_days_and_breaks
from propense.io.values.dates import to_minutes
from propense.io.values.days import MINUTES_A_DAY
from propense.learners.dataset import Dataset
from propense.metrics.separation import BestSplit, best_splits
from propense.training.insights import STUDIED_ROWS

QUICK_CELLS, THOROUGH_CELLS = 1_000_000, 200_000_000
"""How much of the file is read again, in all its columns, to look for duplicates."""
_NEVER_GROWING, _SOON_STEADY = (
    r"log_\w+_last|last_hour|(last_events|user):.*",
    r"(days|log_events|log_amount)_h[137]|trend",
)
_LATELY = 14


def check(
    labelled: LabelledLog,
    learning: SnapshotSample,
    test: SnapshotSample,
    trusted: Sequence[str],
    executor: Executor,
    cells: int = QUICK_CELLS,
) -> Health:
    """`trusted` are user attributes that are known to be no leak."""
    step("Checking the data")
    log, census = labelled.snapshots.log, labelled.label_counts
    described = (
        f"{counted(log.n_events, 'row')} of {counted(log.n_users, 'user')} over "
        f"{counted(log.last_day + 1 - log.first_day, 'day')}"
    )
    independent = census.rows.sum(axis=0).min() / min(census.horizon, len(census.days))
    outcome = f"snapshots of users who are {labelled.snapshots.target_spec.describe()}"
    findings = rows.size_and_balance(described, labelled.rate(labelled.whole), outcome, independent)
    findings.append(rows.dominance(np.concatenate(executor.map(_events_by_user, log.partitions)), "events"))
    findings += missing_days_and_breaks(log.volume, log.first_day, log.last_day)
    columns = log.table.common_columns
    findings += rows.rows_and_columns(_frames(log, columns), cells // len(columns), rows_should_differ=log.has_clock)

    early, late = learning.dataset.resampled_evenly(STUDIED_ROWS), test.dataset.resampled_evenly(STUDIED_ROWS)
    splits = dict(zip(learning.features, best_splits(early.x, early.y), strict=True))
    # In a log's first days nearly every feature still grows.
    settled = learning.dataset.take(np.flatnonzero(learning.days >= log.first_day + _LATELY)).resampled_evenly(
        STUDIED_ROWS
    )
    before, names = (settled, f"{_NEVER_GROWING}|{_SOON_STEADY}") if len(settled) else (early, _NEVER_GROWING)
    psis = features.drifts(*(_lately(own, learning.features, names) for own in (before, late)))
    recent = test.users[test.feature("recency") < np.log1p(_LATELY)]
    findings.append(features.drift(psis, len(np.unique(recent))))
    findings += _leaks(labelled, test, trusted)
    return Health.of(findings, features.feature_table(splits, psis))


def _events_by_user(histories: Histories) -> Floats:
    rows, counts = np.diff(histories.starts), histories.events.counts
    return np.add.reduceat(counts, histories.starts[:-1][rows > 0], dtype=np.float64) if len(counts) else rows


def _frames(log: EventLog, columns: list[str]) -> Iterator[pl.DataFrame]:
    """The file's rows, up to the last day that is used."""
    layout = log.columns
    for batch in log.table.batches(columns):
        minutes = to_minutes(batch, layout.time or "", layout.timezone, layout.date_order)
        yield batch.frame.filter(minutes < (log.last_day + 1) * MINUTES_A_DAY)


def _lately(sample: Dataset, names: Sequence[str], wanted: str) -> dict[str, Floats]:
    """Of the users seen lately. The share of those long gone only grows."""
    lately = sample.x[names.index("recency")] < np.log1p(_LATELY)
    return {name: values[lately] for name, values in zip(names, sample.x, strict=True) if re.fullmatch(wanted, name)}


def steady_features(sample: Dataset, names: Sequence[str]) -> dict[str, Floats]:
    """Those that do not grow with the length of the log."""
    return _lately(sample, names, f"{_NEVER_GROWING}|{_SOON_STEADY}")


def _leaks(labelled: LabelledLog, test: SnapshotSample, trusted: Sequence[str]) -> list[Finding]:
    """Only user attributes can leak. One that was filled in at the export shows most on the latest labelled days."""
    vocabulary = labelled.snapshots.feature_spec
    attributes = vocabulary.attributes if vocabulary else ()
    columns: dict[str, BestSplit] = {}
    honest, y = 0.0, test.dataset.y
    if attributes:
        cutoffs = np.unique(test.days)[::-1]
        cutoff = next(
            (day for day in cutoffs if min(np.bincount(y[test.days >= day] > 0, minlength=2)) >= 30), cutoffs[-1]
        )
        latest = test.dataset.take(np.flatnonzero(test.days >= cutoff)[:STUDIED_ROWS])
        splits, y = dict(zip(test.features, best_splits(latest.x, latest.y), strict=True)), latest.y
        columns = {own.column: max(splits.pop(name) for name in own.features) for own in attributes}
        honest = max(split.explained for split in splits.values())
    cure = "remove it from the --users table, or date that table's rows"
    findings = features.leaks(columns, y, honest, trusted, cure)
    if not vocabulary or not vocabulary.leaks:
        return findings
    left_out = [
        Finding("leaks", NOTE, f"{column!r} is left out as a leak: {vocabulary.left_out[column]}.", TRUST_ADVICE)
        for column in vocabulary.leaks
    ]
    return left_out + [finding for finding in findings if finding.level != OK]
