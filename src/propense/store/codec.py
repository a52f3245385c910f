"""Frozen dataclasses and small tables as JSON and arrays, and back. Only types that the caller names are built."""

import dataclasses
import math
import types
import typing
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from propense.core.arrays import Array, Floats

_COLUMN_TYPES = {
    str(dtype): dtype for dtype in (pl.String, pl.Boolean, pl.Int64, pl.UInt32, pl.Float32, pl.Float64, pl.Null)
}


def encode(value: Any, arrays: dict[str, Array], path: str) -> Any:
    """`value` as plain JSON values. Each array moves to `arrays`, and its name stands in its place."""
    if isinstance(value, pl.DataFrame):
        return [{"name": column.name, "type": str(column.dtype), "values": _plain(column)} for column in value]
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        value = fields | ({"kind": kind} if (kind := getattr(value, "KIND", None)) else {})
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {name: encode(item, arrays, f"{path}.{name}") for name, item in value.items()}
    if isinstance(value, tuple):
        return [encode(item, arrays, f"{path}.{at}") for at, item in enumerate(value)]
    if isinstance(value, np.ndarray):
        arrays[path] = value
        return path
    return value.item() if isinstance(value, np.generic) else value


def _plain(column: pl.Series) -> list[Any]:
    return (column.set(~column.is_finite().fill_null(True), None) if column.dtype.is_float() else column).to_list()


def decode(kind: Any, value: Any, arrays: Mapping[str, Array]) -> Any:
    """The `kind` that `encode` made `value` from. Raises ValueError or KeyError where it does not fit."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # ``X | None``, or classes that each have a KIND.
        if type(None) in arguments:
            return None if value is None else decode(arguments[0], value, arrays)
        return decode({option.KIND: option for option in arguments}[value["kind"]], value, arrays)
    if kind is pl.DataFrame:
        return pl.DataFrame([pl.Series(own["name"], own["values"], _COLUMN_TYPES[own["type"]]) for own in value])
    if isinstance(value, dict) and (dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")):
        hints = {name: hint for name, hint in typing.get_type_hints(kind).items() if name != "KIND"}
        return kind(**{name: decode(hint, value[name], arrays) for name, hint in hints.items()})
    if origin is Mapping and isinstance(value, dict):
        return {name: decode(arguments[1], item, arrays) for name, item in value.items()}
    if origin is tuple and isinstance(value, list):
        return tuple(decode(arguments[0], item, arrays) for item in value)
    if kind is float and isinstance(value, int | float) and math.isfinite(value):
        return value
    if kind in (int, str, bool) and type(value) is kind:
        return value
    if isinstance(value, str) and value in arrays and kind not in (int, float, bool):
        array = arrays[value]
        if array.dtype.kind in ("f" if kind == Floats else "iu") and np.isfinite(array).all():
            return array
    raise ValueError(f"{str(value)[:40]!r} is not of the expected kind")
