"""Trains the GRU on windows of users' histories, by Adam (Kingma and Ba 2015) with a rate that rises and falls."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.compilation import kernel
from propense.core.executor import Executor
from propense.match.data.histories import UserHistories
from propense.match.sources.sequence.gru import Batch, Packing, Weights, loss_and_gradient

_WINDOW = 32
_N_SHARDS = 2
"""A step sums the gradients of so many batches, which threads share. The number is fixed, so that results are too."""
_BATCH_ROWS = 1024
_N_NEGATIVES = 512
_MIN_STEPS = 60
_MAX_EPOCH_ROWS = 1_000_000
"""An epoch of a larger log takes a sample of so many rows, which bounds its time."""
_INPUT_DROPOUT = 0.15
_OUTPUT_DROPOUT = 0.1
_MASK_ROWS = 4 * _BATCH_ROWS
"""Each batch takes its dropout from a random stretch of so many rows, which is far cheaper than drawing it."""
_RATE = 6e-3
_WARM_UP_SHARE = 0.1
_MOMENTUM = 0.9
_SQUARE_DECAY = 0.99
_ITEM_SPREAD = 0.02


class _Windows(NamedTuple):
    """Stretches of the histories' entries, each of which has a next entry."""

    firsts: Ints
    lengths: Ints


def initial_weights(n_items: int, width: int, rng: np.random.Generator) -> Weights:
    """Return small random weights."""
    shapes = (width + 1, 3 * width), (width, 3 * width), (width + 1, width)
    layers = (rng.uniform(-1, 1, shape) / np.sqrt(width) for shape in shapes)
    return Weights._make(table.astype(np.float32) for table in (rng.normal(0, _ITEM_SPREAD, (n_items, width)), *layers))


