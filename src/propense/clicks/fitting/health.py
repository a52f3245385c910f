"""The health check of a table of impressions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import polars as pl

from propense.clicks.data.holdout import HEALTH_STREAM, TEST_SHARE, group_uniforms, holdout_ranks
from propense.clicks.data.reading import Impressions
from propense.clicks.fitting.encoded import EncodedRows
from propense.clicks.schema import Schema
from propense.clicks.wording import LabelWords
from propense.core.arrays import Bools, Floats, Ints
from propense.core.progress import counted, step
from propense.encoding.feature_names import NUMBER, ROWS, FeatureNames
from propense.health import features, rows
from propense.health.findings import NOTE, OK, Finding, Health
from propense.health.label_aggregates import LEAK
from propense.health.period import DailyVolume, find_stray_times
from propense.health.volume import check_daily_volume
from propense.io.values.days import MINUTES_PER_DAY, NO_TIME
from propense.learners.trees import TreeEnsemble
from propense.metrics.separation import BestSplit, best_splits
from propense.training import insights
from propense.training.config import LearnerConfig

_SAMPLE_CELLS = 240_000
"""The features are checked on a sample of about so many cells, which bounds the cost of a wide table."""
_MIN_SAMPLE_ROWS = 4000
_MAX_MEAN_REPEATS = 10
"""For the test of leaks, weighted rows are repeated at most so often on average."""
_COMMON_ID_ROWS = 30
"""For drift, all IDs with fewer training rows count as equally rare."""
_TIMED_ROWS = 50_000
_MAX_ROWS_A_MINUTE = 20
"""With fewer rows than this to a minute, among the first `_TIMED_ROWS`, the time should tell rows apart."""


@dataclass(frozen=True)
class CheckedRows:
    """The findings, and the sample of the training rows that they were made on."""

    health: Health
    encoded: EncodedRows
    head: pl.DataFrame

    def rules(self, tree: TreeEnsemble | None = None, encoded: EncodedRows | None = None) -> pl.DataFrame:
        """Return the rules of a shallow tree fitted to the sample, or of a model's `tree` on its `encoded` rows."""
        encoded = encoded or self.encoded
        names = FeatureNames(encoded.encoder)
        return insights.rules(tree, encoded.dataset, names.readable, partial(names.conditions, self.head))


