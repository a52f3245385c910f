"""Converts the journal to and from the JSON of ``daily.json``."""

import datetime as dt
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from propense.daily_run.journal import Baseline, DayRecord, Decision, Journal, Location
from propense.daily_run.migrations import FORMAT_VERSION, Json, migrate_journal
from propense.daily_run.tasks import step_classes

_DETAILS = "*"
"""Stands for the task's details, which are stored among a day's other fields, each under its name."""
_STORED_NAMES: Mapping[Any, str] = {
    Journal: (
        "task options model afresh tried_on is_outdated recent_rows fortnights days decisions before_force out_owner"
    ),
    DayRecord: f"day model rows predicted psi drifted {_DETAILS} grades graded_rows",
    Baseline: "day recent_rows fortnights",
    Location: "path file_id",
}
"""Each record's stored names, in the order of its fields, so that a field can be renamed freely.

Adding, removing or reordering fields changes the format: state the new names here, and add a step to `migrations`.
"""


def to_json(journal: Journal) -> Json:
    """Return the journal as plain values, in the current format."""
    return {"format": "propense daily", "format_version": FORMAT_VERSION, **_encode(journal)}


def from_json(stored: Json) -> Journal:
    """Return the journal that was stored in this or an older format.

    Raises:
        AttributeError, KeyError, TypeError, ValueError: No release can have written these values.
    """
    migrate_journal(stored)
    step_class = step_classes().get(stored["task"])
    if step_class is None or not stored["days"]:
        raise ValueError("it has no task or no days")
    journal: Journal = _decode(stored, Journal, step_class.detail_types)
    for day in journal.model, journal.fitted_on, journal.last_trial, *(record.day for record in journal.days):
        dt.date.fromisoformat(day)
    if bool(journal.options.get("out")) != bool(journal.out_owner):
        raise ValueError("its --out and the owner of that do not agree")
    return journal


def _stored_names(record_type: Any) -> dict[str, str]:
    """Return the stored name of each of a record's fields."""
    field_names = [field.name for field in fields(record_type)]
    return dict(zip(field_names, _STORED_NAMES[record_type].split(), strict=True))


def _encode(value: Any) -> Any:
    if isinstance(value, list):
        return [_encode(item) for item in value]
    if not is_dataclass(value):
        return value
    stored: Json = {}
    for field_name, stored_name in _stored_names(type(value)).items():
        if stored_name == _DETAILS:
            stored |= getattr(value, field_name)
        else:
            stored[stored_name] = _encode(getattr(value, field_name))
    return stored


def _decode(value: Any, annotation: Any, detail_types: Mapping[str, Any]) -> Any:
    """Return a value from JSON as the type `annotation`, or raise a TypeError."""
    kind = get_origin(annotation) or annotation
    arguments = get_args(annotation)
    if kind is UnionType:
        return None if value is None else _decode(value, arguments[0], detail_types)
    if kind in _STORED_NAMES and isinstance(value, dict):
        return _decode_record(value, kind, detail_types)
    if kind is Decision and isinstance(value, list):
        return Decision(*_decode(value, list[str], detail_types))
    if kind is dict and isinstance(value, dict):
        return {name: _decode(item, arguments[1], detail_types) for name, item in value.items()}
    if kind is list and isinstance(value, list):
        return [_decode(item, arguments[0], detail_types) for item in value]
    if kind is Any or isinstance(value, int | float if kind is float else kind):
        return value
    raise TypeError(f"{value!r:.40} is no {kind.__name__}")


def _decode_record(stored: Json, record_type: Any, detail_types: Mapping[str, Any]) -> Any:
    annotations = get_type_hints(record_type)
    values = {}
    for field_name, stored_name in _stored_names(record_type).items():
        if stored_name == _DETAILS:
            values[field_name] = {name: _decode(stored[name], kind, {}) for name, kind in detail_types.items()}
        else:
            values[field_name] = _decode(stored[stored_name], annotations[field_name], detail_types)
    return record_type(**values)
