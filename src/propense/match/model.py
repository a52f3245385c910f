"""A trained match model: list items with it, grade it and save it."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import polars as pl

from propense.clicks import state as clicks
from propense.clicks.model import ClickModel
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import note
from propense.encoding.fields import ITEMS, USERS
from propense.io.sources import Source, open_table
from propense.match.distributed import listed_by_workers
from propense.match.evaluate import evaluate
from propense.match.holdout import last_time
from propense.match.interactions import InteractionColumns, Interactions, read_interactions
from propense.match.metrics import MatchEvaluation
from propense.match.report import report_content
from propense.match.reranking import reranked
from propense.match.score import ListConfig, Recommender
from propense.match.state import MatchState
from propense.match.summary import described, summarise
from propense.report.content import Content
from propense.store import modelfile
from propense.task.arguments import Day, last_millisecond, plain
from propense.task.executing import to_executor
from propense.task.live import Live, MatchLive
from propense.task.model import Model


class MatchModel(Model):
    """Lists the best items for each user. Made by `propense.train_match` or `propense.load`."""

    task = "match"
    fitted: MatchState

    def __init__(self, fitted: MatchState) -> None:
        self.fitted = fitted

    def __repr__(self) -> str:
        return f"<MatchModel: {described(self.fitted)}>"

    @property
    def test(self) -> MatchEvaluation | None:
        """The figures of the held-out interactions, from before the model learned them. None if they were too few."""
        return self.fitted.training.test

    def summary(self) -> str:
        """What was read, the test figures and what the model is, in plain words."""
        return summarise(self.fitted)

    def score(self, log: Source, **options: Any) -> pl.DataFrame:
        """The user, the item, ``rank`` and ``score``, best first. It takes the options of `score_in_batches`."""
        return pl.concat(self.score_in_batches(log, **options))

    def score_in_batches(
        self, log: Source, *, top: int = 50, as_of: Day | None = None, users: Source = None, items: Source = None,
        allow: Source = None, keep_seen: bool = False, source: str | None = None,
        rank_with: ClickModel | str | os.PathLike[str] | None = None, at_position: str | int | None = None,
        threads: int | None = None, cluster: Any = None, **columns: str | None,
    ) -> Iterable[pl.DataFrame]:  # fmt: skip
        """`score`, a few users at a time.

        Args:
            log: The users' pasts. They need not have been in training.
            top: The most items a user.
            as_of: The last day to use.
            users: Attributes. A user who is only here gets a list too.
            items: Attributes. An item that is only here can be listed too.
            allow: The only items to list: IDs, or a table of them.
            keep_seen: List items that the user has touched too.
            source: List by one source alone.
            rank_with: A click model, whose probability becomes the score and the order.
            at_position: Where that model takes every item to stand. By default, the first position that it knows.
            threads: By default, all cores.
            cluster: A Dask scheduler's address or client, whose workers read the log and list.
            **columns: As for `propense.train_match`, for a log that is written otherwise.
        """
        wanted, executor = ListConfig(plain(top), source, keep_seen), to_executor(threads, cluster)
        if isinstance(rank_with, str | os.PathLike):
            rank_with = ClickModel(modelfile.load(Path(rank_with).expanduser(), {"clicks": clicks.ClickState}))
        if not isinstance(rank_with, ClickModel | None) or (at_position is not None and not rank_with):
            raise InputError("--rank-with takes a click model, and --at-position goes with it.")
        model, until = self.fitted, last_millisecond(as_of)
        if items is not None and not (model.item_attributes.encoder or rank_with):
            note("The model reads no attributes of items, so --items is not used.")
        lister = Recommender(model, users, items, until)
        lister = lister if allow is None else lister.allowing(allow)
        if executor.is_cluster:
            if rank_with:
                raise InputError(
                    "--rank-with runs on one machine. On a cluster, score the candidates with the click model."
                )
            asked = self._asked(columns)
            return listed_by_workers(lister, open_table(log, asked.encoding, executor), asked, until, wanted, executor)
        read = self._read(log, as_of, columns)
        lists = lister.lists(read, wanted, executor, lister.others)
        if not rank_with:
            return lists
        clicks_model, position = rank_with.fitted, None if at_position is None else str(at_position)
        zone = clicks_model.schema.parse_options.timezone
        now = last_time(read if zone == read.columns.timezone else self._read(log, as_of, columns | {"timezone": zone}))
        sides = {USERS: users, ITEMS: items}
        return iter([reranked(pl.concat(lists), read.columns, now, clicks_model, sides, position, executor)])

    def live(self, *, users: Source = None, items: Source = None) -> Live:
        """The model, ready to answer requests."""
        return self._warm(MatchLive(self.fitted, users, items))

    def evaluate(
        self, log: Source, *, top: int | None = None, as_of: Day | None = None, users: Source = None,
        items: Source = None, threads: int | None = None, **columns: str | None,
    ) -> MatchEvaluation:  # fmt: skip
        """Grade the `top` items of the model and of each source, on the interactions after its training."""
        k = None if top is None else ListConfig(plain(top)).top
        lister = Recommender(self.fitted, users, items, self.fitted.training.last_time)
        return evaluate(lister, self._read(log, as_of, columns), k, Executor.local(threads))

    def _content(self) -> Content:
        return report_content(self.fitted)

    def _read(self, log: Source, as_of: Day | None, changes: dict[str, str | None]) -> Interactions:
        interactions = read_interactions(log, self._asked(changes), last_millisecond(as_of), self.fitted.columns)
        interactions.account.log()
        return interactions

    def _asked(self, changes: dict[str, str | None]) -> InteractionColumns:
        return self.fitted.columns.for_another_table().changed(changes)
