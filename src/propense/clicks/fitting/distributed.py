"""Trains on a cluster. Workers read the rows; LR and MLR learn from all of them there, and others from a sample."""

import hashlib
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from propense.clicks.data.columns import ColumnKinds, find_misfit_columns
from propense.clicks.data.holdout import sample_groups
from propense.clicks.data.leakage import ClickCounts, count_cells
from propense.clicks.data.reading import ImpressionReader, Impressions, Tally, read_chunks
from propense.clicks.fitting.batch import PROFILED_ROWS, BatchFit, Profiled, build_state, fit_batch
from propense.clicks.fitting.feature_search import ColumnChoice
from propense.clicks.fitting.health import CheckedRows
from propense.clicks.state import ClickState
from propense.core.arrays import Array, Floats, Ints
from propense.core.communicator import Communicator, ShardRouter
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.hashing import hash_uniform
from propense.core.progress import counted, inform, step
from propense.encoding.fields import USERS
from propense.encoding.index import FeatureIndex
from propense.io.overlaps import OverlapSketch
from propense.io.shards import split_table
from propense.io.table import Batch, Table
from propense.learners.dataset import Dataset
from propense.learners.mlr.model import MLRModel
from propense.learners.registry import LEARNERS
from propense.training.config import LearnerConfig

_SHUFFLE_SALT = 1 << 41
"""Salts the hash that assigns rows to shards."""
_CHUNKS, _TALLY, _MISFITS, _SKETCH = range(4)
"""The places in the tuple that a worker holds for each piece of the table that it has read."""


def distributed_learners() -> list[str]:
    """Return the names of the learners that learn on the cluster."""
    return [name for name, learner in LEARNERS.items() if learner.IS_DISTRIBUTED]


def can_train_distributed(config: LearnerConfig) -> bool:
    """Return whether the cluster can train it. That needs a vocabulary, and no target encodings as features."""
    if config.parameters.get("cascade") or config.parameters.get("hash_bits"):
        return False
    return config.model in distributed_learners()


class DistributedRows:
    """A table's labelled rows, which the workers read and hold in pieces. They travel without the side tables.

    Args:
        reader: The reader of the table, which reports on all of it once the pieces are read.
        executor: The cluster.
        kinds: The guessed kinds of the columns, if they are to be revised by what the workers find.

    Attributes:
        n_rows: The number of labelled rows.
        n_clicks: The number of clicks among them.
    """

    def __init__(self, reader: ImpressionReader, executor: Executor, kinds: ColumnKinds | None = None) -> None:
        self._reader = reader
        self._executor = executor
        step("Reading impressions on the cluster")
        tables_by_file = [split_table(Table(reader.table.name, [part])) for part in reader.table.parts]
        pieces = self._read([table for tables in tables_by_file for table in tables], kinds)
        if kinds:
            kinds.revise(set().union(*executor.map(lambda piece: piece[_MISFITS], pieces)))
        self._check_overlap(pieces, [file for file, tables in enumerate(tables_by_file) for _ in tables])

        counts = np.array(executor.map(_count, pieces))
        clicks, sizes = counts.T
        reader.report(executor.map(lambda piece: piece[_TALLY], pieces))
        self.n_rows = int(sizes.sum())
        self.n_clicks = int(clicks.sum())
        offsets = (sizes.cumsum() - sizes).tolist()
        self._pieces = [[piece, offset] for piece, offset, size in zip(pieces, offsets, sizes, strict=True) if size]
        """Each piece that has rows, with the number of its first row in the whole table."""
        if kinds:
            self._leave_out_leaks(kinds)

    def sample(self, size: int, seed: int) -> Impressions:
        """Return about `size` rows in whole groups: the same that one machine would sample."""
        share = size / self.n_rows
        samples = self._executor.map(lambda piece: sample_groups(_renumbered(piece), share, seed), self._pieces)
        return Impressions.concatenate(samples).with_sides(self._reader.side_cells)

    def shuffle(self, n_shards: int) -> list[Impressions]:
        """Deal the rows into shards, which stay on the workers, and release the pieces.

        A user of the ``--users`` table has all their rows in one shard. Other rows go by their group.
        """
        by_user = USERS in self._reader.sides

        def partition(piece: list[object]) -> list[Impressions]:
            rows = _renumbered(piece)
            keys = rows.groups
            if by_user:
                user_rows = rows.raw.links[:, 0]
                keys = np.where(user_rows > 0, -user_rows, keys)
            shards = (hash_uniform(keys.view(np.uint64), _SHUFFLE_SALT) * n_shards).astype(np.int64)
            return [rows.take(np.flatnonzero(shards == shard)) for shard in range(n_shards)]

        partitioned = self._executor.persist(partition, self._pieces)
        self._pieces = []
        return self._executor.persist(Impressions.concatenate, self._executor.shuffle(partitioned, n_shards))

    def _read(self, tables: list[Table], kinds: ColumnKinds | None) -> list[Any]:
        """Read each piece of the table on a worker, and return handles to the results, which stay there."""
        reader = self._reader  # The workers get the closure, which must not hold `self`.
        columns = reader.columns(labelled=True)
        watched_marks = kinds.watched_marks if kinds else {}

        def read(table: Table) -> tuple[list[Impressions], Tally, set[str], OverlapSketch | None]:
            tally = reader.new_tally()
            sketch = reader.new_sketch()
            misfit_columns: set[str] = set()

            def batches() -> Iterator[Batch]:
                for batch in read_chunks(table, columns):
                    misfit_columns.update(find_misfit_columns(batch.frame, watched_marks))
                    yield batch

            converted = reader.read_piece(batches(), tally, sketch, Executor(1))
            return [chunk.with_sides(()) for chunk in converted], tally, misfit_columns, sketch

        return self._executor.persist(read, tables)

    def _check_overlap(self, pieces: list[Any], files: list[int]) -> None:
        """Merge the pieces' sketches, and raise `FilesOverlapError` if files overlap. `files` has each piece's file."""
        merged = self._reader.new_sketch()
        if not merged:
            return
        for file, sketch in zip(files, self._executor.map(lambda piece: piece[_SKETCH], pieces), strict=True):
            assert sketch is not None
            merged.extend(sketch, file)
        self._reader.check_overlap(merged)

    def _leave_out_leaks(self, kinds: ColumnKinds) -> None:
        counts = ClickCounts(self._reader.schema, self._reader.sides)
        if counts.has_suspects:
            for cells in self._executor.map(lambda piece: count_cells(_renumbered(piece)), self._pieces):
                counts.add_cell_counts(cells)
            kinds.leave_out(counts.leaks())


