"""Brings the manifest of an older model file up to the current format, one step at a time."""

from typing import Any

FORMAT_VERSION = 2

Json = dict[str, Any]


def _from_1_to_2(model: Json, task: str) -> None:
    """Keep reading logs as in training: with no clock column, and with every row as a visit or an interest."""
    model["accounts"] = []
    if task == "activity":
        model["layout"] |= {"clock": "", "status": "", "currency": "", "currency_code": None, "all_visits": True}
    elif task == "match":
        model["columns"] |= {"clock": "", "rating": "", "dislikes": None, "action": "", "quantity": ""}


_STEPS = {1: _from_1_to_2}


def migrated(model: Json, task: str, version: int) -> Json:
    """Return the stored fields of a model of format `version`, as the current format has them."""
    for step in range(version, FORMAT_VERSION):
        _STEPS[step](model, task)
    return model
