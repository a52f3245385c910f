"""Reading a model file of any task."""

import os
from pathlib import Path
from typing import Any

from propense.api.activity_model import ActivityModel
from propense.api.click_model import ClickModel
from propense.api.match_model import MatchModel
from propense.io.forking import check_fork
from propense.store import modelfile
from propense.tasks.activity import fitted as activity
from propense.tasks.clicks import fitted as clicks
from propense.tasks.match import fitted as match


def load(path: str | os.PathLike[str]) -> Any:
    """The model in a file, of any task. It is checked first, and no code in it can run."""
    check_fork()
    kinds = {"activity": activity.Fitted, "clicks": clicks.Fitted, "match": match.Fitted}
    fitted = modelfile.load(Path(path).expanduser(), kinds)
    return {activity.Fitted: ActivityModel, clicks.Fitted: ClickModel, match.Fitted: MatchModel}[type(fitted)](fitted)
