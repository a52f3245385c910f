"""Nested fields as flat columns with dotted names, such as ``properties.distinct_id``."""

from collections.abc import Iterator, Mapping

import polars as pl

FieldPath = tuple[str, ...]


def leaves(schema: Mapping[str, object]) -> dict[str, FieldPath]:
    """Each flat name with the path to its field."""
    return {".".join(path): path for path in _paths(schema, ())}


def _paths(schema: Mapping[str, object], above: FieldPath) -> Iterator[FieldPath]:
    for name, dtype in schema.items():
        if isinstance(dtype, pl.Struct):
            yield from _paths(dtype.to_schema(), (*above, name))
        else:
            yield (*above, name)


def extract(frame: pl.DataFrame, paths: Mapping[str, FieldPath]) -> pl.DataFrame:
    """The fields at `paths`, under their flat names."""
    columns = {}
    for name, (top, *below) in paths.items():
        column = frame[top]
        for field in below:
            column = column.struct.unnest()[field]
        columns[name] = column
    return pl.DataFrame(columns)
