"""Listing: each user's best items, from the past that the given log has of them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from propense.arrays import Bools, Ints
from propense.errors import InputError
from propense.events.interactions import Interactions
from propense.io import roles
from propense.io.ids import check_ids, common_dtype, id_text
from propense.io.side_table import SideTable
from propense.io.sources import Source, is_path, open_table
from propense.io.table import fold, listed
from propense.io.vocabulary import Vocabulary
from propense.models.matching.pasts import Pasts
from propense.models.sparse import Block
from propense.partitions import Executor
from propense.progress import counted, inform, note, step
from propense.tasks.match.attributes import LATEST
from propense.tasks.match.fitted import Fitted
from propense.tasks.match.fusion import CANDIDATES
from propense.tasks.match.grading import FUSED, in_chunks, own_scores
from propense.tasks.match.pool import MOST_LISTED, Pool
from propense.tasks.match.sources import Offer, Users


@dataclass(frozen=True)
class Wanted:
    """How many items a user, and from where."""

    top: int = 50
    source: str | None = None
    keep_seen: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.top, int) and 1 <= self.top <= MOST_LISTED):
            raise InputError(f"--top takes a whole number from 1 to {MOST_LISTED:,}, not {self.top!r}.")


class Lister:
    """A model, set to today's tables of attributes and to the items that may be listed."""

    def __init__(self, model: Fitted, users: Source, items: Source, allow: Source) -> None:
        if model.user_attributes.encoder and users is None:
            raise InputError("The model was trained with a table of users. Give it with --users.")
        self.model, self.catalogue, self.offer = model, model.catalogue, model.offer
        self.user_side = model.user_attributes.read(users, "user", model.columns)
        item_side = model.item_attributes.read(items, "item", model.columns) if model.item_attributes.encoder else None
        described = self.offer.items
        if item_side:
            self.catalogue = pl.concat([self.catalogue, item_side.keys]).unique(maintain_order=True)
            given = model.item_attributes.of(item_side, self.catalogue).rows
            # An item that the table lacks keeps the attributes that it had.
            numbers = np.arange(given.n_rows)
            is_kept = (np.diff(given.starts) == 0) & (numbers < len(model.items))
            described = described._replace(
                rows=Block.stacked([given, model.item_rows]).take(numbers + given.n_rows * is_kept)
            )
        self._numbers = Vocabulary()
        self._numbers.add(self.catalogue)
        if item_side or allow is not None:
            self.offer = Offer(model.sources, described, None if allow is None else self._allowed(allow))
        if not self.offer.allowed.any():
            raise InputError("No item of --allow is known to the model. New items need their attributes, in --items.")

    def numbers(self, items: pl.Series) -> Ints:
        """Each item's place in the catalogue, or -1."""
        return self._numbers.find(items)

    def _allowed(self, allow: Source) -> Bools:
        ids = _listed_items(allow, self.model)
        numbers = self.numbers(ids)
        if (unknown := ids.filter(numbers < 0).unique().sort()).len() and (numbers >= 0).any():
            note(f"Unknown to the model: {counted(len(unknown), 'item')} of --allow, {listed(unknown.to_list(), 5)}.")
        return np.isin(np.arange(len(self.catalogue)), numbers)

    def users(self, log: Interactions, names: pl.Series, until: int = LATEST) -> Users:
        """`names` start with the log's users."""
        item = self.numbers(log.items)[log.item]
        known = np.flatnonzero(item >= 0)
        if len(known) < len(log):
            if not len(known) and len(log) >= 100:
                raise InputError(
                    f"The model knows no item of the log. It has {listed(self.model.items[:3])}, "
                    f"and the log has {listed(log.items.head(3).to_list())}."
                )
            note(f"{1 - len(known) / len(log):.1%} of the rows have an item that was unseen in training.")
        pasts = Pasts.of(log.user[known], item[known], log.times[known], len(names), self.model.clock)
        return Users(pasts, self.model.user_attributes.of(self.user_side, names, until))

    def lists(
        self, log: Interactions, wanted: Wanted, until: int, executor: Executor, *, everyone: bool = True
    ) -> Iterator[pl.DataFrame]:
        """For the log's users and, with `everyone`, for those who are only in the table of users."""
        model, source = self.model, wanted.source or self.model.source
        if source not in (known := dict.fromkeys([model.source, *model.sources.names])):
            raise InputError(f"--source takes {', '.join(known)} for this model; not {source!r}.")
        names = _with_others(log.users, self.user_side if everyone else None)
        users, shown = self.users(log, names, until), names.cast(common_dtype({log.dtypes[0]}, names))
        items, order = self.catalogue.cast(common_dtype({log.dtypes[1]}, self.catalogue)), shown.arg_sort().to_numpy()
        sources, k = (model.sources.names, max(wanted.top, CANDIDATES)) if source == FUSED else ([source], wanted.top)
        columns = [log.columns.user or "", log.columns.item or "", "rank", "score"]
        if len(set(columns)) < len(columns):
            raise InputError("The user or item column is called 'rank' or 'score', like one of the result. Rename it.")

        def of_chunk(rows: Ints) -> pl.DataFrame:
            pool = Pool(self.offer, users.take(order[rows]), sources, k, keep_seen=wanted.keep_seen)
            best = pool.best(own_scores(pool, source, model.ranker), wanted.top)
            owners = best.entry_rows
            ranks = np.arange(1, len(owners) + 1) - best.starts[owners]
            own = shown.gather(order[rows][owners]), items.gather(best.columns), ranks, best.values.astype(np.float64)
            step(f"Listing items: {rows[-1] + 1:,} users so far")
            return pl.DataFrame(dict(zip(columns, own, strict=True)))

        yield from in_chunks(of_chunk, len(names), k, executor)
        inform(f"Listed up to {counted(wanted.top, 'item')} for each of {counted(len(names), 'user')}.")


def _with_others(users: pl.Series, side: SideTable | None) -> pl.Series:
    return users if side is None else pl.concat([users, side.keys]).unique(maintain_order=True)


def _listed_items(allow: Source, model: Fitted) -> pl.Series:
    """From IDs, or from a table. One of a single column need have no header."""
    if not isinstance(allow, str) and not hasattr(allow, "columns") and not hasattr(allow, "__fspath__"):
        return id_text(pl.Series(allow if isinstance(allow, pl.Series) else list(allow), strict=False)).drop_nulls()
    table = open_table(allow, model.columns.encoding)
    named = [name for name in table.columns if fold(name) == fold(model.columns.item or "")]
    column = (named or table.columns)[0] if named or len(table.columns) == 1 else roles.require(table, "item", None)
    parts = [id_text(pl.Series([column] * (is_path(allow) and column in model.catalogue), dtype=pl.String))]
    for batch in table.batches([column]):
        check_ids(batch, column)
        parts.append(id_text(batch.frame[column]))
    return pl.concat(parts).drop_nulls()
