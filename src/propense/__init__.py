"""Propense turns behaviour logs into calibrated probabilities.

Names are imported on first use, so that ``propense --help`` loads no numeric library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from propense.errors import InputError

if TYPE_CHECKING:
    from propense.api.activity import check_activity, compare_activity, snapshots, snapshots_in_batches, train_activity
    from propense.api.activity_model import ActivityModel
    from propense.api.click_model import ClickModel
    from propense.api.clicks import check_clicks, compare_clicks, train_clicks
    from propense.api.daily.run import DailyRun, daily
    from propense.api.executing import write
    from propense.api.live import Live
    from propense.api.loading import load
    from propense.api.match import train_match
    from propense.api.match_model import MatchModel
    from propense.health.findings import Health
    from propense.io.account import InputAccount
    from propense.simulation.clicks import simulate_clicks
    from propense.simulation.events import simulate_events
    from propense.simulation.interactions import simulate_interactions
    from propense.tasks.activity.contacts import ContactEffect
    from propense.tasks.activity.evaluate import Evaluation
    from propense.tasks.comparison import Comparison
    from propense.tasks.explanation import Explanation
    from propense.tasks.match.grading import MatchEvaluation

__version__ = "0.1.0"
__all__ = [
    "ActivityModel",
    "ClickModel",
    "Comparison",
    "ContactEffect",
    "DailyRun",
    "Evaluation",
    "Explanation",
    "Health",
    "InputAccount",
    "InputError",
    "Live",
    "MatchEvaluation",
    "MatchModel",
    "check_activity",
    "check_clicks",
    "compare_activity",
    "compare_clicks",
    "daily",
    "load",
    "simulate_clicks",
    "simulate_events",
    "simulate_interactions",
    "snapshots",
    "snapshots_in_batches",
    "train_activity",
    "train_clicks",
    "train_match",
    "write",
]

_HOMES = {
    "ActivityModel": "api.activity_model",
    "ClickModel": "api.click_model",
    "Comparison": "tasks.comparison",
    "ContactEffect": "tasks.activity.contacts",
    "DailyRun": "api.daily.run",
    "Evaluation": "tasks.activity.evaluate",
    "Explanation": "tasks.explanation",
    "Health": "health.findings",
    "InputAccount": "io.account",
    "Live": "api.live",
    "MatchEvaluation": "tasks.match.grading",
    "MatchModel": "api.match_model",
    "check_activity": "api.activity",
    "check_clicks": "api.clicks",
    "compare_activity": "api.activity",
    "compare_clicks": "api.clicks",
    "daily": "api.daily.run",
    "load": "api.loading",
    "simulate_clicks": "simulation.clicks",
    "simulate_events": "simulation.events",
    "simulate_interactions": "simulation.interactions",
    "snapshots": "api.activity",
    "snapshots_in_batches": "api.activity",
    "train_activity": "api.activity",
    "train_clicks": "api.clicks",
    "train_match": "api.match",
    "write": "api.executing",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'propense' has no attribute {name!r}")
    return getattr(import_module(f"propense.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
