"""A day of a click model: its rows are scored and evaluated first, and then learned, once."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields
from typing import Any

import numpy as np
import polars as pl

from propense.clicks.api import train_clicks
from propense.clicks.daily_table import ImpressionsByDay
from propense.clicks.data.labels import Labels
from propense.clicks.data.ripeness import describe_unripe
from propense.clicks.fitting.encoded import CLICK_LEARNERS
from propense.clicks.model import ClickModel
from propense.clicks.options import ClickFitOptions
from propense.clicks.schema import ColumnSpec
from propense.core.arrays import Floats
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import counted, inform, note
from propense.daily_run.folder import Folder
from propense.daily_run.guards import MAX_DELETED
from propense.daily_run.journal import Baseline, DayMetrics, DayRecord, Journal, day_name, day_number
from propense.daily_run.model_replacement import Trial, find_replacement
from propense.daily_run.monitoring import probability_metrics, record_drift
from propense.daily_run.step import DailyStep, StepOptions, remembered_names
from propense.health.guards import BrokenExportError
from propense.io.roles import RoleResolver
from propense.io.sources import Source, open_table
from propense.io.table import Batch, Table, normalise_name
from propense.io.values.days import MINUTES_PER_DAY
from propense.io.values.parse_options import ParseOptions
from propense.task.arguments import column_names
from propense.task.loading import load
from propense.training.config import TaskLearners

_PARSE_OPTIONS = tuple(field.name for field in fields(ParseOptions))
_KIND_OPTIONS = "ids", "numbers", "lists", "position"
_DEFAULT_WINDOW = 28
_DAYS_RESUMED_MODELS_STAY = 7
"""While a day's model is kept, rows that arrive late for that day can be evaluated."""
_DRIFT_ROWS = 20_000
_MIN_SHARE_OF_DAY_KEPT = 0.9
"""Filters for bots and duplicates may thin a day of impressions afterwards, but not below this share."""


