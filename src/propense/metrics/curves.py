"""Curves of predictions, as tables whose size does not grow with the rows."""

import numpy as np
import polars as pl

from propense.core.arrays import Floats, Ints
from propense.metrics.scorecard import calibration_bins

_N_THRESHOLDS = 200


def threshold_table(y: Floats, p: Floats) -> pl.DataFrame:
    """Return the confusion matrix at each threshold, from the highest down. Its rates are the ROC and PR curves.

    A row is predicted positive if its probability `p` is at or above the threshold. The thresholds are quantiles of
    `p`: evenly spaced ones, and more among the top 2% of the rows.
    """
    levels = np.unique(np.r_[np.linspace(0, 1, _N_THRESHOLDS + 1), 1 - np.geomspace(1e-3, 0.02, 12)])
    thresholds = np.unique(np.append(np.quantile(p, levels, method="lower"), 1.0))[::-1]

    def count_at_or_above(scores: Floats) -> Ints:
        return len(scores) - np.searchsorted(np.sort(scores), thresholds)

    positives = int(y.sum())
    negatives = len(y) - positives
    table = pl.DataFrame(
        {"threshold": thresholds, "tp": count_at_or_above(p[y > 0]), "fp": count_at_or_above(p[y == 0])}
    )
    return table.with_columns(
        fn=positives - pl.col("tp"),
        tn=negatives - pl.col("fp"),
        precision=(pl.col("tp") / (pl.col("tp") + pl.col("fp"))).fill_nan(None),
        recall=pl.col("tp") / max(positives, 1),
        false_positive_rate=pl.col("fp") / max(negatives, 1),
    )


def cost_table(thresholds: pl.DataFrame) -> pl.DataFrame:
    """Return the cost curve of a `threshold_table` (Drummond and Holte 2006).

    It gives the least normalised expected cost, over all thresholds, at each probability cost.
    """
    costs = np.linspace(0, 1, 101)
    false_negative_rates = 1 - thresholds["recall"].to_numpy()
    false_positive_rates = thresholds["false_positive_rate"].to_numpy()
    lines = np.outer(costs, false_negative_rates) + np.outer(1 - costs, false_positive_rates)
    return pl.DataFrame({"probability_cost": costs, "normalised_cost": lines.min(axis=1)})


def calibration_table(y: Floats, p: Floats) -> pl.DataFrame:
    """Return the predicted and the observed rate in each decile of the probabilities `p`."""
    bins = calibration_bins(p)
    counts = np.bincount(bins)
    is_filled = counts > 0
    rows = counts[is_filled]
    predicted = np.bincount(bins, p)[is_filled] / rows
    observed = np.bincount(bins, y)[is_filled] / rows
    return pl.DataFrame({"rows": rows, "predicted": predicted, "observed": observed})
