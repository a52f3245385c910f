"""MLR's compiled loops. Prediction and both solvers share one forward and backward pass, `_to_odds` and `_head`.

A row of weights, like a row of their sums, is ``[gates | experts | cascade | bias]``. `top` holds two more
rows: the intercepts, and the weights of the cascade's output as a feature.
"""

from typing import Any, NamedTuple

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.compilation import bare_kernel, inlined, kernel, prefetch
from propense.core.simd import Lanes, Vector, at_least, at_most, exp, largest, load, store, total, zeros
from propense.core.sparse import CsrMatrix

_SUREST = 40.0
_AHEAD, _BLOCK_ROWS = 40, 64
_WARM_UP = 200.0
"""Penalties wait until the intercepts' squared gradients sum to this, or they would erase the gates' start."""


class Head(NamedTuple):
    """Which parts a row has. Without regions the model is LR, and the cascade is all of it."""

    regions: int
    cascade: bool
    bias: bool

    @property
    def width(self) -> int:
        """The weights that a feature has."""
        return 2 * self.regions + self.cascade + self.bias


class Steps(NamedTuple):
    """The online solver's settings. A feature's rate is ``rate / sqrt(floor + its summed squared gradients)``."""

    rate: float
    floor: float
    l1: float
    l21: float


@inlined
def _both_sigmoids(z: Any) -> tuple[Any, Any]:
    odds = np.exp(min(max(z, -_SUREST), _SUREST))
    return odds / (1 + odds), 1 / (1 + odds)


@inlined
def _to_odds(sums: Floats, row: int, top: Floats, head: Head, regions: Lanes) -> None:
    """The first half of a row's pass: it adds the intercepts, and turns gates and experts into their exponentials."""
    m = head.regions
    for lane in range(2 * m, 2 * m + head.cascade + head.bias):
        sums[row, lane] += top[0, lane]
    if m:
        gates = load(sums, row, 0, regions) + load(top, 0, 0, regions)
        experts = load(sums, row, m, regions) + load(top, 0, m, regions)
        if head.cascade:
            fed = sums[row, 2 * m]
            gates, experts = gates + load(top, 1, 0, regions) * fed, experts + load(top, 1, m, regions) * fed + fed
        store(sums, row, 0, exp(at_least(gates - largest(gates), -_SUREST)))
        store(sums, row, m, exp(at_most(at_least(experts, -_SUREST), _SUREST)))


@inlined
def _head(
    sums: Floats, row: int, y: float, weight: float, top: Floats, head: Head, regions: Lanes
) -> tuple[float, float]:
    """After `_to_odds`, the chances of a click and of none. The row becomes the gradient of the weighted log loss."""
    m = head.regions
    seen, unseen = _both_sigmoids(sums[row, 2 * m + head.cascade]) if head.bias else (1.0, 0.0)
    if m:
        shares, odds = load(sums, row, 0, regions), load(sums, row, m, regions)
        noes = 1 / (odds + 1)
        shares, yeses = shares * (1 / total(shares)), odds * noes
        liked, disliked = np.float64(total(shares * yeses)), np.float64(total(shares * noes))
    else:
        liked, disliked = _both_sigmoids(sums[row, 0])
    click, none = seen * liked, unseen + seen * disliked
    slope = weight * seen / (none * (1 - y) - click * y)  # A branch on the label could not be predicted.
    if m:
        to_gates = shares * (yeses * disliked - noes * liked) * (slope if m > 1 else 0.0)
        to_experts = shares * yeses * noes * slope
        store(sums, row, 0, to_gates)
        store(sums, row, m, to_experts)
        if head.cascade:
            through = to_gates * load(top, 1, 0, regions) + to_experts * (load(top, 1, m, regions) + 1)
            sums[row, 2 * m] = total(through)
    else:
        sums[row, 0] = slope * liked * disliked if head.bias else weight * (liked - y)
    if head.bias:
        sums[row, 2 * m + head.cascade] = slope * liked * unseen
    return click, none


