"""A day of an activity model: earlier days are evaluated, the model is renewed, and then the users are scored."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, ClassVar

import polars as pl

from propense.activity.api import train_activity
from propense.activity.daily_ledger import LEDGER_COLUMNS, check_users_kept, drift_sample, evaluate_ledger, to_ledger
from propense.activity.evaluation.evaluate import evaluate
from propense.activity.events.columns import EventColumns
from propense.activity.events.history import EventLog
from propense.activity.events.reading import read_log
from propense.activity.fitting.learning import task_learners
from propense.activity.model import ActivityModel
from propense.activity.options import ActivityFitOptions
from propense.activity.scoring.guards import check_ids_continue
from propense.activity.scoring.inputs import first_scoring_day, snapshots_for_model
from propense.activity.scoring.score import ListSpec, score
from propense.activity.state import ActivityState
from propense.core.executor import Executor
from propense.core.progress import counted, inform
from propense.daily_run.folder import Folder
from propense.daily_run.history import HistoryChart, HistoryLayout
from propense.daily_run.journal import Baseline, DayRecord, Journal, day_name, day_number
from propense.daily_run.model_replacement import Trial, find_replacement
from propense.daily_run.monitoring import record_drift
from propense.daily_run.step import DailyStep, StepOptions, remembered_names
from propense.io.sources import Source, open_table
from propense.io.writers.output import write_table
from propense.task.arguments import names
from propense.training.config import TaskLearners

_COLUMN_OPTIONS = tuple(field.name for field in fields(EventColumns))
_SHOWN_WEEKS = 9


class ActivityDailyStep(DailyStep):
    """The daily run of an event log."""

    model: ActivityModel
    declared_options = StepOptions(
        training=remembered_names(ActivityFitOptions),
        daily=("holdout",),
        fixed={
            "horizon": 7,
            "target": "return",
            "target_action": [],
            "passive_action": [],
            "active_within": None,
            "timezone": "UTC",
            "all_visits": False,
        },
        reading=("encoding", "decimal", "date_order", "trust"),
        side_tables=("users",),
        lists=("target_action", "passive_action"),
    )
    default_retrain_every = 28
    needs_history = True
    row_noun = "user"
    output_folders = ("slipping",)
    detail_types: ClassVar[Mapping[str, Any]] = {
        "slipping": int,
        "started_slipping": int,
        "segments": dict[str, int],
        "changed_segment": int,
    }

    def __init__(
        self, data: Source, folder: Folder, journal: Journal, options: dict[str, Any], executor: Executor
    ) -> None:
        super().__init__(data, folder, journal, options, executor)
        self._holdout = options.get("holdout")
        self._users = options.get("users")
        self._table = open_table(data, options.get("encoding"))
        columns = {name: options.get(name) for name in _COLUMN_OPTIONS}
        if self.model:
            self._log: EventLog = self.model.read_log(self._table, None, columns, executor)
        else:
            passive_actions = names(options.get("passive_action"))
            self._log = read_log(self._table, EventColumns().with_overrides(columns), None, executor, passive_actions)
        self.volume = self._log.volume
        self.first_day = self._log.first_day
        self.last_complete_day = self._log.last_day
        self.last_row_day = self._log.last_event_day

    @classmethod
    def task_learners(cls, options: Mapping[str, Any]) -> TaskLearners:
        """Return how activity uses the learners for the folder's target."""
        return task_learners(options.get("target", "return"))

    @classmethod
    def is_meant_for(cls, options: Mapping[str, Any]) -> bool:
        """Take any folder that no other task claims, since an event log needs no options."""
        return True

    @classmethod
    def summary_lines(cls, day: Mapping[str, Any]) -> list[str]:
        """Say how many users started slipping."""
        return [f"{counted(day['started_slipping'], 'user')} started slipping."]

    @classmethod
    def history_layout(cls, journal: Journal) -> HistoryLayout:
        """Add the users who change their status or segment, and each segment's share week by week."""
        weekly = journal.days[::-7][:_SHOWN_WEEKS][::-1]
        segment_names = dict.fromkeys(name for record in reversed(weekly) for name in record.details["segments"])
        shares = {
            name: [record.details["segments"].get(name, 0) / max(record.rows, 1) for record in weekly]
            for name in segment_names
        }
        movement = HistoryChart(
            title="Users on the move",
            caption="Since the day before.",
            labels={"started_slipping": "Started slipping", "changed_segment": "Changed segment"},
            tick_format=",d",
        )
        return HistoryLayout(
            template="propense.activity:history.html",
            template_values={"weekly": weekly, "segment_shares": shares},
            extra_charts=[movement],
            predicts_amounts=journal.options.get("target", "return") != "return",
        )

    def run_day(self, day: int, *, force: bool) -> DayRecord:
        """Renew the model first, so that the day is scored by the newest that has not seen its future."""
        self.evaluate_days(day)
        if not self.model:
            self._adopt(self._train(day), day)
            self.record_decision(day, "Trained the first model.")
            inform(self.model.summary())
        elif day - self.model.horizon >= self.model.fitted.training.last_day:
            # Before that, no day that is new to the champion has its labels, so a trial must wait.
            replacement = find_replacement(self, day, lambda: self._run_trial(day))
            if replacement:
                self._adopt(replacement, day)
        return self._score(day)

    def evaluate_days(self, day: int) -> None:
        """Evaluate each day whose horizon has ended by `day`, from the ledger of its scores."""
        for record in self.journal.days:
            target_spec = self.model.fitted.target_spec
            scoring_day = day_number(record.day)
            first_label_day = scoring_day + 1
            last_label_day = scoring_day + target_spec.horizon
            if not record.rows or first_label_day < self.first_day or last_label_day > day:
                continue
            label_rows = self.volume.between(first_label_day, last_label_day)
            if record.metrics and not self.labels_have_changed(record, label_rows, first_label_day):
                continue
            ledger = self._read_ledger(record.day)
            if ledger is None:
                continue
            if metrics := evaluate_ledger(ledger, self._log, target_spec, scoring_day, self.executor):
                self.set_metrics(record, label_rows, metrics)
            elif record.metrics:
                record.label_rows = label_rows  # The earlier metrics stand, and are not tried again on the same rows.

    def check_against(self, baseline: Baseline, day: int) -> None:
        """Also refuse a log that lacks the users whom the earlier run scored."""
        super().check_against(baseline, day)
        ledger = self._read_ledger(baseline.day)
        if ledger is not None:
            check_users_kept(ledger, self._log, day_number(baseline.day), self.executor)

    def check_new_days(self, after: int, day: int) -> None:
        """Refuse IDs that change within the days that no run has seen."""
        check_ids_continue(self._log, after, day, self.executor)

    def can_score(self, day: int) -> bool:
        """Tell whether the log has the history that the model's features need."""
        return day >= first_scoring_day(self._log, self.model.fitted)

    def is_ordinary(self, day: int) -> bool:
        """Tell whether `day` lies more than a horizon from any outage or sudden peak."""
        return all(abs(unusual_day - day) > self.model.horizon for unusual_day in self._log.unusual_days)

    def _read_ledger(self, day: str) -> pl.DataFrame | None:
        return self.folder.kept(f"scores-{day}", LEDGER_COLUMNS)

    def _log_until(self, day: int) -> EventLog:
        """Return the log as of `day`. Snapshots never look past their day, so one reading serves them all."""
        return replace(self._log, last_day=day)

    def _train(self, day: int) -> ActivityModel:
        # Days after the log's end, which only a closure or force lets through, must not be learned as absence.
        as_of = day_name(min(day, self.last_row_day))
        return train_activity(
            self._table, as_of=as_of, previous=self.model, threads=self.executor.threads, **self.training_options
        )

    def _run_trial(self, day: int) -> Trial | None:
        """Train a challenger, and score both models on the labelled days that neither has learned from.

        The finished challenger has been refitted on all days, so its fit from before that stands in for it.
        """
        champion: ActivityState = self.model.fitted
        challenger = self._train(day)
        before_refit = challenger.before_refit
        assert before_refit
        first_day = max(champion.training.last_day, before_refit.training.last_day)
        last_day = day - champion.target_spec.horizon
        if first_day > last_day:
            return None

        def loss(state: ActivityState) -> float:
            result = evaluate(state, self._log_until(day), self._users, self.executor, first_day, champion.learner.seed)
            return result.totals.mse.value if result.totals else result.log_loss.value

        return Trial(
            challenger_loss=loss(before_refit),
            champion_loss=loss(champion),
            days=f"{day_name(first_day)} to {day_name(last_day)}",
            final_model=lambda: challenger,
        )

    def _adopt(self, model: ActivityModel, day: int) -> None:
        """Use a new model, and keep the sample that later days' drift is measured against."""
        self.adopt(model, day, is_fresh=True)
        sample, _ = self._drift_sample(day)
        self.folder.keep(f"reference-{day_name(day)}", sample)

    def _drift_sample(self, day: int) -> tuple[pl.DataFrame, int]:
        snapshots = snapshots_for_model(self._log_until(day), self.model.fitted, self._users, self.executor)
        return drift_sample(snapshots, self.executor)

    def _ledger_before(self, day: int) -> pl.DataFrame:
        """Return the ledger of the day before `day`, scoring that day again if there is none to trust."""
        # After a forced change of the data or its repair, yesterday's ledger may be of other users or other IDs.
        if self.outdated_day != day_name(day - 1):
            ledger = self._read_ledger(day_name(day - 1))
            if ledger is not None and not ledger["status"].has_nulls():
                return ledger
        state = self.model.fitted
        log = replace(self._log_until(day - 1), first_day=min(self.first_day, state.training.first_day))
        return to_ledger(score(state, log, self._users, ListSpec(n_reasons=0), self.executor).collect())

    def _score(self, day: int) -> DayRecord:
        """Score the users, write the day's files, and return its record."""
        state = self.model.fitted
        name = day_name(day)
        spec = ListSpec(holdout=self._holdout or None, seed=state.learner.seed)
        scores = score(state, self._log_until(day), self._users, spec, self.executor).collect()
        ledger = to_ledger(scores)
        changes = ledger.join(self._ledger_before(day), "user", "left", suffix="_before", maintain_order="left")
        is_slipping = changes["status"] == "slipping"
        started_slipping = is_slipping & ~changes["status_before"].is_in(["slipping", "gone"]).fill_null(False)

        # A segment that retraining has renamed says nothing of whether its users moved.
        comparable = changes.filter(pl.col("segment_before").is_in(state.segments.names))

        inform(f"{name}: Scored {counted(scores.height, 'user')}.")
        self.publish(day, [scores])
        write_table([scores.filter(started_slipping)], self.folder.file("slipping", f"{name}.csv"))
        self.folder.keep(f"scores-{name}", ledger)
        record = DayRecord(
            day=name,
            model=self.journal.model,
            rows=scores.height,
            predicted=float(ledger["value"].to_numpy().mean()) if scores.height else None,
            details={
                "slipping": int(is_slipping.sum()),
                "started_slipping": int(started_slipping.sum()),
                "segments": {segment: int((ledger["segment"] == segment).sum()) for segment in state.segments.names},
                "changed_segment": int((comparable["segment"] != comparable["segment_before"]).sum()),
            },
        )
        reference = self.folder.kept(f"reference-{self.journal.model}")
        sample, n_independent = self._drift_sample(day)
        record_drift(record, reference, sample, n_independent)
        return record
