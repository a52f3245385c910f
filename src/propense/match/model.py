"""A trained match model: list items with it, evaluate it and save it."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import polars as pl

from propense.core.errors import InputError
from propense.core.progress import note
from propense.io.sources import Source, open_table
from propense.match.data.holdout import last_time
from propense.match.data.interactions import InteractionColumns, Interactions, read_interactions
from propense.match.distributed import recommend_on_workers
from propense.match.metrics import MatchEvaluation
from propense.match.options import (
    InteractionColumnOptions,
    InteractionLogOptions,
    MatchEvaluateOptions,
    MatchScoreOptions,
    SimilarOptions,
)
from propense.match.report import report_content
from propense.match.scoring.context import read_context
from propense.match.scoring.evaluate import Reranking, evaluate
from propense.match.scoring.exclusions import read_exclusions
from propense.match.scoring.live import MatchLive
from propense.match.scoring.reranking import SecondStage
from propense.match.scoring.score import ListConfig, Recommender
from propense.match.scoring.similar import similar_items
from propense.match.state import MatchState
from propense.match.summary import describe_model, summarise
from propense.report.content import Content
from propense.task.arguments import last_millisecond, plain
from propense.task.executing import to_executor
from propense.task.live import Live, checked_top
from propense.task.model import Model
from propense.task.options import with_options
from propense.task.shared_options import LiveOptions


class MatchModel(Model):
    """Lists the best items for each user. Made by `propense.train_match` or `propense.load`.

    It remembers the columns of training. Its methods take the column options too, for a log that is written otherwise.

    Example:
        >>> import propense
        >>> model = propense.train_match(propense.simulate_interactions(users=300, items=100), model="popular")
        >>> model.test.source
        'popular'
    """

    task = "match"
    state_class = MatchState
    fitted: MatchState

    def __repr__(self) -> str:
        return f"<MatchModel: {describe_model(self.fitted)}>"

    @property
    def test(self) -> MatchEvaluation | None:
        """The figures of the held-out interactions, from before the model learned them. None if they were too few."""
        return self.fitted.training.test

    @with_options(MatchScoreOptions)
    def score(self, log: Source, options: MatchScoreOptions) -> pl.DataFrame:
        """Return each user's best items: the user, the item, ``rank`` and ``score``.

        A user who is only in the table `users` gets a list too, and an item that is only in `items` can be listed.

        Args:
            log: The users' histories. The users need not have been in training.
            options: The fields of `MatchScoreOptions`, as keywords.

        Example:
            >>> import propense
            >>> log = propense.simulate_interactions(users=300, items=100)
            >>> propense.train_match(log, model="popular").score(log, top=2)["rank"].head(4).to_list()
            [1, 2, 1, 2]
        """
        return pl.concat(self.score_in_batches(log, **vars(options)))

    @with_options(MatchScoreOptions)
    def score_in_batches(self, log: Source, options: MatchScoreOptions) -> Iterable[pl.DataFrame]:
        """Return the table of `score` a few users at a time, for `propense.write`.

        Args:
            log: The users' histories. The users need not have been in training.
            options: The fields of `MatchScoreOptions`, as keywords.

        Example:
            >>> import propense
            >>> log = propense.simulate_interactions(users=300, items=100)
            >>> model = propense.train_match(log, model="popular")
            >>> n_rows = propense.write(model.score_in_batches(log, top=5), "candidates.csv")
        """
        config = ListConfig(top=plain(options.top), source=options.source, keep_seen=options.keep_seen)
        executor = to_executor(options.threads, options.cluster)
        second_stage = SecondStage.of(options, options.users, options.items, options.at_position)
        until = last_millisecond(options.as_of)
        if options.items is not None and not (self.fitted.item_attributes.encoder or second_stage):
            note("The model reads no attributes of items, so --items is not used.")
        recommender = Recommender(self.fitted, options.users, options.items, until)
        if options.allow is not None:
            recommender = recommender.restricted_to(options.allow)
        if options.exclude is not None:
            recommender = recommender.excluding(read_exclusions(options.exclude, self._columns(options)))
        if executor.is_cluster:
            if second_stage:
                raise InputError(
                    "--rank-with runs on one machine. On a cluster, score the candidates with the click model."
                )
            columns = self._columns(options)
            table = open_table(log, columns.encoding, executor)
            return recommend_on_workers(recommender, table, columns, until, config, executor)
        interactions = self._read(log, options)
        lists = recommender.recommend(interactions, config, executor, recommender.side_user_ids)
        if not second_stage:
            return lists
        reordered = second_stage.reranked(
            pl.concat(lists),
            columns=interactions.columns,
            now=self._last_time_for(second_stage, log, interactions, options),
            read_context=partial(read_context, log, interactions.columns, until),
            executor=executor,
        )
        return iter([reordered])

    @with_options(MatchEvaluateOptions)
    def evaluate(self, log: Source, options: MatchEvaluateOptions) -> MatchEvaluation:
        """Evaluate the lists of the model and of each of its sources, on the interactions after its training.

        With `rank_with`, the ``table`` also has ``reranked``: the model's lists in the click model's order.

        Args:
            log: The users' histories, and what they did after the model's training.
            options: The fields of `MatchEvaluateOptions`, as keywords.

        Example:
            >>> import propense
            >>> log = propense.simulate_interactions(users=300, items=100)
            >>> propense.train_match(log, as_of="2026-08-10", model="popular").evaluate(log, top=10).k
            10
        """
        k = None if options.top is None else ListConfig(plain(options.top)).top
        executor = to_executor(options.threads)
        recommender = Recommender(self.fitted, options.users, options.items, self.fitted.training.last_time)
        second_stage = SecondStage.of(options, options.users, options.items, options.at_position)
        interactions = self._read(log, options)
        reranking = None
        if second_stage:
            now = self.fitted.training.last_time
            if now is not None:  # The end of training moves to the reranker's clock as the end of the log does.
                now += (self._last_time_for(second_stage, log, interactions, options) or 0) - (
                    last_time(interactions) or 0
                )
            reranking = Reranking(stage=second_stage, log=log, now=now)
        return evaluate(recommender, interactions, k, executor, reranking)

    @with_options(SimilarOptions)
    def similar(self, options: SimilarOptions) -> pl.DataFrame:
        """Return each item's most similar items: the item, ``similar_item``, ``rank`` and ``score``.

        They are what one source lists for a user who has touched only that item: ``neighbours`` if the model has it,
        else ``graph``, else its first personal source.

        Args:
            options: The fields of `SimilarOptions`, as keywords.

        Raises:
            InputError: No source of the model relates one item to another.

        Example:
            >>> import propense
            >>> log = propense.simulate_interactions(users=300, items=100)
            >>> propense.train_match(log, model="neighbours").similar(top=2).columns
            ['item_id', 'similar_item', 'rank', 'score']
        """
        executor = to_executor(options.threads)
        return pl.concat(similar_items(self.fitted, checked_top(plain(options.top)), executor))

    def _summary(self) -> str:
        return summarise(self.fitted)

    def _report_content(self) -> Content:
        return report_content(self.fitted)

    def _live(self, users: Source, items: Source) -> Live:
        return MatchLive(self.fitted, users, items)

    def _reranking_live(self, options: LiveOptions) -> Live:
        return MatchLive(
            self.fitted, options.users, options.items, SecondStage.of(options, options.users, options.items)
        )

    def _last_time_for(
        self, stage: SecondStage, log: Source, interactions: Interactions, options: InteractionLogOptions
    ) -> int | None:
        """Return the log's last time in the reranker's time zone."""
        if stage.reranker.timezone != interactions.columns.timezone:
            interactions = self._read(log, replace(options, timezone=stage.reranker.timezone))
        return last_time(interactions)

    def _read(self, log: Source, options: InteractionLogOptions) -> Interactions:
        until = last_millisecond(options.as_of)
        interactions = read_interactions(log, self._columns(options), until, self.fitted.columns)
        interactions.account.log()
        return interactions

    def _columns(self, options: InteractionLogOptions) -> InteractionColumns:
        """Return the columns of training, with the caller's changes."""
        return self.fitted.columns.for_another_table().with_overrides(options.values_of(InteractionColumnOptions))
