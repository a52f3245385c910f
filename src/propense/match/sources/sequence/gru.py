"""A one-layer GRU (Cho et al. 2014) that predicts the next item, with its gradient.

With ``E`` the items' vectors, which serve as both input and output, and ``norm`` a division by the root mean square::

    [a_r, a_z, a_n] = norm(E[item]) W + b        [c_r, c_z, c_n] = h_before U
    r = sigmoid(a_r + c_r)    z = sigmoid(a_z + c_z)    n = tanh(a_n + r c_n)    h = n + z (h_before - n)
    logit(next item j) = (norm(h) V + c) . E[j]

Sequences are *packed*: they stand in order of falling length, and an array has a row for the first step of each, then
one for the second step of each that has one, and so on. No row is padding, and a step is one matrix product.
"""

from typing import NamedTuple

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.compilation import inlined, kernel
from propense.core.simd import Lanes, Vector, exp, lanes, load, maximum, minimum, store

LANES = lanes(8)
"""The width of the network is a multiple of this many floats."""
_MAX_LOGIT = 40.0
_NORM_FLOOR = 1e-6


class Weights(NamedTuple):
    """The network's parameters, or their gradients. The last row of `input` and of `output` is the bias."""

    items: Floats
    """``E``, ``(n_items, width)``."""
    input: Floats
    """``W``, ``(width + 1, 3 * width)``."""
    recurrent: Floats
    """``U``, ``(width, 3 * width)``."""
    output: Floats
    """``V``, ``(width + 1, width)``."""


class Packing(NamedTuple):
    """Where the rows of packed sequences come from."""

    entries: Ints
    """For each row, its place in the array that the sequences are stretches of."""
    step_starts: Ints
    """The first row of each step, and then the number of rows."""
    last_rows: Ints
    """The row of each sequence's last step, in the order in which the sequences were given."""

    @classmethod
    def of(cls, firsts: Ints, lengths: Ints) -> "Packing":
        """Pack the stretches that start at `firsts`. None may be empty."""
        order = np.argsort(-lengths, kind="stable")
        steps = np.arange(lengths.max(initial=0))[:, None]
        has_step = steps < lengths[order]
        step_starts = np.append(0, has_step.sum(axis=1).cumsum())
        return cls((firsts[order] + steps)[has_step], step_starts, step_starts[lengths - 1] + order.argsort())


class Batch(NamedTuple):
    """Packed training rows, and the negatives of their sampled softmax."""

    items: Ints
    next_items: Ints
    step_starts: Ints
    negatives: Ints
    input_mask: Floats
    output_mask: Floats
    """The factors of dropout, ``(n_rows, width)``."""


def queries(weights: Weights, items: Ints, packing: Packing) -> Floats:
    """Return, for each sequence of `items`, the vector whose inner product with an item's is that item's logit."""
    inputs, _ = _normalised(weights.items[items[packing.entries]])
    states, _, _ = _unroll(_affine(inputs, weights.input), weights.recurrent, packing.step_starts, LANES)
    return _affine(_normalised(states[packing.last_rows])[0], weights.output)


def loss_and_gradient(weights: Weights, batch: Batch, chances: Floats) -> tuple[float, Ints, Weights]:
    """Return a batch's summed loss, some items, and the gradient, in which `Weights.items` has a row for each of those.

    The loss is a softmax over the next item and the negatives. Each logit is lowered by the log of its item's chance to
    be drawn, `chances`, so that the network learns the full softmax (Bengio and Senecal 2008). Items may repeat.
    """
    unit_inputs, input_scales = _normalised(weights.items[batch.items])
    inputs = unit_inputs * batch.input_mask
    gates = _affine(inputs, weights.input)
    states, earlier_states, from_states = _unroll(gates, weights.recurrent, batch.step_starts, LANES)
    unit_states, state_scales = _normalised(states)
    outputs = unit_states * batch.output_mask
    loss, d_queries, d_positives, d_negatives = _sampled_softmax(
        _affine(outputs, weights.output), weights.items, batch, chances
    )

    d_outputs, d_output_weights = _affine_backward(outputs, weights.output, d_queries)
    d_states = _normalised_backward(unit_states, state_scales, d_outputs * batch.output_mask)
    transposed = np.ascontiguousarray(weights.recurrent.T)
    _unroll_backward(gates, from_states, earlier_states, d_states, transposed, batch.step_starts, LANES)
    d_inputs, d_input_weights = _affine_backward(inputs, weights.input, gates)
    d_items = _normalised_backward(unit_inputs, input_scales, d_inputs * batch.input_mask)
    gradient = Weights(
        items=np.concatenate([d_items, d_positives, d_negatives]),
        input=d_input_weights,
        recurrent=earlier_states.T @ from_states,
        output=d_output_weights,
    )
    return loss, np.concatenate([batch.items, batch.next_items, batch.negatives]), gradient


