"""The daily run, from its arguments to its report."""

import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from propense.activity.daily_step import ActivityDailyStep
from propense.clicks.daily_step import ClickDailyStep
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import counted, without_repeats
from propense.daily_run.destination import claim_out, remembered_out
from propense.daily_run.folder import Folder, locked
from propense.daily_run.journal import DayRecord, Journal
from propense.daily_run.options import settle
from propense.daily_run.step import named
from propense.io.databases import is_address
from propense.io.sources import Source, is_path
from propense.io.values.days import to_day
from propense.io.writers.output import check_output, is_inside, write_csv
from propense.report.history import history_page
from propense.task.arguments import Day, optional_day
from propense.task.loading import load


@dataclass(frozen=True)
class DailyRun:
    """What one run did."""

    scored: list[str]
    regraded: list[str]
    model: str
    """The day through which the model in use has learned."""
    history: pl.DataFrame
    """A row for every day of the folder."""

    def summary(self) -> str:
        """In plain words."""
        last, graded = self.history.row(-1, named=True), self.history.drop_nulls(pl.selectors.matches("^observed$"))
        lines = [f"Nothing new to score: the last day is {last['day']}."]
        if self.scored:
            earlier = f", after {counted(len(self.scored) - 1, 'missed day')}" * (len(self.scored) > 1)
            lines = [
                f"Scored {counted(last['rows'], 'user' if 'slipping' in last else 'row')} for {last['day']}{earlier}."
            ]
            lines += [f"{counted(last.get('started_slipping') or 0, 'user')} started slipping."] * ("slipping" in last)
            lines += [f"Drifted since training: {last['drifted']}."] * bool(last["drifted"])
        if "observed" in graded and graded.height:
            own = graded.row(-1, named=True)
            loss = f"log loss {own['log_loss']:.4f}" if "log_loss" in own else f"MAE {own['mae']:,.2f}"
            lines.append(
                f"Graded up to {own['day']}: {own['predicted']:.3f} expected, {own['observed']:.3f} observed, {loss}."
            )
        lines += [f"Regraded {counted(len(self.regraded), 'day')}, whose events have changed."] * bool(self.regraded)
        return "\n".join([*lines, f"The model in use has learned through {self.model}."])

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        return vars(self) | {"history": self.history.with_columns(pl.col("day").cast(pl.String)).to_dicts()}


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
    """Score the latest complete day and any that were missed, grade earlier ones, and keep the model fresh.

    Args:
        data: The whole event log; or, with ``label`` and ``time``, impressions.
        dir: The folder that holds the models, the scores and the report.
        as_of: The day to do, declared complete.
        force: Go on although the log looks like a broken export.
        restore: Put the model that learned through this day back in use. It needs no `data`.
        redo: Do the days from this one on again, as after a repair of the data.
        threads: By default, all cores.
        **options: Those of `propense.train_activity` or `propense.train_clicks`; ``retrain_every`` (days);
            ``window`` (days of impressions); ``holdout``; and ``out``, a file or table that gets the scores too.
            The folder remembers them.

    Raises:
        InputError: The data cannot give true scores. Nothing has been changed for the day at fault.
    """
    path, executor = Path(dir).expanduser(), Executor.local(threads)
    if not dir or (data is None and restore is None):
        raise InputError("daily needs the data and --dir; or --dir and --restore.")
    if data is None and not (path / "daily.json").exists():
        raise InputError(f"{path} is no folder of a daily run.")
    if is_path(data):
        if is_inside(path / "scores" / "day.csv", data):
            raise InputError(f"--dir {path} lies where the data is read from, so its scores would be read as data.")
        if options.get("out") and not is_address(options["out"]):
            check_output(Path(options["out"]), data)
    with locked(path) as folder, without_repeats():
        journal, settled = settle(folder.journal(), options)
        if options.get("out") is not None:
            claim_out(folder, journal)
        elif data is not None:
            settled["out"] = remembered_out(folder, journal)
        if restore is not None:
            _restore(folder, journal, named(to_day(restore, "--restore")))
        if redo is not None:
            _go_back(folder, journal, named(to_day(redo, "--redo")))
        scored, regraded = list[DayRecord](), list[str]()
        try:
            if data is not None:
                routine = (ClickDailyStep if journal.task == "clicks" else ActivityDailyStep)(
                    data, folder, journal, settled, executor
                )
                scored, regraded = routine.run(optional_day(as_of), force=force), routine.regraded
        finally:
            if saved := folder.journal():
                _refresh(folder, saved)
    return DailyRun([record.day for record in scored], regraded, journal.model, journal.history())


def _models(folder: Folder, journal: Journal) -> list[str]:
    days = sorted(path.stem for path in folder.path.glob("models/*.propense"))
    return [day for day in days if journal.days and journal.afresh[0] <= day <= journal.days[-1].day]


def _go_back(folder: Folder, journal: Journal, day: str) -> None:
    """It is saved with the first day that is done again."""
    if not (journal.days and journal.days[0].day < day <= journal.days[-1].day):
        raise InputError(f"--redo takes one of the folder's days after its first, and {day} is none.")
    used = [record.model for record in journal.days if record.model < day]
    journal.model = next(own for own in [*used[::-1], journal.afresh[0]] if folder.model(own).exists())
    journal.forget_from(day)


def _restore(folder: Folder, journal: Journal, day: str) -> None:
    if day not in (kept := _models(folder, journal)):
        raise InputError(f"{folder.path} has no model of {day}. It has: {', '.join(kept) or 'none'}.")
    if day != journal.model:
        load(folder.model(day))
        journal.model, journal.tried_on = day, journal.days[-1].day
        journal.decisions.append((journal.days[-1].day, f"The model of {day} was restored."))
        folder.save(journal)


def _refresh(folder: Folder, journal: Journal) -> None:
    """The files that follow from the journal alone."""
    if folder.model(journal.model).exists():
        folder.put("model.propense", folder.model(journal.model).read_bytes())
    write_csv([journal.history()], buffer := io.BytesIO())
    folder.put("history.csv", buffer.getvalue())
    folder.put("report.html", history_page(journal).encode())