def trained(
    start: Weights, histories: UserHistories, epochs: int, rng: np.random.Generator, executor: Executor
) -> Weights:
    """Return the weights after some epochs from `start`, or after more if the log is tiny."""
    n_pairs = int((histories.lengths - 1).clip(0).sum())
    if not n_pairs:
        return start
    step_rows = _N_SHARDS * min(_BATCH_ROWS, n_pairs)
    n_steps = max(epochs * min(n_pairs, _MAX_EPOCH_ROWS) // step_rows, _MIN_STEPS)
    root_counts = np.sqrt(np.bincount(histories.items, minlength=len(start.items)))
    chances = (root_counts / root_counts.sum()).astype(np.float32)
    batches = _batches(histories, root_counts, start.items.shape[1], rng)
    adam = _Adam(start)
    for step in range(n_steps):
        shards = [next(batches) for _ in range(_N_SHARDS)]
        for _, items, gradient in executor.map(lambda batch: loss_and_gradient(adam.weights, batch, chances), shards):
            adam.accumulate(items, gradient)
        progress = (step + 0.5) / n_steps
        adam.step(_RATE * min(progress / _WARM_UP_SHARE, (1 - progress) / (1 - _WARM_UP_SHARE)))
    return adam.weights


def _batches(histories: UserHistories, popularity: Floats, width: int, rng: np.random.Generator) -> Iterator[Batch]:
    """Yield batches for ever. Each epoch cuts the histories at other places. Negatives are drawn by `popularity`."""
    bounds = popularity.cumsum()
    input_masks, output_masks = (
        ((rng.random((_MASK_ROWS, width)) >= rate) / (1 - rate)).astype(np.float32)
        for rate in (_INPUT_DROPOUT, _OUTPUT_DROPOUT)
    )
    while True:
        firsts, lengths = _shuffled_windows(histories, rng)
        ends = lengths.cumsum()
        cuts = np.searchsorted(ends, np.linspace(0, ends[-1], -(-ends[-1] // _BATCH_ROWS) + 1), "right")
        for first, end in pairwise(cuts):
            entries, step_starts, _ = Packing.of(firsts[first:end], lengths[first:end])
            mask_rows = slice(offset := rng.integers(_MASK_ROWS - len(entries)), offset + len(entries))
            yield Batch(
                items=histories.items[entries],
                next_items=histories.items[entries + 1],
                step_starts=step_starts,
                # Evenly spaced draws from a random start vary less than independent ones.
                negatives=np.searchsorted(
                    bounds, (np.arange(_N_NEGATIVES) + rng.random(_N_NEGATIVES)) / _N_NEGATIVES * bounds[-1]
                ),
                input_mask=input_masks[mask_rows],
                output_mask=output_masks[mask_rows],
            )


def _shuffled_windows(histories: UserHistories, rng: np.random.Generator) -> _Windows:
    """Cut each history that is longer than `_WINDOW` at a random phase. All entries but a user's last are in one."""
    n_pairs = (histories.lengths - 1).clip(0)
    phases = np.where(n_pairs > _WINDOW, rng.integers(_WINDOW, size=len(n_pairs)), 0)
    n_windows = -(-(n_pairs + phases) // _WINDOW)
    users = np.repeat(np.arange(len(n_pairs)), n_windows)
    offsets = _WINDOW * (np.arange(len(users)) - (n_windows.cumsum() - n_windows)[users]) - phases[users]
    firsts, ends = offsets.clip(0), np.minimum(offsets + _WINDOW, n_pairs[users])
    order = rng.permutation(len(users))
    return _Windows(firsts=(histories.starts[users] + firsts)[order], lengths=(ends - firsts)[order])


class _Adam:
    """Holds a copy of the weights. A step moves only the rows that have a gradient, so few of a large catalogue's."""

    def __init__(self, start: Weights) -> None:
        self.weights = Weights._make(table.copy() for table in start)
        self._states = [np.zeros((3, *table.shape), np.float32) for table in start]
        """For each table: the summed gradient, its moving mean, and that of its square."""
        self._n_steps = [np.zeros(len(table), np.int32) for table in start]
        self._has_gradient = [np.zeros(len(table), bool) for table in start]

    def accumulate(self, items: Ints, gradient: Weights) -> None:
        """Add a gradient of `loss_and_gradient`."""
        for index, table in enumerate(gradient):
            rows = np.arange(len(table)) if index else items.astype(np.int64)
            _add_rows(rows, table, self._states[index][0])
            self._has_gradient[index][rows] = True

    def step(self, rate: float) -> None:
        """Move the weights, and forget the gradient."""
        for table, state, n_steps, has_gradient in zip(
            self.weights, self._states, self._n_steps, self._has_gradient, strict=True
        ):
            _step_rows(np.flatnonzero(has_gradient), rate, n_steps, state[0], state[1], state[2], table)
            has_gradient[:] = False


@kernel
def _add_rows(rows: Ints, values: Floats, out: Floats) -> None:
    """Add each row of `values` to the row of `out` that `rows` names."""
    for index, row in enumerate(rows):
        for column in range(values.shape[1]):
            out[row, column] += values[index, column]


@kernel
def _step_rows(
    rows: Ints, rate: float, n_steps: Ints, gradient: Floats, mean: Floats, square: Floats, table: Floats
) -> None:
    """Take a step of Adam on some rows of `table`, each by its own count of steps, and clear their `gradient`."""
    momentum, decay = np.float32(_MOMENTUM), np.float32(_SQUARE_DECAY)
    for row in rows:
        n_steps[row] += 1
        unbiased_rate = np.float32(rate * np.sqrt(1 - _SQUARE_DECAY ** n_steps[row]) / (1 - _MOMENTUM ** n_steps[row]))
        for column in range(table.shape[1]):
            value = gradient[row, column]
            mean[row, column] = value + momentum * (mean[row, column] - value)
            square[row, column] = value * value + decay * (square[row, column] - value * value)
            table[row, column] -= unbiased_rate * mean[row, column] / (np.sqrt(square[row, column]) + np.float32(1e-6))
            gradient[row, column] = 0
