"""Reading a model file of any task."""

import os
from pathlib import Path
from typing import Any

from propense.activity import state as activity
from propense.activity.model import ActivityModel
from propense.clicks import state as clicks
from propense.clicks.model import ClickModel
from propense.core.forking import check_fork
from propense.match import state as match
from propense.match.model import MatchModel
from propense.store import modelfile


def load(path: str | os.PathLike[str]) -> Any:
    """The model in a file, of any task. It is checked first, and no code in it can run."""
    check_fork()
    kinds = {"activity": activity.ActivityState, "clicks": clicks.ClickState, "match": match.MatchState}
    fitted = modelfile.load(Path(path).expanduser(), kinds)
    return {activity.ActivityState: ActivityModel, clicks.ClickState: ClickModel, match.MatchState: MatchModel}[
        type(fitted)
    ](fitted)
