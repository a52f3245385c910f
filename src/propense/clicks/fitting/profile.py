"""Profiles a click model for its report: the importance of its columns, and MLR's regions."""

import numpy as np
import polars as pl

from propense.clicks.fitting.regions import RegionWriter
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


def profile_model(
    ensemble: CalibratedEnsemble,
    feature_names: FeatureNames,
    dataset: Dataset,
    raw: RawFeatures,
    head: pl.DataFrame,
    executor: Executor,
) -> tuple[tuple[float, ...], insights.Tables]:
    """Return each column's mean attribution, and the tables of importance and regions.

    `dataset` is `raw`, encoded. `head` is any rows as they were read, which give the texts of common values.
    """
    rows = dataset.even_rows(ATTRIBUTED_ROWS)
    sample = dataset.resampled_evenly(ATTRIBUTED_ROWS)
    groups = feature_names.groups(raw)
    columns = [name for _, name in feature_names.columns]
    attributions = feature_names.by_column(ensemble.attributions(sample, groups).values)

    def describe_regions(mlr: MLRModel, regions: list[int], shares: Floats) -> dict[str, list[str]]:
        writer = RegionWriter(feature_names, sample.design, raw.main.take(rows), groups, head)
        with_shares = list(zip(regions, np.ascontiguousarray(shares[rows].T), strict=True))
        return {
            "typical": [writer.typical(mlr, *region) for region in with_shares],
            "effects": [writer.effects(mlr, *region) for region in with_shares],
        }

    tables = insights.regions(ensemble, dataset, describe_regions, executor)
    importance = insights.importance(columns, attributions)
    return tuple(attributions.mean(axis=0).tolist()), tables | {"importance": importance}
