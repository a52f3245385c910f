"""Splits a learner's log-odds into what each topic, a group of related features, adds to them.

Trees give path contributions (Saabas 2014): each split passes the change in its node's value to its feature. Linear
parts give weight times value. The rest give integrated gradients (Sundararajan et al. 2017) from a row of zeros, which
is the average row where features are standardised, and a row of unknown IDs where they are not.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import singledispatch
from typing import NamedTuple

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.compilation import kernel
from propense.core.design_matrix import DesignMatrix
from propense.core.executor import Executor
from propense.core.simd import Lanes, lanes, load, total
from propense.core.sparse import CsrMatrix
from propense.learners.dataset import ModelInputs
from propense.learners.fm.model import FMModel, forward, squared_lengths
from propense.learners.forest import ForestModel, of_rate
from propense.learners.gbdt import GBDTModel
from propense.learners.gbdt_lr import LEAF_VALUE, GBDTLRModel
from propense.learners.mlp import MLPModel, through
from propense.learners.mlr.model import MLRModel, finish, log_odds_of_sums
from propense.learners.trees import TreeEnsemble

_ONE_THREAD = Executor(1)
_POINTS, _WEIGHTS = np.polynomial.legendre.leggauss(6)
_PATH = list(zip(((_POINTS + 1) / 2).tolist(), (_WEIGHTS / 2).tolist(), strict=True))
"""Where gradients are taken between the row of zeros and a row, and what each weighs."""


class FeatureGroups(NamedTuple):
    """The topic, from 0 up to `size`, of each feature of the two forms of input."""

    size: int
    dense: Ints
    sparse: Ints


class Attributions(NamedTuple):
    """A row's result is `base` plus its `values`, ``(n_rows, n_topics)``."""

    base: float
    values: Floats

    def through(self, base: float, results: Floats) -> "Attributions":
        """The parts of a rising function of the result, which maps `self.base` to `base` and the rows to `results`."""
        change, wanted = self.values.sum(axis=1), results - base
        is_clear = np.abs(change) > 1e-9
        slopes = np.divide(wanted, change, out=np.ones(len(change)), where=is_clear)
        return Attributions(base, self.values * slopes[:, None])

    def centred(self, means: Sequence[float]) -> "Attributions":
        """Against a row whose parts are `means`."""
        return Attributions(self.base + sum(means), self.values - np.array(means))

    def completed(self, results: Floats) -> "Attributions":
        """With the small error of a numerical integral shared out by size."""
        sizes = np.abs(self.values) + 1e-12
        gap = results - self.base - self.values.sum(axis=1)
        return Attributions(self.base, self.values + sizes * (gap / sizes.sum(axis=1))[:, None])


@singledispatch
def attributions(member: object, inputs: ModelInputs, topics: FeatureGroups) -> Attributions:
    """The parts of each row's log-odds."""
    raise TypeError(f"{type(member).__name__} is no learner")


@attributions.register
def _of_boosted(member: GBDTModel, inputs: ModelInputs, topics: FeatureGroups) -> Attributions:
    linear, x = member.linear, np.ascontiguousarray(inputs.x)
    by_topic = np.zeros((topics.size, x.shape[1]))
    _add_linear(x, linear.coef, linear.centre, linear.low, linear.high, topics.dense, by_topic)
    base, values = _of_trees(member.trees, x, topics.dense, topics.size)
    return Attributions(linear.intercept + base, values + by_topic.T)


@attributions.register
def _of_forest(member: ForestModel, inputs: ModelInputs, topics: FeatureGroups) -> Attributions:
    base, values = _of_trees(member.trees, np.ascontiguousarray(inputs.x), topics.dense, topics.size)
    rates = Attributions(base / len(member.trees), values / len(member.trees))
    return rates.through(float(of_rate(np.array(rates.base))), of_rate(rates.base + rates.values.sum(axis=1)))


@attributions.register
def _of_network(member: MLPModel, inputs: ModelInputs, topics: FeatureGroups) -> Attributions:
    x, (first, *later) = member.scaler.standardised(inputs.x), member.layers
    moved, biases = through(first[:-1], x), first[-1, :, None]
    slopes = np.zeros_like(moved)
    for point, weight in _PATH:
        sums = member.sums(biases + moved * np.float32(point))
        back = np.full_like(sums[-1], weight)
        for layer, below in zip(later[::-1], sums[-2::-1], strict=True):
            back = through(np.ascontiguousarray(layer[:-1].T), back) * (below > 0)
        slopes += back
    by_feature = through(np.ascontiguousarray(first[:-1].T), slopes) * x
    values = np.zeros((topics.size, x.shape[1]))
    for topic, own in zip(topics.dense, by_feature, strict=True):
        values[topic] += own
    base = member.sums(np.ascontiguousarray(biases))[-1].item()
    return Attributions(base, values.T).completed(member.sums(biases + moved)[-1][0])


