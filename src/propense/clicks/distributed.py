"""Training on a cluster. Workers read the rows. LR and MLR learn from all of them there, and others from a sample."""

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

from propense.clicks.batch import Learned, described, learn
from propense.clicks.columns import ColumnKinds, misfits
from propense.clicks.health import CheckedRows
from propense.clicks.holdout import group_uniforms
from propense.clicks.leakage import ClickCounts, distinct_cells
from propense.clicks.reading import Impressions, Reader, Tally, chunks
from propense.clicks.state import ClickState
from propense.core.arrays import Array, Ints
from propense.core.communicator import Communicator
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.hashing import hash_uniform
from propense.core.progress import counted, inform, step
from propense.encoding.fields import USERS
from propense.encoding.index import FeatureIndex
from propense.encoding.target_encoding import TargetEncoder
from propense.io.overlaps import OverlapSketch
from propense.io.shards import split_table
from propense.io.table import Batch, Table
from propense.learners.mlr.model import MLRModel
from propense.learners.registry import LEARNERS
from propense.training.config import LearnerConfig

_SHUFFLE_SALT = 1 << 41


def distributed_learners() -> list[str]:
    """Return the names of the learners that learn on the cluster."""
    return [name for name, learner in LEARNERS.items() if learner.IS_DISTRIBUTED]


def can_train_distributed(learner: LearnerConfig) -> bool:
    """With a vocabulary, and no feedback as a feature."""
    return learner.model in distributed_learners() and not any(map(learner.parameters.get, ("cascade", "hash_bits")))


class DistributedRows:
    """A table's labelled rows, in pieces on the workers. They travel without the side tables."""

    def __init__(self, reader: Reader, executor: Executor, kinds: ColumnKinds | None = None) -> None:
        self._reader, self._executor, columns = reader, executor, reader.columns(labelled=True)
        watched_marks = kinds.watched_marks if kinds else {}

        def read(piece: Table) -> tuple[list[Impressions], Tally, set[str], OverlapSketch | None]:
            tally, suspects, sketch = reader.new_tally(), set[str](), reader.new_sketch()

            def batches() -> Iterator[Batch]:
                for batch in chunks(piece, columns):
                    suspects.update(misfits(batch.frame, watched_marks))
                    yield batch

            converted = reader.converted(batches(), tally, sketch, Executor(1))
            return [rows.with_sides(()) for rows in converted], tally, suspects, sketch

        step("Reading impressions on the cluster")
        pieces_by_file = [split_table(Table(reader.table.name, [part])) for part in reader.table.parts]
        pieces = executor.persist(read, [piece for of_file in pieces_by_file for piece in of_file])
        if kinds:
            kinds.revise(set().union(*executor.map(lambda piece: piece[2], pieces)))
        if whole := reader.new_sketch():
            files = [number for number, of_file in enumerate(pieces_by_file) for _ in of_file]
            for number, sketch in zip(files, executor.map(lambda piece: piece[3], pieces), strict=True):
                assert sketch is not None
                whole.extend(sketch, number)
            reader.check_overlap(whole)
        tallies = np.array(executor.map(lambda own: [sum(int(rows.y.sum()) for rows in own[0]), *own[1]], pieces))
        reader.report(tallies[:, 1:].sum(axis=0))
        self.clicks, self.rows = tallies[:, :2].sum(axis=0).tolist()
        firsts = (tallies[:, 1].cumsum() - tallies[:, 1]).tolist()
        self._pieces = [
            [piece, first] for piece, first, rows in zip(pieces, firsts, tallies[:, 1], strict=True) if rows
        ]
        counts = ClickCounts(reader.schema, reader.sides)
        if kinds and counts.has_suspects:
            for cells in executor.map(lambda piece: distinct_cells(_numbered(piece)), self._pieces):
                counts.add_distinct(cells)
            kinds.leave_out(counts.leaks())

    def sample(self, size: int, seed: int) -> Impressions:
        """About `size` rows in whole groups, as one machine would draw them."""
        limit = size / self.rows

        def thinned(own: list[object]) -> Impressions:
            rows = _numbered(own)
            return rows.take(np.flatnonzero(group_uniforms(rows.groups, seed, 2) < limit))

        return Impressions.join(self._executor.map(thinned, self._pieces)).with_sides(self._reader.side_cells)

    def shares(self, n_shares: int) -> list[Impressions]:
        """Held. A user of the ``--users`` table has all their rows in one, and so has a group."""
        by_user = USERS in self._reader.sides

        def deal(own: list[object]) -> list[Impressions]:
            rows = _numbered(own)
            keys = np.where(rows.raw.links[:, 0] > 0, -rows.raw.links[:, 0], rows.groups) if by_user else rows.groups
            share = (hash_uniform(keys.view(np.uint64), _SHUFFLE_SALT) * n_shares).astype(np.int64)
            return [rows.take(np.flatnonzero(share == at)) for at in range(n_shares)]

        dealt, self._pieces = self._executor.persist(deal, self._pieces), []
        return self._executor.persist(Impressions.join, self._executor.shuffle(dealt, n_shares))


