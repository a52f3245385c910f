"""Converts records and small tables to JSON and arrays, and back.

Decoding builds only the types that the caller's annotations name, so a file can never run code.
"""

import dataclasses
import math
import types
import typing
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from propense.core.arrays import Array, Floats
from propense.store.names import STORED_NAMES

_COLUMN_TYPES = {
    str(dtype): dtype for dtype in (pl.String, pl.Boolean, pl.Int64, pl.UInt32, pl.Float32, pl.Float64, pl.Null)
}


def encode(value: Any, arrays: dict[str, Array], path: str) -> Any:
    """Return `value` as plain JSON values. Each array moves to `arrays`, and its name stands in its place."""
    if isinstance(value, pl.DataFrame):
        return [{"name": column.name, "type": str(column.dtype), "values": _plain(column)} for column in value]
    if _is_record(type(value)):
        record: type = type(value)
        stored = {stored_name: getattr(value, name) for name, stored_name, _ in _fields(record)}
        if hasattr(value, "KIND"):
            stored["kind"] = value.KIND
        value = stored
    if isinstance(value, Mapping):
        return {name: encode(item, arrays, f"{path}.{name}") for name, item in value.items()}
    if isinstance(value, tuple):
        return [encode(item, arrays, f"{path}.{index}") for index, item in enumerate(value)]
    if isinstance(value, np.ndarray):
        arrays[path] = value
        return path
    return value.item() if isinstance(value, np.generic) else value


def decode(annotation: Any, value: Any, arrays: Mapping[str, Array]) -> Any:
    """Reverse `encode` for a value of the type `annotation`, and raise ValueError or KeyError if it is no such value.

    Where the annotation is a protocol or a union of records, the stored ``kind`` picks the record with that ``KIND``.
    """
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        if type(None) in arguments:
            return None if value is None else decode(arguments[0], value, arrays)
        return _decode_by_kind(arguments, value, arrays)
    if annotation is pl.DataFrame:
        return pl.DataFrame([pl.Series(item["name"], item["values"], _COLUMN_TYPES[item["type"]]) for item in value])
    if isinstance(value, dict):
        if origin is Mapping:
            return {name: decode(arguments[1], item, arrays) for name, item in value.items()}
        if _is_record(annotation):
            fields = _fields(annotation)
            return annotation(**{name: decode(hint, value[stored_name], arrays) for name, stored_name, hint in fields})
        if isinstance(annotation, type) and typing.Protocol in annotation.__bases__:
            return _decode_by_kind(implementations(annotation), value, arrays)
    if origin is tuple and isinstance(value, list):
        return tuple(decode(arguments[0], item, arrays) for item in value)
    return _decode_leaf(annotation, value, arrays)


def _decode_by_kind(records: Iterable[Any], value: Any, arrays: Mapping[str, Array]) -> Any:
    by_kind = {record.KIND: record for record in records}
    return decode(by_kind[value["kind"]], value, arrays)


def _decode_leaf(annotation: Any, value: Any, arrays: Mapping[str, Array]) -> Any:
    """Return a scalar, or the array that `value` names, if it has the annotated type and is finite."""
    if annotation is float and isinstance(value, int | float) and math.isfinite(value):
        return value
    if annotation in (int, str, bool) and type(value) is annotation:
        return value
    if isinstance(value, str) and value in arrays and annotation not in (int, float, bool):
        array = arrays[value]
        if array.dtype.kind in ("f" if annotation == Floats else "iu") and np.isfinite(array).all():
            return array
    raise ValueError(f"{str(value)[:40]!r} is not of the expected kind")


def _is_record(kind: Any) -> bool:
    """Return whether a type is a dataclass or a named tuple."""
    return dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")


@cache
def _fields(record: type) -> list[tuple[str, str, Any]]:
    """Return the name, the stored name and the annotation of each field of a record type."""
    names = getattr(record, "_fields", None) or [field.name for field in dataclasses.fields(record)]
    stored = STORED_NAMES[record.__name__].split() if record.__name__ in STORED_NAMES else names
    hints = typing.get_type_hints(record)
    return [(name, stored_name, hints[name]) for name, stored_name in zip(names, stored, strict=True)]


def implementations(protocol: type) -> Iterator[Any]:
    """Yield the records with a ``KIND`` that inherit from a protocol, among the modules that have been imported."""
    subclasses: list[type] = protocol.__subclasses__()
    for subclass in subclasses:
        if _is_record(subclass) and hasattr(subclass, "KIND"):
            yield subclass
        yield from implementations(subclass)


def _plain(column: pl.Series) -> list[Any]:
    """Return a column's values for JSON, which has no NaN or infinity."""
    if column.dtype.is_float():
        column = column.set(~column.is_finite().fill_null(True), None)
    return column.to_list()
