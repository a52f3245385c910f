"""Fits the curve of return and the value models, from what was known on a given day."""

from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from propense.activity.features.directions import known_signs
from propense.activity.features.past import Past
from propense.activity.fitting.future_sample import ClosedWindows, FutureSample
from propense.activity.fitting.sampling import LabelCounts
from propense.activity.forecaster import Future
from propense.activity.future.backbone import fit_backbone
from propense.activity.future.curve import ReturnCurve
from propense.activity.future.interval import TotalInterval
from propense.activity.future.seasons import Seasons
from propense.activity.future.value import SIZE_PRIOR, VALUE_PRIOR, ValueModel, size_terms, weighted_sum
from propense.activity.future.windows import WINDOW_FEATURES, Week, WindowInputs, lives_of
from propense.core.arrays import Floats, Ints
from propense.core.executor import Executor, one_blas_thread
from propense.learners.dataset import Dataset
from propense.learners.linear import LinearModel, fit_linear
from propense.metrics.losses import probabilities

_BACKBONE_ROWS = 5000
"""The latest so many rows settle the backbone's four parameters."""
_OUTLIER_SHARE = 0.01
_CURVE_L2 = 100.0
_ACTIVE_SHARE_L2 = 300.0
_SIZE_PULL = 0.03
_VALUE_PULL = 0.1
"""How hard weights are pulled to their prior, as a share of a term's sum of squares. The terms are nearly collinear."""
_SMALL_VALUE = 0.2
"""Errors are weighed against a row's forecast plus this share of the mean, so that tiny forecasts do not dominate."""
_ABSURD_SIZE = 1000
"""A return worth so many times the median one is a slip, such as a barcode typed as a price, or a class of its own."""
_MAX_GAIN = 2
"""Weights add up to at most so many times their prior's sum. More comes of one jump in size, which will not recur."""


