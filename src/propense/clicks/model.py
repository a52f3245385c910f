"""A trained click model: score with it, grade it and save it."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import polars as pl

from propense.clicks.evaluate import evaluate
from propense.clicks.migrations import upgraded
from propense.clicks.report import report_content
from propense.clicks.score import Scorer
from propense.clicks.state import ClickState
from propense.clicks.summary import ClickEvaluation, summarise
from propense.core.executor import Executor
from propense.encoding.fields import ITEMS, USERS
from propense.io.sources import Source, open_table
from propense.io.table import Table
from propense.io.values.parse_options import ParseOptions
from propense.report.content import Content
from propense.task.arguments import plain
from propense.task.executing import to_executor
from propense.task.explanation import Explanation
from propense.task.live import ClickLive, Live
from propense.task.model import Model
from propense.task.reasons import check_number
from propense.training.ensemble import DenseMember


class ClickModel(Model):
    """Gives each impression's chance of a click. Made by `propense.train_clicks` or `propense.load`."""

    task = "clicks"
    fitted: ClickState

    def __init__(self, fitted: ClickState) -> None:
        self.fitted = upgraded(fitted)

    def __repr__(self) -> str:
        return f"<ClickModel: {self.fitted.ensemble.describe()}>"

    @property
    def test(self) -> ClickEvaluation | None:
        """The figures of the test rows, from before the model learned them. None if they were too few."""
        grades = self.fitted.training.test
        return ClickEvaluation(**vars(grades)) if grades else None

    def summary(self) -> str:
        """What was read, the test figures and what the model is, in plain words."""
        return summarise(self.fitted)

    def score(
        self, table: Source, *, users: Source = None, items: Source = None, at_position: str | int | None = None,
        reasons: int = 0, **options: Any,
    ) -> pl.DataFrame:  # fmt: skip
        """The table's columns and then ``probability`` and any `reasons`, in the table's order.

        With `at_position`, every row is scored as if it stood there, which is how to rank candidates.
        """
        frames = self.score_in_batches(
            table, users=users, items=items, at_position=at_position, reasons=reasons, **options
        )
        return pl.concat(frames, how="vertical_relaxed")

    def score_in_batches(
        self, table: Source, *, users: Source = None, items: Source = None, at_position: str | int | None = None,
        reasons: int = 0, threads: int | None = None, cluster: Any = None, **notation: str | None,
    ) -> Iterable[pl.DataFrame]:  # fmt: skip
        """`score`, for tables larger than memory and for `propense.write`."""
        check_number(reasons := plain(reasons))
        executor = to_executor(threads, cluster)
        return self._scorer(table, users, items, at_position, notation, executor).score(reasons, executor)

    def explain(
        self, table: Source, id: str | int, *, users: Source = None, items: Source = None,  # noqa: A002
        at_position: str | int | None = None, **notation: str | None,
    ) -> Explanation:  # fmt: skip
        """What each column adds to the score of the row whose number, from 1, is `id`."""
        return self._scorer(table, users, items, at_position, notation).explain(int(id) if str(id).isdecimal() else 0)

    def evaluate(
        self,
        table: Source,
        *,
        users: Source = None,
        items: Source = None,
        threads: int | None = None,
        **notation: str | None,
    ) -> ClickEvaluation:
        """Grade the model on labelled rows. If they have times, only on those after its training."""
        opened, written = self._open(table, notation)
        grades = evaluate(self.fitted, opened, {USERS: users, ITEMS: items}, written, Executor.local(threads))
        return ClickEvaluation(**vars(grades))

    def live(self, *, users: Source = None, items: Source = None) -> Live:
        """The model, ready to answer requests."""
        return self._warm(ClickLive(self.fitted, users, items))

    def without_state(self) -> "ClickModel":
        """The same model without its optimiser's state: smaller, and not to be resumed."""
        predictor = self.fitted.ensemble
        members = tuple(m if isinstance(m, DenseMember) else m.without_state() for m in predictor.members)
        return ClickModel(replace(self.fitted, ensemble=replace(predictor, members=members), has_state=False))

    def _content(self) -> Content:
        return report_content(self.fitted)

    def _scorer(
        self,
        table: Source,
        users: Source,
        items: Source,
        position: str | int | None,
        notation: dict[str, str | None],
        executor: Executor | None = None,
    ) -> Scorer:
        opened, written = self._open(table, notation, executor)
        return Scorer(
            self.fitted, opened, {USERS: users, ITEMS: items}, written, None if position is None else str(position)
        )

    def _open(
        self, table: Source, notation: dict[str, str | None], executor: Executor | None = None
    ) -> tuple[Table, ParseOptions]:
        written = ParseOptions().changed(notation)
        return open_table(table, written.encoding or self.fitted.schema.parse_options.encoding, executor), written
