"""A day of a click model: its rows are scored and graded first, and then learned, once."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields
from typing import Any

import numpy as np
import polars as pl

from propense.clicks.api import train_clicks
from propense.clicks.daily_table import Days
from propense.clicks.model import ClickModel
from propense.core.arrays import Floats
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import inform
from propense.daily_run.folder import Folder
from propense.daily_run.guards import check_day_kept
from propense.daily_run.journal import Baseline, DayRecord, Journal
from propense.daily_run.monitoring import grades_of, note_drift
from propense.daily_run.step import DailyStep, named, numbered
from propense.io.roles import Resolver
from propense.io.sources import Source, open_table
from propense.io.table import Batch, Table, normalise_name
from propense.io.values.labels import LabelColumn
from propense.io.values.parse_options import ParseOptions
from propense.task.arguments import column_names
from propense.task.loading import load

_KEPT_RESUMED, _DRIFT_ROWS = 7, 20_000


class ClickDailyStep(DailyStep):
    """See `DailyStep`."""

    retrain_every, reads_history = 7, False

    def __init__(
        self, data: Source, folder: Folder, journal: Journal, options: dict[str, Any], executor: Executor
    ) -> None:
        super().__init__(data, folder, journal, options, executor)
        self._window = options.get("window", 28)
        written = ParseOptions().changed({field.name: options.get(field.name) for field in fields(ParseOptions)})
        self._ignored = column_names(self.options.pop("ignore", None))
        table = open_table(data, written.encoding)
        clock = self._find_clock(table, options)
        self._days = days = Days(table, options["time"], clock, options["label"], written, executor)
        self.options["clock"] = clock
        self._reading: dict[str, Any] = self.sides | {
            "date_order": days.order,
            "decimal": written.decimal,
            "threads": executor.threads,
        }
        self.volume, self.first_day, self.last_day, self.end = days.volume, days.first_day, days.last_day, days.end

    def _find_clock(self, table: Table, options: dict[str, Any]) -> str:
        """Settle the clock on the whole table, so that every day is read alike."""
        stated = [
            name for option in ("ids", "numbers", "lists", "position") for name in column_names(options.get(option))
        ]
        taken = set(map(normalise_name, [*self._ignored, *stated]))
        given = {role: options.get(role) for role in ("label", "time", "clock")}
        return Resolver(
            table, given, reserved=[name for name in table.columns if normalise_name(name) in taken]
        ).find_clock()

    def do(self, day: int, *, force: bool) -> DayRecord:
        """A candidate learns up to the day before, so that this day is new to both."""
        self.grade(day - 1)
        if not self.model:
            self.adopt(self._fit(day - 1), day - 1, is_afresh=True)
            self.decide(day, "Trained the first model, on the days before.")
            inform(self.model.summary())
        record = DayRecord(named(day), self.journal.model, self.volume.between(day, day), None)
        if not record.rows:
            return record
        try:
            chances, y = self._score(self.model, day, publish=True)
        except InputError as error:
            if not self.journal.is_outdated:
                raise
            self.adopt(self._fit(day - 1), day - 1, is_afresh=True)
            self.decide(
                day, f"The options have changed, and the model was trained anew. The earlier one failed: {error}"
            )
            self.journal.is_outdated, record.model = False, self.journal.model
            chances, y = self._score(self.model, day, publish=True)
        record.predicted, sample = (
            float(chances.mean()),
            pl.DataFrame({"probability": chances[:: len(y) // _DRIFT_ROWS + 1]}),
        )
        reference = f"reference-{self.journal.fitted_on}"
        if self.folder.kept(reference) is None:
            self.folder.keep(reference, sample)
        note_drift(record, self.folder.kept(reference), sample, sample.height)
        self.set_grades(record, self._days.evidence[day], _graded(chances, y))
        try:
            self._learn(day, record)
        except InputError as error:
            if not force:
                raise InputError(f"{named(day)}: {error} To go on without learning this day, use --force.") from None
            self.decide(day, f"The day was not learned. {error}")
        return record

    def grade(self, day: int) -> None:
        """Late rows are graded with the day's model, while that is kept. They are learned at the next refit."""
        for record in self.journal.days:
            evidence, path = self._days.evidence[own := numbered(record.day)], self.folder.model(record.model)
            if self.needs_grading(record, evidence, own) and path.exists():
                with suppress(InputError):  # That model may read a column that has since gone.
                    chances, y = self._score(load(path), own, publish=True)
                    record.rows, record.predicted = len(y), float(chances.mean())
                    self.set_grades(record, evidence, _graded(chances, y))

    def compare(self, baseline: Baseline, day: int) -> None:
        """Also refuse a table that has lost rows of the day that was scored then."""
        super().compare(baseline, day)
        for record in self.journal.days:
            if record.day == baseline.day and numbered(record.day) > self.first_day:
                check_day_kept(self.volume, numbered(record.day), record.rows)

    def _learn(self, day: int, record: DayRecord) -> None:
        model, is_afresh = self.model, False
        if (reason := self.reason_to_retrain(day, model.test)) and (present := record.grades.get("log_loss")):
            with self.trying(day, reason):
                candidate = self._fit(day - 1)
                loss = _graded(*self._score(candidate, day, publish=False))["log_loss"] or 0.0
                if self.judge(day, reason, (loss, present), f"on {record.day}"):
                    model, is_afresh = candidate if candidate.fitted.has_state else self._fit(day), True
        if model.fitted.has_state:
            model = train_clicks(
                self._days.between(day, day, self._ignored),
                resume=model,
                trust=self.options.get("trust"),
                **self._reading,
            )
        if model is not self.model:
            self.adopt(model, day, is_afresh=is_afresh)
        spared = {self.journal.model, record.model, *self.journal.afresh}
        for earlier in self.journal.days[:-_KEPT_RESUMED]:
            if earlier.model not in spared:
                self.folder.model(earlier.model).unlink(missing_ok=True)

    def _fit(self, last_day: int) -> ClickModel:
        first_day = max(last_day + 1 - self._window, self.first_day)
        if not self.volume.between(first_day, last_day):
            raise InputError(
                f"Training needs rows from the {self._window} days up to {named(last_day)}, and there are none."
            )
        return train_clicks(self._days.between(first_day, last_day, self._ignored), **self.options | self._reading)

    def _score(self, model: ClickModel, day: int, *, publish: bool) -> tuple[Floats, pl.Series]:
        """Each row's probability and label."""
        label, kept = LabelColumn(self._days.label), []

        def frames() -> Iterator[pl.DataFrame]:
            for frame in model.score_in_batches(self._days.between(day, day, self._ignored), **self._reading):
                y = label.read(Batch(frame, lambda _: f"A row of {named(day)}"))
                kept.append(frame.select("probability", y=y))
                yield frame

        if publish:
            self.publish(day, frames(), is_latest=not self.journal.days or named(day) >= self.journal.days[-1].day)
        else:
            list(map(len, frames()))
        table = pl.concat(kept)
        return table["probability"].to_numpy(), table["y"]


def _graded(chances: Floats, y: pl.Series) -> dict[str, float | None]:
    labelled = y.is_not_null().to_numpy()
    return grades_of(y.drop_nulls().to_numpy().astype(np.float64), chances[labelled]) if labelled.any() else {}
