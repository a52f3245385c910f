"""Propense turns behaviour logs into calibrated probabilities.

Names are imported on first use, so that ``propense --help`` loads no numeric library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from propense.errors import InputError

if TYPE_CHECKING:
    from propense.api.activity import snapshots, train_activity
    from propense.api.activity_model import ActivityModel
    from propense.api.click_model import ClickModel
    from propense.api.clicks import train_clicks
    from propense.api.loading import load
    from propense.simulation.clicks import simulate_clicks
    from propense.simulation.events import simulate_events
    from propense.tasks.activity.evaluate import Evaluation

__version__ = "0.1.0"
__all__ = [
    "ActivityModel",
    "ClickModel",
    "Evaluation",
    "InputError",
    "load",
    "simulate_clicks",
    "simulate_events",
    "snapshots",
    "train_activity",
    "train_clicks",
]

_HOMES = {
    "ActivityModel": "api.activity_model",
    "ClickModel": "api.click_model",
    "Evaluation": "tasks.activity.evaluate",
    "load": "api.loading",
    "simulate_clicks": "simulation.clicks",
    "simulate_events": "simulation.events",
    "snapshots": "api.activity",
    "train_activity": "api.activity",
    "train_clicks": "api.clicks",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'propense' has no attribute {name!r}")
    return getattr(import_module(f"propense.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