def _count(piece: Sequence[Any]) -> list[int]:
    """Return a piece's numbers of clicks and of rows."""
    return [sum(int(chunk.y.sum()) for chunk in piece[_CHUNKS]), sum(map(len, piece[_CHUNKS]))]


def _renumbered(piece_and_offset: Sequence[Any]) -> Impressions:
    """Return a piece's rows, with the numbers that they have in the whole table."""
    piece, offset = piece_and_offset
    rows = Impressions.concatenate(piece[_CHUNKS])
    is_ungrouped = rows.groups == rows.row_numbers
    return replace(rows, row_numbers=rows.row_numbers + offset, groups=rows.groups + np.where(is_ungrouped, offset, 0))


class _ModelShard(NamedTuple):
    """One worker's shard of the finished model."""

    fitted: BatchFit
    """It has the shard's weights, and an encoder without any IDs."""
    keys: Ints
    """The keys of the shard's features."""
    sources: Array
    """For each key, the ID's source."""
    counted: Ints
    sums: Floats
    """The fingerprints of the shard's counters, and their sums."""


def train_distributed(
    rows: DistributedRows,
    reader: ImpressionReader,
    sample: Impressions,
    checked: CheckedRows,
    config: LearnerConfig,
    keep_negatives: float,
    checkpoints: Path | None,
    executor: Executor,
) -> ClickState:
    """Run `fit_batch` on all workers together, and merge their shards of the model. It is profiled on `sample`."""
    schema = reader.schema
    sides = reader.side_cells

    def fit_on_worker(shard: Impressions, communicator: Communicator, local_executor: Executor) -> _ModelShard:
        shard = shard.with_sides(sides)
        fitted, encoded, _ = fit_batch(shard, schema, config, keep_negatives, local_executor, communicator)
        return _model_shard(fitted, encoded.router)

    job = f"{version('propense')} {rows.n_rows} {rows.n_clicks} {schema} {config} {keep_negatives} {_stamps(reader)}"
    with _job_folder(checkpoints, job, executor.workers) as (folder, n_shards):
        inform(f"Learning from all {counted(rows.n_rows, 'row')}, in {counted(n_shards, 'share')} on the cluster.")
        shards = executor.run_collective(fit_on_worker, rows.shuffle(n_shards), folder)
    fitted = _merge_shards(shards)
    sample = sample.take(np.arange(0, len(sample), len(sample) // PROFILED_ROWS + 1))
    sample = ColumnChoice.between(schema, fitted.schema).apply(sample)
    inputs = fitted.encoder.encode(sample.raw, dense=False, sparse=True)
    profiled = Profiled(sample, Dataset(None, inputs.sparse, y=sample.y, weights=sample.weights))
    return build_state(fitted, profiled, checked, config, keep_negatives, executor)


def _model_shard(fitted: BatchFit, router: ShardRouter) -> _ModelShard:
    """Send what is known of each ID to the worker that owns it, so that the client receives it only once."""
    encoder = fitted.encoder
    counters = encoder.counters
    assert counters
    n_fixed = encoder.n_features - len(encoder.index)
    counter_router = ShardRouter(router.communicator, counters.index.fingerprints)
    empty = np.empty(0, np.int64)
    without_ids = replace(
        encoder,
        index=FeatureIndex(empty),
        counters=replace(counters, index=FeatureIndex(empty), sums=counters.sums[-1:]),
        dense_items=empty,
        first_sources=empty,
    )
    return _ModelShard(
        fitted=fitted._replace(encoder=without_ids),
        keys=router.owned,
        sources=_owned(router, np.pad(encoder.first_sources, (n_fixed, 0))[:, None])[:, 0],
        counted=counter_router.owned,
        sums=_owned(counter_router, counters.sums[:-1]),
    )


def _owned(router: ShardRouter, values: Array) -> Floats:
    """Return the row of each owned key. All workers that use a key have the same, so the router's sum is averaged."""
    sums = router.push(np.column_stack([np.ones(len(values)), values]))
    return sums[:, 1:] / sums[:, :1]


def _merge_shards(shards: Sequence[_ModelShard]) -> BatchFit:
    """Return the whole model, with the vocabulary, the counters and the weights of all shards."""
    fitted = shards[0].fitted
    encoder = fitted.encoder
    assert encoder.counters
    n_fixed = encoder.n_features  # This encoder has no IDs.
    keys = np.concatenate([shard.keys for shard in shards])
    # A fixed feature's key is its place. The IDs follow those, in the order of the shards.
    order = np.argsort(keys.view(np.uint64).clip(max=n_fixed), kind="stable")
    id_order = order[n_fixed:]
    counters = replace(
        encoder.counters,
        index=FeatureIndex(np.concatenate([shard.counted for shard in shards])),
        sums=np.concatenate([*(shard.sums for shard in shards), encoder.counters.sums], dtype=np.float32),
    )
    sources = np.concatenate([shard.sources for shard in shards])[id_order].round().astype(np.int32)
    encoder = replace(encoder, index=FeatureIndex(keys[id_order]), counters=counters, first_sources=sources)
    table = np.concatenate([_only_member(shard.fitted).table for shard in shards])[order]
    member = replace(_only_member(fitted), table=table)
    return fitted._replace(encoder=encoder, ensemble=replace(fitted.ensemble, members=(member,)))


def _only_member(fitted: BatchFit) -> MLRModel:
    (member,) = fitted.ensemble.members
    assert isinstance(member, MLRModel)
    return member


def _stamps(reader: ImpressionReader) -> list[object]:
    """Return values that change whenever an input file does. Data that is in no file gets a new value each time."""
    tables = reader.table, *(side.source for side in reader.sides.values())
    paths = [Path(part.name) for table in tables for part in table.parts]
    return [(path, path.stat().st_size, path.stat().st_mtime_ns) if path.is_file() else uuid.uuid4() for path in paths]


@contextmanager
def _job_folder(checkpoints: Path | None, job: str, n_workers: int) -> Iterator[tuple[Path | None, int]]:
    """Yield the job's checkpoint folder and its number of shards, and remove the folder once the job has succeeded.

    A restart must keep the number of shards, so the folder's name ends with it.
    """
    if checkpoints is None:
        yield None, n_workers
        return
    if checkpoints.is_file():
        raise InputError(f"--checkpoints {checkpoints} is a file. Give a folder that all workers reach.")
    name = f"job-{hashlib.sha256(job.encode()).hexdigest()[:16]}"
    folder = next(checkpoints.glob(f"{name}-*"), checkpoints / f"{name}-{n_workers}")
    if any(folder.glob("*.json")):
        inform(f"Going on from the checkpoint in {checkpoints}.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield folder, int(folder.name.rpartition("-")[2])
        shutil.rmtree(folder)
    finally:
        for path in folder, checkpoints:
            with suppress(OSError):  # A folder that is not empty stays.
                path.rmdir()
