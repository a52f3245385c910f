"""MLR's forward pass and gradient, as compiled loops. Prediction and every solver share `_forward` and `_backward`.

With m regions, the probability of a click is (Gai et al. 2017)::

    p = p_seen * p_mixture
    p_mixture = sum over k of share[k] * p_expert[k]
    share = softmax(gates),  p_expert = sigmoid(experts),  p_seen = sigmoid(bias), or 1 without a bias

The gates share a row out among the regions, and each region's expert is a logistic regression. The bias is no
intercept: it is a separate factor for position bias, the chance that the impression was seen at all.

A feature's row of weights is ``[m gates | m experts | cascade | bias]``. A data row's *sums* have the same layout, and
are the sum of its features' rows, each times the feature's value. The cascade is a first logistic regression, whose
log-odds are added to every expert, and feed gates and experts as one more feature. Without regions it is the
whole model.

``intercepts`` has two rows of that layout: the intercepts themselves, and the weights of the cascade as a feature.
"""

from typing import Any, NamedTuple

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.compilation import bare_kernel, inlined, kernel, prefetch
from propense.core.simd import Lanes, Vector, exp, load, maximum, minimum, reduce_max, reduce_sum, store, zeros
from propense.core.sparse import CsrMatrix

_MAX_LOG_ODDS = 40.0
"""Scores are clipped to this size, so that no exponential overflows and no probability is exactly 0."""
_PREFETCH_ENTRIES = 40
"""How many entries ahead the online solver asks the processor for a feature's weights."""
_FLOATS_A_CACHE_LINE = 16
_BLOCK_ROWS = 64
_SMALLEST_LIKELIHOOD = 1e-200
"""A product of probabilities is turned into a logarithm before it can underflow."""
_WARM_UP_SQUARES = 200.0
"""Penalties wait until the intercepts' squared gradients sum to this, or they would erase the gates' start."""


class Head(NamedTuple):
    """Which parts a row of weights has. Without regions the model is LR, and the cascade is all of it."""

    regions: int
    cascade: bool
    bias: bool

    @property
    def width(self) -> int:
        """The number of weights that a feature has."""
        return 2 * self.regions + self.cascade + self.bias


class Steps(NamedTuple):
    """The online solver's settings. A feature's rate is ``rate / sqrt(floor + its summed squared gradients)``."""

    rate: float
    floor: float
    l1: float
    l21: float


@inlined
def _sigmoid_and_complement(log_odds: Any) -> tuple[Any, Any]:
    """Return ``sigmoid(z)`` and ``1 - sigmoid(z)``, the second without the rounding of a subtraction."""
    odds = np.exp(min(max(log_odds, -_MAX_LOG_ODDS), _MAX_LOG_ODDS))
    return odds / (1 + odds), 1 / (1 + odds)


@inlined
def _n_regions(head: Head, regions: Lanes) -> int:
    """Return the number of regions, as a constant of the compiled code unless one lane leaves it open."""
    return len(regions) if len(regions) > 1 else head.regions


@inlined
def _exponentiate(sums: Floats, row: int, intercepts: Floats, head: Head, regions: Lanes) -> None:
    """Add the intercepts and the cascade to ``sums[row]``, and replace its gates and experts by their exponentials."""
    m = _n_regions(head, regions)
    for column in range(2 * m, 2 * m + head.cascade + head.bias):
        sums[row, column] += intercepts[0, column]
    if m:
        gates = load(sums, row, 0, regions) + load(intercepts, 0, 0, regions)
        experts = load(sums, row, m, regions) + load(intercepts, 0, m, regions)
        if head.cascade:
            cascade = sums[row, 2 * m]
            gates = gates + load(intercepts, 1, 0, regions) * cascade
            experts = experts + load(intercepts, 1, m, regions) * cascade + cascade
        store(sums, row, 0, exp(maximum(gates - reduce_max(gates), -_MAX_LOG_ODDS)))
        store(sums, row, m, exp(minimum(maximum(experts, -_MAX_LOG_ODDS), _MAX_LOG_ODDS)))


