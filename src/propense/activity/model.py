"""A trained activity model: score with it, grade it and save it."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import polars as pl

from propense.activity.contacts import ContactEffect, contact_effect, with_holdout
from propense.activity.evaluate import Evaluation, evaluate
from propense.activity.events.history import EventLog
from propense.activity.events.reading import read_log
from propense.activity.explain import explain
from propense.activity.guards import check_for_grades, check_for_scores
from propense.activity.report import report_content
from propense.activity.score import score
from propense.activity.state import ActivityState
from propense.activity.summary import summarise
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import inform
from propense.io.sources import Source
from propense.io.values.days import to_date
from propense.report.content import Content
from propense.task.arguments import Day, optional_day, plain
from propense.task.executing import to_executor
from propense.task.explanation import Explanation
from propense.task.live import ActivityLive, Live
from propense.task.model import Model
from propense.task.reasons import check_number


class ActivityModel(Model):
    """Gives each user's chance of being back. Made by `propense.train_activity` or `propense.load`.

    It remembers the columns and settings of training. `score` and `evaluate` take the same
    ``**layout`` arguments, for a log that is written otherwise.
    """

    task = "activity"
    fitted: ActivityState

    def __init__(self, fitted: ActivityState, before_refit: ActivityState | None = None) -> None:
        self.fitted, self.before_refit = fitted, before_refit

    def __repr__(self) -> str:
        return f"<ActivityModel: {self.fitted.target_spec.describe()}>"

    @property
    def horizon(self) -> int:
        """The days after the scoring day in which a visit counts."""
        return self.fitted.target_spec.horizon

    @property
    def features(self) -> tuple[str, ...]:
        """The names of the features that the model reads."""
        return self.fitted.features

    @property
    def segments(self) -> tuple[str, ...]:
        """The names of the behaviour segments."""
        return self.fitted.segments.names

    @property
    def test(self) -> Evaluation:
        """The figures of the test period, from before the refit."""
        training = self.fitted.training
        return Evaluation.of(training.test, training.test_totals, training.split.test, self.fitted.target_spec)

    def summary(self) -> str:
        """What was read, the periods used and the test figures, in plain words."""
        return summarise(self.fitted)

    def score(
        self, events: Source, *, as_of: Day | None = None, top: int | None = None, holdout: float | None = None,
        seed: int = 0, reasons: int = 3, users: Source = None, force: bool = False, **options: Any,
    ) -> pl.DataFrame:  # fmt: skip
        """Every user's probability, status, value at risk, segment and `reasons`, the most at risk first.

        `as_of` is the scoring day, by default the log's last complete day. `top` keeps the first rows. `holdout` marks
        that share of the users as a control group, by their IDs and the `seed`. `force` scores a log that looks like a
        broken export: one that ends before `as_of`, or lacks most of the rows of its last days.
        """
        options |= {"as_of": as_of, "top": top, "holdout": holdout, "seed": seed, "reasons": reasons, "users": users}
        return pl.concat(self.score_in_batches(events, force=force, **options))

    def score_in_batches(
        self, events: Source, *, as_of: Day | None = None, top: int | None = None, holdout: float | None = None,
        seed: int = 0, reasons: int = 3, users: Source = None, threads: int | None = None, cluster: Any = None,
        force: bool = False, **layout: str | None,
    ) -> Iterable[pl.DataFrame]:  # fmt: skip
        """`score`, for `propense.write`."""
        if top is not None and top < 1:
            raise InputError(f"--top must be 1 or more, not {top}.")
        check_number(reasons := plain(reasons))
        executor = to_executor(threads, cluster)
        log = self.read(events, as_of, layout, executor)
        if not force:
            check_for_scores(log, self.fitted, executor)
        scores = score(self.fitted, log, users, reasons, executor, top)
        inform(f"The scoring day is {to_date(log.last_day)}.")
        return (
            scores
            if holdout is None
            else replace(scores, finish=lambda own: with_holdout(scores.finish(own), holdout, seed))
        )

    def explain(
        self, events: Source, id: str | int, *, as_of: Day | None = None, users: Source = None,  # noqa: A002
        threads: int | None = None, force: bool = False, **layout: str | None,
    ) -> Explanation:  # fmt: skip
        """One user's timeline, the contributions to their score, and how it moves as trees are added."""
        executor = Executor.local(threads)
        log = self.read(events, as_of, layout, executor)
        if not force:
            check_for_scores(log, self.fitted, executor)
        return explain(self.fitted, log, users, str(id), executor)

    def evaluate(
        self,
        events: Source,
        *,
        as_of: Day | None = None,
        users: Source = None,
        threads: int | None = None,
        cluster: Any = None,
        force: bool = False,
        **layout: str | None,
    ) -> Evaluation:
        """Grade the model on the scoring days of `events` that come after its training.

        `force` goes on although the log stops before the end of `as_of`.
        """
        executor = to_executor(threads, cluster)
        log = self.read(events, as_of, layout, executor)
        if as_of is not None and not force:
            check_for_grades(log, self.fitted, executor)
        return evaluate(self.fitted, log, users, executor)

    def evaluate_list(
        self, events: Source, contacts: Source, *, as_of: Day | None = None, threads: int | None = None,
        force: bool = False, **layout: str | None,
    ) -> ContactEffect:  # fmt: skip
        """Whether contacting helped. `contacts` came from `score` with a `holdout`, and `events` cover its horizon."""
        executor = Executor.local(threads)
        log = self.read(events, as_of, layout, executor)
        if as_of is not None and not force:
            check_for_grades(log, self.fitted, executor)
        return contact_effect(contacts, log, self.fitted.target_spec, executor)

    def live(self, *, users: Source = None, items: Source = None) -> Live:
        """The model, ready to answer requests."""
        if items is not None:
            raise InputError("--items does not apply to a model for activity.")
        return self._warm(ActivityLive(self.fitted, users))

    def _content(self) -> Content:
        return report_content(self.fitted)

    def read(self, events: Source, as_of: Day | None, changes: dict[str, str | None], executor: Executor) -> EventLog:
        """A log, by the columns of training."""
        trained = self.fitted.columns
        asked = trained.for_another_table().changed(changes)
        log = read_log(events, asked, optional_day(as_of), executor, self.fitted.target_spec.passive_actions, trained)
        for role, was, now in (
            ("action", trained.action, log.columns.action),
            ("amount", trained.has_amounts, log.columns.has_amounts),
        ):
            if was and not now:
                raise InputError(f"The model was trained with an {role} column, and cannot do without it.")
        return log
