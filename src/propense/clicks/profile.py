"""What a click model goes by: the importance of its columns, and MLR's regions."""

import numpy as np

from propense.core.arrays import Floats
from propense.core.executor import Executor
from propense.encoding.feature_names import FeatureNames
from propense.encoding.raw import RawFeatures
from propense.learners.dataset import Dataset
from propense.learners.mlr.model import MLRModel
from propense.training import insights
from propense.training.ensemble import CalibratedEnsemble

_EXPLAINED_ROWS = 2000


def profile_model(
    predictor: CalibratedEnsemble, legend: FeatureNames, sample: Dataset, raw: RawFeatures, executor: Executor
) -> tuple[tuple[float, ...], insights.Tables]:
    """Each column's mean contribution, and the tables. `sample` is `raw`, encoded."""
    sample, topics = sample.resampled_evenly(_EXPLAINED_ROWS), legend.groups(raw)
    names = [name for _, name in legend.columns]
    parts = legend.by_column(predictor.attributions(sample, topics).values)

    def describe(member: MLRModel, shares: Floats) -> list[str]:
        """The columns that do most to draw each region's rows into it."""
        texts = []
        for region, own in enumerate(shares.T):
            pulls = legend.by_column(member.gate_attributions(region, sample.design, topics))
            lean = np.average(pulls, 0, own) - pulls.mean(axis=0)
            texts.append(
                " and ".join(names[at] for at in np.argsort(-lean)[:2] if lean[at] > max(0.2 * lean.max(), 1e-3))
            )
        return [f"set apart by {text}" * bool(text) for text in texts]

    tables = insights.regions(predictor, sample, sample.y, describe, executor)
    return tuple(parts.mean(axis=0).tolist()), tables | {"importance": insights.importance(names, parts)}
