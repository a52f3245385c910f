"""Recommending: each user's best items, from the history that the given log has of them."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass

import numpy as np
import polars as pl

from propense.core.arrays import Bools, Ints
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.hashing import Vocabulary
from propense.core.progress import counted, inform, note, step
from propense.core.sparse import CsrMatrix
from propense.io.side_table import SideTable
from propense.io.sources import Source
from propense.io.table import quote_names
from propense.io.values.ids import common_dtype
from propense.match.catalog import Catalog
from propense.match.data.attributes import LATEST
from propense.match.data.histories import UserHistories
from propense.match.data.interactions import Interactions
from propense.match.fusion import FUSED, MIN_CANDIDATES, final_scores
from propense.match.pool import CandidatePool, map_batches
from propense.match.scoring.allowlist import read_allowlist
from propense.match.sources.inputs import Users
from propense.match.sources.registry import attribute_readers
from propense.match.state import MatchState
from propense.task.live import checked_top

_MIN_USERS_TO_REFUSE = 100
"""A few users may well have only new items. When so many do, the log and the model do not belong together."""


@dataclass(frozen=True)
class ListConfig:
    """What a user's list holds."""

    top: int = 50
    source: str | None = None
    """One source to list by, in place of the model's default."""
    keep_seen: bool = False
    """Whether items that the user has touched may be listed, even if the model was not trained for that."""

    def __post_init__(self) -> None:
        checked_top(self.top)


