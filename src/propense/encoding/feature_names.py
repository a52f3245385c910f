"""Which columns each encoded feature comes from, and what it is in people's words."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from propense.core.arrays import Floats, Ints
from propense.encoding.encoder import Encoder
from propense.encoding.fields import LIST_KINDS, MAIN, Field
from propense.encoding.raw import RawFeatures, to_cells
from propense.io.values.ids import id_text
from propense.learners.attributions import FeatureGroups
from propense.metrics.losses import logit, sigmoid

RATE, NUMBER, ROWS, LENGTH, ITEM = range(5)
_MOST_NAMED = 6


class Dense(NamedTuple):
    """One dense feature."""

    kind: int
    source: int
    """Its place in the encoder's `sources`."""


class FeatureNames:
    """It follows the order in which `Encoder` writes its features."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self.sources = encoder, encoder.sources
        self._numbers = encoder.number_sources
        self.columns = list(dict.fromkeys((field.table, field.column) for field in encoder.fields))
        """The table and the name of each."""

    @cached_property
    def dense(self) -> list[Dense]:
        """Every dense feature."""
        encoder, n_ids = self._encoder, len(self._encoder.id_columns)
        features = [Dense(RATE, at) for at in range(len(self.sources))]
        tables = [own[0].table * (len(own) == 1) for own in self.sources]
        for table in sorted(set(tables)):
            here = [at for at, own in enumerate(tables) if own == table]
            features += [Dense(NUMBER, at) for at in self._numbers if at in here]
            features += [Dense(ROWS if at < n_ids else LENGTH, at) for at in here]
        return features + [Dense(ITEM, int(at)) for at in encoder.first_sources[encoder.dense_items]]

    def groups(self, raw: RawFeatures) -> FeatureGroups:
        """Each source is a topic."""
        sparse = np.concatenate([self._encoder.fixed_sources, self._encoder.sources_of_numbers(raw)])
        return FeatureGroups(len(self.sources), np.array([feature.source for feature in self.dense]), sparse)

    def by_column(self, values: Floats) -> Floats:
        """From ``(n_rows, n_sources)`` to ``(n_rows, n_columns)``. The columns of a combination share it equally."""
        out = np.zeros((len(self.columns), len(values)))
        for own, fields in zip(values.T, self.sources, strict=True):
            for field in fields:
                out[self.columns.index((field.table, field.column))] += own / len(fields)
        return out.T

    def field(self, feature: int) -> Field:
        """The first that a dense feature reads."""
        return self.sources[self.dense[feature].source][0]

    @cached_property
    def readable(self) -> Ints:
        """The dense features that a reader can picture."""
        numbers = {self.sources[source][0].column for source in self._numbers}
        return np.flatnonzero([
            len(self.sources[source]) == 1 and kind != ITEM and (kind == NUMBER) == (self.field(at).column in numbers)
            for at, (kind, source) in enumerate(self.dense)
        ])  # fmt: skip

    def name(self, feature: int) -> str:
        """A dense feature of one column, as a quantity."""
        field, kind = self.field(feature), self.dense[feature].kind
        name = f"the {field.kind} of {field.column}" if field.kind in ("hour", "weekday") else field.column
        name = f"the items of {name}" if field.kind in LIST_KINDS else name
        forms = "past click rate of {}", "{}", "rows with the same {}", "number of {}", "one of {}"
        return forms[kind].format(name.removeprefix("the ") if kind == ROWS else name)

    def conditions(self, head: pl.DataFrame, feature: int, threshold: float) -> tuple[str, str]:
        """The rows at or below a threshold, and the others. `head` is some rows as they were read."""
        (kind, source), feedback = self.dense[feature], self._encoder.target_encoder
        if kind == RATE and (named := self._by_value(head, self.field(feature), threshold)):
            return named
        if kind == NUMBER:
            shown = f"{self._encoder.scales[self._numbers.index(source)].unscaled(threshold):,.5g}"
        elif kind == RATE and feedback:
            shown = f"{sigmoid(threshold + logit(np.array(feedback.rate))):.1%}"
        else:
            shown = f"{int(np.expm1(threshold)):,}"
        return f"{self.name(feature)} at most {shown}", f"{self.name(feature)} over {shown}"

    def _by_value(self, head: pl.DataFrame, field: Field, threshold: float) -> tuple[str, str] | None:
        """For a column of a few common values, those on the side that has fewer."""
        if field.table != MAIN or field.kind not in ("id", "flag") or not self._encoder.target_encoder:
            return None
        counts = id_text(head[field.column]).fill_null("").alias("value").value_counts()
        common = counts.filter(pl.col("count") >= max(head.height / 200, 10)).sort("value")
        if common["count"].sum() < 0.95 * head.height:
            return None
        cells = to_cells(common.select(pl.col("value").alias(field.column)), [field], head.get_column, head.get_column)
        is_low = self._encoder.target_encoder.encode(self._encoder.index.find(cells.ids[:, 0])) <= threshold
        names_low = 2 * is_low.sum() <= len(is_low)
        values = [value[:40] or "empty" for value in common["value"].filter(is_low == names_low)]
        if not 0 < len(values) <= _MOST_NAMED:
            return None
        words = f"{field.column} is {' or '.join(values)}", f"{field.column} is not {' or '.join(values)}"
        return words if names_low else words[::-1]