@inlined
def _normalise(sums: Floats, row: int, head: Head, regions: Lanes) -> None:
    """Finish the softmax: replace the exponentials of the gates in ``sums[row]`` by the regions' shares."""
    if _n_regions(head, regions):
        exp_gates = load(sums, row, 0, regions)
        store(sums, row, 0, exp_gates * (np.float32(1) / reduce_sum(exp_gates)))


@inlined
def _forward(sums: Floats, row: int, intercepts: Floats, head: Head, regions: Lanes) -> None:
    """Replace the gates in ``sums[row]`` by the regions' shares, and the experts by their odds.

    The probability itself comes from `_backward`, which prediction therefore calls too. `regions` carries the number
    of regions as a vector length that is known at compile time.
    """
    _exponentiate(sums, row, intercepts, head, regions)
    _normalise(sums, row, head, regions)


@inlined
def _backward(
    sums: Floats, row: int, y: float, weight: float, intercepts: Floats, head: Head, regions: Lanes
) -> tuple[float, float]:
    """After `_forward`, return ``p`` and ``1 - p``, and replace ``sums[row]`` by the gradient of the row's loss.

    The loss is ``-weight * (y log p + (1 - y) log(1 - p))``. With ``q`` for one minus a probability::

        slope = d loss / d p_mixture = weight * p_seen / ((1 - y) q - y p)
        d loss / d gate[k]   = slope * share[k] * (p_expert[k] - p_mixture)
        d loss / d expert[k] = slope * share[k] * p_expert[k] * q_expert[k]
        d loss / d bias      = slope * p_mixture * q_seen
        d loss / d cascade   = sum over k of (a[k] * d loss / d gate[k] + (b[k] + 1) * d loss / d expert[k])

    ``a`` and ``b`` are the gates' and the experts' weights on the cascade, in ``intercepts[1]``. The label is 0 or 1,
    so the slope's divisor is ``q`` or ``-p``. The gradient of a feature's weights is this one times its value.
    """
    m = _n_regions(head, regions)
    bias_column = 2 * m + head.cascade
    p_seen, q_seen = _sigmoid_and_complement(sums[row, bias_column]) if head.bias else (1.0, 0.0)
    if m:
        share = load(sums, row, 0, regions)
        expert_odds = load(sums, row, m, regions)
        q_expert = 1 / (expert_odds + 1)
        p_expert = expert_odds * q_expert
        p_mixture = np.float64(reduce_sum(share * p_expert))
        q_mixture = np.float64(reduce_sum(share * q_expert))
    else:
        p_mixture, q_mixture = _sigmoid_and_complement(sums[row, 0])
    p = p_seen * p_mixture
    q = q_seen + p_seen * q_mixture
    slope = weight * p_seen / (q * (1 - y) - p * y)  # A branch on the label could not be predicted.
    if m:
        # The difference equals p_expert - p_mixture, and keeps its precision where both are near 1.
        gate_gradient = share * (p_expert * q_mixture - q_expert * p_mixture) * (slope if m > 1 else 0.0)
        expert_gradient = share * p_expert * q_expert * slope
        store(sums, row, 0, gate_gradient)
        store(sums, row, m, expert_gradient)
        if head.cascade:
            through_gates = gate_gradient * load(intercepts, 1, 0, regions)
            through_experts = expert_gradient * (load(intercepts, 1, m, regions) + 1)
            sums[row, 2 * m] = reduce_sum(through_gates + through_experts)
    else:
        sums[row, 0] = slope * p_mixture * q_mixture if head.bias else weight * (p_mixture - y)
    if head.bias:
        sums[row, bias_column] = slope * p_mixture * q_seen
    return p, q


