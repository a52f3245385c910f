"""Brings the manifest of an older model file up to the current format, one step at a time."""

from typing import Any

FORMAT_VERSION = 2

Json = dict[str, Any]


def _from_1_to_2(model: Json, task: str) -> None:
    """Add the fields of format 2, with the values that read logs as the model was trained to."""
    model["accounts"] = []
    if task == "activity":
        model["layout"] |= {"clock": "", "status": "", "currency": "", "currency_code": None, "all_visits": True}
        model["vocabulary"] |= {"left_out": {}, "leaks": []}
        model["training"] |= {"cycle": None, "longest_absence": None}
        model["training"]["test"]["same_day_z"] = None
    elif task == "clicks":
        tolerance: Json = {"strict": [], "unreadable": {}, "with_hours": []}
        model["schema"] |= {"clock": "", "tolerance": tolerance, "default_positions": None}
        _add_separators(model["schema"], model["encoder"])
        if model["training"]["test"]:
            model["training"]["test"]["same_day_z"] = None
    else:
        model["columns"] |= {"clock": "", "rating": "", "dislikes": None, "action": "", "quantity": ""}
        _add_separators(model["item_attributes"]["encoder"], model["user_attributes"]["encoder"])


def _add_separators(*records: Json | None) -> None:
    for record in filter(None, records):
        for field in record["fields"]:
            field["separators"] = ""


_STEPS = {1: _from_1_to_2}


def migrated(model: Json, task: str, version: int) -> Json:
    """Return the stored fields of a model of format `version`, as the current format has them."""
    for step in range(version, FORMAT_VERSION):
        _STEPS[step](model, task)
    return model
