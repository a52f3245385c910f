"""A log of interactions on a cluster: shuffled by user for listing, or thinned to some users for training."""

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
from propense.match.interactions import InteractionColumns, Interactions, read_interactions
from propense.match.score import ListConfig, Recommender

_SAMPLED_ROWS = 20_000_000
_LOTS = 1 << 20


def _frames(table: Table, columns: InteractionColumns, executor: Executor) -> tuple[list[list[pl.DataFrame]], int]:
    """Each piece's, held; and their number of rows."""
    names = list(dict.fromkeys(columns.filled.values()))
    held = executor.persist(lambda piece: [batch.frame for batch in piece.batches(names)], split_table(table))
    if not (rows := sum(executor.map(lambda own: sum(map(len, own)), held))):
        raise InputError(f"{table.name} has no rows. It needs rows with a user and an item.")
    return held, rows


def _as_table(name: str, frames: Iterable[pl.DataFrame]) -> Table:
    return Table(name, [TypedTable(f"a part of {name}", frame.lazy()) for frame in frames])


def sample_of_users(table: Table, asked: InteractionColumns, until: int | None, executor: Executor) -> Interactions:
    """All rows of as many users as one machine learns from."""
    columns, passed_over = asked.resolve(table, None)
    held, rows = _frames(table, columns, executor)
    limit, user = _LOTS * _SAMPLED_ROWS / rows, columns.user or ""
    drawn = executor.map(lambda own: [frame.filter(shard_of(frame[user], _LOTS) < limit) for frame in own], held)
    frames = [frame for own in drawn for frame in own]
    inform(
        f"The workers drew {sum(map(len, frames)):,} of the {rows:,} rows, by user, and this machine learns from those."
    )
    log = read_interactions(_as_table(table.name, frames), columns, until)
    account = InputAccount.of(
        table,
        rows_used=len(log),
        left_out={**log.account.left_out, "of users who were not drawn": rows - sum(map(len, frames))},
        roles=log.account.columns,
        reasons=passed_over,
    )
    return replace(log, account=account)


def listed_by_workers(
    lister: Recommender,
    table: Table,
    asked: InteractionColumns,
    until: int | None,
    wanted: ListConfig,
    executor: Executor,
) -> ShardedFrame:
    """What `Recommender.lists` gives."""
    trained = lister.model.columns
    columns = asked.resolve(table, trained)[0]
    held, rows = _frames(table, columns, executor)
    user = columns.user or ""
    n_parts = len(parts := shuffle_by_id(held, rows, user, executor))

    def of_part(own: list[Any]) -> pl.DataFrame:
        pieces, part = own
        frames = [pl.DataFrame(schema=dict.fromkeys(columns.filled.values(), pl.String)), *chain(*pieces)]
        log = read_interactions(_as_table(table.name, frames), columns, until, trained, may_be_empty=True)
        others = lister.others.filter(shard_of(lister.others, n_parts) == part)
        return pl.concat(lister.lists(log, wanted, Executor(1), others))

    lists = executor.persist(of_part, [[own, part] for part, own in enumerate(parts)])
    return ShardedFrame(lists, executor, lambda frame: frame.sort(user, "rank"))
