"""A day of an activity model."""

from dataclasses import fields, replace
from typing import Any

import polars as pl

from propense.activity.api import train_activity
from propense.activity.contacts import with_holdout
from propense.activity.daily_ledger import LEDGER_COLUMNS, expected_users, grade_ledger, last_week, ledger_of
from propense.activity.evaluate import evaluate
from propense.activity.events.columns import EventColumns
from propense.activity.events.history import EventLog
from propense.activity.events.reading import read_log
from propense.activity.guards import check_ids_continue
from propense.activity.inputs import first_scoring_day, with_model
from propense.activity.model import ActivityModel
from propense.activity.score import score
from propense.activity.state import ActivityState
from propense.core.executor import Executor
from propense.core.progress import counted, inform
from propense.daily_run.folder import Folder
from propense.daily_run.guards import check_users_kept
from propense.daily_run.journal import Baseline, DayRecord, Journal
from propense.daily_run.monitoring import note_drift
from propense.daily_run.step import DailyStep, named, numbered
from propense.io.sources import Source, open_table
from propense.io.writers.output import write_table
from propense.task.arguments import names


class ActivityDailyStep(DailyStep):
    """See `DailyStep`."""

    retrain_every, reads_history = 28, True

    def __init__(
        self, data: Source, folder: Folder, journal: Journal, options: dict[str, Any], executor: Executor
    ) -> None:
        super().__init__(data, folder, journal, options, executor)
        self._holdout, self._users = options.get("holdout"), options.get("users")
        layout = {field.name: options.get(field.name) for field in fields(EventColumns)}
        self._table = open_table(data, options.get("encoding"))
        if self.model:
            self._log: EventLog = self.model.read(self._table, None, layout, executor)
        else:
            passive = names(options.get("passive_action"))
            self._log = read_log(self._table, EventColumns().changed(layout), None, executor, passive)
        log = self._log
        self.volume, self.first_day, self.last_day, self.end = (
            log.volume,
            log.first_day,
            log.last_day,
            log.last_event_day,
        )

    def do(self, day: int, *, force: bool) -> DayRecord:
        """The model is renewed first, so that the day is scored by the newest that has not seen its future."""
        self.grade(day)
        if not self.model:
            self._adopt(self._train(day), day)
            self.decide(day, "Trained the first model.")
            inform(self.model.summary())
        elif reason := self.reason_to_retrain(day, self.model.test):
            with self.trying(day, reason):
                self._challenge(day, reason)
        return self._score(day)

    def grade(self, day: int) -> None:
        """See `DailyStep.grade`."""
        for record in self.journal.days:
            question, own = self.model.fitted.target_spec, numbered(record.day)
            rows = self.volume.between(own + 1, own + question.horizon)
            is_covered = self.first_day <= own + 1 and own + question.horizon <= day
            is_due = is_covered and record.rows and (not record.grades or self.needs_grading(record, rows, own + 1))
            if not is_due or (ledger := self._ledger(record.day)) is None:
                continue
            if grades := grade_ledger(ledger, self._log, question, own, self.executor):
                self.set_grades(record, rows, grades)
            elif record.grades:
                record.graded_rows = rows  # The earlier grade stands, and is not tried again on the same rows.

    def compare(self, baseline: Baseline, day: int) -> None:
        """Also refuse a log that lacks the users who were scored then."""
        super().compare(baseline, day)
        if (ledger := self._ledger(baseline.day)) is not None:
            present = pl.concat(self.executor.map(lambda histories: histories.users, self._log.partitions))
            check_users_kept(expected_users(ledger, self._log), present, numbered(baseline.day))

    def check_new_days(self, after: int, day: int) -> None:
        """Refuse IDs that change within those days."""
        check_ids_continue(self._log, after, day, self.executor)

    def _ledger(self, day: str) -> pl.DataFrame | None:
        return self.folder.kept(f"scores-{day}", LEDGER_COLUMNS)

    def can_score(self, day: int) -> bool:
        """See `DailyStep.can_score`."""
        return day >= first_scoring_day(self._log, self.model.fitted)

    def is_ordinary(self, day: int) -> bool:
        """Not within a horizon of an outage or a sudden peak."""
        return all(abs(own - day) > self.model.horizon for own in self._log.unusual_days)

    def _on(self, day: int) -> EventLog:
        """Snapshots never look past their day, so one reading serves them all."""
        return replace(self._log, last_day=day)

    def _train(self, day: int) -> ActivityModel:
        """Days after the log's end, which only a closure or force lets through, are not learned as absence."""
        return train_activity(
            self._table,
            as_of=named(min(day, self.end)),
            previous=self.model,
            threads=self.executor.threads,
            **self.options,
        )

    def _challenge(self, day: int, reason: str) -> None:
        present: ActivityState = self.model.fitted
        horizon = present.target_spec.horizon
        if day - horizon < present.training.last_day:
            return
        first_fit = (candidate := self._train(day)).before_refit
        assert first_fit
        since = max(present.training.last_day, first_fit.training.last_day)
        if since > day - horizon:
            self.end_try(day, f"{reason}. It stays for now: the log has no labelled day that a candidate has not seen.")
            return
        seed = present.learner.seed
        both = (evaluate(own, self._on(day), self._users, self.executor, since, seed) for own in (first_fit, present))
        ours, theirs = (own.totals.mse.value if own.totals else own.log_loss.value for own in both)
        if self.judge(day, reason, (ours, theirs), f"on {named(since)} to {named(day - horizon)}"):
            self._adopt(candidate, day)

    def _adopt(self, model: ActivityModel, day: int) -> None:
        self.adopt(model, day, is_afresh=True)
        self.folder.keep(f"reference-{named(day)}", self._last_week(day)[0])

    def _last_week(self, day: int) -> tuple[pl.DataFrame, int]:
        return last_week(with_model(self._on(day), self.model.fitted, self._users, self.executor), self.executor)

    def _score(self, day: int) -> DayRecord:
        model, folder = self.model.fitted, self.folder
        scores = score(model, self._on(day), self._users, 3, self.executor).whole()
        scores = with_holdout(scores, self._holdout, model.learner.seed) if self._holdout else scores
        # After a forced change of the data or its repair, yesterday's ledger may be of other users or other IDs.
        before = None if self.outdated_day == named(day - 1) else self._ledger(named(day - 1))
        if before is None:
            log = replace(self._on(day - 1), first_day=min(self.first_day, model.training.first_day))
            before = ledger_of(score(model, log, self._users, 0, self.executor).whole())
        ledger = ledger_of(scores)
        both = ledger.join(before, "user", "left", suffix="_before", maintain_order="left")
        is_slipping = both["status"] == "slipping"
        has_started = is_slipping & ~both["status_before"].is_in(["slipping", "gone"]).fill_null(False)

        inform(f"{named(day)}: Scored {counted(scores.height, 'user')}.")
        self.publish(day, [scores])
        write_table([scores.filter(has_started)], folder.file("slipping", f"{named(day)}.csv"))
        folder.keep(f"scores-{named(day)}", ledger)
        predicted = float(ledger["value"].to_numpy().mean()) if scores.height else None
        record = DayRecord(
            named(day), self.journal.model, scores.height, predicted,
            slipping=int(is_slipping.sum()), started_slipping=int(has_started.sum()),
            segments={name: int((ledger["segment"] == name).sum()) for name in model.segments.names},
            changed_segment=int((both["segment"] != both["segment_before"]).sum()),
        )  # fmt: skip
        note_drift(record, folder.kept(f"reference-{self.journal.model}"), *self._last_week(day))
        return record
