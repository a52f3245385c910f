"""Propense turns behaviour logs into calibrated probabilities.

Names are imported on first use, so that ``propense --help`` loads no numeric library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from propense.errors import InputError

if TYPE_CHECKING:
    from propense.api.activity import snapshots, train_activity
    from propense.api.model import ActivityModel, load
    from propense.simulation.events import simulate_events
    from propense.tasks.activity.evaluate import Evaluation

__version__ = "0.1.0"
__all__ = ["ActivityModel", "Evaluation", "InputError", "load", "simulate_events", "snapshots", "train_activity"]

_HOMES = {
    "ActivityModel": "api.model",
    "Evaluation": "tasks.activity.evaluate",
    "load": "api.model",
    "simulate_events": "simulation.events",
    "snapshots": "api.activity",
    "train_activity": "api.activity",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'propense' has no attribute {name!r}")
    return getattr(import_module(f"propense.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