def check_rows(
    impressions: Impressions,
    scope: str,
    frames: Iterable[pl.DataFrame],
    max_rows: int,
    schema: Schema,
    seed: int,
    leaks: Sequence[str] = (),
) -> CheckedRows:
    """Check a table's size, balance, days, rows and columns, and its features for leaks and drift.

    Args:
        impressions: The rows to check.
        scope: The words that say which of the table's rows these are, such as ``"A sample of "``. Empty for all.
        frames: The table's rows as they were read.
        max_rows: The number of rows of `frames` to look at.
        schema: The table's columns.
        seed: The seed of the samples.
        leaks: The columns that were left out for having been computed from the labels.
    """
    step("Checking the data")
    y = impressions.y
    minutes = impressions.minutes[impressions.minutes != NO_TIME]
    findings = _check_size_and_balance(impressions, scope, schema)
    if schema.user_id_column:
        users = np.unique(impressions.user_hashes(schema), return_inverse=True)[1]
        findings.append(rows.check_dominance(np.bincount(users, impressions.weights), "rows"))
    if len(minutes):
        findings += _check_days(minutes)
    has_fine_times = _MAX_ROWS_A_MINUTE * len(np.unique(minutes[:_TIMED_ROWS])) > min(len(y), _TIMED_ROWS)
    should_differ = bool(schema.group) or has_fine_times
    frames = iter(frames)
    head = next(frames)
    findings += rows.check_rows_and_columns(chain([head], frames), max_rows, rows_should_differ=should_differ)

    rank = holdout_ranks(impressions, seed, by_time=len(minutes) > 0)
    is_test = rank < np.quantile(rank, TEST_SHARE)
    size = max(_SAMPLE_CELLS // len(schema.fields), _MIN_SAMPLE_ROWS)
    train = _sample(impressions, ~is_test, size, seed)
    test = _sample(impressions, is_test, size // 2, seed)
    encoded = EncodedRows.fit(train, schema, LearnerConfig(seed=seed), ("trees",))
    on_features, table = _check_features(encoded, train, test, schema)
    if leaks:
        findings += [
            Finding("leaks", NOTE, f"{name!r} is left out as {LEAK}.", features.TRUST_ADVICE) for name in leaks
        ]
        on_features = [finding for finding in on_features if (finding.check, finding.level) != ("leaks", OK)]
    return CheckedRows(health=Health.of(findings + on_features, table), encoded=encoded, head=head)


def _check_size_and_balance(impressions: Impressions, scope: str, schema: Schema) -> list[Finding]:
    """Check the weighted click rate, and the number of independent cases: rows, or the impressions of totals."""
    if schema.weighting.is_totals:
        noun = "impression"
        n_clicks = round(impressions.n_clicks)
        n_misses = round((impressions.n_impressions - n_clicks) * schema.weighting.negatives_kept)
    else:
        noun = "row"
        n_clicks = int(impressions.y.sum())
        n_misses = len(impressions) - n_clicks
    positive = LabelWords.of(schema.label).positive
    described = f"{scope}{counted(n_clicks + n_misses, noun)}, with {counted(n_clicks, positive)}"
    rate = impressions.n_clicks / impressions.n_impressions
    return rows.check_size_and_balance(described, rate, f"{positive}s", min(n_clicks, n_misses))


def _check_days(minutes: Ints) -> list[Finding]:
    """Look for missing days and breaks in volume. The days at either end may be cut short, and are not checked."""
    strays = find_stray_times(minutes)
    strays.report()
    first_day = strays.bulk_start // MINUTES_PER_DAY
    last_day = strays.bulk_end // MINUTES_PER_DAY
    volume = DailyVolume(*np.unique(minutes // MINUTES_PER_DAY, return_counts=True))
    return check_daily_volume(volume, first_day + 1, last_day - 1)


def _sample(impressions: Impressions, among: Bools, size: int, seed: int) -> Impressions:
    """Return about `size` of the rows that `among` marks, in whole groups unless those are too large."""
    indices = np.flatnonzero(among)
    sampled = indices[group_uniforms(impressions.groups[indices], seed, HEALTH_STREAM) < size / max(len(indices), 1)]
    if not size / 2 < len(sampled) < 2 * size:
        sampled = indices[:: len(indices) // size + 1]
    return impressions.take(sampled)


def _check_features(
    encoded: EncodedRows, train: Impressions, test: Impressions, schema: Schema
) -> tuple[list[Finding], pl.DataFrame]:
    """Return the findings on leaks and drift, and a table of the columns.

    A column separates the labels as well as its best feature does. Its drift from `train` to `test` is that of its
    number, or of how common its IDs are.
    """
    names = FeatureNames(encoded.encoder)
    sample = encoded.dataset
    if schema.weighting.is_weighted:
        sample = sample.take(_written_out(sample.weights))
    splits: dict[str, BestSplit] = {}
    for index, split in enumerate(best_splits(sample.x, sample.y)):
        column = names.field(index).column
        splits[column] = max(split, splits.get(column, split))
    # A libsvm row is all the features in one column, and they may well explain the label.
    trusted = [*schema.trusted, *(field.column for field in schema.fields if field.kind == "sparse")]
    # Both sides are encoded alike, as rows that were not counted.
    if len(test):
        x_train = encoded.transform(train).resampled_evenly(len(train)).x
        x_test = encoded.transform(test).resampled_evenly(len(test)).x
    else:
        x_train = x_test = sample.x[:, :0]
    before, after = {}, {}
    for index in names.readable:
        field = names.field(index)
        kind = names.dense[index].kind
        if kind == NUMBER:
            before[field.column], after[field.column] = x_train[index], x_test[index]
        elif kind == ROWS and field.kind in ("id", "flag"):
            before[field.column], after[field.column] = _commonness(x_train[index]), _commonness(x_test[index])
    psis = features.feature_psis(before, after)
    findings = features.check_leaks(splits, sample.y, 0.0, trusted, "leave it out with --ignore")
    return [*findings, features.check_drift(psis, len(np.unique(test.groups)))], features.feature_table(splits, psis)


def _written_out(weights: Floats) -> Ints:
    """Return indices in which each row stands about as often as its weight says, but only so many in all."""
    ends = np.cumsum(weights)
    size = int(np.clip(ends[-1], len(weights), _MAX_MEAN_REPEATS * len(weights)))
    indices: Ints = np.searchsorted(ends, (np.arange(size) + 0.5) * ends[-1] / size)
    return indices


def _commonness(log_rows: Floats) -> Floats:
    """Return the log of each ID's training rows, with one value for all rare and new IDs."""
    return np.maximum(log_rows, np.log1p(_COMMON_ID_ROWS))
