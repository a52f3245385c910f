"""Finds out how many impressions a table's rows stand for: one each, a weight, or the totals of a report."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from propense.clicks.data.labels import LabelReader
from propense.clicks.schema import ColumnSpec, Weighting
from propense.core.arrays import Floats
from propense.core.errors import InputError
from propense.io.roles import proposed_by_name
from propense.io.roles.evidence import as_text
from propense.io.sampling import sample_rows
from propense.io.table import Batch, Table, find_column, normalise_name, quote_names
from propense.io.values.labels import LABEL_WORDS
from propense.io.values.numbers import NumberColumn

_SAMPLE_ROWS = 20_000
_MIN_PAIRS = 8
"""So many combinations of values must have both a row of clicks and a row of misses."""
_MIN_SHARE_OF_SEVERAL_CLICKS = 0.01
"""A label that is above 1 in fewer rows has stray values, and is no number of clicks."""
_MIN_COUNT_RATIO = 3
"""A count that is so many times as large in the misses as in the clicks may well be their number."""
_NORMALISED_MEANS = 0.95, 1.05
_MAX_REPEATS = 10
"""Typical weights from 1 up to this are taken as numbers of impressions. Others have a scale of their own."""


def find_totals(table: Table, head: pl.DataFrame, spec: ColumnSpec, decimal: str | None) -> tuple[str, str] | None:
    """Return the columns of clicks and of impressions, if the label is a number of clicks. `head` is the first rows."""
    if spec.impressions and spec.weight:
        raise InputError("--impressions and --weight both say how much a row counts. Give one of them.")
    if spec.impressions == "" or spec.weight:
        return None
    columns = _open_columns(table, spec)
    labels = [*proposed_by_name(columns, "label"), *proposed_by_name(columns, "clicks")]
    if spec.label:
        labels = [find_column(spec.label, table.columns, table.name)]
    if spec.impressions:
        if not labels:
            raise InputError(f"{table.name}: name the column with the number of clicks with --label.")
        impressions = find_column(spec.impressions, table.columns, table.name)
        label = next(iter(proposed_by_name(labels, "clicks")), labels[0])
        if label == impressions:
            raise InputError(f"--impressions names the label, {label!r}. It takes the number of times shown.")
        return label, impressions

    candidates = [name for name in proposed_by_name(columns, "impressions") if name not in labels]
    if not candidates:
        return None
    for label in labels:
        is_yes_or_no = as_text(head[label]).drop_nulls().str.to_lowercase().is_in(LABEL_WORDS).all()
        is_named_as_count = bool(proposed_by_name([label], "clicks"))
        if is_yes_or_no and not is_named_as_count:
            return None
        clicks = _numbers(table, head[label], decimal)
        if np.mean(clicks > 1) >= _MIN_SHARE_OF_SEVERAL_CLICKS or (is_named_as_count and (clicks > 1).any()):
            return label, candidates[0]
        if is_yes_or_no:
            if (clicks <= _numbers(table, head[candidates[0]], decimal)).all():
                raise InputError(
                    f"{table.name}: {label!r} may be the number of clicks among each row's {candidates[0]!r}. If so, "
                    f"say --impressions {candidates[0]!r}, and otherwise --impressions ''."
                )
            return None
    return None


def find_weighting(table: Table, head: pl.DataFrame, label: str, spec: ColumnSpec, decimal: str | None) -> Weighting:
    """Return the weighting of a table whose `label` says yes or no. `head` is its first rows."""
    if spec.weight:
        weight = find_column(spec.weight, table.columns, table.name)
        if weight == label:
            raise InputError(f"--weight names the label, {label!r}. It takes a column that says how much a row counts.")
    else:
        weight = "" if spec.weight == "" else _find_weight(table, head, label, spec, decimal)
    if not weight:
        return Weighting()

    y, weights = _sample(table, label, weight, decimal)
    is_count = bool(proposed_by_name([weight], "row count")) and _is_larger_in_misses(y, weights)
    if _are_whole(weights) and (is_count or _are_paired(_rows_by_label(head, label, weight))):
        return Weighting(weight=weight, is_totals=True)
    return Weighting(weight=weight, unit=_unit(y[weights > 0], weights[weights > 0]))


def columns_kept_from_features(table: Table, spec: ColumnSpec, weighting: Weighting) -> dict[str, str]:
    """Return the columns that are weights, or that were summed over a row's impressions, each with the reason."""
    columns = _open_columns(table, spec)
    reasons = dict.fromkeys(proposed_by_name(columns, "weight"), "is a weight")
    if weighting.is_totals:
        outcomes = [name for role in ("clicks", "impressions", "outcome") for name in proposed_by_name(columns, role)]
        reasons |= dict.fromkeys(outcomes, "is known only after the impressions")
    return reasons | dict.fromkeys(weighting.columns, "is a weight")


