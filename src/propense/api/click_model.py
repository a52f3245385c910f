"""A trained click model: score with it, grade it and save it."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from propense.api.arguments import to_notation
from propense.encoding.fields import ITEMS, USERS
from propense.io.notation import Notation
from propense.io.sources import Source, open_table
from propense.io.table import Table
from propense.models.boosted import Boosted
from propense.partitions import Executor
from propense.store import modelfile
from propense.tasks.clicks.fitted import Fitted
from propense.tasks.clicks.score import evaluate, score
from propense.tasks.clicks.summary import ClickEvaluation, summarise


class ClickModel:
    """Gives each impression's chance of a click. Made by `propense.train_clicks` or `propense.load`."""

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted

    def __repr__(self) -> str:
        return f"<ClickModel: {self._fitted.predictor.describe()}>"

    @property
    def test(self) -> ClickEvaluation | None:
        """The figures of the test rows, from before the model learned them. None if they were too few."""
        grades = self._fitted.training.test
        return ClickEvaluation(**vars(grades)) if grades else None

    def summary(self) -> str:
        """What was read, the test figures and what the model is, in plain words."""
        return summarise(self._fitted)

    def score(
        self, table: Source, *, users: Source = None, items: Source = None, at_position: str | int | None = None,
        threads: int | None = None, **notation: str | None,
    ) -> pl.DataFrame:  # fmt: skip
        """The table's columns and then ``probability``, in the table's order.

        With `at_position`, every row is scored as if it stood there, which is how to rank candidates.
        """
        frames = self.score_in_batches(
            table, users=users, items=items, at_position=at_position, threads=threads, **notation
        )
        return pl.concat(frames, how="vertical_relaxed")

    def score_in_batches(
        self, table: Source, *, users: Source = None, items: Source = None, at_position: str | int | None = None,
        threads: int | None = None, **notation: str | None,
    ) -> Iterator[pl.DataFrame]:  # fmt: skip
        """`score`, for tables larger than memory."""
        opened, written = self._open(table, notation)
        position = None if at_position is None else str(at_position)
        return score(self._fitted, opened, {USERS: users, ITEMS: items}, written, position, Executor.local(threads))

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
        grades = evaluate(self._fitted, opened, {USERS: users, ITEMS: items}, written, Executor.local(threads))
        return ClickEvaluation(**vars(grades))

    def without_state(self) -> "ClickModel":
        """The same model without its optimiser's state: smaller, and not to be resumed."""
        predictor = self._fitted.predictor
        members = tuple(m if isinstance(m, Boosted) else m.without_state() for m in predictor.members)
        return ClickModel(replace(self._fitted, predictor=replace(predictor, members=members), has_state=False))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file. An earlier file of that name survives any failure."""
        modelfile.save(Path(path).expanduser(), "clicks", self._fitted)

    def _open(self, table: Source, notation: dict[str, str | None]) -> tuple[Table, Notation]:
        written = to_notation(notation)
        return open_table(table, written.encoding or self._fitted.schema.notation.encoding), written
