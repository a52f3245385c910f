"""The health check of a table of impressions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import polars as pl

from propense.clicks.encoded import Encoded
from propense.clicks.holdout import TEST_SHARE, group_uniforms, ranks
from propense.clicks.reading import Impressions
from propense.clicks.schema import Schema
from propense.core.arrays import Bools, Floats
from propense.core.progress import counted, step
from propense.encoding.feature_names import NUMBER, ROWS, FeatureNames
from propense.health import features, rows
from propense.health.findings import NOTE, OK, Finding, Health
from propense.health.period import DailyVolume, latest_minute
from propense.health.totals import LEAK
from propense.health.volume import missing_days_and_breaks
from propense.io.values.days import MINUTES_A_DAY, NO_TIME
from propense.learners.trees import TreeEnsemble
from propense.metrics.separation import BestSplit, best_splits
from propense.training import insights
from propense.training.config import LearnerConfig

_STUDIED_CELLS, _FEWEST_STUDIED_ROWS = 240_000, 4000
_COMMON_ROWS = 30


@dataclass(frozen=True)
class CheckedRows:
    """The findings, and the sample of the training rows that they were made on."""

    health: Health
    encoded: Encoded
    head: pl.DataFrame

    def rules(self, tree: TreeEnsemble | None = None, encoded: Encoded | None = None) -> pl.DataFrame:
        """Those of a shallow tree on the sample, or of the model's own `tree` on its rows."""
        encoded = encoded or self.encoded
        legend = FeatureNames(encoded.encoder)
        return insights.rules(tree, encoded.dataset, legend.readable, partial(legend.conditions, self.head))


def check_rows(
    impressions: Impressions,
    scope: str,
    frames: Iterable[pl.DataFrame],
    most_rows: int,
    schema: Schema,
    seed: int,
    leaks: Sequence[str] = (),
) -> CheckedRows:
    """`scope` says which rows of the table `impressions` are. `frames` are its rows as they were read.

    `leaks` are the columns that were left out for having been computed from the labels.
    """
    step("Checking the data")
    y, minutes = impressions.y, impressions.minutes[impressions.minutes != NO_TIME]
    described = f"{scope}{counted(len(y), 'row')}, with {counted(y.sum(), 'click')}"
    findings = rows.size_and_balance(described, float(y.mean()), "clicks", min(y.sum(), len(y) - y.sum()))
    if schema.viewer:
        findings.append(rows.dominance(np.unique(impressions.users(schema), return_counts=True)[1], "rows"))
    if len(minutes):  # The days at either end may be cut short, or strays.
        latest_minute(minutes)  # It names the strays.
        first, last = np.quantile(minutes, [0.005, 0.995], method="nearest") // MINUTES_A_DAY
        volume = DailyVolume(*np.unique(minutes // MINUTES_A_DAY, return_counts=True))
        findings += missing_days_and_breaks(volume, int(first) + 1, int(last) - 1)
    should_differ = bool(schema.group) or 20 * len(np.unique(minutes[:50_000])) > min(len(y), 50_000)
    head = next(frames := iter(frames))
    findings += rows.rows_and_columns(chain([head], frames), most_rows, rows_should_differ=should_differ)

    rank = ranks(impressions, seed, by_time=len(minutes) > 0)
    is_test = rank < np.quantile(rank, TEST_SHARE)
    size = max(_STUDIED_CELLS // len(schema.fields), _FEWEST_STUDIED_ROWS)
    early, late = _some(impressions, ~is_test, size, seed), _some(impressions, is_test, size // 2, seed)
    encoded = Encoded.fit(early, schema, LearnerConfig(seed=seed), ("trees",))
    more, table = _check_features(encoded, early, late, schema)
    if leaks:
        findings += [
            Finding("leaks", NOTE, f"{name!r} is left out as {LEAK}.", features.TRUST_ADVICE) for name in leaks
        ]
        more = [finding for finding in more if (finding.check, finding.level) != ("leaks", OK)]
    return CheckedRows(Health.of(findings + more, table), encoded, head)


def _some(impressions: Impressions, among: Bools, size: int, seed: int) -> Impressions:
    """About `size` rows, in whole groups unless those are too large."""
    at = np.flatnonzero(among)
    drawn = at[group_uniforms(impressions.groups[at], seed, 3) < size / max(len(at), 1)]
    return impressions.take(drawn if size / 2 < len(drawn) < 2 * size else at[:: len(at) // size + 1])


def _check_features(
    encoded: Encoded, early: Impressions, late: Impressions, schema: Schema
) -> tuple[list[Finding], pl.DataFrame]:
    """A column is judged by its best feature. Its drift is that of its number, or of how common its IDs are."""
    legend, sample = FeatureNames(encoded.encoder), encoded.dataset
    splits: dict[str, BestSplit] = {}
    for at, split in enumerate(best_splits(sample.x, sample.y)):
        column = legend.field(at).column
        splits[column] = max(split, splits.get(column, split))
    # A libsvm row is all the features in one column, and they may well explain the label.
    trusted = [*schema.trusted, *(field.column for field in schema.fields if field.kind == "sparse")]
    # Both sides are encoded alike, as rows that were not counted.
    early_x, late_x = (encoded.held_out(own).x if len(late) else sample.x[:, :0] for own in (early, late))
    before, after = {}, {}
    for at in legend.readable:
        field, kind = legend.field(at), legend.dense[at].kind
        if kind == NUMBER:
            before[field.column], after[field.column] = early_x[at], late_x[at]
        elif kind == ROWS and field.kind in ("id", "flag"):
            before[field.column], after[field.column] = _commonness(early_x[at]), _commonness(late_x[at])
    psis = features.drifts(before, after)
    findings = features.leaks(splits, sample.y, 0.0, trusted, "leave it out with --ignore")
    return [*findings, features.drift(psis, len(np.unique(late.groups)))], features.feature_table(splits, psis)


def _commonness(log_rows: Floats) -> Floats:
    """An ID's rows in training. Rare and new IDs are all one."""
    return np.maximum(log_rows, np.log1p(_COMMON_ROWS))
