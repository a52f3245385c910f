"""A log of interactions on a cluster: sampled by user for training, or shuffled by user for recommending."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import Any

import polars as pl

from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import inform
from propense.io.account import InputAccount
from propense.io.readers.typed import TypedTable
from propense.io.shards import ShardedFrame, shard_of, shuffle_by_id, split_table
from propense.io.table import Table
from propense.match.data.interactions import InteractionColumns, Interactions, read_interactions
from propense.match.scoring.score import ListConfig, Recommender

_SAMPLED_ROWS = 20_000_000
"""Training runs on one machine, from about so many rows at most."""
_HASH_BUCKETS = 1 << 20


def read_user_sample(table: Table, spec: InteractionColumns, until: int | None, executor: Executor) -> Interactions:
    """Read all the rows of as many users as one machine learns from. Users are sampled by a hash of their ID."""
    columns, unused_reasons = spec.resolve(table, None)
    partitions, n_rows = _read_on_workers(table, columns, executor)
    n_kept_buckets = _HASH_BUCKETS * _SAMPLED_ROWS / n_rows
    user = columns.user or ""

    def sample(frames: list[pl.DataFrame]) -> list[pl.DataFrame]:
        return [frame.filter(shard_of(frame[user], _HASH_BUCKETS) < n_kept_buckets) for frame in frames]

    frames = list(chain.from_iterable(executor.map(sample, partitions)))
    n_sampled = sum(map(len, frames))
    inform(f"The workers drew {n_sampled:,} of the {n_rows:,} rows, by user, and this machine learns from those.")
    log = read_interactions(_as_table(table.name, frames), columns, until)
    account = InputAccount.of(
        table,
        rows_used=len(log),
        left_out={**log.account.left_out, "of users who were not drawn": n_rows - n_sampled},
        roles=log.account.columns,
        reasons=unused_reasons,
    )
    return replace(log, account=account)


def recommend_on_workers(
    recommender: Recommender,
    table: Table,
    spec: InteractionColumns,
    until: int | None,
    config: ListConfig,
    executor: Executor,
) -> ShardedFrame:
    """Run `Recommender.lists` on the workers, each for its shard of the users, and leave the lists there."""
    trained = recommender.model.columns
    columns, _ = spec.resolve(table, trained)
    partitions, n_rows = _read_on_workers(table, columns, executor)
    user = columns.user or ""
    shards = shuffle_by_id(partitions, n_rows, user, executor)
    n_shards = len(shards)

    def lists_of(numbered_shard: list[Any]) -> pl.DataFrame:
        shard, number = numbered_shard
        header = pl.DataFrame(schema=dict.fromkeys(columns.columns_by_role.values(), pl.String))
        shard_table = _as_table(table.name, [header, *chain.from_iterable(shard)])
        log = read_interactions(shard_table, columns, until, trained, may_be_empty=True)
        others = recommender.side_user_ids.filter(shard_of(recommender.side_user_ids, n_shards) == number)
        return pl.concat(recommender.recommend(log, config, Executor(1), others))

    lists = executor.persist(lists_of, [[shard, number] for number, shard in enumerate(shards)])
    return ShardedFrame(lists, executor, lambda frame: frame.sort(user, "rank"))


def _read_on_workers(
    table: Table, columns: InteractionColumns, executor: Executor
) -> tuple[list[list[pl.DataFrame]], int]:
    """Return the frames of each partition of the table, which stay on the workers, and their number of rows."""
    names = list(dict.fromkeys(columns.columns_by_role.values()))
    partitions = executor.persist(lambda piece: [batch.frame for batch in piece.batches(names)], split_table(table))
    n_rows = sum(executor.map(lambda frames: sum(map(len, frames)), partitions))
    if not n_rows:
        raise InputError(f"{table.name} has no rows. It needs rows with a user and an item.")
    return partitions, n_rows


def _as_table(name: str, frames: Iterable[pl.DataFrame]) -> Table:
    return Table(name, [TypedTable(f"a part of {name}", frame.lazy()) for frame in frames])
