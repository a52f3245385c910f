"""Passes over a sorted table, a block at a time: counting, encoding, and the online solver's updates."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from propense.clicks.data.reading import Impressions
from propense.clicks.data.sorted_rows import SortedRows, SpillBuffer
from propense.clicks.data.totals import written_out
from propense.clicks.fitting.batch import Profiled, downsample_negatives
from propense.clicks.fitting.encoded import EncodedRows, EncodingPlan
from propense.clicks.fitting.feature_search import ColumnChoice, labels_of, timeline_of
from propense.clicks.fitting.stream import online_roles
from propense.core.communicator import SINGLE_PROCESS, ShardRouter
from propense.core.executor import Executor
from propense.core.progress import step
from propense.encoding.counting import FOLDS
from propense.learners.dataset import Dataset, ModelInputs
from propense.learners.platt import fit_shift
from propense.learners.protocol import FitResult, FittedModel, OnlineLearner, OnlineModel
from propense.learners.registry import get_learner
from propense.optim.early_stopping import ValidationPoint
from propense.training import online
from propense.training.config import LearnerConfig

_DENSE_ROWS = 400_000
"""Trees learn from so many of the last rows, with counters that have seen all the others."""
_KEPT_ROWS = 50_000
"""So many of those stay in memory in both forms, for the intercept and the report."""
_MAX_PASSES = 10
_ROWS_FOR_PASSES = 3_000_000
"""All passes together take at most so many rows, since a long table needs only one."""
_MIN_GAIN = 5e-4
"""A learner stops once a pass lowers its validation loss by less than this share."""


@dataclass(frozen=True)
class BlockSource:
    """The sorted rows, and what has been settled about their features."""

    rows: SortedRows
    plan: EncodingPlan
    columns: ColumnChoice
    keep_negatives: float
    block_rows: int

    def until(self, end: float) -> Iterator[Impressions]:
        """Yield the rows before the share `end` that down-sampling keeps, with only the useful columns."""
        for block in self.rows.blocks(end, self.block_rows):
            kept = downsample_negatives(block, np.arange(len(block)), self.keep_negatives, self.plan.seed)
            if len(kept):
                yield self.columns.apply(block if len(kept) == len(block) else block.take(kept))


class _PreparedBlock(NamedTuple):
    rows: Impressions
    encode: Callable[[], ModelInputs]
    n_dense: int
    """How many of the rows are for the trees, if it is positive."""


class Passes:
    """Counts the rows before the share `end`, and then encodes them while the online learners take a first pass.

    Args:
        source: The rows.
        end: Where in their order to stop.
        names: The learners. Those that are not online get their rows in `encoded`.
        config: Their parameters.
        sparse_blocks: Where to keep the sparse form for further passes.
        executor: Where to run.

    Attributes:
        encoded: The encoder, with the dense form of the last rows.
        kept: Some rows of each of the last blocks.
        n_rows: The number of rows that were learned from.
    """

    def __init__(
        self,
        source: BlockSource,
        end: float,
        names: Sequence[str],
        config: LearnerConfig,
        sparse_blocks: SpillBuffer,
        executor: Executor,
    ) -> None:
        self._sparse_blocks = sparse_blocks
        self._is_totals = source.columns.schema.weighting.is_totals
        self._rng = np.random.default_rng(config.seed)
        self._timeline = timeline_of(source.rows.minutes_until(end))
        step("Counting the IDs")
        self._fit = source.plan.first_pass(source.until(end), self._timeline)
        self.n_rows = self._fit.n_rows
        self._max_passes = int(np.clip(_ROWS_FOR_PASSES // self.n_rows, 1, _MAX_PASSES))
        encoder = self._fit.encoder
        router = ShardRouter(SINGLE_PROCESS, encoder.keys)
        self.encoded = EncodedRows(encoder, Dataset(y=np.empty(0), weights=np.empty(0)), router, source.plan.forms)
        self._context = context = self.encoded.fit_context(config, executor)
        runtime = replace(context.runtime, row_length=self._fit.row_length)
        self._members: dict[str, FittedModel] = {
            name: learner.untrained(encoder.n_features, context.params(name), runtime)
            for name in names
            if isinstance(learner := get_learner(name), OnlineLearner)
        }
        roles = online_roles(list(self._members.values()), encoder, config, is_resumed=False)
        self._roles = dict(zip(self._members, roles, strict=True))

        self.kept: list[Profiled] = []
        # The updates run on another thread, so that counting goes on meanwhile.
        learned = Executor(1).stream(self._learn_first_time, self._prepared_blocks(source.until(end)))
        dense_blocks = [block for block in learned if block is not None]
        dense = Dataset(
            np.hstack([block.x for block in dense_blocks]) if "dense" in source.plan.forms else None,
            y=np.concatenate([block.y for block in dense_blocks]),
            weights=np.concatenate([block.weights for block in dense_blocks]),
        )
        self.encoded = replace(self.encoded, encoder=self._fit.finished(), dataset=dense)
        del self._fit

    def stopped_early(self, valid: Dataset) -> dict[str, FitResult]:
        """Take further passes for as long as they help each learner on `valid`, and return each one's best."""
        curves: dict[str, list[ValidationPoint]] = {name: [] for name in self._members}
        best: dict[str, FitResult] = {}
        learning = list(self._members)
        for n_passes in range(1, self._max_passes + 1):
            if n_passes > 1:
                self._take_pass(learning)
            for name in list(learning):
                member = self._members[name]
                log_odds = member.decision_function(valid, self._context.executor)
                loss = valid.loss(log_odds + fit_shift(valid.y, log_odds, valid.weights))
                least = min((point[1] for point in curves[name]), default=np.inf)
                curves[name].append(ValidationPoint(n_passes, loss))
                if loss > least * (1 - _MIN_GAIN) or n_passes == self._max_passes:
                    learning.remove(name)
                if loss < least:
                    best[name] = FitResult(member, {"passes": n_passes})
                    if name in learning:  # The next pass changes a copy.
                        (self._members[name],) = online.reopened([member], self.encoded.encoder.n_features)
        return {name: result._replace(validation_curve=tuple(curves[name])) for name, result in best.items()}

    def repeated(self, previous: Mapping[str, FitResult]) -> dict[str, FittedModel]:
        """Take as many passes as each learner's `previous` fit did."""
        for n_passes in range(2, self._max_passes + 1):
            self._take_pass([name for name in self._members if previous[name].choices["passes"] >= n_passes])
        return self._members

    def _prepared_blocks(self, blocks: Iterator[Impressions]) -> Iterator[_PreparedBlock]:
        """Yield each block with its statistics. With times, its rows are shuffled for the online solver."""
        n_later = self.n_rows
        for ordered in blocks:
            n_later -= len(ordered)
            step(f"Learning from {self.n_rows - n_later:,} of {self.n_rows:,} rows")
            block = ordered.take(self._rng.permutation(len(ordered))) if self._timeline else ordered
            n_folds = -(-FOLDS * len(block) // self.n_rows)
            n_dense = min(len(block), _DENSE_ROWS - n_later)
            labels = labels_of(block, self._timeline, self._context.config.seed, n_folds)
            yield _PreparedBlock(block, self._fit.prepared(block.raw, labels, dense=n_dense > 0), n_dense)

    def _learn_first_time(self, block: _PreparedBlock) -> Dataset | None:
        """Encode a block and learn from it. Return the dense form of those of its rows that trees are to get."""
        rows = block.rows
        inputs = block.encode()
        dataset = Dataset(inputs.dense, inputs.sparse, y=rows.y, weights=rows.weights)
        if self._members:
            sparse = replace(dataset, dense=None)
            if self._is_totals:
                sparse = written_out(sparse, self._context.config.seed)
            if self._max_passes > 1:
                self._sparse_blocks.append(sparse)
            self._learn(sparse, list(self._members))
        if block.n_dense <= 0:
            return None
        some = np.arange(0, block.n_dense, -(-min(self.n_rows, _DENSE_ROWS) // _KEPT_ROWS))
        self.kept.append(Profiled(rows.take(some), dataset.take(some)))
        dense = replace(dataset, sparse=None)
        return dense if block.n_dense == len(rows) else dense.take(np.arange(block.n_dense))

    def _take_pass(self, names: list[str]) -> None:
        """Go over the blocks again: in the order of time, or else in a new one."""
        n_blocks = len(self._sparse_blocks) if names else 0
        for index in range(n_blocks) if self._timeline else self._rng.permutation(n_blocks).tolist():
            step(f"Another pass of {', '.join(names)}")
            self._learn(self._sparse_blocks[index], names)

    def _learn(self, block: Dataset, names: list[str]) -> None:
        members = [self._members[name] for name in names]
        learned = online.partial_fit(self._context, members, [self._roles[name] for name in names], block)
        share = min(len(block) / self.n_rows, 1)
        for name, member in zip(names, learned, strict=True):
            assert isinstance(member, OnlineModel)
            self._members[name] = member.decayed(share)