class Recommender:
    """A model together with the side tables that it reads, ready to list items.

    Args:
        model: The trained state.
        users: A table of user attributes, which is needed if training had one.
        items: A table of item attributes. Its new items join the catalogue.
        until: The time in milliseconds at which dated side tables are read. By default, their latest entries count.
    """

    def __init__(self, model: MatchState, users: Source, items: Source, until: int | None = None) -> None:
        if model.user_attributes.encoder and users is None:
            raise InputError("The model was trained with a table of users. Give it with --users.")
        self.model = model
        self.item_ids = model.item_ids
        self.catalog = model.catalog
        self._until = until or LATEST
        self._user_table = model.user_attributes.read(users, "user", model.columns, until)
        if model.item_attributes.encoder:
            item_table = model.item_attributes.read(items, "item", model.columns, until)
            if item_table:
                self._extend_catalog(item_table)
        self._excluded: pl.DataFrame | None = None
        self._item_ids_by_dtype: dict[pl.DataType, pl.Series] = {}
        self._vocabulary = Vocabulary()
        self._vocabulary.add(self.item_ids)

    def _extend_catalog(self, item_table: SideTable) -> None:
        """Take the items and attributes of a table. An item that it lacks keeps the attributes of training."""
        model = self.model
        self.item_ids = pl.concat([self.item_ids, item_table.keys]).unique(maintain_order=True)
        attributes = model.item_attributes.encode(item_table, self.item_ids)
        numbers = np.arange(len(self.item_ids))
        keeps_old_row = (np.diff(attributes.rows.starts) == 0) & (numbers < len(model.items))
        new_then_old = CsrMatrix.vstack([attributes.rows, model.item_rows])
        rows = new_then_old.take(np.where(keeps_old_row, len(numbers) + numbers, numbers))
        self.catalog = Catalog(model.sources, attributes._replace(rows=rows))

    @property
    def side_user_ids(self) -> pl.Series:
        """The IDs in the table of users, who get a list even without interactions."""
        return self._user_table.keys if self._user_table else pl.Series(dtype=pl.String)

    def item_numbers(self, ids: pl.Series) -> Ints:
        """Return each item's number in the catalogue, or -1."""
        return self._vocabulary.find(ids)

    def can_list(self, ids: pl.Series) -> Bools:
        """Return which items have had interactions or have attributes, and are allowed."""
        return np.append(self.catalog.allowed, False)[self.item_numbers(ids)]

    def restricted_to(self, allow: Source) -> "Recommender":
        """Return a copy that lists only the items of an allow-list."""
        ids = read_allowlist(allow, self.model.columns, self.item_ids)
        numbers = self.item_numbers(ids)
        is_listable = self.can_list(ids)
        advice = (
            "An item without interactions needs attributes in --items, "
            f"and {' or '.join(attribute_readers())} trained with such a table."
        )
        if not is_listable.any():
            raise InputError(f"The model can list none of the allowed items. {advice}")
        if unknown := ids.filter(~is_listable).unique().sort().to_list():
            note(f"The model cannot list {counted(len(unknown), 'allowed item')}: {quote_names(unknown, 5)}. {advice}")
        restricted = copy(self)
        restricted.catalog = self.catalog.restricted_to(numbers[is_listable])
        return restricted

    def excluding(self, pairs: pl.DataFrame) -> "Recommender":
        """Return a copy that never lists an ``item`` of `pairs` for its ``user``. Both are IDs, and may be unknown."""
        numbered = pairs.with_columns(item=self.item_numbers(pairs["item"]).astype(np.int32))
        recommender = copy(self)
        recommender._excluded = numbered.filter(pl.col("item") >= 0)
        return recommender

    def users(self, log: Interactions, user_ids: pl.Series) -> Users:
        """Return what the log and the table of users say of `user_ids`, which start with the log's users."""
        item = self.item_numbers(log.items)[log.item]
        known = np.flatnonzero(item >= 0)
        if len(log) and not len(known) and len(log.users) >= _MIN_USERS_TO_REFUSE:
            raise InputError(
                f"The model knows no item of the log. It has {quote_names(self.model.items[:3])}, "
                f"and the log has {quote_names(log.items.head(3).to_list())}."
            )
        if len(known) < len(log):
            note(f"{1 - len(known) / len(log):.1%} of the rows have an item that was unseen in training.")
        n_users = len(user_ids)
        return Users(
            histories=UserHistories.of(
                log.user[known], item[known], log.times[known], n_users, self.model.time_quantiles, log.strengths[known]
            ),
            attributes=self.model.user_attributes.encode(self._user_table, user_ids, self._until),
            rejected=self._never_listed(log, item, user_ids),
        )

    def _never_listed(self, log: Interactions, item: Ints, user_ids: pl.Series) -> CsrMatrix | None:
        """Return each user's items that are turned down or excluded. `item` numbers those of `log`."""
        pairs = [] if log.rejections.is_empty() else [self._rejected(log, item)]
        if self._excluded is not None:
            numbers = pl.DataFrame({"user": user_ids, "number": np.arange(len(user_ids), dtype=np.int32)})
            pairs.append(self._excluded.join(numbers, "user").select(pl.col("number").alias("user"), "item"))
        if not pairs:
            return None
        rows = pl.concat(pairs).unique().sort("user", "item")
        starts = np.searchsorted(rows["user"].to_numpy(), np.arange(len(user_ids) + 1))
        return CsrMatrix.empty(0)._replace(starts=starts, columns=rows["item"].to_numpy(writable=True))

    def _rejected(self, log: Interactions, item: Ints) -> pl.DataFrame:
        """Return the ``user`` and ``item`` numbers of what was turned down and has not been touched since."""
        rows = log.rejections.with_columns(item=self.item_numbers(log.rejections["item"]).astype(np.int32))
        touched = pl.DataFrame({"user": log.user, "item": item.astype(np.int32), "touched": log.times})
        rows = rows.join(touched, ["user", "item"], "left").group_by("user", "item").max()
        rows = rows.filter(pl.col("item") >= 0, (pl.col("time") >= pl.col("touched")).fill_null(True))
        return rows.select(pl.col("user", "item").cast(pl.Int32))

    def recommend(
        self, log: Interactions, config: ListConfig, executor: Executor, others: pl.Series | None = None
    ) -> Iterator[pl.DataFrame]:
        """Yield the user, the item, ``rank`` and ``score`` for the log's users and `side_user_ids`, by user."""
        model = self.model
        source = config.source or model.source
        choices = dict.fromkeys([model.source, *model.sources.names])
        if source not in choices:
            raise InputError(f"--source takes {', '.join(choices)} for this model; not {source!r}.")
        user_column = log.columns.user or ""
        item_column = log.columns.item or ""
        if {user_column, item_column} & {"rank", "score"}:
            raise InputError("The user or item column is called 'rank' or 'score', like one of the result. Rename it.")

        user_ids = log.users if others is None else pl.concat([log.users, others]).unique(maintain_order=True)
        users = self.users(log, user_ids)
        user_dtype, item_dtype = log.dtypes
        user_ids = user_ids.cast(common_dtype({user_dtype}, user_ids))
        item_ids = self._item_ids_as(item_dtype)
        user_order = user_ids.arg_sort().to_numpy()
        keep_seen = config.keep_seen or model.training.target.keep_seen
        names = model.sources.retrievers if source == FUSED else (source,)
        k = max(config.top, MIN_CANDIDATES) if source == FUSED else config.top

        def lists_of(rows: Ints) -> pl.DataFrame:
            batch = user_order[rows]
            pool = CandidatePool(self.catalog, users.take(batch), names, k, keep_seen=keep_seen)
            best = pool.best(final_scores(pool, source, model.ranker), config.top)
            user_rows = best.entry_rows
            step(f"Listing items: {rows.max(initial=0) + 1:,} users so far")
            return pl.DataFrame(
                {
                    user_column: user_ids.gather(batch[user_rows]),
                    item_column: item_ids.gather(best.columns),
                    "rank": np.arange(1, len(user_rows) + 1) - best.starts[user_rows],
                    "score": best.values.astype(np.float64),
                }
            )

        yield from map_batches(lists_of, len(user_ids), k, executor)
        inform(f"Listed up to {counted(config.top, 'item')} for each of {counted(len(user_ids), 'user')}.")

    def _item_ids_as(self, dtype: pl.DataType) -> pl.Series:
        """Return the catalogue's IDs in the type that a log has them in, if they all fit it."""
        if dtype not in self._item_ids_by_dtype:
            self._item_ids_by_dtype[dtype] = self.item_ids.cast(common_dtype({dtype}, self.item_ids))
        return self._item_ids_by_dtype[dtype]
