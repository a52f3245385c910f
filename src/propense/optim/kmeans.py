"""k-means, with the number of clusters chosen by silhouette and stability."""

from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from propense.core.arrays import Floats, Ints

MOST_CHOSEN, _MOST_SLICES = 8, 5
_TRIAL_ROWS, _SILHOUETTE_ROWS = 2400, 1000
_STABLE, _NEARLY, _WEAK, _CLEAR_GAP = 0.75, 0.82, 0.42, 0.04


class Trial(NamedTuple):
    """How one number of clusters did."""

    clusters: int
    silhouette: float
    stability: float
    """The adjusted Rand index between the clusters found in two halves of the rows."""
    borderline: float
    """The share of rows that are nearly as close to another centre as to their own."""


def nearest(x: Floats, centres: Floats) -> Ints:
    """Each row's cluster. `x` is ``(n_features, n_rows)``, and `centres` ``(n_clusters, n_features)``."""
    return _squared_distances(x, centres).argmin(axis=0)  # type: ignore[no-any-return]


def _squared_distances(x: Floats, centres: Floats) -> Floats:
    return np.array([sum(np.square(values - own) for values, own in zip(x, centre, strict=True)) for centre in centres])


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
            centres = [_fit(half, clusters, n_init=3, random_state=seed) for half in halves]
            one, other = (nearest(judged, own) for own in centres)
            if 1 < len(np.unique(one)) < len(one):
                silhouette = float(silhouette_score(distances, one, metric="precomputed"))
                trials.append(
                    Trial(clusters, silhouette, float(adjusted_rand_score(one, other)), _borderline(judged, centres[0]))
                )
    return trials


def _borderline(x: Floats, centres: Floats) -> float:
    nearest_two = np.sqrt(np.sort(_squared_distances(x, centres), axis=0)[:2])
    return float(np.mean(nearest_two[0] > 0.75 * nearest_two[1]))


def best_number(trials: list[Trial]) -> int:
    """The stable number with the best silhouette.

    Silhouette favours two even where users form one continuum, so two must also have a clear gap between them. Where
    every silhouette is weak, segments only slice that continuum, and a few more slices tell more.
    """
    two = next((trial for trial in trials if trial.clusters == 2), Trial(1, 0.0, 1.0, 0.0))
    stable = [trial for trial in trials if trial.clusters > 2 and trial.stability >= _STABLE]
    best = max(stable, key=lambda trial: trial.silhouette, default=two)
    if two.borderline < _CLEAR_GAP and best.silhouette < _NEARLY * two.silhouette:
        return two.clusters
    near = [trial.clusters for trial in stable if trial.silhouette >= _NEARLY * best.silhouette]
    return max([best.clusters, *(number for number in near if number <= _MOST_SLICES and best.silhouette < _WEAK)])
