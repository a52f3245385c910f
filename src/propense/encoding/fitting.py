"""Fits an encoder to training rows, a block at a time, and encodes those rows without their own labels."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from propense.core.arrays import Floats
from propense.core.communicator import SINGLE_PROCESS, Communicator
from propense.encoding.counters import Occurrences, Statistics
from propense.encoding.counting import Counting, Labels
from propense.encoding.encoder import Encoder
from propense.encoding.index import FeatureIndex
from propense.encoding.raw import RawFeatures
from propense.learners.dataset import ModelInputs

MAX_IDS = 500_000
_DENSE_ITEMS = 128
"""Trees get so many of the commonest list items as columns."""
_MIN_CROSS_ROWS = 2
"""A combination that was shown less often gets no weight of its own."""


class EncoderFit:
    """Takes the first pass over the training rows, which settles the vocabulary. `encode` takes the second.

    Args:
        start: An encoder from `Encoder.hashing`, with its crosses.
        blocks: The training rows, with their labels and weights.
        period: The minutes of a period, if the counters are to be point-in-time.
        dense: Whether a learner reads the dense form.
        sparse: Whether one reads the sparse form.
        max_ids: The size of the vocabulary. The rarest IDs are left out.
        communicator: The workers over whose rows everything is counted. Each keeps only the IDs that it needs.
        held_out: Other rows that this worker will encode, and whose IDs it therefore needs too.
    """

    def __init__(
        self,
        start: Encoder,
        blocks: Iterable[tuple[RawFeatures, Floats, Floats]],
        *,
        period: int | None,
        dense: bool,
        sparse: bool,
        max_ids: int = MAX_IDS,
        communicator: Communicator = SINGLE_PROCESS,
        held_out: Sequence[RawFeatures] = (),
    ) -> None:
        self._needs_rates = dense or start.sparse_target_encoding
        self._dense = dense
        self._is_in_time = bool(period)
        self._sparse = sparse
        self._counting = counting = Counting(communicator)
        self.n_rows = 0
        total_weight = 0.0
        for raw, y, weights in blocks:
            self.n_rows += len(y)
            total_weight += weights.sum()
            numbers = counting.numbered(start.occurrences(raw), start.cross_columns)
            counting.add(numbers, y, weights)
        for raw in held_out if communicator.size > 1 else ():
            counting.numbered(start.occurrences(raw), start.cross_columns)
        counting.commit()

        sources = counting.sources
        first_cross = start.cross_columns.start
        self._is_cross = (sources >= first_cross) & (sources < start.cross_columns.stop)
        is_sparse = ~self._is_cross | (sources < first_cross + start.n_sparse_crosses)
        shown = np.where(is_sparse & (~self._is_cross | (counting.shown >= _MIN_CROSS_ROWS)), counting.shown, 0)
        n_dense_entries = len(start.id_columns) + len(start.scales)  # Log counts and numbers.
        self.row_length = float(counting.shown[is_sparse].sum() / (total_weight or 1)) + n_dense_entries
        """On one machine, the mean number of entries in a row's sparse form."""
        chosen = np.flatnonzero(shown > self._most_shown_left_out(shown, max_ids, communicator))
        index = start.index if start.index.hash_bits else FeatureIndex(counting.fingerprints[chosen])
        numbers_in_index = index.find(counting.fingerprints[chosen])
        first_sources = np.zeros(len(index), np.int32)
        first_sources[numbers_in_index] = sources[chosen]
        items = np.flatnonzero(sources[chosen] >= len(start.id_columns))
        common_items = numbers_in_index[items[np.argsort(-shown[chosen][items], kind="stable")[:_DENSE_ITEMS]]]

        if period:
            counting.restart_in_time(period)
        self.encoder = replace(
            start,
            index=index,
            counters=counting.finished(np.zeros(len(sources), bool)),
            dense_items=np.array(list(dict.fromkeys(common_items.tolist())), np.int64),
            first_sources=first_sources,
        )
        """It has all of its features, but no sums in its counters: see `finished`."""

    def encode(self, raw: RawFeatures, labels: Labels) -> ModelInputs:
        """Encode training rows. With times, each must come once and in the order of time."""
        return self.prepared(raw, labels, dense=True)()

    def prepared(self, raw: RawFeatures, labels: Labels, *, dense: bool) -> Callable[[], ModelInputs]:
        """Do the part of `encode` that uses the counters, and return the rest, which any thread may do later.

        Without `dense`, that form is not made for these rows.
        """
        dense = dense and self._dense
        encoder = self.encoder
        tables = encoder.fingerprinted(raw)
        fingerprints = encoder.occurrences_in(tables)
        if dense or encoder.sparse_target_encoding or self._is_in_time:
            numbers = self._counting.numbered(fingerprints, encoder.cross_columns)
            statistics = self._counting.training_statistics(numbers, labels)
        else:  # The sparse form reads only the counts of single columns.
            n_rows, n_columns = fingerprints.ids.shape
            singles = np.delete(np.arange(n_columns), encoder.cross_columns)
            numbers = self._counting.numbered(Occurrences(fingerprints.ids.take(singles, axis=1)))
            statistics = Statistics(np.zeros((2, n_columns, n_rows), np.float32), ())
            statistics.counts[singles] = self._counting.without_own_group(numbers, labels).counts
        return partial(encoder.inputs, tables, statistics, dense=dense, sparse=self._sparse)

    def finished(self) -> Encoder:
        """Return the encoder for other rows, once all training rows have been encoded."""
        return replace(self.encoder, counters=self._counting.finished(self._needs_rates | ~self._is_cross))

    def _most_shown_left_out(self, shown: Floats, max_ids: int, communicator: Communicator) -> float:
        """Return the most impressions of an ID that is not among the `max_ids` commonest of all workers."""
        if communicator.size > 1:
            router = self._counting.router
            shown = router.push(shown) / router.push(np.ones(len(shown)))
        n_ids = communicator.allreduce(len(shown))
        return float(communicator.order_statistics(shown, [n_ids - max_ids - 1])[0]) if n_ids > max_ids else 0.0
