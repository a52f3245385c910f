"""The daily run, from its arguments to its report."""

import io
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import counted, without_repeats
from propense.daily_run.destination import claim_out, remembered_out
from propense.daily_run.folder import CURRENT_MODEL, HISTORY_PAGE, HISTORY_TABLE, Folder, locked
from propense.daily_run.history import history_page, history_table
from propense.daily_run.journal import Decision, Journal, day_name
from propense.daily_run.options import merge_options
from propense.daily_run.tasks import step_classes
from propense.io.databases import is_address
from propense.io.sources import Source, is_path
from propense.io.values.days import to_day
from propense.io.writers.output import check_output, is_inside, write_csv
from propense.task.arguments import Day, optional_day
from propense.task.loading import load


@dataclass(frozen=True)
class DailyRun:
    """What one run of `propense.daily` did. Days are ISO dates.

    Attributes:
        scored: The days that this run scored.
        regraded: The days that it evaluated again, since their labels have changed.
        model: The day through which the model in use has learned.
        history: A row for every day of the folder, as in ``history.csv``.
    """

    scored: list[str]
    regraded: list[str]
    model: str
    history: pl.DataFrame
    _task: str = field(repr=False)

    def summary(self) -> str:
        """Return what was scored and evaluated, in plain words."""
        lines = [*self._lines_on_scores(), *self._lines_on_metrics()]
        if self.regraded:
            lines.append(f"Regraded {counted(len(self.regraded), 'day')}, whose events have changed.")
        lines.append(f"The model in use has learned through {self.model}.")
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as plain values, ready for JSON."""
        history = self.history.with_columns(pl.col("day").cast(pl.String)).to_dicts()
        return {"scored": self.scored, "regraded": self.regraded, "model": self.model, "history": history}

    def _lines_on_scores(self) -> list[str]:
        last = self.history.row(-1, named=True)
        if not self.scored:
            return [f"Nothing new to score: the last day is {last['day']}."]
        step_class = step_classes()[self._task]
        n_missed = len(self.scored) - 1
        missed = f", after {counted(n_missed, 'missed day')}" if n_missed else ""
        lines = [f"Scored {counted(last['rows'], step_class.row_noun)} for {last['day']}{missed}."]
        lines += step_class.summary_lines(last)
        if last["drifted"]:
            lines.append(f"Drifted since training: {last['drifted']}.")
        return lines

    def _lines_on_metrics(self) -> list[str]:
        if "observed" not in self.history or not self.history["observed"].count():
            return []
        last = self.history.drop_nulls("observed").row(-1, named=True)
        loss = f"log loss {last['log_loss']:.4f}" if "log_loss" in last else f"MAE {last['mae']:,.2f}"
        return [
            f"Graded up to {last['day']}: {last['predicted']:.3f} expected, {last['observed']:.3f} observed, {loss}."
        ]


def daily(
    data: Source = None,
    dir: str | os.PathLike[str] = "",  # noqa: A002
    *,
    as_of: Day | None = None,
    force: bool = False,
    restore: Day | None = None,
    redo: Day | None = None,
    threads: int | None = None,
    **options: Any,
) -> DailyRun:
    """Score the latest complete day and any that were missed, evaluate earlier ones, and keep the model fresh.

    Args:
        data: The whole event log; or, with ``label`` and ``time``, impressions.
        dir: The folder that holds the models, the scores and the report.
        as_of: The day to do, declared complete. By default, the data's last complete day.
        force: Go on although the log looks like a broken export.
        restore: Put the model that learned through this day back in use. It needs no `data`.
        redo: Do the days from this one on again, as after a repair of the data.
        threads: The number of threads. By default, all cores.
        **options: Those of `propense.train_activity` or `propense.train_clicks`; ``retrain_every``, the age in days
            at which a new model is tried; ``window``, the days of impressions that one learns from; ``holdout``, the
            share of users to mark as a control group; and ``out``, a file or table that gets the scores too. The
            folder remembers them.

    Returns:
        What the run did, and the folder's history.

    Raises:
        InputError: The data cannot give true scores. Nothing has been changed for the day at fault.

    Example:
        >>> import propense
        >>> events = propense.simulate_events(users=500)
        >>> run = propense.daily(events, "retention", model="lr")
        >>> len(run.scored)
        1
    """
    path = Path(dir).expanduser()
    executor = Executor.local(threads)
    if not dir or (data is None and restore is None):
        raise InputError("daily needs the data and --dir; or --dir and --restore.")
    _check_paths(data, path, options.get("out"))
    with locked(path) as folder, without_repeats():
        journal, all_options = merge_options(folder.read_journal(), options)
        if options.get("out") is not None:
            claim_out(folder, journal)
        elif data is not None:
            all_options["out"] = remembered_out(folder, journal)
        if restore is not None:
            _restore(folder, journal, day_name(to_day(restore, "--restore")))
        if redo is not None:
            _rewind(folder, journal, day_name(to_day(redo, "--redo")))
        scored: list[str] = []
        regraded: list[str] = []
        try:
            if data is not None:
                step = step_classes()[journal.task](data, folder, journal, all_options, executor)
                scored = [record.day for record in step.run(optional_day(as_of), force=force)]
                regraded = step.reevaluated_days
        finally:
            # The days before one that failed are done, and must show.
            _write_derived_files(folder)
    history = history_table(journal)
    return DailyRun(scored=scored, regraded=regraded, model=journal.model, history=history, _task=journal.task)


def _check_paths(data: Source, path: Path, out: Any) -> None:
    """Refuse a folder that has nothing to restore, and outputs that would overwrite the data or be read as data."""
    if data is None and not Folder(path).has_journal:
        raise InputError(f"{path} is no folder of a daily run.")
    if is_path(data):
        if is_inside(path / "scores" / "day.csv", data):
            raise InputError(f"--dir {path} lies where the data is read from, so its scores would be read as data.")
        if out and not is_address(out):
            check_output(Path(out), data)


def _rewind(folder: Folder, journal: Journal, day: str) -> None:
    """Take the journal back to the eve of `day`. It is saved only with the first day that is done again."""
    if not (journal.days and journal.days[0].day < day <= journal.days[-1].day):
        raise InputError(f"--redo takes one of the folder's days after its first, and {day} is none.")
    used_before = [record.model for record in journal.days if record.model < day]
    latest_first = [*reversed(used_before), journal.fresh_models[0]]
    journal.model = next(model for model in latest_first if folder.model_file(model).exists())
    journal.forget_from(day)


def _restore(folder: Folder, journal: Journal, day: str) -> None:
    """Put the model of `day` back in use."""
    saved = sorted(path.stem for path in folder.path.glob("models/*.propense"))
    available = [model for model in saved if journal.days and journal.fresh_models[0] <= model <= journal.days[-1].day]
    if day not in available:
        raise InputError(f"{folder.path} has no model of {day}. It has: {', '.join(available) or 'none'}.")
    if day == journal.model:
        return
    load(folder.model_file(day))  # A damaged file is refused before the journal names it.
    journal.model = day
    journal.last_trial = journal.days[-1].day
    journal.decisions.append(Decision(day=journal.days[-1].day, text=f"The model of {day} was restored."))
    folder.write_journal(journal)


def _write_derived_files(folder: Folder) -> None:
    """Write the files that follow from the saved journal, if there is one."""
    journal = folder.read_journal()
    if journal is None:
        return
    model_file = folder.model_file(journal.model)
    if model_file.exists():
        folder.write(CURRENT_MODEL, model_file.read_bytes())
    buffer = io.BytesIO()
    write_csv([history_table(journal)], buffer)
    folder.write(HISTORY_TABLE, buffer.getvalue())
    folder.write(HISTORY_PAGE, history_page(journal).encode())