@bare_kernel
def finish_rows(
    sums: Floats,
    y: Floats,
    weights: Floats,
    top: Floats,
    head: Head,
    regions: Lanes,
    width: Lanes,
    top_gradient: Floats,
) -> float:
    """The weighted log loss. Each row's sums become its gradient."""
    to_intercepts, to_feeds = load(top_gradient, 0, 0, width), load(top_gradient, 1, 0, width)
    loss, likelihood = 0.0, 1.0
    for first in range(0, len(sums), _BLOCK_ROWS):
        rows = range(first, min(first + _BLOCK_ROWS, len(sums)))
        for row in rows:  # Short loops let the processor work on several rows at once.
            _to_odds(sums, row, top, head, regions)
        for row in rows:
            fed = sums[row, 2 * head.regions] if head.cascade else 0.0
            click, none = _head(sums, row, y[row], weights[row], top, head, regions)
            if head.cascade and head.regions:
                to_feeds = to_feeds + load(sums, row, 0, width) * fed
            chance = click * y[row] + none * (1 - y[row])
            if weights[row] == 1 and likelihood > 1e-200:  # One logarithm then serves hundreds of rows.
                likelihood *= chance
            else:
                loss, likelihood = loss - np.log(likelihood) - weights[row] * np.log(chance), 1.0
        for row in rows:
            to_intercepts = to_intercepts + load(sums, row, 0, width)
    store(top_gradient, 0, 0, to_intercepts)
    store(top_gradient, 1, 0, to_feeds)
    return loss - float(np.log(likelihood))


@kernel
def predict_rows(sums: Floats, top: Floats, m: int, cascade: bool, bias: bool, regions: Lanes) -> Floats:
    """From each row's sums to its log-odds. The `Head` comes in pieces, which Numba takes in much faster."""
    out = np.empty(len(sums))
    for row in range(len(sums)):
        _to_odds(sums, row, top, Head(m, cascade, bias), regions)
        click, none = _head(sums, row, 0.0, 0.0, top, Head(m, cascade, bias), regions)
        out[row] = np.log(click / none)
    return out


@inlined
def _damping(squares: Any, steps: Steps) -> Any:
    """The inverse root is read off the float's bits (Lomont 2003): within 4%, and a fifth of a pass faster."""
    bits = np.float32(np.float32(steps.floor) + squares).view(np.uint32)
    return np.uint32(np.uint32(0x5F3759DF) - (bits >> np.uint32(1))).view(np.float32)


@inlined
def _rate(squares: Any, steps: Steps) -> Any:
    return np.float32(steps.rate) * _damping(squares, steps)


@kernel
def rates_of(squares: Floats, steps: Steps) -> Floats:
    """Each feature's learning rate, from its summed squared gradients."""
    rates = np.empty(len(squares), np.float32)
    for feature in range(len(squares)):
        rates[feature] = _rate(squares[feature], steps)
    return rates


@inlined
def _excess(lazy: Vector, rate: float, steps: Steps, penalised: Vector) -> Vector:
    """How much of a feature's lazy weights the penalties take away."""
    covered, limit = lazy * penalised, rate * np.float32(steps.l1)
    soft = covered - at_most(at_least(covered, -limit), limit)
    length = np.sqrt(total(soft * soft)) + np.float32(1e-30)
    return covered - soft * max(np.float32(1) - rate * np.float32(steps.l21) / length, np.float32(0))


@inlined
def _learn_top(
    top: Floats, gradient: Vector, sums: Floats, fed: Any, head: Head, regions: Lanes, width: Lanes, steps: Steps
) -> None:
    n_lanes, m, square = len(width), len(regions), total(gradient * gradient)
    top[0, n_lanes] += square
    store(top, 0, 0, load(top, 0, 0, width) - gradient * _rate(top[0, n_lanes], steps))
    if head.cascade and head.regions:
        top[1, n_lanes] += square * fed * fed
        rate, to_experts = _rate(top[1, n_lanes], steps) * fed, load(sums, 0, m, regions)
        store(top, 1, 0, load(top, 1, 0, regions) - load(sums, 0, 0, regions) * rate)
        store(top, 1, m, load(top, 1, m, regions) - (to_experts - total(to_experts) / m) * rate)