@bare_kernel
def finish_rows(
    sums: Floats,
    y: Floats,
    weights: Floats,
    intercepts: Floats,
    head: Head,
    regions: Lanes,
    width: Lanes,
    intercept_gradient: Floats,
) -> float:
    """Return the summed, weighted log loss of some rows, and work out its gradient in place.

    `sums`, of shape ``(n_rows, width)``, becomes the gradient with respect to itself. The gradient of `intercepts` is
    added to `intercept_gradient`, of shape ``(2, width)``.
    """
    of_intercepts = load(intercept_gradient, 0, 0, width)
    of_cascade_weights = load(intercept_gradient, 1, 0, width)
    loss, likelihood = 0.0, 1.0
    for first in range(0, len(sums), _BLOCK_ROWS):
        rows = range(first, min(first + _BLOCK_ROWS, len(sums)))
        for row in rows:  # Short loops let the processor work on several rows at once.
            _exponentiate(sums, row, intercepts, head, regions)
        for row in rows:
            _normalise(sums, row, head, regions)
        for row in rows:
            cascade = sums[row, 2 * head.regions] if head.cascade else 0.0
            p, q = _backward(sums, row, y[row], weights[row], intercepts, head, regions)
            if head.cascade and head.regions:
                of_cascade_weights = of_cascade_weights + load(sums, row, 0, width) * cascade
            p_label = p * y[row] + q * (1 - y[row])
            if weights[row] == 1 and likelihood > _SMALLEST_LIKELIHOOD:  # One logarithm then serves hundreds of rows.
                likelihood *= p_label
            else:
                loss = loss - np.log(likelihood) - weights[row] * np.log(p_label)
                likelihood = 1.0
        for row in rows:
            of_intercepts = of_intercepts + load(sums, row, 0, width)
    store(intercept_gradient, 0, 0, of_intercepts)
    store(intercept_gradient, 1, 0, of_cascade_weights)
    return loss - float(np.log(likelihood))


@kernel
def predict_rows(sums: Floats, intercepts: Floats, m: int, cascade: bool, bias: bool, regions: Lanes) -> Floats:
    """Return each row's log-odds from its `sums`, which are overwritten.

    The `Head` comes in pieces, since Numba takes those in much faster than a tuple.
    """
    log_odds = np.empty(len(sums))
    for row in range(len(sums)):
        _forward(sums, row, intercepts, Head(m, cascade, bias), regions)
        p, q = _backward(sums, row, 0.0, 0.0, intercepts, Head(m, cascade, bias), regions)
        log_odds[row] = np.log(p / q)
    return log_odds


# The online solvers stay in this file, since Numba's cache does not notice changes to a callee in another.


@inlined
def _damping(squares: Any, steps: Steps) -> Any:
    """Return about ``1 / sqrt(floor + squares)``.

    The inverse root is read off the float's bits (Lomont 2003): within 4%, and a fifth of a pass faster.
    """
    bits = np.float32(np.float32(steps.floor) + squares).view(np.uint32)
    return np.uint32(np.uint32(0x5F3759DF) - (bits >> np.uint32(1))).view(np.float32)


@inlined
def _rate(squares: Any, steps: Steps) -> Any:
    """Return AdaGrad's learning rate for a sum of squared gradients."""
    return np.float32(steps.rate) * _damping(squares, steps)


@kernel
def rates_of(squares: Floats, steps: Steps) -> Floats:
    """Return each feature's learning rate, from its summed squared gradients."""
    rates = np.empty(len(squares), np.float32)
    for feature in range(len(squares)):
        rates[feature] = _rate(squares[feature], steps)
    return rates


@inlined
def _shrinkage(lazy: Vector, rate: float, steps: Steps, penalised: Vector) -> Vector:
    """Return what the proximal step of L1 and then L2,1 takes from a feature's lazy weights.

    `penalised` is 1 for the weights that the penalties cover, and 0 for the others.
    """
    covered = lazy * penalised
    threshold = rate * np.float32(steps.l1)
    soft = covered - minimum(maximum(covered, -threshold), threshold)
    norm = np.sqrt(reduce_sum(soft * soft)) + np.float32(1e-30)
    return covered - soft * max(np.float32(1) - rate * np.float32(steps.l21) / norm, np.float32(0))


