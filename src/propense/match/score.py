"""Listing: each user's best items, from the past that the given log has of them."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass

import numpy as np
import polars as pl

from propense.core.arrays import Ints
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.hashing import Vocabulary
from propense.core.progress import counted, inform, note, step
from propense.core.sparse import CsrMatrix
from propense.io.sources import Source
from propense.io.table import listed
from propense.io.values.ids import common_dtype
from propense.match.allowlist import allowed_ids
from propense.match.attributes import LATEST
from propense.match.catalog import Catalog, Users
from propense.match.fusion import CANDIDATES
from propense.match.histories import UserHistories
from propense.match.interactions import Interactions
from propense.match.metrics import FUSED, in_chunks, own_scores
from propense.match.pool import MOST_LISTED, CandidatePool
from propense.match.state import MatchState


@dataclass(frozen=True)
class ListConfig:
    """How many items a user, and from where."""

    top: int = 50
    source: str | None = None
    keep_seen: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.top, int) and 1 <= self.top <= MOST_LISTED):
            raise InputError(f"--top takes a whole number from 1 to {MOST_LISTED:,}, not {self.top!r}.")


class Recommender:
    """A model, set to tables of attributes. Of dated ones it reads what holds at the time `until`."""

    def __init__(self, model: MatchState, users: Source, items: Source, until: int | None = None) -> None:
        if model.user_attributes.encoder and users is None:
            raise InputError("The model was trained with a table of users. Give it with --users.")
        self.model, self.item_ids, self.catalog, self._until = model, model.item_ids, model.catalog, until or LATEST
        self.user_side = model.user_attributes.read(users, "user", model.columns, until)
        if model.item_attributes.encoder and (side := model.item_attributes.read(items, "item", model.columns, until)):
            self.item_ids = pl.concat([self.item_ids, side.keys]).unique(maintain_order=True)
            given = model.item_attributes.of(side, self.item_ids)
            # An item that the table lacks keeps the attributes that it had.
            numbers = np.arange(len(self.item_ids))
            is_kept = (np.diff(given.rows.starts) == 0) & (numbers < len(model.items))
            rows = CsrMatrix.stacked([given.rows, model.item_rows]).take(numbers + len(numbers) * is_kept)
            self.catalog = Catalog(model.sources, given._replace(rows=rows))
        self._numbers, self._as_given = Vocabulary(), dict[pl.DataType, pl.Series]()
        self._numbers.add(self.item_ids)

    @property
    def others(self) -> pl.Series:
        """The users of the table of users."""
        return self.user_side.keys if self.user_side else pl.Series(dtype=pl.String)

    def numbers(self, items: pl.Series) -> Ints:
        """Each item's place in the catalogue, or -1."""
        return self._numbers.find(items)

    def allowing(self, allow: Source) -> "Recommender":
        """The same, but listing only some items."""
        ids = allowed_ids(allow, self.model, self.item_ids)
        numbers = self.numbers(ids)
        is_listable = np.append(self.catalog.allowed, False)[numbers]
        advice = "An item without interactions needs attributes in --items, and MLR trained with such a table."
        if not is_listable.any():
            raise InputError(f"The model can list none of the allowed items. {advice}")
        if unknown := ids.filter(~is_listable).unique().sort().to_list():
            note(f"The model cannot list {counted(len(unknown), 'allowed item')}: {listed(unknown, 5)}. {advice}")
        narrowed = copy(self)
        narrowed.catalog = self.catalog.allowing(numbers[is_listable])
        return narrowed

    def users(self, log: Interactions, names: pl.Series) -> Users:
        """`names` start with the log's users."""
        item = self.numbers(log.items)[log.item]
        known = np.flatnonzero(item >= 0)
        if not len(known) and len(log.users) >= 100 and len(log):
            raise InputError(
                f"The model knows no item of the log. It has {listed(self.model.items[:3])}, "
                f"and the log has {listed(log.items.head(3).to_list())}."
            )
        if len(known) < len(log):
            note(f"{1 - len(known) / len(log):.1%} of the rows have an item that was unseen in training.")
        pasts = UserHistories.of(log.user[known], item[known], log.times[known], len(names), self.model.clock)
        attributes = self.model.user_attributes.of(self.user_side, names, self._until)
        return Users(histories=pasts, attributes=attributes, rejected=self._rejected(log, item, len(names)))

    def _rejected(self, log: Interactions, item: Ints, n_users: int) -> CsrMatrix | None:
        """Return the items that each user turned down and has not touched since. `item` numbers those of `log`."""
        if log.rejections.is_empty():
            return None
        rows = log.rejections.with_columns(item=self.numbers(log.rejections["item"]).astype(np.int32))
        touched = pl.DataFrame({"user": log.user, "item": item.astype(np.int32), "touched": log.times})
        rows = rows.join(touched, ["user", "item"], "left").group_by("user", "item").max()
        rows = rows.filter(pl.col("item") >= 0, (pl.col("time") >= pl.col("touched")).fill_null(True)).sort("user")
        starts = np.searchsorted(rows["user"].to_numpy(), np.arange(n_users + 1))
        return CsrMatrix.empty(0)._replace(starts=starts, columns=rows["item"].to_numpy(writable=True))

    def lists(
        self, log: Interactions, wanted: ListConfig, executor: Executor, others: pl.Series | None = None
    ) -> Iterator[pl.DataFrame]:
        """For the log's users, and for `others`."""
        model, source = self.model, wanted.source or self.model.source
        if source not in (known := dict.fromkeys([model.source, *model.sources.names])):
            raise InputError(f"--source takes {', '.join(known)} for this model; not {source!r}.")
        columns = [log.columns.user or "", log.columns.item or "", "rank", "score"]
        if len(set(columns)) < len(columns):
            raise InputError("The user or item column is called 'rank' or 'score', like one of the result. Rename it.")
        names = log.users if others is None else pl.concat([log.users, others]).unique(maintain_order=True)
        users, shown = self.users(log, names), names.cast(common_dtype({log.dtypes[0]}, names))
        items, order = self._items(log.dtypes[1]), shown.arg_sort().to_numpy()
        sources, k = (model.sources.names, max(wanted.top, CANDIDATES)) if source == FUSED else ([source], wanted.top)

        def of_chunk(rows: Ints) -> pl.DataFrame:
            pool = CandidatePool(self.catalog, users.take(order[rows]), sources, k, keep_seen=wanted.keep_seen)
            best = pool.best(own_scores(pool, source, model.ranker), wanted.top)
            owners = best.entry_rows
            ranks = np.arange(1, len(owners) + 1) - best.starts[owners]
            own = shown.gather(order[rows][owners]), items.gather(best.columns), ranks, best.values.astype(np.float64)
            step(f"Listing items: {rows.max(initial=0) + 1:,} users so far")
            return pl.DataFrame(dict(zip(columns, own, strict=True)))

        yield from in_chunks(of_chunk, len(names), k, executor)
        inform(f"Listed up to {counted(wanted.top, 'item')} for each of {counted(len(names), 'user')}.")

    def _items(self, dtype: pl.DataType) -> pl.Series:
        if dtype not in self._as_given:
            self._as_given[dtype] = self.item_ids.cast(common_dtype({dtype}, self.item_ids))
        return self._as_given[dtype]
