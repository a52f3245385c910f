"""Reads what became of each row of a click table: its label, and how many impressions it stands for."""

from typing import NamedTuple

import numpy as np
import polars as pl

from propense.clicks.schema import Weighting
from propense.core.arrays import Bools, Floats
from propense.io.table import Batch, Table
from propense.io.values.labels import LabelColumn
from propense.io.values.numbers import NumberColumn


class Labels(NamedTuple):
    """The labels and weights of some rows."""

    y: Floats
    """The share of each row's impressions that were clicked, or NaN. Only a row of totals has one between 0 and 1."""
    weights: Floats

    @property
    def is_usable(self) -> Bools:
        """Whether each row has a label and a weight above 0."""
        return ~np.isnan(self.y) & (self.weights > 0)

    def usable(self) -> "Labels":
        """Return the rows that have a label and a weight above 0."""
        is_usable = self.is_usable
        return Labels(y=self.y[is_usable], weights=self.weights[is_usable])

    def clicks_and_misses(self, negatives_kept: float) -> tuple[Floats, Floats]:
        """Return how many clicks and misses each row stands for, in a log that kept only a share of its misses."""
        clicks = self.y * self.weights
        return clicks, (self.weights - clicks) / negatives_kept

    def as_unweighted(self) -> Floats:
        """Return a number for each row, such that a plain mean of them rises with the weighted click rate."""
        if (self.weights == 1).all():
            return self.y
        rate = np.average(self.y, weights=self.weights)
        scaled: Floats = rate + (self.y - rate) * self.weights / self.weights.mean()
        return scaled


class LabelReader:
    """Reads the column `label` of a table, and the column of weights or of impressions that `weighting` names."""

    def __init__(self, table: Table, label: str, weighting: Weighting, decimal: str | None) -> None:
        self.columns = [name for name in (label, weighting.impressions, weighting.weight) if name]
        self._label = label
        self._weighting = weighting
        self._yes_or_no = LabelColumn(label)
        self._numbers = {name: NumberColumn(table, name, decimal) for name in self.columns}

    def read(self, batch: Batch) -> Labels:
        """Return the labels of all rows, and raise an `InputError` at a label or a weight that cannot be one."""
        weighting = self._weighting
        if weighting.impressions:
            clicks = self._non_negative(batch, self._label)
            impressions = self._weights(batch, weighting.impressions, clicks)
            problem = f"is more than the row's {weighting.impressions!r}. An impression has one click at most."
            batch.refuse(self._label, clicks > impressions, problem)
            # A row without impressions has a label too, and is left out for its weight.
            return Labels(y=(clicks / impressions).fill_nan(0).to_numpy(), weights=impressions.to_numpy())
        y = self._yes_or_no.read(batch).cast(pl.Float64)
        if not weighting.weight:
            return Labels(y=y.to_numpy(), weights=np.ones(len(y)))
        return Labels(y=y.to_numpy(), weights=self._weights(batch, weighting.weight, y).to_numpy() / weighting.unit)

    def _weights(self, batch: Batch, column: str, labels: pl.Series) -> pl.Series:
        weights = self._non_negative(batch, column)
        problem = "does not say how much the row counts. Fill it in, with 0 for a row to leave out."
        batch.refuse(column, weights.is_null() & labels.is_not_null(), problem)
        return weights.fill_null(0)

    def _non_negative(self, batch: Batch, column: str) -> pl.Series:
        numbers, is_unreadable = self._numbers[column].parse(batch.frame[column])
        problem = "is no weight or count. Those are numbers from 0 on."
        batch.refuse(column, is_unreadable | (numbers < 0).fill_null(False), problem)
        return numbers
