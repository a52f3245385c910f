"""k-means, with the number of clusters chosen by silhouette and stability."""

from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from propense.core.arrays import Floats, Ints

MAX_AUTO_CLUSTERS = 8
"""The largest number of clusters that is chosen automatically."""

_TRIAL_ROWS = 2400
"""Restarts and trials use only this many rows, for speed."""
_SILHOUETTE_ROWS = 1000
"""The silhouette needs the distance between every two rows, so it uses fewer still."""
_MIN_STABILITY = 0.75
"""At this adjusted Rand index, two halves of the rows count as giving much the same clusters."""
_NEAR_BEST = 0.82
"""A silhouette of this share of another counts as about as good."""
_WEAK_SILHOUETTE = 0.42
"""Below this, the clusters only slice a continuum, and up to `_MAX_SLICES` are preferred to fewer."""
_MAX_SLICES = 5
_BORDERLINE_RATIO = 0.75
"""A row is borderline if its distance to the nearest centre exceeds this share of that to the next."""
_MAX_BORDERLINE_SHARE = 0.04
"""Two clusters have a clear gap between them if less than this share of the rows is borderline."""


class Trial(NamedTuple):
    """The quality of the clustering with one number of clusters."""

    clusters: int
    silhouette: float
    stability: float
    """The adjusted Rand index between the clusters found in two halves of the rows."""
    borderline: float
    """The share of rows that are nearly as close to another centre as to their own."""


def assign_clusters(x: Floats, centres: Floats) -> Ints:
    """Return each row's cluster. `x` is ``(n_features, n_rows)``, and `centres` is ``(n_clusters, n_features)``."""
    return _squared_distances(x, centres).argmin(axis=0)  # type: ignore[no-any-return]


def _squared_distances(x: Floats, centres: Floats) -> Floats:
    """Return the squared Euclidean distances, ``(n_clusters, n_rows)``."""
    return np.array(
        [sum(np.square(values - mean) for values, mean in zip(x, centre, strict=True)) for centre in centres]
    )


def k_means(x: Floats, start: int | Floats, seed: int) -> Floats:
    """Cluster the rows, and return the centres ``(n_clusters, n_features)``.

    Args:
        x: ``(n_features, n_rows)``, with the rows in random order.
        start: The number of clusters, or the centres to start from.
        seed: The seed of the random restarts.
    """
    with _one_thread():
        centres = _fit(x[:, :_TRIAL_ROWS], start, n_init=6, random_state=seed) if isinstance(start, int) else start
        return _fit(x, len(centres), init=centres, n_init=1)


def _one_thread() -> Any:
    """Limit scikit-learn to one thread, since the sums of several depend on their number."""
    import sklearn.cluster  # noqa: F401  Its thread pools must be loaded before they can be limited.

    return threadpool_limits(1)


def _fit(x: Floats, clusters: int, **options: Any) -> Floats:
    from sklearn.cluster import KMeans

    return KMeans(clusters, **options).fit(x.T).cluster_centers_  # type: ignore[no-any-return]


def try_cluster_counts(x: Floats, limit: int, seed: int) -> list[Trial]:
    """Try each number of clusters from 2 to `limit`. `x` is ``(n_features, n_rows)``, with the rows in random order."""
    from sklearn.metrics import adjusted_rand_score, pairwise_distances, silhouette_score

    halves = x[:, :_TRIAL_ROWS:2], x[:, 1:_TRIAL_ROWS:2]
    max_clusters = min(limit, *(np.unique(half, axis=1).shape[1] for half in halves))
    sample = x[:, :_SILHOUETTE_ROWS]
    trials = []
    with _one_thread():
        distances = pairwise_distances(sample.T)
        for n_clusters in range(2, max_clusters + 1):
            centres, other_centres = (_fit(half, n_clusters, n_init=3, random_state=seed) for half in halves)
            labels = assign_clusters(sample, centres)
            if 1 < len(np.unique(labels)) < len(labels):  # Otherwise the silhouette is undefined.
                trial = Trial(
                    clusters=n_clusters,
                    silhouette=float(silhouette_score(distances, labels, metric="precomputed")),
                    stability=float(adjusted_rand_score(labels, assign_clusters(sample, other_centres))),
                    borderline=_borderline_share(sample, centres),
                )
                trials.append(trial)
    return trials


def _borderline_share(x: Floats, centres: Floats) -> float:
    nearest_two = np.sqrt(np.sort(_squared_distances(x, centres), axis=0)[:2])
    return float(np.mean(nearest_two[0] > _BORDERLINE_RATIO * nearest_two[1]))


def choose_cluster_count(trials: list[Trial]) -> int:
    """Choose the number of clusters: among the stable ones, that with the best silhouette.

    Silhouette favours two even where users form one continuum, so two must also have a clear gap between them. Where
    every silhouette is weak, segments only slice that continuum, and a few more slices tell more.
    """
    one_cluster = Trial(clusters=1, silhouette=0.0, stability=1.0, borderline=0.0)
    two = next((trial for trial in trials if trial.clusters == 2), one_cluster)
    stable = [trial for trial in trials if trial.clusters > 2 and trial.stability >= _MIN_STABILITY]
    best = max(stable, key=lambda trial: trial.silhouette, default=two)
    if two.borderline < _MAX_BORDERLINE_SHARE and best.silhouette < _NEAR_BEST * two.silhouette:
        return two.clusters
    candidates = [best.clusters]
    if best.silhouette < _WEAK_SILHOUETTE:
        near_best = [trial for trial in stable if trial.silhouette >= _NEAR_BEST * best.silhouette]
        candidates += [trial.clusters for trial in near_best if trial.clusters <= _MAX_SLICES]
    return max(candidates)