@inlined
def _step_intercepts(
    intercepts: Floats,
    gradient: Vector,
    sums: Floats,
    cascade: Any,
    head: Head,
    regions: Lanes,
    width: Lanes,
    steps: Steps,
) -> None:
    """Take one AdaGrad step on both rows of `intercepts`, each of which ends in its summed squared gradients."""
    squares_column, m = len(width), len(regions)
    square = reduce_sum(gradient * gradient)
    intercepts[0, squares_column] += square
    store(intercepts, 0, 0, load(intercepts, 0, 0, width) - gradient * _rate(intercepts[0, squares_column], steps))
    if head.cascade and head.regions:
        intercepts[1, squares_column] += square * cascade * cascade
        rate = _rate(intercepts[1, squares_column], steps) * cascade
        expert_gradient = load(sums, 0, m, regions)
        store(intercepts, 1, 0, load(intercepts, 1, 0, regions) - load(sums, 0, 0, regions) * rate)
        # The experts' weights on the cascade keep a mean of 0, as in the batch solver.
        store(
            intercepts,
            1,
            m,
            load(intercepts, 1, m, regions) - (expert_gradient - reduce_sum(expert_gradient) / m) * rate,
        )


@bare_kernel
def learn_online(
    rows: CsrMatrix,
    y: Floats,
    weights: Floats,
    table: Floats,
    intercepts: Floats,
    head: Head,
    regions: Lanes,
    width: Lanes,
    spacing: Lanes,
    steps: Steps,
    gains: Floats,
    sums: Floats,
    values: Floats | None,
    roles: Ints | None,
    penalised: Floats | None,
    noise: Floats | None,
) -> None:
    """Make one pass of FTRL-Proximal (McMahan et al. 2013) with one rate a feature; without penalties, of AdaGrad.

    It changes `table` and `intercepts` in place. The last four arguments may be None, and their code is then compiled
    away.

    Args:
        rows: The features of each row.
        y: The labels, ``(n_rows,)``.
        weights: The rows' weights, ``(n_rows,)``.
        table: For each feature, its lazy weights, from which `_shrinkage` gives its weights, and then its summed
            squared gradients. It comes as one line, so that finding a feature takes no multiplication.
        intercepts: As in the module's docstring, with the summed squared gradients after each row.
        head: The parts of a row of weights.
        regions: As many lanes as there are regions, or 1.
        width: As many lanes as a feature has weights.
        spacing: As many lanes as the features stand apart in `table`.
        steps: The learning rate and the penalties.
        gains: For each role, the factor on each weight's gradient, which is 0 for weights that the role lacks.
        sums: Room for one row of sums, ``(1, width)``.
        values: The value of each entry of `rows`, or None if all are 1.
        roles: Each feature's role, or None if all have every weight.
        penalised: 1 for each weight that the penalties cover, ``(1, width)``, or None without penalties.
        noise: Random first steps for the gates, a row of which a feature takes when it is first seen.
    """
    starts, columns, _ = rows
    n_weights, stride = np.uint64(len(width)), np.uint64(len(spacing))
    for row in range(len(y)):
        first, end = np.uint64(starts[row]), np.uint64(starts[row + 1])
        ahead = np.uint64(min(_PREFETCH_ENTRIES, len(columns) - starts[row + 1]))
        is_warm = len(regions) == 1 or intercepts[0, n_weights] > _WARM_UP_SQUARES

        row_sums = zeros(table, width)
        for entry in range(first, end):
            coming = np.uint32(columns[entry + ahead]) * stride
            offset = np.uint32(columns[entry]) * stride
            prefetch(table, coming)
            if len(width) >= _FLOATS_A_CACHE_LINE:
                prefetch(table, coming + n_weights)
            current = load(table, 0, offset, width)
            if penalised is not None and is_warm:
                rate = _rate(table[0, offset + n_weights], steps)
                current = current - _shrinkage(current, rate, steps, load(penalised, 0, 0, width))
            row_sums = row_sums + current if values is None else row_sums + current * values[entry]
        store(sums, 0, 0, row_sums)

        _forward(sums, 0, intercepts, head, regions)
        cascade = sums[0, 2 * head.regions] if head.cascade else np.float32(0)
        _backward(sums, 0, y[row], weights[row], intercepts, head, regions)
        gradient = load(sums, 0, 0, width) * load(gains, len(gains) - 1, 0, width)
        square = reduce_sum(gradient * gradient) + np.float32(1e-20)
        step = gradient * steps.rate
        _step_intercepts(intercepts, gradient, sums, cascade, head, regions, width, steps)

        for entry in range(first, end):
            feature = np.uint32(columns[entry])
            x = np.float32(1) if values is None else np.float32(values[entry])
            offset = feature * stride
            lazy = load(table, 0, offset, width)
            old_squares = table[0, offset + n_weights]
            new_squares = old_squares + square * x * x
            table[0, offset + n_weights] = new_squares
            change = step * (_damping(new_squares, steps) * x)
            if penalised is not None and is_warm:
                new_rate, old_rate = _rate(new_squares, steps), _rate(old_squares, steps)
                shrinkage = _shrinkage(lazy, old_rate, steps, load(penalised, 0, 0, width))
                lazy = lazy - shrinkage * (1 - new_rate / old_rate)
            if noise is not None and old_squares == 0:  # Regions that start alike would stay alike.
                change = change + load(noise, feature % len(noise), 0, width)
            if roles is not None:
                change = change * minimum(load(gains, roles[feature], 0, width), 1)
            store(table, 0, offset, lazy - change)