def was_sampled(table: Table, label: str, weighting: Weighting, rate: float, decimal: str | None) -> bool:
    """Return whether a later table has lost misses as the table of training had, whose true click rate was `rate`.

    It has, unless its own rate is much nearer to `rate` as it stands than with the misses weighted up.
    """
    reader = LabelReader(table, label, weighting, decimal)
    try:
        labels = reader.read(Batch(sample_rows(table, reader.columns, _SAMPLE_ROWS), str)).usable()
    except InputError:  # A sampled row does not know its line, so the full reading is left to name it.
        return True
    clicks, misses = (counts.sum() + 0.5 for counts in labels.clicks_and_misses(1.0))
    excess_log_odds = np.log(clicks / misses) - np.log(rate / (1 - rate))
    return bool(abs(excess_log_odds + np.log(weighting.negatives_kept)) < abs(excess_log_odds) + np.log(1.5))


def _find_weight(table: Table, head: pl.DataFrame, label: str, spec: ColumnSpec, decimal: str | None) -> str:
    """Return the column of weights or counts, or ``""``. A name such as ``weight`` or ``count`` needs evidence."""
    columns = [name for name in _open_columns(table, spec) if name != label]
    if named := proposed_by_name(columns, "weight"):
        if len(named) > 1:
            raise InputError(f"{table.name}: {quote_names(named)} could each be the weight. Choose one with --weight.")
        return named[0]
    counts = proposed_by_name(columns, "row count")
    for name in [*counts, *proposed_by_name(columns, "bare weight")]:
        if head.width <= 2:
            break
        first_values = _numbers(table, head[name], decimal)
        if np.mean(first_values >= 0) < 0.5:
            continue
        rows_by_label = _rows_by_label(head, label, name)
        if _are_paired(rows_by_label):
            return name
        y, values = _sample(table, label, name, decimal)
        if not len(y) or y.min() == y.max() or values.min() <= 0 or values.min() == values.max():
            continue
        if name in counts:
            # The first rows of a table that is sorted by its label can show no pairs.
            may_have_pairs = _count_pairs(rows_by_label) >= _MIN_PAIRS or head[label].n_unique() == 1
            is_ambiguous = may_have_pairs and _are_whole(values) and _is_larger_in_misses(y, values)
        elif np.ptp(values[y == 0]) == np.ptp(values[y == 1]) == 0:
            return name  # It makes up for a sampling of one label.
        else:
            is_normalised = _NORMALISED_MEANS[0] < values.mean() < _NORMALISED_MEANS[1]
            starts_at_one = values.min() == 1 and np.mean(values == 1) > 1 / _MAX_REPEATS
            is_ambiguous = is_normalised or starts_at_one
        if is_ambiguous:
            raise InputError(
                f"{table.name}: {name!r} may say how much each row counts. If so, say --weight {name!r}. "
                "If it is a feature, say --weight ''."
            )
    return ""


