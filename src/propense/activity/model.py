"""A trained activity model: score with it, evaluate it and save it."""

from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from propense.activity.evaluation.contacts import ContactEffect, contact_effect
from propense.activity.evaluation.evaluate import Evaluation, evaluate
from propense.activity.events.history import EventLog
from propense.activity.events.reading import read_log
from propense.activity.features.target import check_days
from propense.activity.options import (
    ActivityEvaluateOptions,
    ActivityExplainOptions,
    ActivityScoreOptions,
    EventColumnOptions,
    GuardedLogOptions,
)
from propense.activity.report import report_content
from propense.activity.scoring.explain import explain
from propense.activity.scoring.guards import check_for_evaluation, check_for_scores
from propense.activity.scoring.live import ActivityLive
from propense.activity.scoring.score import ListSpec, score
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
from propense.task.live import Live
from propense.task.model import Model
from propense.task.options import with_options
from propense.task.reasons import check_n_reasons


class ActivityModel(Model):
    """Gives each user's chance of being back. Made by `propense.train_activity` or `propense.load`.

    It remembers the columns and settings of training. Its methods take the column options too, for a log that is
    written otherwise.

    Example:
        >>> import propense
        >>> model = propense.train_activity(propense.simulate_events(users=200, days=50), model="lr")
        >>> "recency" in model.features
        True
    """

    task = "activity"
    state_class = ActivityState
    fitted: ActivityState

    def __init__(self, fitted: ActivityState, before_refit: ActivityState | None = None) -> None:
        super().__init__(fitted)
        self.before_refit = before_refit
        """The model as it was tested, before it learned the test period too. A file does not keep it."""

    def __repr__(self) -> str:
        return f"<ActivityModel: {self.fitted.target_spec.describe()}>"

    @property
    def horizon(self) -> int:
        """The days after the scoring day in which a visit counts."""
        return self.fitted.target_spec.horizon

    @property
    def lapse(self) -> int:
        """The days without a visit that make a lapse."""
        return self.fitted.lapse.window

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
        return Evaluation.of(training.test, training.test_totals, training.split.test, self.fitted.tested_target)

    @with_options(ActivityScoreOptions)
    def score(self, events: Source, options: ActivityScoreOptions) -> pl.DataFrame:
        """Return every user's chance of a return and of a lapse, value, status and reasons, the most at risk first.

        Args:
            events: The users' whole histories: a path, glob or folder, or a Polars, pandas or Arrow table.
            options: The fields of `ActivityScoreOptions`, as keywords.

        Raises:
            InputError: Unless forced, if the log ends before `as_of` or lacks most of the rows of its last days.

        Example:
            >>> import propense
            >>> events = propense.simulate_events(users=200, days=50)
            >>> propense.train_activity(events, model="lr").score(events, top=10).height
            10
        """
        return pl.concat(self.score_in_batches(events, **vars(options)))

    @with_options(ActivityScoreOptions)
    def score_in_batches(self, events: Source, options: ActivityScoreOptions) -> Iterable[pl.DataFrame]:
        """Return the table of `score` in batches, for `propense.write`.

        Args:
            events: The users' whole histories: a path, glob or folder, or a Polars, pandas or Arrow table.
            options: The fields of `ActivityScoreOptions`, as keywords.

        Example:
            >>> import propense
            >>> events = propense.simulate_events(users=200, days=50)
            >>> model = propense.train_activity(events, model="lr")
            >>> propense.write(model.score_in_batches(events, top=10), "scores.csv")
            10
        """
        if options.top is not None and options.top < 1:
            raise InputError(f"--top must be 1 or more, not {options.top}.")
        n_reasons = plain(options.reasons)
        check_n_reasons(n_reasons)
        spec = ListSpec(
            n_reasons=n_reasons,
            horizons=_horizons(options.horizons),
            top=options.top,
            holdout=options.holdout,
            seed=options.seed,
        )
        executor = to_executor(options.threads, options.cluster)
        log = self._read_for_scoring(events, options, executor)
        scores = score(self.fitted, log, options.users, spec, executor)
        inform(f"The scoring day is {to_date(log.last_day)}.")
        return scores

    @with_options(ActivityExplainOptions)
    def explain(self, events: Source, id: str | int, options: ActivityExplainOptions) -> Explanation:  # noqa: A002
        """Return one user's timeline, the contributions to their score, and how it moves as trees are added.

        Args:
            events: A log with the user's whole history.
            id: The user's ID.
            options: The fields of `ActivityExplainOptions`, as keywords.

        Example:
            >>> import propense
            >>> events = propense.simulate_events(users=200, days=50)
            >>> propense.train_activity(events, model="lr").explain(events, "u007").score["user_id"]
            'u007'
        """
        executor = to_executor(options.threads)
        log = self._read_for_scoring(events, options, executor)
        return explain(self.fitted, log, options.users, str(id), executor)

    @with_options(ActivityEvaluateOptions)
    def evaluate(self, events: Source, options: ActivityEvaluateOptions) -> Evaluation:
        """Evaluate the model on the scoring days that come after its training.

        Args:
            events: A log that goes on for at least a horizon after the model's training.
            options: The fields of `ActivityEvaluateOptions`, as keywords.

        Raises:
            InputError: Unless forced, if the log stops before the end of `as_of`.

        Example:
            >>> import propense
            >>> events = propense.simulate_events(users=200, days=60)
            >>> model = propense.train_activity(events, as_of="2026-08-25", model="lr")
            >>> model.evaluate(events).auc.value > 0.5
            True
        """
        executor = to_executor(options.threads, options.cluster)
        return evaluate(self.fitted, self._read_for_evaluation(events, options, executor), options.users, executor)

    @with_options(GuardedLogOptions)
    def evaluate_list(self, events: Source, contacts: Source, options: GuardedLogOptions) -> ContactEffect:
        """Estimate whether contacting the users on a list helped, against its control group.

        Args:
            events: A log that covers the horizon after the list's day.
            contacts: A table from `score` with a `holdout`.
            options: The fields of `GuardedLogOptions`, as keywords.

        Example:
            >>> import propense
            >>> events = propense.simulate_events(users=200, days=60)
            >>> model = propense.train_activity(events, as_of="2026-08-25", model="lr")
            >>> contacts = model.score(events, as_of="2026-08-25", holdout=0.3)
            >>> text = model.evaluate_list(events, contacts).summary()
        """
        executor = to_executor(options.threads)
        log = self._read_for_evaluation(events, options, executor)
        return contact_effect(contacts, log, self.fitted.target_spec, executor)

    def read_log(
        self,
        events: Source,
        as_of: Day | None,
        changes: Mapping[str, Any],
        executor: Executor,
        graded_from: int | None = None,
    ) -> EventLog:
        """Read a log up to `as_of` by the columns of training, with the `changes` to them that a caller gave."""
        trained = self.fitted.columns
        columns = trained.for_another_table().with_overrides(changes)
        log = read_log(
            events,
            columns,
            optional_day(as_of),
            executor,
            self.fitted.target_spec.passive_actions,
            trained,
            graded_from=graded_from,
        )
        if trained.action and not log.columns.action:
            raise InputError("The model was trained with an action column, and cannot do without it.")
        if trained.has_amounts and not log.columns.has_amounts:
            raise InputError("The model was trained with an amount column, and cannot do without it.")
        return log

    def _read_for_scoring(self, events: Source, options: GuardedLogOptions, executor: Executor) -> EventLog:
        log = self.read_log(events, options.as_of, options.values_of(EventColumnOptions), executor)
        if not options.force:
            check_for_scores(log, self.fitted, executor)
        return log

    def _read_for_evaluation(self, events: Source, options: GuardedLogOptions, executor: Executor) -> EventLog:
        log = self.read_log(
            events, options.as_of, options.values_of(EventColumnOptions), executor, self.fitted.training.last_day
        )
        if options.as_of is not None and not options.force:
            check_for_evaluation(log, self.fitted, executor)
        return log

    def _summary(self) -> str:
        return summarise(self.fitted)

    def _report_content(self) -> Content:
        return report_content(self.fitted)

    def _live(self, users: Source, items: Source) -> Live:
        if items is not None:
            raise InputError("--items does not apply to a model for activity.")
        return ActivityLive(self.fitted, users)


def _horizons(given: int | str | Iterable[int] | None) -> tuple[int, ...]:
    """Return the distinct numbers of days in ``--horizons``, in the order given."""
    if given is None:
        return ()
    if isinstance(given, str):
        listed = [int(part) if part.strip().isdecimal() else part for part in given.split(",")]
    else:
        listed = [plain(days) for days in (given if isinstance(given, Iterable) else [given])]
    for days in listed:
        check_days("--horizons", days)
    return tuple(dict.fromkeys(map(int, listed)))
