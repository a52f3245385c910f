"""Profiles a click model for its report: the importance of its columns, and what sets MLR's regions apart."""

import numpy as np

from propense.core.arrays import Floats
from propense.core.executor import Executor
from propense.encoding.feature_names import FeatureNames
from propense.encoding.raw import RawFeatures
from propense.learners.dataset import Dataset
from propense.learners.mlr.model import MLRModel
from propense.training import insights
from propense.training.ensemble import CalibratedEnsemble

ATTRIBUTED_ROWS = 2000
"""Attributions are averaged over so many rows, which bounds their cost."""
_COLUMNS_A_REGION = 2
_MIN_SHARE_OF_TOP_LIFT = 0.2
_MIN_LIFT = 1e-3
"""A column is named for a region only if its lift is noticeable, both beside the top column's and in itself."""


def profile_model(
    ensemble: CalibratedEnsemble, feature_names: FeatureNames, dataset: Dataset, raw: RawFeatures, executor: Executor
) -> tuple[tuple[float, ...], insights.Tables]:
    """Return each column's mean attribution, and the tables of importance and regions. `dataset` is `raw`, encoded."""
    dataset = dataset.resampled_evenly(ATTRIBUTED_ROWS)
    groups = feature_names.groups(raw)
    columns = [name for _, name in feature_names.columns]
    attributions = feature_names.by_column(ensemble.attributions(dataset, groups).values)

    def describe_regions(mlr: MLRModel, region_shares: Floats) -> list[str]:
        descriptions = []
        for region, row_weights in enumerate(region_shares.T):
            gate_attributions = feature_names.by_column(mlr.gate_attributions(region, dataset.design, groups))
            lifts = np.average(gate_attributions, axis=0, weights=row_weights) - gate_attributions.mean(axis=0)
            descriptions.append(_describe_region(columns, lifts))
        return descriptions

    tables = insights.regions(ensemble, dataset, dataset.y, describe_regions, executor)
    importance = insights.importance(columns, attributions)
    return tuple(attributions.mean(axis=0).tolist()), tables | {"importance": importance}


def _describe_region(columns: list[str], lifts: Floats) -> str:
    """Name the columns of greatest lift: what a column adds to the gate in the region's rows, above its mean."""
    threshold = max(_MIN_SHARE_OF_TOP_LIFT * lifts.max(), _MIN_LIFT)
    top = np.argsort(-lifts)[:_COLUMNS_A_REGION]
    names = " and ".join(columns[index] for index in top if lifts[index] > threshold)
    return f"set apart by {names}" if names else ""
