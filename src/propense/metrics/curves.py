"""Curves of predictions, as tables whose size does not grow with the rows."""

import numpy as np
import polars as pl

from propense.core.arrays import Floats
from propense.metrics.scorecard import calibration_bins

_POINTS = 200


def threshold_table(y: Floats, p: Floats) -> pl.DataFrame:
    """The confusion matrix where rows at or above each threshold are called positive, from none of them to all.

    Its rates are the ROC and the precision-recall curve.
    """
    shares = np.unique(np.r_[np.linspace(0, 1, _POINTS + 1), 1 - np.geomspace(1e-3, 0.02, 12)])
    thresholds = np.unique(np.append(np.quantile(p, shares, method="lower"), 1.0))[::-1]
    hits, false_alarms = (
        len(own) - np.searchsorted(own, thresholds) for own in (np.sort(p[y > 0]), np.sort(p[y == 0]))
    )
    positives, negatives = int(y.sum()), len(y) - int(y.sum())
    table = pl.DataFrame({"threshold": thresholds, "tp": hits, "fp": false_alarms})
    return table.with_columns(
        fn=positives - pl.col("tp"),
        tn=negatives - pl.col("fp"),
        precision=(pl.col("tp") / (pl.col("tp") + pl.col("fp"))).fill_nan(None),
        recall=pl.col("tp") / max(positives, 1),
        false_positive_rate=pl.col("fp") / max(negatives, 1),
    )


def cost_table(thresholds: pl.DataFrame) -> pl.DataFrame:
    """The cost curve (Drummond and Holte 2006): the least normalised expected cost at each probability cost."""
    costs = np.linspace(0, 1, 101)
    missed, false_alarms = 1 - thresholds["recall"].to_numpy(), thresholds["false_positive_rate"].to_numpy()
    lines = np.outer(costs, missed) + np.outer(1 - costs, false_alarms)
    return pl.DataFrame({"probability_cost": costs, "normalised_cost": lines.min(axis=1)})


def calibration_table(y: Floats, p: Floats) -> pl.DataFrame:
    """The predicted and the observed rate in each tenth of the rows, by probability."""
    bins = calibration_bins(p)
    rows = np.bincount(bins)
    predicted, observed = (np.bincount(bins, term)[rows > 0] / rows[rows > 0] for term in (p, y))
    return pl.DataFrame({"rows": rows[rows > 0], "predicted": predicted, "observed": observed})
