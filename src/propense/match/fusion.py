"""Fusion: a ranker orders the union of the sources' candidates.

It reads ranks, and scores relative to the user's other candidates, since raw scores change when sources are refitted.
"""

import numpy as np
import polars as pl

from propense.core.arrays import Floats
from propense.core.executor import Executor
from propense.learners.attributions import FeatureGroups
from propense.learners.dataset import Dataset
from propense.match.pool import CandidatePool
from propense.match.sources.popular import log_share
from propense.metrics.losses import probabilities
from propense.training import insights
from propense.training.config import LearnerConfig
from propense.training.context import FitContext
from propense.training.dense import DenseFit, DenseModel

FUSED = "fused"
"""Stands in the place of a source's name for the fusion of all of them."""
MIN_CANDIDATES = 100
"""Each source retrieves at least so many items for fusion."""

_DEFAULTS = {"learning_rate": 0.1, "max_trees": 150, "feature_fraction": 0.5, "dense_l2": 10.0}
_RELATIVE_SCORE_FLOOR = 0.02
"""Keeps the logarithm of a score of 0 finite."""
_RECIPROCAL_RANK_OFFSET = 10
_IMPORTANCE_ROWS = 3000


def ranker_features(pool: CandidatePool) -> dict[str, Floats]:
    """Return the features of every candidate by name. A name starts with its group and a colon."""
    users, candidates = pool.users, pool.candidates
    scores = {f"{name}: score": pool.scores(name) for name in pool.sources.names}
    for source in pool.sources:
        scores |= _in_group(source.KIND, source.extra_scores(users, candidates))
    if pool.catalog.attributes.n_features:
        scores["attributes: similarity"] = pool.catalog.attribute_similarity(users, candidates)

    features = _relative_features(pool, scores)
    for source in pool.sources:
        features |= _in_group(source.KIND, source.features(users, candidates))
    return features | _in_group("the user", _user_features(pool))


def _in_group(group: str, features: dict[str, Floats]) -> dict[str, Floats]:
    return {f"{group}: {name}": values for name, values in features.items()}


def _relative_features(pool: CandidatePool, named_scores: dict[str, Floats]) -> dict[str, Floats]:
    """Return the log of each score's rank, and of its ratio to the root mean square of its user's scores."""
    user_rows = pool.user_rows
    n_candidates = np.diff(pool.candidates.starts).clip(1)
    features = {}
    for name, scores in named_scores.items():
        ranks = np.empty(len(scores), np.float32)
        ranks[pool.argsort(scores)] = pool.positions
        rms = np.sqrt(np.bincount(user_rows, scores**2, len(n_candidates)) / n_candidates) + 1e-30
        features[f"{name} rank"] = np.log1p(np.where(scores > 0, ranks, n_candidates[user_rows]))
        features[name] = np.log(scores.clip(0) / rms[user_rows].astype(np.float32) + _RELATIVE_SCORE_FLOOR)
    return features


def _user_features(pool: CandidatePool) -> dict[str, Floats]:
    users = pool.users
    histories = users.histories
    log_popularity = log_share(pool.catalog.popularity[histories.items])
    by_user = {
        "items": np.log1p(users.full_histories.lengths),
        "time away": users.now - histories.latest,
        "taste for the popular": np.bincount(histories.users, log_popularity, len(users)) / histories.lengths.clip(1),
    }
    return {name: values[pool.user_rows] for name, values in by_user.items()}


def final_scores(pool: CandidatePool, source: str, ranker: DenseModel | None) -> Floats:
    """Return the scores that order the lists: those of one `source`, or for `FUSED` those of the ranker."""
    if source != FUSED:
        return pool.scores_with_fallback(source)
    scores = _ranker_scores(pool, ranker) if ranker else _reciprocal_rank_scores(pool)
    has_history = pool.users.has_history
    if has_history.all():
        return scores
    # The ranker has learned only from users with a history.
    return np.where(has_history[pool.user_rows], scores, pool.scores_with_fallback(pool.sources.cold_start.KIND))


def _ranker_scores(pool: CandidatePool, ranker: DenseModel) -> Floats:
    x = np.array(list(ranker_features(pool).values()), np.float32)
    return probabilities(ranker.ensemble.decision_function(ranker.inputs(x), Executor(1)))


def _reciprocal_rank_scores(pool: CandidatePool) -> Floats:
    """Return the weighted sum over the sources of ``1 / (offset + rank)`` (Cormack et al. 2009)."""
    scores = np.zeros(len(pool.user_rows))
    for source in pool.sources:
        order = pool.argsort(pool.scores(source.KIND))
        scores[order] += source.FUSION_WEIGHT / (_RECIPROCAL_RANK_OFFSET + pool.positions)
    return scores


def fit_ranker(learner: LearnerConfig, train: Dataset, valid: Dataset, executor: Executor) -> DenseFit:
    """Fit the probability that a user touches a candidate in the time that follows."""
    return DenseFit(FitContext(learner, executor, defaults=_DEFAULTS), train, valid)


def importance(ranker: DenseModel, feature_names: list[str], examples: Dataset) -> pl.DataFrame:
    """Return how much the ranker relies on each source, on the attributes and on the user."""
    groups, group_of_feature = np.unique([name.partition(":")[0] for name in feature_names], return_inverse=True)
    inputs = ranker.inputs(examples.resampled_evenly(_IMPORTANCE_ROWS).x)
    attributions = ranker.ensemble.attributions(inputs, FeatureGroups(len(groups), group_of_feature, group_of_feature))
    return insights.importance(groups.tolist(), attributions.values)
