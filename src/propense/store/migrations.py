"""Brings the manifest of an older model file up to the current format, one step at a time.

A step changes the stored JSON and arrays in place, so it speaks in the names of `propense.store.names` and imports no
record.
"""

from typing import Any

import numpy as np

from propense.core.arrays import Array

FORMAT_VERSION = 2

Json = dict[str, Any]
Arrays = dict[str, Array]


def _from_1_to_2(model: Json, arrays: Arrays, task: str) -> None:
    """Add the fields of format 2, with the values under which a model reads its input as it was trained to."""
    model["accounts"] = []
    {"activity": _activity_from_1, "clicks": _clicks_from_1, "match": _match_from_1}[task](model)
    for holder in model, model.get("item_attributes", {}), model.get("user_attributes", {}):
        if holder.get("encoder"):
            _encoder_from_1(holder["encoder"], arrays)


def _encoder_from_1(encoder: Json, arrays: Arrays) -> None:
    """Turn the target encoding, which shared the encoder's index, into counters with an index of their own."""
    encoder["n_sparse_crosses"] = len(encoder["crosses"])
    if old := encoder["feedback"]:
        sums = np.column_stack([arrays[old["shown"]], arrays[old["clicked"]]])
        # IDs that joined the index when the model was resumed were never counted.
        n_ids = len(arrays[encoder["index"]["fingerprints"]])
        arrays[old["shown"]] = np.pad(sums, ((0, max(n_ids + 1 - len(sums), 0)), (0, 0)))
        counters = {"index": encoder["index"], "sums": old["shown"], "rate": old["rate"]}
        encoder["feedback"] = counters | {"period": None, "minute": None}


def _activity_from_1(model: Json) -> None:
    model["layout"] |= {"clock": "", "status": "", "currency": "", "currency_code": None, "all_visits": True}
    horizon = model["question"]["horizon"]
    model["vocabulary"] |= {"horizon": horizon, "left_out": {}, "leaks": []}
    model["forecaster"] |= {"horizon": horizon, "seasons": {"levels": []}, "future": None, "interval": None}
    # Without a curve, a lapse is no return within the model's own horizon.
    model["lapse"] = {"window": horizon, "measure": "amount" if model["vocabulary"]["has_amounts"] else "days"}
    usual_parts = model["usual_parts"]
    if model["training"]["test_totals"]:
        model["training"]["test_totals"] |= {"last_period_mse": None, "bgnbd_mse": None, "mse_gain": None}
        usual_parts = [0.0] * len(usual_parts)  # They are in the target's unit, and not in log-odds.
    model["usual_risk"] = {"attributions": usual_parts, "value": None}
    model["training"] |= {"cycle": None, "longest_absence": None}
    model["training"]["test"]["same_day_z"] = None


def _clicks_from_1(model: Json) -> None:
    tolerance: Json = {"strict": [], "unreadable": {}, "with_hours": []}
    model["schema"] |= {"clock": "", "tolerance": tolerance, "default_positions": {}}
    model["schema"] |= {
        "weighting": {"weight": "", "impressions": "", "is_totals": False, "unit": 1.0, "negatives_kept": 1.0},
        "label_delay": None,
        "ripe_until": None,
        "recent_hours": {"hours": [], "impressions": [], "clicks": []},
    }
    model["training"]["validation_rows"] = 0
    _add_separators(model["schema"]["fields"] + model["encoder"]["fields"])
    if model["training"]["test"]:
        model["training"]["test"]["same_day_z"] = None


def _match_from_1(model: Json) -> None:
    model["columns"] |= {"clock": "", "rating": "", "dislikes": None, "action": "", "quantity": "", "order": ""}
    model["columns"]["weighs_interest"] = False
    model["training"] |= {"target": {"next": None, "keep_seen": False}, "repeat_share": 0.0}
    if model["training"]["test"]:
        model["training"]["test"]["keep_seen"] = False
    for side in "item_attributes", "user_attributes":
        if model[side]["encoder"]:
            _add_separators(model[side]["encoder"]["fields"])
    # Each source had a field of its own. This order is that of the ranker's features.
    sources = model["sources"]
    fitted = {kind: sources.pop(kind) for kind in ("mlr", "als", "neighbours", "popular")}
    sources["members"] = [source | {"kind": kind} for kind, source in fitted.items() if source]
    sources["scorers"] = []


def _add_separators(fields: list[Json]) -> None:
    """State what separates a list's items, which format 1 told by the kind ``commas``.

    The kind itself must stay, since it is part of every hash of the field's values.
    """
    for field in fields:
        field["separators"] = ",;" if field["kind"] == "commas" else ""


_STEPS = {1: _from_1_to_2}
"""The step from each format to the next."""


def migrated(model: Json, arrays: Arrays, task: str, version: int) -> Json:
    """Return the stored fields of a model of format `version`, as the current format has them."""
    for step in range(version, FORMAT_VERSION):
        _STEPS[step](model, arrays, task)
    return model