def _sampled_softmax(
    query: Floats, items: Floats, batch: Batch, chances: Floats
) -> tuple[float, Floats, Floats, Floats]:
    """Return the loss, and its gradients for the queries, the next items' vectors and the negatives' vectors."""
    positives = items[batch.next_items]
    negatives = items[batch.negatives]
    corrections = 1 / chances[batch.negatives]
    positive_terms = _bounded_exp(np.einsum("rw,rw->r", query, positives)) / chances[batch.next_items]
    negative_terms = _bounded_exp(query @ negatives.T)
    totals = (positive_terms + negative_terms @ corrections)[:, None]
    shares = positive_terms[:, None] / totals
    d_queries = negative_terms @ (negatives * corrections[:, None]) / totals + (shares - 1) * positives
    d_negatives = negative_terms.T @ (query / totals) * corrections[:, None]
    return -float(np.log(shares).sum()), d_queries, (shares - 1) * query, d_negatives


def _bounded_exp(logits: Floats) -> Floats:
    return np.exp(logits.clip(-_MAX_LOGIT, _MAX_LOGIT, out=logits), out=logits)


def _affine(x: Floats, weights: Floats) -> Floats:
    out: Floats = x @ weights[:-1]
    out += weights[-1]
    return out


def _affine_backward(x: Floats, weights: Floats, d_out: Floats) -> tuple[Floats, Floats]:
    return d_out @ weights[:-1].T, np.vstack([x.T @ d_out, np.ones(len(x), x.dtype) @ d_out])


def _normalised(x: Floats) -> tuple[Floats, Floats]:
    """Return the rows over their root mean squares, and one over those."""
    scales = (np.einsum("rw,rw->r", x, x)[:, None] / x.shape[1] + _NORM_FLOOR) ** -0.5
    return x * scales, scales


def _normalised_backward(unit: Floats, scales: Floats, d_unit: Floats) -> Floats:
    along = np.einsum("rw,rw->r", unit, d_unit)[:, None] / unit.shape[1]
    return (d_unit - unit * along) * scales  # type: ignore[no-any-return]


@inlined
def _sigmoid(x: Vector) -> Vector:
    return 1 / (1 + exp(minimum(maximum(0 - x, -_MAX_LOGIT), _MAX_LOGIT)))


@kernel
def _unroll(gates: Floats, recurrent: Floats, step_starts: Ints, chunk: Lanes) -> tuple[Floats, Floats, Floats]:
    """Return each row's ``h``, ``h_before`` and ``c``. `gates` comes as ``a``, and is overwritten by ``[r, z, n]``."""
    width = len(recurrent)
    states = np.empty((len(gates), width), gates.dtype)
    earlier_states = np.zeros_like(states)
    from_states = np.empty_like(gates)
    for step in range(len(step_starts) - 1):
        first, end = step_starts[step], step_starts[step + 1]
        n_going_on = step_starts[min(step + 2, len(step_starts) - 1)] - end
        np.dot(earlier_states[first:end], recurrent, from_states[first:end])
        for row in range(first, end):
            for column in range(0, 2 * width, len(chunk)):
                total = load(gates, row, column, chunk) + load(from_states, row, column, chunk)
                store(gates, row, column, _sigmoid(total))
            for column in range(0, width, len(chunk)):
                from_state = load(gates, row, column, chunk) * load(from_states, row, 2 * width + column, chunk)
                new = 2 * _sigmoid(2 * (load(gates, row, 2 * width + column, chunk) + from_state)) - 1
                state = new + load(gates, row, width + column, chunk) * (load(earlier_states, row, column, chunk) - new)
                store(gates, row, 2 * width + column, new)
                store(states, row, column, state)
                if row - first < n_going_on:
                    store(earlier_states, end + row - first, column, state)
    return states, earlier_states, from_states


@kernel
def _unroll_backward(
    gates: Floats,
    from_states: Floats,
    earlier_states: Floats,
    d_states: Floats,
    transposed: Floats,
    step_starts: Ints,
    chunk: Lanes,
) -> None:
    """Propagate `d_states` back through time. `gates` becomes the gradient of ``a``, and `from_states` that of ``c``.

    `transposed` is ``U.T``. `d_states` comes as the gradient of ``h`` through the output, and is overwritten.
    """
    width = d_states.shape[1]
    through_gates = np.empty((step_starts[1], width), gates.dtype)
    for step in range(len(step_starts) - 2, -1, -1):
        first, end = step_starts[step], step_starts[step + 1]
        for row in range(first, end):
            for column in range(0, width, len(chunk)):
                reset = load(gates, row, column, chunk)
                keep = load(gates, row, width + column, chunk)
                new = load(gates, row, 2 * width + column, chunk)
                d_state = load(d_states, row, column, chunk)
                d_new = d_state * (1 - keep) * (1 - new * new)
                d_keep = d_state * (load(earlier_states, row, column, chunk) - new) * keep * (1 - keep)
                d_reset = d_new * load(from_states, row, 2 * width + column, chunk) * reset * (1 - reset)
                store(gates, row, column, d_reset)
                store(gates, row, width + column, d_keep)
                store(gates, row, 2 * width + column, d_new)
                store(from_states, row, column, d_reset)
                store(from_states, row, width + column, d_keep)
                store(from_states, row, 2 * width + column, d_new * reset)
                store(d_states, row, column, d_state * keep)
        if step:
            np.dot(from_states[first:end], transposed, through_gates[: end - first])
            for sequence in range(end - first):
                earlier = step_starts[step - 1] + sequence
                for column in range(0, width, len(chunk)):
                    carried = load(d_states, first + sequence, column, chunk) + load(
                        through_gates, sequence, column, chunk
                    )
                    store(d_states, earlier, column, load(d_states, earlier, column, chunk) + carried)