class ClickDailyStep(DailyStep):
    """The daily run of a table of impressions."""

    model: ClickModel
    declared_options = StepOptions(
        training=remembered_names(ClickFitOptions),
        daily=("window",),
        fixed={"label": None, "timezone": "UTC"},
        reading=("encoding", "decimal", "date_order", "trust", "label_delay"),
        side_tables=("users", "items"),
        day_counts=("window",),
    )
    default_retrain_every = 7
    how_to_start = "Give --label and --time, in a new --dir, for a click model."

    def __init__(
        self, data: Source, folder: Folder, journal: Journal, options: dict[str, Any], executor: Executor
    ) -> None:
        super().__init__(data, folder, journal, options, executor)
        self._window = options.get("window", _DEFAULT_WINDOW)
        self._ignored = column_names(self.training_options.pop("ignore", None))
        parse_options = ParseOptions().with_overrides({name: options.get(name) for name in _PARSE_OPTIONS})
        table = open_table(data, parse_options.encoding)
        clock = self._find_clock(table, options)
        self.training_options["clock"] = clock
        self._label_delay = options.get("label_delay")
        spec = ColumnSpec(
            ignore=self._ignored,
            ids=column_names(options.get("ids")),
            numbers=column_names(options.get("numbers")),
            lists=column_names(options.get("lists")),
            weight=options.get("weight"),
            impressions=options.get("impressions"),
            negatives_kept=options.get("negatives_kept"),
            label_delay=self._label_delay,
        )
        self._impressions = ImpressionsByDay(
            table,
            time=options["time"],
            clock=clock,
            label=options["label"],
            spec=spec,
            parse_options=parse_options,
            executor=executor,
        )
        self._reading_options: dict[str, Any] = self.side_tables | {
            "date_order": self._impressions.date_order,
            "decimal": parse_options.decimal,
            "threads": executor.threads,
        }
        weighting = self._impressions.weighting
        # Only ripe days are learned, so training has no unripe end to look for.
        self._label_options: dict[str, Any] = {
            "weight": weighting.weight,
            "impressions": weighting.impressions,
            "negatives_kept": weighting.negatives_kept,
            "label_delay": 0,
        }
        self.volume = self._impressions.volume
        self.first_day = self._impressions.first_day
        self.last_complete_day = self._impressions.last_complete_day
        self.last_row_day = self._impressions.last_row_day

    def _find_clock(self, table: Table, options: dict[str, Any]) -> str:
        """Find the column with the time of day on the whole table, so that every day is read alike."""
        with_stated_kind = [name for option in _KIND_OPTIONS for name in column_names(options.get(option))]
        taken = {normalise_name(name) for name in (*self._ignored, *with_stated_kind)}
        reserved = [name for name in table.columns if normalise_name(name) in taken]
        given = {role: options.get(role) for role in ("label", "time", "clock")}
        return RoleResolver(table, given, reserved=reserved).find_clock()

    @classmethod
    def is_meant_for(cls, options: Mapping[str, Any]) -> bool:
        """Take a new folder that is given a label."""
        return "label" in options

    @classmethod
    def task_learners(cls, options: Mapping[str, Any]) -> TaskLearners:
        """Return how clicks use the learners."""
        return CLICK_LEARNERS

    @classmethod
    def check_options(cls, options: Mapping[str, Any]) -> None:
        """Also refuse a table without a time, which cannot be cut into days."""
        if not options.get("time"):
            raise InputError("A daily click model needs --time as well as --label.")
        super().check_options(options)

    def run(self, as_of: int | None, *, force: bool) -> list[DayRecord]:
        """Leave the days with unripe hours to a later run, which does them as missed days."""
        ripe_until = self._impressions.ripe_until
        last_day = self.last_complete_day if as_of is None else as_of
        if ripe_until is None or last_day < ripe_until // MINUTES_PER_DAY:
            return super().run(as_of, force=force)
        last_ripe_day = ripe_until // MINUTES_PER_DAY - 1
        unripe = describe_unripe(ripe_until, self._label_delay)
        first_day = day_number(self.journal.days[0].day) if self.journal.days else self.first_day + 1
        if last_ripe_day < first_day and not self.journal.days:
            raise InputError(f"The table needs two days before its rows {unripe}.")
        note(f"The days after {day_name(last_ripe_day)} wait for a later run, because of the rows {unripe}.")
        return super().run(max(last_ripe_day, first_day), force=force)

    def run_day(self, day: int, *, force: bool) -> DayRecord:
        """Score and evaluate the day with a model that has learned up to the day before, and then learn it."""
        self.evaluate_days(day - 1)
        if not self.model:
            self.adopt(self._train(day - 1), day - 1, is_fresh=True)
            self.record_decision(day, "Trained the first model, on the days before.")
            inform(self.model.summary())
        rows = self.volume.between(day, day)
        if not rows:
            return DayRecord(day=day_name(day), model=self.journal.model, rows=0)

        probabilities, labels = self._score_or_retrain(day)
        record = DayRecord(
            day=day_name(day), model=self.journal.model, rows=rows, predicted=self._mean(probabilities, labels)
        )
        self._record_drift(record, probabilities)
        self.set_metrics(record, self._impressions.label_counts[day], self._metrics(probabilities, labels))
        try:
            self._learn(day, record)
        except InputError as error:
            if not force:
                raise InputError(f"{record.day}: {error} To go on without learning this day, use --force.") from None
            self.record_decision(day, f"The day was not learned. {error}")
        return record

    def evaluate_days(self, day: int) -> None:
        """Evaluate days with late rows again, while their models are kept. Those rows are learned at the next refit."""
        for record in self.journal.days:
            scored_day = day_number(record.day)
            label_count = self._impressions.label_counts[scored_day]
            model_file = self.folder.model_file(record.model)
            if self.labels_have_changed(record, label_count, scored_day) and model_file.exists():
                with suppress(InputError):  # That model may read a column that has since gone.
                    probabilities, labels = self._score(load(model_file), scored_day, publish=True)
                    record.rows = len(probabilities)
                    record.predicted = self._mean(probabilities, labels)
                    self.set_metrics(record, label_count, self._metrics(probabilities, labels))

    def check_against(self, baseline: Baseline, day: int) -> None:
        """Also refuse a table that has lost rows of the day that the earlier run scored."""
        super().check_against(baseline, day)
        scored_day = day_number(baseline.day)
        if scored_day <= self.first_day:
            return
        rows = self.volume.between(scored_day, scored_day)
        for record in self.journal.days:
            if record.day == baseline.day and rows < _MIN_SHARE_OF_DAY_KEPT * record.rows - MAX_DELETED:
                raise BrokenExportError(
                    f"The table has {counted(rows, 'row')} for {record.day}, and had {record.rows:,} at the previous "
                    "run."
                )

    def _score_or_retrain(self, day: int) -> tuple[Floats, Labels]:
        """Score and publish a day. A model that cannot read it under new options is replaced without a trial."""
        try:
            return self._score(self.model, day, publish=True)
        except InputError as error:
            if not self.journal.has_new_options:
                raise
            self.adopt(self._train(day - 1), day - 1, is_fresh=True)
            self.record_decision(
                day, f"The options have changed, and the model was trained anew. The earlier one failed: {error}"
            )
            self.journal.has_new_options = False
            return self._score(self.model, day, publish=True)

    def _record_drift(self, record: DayRecord, probabilities: Floats) -> None:
        """Compare a day's probabilities with those of the first day after the model was trained from scratch."""
        sample = pl.DataFrame({"probability": probabilities[:: len(probabilities) // _DRIFT_ROWS + 1]})
        name = f"reference-{self.journal.fitted_on}"
        reference = self.folder.kept(name)
        if reference is None:
            reference = sample
            self.folder.keep(name, reference)
        record_drift(record, reference, sample, sample.height)

    def _learn(self, day: int, record: DayRecord) -> None:
        """Replace the model if a challenger is due and wins, and let whichever is in use learn the day."""
        replacement = None
        if champion_loss := record.metrics.get("log_loss"):
            replacement = find_replacement(self, day, lambda: self._run_trial(day, champion_loss))
        model = replacement or self.model
        if model.fitted.has_optimiser_state:
            trust = self.training_options.get("trust")
            model = train_clicks(
                self._rows(day, day), resume=model, trust=trust, **self._reading_options | self._label_options
            )
        if model is not self.model:
            self.adopt(model, day, is_fresh=replacement is not None)
        self._delete_old_models(record)

    def _run_trial(self, day: int, champion_loss: float) -> Trial:
        """Train a challenger up to the day before, so that `day` is new to both models, and score it on that day."""
        challenger = self._train(day - 1)
        probabilities, labels = self._score(challenger, day, publish=False)
        return Trial(
            challenger_loss=self._metrics(probabilities, labels)["log_loss"] or 0.0,
            champion_loss=champion_loss,
            days=day_name(day),
            # A model that cannot be resumed learns the day only by being trained again.
            final_model=lambda: challenger if challenger.fitted.has_optimiser_state else self._train(day),
        )

    def _delete_old_models(self, today: DayRecord) -> None:
        to_keep = {self.journal.model, today.model, *self.journal.fresh_models}
        for record in self.journal.days[:-_DAYS_RESUMED_MODELS_STAY]:
            if record.model not in to_keep:
                self.folder.model_file(record.model).unlink(missing_ok=True)

    def _rows(self, first_day: int, last_day: int) -> Table:
        return self._impressions.between(first_day, last_day, self._ignored)

    def _train(self, last_day: int) -> ClickModel:
        """Train a model from scratch on the window that ends on `last_day`."""
        first_day = max(last_day + 1 - self._window, self.first_day)
        if not self.volume.between(first_day, last_day):
            raise InputError(
                f"Training needs rows from the {self._window} days up to {day_name(last_day)}, and there are none."
            )
        options = self.training_options | self._reading_options | self._label_options
        return train_clicks(self._rows(first_day, last_day), **options)

    def _score(self, model: ClickModel, day: int, *, publish: bool) -> tuple[Floats, Labels]:
        """Return the probability and the label of each of a day's rows. Only those two are held in memory."""
        results = []

        def scored_frames() -> Iterator[pl.DataFrame]:
            for frame in model.score_in_batches(self._rows(day, day), **self._reading_options):
                labels = self._impressions.labels.read(Batch(frame, lambda _: f"A row of {day_name(day)}"))
                results.append(frame.select("probability", y=labels.y, weight=labels.weights))
                yield frame

        if publish:
            is_latest = not self.journal.days or day_name(day) >= self.journal.days[-1].day
            self.publish(day, scored_frames(), is_latest=is_latest)
        else:
            for _ in scored_frames():
                pass
        table = pl.concat(results)
        return table["probability"].to_numpy(), Labels(y=table["y"].to_numpy(), weights=table["weight"].to_numpy())

    def _mean(self, probabilities: Floats, labels: Labels) -> float:
        """Return the mean probability of the impressions that the rows stand for, with or without a label."""
        clicks, misses = labels.clicks_and_misses(self._impressions.weighting.negatives_kept)
        weights = np.where(np.isnan(labels.y), labels.weights, clicks + misses)
        return float(np.average(probabilities, weights=weights if weights.any() else None))

    def _metrics(self, probabilities: Floats, labels: Labels) -> DayMetrics:
        """Measure the rows that have a label. If none has, there are no metrics."""
        if not labels.is_usable.any():
            return {}
        counts = np.column_stack(labels.usable().clicks_and_misses(self._impressions.weighting.negatives_kept))
        rows, is_miss = np.nonzero(counts)
        return probability_metrics(1.0 - is_miss, probabilities[labels.is_usable][rows], counts[rows, is_miss])