@attributions.register
def _of_mixture(member: MLRModel, inputs: ModelInputs, topics: FeatureGroups) -> Attributions:
    head = member.head
    sums = inputs.design.times(member.weights, _ONE_THREAD, head.width)

    def slopes_at(point: float) -> Floats:
        """Of the log-odds, from those of a click's loss, which is ``-log(sigmoid(z))``."""
        own, ones = sums * sums.dtype.type(point), np.ones(len(sums))
        z = log_odds_of_sums(own.copy(), member.intercepts, head)
        finish(own, ones, ones, member.intercepts, head)
        return own * -(1 + np.exp(z))[:, None]  # type: ignore[no-any-return]

    values = _of_entries(inputs.design, member.weights, np.sum([w * slopes_at(point) for point, w in _PATH], 0), topics)
    base = log_odds_of_sums(np.zeros((1, head.width), sums.dtype), member.intercepts, head).item()
    return Attributions(base, values).completed(log_odds_of_sums(sums, member.intercepts, head))


@attributions.register
def _of_factors(member: FMModel, inputs: ModelInputs, topics: FeatureGroups) -> Attributions:
    """Each feature gets its weight and half of each of its pairs, which is the integral exactly."""
    design, k = inputs.design, member.n_factors
    slopes = forward(inputs, member.table, k, _ONE_THREAD)[1] / 2
    slopes[:, k] = 1
    with_itself = squared_lengths(member.table, k) / 2
    values = _of_entries(design, member.table, slopes, topics)
    return Attributions(
        float(member.intercept_state[0]), values - _of_entries(design.squared, with_itself, slopes[:, k:], topics)
    )


@attributions.register
def _of_leaves(member: GBDTLRModel, inputs: ModelInputs, topics: FeatureGroups) -> Attributions:
    """Each tree holds its leaves' weights, and an inner node the mean of its children."""
    design, leaves, weights = inputs.design, member.leaves, member.linear.weights
    base = float(member.linear.intercepts[0, 0])
    values = _of_entries(design, weights[leaves.n_nodes :], np.ones((len(design), 1)), topics)
    x, first = design.dense(leaves.columns), 0
    for trees in filter(len, leaves.halves):
        own = weights[first : (first := first + len(trees.values)), 0].astype(np.float64) * LEAF_VALUE / 2
        for node in np.flatnonzero(~trees.is_leaf)[::-1]:
            own[node] = own[trees.children[node]].mean()
        parts = _of_trees(replace(trees, values=own), x, topics.sparse[leaves.columns], topics.size)
        base, values = base + parts.base, values + parts.values
    return Attributions(base, values)


def gate_attributions(member: MLRModel, region: int, design: DesignMatrix, topics: FeatureGroups) -> Floats:
    """What each topic adds to a region's gate, over the mean gate: ``(n_rows, n_topics)``."""
    m, slopes = member.head.regions, np.zeros((len(design), member.head.width))
    slopes[:, :m] = (np.arange(m) == region) - 1 / m
    return _of_entries(design, member.weights, slopes, topics)


def _of_trees(trees: TreeEnsemble, x: Floats, topic_of_feature: Ints, n_topics: int) -> Attributions:
    """What a path gives each topic depends only on its leaf, so a row costs one look-up a tree."""
    paths, out = np.zeros((len(trees.values), n_topics)), np.zeros((x.shape[1], n_topics))
    _follow_paths(trees.children, topic_of_feature[trees.features], trees.values, paths)
    for first in range(0, len(out), 4096):
        _add_rows(trees.leaves(np.ascontiguousarray(x[:, first : first + 4096])), paths, out[first : first + 4096])
    return Attributions(float(trees.values[trees.roots].sum()), out)


def _of_entries(design: DesignMatrix, table: Floats, slopes: Floats, topics: FeatureGroups) -> Floats:
    out, slopes = np.zeros((len(design), topics.size)), np.ascontiguousarray(slopes, table.dtype)
    _add_entries(design.joined(), table, slopes, lanes(slopes.shape[1]), topics.sparse, out)
    return out


@kernel
def _follow_paths(children: Ints, topics: Ints, values: Floats, paths: Floats) -> None:
    for node in range(len(values)):
        for child in children[node]:
            if child != node:
                for topic in range(paths.shape[1]):
                    paths[child, topic] = paths[node, topic]
                paths[child, topics[node]] += values[child] - values[node]


@kernel
def _add_rows(leaves: Ints, paths: Floats, out: Floats) -> None:
    for row in range(len(out)):
        for leaf in leaves[row]:
            for topic in range(out.shape[1]):
                out[row, topic] += paths[np.uint32(leaf), topic]


@kernel
def _add_linear(x: Floats, coef: Floats, centre: Floats, low: Floats, high: Floats, topics: Ints, out: Floats) -> None:
    for feature in range(len(coef)):
        weight, middle, least, most = coef[feature], centre[feature], low[feature], high[feature]
        values, sums = x[feature], out[topics[feature]]
        for row in range(len(sums)):
            sums[row] += weight * (min(max(values[row], least), most) - middle)


@kernel
def _add_entries(block: CsrMatrix, table: Floats, slopes: Floats, width: Lanes, topics: Ints, out: Floats) -> None:
    starts, columns, values = block
    for row in range(len(out)):
        slope = load(slopes, row, 0, width)
        for entry in range(starts[row], starts[row + 1]):
            part = total(load(table, columns[entry], 0, width) * slope)
            out[row, topics[columns[entry]]] += part * values[entry] if len(values) else part
