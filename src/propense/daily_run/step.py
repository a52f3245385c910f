"""What the routines of both tasks share: the order of a run, and when a model is replaced."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl

from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import counted, inform, note
from propense.daily_run import guards
from propense.daily_run.folder import Folder
from propense.daily_run.journal import Baseline, DayRecord, Journal
from propense.daily_run.monitoring import has_slipped
from propense.health.guards import BrokenExportError, check_end, check_scoring_day, check_volume
from propense.health.period import DailyVolume
from propense.io.sources import Source
from propense.io.values.days import to_date, to_day
from propense.io.writers.output import Destination, write_table
from propense.metrics.evaluation import Metrics
from propense.task.loading import load

OWN_OPTIONS = "retrain_every", "window", "out", "holdout"
"""Those that are not `train`'s."""
_DAYS_BETWEEN_TRIES = 7


def named(day: int) -> str:
    """As the journal and the files name a day."""
    return str(to_date(day))


def numbered(name: str) -> int:
    """The reverse of `named`."""
    return to_day(name, "A day of the journal")


class DailyStep(ABC):
    """A missed day is done just as it would have been on its own morning, so no model sees its day's future."""

    volume: DailyVolume
    first_day: int
    last_day: int
    """The data's last complete day."""
    end: int
    """The day of its last row."""
    retrain_every: int
    reads_history: bool
    """Whether scores depend on how far back the data goes."""

    def __init__(
        self, data: Source, folder: Folder, journal: Journal, options: dict[str, Any], executor: Executor
    ) -> None:
        self.folder, self.journal, self.executor = folder, journal, executor
        self.options = {name: value for name, value in options.items() if name not in OWN_OPTIONS}
        self.retrain_every = options.get("retrain_every", self.retrain_every)
        self._out = (
            Destination(options["out"], data, self.options.get("users"), self.options.get("items"))
            if options.get("out")
            else None
        )
        self.model: Any = load(folder.model(journal.model)) if journal.model else None
        self.sides = {name: self.options[name] for name in ("users", "items") if name in self.options}
        self.regraded: list[str] = []
        self.outdated_day: str | None = None
        """The previous run's day, if the data no longer agrees with what that run saw."""
        self._is_repaired = False

    def run(self, as_of: int | None, *, force: bool) -> list[DayRecord]:
        """Do every day that is not done, up to `as_of` or the last complete one."""
        journal, day = self.journal, self.last_day if as_of is None else as_of
        previous = numbered(journal.days[-1].day) if journal.days else None
        if previous is not None and as_of is not None and day < numbered(journal.days[0].day):
            raise InputError(f"--as-of {named(day)} lies before this folder's first day, {journal.days[0].day}.")
        if previous is not None:
            self._guard_past(day, force=force)
        if not force:
            self._guard(day, previous)
        done = []
        for own in range(day if previous is None else previous + 1, day + 1):
            if own < day and not self.can_score(own):
                note(f"{named(own)} is passed over: the data no longer has enough history before it.")
                continue
            journal.days.append(record := self.do(own, force=force))
            journal.recent_rows = self.volume.between(own + 1 - guards.RECENT_DAYS, own)
            journal.fortnights = guards.fortnights(self.volume, self.first_day, own)
            if self._is_repaired:
                journal.before_force = None
            self.folder.save(journal)
            done.append(record)
        if not done and previous is not None:
            self.grade(previous)
            self.folder.save(journal)
        return done

    def _guard(self, day: int, previous: int | None) -> None:
        """Refuse data that looks broken in itself, on `day` or on the days since the `previous` run."""
        check_end(self.volume, self.end, day)
        if day >= self.last_day:
            guards.check_trickle(self.volume, self.end)
        if previous is not None and day <= previous:
            return
        check_scoring_day(self.volume, self.end, day)
        for missed in range(day - 1, day if previous is None else previous, -1):
            check_volume(self.volume, self.end, missed)
        self.check_new_days(day - guards.RECENT_DAYS if previous is None else previous, day)

    def _guard_past(self, day: int, *, force: bool) -> None:
        """Refuse data that disagrees with the previous run, unless it is the repair of what was forced since."""
        journal = self.journal
        if journal.before_force and day - numbered(journal.before_force.day) > guards.RECENT_DAYS:
            journal.before_force = None
        try:
            check_end(self.volume, self.end, numbered(journal.days[-1].day), "the previous run")
            self.compare(journal.baseline, day)
        except BrokenExportError:
            self.outdated_day = journal.days[-1].day
            if journal.before_force and self._agrees(journal.before_force, day):
                self._is_repaired = True
                first_forced = named(numbered(journal.before_force.day) + 1)
                note(
                    f"The data is again as it was before --force. To score those days anew, use --redo {first_forced}."
                )
            elif force:
                journal.before_force = journal.before_force or journal.baseline
            else:
                raise

    def _agrees(self, baseline: Baseline, day: int) -> bool:
        try:
            check_end(self.volume, self.end, numbered(self.journal.days[-1].day))
            self.compare(baseline, day)
        except BrokenExportError:
            return False
        return True

    def compare(self, baseline: Baseline, day: int) -> None:
        """Refuse data for `day` that has lost much of what an earlier run saw."""
        then = numbered(baseline.day)
        guards.check_past(self.volume, then, baseline.recent_rows)
        # An export may roll, by the day or by the month.
        may_drop = 3 + max(day - then, 0) // 14 if self.reads_history else math.inf
        guards.check_history(guards.fortnights(self.volume, self.first_day, then), baseline.fortnights, then, may_drop)

    def check_new_days(self, after: int, day: int) -> None:  # noqa: B027
        """Apply the task's own guards to the days that no run has seen."""

    def is_ordinary(self, day: int) -> bool:
        """Whether a day's grades say anything of the model."""
        return True

    def can_score(self, day: int) -> bool:
        """Whether the data reaches back far enough."""
        return day >= self.first_day

    @contextmanager
    def trying(self, day: int, reason: str) -> Iterator[None]:
        """Around the training of a candidate. If that fails, the present model still scores the day."""
        try:
            yield
        except InputError as error:
            self.end_try(day, f"{reason}. It stays, since no candidate could be trained: {error}")

    @abstractmethod
    def do(self, day: int, *, force: bool) -> DayRecord:
        """Score one day, grade what has matured, and keep the model fresh."""

    @abstractmethod
    def grade(self, day: int) -> None:
        """Every day whose labels are known by `day`, unless it has been graded on all the rows that the data has."""

    def needs_grading(self, record: DayRecord, rows: int, first_day: int) -> bool:
        """Tell whether a day's labels, which lie in `rows` from `first_day` on, have changed since it was graded."""
        # A rolling export may start in the middle of its first day.
        has_shrunk = self.first_day < first_day and guards.is_loss(record.graded_rows - rows, record.graded_rows)
        return rows > record.graded_rows or (rows > 0 and has_shrunk)

    def set_grades(self, record: DayRecord, rows: int, grades: dict[str, float | None]) -> None:
        """`rows` are those of the days graded on."""
        self.regraded += [record.day] * bool(record.grades)
        record.grades, record.graded_rows = grades, rows

    def reason_to_retrain(self, day: int, test: Metrics | None) -> str | None:
        """None, if there is none or a candidate has only just lost."""
        journal, age = self.journal, day - numbered(self.journal.fitted_on)
        if journal.is_outdated:
            return "The options have changed"
        if day - numbered(journal.tried_on) < min(_DAYS_BETWEEN_TRIES, self.retrain_every):
            return None
        if age >= self.retrain_every:
            return f"The model was {counted(age, 'day')} old"
        since = [own for own in journal.days if own.model >= journal.fitted_on and self.is_ordinary(numbered(own.day))]
        return "The model had slipped" if has_slipped(since, test) else None

    def judge(self, day: int, reason: str, losses: tuple[float, float], days: str) -> bool:
        """Whether the candidate wins, by its loss and the present model's."""
        wins = losses[0] <= losses[1]
        outcome = "replaced it" if wins else "was worse, so it stays"
        self.end_try(day, f"{reason}. A candidate {outcome}: a loss of {losses[0]:.5g} against {losses[1]:.5g} {days}.")
        return wins

    def end_try(self, day: int, text: str) -> None:
        """Record how a try at a new model ended, so that the next one waits."""
        self.journal.tried_on, self.journal.is_outdated = named(day), False
        self.decide(day, text)

    def decide(self, day: int, text: str) -> None:
        """Record a decision about the model."""
        self.journal.decisions.append((named(day), text))
        inform(f"{named(day)}: {text}")

    def adopt(self, model: Any, day: int, *, is_afresh: bool) -> None:
        """Put to use a model that has learned through `day`."""
        model.save(self.folder.model(named(day)))
        self.model, self.journal.model = model, named(day)
        if is_afresh:
            self.journal.afresh.append(named(day))
            self.journal.tried_on = named(day)

    def publish(self, day: int, frames: Iterable[pl.DataFrame], *, is_latest: bool = True) -> None:
        """Write a day's scores to their file, and to ``--out``. A file there holds only the latest day."""
        out = self._out if self._out and (is_latest or self._out.is_database) else None
        frames = list(frames) if out else frames
        write_table(frames, self.folder.file("scores", f"{named(day)}.csv"))
        if out:
            out.write(frame.with_columns(as_of=to_date(day)) for frame in frames)
