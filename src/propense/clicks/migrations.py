"""Recovers from a model of format 1, which holds only hashes, what later models record of their table."""

from dataclasses import replace

from propense.clicks.state import ClickState
from propense.encoding.fields import POSITION, Field
from propense.encoding.tolerance import Tolerance
from propense.io.values.days import MINUTES_A_DAY

_USUAL_POSITIONS = *map(str, range(11)), "top", "Top", "TOP", "first", "main"
_HOURS = list(map(str, range(24)))


def upgraded(model: ClickState) -> ClickState:
    """Return the model with its default positions and its tolerance, as far as its hashes tell them."""
    schema = model.schema
    if schema.default_positions is not None:
        return model
    defaults = {}
    for field in schema.fields:
        if field.role == POSITION and field.kind == "id" and (is_seen := model.has_seen(field, _USUAL_POSITIONS)).any():
            defaults[field.column] = _USUAL_POSITIONS[is_seen.argmax()]
    with_hours = tuple(field.column for field in schema.fields if field.kind == "hour" and _has_hours(model, field))
    tolerance = Tolerance(strict=(schema.time,) if schema.time else (), with_hours=with_hours)
    return replace(model, schema=replace(schema, tolerance=tolerance, default_positions=defaults))


def _has_hours(model: ClickState, field: Field) -> bool:
    if not model.encoder.index.hash_bits:
        return bool(model.has_seen(field, _HOURS).sum() > 1)
    # In a table of hashes every hour may seem learned, so only the time of the last row can tell.
    return field.column == model.schema.time and bool((model.training.last_minute or 0) % MINUTES_A_DAY)