def _numbered(own: Sequence[Any]) -> Impressions:
    """A piece's rows, with the numbers that they have in the whole table."""
    (parts, *_), first = own
    rows = Impressions.join(parts)
    return replace(rows, numbers=rows.numbers + first, groups=rows.groups + first * (rows.groups == rows.numbers))


class _Share(NamedTuple):
    """What one member owns of the finished model."""

    learned: Learned
    keys: Ints
    statistics: Array


def train_distributed(
    held: DistributedRows,
    reader: Reader,
    some: Impressions,
    study: CheckedRows,
    learner: LearnerConfig,
    keep_negatives: float,
    checkpoints: Path | None,
    executor: Executor,
) -> ClickState:
    """Each member runs what one machine would. `some` are rows to describe the model by."""
    schema, sides = reader.schema, reader.side_cells

    def as_member(rows: Impressions, team: Communicator, own: Executor) -> _Share:
        learned, encoded = learn(rows.with_sides(sides), schema, learner, keep_negatives, own, team)
        encoder, feedback, routes = learned.encoder, learned.encoder.target_encoder, encoded.router
        assert feedback
        columns = np.ones(len(encoder.index)), feedback.shown[:-1], feedback.clicked[:-1], encoder.first_sources
        sums = routes.push(np.pad(np.column_stack(columns), ((encoder.n_features - len(encoder.index), 0), (0, 0))))
        bare = replace(feedback, shown=feedback.shown[-1:], clicked=feedback.clicked[-1:])
        none = np.empty(0, np.int64)
        encoder = replace(encoder, index=FeatureIndex(none), target_encoder=bare, dense_items=none, first_sources=none)
        return _Share(learned._replace(encoder=encoder), routes.owned, sums[:, 1:] / sums[:, :1].clip(1))

    job = f"{version('propense')} {held.rows} {held.clicks} {schema} {learner} {keep_negatives} {_stamps(reader)}"
    with _job_folder(checkpoints, job, executor.workers) as (folder, size):
        inform(f"Learning from all {counted(held.rows, 'row')}, in {counted(size, 'share')} on the cluster.")
        shares = executor.run_collective(as_member, held.shares(size), folder)
    return described(_assembled(shares), some, schema, study, learner, keep_negatives, executor)


def _assembled(shares: Sequence[_Share]) -> Learned:
    learned, keys = shares[0].learned, np.concatenate([share.keys for share in shares])
    encoder, (member,) = learned.encoder, learned.ensemble.members
    assert isinstance(member, MLRModel)
    assert encoder.target_encoder
    order = np.argsort(keys.view(np.uint64).clip(max=encoder.n_features), kind="stable")
    ids = order[encoder.n_features :]
    shown, clicked, sources = np.concatenate([share.statistics for share in shares])[ids].T
    shown, clicked = (np.append(own, 0).round().astype(np.float32) for own in (shown, clicked))
    feedback = TargetEncoder(shown, clicked, encoder.target_encoder.rate)
    encoder = replace(
        encoder, index=FeatureIndex(keys[ids]), target_encoder=feedback, first_sources=sources.round().astype(np.int32)
    )
    table = np.concatenate([share.learned.ensemble.members[0].table for share in shares])[order]  # type: ignore[attr-defined]
    return learned._replace(
        encoder=encoder, ensemble=replace(learned.ensemble, members=(replace(member, table=table),))
    )


def _stamps(reader: Reader) -> list[object]:
    """What tells whether the files have changed. Data that is in no file always has."""
    tables = reader.table, *(side.source for side in reader.sides.values())
    paths = [Path(part.name) for table in tables for part in table.parts]
    return [(path, path.stat().st_size, path.stat().st_mtime_ns) if path.is_file() else uuid.uuid4() for path in paths]


@contextmanager
def _job_folder(checkpoints: Path | None, job: str, workers: int) -> Iterator[tuple[Path | None, int]]:
    """A folder of the job's own, and its number of shares, which a restart must keep. It goes when the job is done."""
    if checkpoints is None:
        yield None, workers
        return
    if checkpoints.is_file():
        raise InputError(f"--checkpoints {checkpoints} is a file. Give a folder that all workers reach.")
    name = f"job-{hashlib.sha256(f'{job}'.encode()).hexdigest()[:16]}"
    folder = next(checkpoints.glob(f"{name}-*"), checkpoints / f"{name}-{workers}")
    if any(folder.glob("*.json")):
        inform(f"Going on from the checkpoint in {checkpoints}.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield folder, int(folder.name.rpartition("-")[2])
        shutil.rmtree(folder)
    finally:
        for own in folder, checkpoints:
            with suppress(OSError):  # It is not empty.
                own.rmdir()
