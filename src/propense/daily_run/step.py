"""The base class of each task's daily step: the order of a run, its guards, and what a task must declare."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

import polars as pl

from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import inform, note
from propense.daily_run import guards
from propense.daily_run.folder import Folder
from propense.daily_run.history import HistoryLayout
from propense.daily_run.journal import Baseline, DayMetrics, DayRecord, Decision, Journal, day_name, day_number
from propense.health.guards import BrokenExportError, check_end, check_scoring_day, check_volume
from propense.health.period import DailyVolume
from propense.io.sources import Source
from propense.io.values.days import to_date
from propense.io.writers.output import Destination, write_table
from propense.task.arguments import checked_max_rows, to_learner_config
from propense.task.loading import load
from propense.task.options import Options
from propense.task.shared_options import DailyRunOptions
from propense.training.config import TaskLearners


def remembered_names(config: type[Options]) -> tuple[str, ...]:
    """Return the names in a config of training, without those that hold for one run only, such as ``threads``."""
    for_one_run = {field.name for field in fields(DailyRunOptions)}
    return tuple(field.name for field in fields(config) if field.name not in for_one_run)


@dataclass(frozen=True)
class StepOptions:
    """The names of the options that a step takes, beside ``retrain_every`` and ``out``, which every step takes."""

    training: tuple[str, ...]
    """Those that are passed on to training. A change brings on a retraining, unless a field below says otherwise."""
    daily: tuple[str, ...] = ()
    """Those that only the step itself reads."""
    fixed: Mapping[str, Any] = field(default_factory=dict)
    """Those that define what the scores mean, with their defaults. A folder refuses a change of one."""
    reading: tuple[str, ...] = ()
    """Those that say only how the data is read. A change brings on no retraining."""
    side_tables: tuple[str, ...] = ()
    """Those that give a further table. A change brings on no retraining."""
    lists: tuple[str, ...] = ()
    """Those that are remembered as a list even if one value is given, so that both forms count as equal."""
    day_counts: tuple[str, ...] = ()
    """Those that must be a positive number of days."""

    @property
    def names(self) -> set[str]:
        """Every option that the step takes."""
        return {*self.training, *self.daily, "retrain_every", "out"}

    @property
    def locations(self) -> tuple[str, ...]:
        """The options that hold a path or a database's address."""
        return (*self.side_tables, "out")

    def shapes_model(self, name: str) -> bool:
        """Tell whether a change of an option calls for a new model."""
        return name in self.training and name not in (*self.reading, *self.side_tables)


