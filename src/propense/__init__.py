"""Propense turns behaviour logs into calibrated probabilities.

Names are imported on first use, so that ``propense --help`` loads no numeric library.

Example:
    >>> import propense
    >>> impressions = propense.simulate_clicks(2000)
    >>> model = propense.train_clicks(impressions, model="lr")
    >>> model.score(impressions).columns[-1]
    'probability'
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from propense.core.errors import InputError

if TYPE_CHECKING:
    from propense.activity.api import check_activity, compare_activity, snapshots, snapshots_in_batches, train_activity
    from propense.activity.evaluation.contacts import ContactEffect
    from propense.activity.evaluation.evaluate import Evaluation
    from propense.activity.model import ActivityModel
    from propense.activity.simulation import simulate_events
    from propense.clicks.api import check_clicks, compare_clicks, train_clicks
    from propense.clicks.model import ClickModel
    from propense.clicks.simulation import simulate_clicks
    from propense.daily_run.run import DailyRun, daily
    from propense.health.findings import Health
    from propense.io.account import InputAccount
    from propense.match.api import train_match
    from propense.match.metrics import MatchEvaluation
    from propense.match.model import MatchModel
    from propense.match.simulation import simulate_interactions
    from propense.task.comparison import Comparison
    from propense.task.executing import write
    from propense.task.explanation import Explanation
    from propense.task.live import Live
    from propense.task.loading import load

__version__ = "0.2.0.dev0"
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

_MODULES = {
    "ActivityModel": "activity.model",
    "ClickModel": "clicks.model",
    "Comparison": "task.comparison",
    "ContactEffect": "activity.evaluation.contacts",
    "DailyRun": "daily_run.run",
    "Evaluation": "activity.evaluation.evaluate",
    "Explanation": "task.explanation",
    "Health": "health.findings",
    "InputAccount": "io.account",
    "Live": "task.live",
    "MatchEvaluation": "match.metrics",
    "MatchModel": "match.model",
    "check_activity": "activity.api",
    "check_clicks": "clicks.api",
    "compare_activity": "activity.api",
    "compare_clicks": "clicks.api",
    "daily": "daily_run.run",
    "load": "task.loading",
    "simulate_clicks": "clicks.simulation",
    "simulate_events": "activity.simulation",
    "simulate_interactions": "match.simulation",
    "snapshots": "activity.api",
    "snapshots_in_batches": "activity.api",
    "train_activity": "activity.api",
    "train_clicks": "clicks.api",
    "train_match": "match.api",
    "write": "task.executing",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'propense' has no attribute {name!r}")
    return getattr(import_module(f"propense.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
