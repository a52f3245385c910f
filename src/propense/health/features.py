"""Checks of single features: one that gives the label away, and ones that have drifted."""

from collections.abc import Mapping, Sequence

import polars as pl

from propense.core.arrays import Floats
from propense.health.findings import NOTE, OK, STOP, WARNING, Finding
from propense.io.table import listed, normalise_name
from propense.metrics.separation import BestSplit, psi

TRUST_ADVICE = "If it is truly known beforehand, name it with --trust."

_GIVES_AWAY, _SUSPECT = 0.8, 0.45
"""Shares of the label's impurity that one split removes."""
_FEWEST_OF_A_LABEL, _SURE_ROWS = 15, 50
_DRIFTED = 0.25


def feature_table(splits: Mapping[str, BestSplit], drift: Mapping[str, float]) -> pl.DataFrame:
    """One row a feature."""
    rows = [(name, own.gini_decrease, own.gain_ratio, drift.get(name)) for name, own in splits.items()]
    schema = {"feature": pl.String, "gini_decrease": pl.Float64, "gain_ratio": pl.Float64, "psi": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")


def leaks(
    columns: Mapping[str, BestSplit], y: Floats, honest: float, trusted: Sequence[str], cure: str
) -> list[Finding]:
    """From the best split of each of the user's own columns. `honest` is the most that a leak-free feature explains."""
    findings, rarer = [], min(y.sum(), len(y) - y.sum())
    for name, split in columns.items():
        if (
            normalise_name(name) in map(normalise_name, trusted)
            or rarer < _FEWEST_OF_A_LABEL
            or split.explained < 1.1 * honest
        ):
            continue
        advice = f"If it is filled in after the outcome, {cure}. {TRUST_ADVICE}"
        text = (
            f"one split on it removes {split.explained:.0%} of the Gini impurity (gain ratio {split.gain_ratio:.2f})."
        )
        if split.explained >= _GIVES_AWAY:
            findings.append(Finding("leaks", STOP, f"{name!r} gives the label away: {text}", advice))
        elif split.explained >= _SUSPECT:
            findings.append(Finding("leaks", WARNING, f"{name!r} may give the label away: {text}", advice))
        elif split.sure_rows >= max(_SURE_ROWS, 0.03 * rarer):
            text = f"{name!r} may give the label away: it picks out {split.sure_rows / rarer:.0%} of the rarer outcome"
            level = WARNING if split.sure_rows >= 0.3 * rarer else NOTE
            findings.append(Finding("leaks", level, f"{text} without one mistake.", advice))
    return findings or [Finding("leaks", OK, "No column gives the label away.")]


def drifts(before: Mapping[str, Floats], after: Mapping[str, Floats]) -> dict[str, float]:
    """The PSI of each feature, if there are rows on both sides."""
    return {name: psi(own, after[name]) for name, own in before.items() if len(own) and len(after[name])}


def drifted(psis: Mapping[str, float], fewest: int) -> list[str]:
    """The furthest first. `fewest` is the number of independent rows on the smaller side: with few, PSI is high."""
    return sorted(
        (name for name, own in psis.items() if own > _DRIFTED + 40 / max(fewest, 1)), key=lambda name: -psis[name]
    )


def drift(psis: Mapping[str, float], fewest: int) -> Finding:
    """See `drifted`."""
    moved = drifted(psis, fewest)
    if not psis:
        return Finding("drift", OK, "Drift was not measured: it needs a training period and a later one.")
    if not moved:
        most = max(psis.values())
        return Finding(
            "drift", OK, f"No feature has moved between training and test beyond chance (PSI up to {most:.2f})."
        )
    return Finding(
        "drift",
        WARNING,
        f"Between training and test, {listed(moved, 4)} moved (PSI up to {psis[moved[0]]:.2f}).",
        "The test figures include this change. Retrain often, and check whether tracking changed.",
    )
