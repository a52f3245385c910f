"""k-means, with the number of clusters chosen by silhouette and stability."""

from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from propense.arrays import Floats, Ints

MOST_CHOSEN = 8
_TRIAL_ROWS, _SILHOUETTE_ROWS = 2400, 1000
_STABLE, _NEARLY_BEST = 0.8, 0.88


class Trial(NamedTuple):
    """How one number of clusters did."""

    clusters: int
    silhouette: float
    stability: float
    """The adjusted Rand index between the clusters found in two halves of the rows."""


def nearest(x: Floats, centres: Floats) -> Ints:
    """Each row's cluster. `x` is ``(n_features, n_rows)``, and `centres` ``(n_clusters, n_features)``."""
    return np.argmin([np.square(x - centre[:, None]).sum(axis=0) for centre in centres], axis=0)  # type: ignore[no-any-return]


def k_means(x: Floats, start: int | Floats, seed: int) -> Floats:
    """Centres for rows in random order, from a number of clusters or from centres to start at."""
    with _one_thread():
        centres = _fit(x[:, :_TRIAL_ROWS], start, n_init=6, random_state=seed) if isinstance(start, int) else start
        return _fit(x, len(centres), init=centres, n_init=1)


def _one_thread() -> Any:
    """The sums of several threads depend on their number."""
    import sklearn.cluster  # noqa: F401  Its thread pools must be loaded before they can be limited.

    return threadpool_limits(1)


def _fit(x: Floats, clusters: int, **options: Any) -> Floats:
    from sklearn.cluster import KMeans

    return KMeans(clusters, **options).fit(x.T).cluster_centers_  # type: ignore[no-any-return]


def try_numbers(x: Floats, most: int, seed: int) -> list[Trial]:
    """Each number of clusters from 2 up to `most`, on the first of rows in random order."""
    from sklearn.metrics import adjusted_rand_score, pairwise_distances, silhouette_score

    halves = x[:, :_TRIAL_ROWS:2], x[:, 1:_TRIAL_ROWS:2]
    most = min(most, *(np.unique(half, axis=1).shape[1] for half in halves))
    judged, trials = x[:, :_SILHOUETTE_ROWS], []
    with _one_thread():
        distances = pairwise_distances(judged.T)
        for clusters in range(2, most + 1):
            one, other = (nearest(judged, _fit(half, clusters, n_init=3, random_state=seed)) for half in halves)
            if 1 < len(np.unique(one)) < len(one):
                silhouette = float(silhouette_score(distances, one, metric="precomputed"))
                trials.append(Trial(clusters, silhouette, float(adjusted_rand_score(one, other))))
    return trials


def best_number(trials: list[Trial]) -> int:
    """The most clusters that are stable and nearly as well parted as any. Silhouette alone favours too few."""
    stable = [trial for trial in trials if trial.stability >= min(_STABLE, max(t.stability for t in trials))]
    best = max((trial.silhouette for trial in stable), default=0.0)
    return max((trial.clusters for trial in stable if trial.silhouette >= min(_NEARLY_BEST * best, best)), default=1)
