"""Checks of single features: one that gives the label away, and ones that have drifted."""

from collections.abc import Mapping, Sequence

import polars as pl

from propense.core.arrays import Floats
from propense.health.findings import NOTE, OK, STOP, WARNING, Finding
from propense.io.table import normalise_name, quote_names
from propense.metrics.separation import BestSplit, psi

TRUST_ADVICE = "If it is truly known beforehand, name it with --trust."

# Shares of the label's Gini impurity that one split removes.
_LEAK_EXPLAINED = 0.8
_SUSPECT_EXPLAINED = 0.45
_MARGIN_OVER_LEAK_FREE = 1.1
"""A column is suspected only if it explains this many times as much as the best feature known to be leak-free."""
_MIN_RARE_ROWS = 15
"""With fewer rows of the rarer label, a split may separate them by chance."""

# A partial leak picks out rows of the rarer label without a mistake: at least this many, and these shares of them.
_MIN_SURE_ROWS = 50
_SURE_SHARE_FOR_NOTE = 0.03
_SURE_SHARE_FOR_WARNING = 0.3

_DRIFT_PSI = 0.25
"""The conventional PSI of a major shift."""
_CHANCE_PSI_TIMES_ROWS = 40
"""Sampling noise adds to the PSI in inverse proportion to the rows, so the threshold rises by this over the rows."""


def feature_table(splits: Mapping[str, BestSplit], drift: Mapping[str, float]) -> pl.DataFrame:
    """Tabulate each feature's best split and its PSI, where `drift` has one."""
    rows = [(name, split.gini_decrease, split.gain_ratio, drift.get(name)) for name, split in splits.items()]
    schema = {"feature": pl.String, "gini_decrease": pl.Float64, "gain_ratio": pl.Float64, "psi": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")


def check_leaks(
    columns: Mapping[str, BestSplit], y: Floats, leak_free_explained: float, trusted: Sequence[str], remedy: str
) -> list[Finding]:
    """Check for columns that give the label away.

    Args:
        columns: The best split of each input column.
        y: The labels that the splits were found on.
        leak_free_explained: The largest share of the impurity that a feature known to be leak-free explains.
        trusted: The columns that the user has declared to be known beforehand.
        remedy: The advice for a real leak, as a clause.
    """
    n_rare = min(y.sum(), len(y) - y.sum())
    trusted_names = {normalise_name(name) for name in trusted}
    advice = f"If it is filled in after the outcome, {remedy}. {TRUST_ADVICE}"
    findings = []
    for name, split in columns.items():
        if normalise_name(name) in trusted_names or n_rare < _MIN_RARE_ROWS:
            continue
        if split.explained < _MARGIN_OVER_LEAK_FREE * leak_free_explained:
            continue
        if finding := _leak_finding(name, split, n_rare, advice):
            findings.append(finding)
    return findings or [Finding(check="leaks", level=OK, text="No column gives the label away.")]


def _leak_finding(name: str, split: BestSplit, n_rare: float, advice: str) -> Finding | None:
    effect = f"one split on it removes {split.explained:.0%} of the Gini impurity (gain ratio {split.gain_ratio:.2f})."
    if split.explained >= _LEAK_EXPLAINED:
        level = STOP
        text = f"{name!r} gives the label away: {effect}"
    elif split.explained >= _SUSPECT_EXPLAINED:
        level = WARNING
        text = f"{name!r} may give the label away: {effect}"
    elif split.pure_rows >= max(_MIN_SURE_ROWS, _SURE_SHARE_FOR_NOTE * n_rare):
        level = WARNING if split.pure_rows >= _SURE_SHARE_FOR_WARNING * n_rare else NOTE
        text = (
            f"{name!r} may give the label away: it picks out {split.pure_rows / n_rare:.0%} of the rarer outcome "
            "without one mistake."
        )
    else:
        return None
    return Finding(check="leaks", level=level, text=text, advice=advice)


def feature_psis(before: Mapping[str, Floats], after: Mapping[str, Floats]) -> dict[str, float]:
    """Return the PSI of each feature that has values both `before` and `after`."""
    return {name: psi(values, after[name]) for name, values in before.items() if len(values) and len(after[name])}


def drifted_features(psis: Mapping[str, float], n_independent: int) -> list[str]:
    """Return the features whose PSI shows drift beyond chance, the highest first.

    `n_independent` is the number of independent rows in the smaller of the two samples.
    """
    threshold = _DRIFT_PSI + _CHANCE_PSI_TIMES_ROWS / max(n_independent, 1)
    names = [name for name, value in psis.items() if value > threshold]
    return sorted(names, key=lambda name: -psis[name])


def check_drift(psis: Mapping[str, float], n_independent: int) -> Finding:
    """Report the features that `drifted_features` finds between training and test."""
    moved = drifted_features(psis, n_independent)
    if not psis:
        return Finding(
            check="drift", level=OK, text="Drift was not measured: it needs a training period and a later one."
        )
    if not moved:
        max_psi = max(psis.values())
        return Finding(
            check="drift",
            level=OK,
            text=f"No feature has moved between training and test beyond chance (PSI up to {max_psi:.2f}).",
        )
    return Finding(
        check="drift",
        level=WARNING,
        text=f"Between training and test, {quote_names(moved, 4)} moved (PSI up to {psis[moved[0]]:.2f}).",
        advice="The test figures include this change. Retrain often, and check whether tracking changed.",
    )