@inlined
def _row_sums(rows: CsrMatrix, row: int, table: Floats, regions: Lanes) -> Vector:
    """Return ``rows[row] @ table``, over the table's first ``len(regions)`` columns."""
    sums = zeros(table, regions)
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        sums = sums + load(table, rows.columns[entry], 0, regions) * rows.values[entry]
    return sums


@inlined
def _adagrad_step(rows: CsrMatrix, row: int, gradient: Vector, table: Floats, regions: Lanes, steps: Steps) -> None:
    """Move the weights of one row's features against `gradient`, which is with respect to `_row_sums`."""
    square = reduce_sum(gradient * gradient)
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        feature, x = rows.columns[entry], rows.values[entry]
        table[feature, len(regions)] += square * x * x
        rate = _rate(table[feature, len(regions)], steps) * x
        store(table, feature, 0, load(table, feature, 0, regions) - gradient * rate)


@bare_kernel
def learn_lists(
    users: CsrMatrix,
    items: CsrMatrix,
    shown: Ints,
    y: Floats,
    weights: Floats,
    gate_table: Floats,
    expert_table: Floats,
    head: Head,
    regions: Lanes,
    steps: Steps,
    entropy_reward: float,
    sums: Floats,
    intercepts: Floats,
) -> None:
    """Make one AdaGrad pass under the structure prior, in which gates read the user and experts the item.

    Each user's gates are multiplied once for their whole list. Both tables are changed in place.

    Args:
        users: The features of each list's user.
        items: The features of each item.
        shown: The items of each list, ``(n_lists, list_length)``.
        y: The label of each place in a list, ``(list_length,)``.
        weights: The weight of each entry of `shown`.
        gate_table: For each user feature, its gate weights and then its summed squared gradients.
        expert_table: Likewise for each item feature.
        head: The parts of a row of sums.
        regions: As many lanes as there are regions.
        steps: The learning rate.
        entropy_reward: The weight of the gates' entropy. A region that takes a whole user leaves the others nothing to
            learn from.
        sums: Room for one row of sums.
        intercepts: Zeros, in the shape that `_forward` reads.
    """
    for row in range(len(shown)):
        gates = _row_sums(users, row, gate_table, regions)
        log_shares = maximum(gates - reduce_max(gates), -_MAX_LOG_ODDS)
        shares = exp(log_shares) * (1 / reduce_sum(exp(log_shares)))
        gate_gradient = shares * (log_shares - reduce_sum(shares * log_shares)) * entropy_reward
        for place in range(shown.shape[1]):
            store(sums, 0, 0, gates)
            store(sums, 0, len(regions), _row_sums(items, shown[row, place], expert_table, regions))
            _forward(sums, 0, intercepts, head, regions)
            _backward(sums, 0, y[place], weights[row, place], intercepts, head, regions)
            gate_gradient = gate_gradient + load(sums, 0, 0, regions)
            _adagrad_step(items, shown[row, place], load(sums, 0, len(regions), regions), expert_table, regions, steps)
        _adagrad_step(users, row, gate_gradient, gate_table, regions, steps)
