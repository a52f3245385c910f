"""Curves of predictions, as tables whose size does not grow with the rows."""

import numpy as np
import polars as pl

from propense.core.arrays import Bools, Floats, Ints
from propense.metrics.scorecard import calibration_bins, lower_quantiles

_N_THRESHOLDS = 200


def threshold_table(y: Floats, p: Floats, weights: Floats | None = None) -> pl.DataFrame:
    """Return the confusion matrix at each threshold, from the highest down. Its rates are the ROC and PR curves.

    A row is predicted positive if its probability `p` is at or above the threshold. The thresholds are quantiles of
    `p`: evenly spaced ones, and more among the top 2% of the rows. A row counts as often as its weight says.
    """
    row_weights = np.ones(len(y)) if weights is None else weights
    levels = np.unique(np.r_[np.linspace(0, 1, _N_THRESHOLDS + 1), 1 - np.geomspace(1e-3, 0.02, 12)])
    thresholds = np.unique(np.append(lower_quantiles(p, levels, weights), 1.0))[::-1]

    def count_at_or_above(among: Bools) -> Ints:
        first_reached = np.searchsorted(-thresholds, -p[among])
        return np.bincount(first_reached, row_weights[among], len(thresholds)).cumsum().round().astype(np.int64)

    true_positives = count_at_or_above(y > 0)
    false_positives = count_at_or_above(y == 0)
    # Every row reaches the lowest threshold.
    positives = int(true_positives[-1])
    negatives = int(false_positives[-1])
    table = pl.DataFrame({"threshold": thresholds, "tp": true_positives, "fp": false_positives})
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


def calibration_table(y: Floats, p: Floats, weights: Floats | None = None) -> pl.DataFrame:
    """Return the predicted and the observed rate in each decile of the probabilities `p`."""
    if weights is None:
        weights = np.ones(len(y))
    bins = calibration_bins(p, weights)
    counts = np.bincount(bins, weights)
    is_filled = counts > 0
    rows = counts[is_filled]
    predicted = np.bincount(bins, weights * p)[is_filled] / rows
    observed = np.bincount(bins, weights * y)[is_filled] / rows
    return pl.DataFrame({"rows": rows.round().clip(1).astype(np.int64), "predicted": predicted, "observed": observed})