def _open_columns(table: Table, spec: ColumnSpec) -> list[str]:
    """Return the columns of which the user has not said what they are."""
    stated: Sequence[str] = (*spec.ids, *spec.numbers, *spec.lists, *spec.ignore, *spec.user_features)
    roles = (spec.time, spec.clock, spec.group, spec.user, spec.item, *(spec.position or ()))
    taken = {normalise_name(name) for name in (*stated, *roles) if name}
    return [name for name in table.columns if normalise_name(name) not in taken]


def _numbers(table: Table, values: pl.Series, decimal: str | None) -> Floats:
    """Return a column's numbers, with NaN for any other cell."""
    if not (values.dtype.is_numeric() or values.dtype == pl.String):
        return np.full(len(values), np.nan)
    return NumberColumn(table, values.name, decimal, ".").parse(values)[0].to_numpy()


def _sample(table: Table, label: str, column: str, decimal: str | None) -> tuple[Floats, Floats]:
    """Return the labels and a column's numbers, of rows from all over the table that have both."""
    frame = sample_rows(table, [label, column], _SAMPLE_ROWS)
    try:
        y = LabelReader(table, label, Weighting(), decimal).read(Batch(frame, str)).y
    except InputError:  # A sampled row does not know its line, so the full reading is left to name it.
        return np.empty(0), np.empty(0)
    values = _numbers(table, frame[column], decimal)
    has_both = ~np.isnan(y + values)
    return y[has_both], values[has_both]


def _rows_by_label(head: pl.DataFrame, label: str, count: str) -> Floats:
    """Return the rows of either label, ``(n_combinations, 2)``, for each combination of values that has several."""
    # A column that numbers the rows would hide the combinations.
    keys = [
        values.name
        for values in head.drop(label, count)
        if values.dtype != pl.Object and values.hash().n_unique() < head.height
    ]
    if not keys:
        return np.empty((0, 2))
    combinations = np.unique(head.select(keys).hash_rows().to_numpy(), return_inverse=True)[1]
    labels = head[label].hash()
    is_like_first = (labels == labels[0]).to_numpy()
    rows = np.column_stack([np.bincount(combinations, is_like_first), np.bincount(combinations, ~is_like_first)])
    several: Floats = rows[rows.sum(axis=1) > 1]
    return several


def _count_pairs(rows_by_label: Floats) -> int:
    return int(rows_by_label.all(axis=1).sum())


def _are_paired(rows_by_label: Floats) -> bool:
    """Return whether combinations have as many rows of clicks as of misses, far more exactly than chance allows.

    Among single impressions, the squared difference of the two is on average at least the number of rows.
    """
    imbalance = np.sum(np.diff(rows_by_label) ** 2)
    return _count_pairs(rows_by_label) >= _MIN_PAIRS and bool(2 * (imbalance + _MIN_PAIRS) <= rows_by_label.sum())


def _are_whole(values: Floats) -> bool:
    return bool((values == values.round()).all())


def _is_larger_in_misses(y: Floats, values: Floats) -> bool:
    return 0 < y.sum() < len(y) and bool(np.median(values[y == 0]) > _MIN_COUNT_RATIO * np.median(values[y == 1]))


def _unit(y: Floats, weights: Floats) -> float:
    """Return the weight of one independent observation, against which the learners' penalties are set.

    What a table can teach is bounded by its rarer label, so the mean weight of that label's rows is taken.
    """
    if not len(y):
        return 1.0
    is_rare = y == (np.average(y, weights=weights) < 0.5)
    typical = float(weights[is_rare].mean() if is_rare.any() else weights.mean())
    return 1.0 if 1 <= typical <= _MAX_REPEATS else typical


def with_negatives_kept(weighting: Weighting, share: float | None) -> Weighting:
    """Return the weighting with the share of the misses that the user says the log has kept, if they do."""
    if share is None:
        return weighting
    if not 0 < share <= 1:
        raise InputError(f"--negatives-kept takes a share above 0 and up to 1, not {share}.")
    return replace(weighting, negatives_kept=float(share))