class DailyStep(ABC):
    """One run of one task over a folder.

    A missed day is done just as it would have been on its own morning, so no model sees its day's future. A subclass
    states the class variables, reads the data in its constructor, and implements `run_day` and `evaluate_days`.
    """

    declared_options: ClassVar[StepOptions]
    default_retrain_every: ClassVar[int]
    needs_history: ClassVar[bool] = False
    """Whether scores depend on how far back the data goes."""
    row_noun: ClassVar[str] = "row"
    """What is scored, in the singular."""
    how_to_start: ClassVar[str] = ""
    """Advice for a user who may have meant this task, but gave an unknown option to the folder of another."""
    output_folders: ClassVar[tuple[str, ...]] = ()
    """The subfolders that it writes to, beside ``models`` and ``scores``."""
    detail_types: ClassVar[Mapping[str, Any]] = {}
    """The stored name and the type of each of `DayRecord.details`. Those of type int are columns of the history."""

    # A subclass's constructor sets these from the data.
    volume: DailyVolume
    first_day: int
    last_complete_day: int
    last_row_day: int

    def __init__(
        self, data: Source, folder: Folder, journal: Journal, options: dict[str, Any], executor: Executor
    ) -> None:
        self.folder = folder
        self.journal = journal
        self.executor = executor
        declared = self.declared_options
        self.training_options = {name: value for name, value in options.items() if name in declared.training}
        self.side_tables = {name: options[name] for name in declared.side_tables if name in options}
        self.retrain_every: int = options.get("retrain_every", self.default_retrain_every)
        self._out = Destination(options["out"], data, *self.side_tables.values()) if options.get("out") else None
        self.model: Any = load(folder.model_file(journal.model)) if journal.model else None
        self.reevaluated_days: list[str] = []
        self.outdated_day: str | None = None
        """The previous run's day, if the data no longer agrees with what that run saw."""
        self._is_repaired = False

    # What a task implements, or may override.

    @classmethod
    @abstractmethod
    def is_meant_for(cls, options: Mapping[str, Any]) -> bool:
        """Tell whether the options of a new folder ask for this task."""

    @classmethod
    def task_learners(cls, options: Mapping[str, Any]) -> TaskLearners | None:
        """Return how the task uses the learners, if it does, so that the option ``set`` can be checked."""
        return None

    @classmethod
    def check_options(cls, options: Mapping[str, Any]) -> None:
        """Refuse options that would otherwise be remembered now and fail only at the next training."""
        to_learner_config(
            options.get("model", "auto"),
            options.get("calibration", "platt"),
            options.get("set"),
            options.get("seed", 0),
            options.get("members"),
        )
        checked_max_rows(options.get("max_rows"))

    @classmethod
    def summary_lines(cls, day: Mapping[str, Any]) -> list[str]:
        """Return what the summary adds about the last day that was scored, given its row of the history."""
        return []

    @classmethod
    def history_layout(cls, journal: Journal) -> HistoryLayout:
        """Return what the task adds to the history page."""
        return HistoryLayout()

    @abstractmethod
    def run_day(self, day: int, *, force: bool) -> DayRecord:
        """Score one day, evaluate the days whose labels have matured, and keep the model fresh."""

    @abstractmethod
    def evaluate_days(self, day: int) -> None:
        """Evaluate every day whose labels are known by `day`, unless it has been evaluated on the same rows."""

    def check_against(self, baseline: Baseline, day: int) -> None:
        """Refuse data for `day` that has lost much of what an earlier run saw."""
        guards.check_recent_rows(self.volume, baseline)
        guards.check_fortnights(self.volume, self.first_day, baseline, day, needs_start=self.needs_history)

    def check_new_days(self, after: int, day: int) -> None:  # noqa: B027
        """Apply the task's guards to the days that no run has seen."""

    def is_ordinary(self, day: int) -> bool:
        """Tell whether a day's metrics say anything of the model."""
        return True

    def can_score(self, day: int) -> bool:
        """Tell whether the data reaches back far enough to score `day`."""
        return day >= self.first_day

    # The order of a run.

    def run(self, as_of: int | None, *, force: bool) -> list[DayRecord]:
        """Do every day that is not done, up to `as_of` or the last complete one, and return their records."""
        journal = self.journal
        last_day = self.last_complete_day if as_of is None else as_of
        previous = day_number(journal.days[-1].day) if journal.days else None
        if previous is not None:
            if as_of is not None and as_of < day_number(journal.days[0].day):
                raise InputError(
                    f"--as-of {day_name(as_of)} lies before this folder's first day, {journal.days[0].day}."
                )
            self._check_against_previous_run(last_day, force=force)
        if not force:
            self._check_export(last_day, previous)

        records = []
        for day in range(last_day if previous is None else previous + 1, last_day + 1):
            if day < last_day and not self.can_score(day):
                note(f"{day_name(day)} is passed over: the data no longer has enough history before it.")
                continue
            record = self.run_day(day, force=force)
            self._commit(record, day)
            records.append(record)
        if not records and previous is not None:
            self.evaluate_days(previous)
            self.folder.write_journal(journal)
        return records

    def _commit(self, record: DayRecord, day: int) -> None:
        """Save the journal with a day's record, and with what the next run's guards compare the data to."""
        self.journal.days.append(record)
        self.journal.recent_rows = guards.recent_rows(self.volume, day)
        self.journal.fortnight_rows = guards.rows_by_fortnight(self.volume, self.first_day, day)
        if self._is_repaired:
            self.journal.before_force = None
        self.folder.write_journal(self.journal)

    def _check_export(self, day: int, previous: int | None) -> None:
        """Refuse data that looks broken in itself, on `day` or on the days since the `previous` run."""
        check_end(self.volume, self.last_row_day, day)
        if day >= self.last_complete_day:
            guards.check_trickle(self.volume, self.last_row_day)
        if previous is not None and day <= previous:
            return
        check_scoring_day(self.volume, self.last_row_day, day)
        if previous is None:
            self.check_new_days(day - guards.RECENT_DAYS, day)
            return
        for missed_day in range(day - 1, previous, -1):
            check_volume(self.volume, self.last_row_day, missed_day)
        self.check_new_days(previous, day)

    def _check_against_previous_run(self, day: int, *, force: bool) -> None:
        """Refuse data that disagrees with the previous run, unless it is the repair of what was forced since."""
        journal = self.journal
        if journal.before_force and day - day_number(journal.before_force.day) > guards.RECENT_DAYS:
            journal.before_force = None
        try:
            self._check_continues(journal.baseline, day)
        except BrokenExportError:
            self.outdated_day = journal.days[-1].day
            if journal.before_force and self._continues(journal.before_force, day):
                self._is_repaired = True
                first_forced = day_name(day_number(journal.before_force.day) + 1)
                note(
                    f"The data is again as it was before --force. To score those days anew, use --redo {first_forced}."
                )
            elif force:
                journal.before_force = journal.before_force or journal.baseline
            else:
                raise

    def _check_continues(self, baseline: Baseline, day: int) -> None:
        check_end(self.volume, self.last_row_day, day_number(self.journal.days[-1].day), "the previous run")
        self.check_against(baseline, day)

    def _continues(self, baseline: Baseline, day: int) -> bool:
        try:
            self._check_continues(baseline, day)
        except BrokenExportError:
            return False
        return True

    # What a task calls.

    def labels_have_changed(self, record: DayRecord, label_rows: int, first_label_day: int) -> bool:
        """Tell whether a day must be evaluated again, now that `label_rows` rows give its labels."""
        if label_rows > record.label_rows:
            return True
        # A rolling export may start in the middle of its first day, so a loss there is no change.
        is_covered = label_rows > 0 and self.first_day < first_label_day
        return is_covered and guards.is_loss(record.label_rows - label_rows, record.label_rows)

    def set_metrics(self, record: DayRecord, label_rows: int, metrics: DayMetrics) -> None:
        """Give a day its metrics, which were measured on labels from `label_rows` rows."""
        if record.metrics:
            self.reevaluated_days.append(record.day)
        record.metrics = metrics
        record.label_rows = label_rows

    def record_decision(self, day: int, text: str) -> None:
        """Record a decision about the model in the journal, and tell the user."""
        self.journal.decisions.append(Decision(day=day_name(day), text=text))
        inform(f"{day_name(day)}: {text}")

    def adopt(self, model: Any, day: int, *, is_fresh: bool) -> None:
        """Save and use a model that has learned through `day`. One that `is_fresh` was trained from scratch."""
        name = day_name(day)
        model.save(self.folder.model_file(name))
        self.model = model
        self.journal.model = name
        if is_fresh:
            self.journal.fresh_models.append(name)
            self.journal.last_trial = name

    def publish(self, day: int, frames: Iterable[pl.DataFrame], *, is_latest: bool = True) -> None:
        """Write a day's scores to their file, and to ``--out``. A file there holds only the latest day."""
        path = self.folder.file("scores", f"{day_name(day)}.csv")
        if self._out and (is_latest or self._out.is_database):
            frames = list(frames)
            write_table(frames, path)
            self._out.write(frame.with_columns(as_of=to_date(day)) for frame in frames)
        else:
            write_table(frames, path)
