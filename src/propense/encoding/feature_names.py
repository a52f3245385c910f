"""Which columns each encoded feature comes from, and what it is in people's words."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from propense.core.arrays import Floats, Ints
from propense.encoding.conditions import Conditions, field_conditions
from propense.encoding.counters import Occurrences
from propense.encoding.encoder import Encoder
from propense.encoding.fields import LIST_KINDS, MAIN, Field
from propense.encoding.raw import RawColumns, RawFeatures, to_cells
from propense.io.values.ids import id_text
from propense.learners.attributions import FeatureGroups
from propense.metrics.losses import logit, sigmoid

RATE, NUMBER, ROWS, LENGTH, ITEM, RECENT_RATE, RECENT_ROWS = range(7)
"""The kinds of dense feature: a target encoding, a number, an ID's count, a list's length, one item of a list, and the
encoding and the count at the short half-life."""
_NAME_FORMS = {
    RATE: "past click rate of {}",
    NUMBER: "{}",
    ROWS: "rows with the same {}",
    LENGTH: "number of {}",
    ITEM: "one of {}",
    RECENT_RATE: "recent click rate of {}",
    RECENT_ROWS: "recent rows with {}",
}
_MAX_NAMED = 6
"""A rule names a column's values only if so few stand on one side of it."""
_ROWS_A_COMMON_ROW, _MIN_COMMON_ROWS, _MIN_COVERED = 200, 10, 0.95
"""A value is common in one of so many rows and in so many at least, and common values must cover that share."""


class DenseFeature(NamedTuple):
    """One dense feature."""

    kind: int
    source: int
    """Its place in the encoder's `sources`."""


class FeatureNames:
    """Describes an encoder's features. It follows the order in which `Encoder` writes them."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._number_sources = encoder.number_sources
        self.sources = encoder.sources
        self.columns = list(dict.fromkeys((field.table, field.column) for field in encoder.fields))
        """The table and the name of each column that is read."""

    @cached_property
    def dense(self) -> list[DenseFeature]:
        """Every dense feature, in order."""
        encoder, n_id_columns = self._encoder, len(self._encoder.id_columns)
        features = [DenseFeature(RATE, source) for source in range(len(self.sources))]
        table_of_source = [fields[0].table if len(fields) == 1 else MAIN for fields in self.sources]
        for table in sorted(set(table_of_source)):
            sources = [source for source in range(len(self.sources)) if table_of_source[source] == table]
            features += [DenseFeature(NUMBER, source) for source in self._number_sources if source in sources]
            features += [DenseFeature(ROWS if source < n_id_columns else LENGTH, source) for source in sources]
        features += [DenseFeature(ITEM, int(source)) for source in encoder.first_sources[encoder.dense_items]]
        if encoder.counters and encoder.counters.period:
            features += [
                DenseFeature(kind, source) for kind in (RECENT_RATE, RECENT_ROWS) for source in range(n_id_columns)
            ]
        return features

    def groups(self, raw: RawFeatures) -> FeatureGroups:
        """Group the features by their source, for the attributions of the rows `raw`."""
        sparse = np.concatenate([self._encoder.fixed_sources, self._encoder.sources_of_numbers(raw)])
        return FeatureGroups(len(self.sources), np.array([feature.source for feature in self.dense]), sparse)

    def by_column(self, values: Floats) -> Floats:
        """Sum ``(n_rows, n_sources)`` into ``(n_rows, n_columns)``. The columns of a cross share it equally."""
        out = np.zeros((len(self.columns), len(values)))
        for source_values, fields in zip(values.T, self.sources, strict=True):
            for field in fields:
                out[self.columns.index((field.table, field.column))] += source_values / len(fields)
        return out.T

    def field(self, feature: int) -> Field:
        """Return the first field that a dense feature reads."""
        return self.sources[self.dense[feature].source][0]

    @cached_property
    def readable(self) -> Ints:
        """The dense features that a reader can picture: no cross, no single item, and of a number only its value."""
        number_columns = {self.sources[source][0].column for source in self._number_sources}

        def is_readable(feature: int) -> bool:
            kind, source = self.dense[feature]
            if len(self.sources[source]) > 1 or kind in (ITEM, RECENT_RATE, RECENT_ROWS):
                return False
            return (kind == NUMBER) == (self.field(feature).column in number_columns)

        return np.flatnonzero([is_readable(feature) for feature in range(len(self.dense))])

    def name(self, feature: int) -> str:
        """Name a dense feature of one column, as a quantity."""
        field, kind = self.field(feature), self.dense[feature].kind
        name = field.column
        if field.kind in ("hour", "weekday"):
            name = f"the {field.kind} of {name}"
        elif field.kind in LIST_KINDS:
            name = f"the items of {name}"
        return _NAME_FORMS[kind].format(name.removeprefix("the ") if kind == ROWS else name)

    def conditions(self, head: pl.DataFrame, feature: int, threshold: float) -> tuple[str, str]:
        """Describe the rows at or below a threshold, and the others. `head` is some rows as they were read."""
        kind, source = self.dense[feature]
        counters = self._encoder.counters
        if kind == RATE and (by_value := self._by_value(head, self.field(feature), threshold)):
            return by_value
        if kind == NUMBER:
            shown = f"{self._encoder.scales[self._number_sources.index(source)].unscaled(threshold):,.5g}"
        elif kind == RATE and counters:
            shown = f"{sigmoid(threshold + logit(np.array(counters.rate))):.1%}"
        else:
            shown = f"{int(np.expm1(threshold)):,}"
        return f"{self.name(feature)} at most {shown}", f"{self.name(feature)} over {shown}"

    def value_conditions(self, column: int, rows: RawColumns, head: pl.DataFrame) -> list[Conditions]:
        """Return `field_conditions` for each reading of one of `columns`. A side table's column has none."""
        table, name = self.columns[column]
        fields = [field for field in self._encoder.fields if field.table == table == MAIN and field.column == name]
        return [field_conditions(self._encoder, field, rows, head) for field in fields]

    def _by_value(self, head: pl.DataFrame, field: Field, threshold: float) -> tuple[str, str] | None:
        """Describe a split of a column of a few common values, by naming those on the side that has fewer."""
        if field.table != MAIN or field.kind not in ("id", "flag") or not self._encoder.counters:
            return None
        counts = id_text(head[field.column]).fill_null("").alias("value").value_counts()
        common = counts.filter(pl.col("count") >= max(head.height / _ROWS_A_COMMON_ROW, _MIN_COMMON_ROWS)).sort("value")
        if common["count"].sum() < _MIN_COVERED * head.height:
            return None
        cells = to_cells(common.select(pl.col("value").alias(field.column)), [field], head.get_column, head.get_column)
        counters = self._encoder.counters
        is_low = counters.statistics(counters.numbered(Occurrences(cells.ids))).rates[0] <= threshold
        names_low = 2 * is_low.sum() <= len(is_low)
        values = [value[:40] or "empty" for value in common["value"].filter(is_low == names_low)]
        if not 0 < len(values) <= _MAX_NAMED:
            return None
        words = f"{field.column} is {' or '.join(values)}", f"{field.column} is not {' or '.join(values)}"
        return words if names_low else words[::-1]
