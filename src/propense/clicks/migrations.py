"""Completes click models of older formats, where that takes the decoded model and not only its manifest."""

from dataclasses import replace

from propense.clicks.state import ClickState
from propense.encoding.fields import POSITION, Field
from propense.encoding.tolerance import Tolerance
from propense.io.values.days import MINUTES_PER_DAY

_USUAL_POSITIONS = *map(str, range(11)), "top", "Top", "TOP", "first", "main"
_HOURS = list(map(str, range(24)))


def migrated(state: ClickState, format_version: int) -> ClickState:
    """Return the state from a file of `format_version` as the current format has it."""
    return _from_1_to_2(state) if format_version < 2 else state


def _from_1_to_2(state: ClickState) -> ClickState:
    """Add the default positions and the tolerance, as far as the hashes of the learned values tell them."""
    schema = state.schema
    defaults = {}
    for field in schema.fields:
        if field.role == POSITION and field.kind == "id":
            is_seen = state.has_seen(field, _USUAL_POSITIONS)
            if is_seen.any():
                defaults[field.column] = _USUAL_POSITIONS[is_seen.argmax()]
    with_hours = tuple(field.column for field in schema.fields if field.kind == "hour" and _has_hours(state, field))
    tolerance = Tolerance(strict=(schema.time,) if schema.time else (), with_hours=with_hours)
    return replace(state, schema=replace(schema, tolerance=tolerance, default_positions=defaults))


def _has_hours(state: ClickState, field: Field) -> bool:
    """Return whether a time column had times of day in training."""
    if not state.encoder.index.hash_bits:
        return bool(state.has_seen(field, _HOURS).sum() > 1)
    # In a table of hashes every hour may seem learned, so only the time of the last row can tell.
    return field.column == state.schema.time and bool((state.training.last_minute or 0) % MINUTES_PER_DAY)
