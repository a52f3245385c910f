"""The options that a folder remembers."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from propense.activity.api import train_activity
from propense.activity.events.columns import EventColumns
from propense.clicks.api import train_clicks
from propense.core.errors import InputError
from propense.daily_run.journal import Journal
from propense.daily_run.step import OWN_OPTIONS
from propense.io.databases import Address, is_address
from propense.io.sources import is_path
from propense.io.values.parse_options import ParseOptions
from propense.task.arguments import checked_max_rows, names, plain, to_learner

_KNOWN = {
    "activity": {
        *inspect.signature(train_activity).parameters,
        *(own.name for own in fields(EventColumns)),
        *OWN_OPTIONS,
    }
    - {"events", "layout", "previous", "window", "cluster"},
    "clicks": {*inspect.signature(train_clicks).parameters, *(own.name for own in fields(ParseOptions)), *OWN_OPTIONS}
    - {"table", "notation", "resume", "holdout", "cluster", "checkpoints"},
}
_PLACES = "users", "items", "out"
_OF_THE_QUESTION = {
    "horizon": 7, "target": "return", "target_action": [], "passive_action": [], "active_within": None,
    "timezone": "UTC", "label": None, "all_visits": False,
}  # fmt: skip
_NOT_OF_THE_MODEL = (*OWN_OPTIONS, *_PLACES, "encoding", "decimal", "date_order", "trust")


def settle(journal: Journal | None, given: Mapping[str, Any]) -> tuple[Journal, dict[str, Any]]:
    """The journal with what it is to remember, and all options for this run. Passwords and tables are not kept."""
    given = {name: value for name, value in given.items() if value is not None}
    kept = {name: own for name, value in given.items() if (own := _to_keep(name, value)) is not None}
    if journal is None:
        if "label" in given and not given.get("time"):
            raise InputError("A daily click model needs --time as well as --label.")
        journal = Journal("clicks" if "label" in given else "activity", kept)
    if unknown := given.keys() - _KNOWN[journal.task]:
        hint = " Give --label and --time, in a new --dir, for a click model." * (journal.task == "activity")
        raise InputError(f"--{min(unknown).replace('_', '-')} does not apply to a daily run for {journal.task}.{hint}")
    for name in "retrain_every", "window":
        if name in kept and not (isinstance(kept[name], int) and kept[name] >= 1):
            raise InputError(f"--{name.replace('_', '-')} takes a whole number of days from 1 on, not {kept[name]!r}.")
    changed = [name for name, value in kept.items() if value != journal.options.get(name, _OF_THE_QUESTION.get(name))]
    if asked := [name for name in changed if name in _OF_THE_QUESTION]:
        raise InputError(
            f"--{asked[0].replace('_', '-')} changes the question that this folder's scores answer. Start a new --dir."
        )
    journal.is_outdated |= any(name not in _NOT_OF_THE_MODEL for name in changed)
    journal.options |= kept
    options = {
        name: value
        for name, value in (journal.options | given).items()
        if not (name in _PLACES and is_path(value) and not value)
    }
    get = options.get
    to_learner(get("model", "auto"), get("calibration", "platt"), get("set"), get("seed", 0), get("members"))
    checked_max_rows(get("max_rows"))
    return journal, options


def _to_keep(name: str, value: Any) -> Any:
    if name in _PLACES:
        if is_address(value):
            return str(Address.parse(value))
        return (
            (str(Path(value).expanduser().absolute()) if value else "")
            if isinstance(value, str | os.PathLike)
            else None
        )
    if isinstance(value, Mapping):
        return {key: plain(own) for key, own in value.items()}
    is_plain = isinstance(plain(value), str | int | float) and not name.endswith("_action")
    return plain(value) if is_plain else list(names(value))