class FutureFit:
    """The models of the future as they could have been fitted at the end of the day `as_of`.

    Args:
        sample: The snapshots. Those that are later than `as_of` are not read, nor is any later outcome.
        counts: The log's returns by day.
        as_of: The last day whose events are known.
        seasons: The yearly pattern, as known on that day.
        executor: Where to run.
        user_share: Only the users whose random number lies below this are learned from.
    """

    def __init__(
        self,
        sample: FutureSample,
        counts: LabelCounts,
        as_of: int,
        seasons: Seasons,
        executor: Executor,
        user_share: float = 1.0,
    ) -> None:
        observed = sample.observed
        self._sample = sample
        self._as_of = as_of
        self._longest_learned = int(sample.windows[-1])
        self._executor = executor
        self._is_usable = (observed.days < as_of) & (sample.user_uniforms < user_share)
        self._signs = np.append(np.zeros(len(WINDOW_FEATURES)), known_signs(observed.scales))
        self._signs[0] = 1
        past = next(iter(observed.pasts.values()))
        usable = np.flatnonzero(self._is_usable)
        latest = usable[np.argsort(observed.days[usable], kind="stable")[-_BACKBONE_ROWS:]]
        self._backbone = fit_backbone(lives_of(past.take(latest), observed.days[latest], seasons))
        self._week = Week.fit(counts.returns_until(as_of), as_of)
        x = seasons.removed_from(observed.x, observed.scales, observed.days)
        self._bounds = _bounds(x[:, usable[:: len(usable) // _BACKBONE_ROWS + 1]], self._signs)
        x = x.clip(*self._bounds[:, len(WINDOW_FEATURES) :, None])
        self._inputs = WindowInputs(x, observed.days, past, seasons, self._week, self._backbone)

    def future(self, knots: Collection[int], totals: Iterable[tuple[str, int]]) -> Future:
        """Fit the curve at `knots`, and a value model for each measure and window of `totals`."""
        learned_knots = sorted(knot for knot in knots if knot <= self._longest_learned)
        return Future(
            week=self._week,
            backbone=self._backbone,
            curve=ReturnCurve(knots=tuple(sorted(knots)), models=tuple(map(self._return_model, learned_knots))),
            values=tuple(self._value_model(measure, n_days) for measure, n_days in dict.fromkeys(totals)),
        )

    def interval(self, value_model: ValueModel) -> TotalInterval:
        """Fit the interval of a value model's totals."""
        return_model = self._return_model(value_model.learned_days)
        closed = self._closed(value_model.learned_days)
        lengths = self._lengths(closed)
        expected = value_model.learned_value(self._inputs, self._sample.observed.pasts[value_model.measure], lengths)
        probability = probabilities(return_model.log_odds(self._inputs.for_return(lengths)))
        totals = closed.totals[value_model.measure]
        return TotalInterval.fit(totals, expected[closed.rows], probability[closed.rows], closed.weights)

    def _closed(self, n_days: int) -> ClosedWindows:
        return self._sample.closed(n_days, self._as_of, self._is_usable)

    def _lengths(self, closed: ClosedWindows) -> Ints:
        """Return the length of every row's window. A row that has none gets one day, and is not learned from."""
        lengths = np.ones(len(self._is_usable), np.int64)
        lengths[closed.rows] = closed.n_days
        return lengths

    def _fit(self, features: Floats, closed: ClosedWindows, y: Floats, weights: Floats, l2: float) -> LinearModel:
        dataset = Dataset(features.take(closed.rows, axis=1), y=y, weights=weights)
        model = fit_linear(dataset, l2, self._executor, signs=self._signs)
        return replace(model, low=model.low.clip(*self._bounds), high=model.high.clip(*self._bounds))

    def _return_model(self, n_days: int) -> LinearModel:
        closed = self._closed(n_days)
        returned = (closed.totals["days"] > 0).astype(np.float64)
        return self._fit(self._inputs.for_return(self._lengths(closed)), closed, returned, closed.weights, _CURVE_L2)

    def _value_model(self, measure: str, n_days: int) -> ValueModel:
        learned_days = min(n_days, self._longest_learned)
        past = self._sample.observed.pasts[measure]
        closed = _without_absurd_sizes(self._closed(learned_days), past, measure)
        lengths = self._lengths(closed)
        n_returns = closed.totals["days"]
        features = self._inputs.for_active_share(lengths)
        # Each day of a window is one trial, so its share of days with a return weighs as many.
        active_share = self._fit(
            features, closed, n_returns / closed.n_days, closed.weights * closed.n_days, _ACTIVE_SHARE_L2
        )
        mean_size, size_weights = _fit_size(past.take(closed.rows), closed.totals[measure], n_returns, closed.weights)
        model = ValueModel(
            measure=measure,
            n_days=n_days,
            learned_days=learned_days,
            mean_size=mean_size,
            size_weights=size_weights,
            active_share=active_share,
            weights=np.array(VALUE_PRIOR),
        )
        terms = model.value_terms(self._inputs, past, lengths)[:, closed.rows]
        # A total's variance grows with its mean. Unweighted, the few largest customers would settle the weights.
        forecast = weighted_sum(model.weights, terms)
        weights = closed.weights / np.maximum(forecast + _SMALL_VALUE * forecast.mean(), 1e-300)
        return replace(model, weights=_fit_weights(terms, closed.totals[measure], weights, VALUE_PRIOR, _VALUE_PULL))


def _bounds(x: Floats, signs: Floats) -> Floats:
    """Return the least and the most that each feature counts for, ``(2, n_features)``, `WINDOW_FEATURES` first.

    An effect whose direction is not known is not carried on to outliers, whom it would make look certain to lapse.
    """
    usual = np.quantile(x, [_OUTLIER_SHARE, 1 - _OUTLIER_SHARE], axis=1).astype(np.float32)
    bounds = np.repeat(np.array([[-np.inf], [np.inf]], np.float32), len(signs), axis=1)
    is_bounded = (signs[len(WINDOW_FEATURES) :] == 0) & (usual[0] < usual[1])
    bounds[:, len(WINDOW_FEATURES) + np.flatnonzero(is_bounded)] = usual[:, is_bounded]
    return bounds


def _without_absurd_sizes(closed: ClosedWindows, past: Past, measure: str) -> ClosedWindows:
    """Leave out the rows with a total, before or after their day, that would by itself set everyone's value."""
    before = (past.total / np.maximum(past.n_returns, 1))[closed.rows]
    after = np.abs(closed.totals[measure]) / np.maximum(closed.totals["days"], 1)
    sizes = np.maximum(before, after)
    if not sizes.any():
        return closed
    return closed.take(np.flatnonzero(sizes <= _ABSURD_SIZE * np.median(sizes[sizes > 0])))


def _fit_size(past: Past, totals: Floats, n_returns: Floats, weights: Floats) -> tuple[float, Floats]:
    """Return the mean value of a return, and the weights of `size_terms`."""
    mean_size = float(past.total.sum() / max(past.n_returns.sum(), 1))
    returned = np.flatnonzero(n_returns)
    if not mean_size or not len(returned):
        return mean_size, np.array(SIZE_PRIOR)
    terms = size_terms(past.take(returned), mean_size)
    weights = (weights * n_returns)[returned] / np.sqrt(weighted_sum(np.array(SIZE_PRIOR), terms))
    return mean_size, _fit_weights(terms, totals[returned] / n_returns[returned], weights, SIZE_PRIOR, _SIZE_PULL)


def _fit_weights(terms: Floats, y: Floats, weights: Floats, prior: tuple[float, ...], pull: float) -> Floats:
    """Return non-negative weights for `terms`, ``(n_terms, n_rows)``, by least squares with a ridge about `prior`."""
    from scipy.optimize import nnls

    gram = np.einsum("an,bn->ab", terms * weights, terms)
    scale = gram.diagonal().mean()
    if not scale:
        return np.array(prior)
    targets = np.einsum("an,n->a", terms, weights * y) / scale + pull * np.array(prior)
    with one_blas_thread():
        lower = np.linalg.cholesky(gram / scale + pull * np.eye(len(prior)))
        fitted = nnls(lower.T, np.linalg.solve(lower, targets))[0]
    return fitted / max(fitted.sum() / (_MAX_GAIN * sum(prior)), 1)  # type: ignore[no-any-return]
