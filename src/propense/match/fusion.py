"""Fusion: a table learner orders the union of the sources' candidates.

It reads ranks, and scores against the user's other candidates, since raw ones change when the sources are refitted.
"""

import numpy as np
import polars as pl

from propense.core.arrays import Floats
from propense.core.executor import Executor
from propense.learners.attributions import FeatureGroups
from propense.learners.dataset import Dataset
from propense.match.catalog import MLR, NEIGHBOURS, POPULAR
from propense.match.pool import CandidatePool
from propense.match.sources.neighbours import likenesses
from propense.match.sources.popular import Popularity
from propense.match.sources.top_k import products
from propense.metrics.losses import probabilities
from propense.training import insights
from propense.training.config import LearnerConfig
from propense.training.context import FitContext
from propense.training.dense import DenseFit, DenseModel

CANDIDATES = 100
"""From each source, at least."""
_DEFAULTS = {"learning_rate": 0.1, "max_trees": 150, "feature_fraction": 0.5, "dense_l2": 10.0}
_RARE = 1e-6


def features(pool: CandidatePool) -> dict[str, Floats]:
    """Each name starts with its topic."""
    offer, owners, items, pasts = pool.catalog, pool.owners, pool.candidates.columns, pool.histories
    sizes = np.diff(pool.candidates.starts).clip(1)
    readings = {f"{name}: score": pool.scores(name) for name in offer.sources.names}
    neighbours = offer.sources.neighbours
    assert neighbours
    for name, own, reach in ("of the last", neighbours, 0.5), ("the closest", neighbours.sharpened, 50.0):
        readings[f"{NEIGHBOURS}: {name}"] = own.scores(pasts.weighted(reach), pool.candidates, offer.n_items)
    if offer.items.n_features:
        whole = pool.users.histories.last(200).weighted(10.0)
        readings["attributes: likeness"] = likenesses(whole, offer.traits, offer.items.n_features, pool.candidates)
    columns = {}
    for name, scores in readings.items():
        ranks = np.empty(len(scores), np.float32)
        ranks[pool.order(scores)] = pool.places
        typical = np.sqrt(np.bincount(owners, scores**2, len(sizes)) / sizes) + 1e-30
        columns[f"{name} rank"] = np.log1p(np.where(scores > 0, ranks, sizes[owners]))
        columns[name] = np.log(scores.clip(0) / typical[owners].astype(np.float32) + 0.02)
    for name, moments, half_life in (
        ("ever", pool.now, 100.0),
        ("of late", pool.now, 0.2),
        ("just now", pool.now, 0.015),
        ("at the last contact", pasts.latest, 0.04),
    ):
        shares = products(Popularity.around(moments, half_life), offer.shares, pool.candidates)
        columns[f"{POPULAR}: {name}"] = np.log(shares + _RARE)
    first, last = offer.spans[:, items]
    columns[f"{POPULAR}: since the first contact"] = (pool.now[owners] - first).clip(-0.25, 0.5)
    columns[f"{POPULAR}: since the last contact"] = (pool.now[owners] - last).clip(-0.25, 0.25)
    tastes = np.bincount(pasts.users, np.log(offer.overall[pasts.items] + _RARE), len(sizes)) / pasts.lengths.clip(1)
    columns["the user: items"] = np.log1p(pool.users.histories.lengths)[owners]
    columns["the user: time away"] = (pool.now - pasts.latest)[owners]
    columns["the user: taste for the popular"] = tastes[owners]
    return columns


def matrix(pool: CandidatePool) -> Floats:
    """`features` as learners read them."""
    return np.array(list(features(pool).values()), np.float32)


def fused(pool: CandidatePool, ranker: DenseModel | None) -> Floats:
    """Without a ranker, by reciprocal ranks (Cormack et al. 2009). A user without a past is left to MLR."""
    if ranker:
        scores = probabilities(ranker.ensemble.decision_function(ranker.inputs(matrix(pool)), Executor(1)))
    else:
        scores = np.zeros(len(pool.owners))
        for name in pool.catalog.sources.names:
            scores[pool.order(pool.scores(name))] += (0.5 if name == POPULAR else 1) / (10 + pool.places)
    return scores if pool.has_past.all() else np.where(pool.has_past[pool.owners], scores, pool.alone(MLR))


def fit_ranker(learner: LearnerConfig, learning: Dataset, valid: Dataset, executor: Executor) -> DenseFit:
    """Of the chance that a user touches a candidate in the time that follows."""
    return DenseFit(FitContext(learner, executor, defaults=_DEFAULTS), learning, valid)


def importance(ranker: DenseModel, names: list[str], sample: Dataset) -> pl.DataFrame:
    """Of each source, the attributes and the user."""
    topics, numbers = np.unique([name.partition(":")[0] for name in names], return_inverse=True)
    parts = ranker.ensemble.attributions(
        ranker.inputs(sample.resampled_evenly(3000).x), FeatureGroups(len(topics), numbers, numbers)
    )
    return insights.importance(topics.tolist(), parts.values)