@bare_kernel
def learn_online(
    block: CsrMatrix, y: Floats, weights: Floats, table: Floats, top: Floats, head: Head, regions: Lanes, width: Lanes,
    spacing: Lanes, steps: Steps, gains: Floats, sums: Floats,
    values: Floats | None, roles: Ints | None, penalised: Floats | None, noise: Floats | None,
) -> None:  # fmt: skip
    """One pass of FTRL-Proximal (McMahan et al. 2013) with one rate a feature; without penalties, AdaGrad.

    A row of `table` is a feature's lazy weights, which `_excess` turns into its weights, and then its summed
    squared gradients. ``gains[roles[feature]]`` scales its gradient, and is 0 for weights that it does not have.
    The table comes as one line, with its rows `spacing` apart, so that finding a row takes no multiplication.
    `sums` is room for one row. The last four arguments may be None, and their code is then compiled away.
    """
    starts, columns, _ = block
    n_lanes, stride = np.uint64(len(width)), np.uint64(len(spacing))
    for row in range(len(y)):
        first, end = np.uint64(starts[row]), np.uint64(starts[row + 1])
        ahead = np.uint64(min(_AHEAD, len(columns) - starts[row + 1]))
        z, is_warm = zeros(table, width), len(regions) == 1 or top[0, n_lanes] > _WARM_UP
        for entry in range(first, end):
            coming, at = np.uint32(columns[entry + ahead]) * stride, np.uint32(columns[entry]) * stride
            prefetch(table, coming)
            if len(width) > 15:
                prefetch(table, coming + n_lanes)
            own = load(table, 0, at, width)
            if penalised is not None and is_warm:
                own = own - _excess(own, _rate(table[0, at + n_lanes], steps), steps, load(penalised, 0, 0, width))
            z = z + own if values is None else z + own * values[entry]
        store(sums, 0, 0, z)
        _to_odds(sums, 0, top, head, regions)
        fed = sums[0, 2 * head.regions] if head.cascade else np.float32(0)
        _head(sums, 0, y[row], weights[row], top, head, regions)
        gradient = load(sums, 0, 0, width) * load(gains, len(gains) - 1, 0, width)
        square, step = total(gradient * gradient) + np.float32(1e-20), gradient * steps.rate
        _learn_top(top, gradient, sums, fed, head, regions, width, steps)

        for entry in range(first, end):
            feature, x = np.uint32(columns[entry]), np.float32(1) if values is None else np.float32(values[entry])
            at = feature * stride
            own, before = load(table, 0, at, width), table[0, at + n_lanes]
            table[0, at + n_lanes] = after = before + square * x * x
            change = step * (_damping(after, steps) * x)
            if penalised is not None and is_warm:
                rate, old_rate = _rate(after, steps), _rate(before, steps)
                own = own - _excess(own, old_rate, steps, load(penalised, 0, 0, width)) * (1 - rate / old_rate)
            if noise is not None and before == 0:  # Regions that start alike would stay alike.
                change = change + load(noise, feature % len(noise), 0, width)
            if roles is not None:
                change = change * at_most(load(gains, roles[feature], 0, width), 1)
            store(table, 0, at, own - change)


@inlined
def _summed(block: CsrMatrix, row: int, table: Floats, regions: Lanes) -> Vector:
    sums = zeros(table, regions)
    for entry in range(block.starts[row], block.starts[row + 1]):
        sums = sums + load(table, block.columns[entry], 0, regions) * block.values[entry]
    return sums


@inlined
def _step(block: CsrMatrix, row: int, gradient: Vector, table: Floats, regions: Lanes, steps: Steps) -> None:
    square = total(gradient * gradient)
    for entry in range(block.starts[row], block.starts[row + 1]):
        feature, x = block.columns[entry], block.values[entry]
        table[feature, len(regions)] += square * x * x
        rate = _rate(table[feature, len(regions)], steps) * x
        store(table, feature, 0, load(table, feature, 0, regions) - gradient * rate)


@bare_kernel
def learn_lists(
    users: CsrMatrix, items: CsrMatrix, shown: Ints, y: Floats, weights: Floats, gate_table: Floats, expert_table: Floats,
    head: Head, regions: Lanes, steps: Steps, softness: float, sums: Floats, top: Floats,
) -> None:  # fmt: skip
    """AdaGrad under the structure prior. Each row of `users` is multiplied once for all the `items` it is `shown`.

    `y` has a label a column of `shown`. A table's row ends in its summed squared gradients. `softness` rewards the
    gates' entropy: a region that takes a whole user leaves the others nothing to learn from. `top` is zeros.
    """
    for row in range(len(shown)):
        gates = _summed(users, row, gate_table, regions)
        logs = at_least(gates - largest(gates), -_SUREST)
        shares = exp(logs) * (1 / total(exp(logs)))
        to_gates = shares * (logs - total(shares * logs)) * softness
        for at in range(shown.shape[1]):
            store(sums, 0, 0, gates)
            store(sums, 0, len(regions), _summed(items, shown[row, at], expert_table, regions))
            _to_odds(sums, 0, top, head, regions)
            _head(sums, 0, y[at], weights[row, at], top, head, regions)
            to_gates = to_gates + load(sums, 0, 0, regions)
            _step(items, shown[row, at], load(sums, 0, len(regions), regions), expert_table, regions, steps)
        _step(users, row, to_gates, gate_table, regions, steps)
