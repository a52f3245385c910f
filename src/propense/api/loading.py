"""Reading a model file of any task."""

import os
from pathlib import Path
from typing import Any

from propense.api.activity_model import ActivityModel
from propense.api.click_model import ClickModel
from propense.store import modelfile
from propense.tasks.activity import fitted as activity
from propense.tasks.clicks import fitted as clicks


def load(path: str | os.PathLike[str]) -> Any:
    """The `ActivityModel` or `ClickModel` in a file. It is checked first, and no code in it can run."""
    fitted = modelfile.load(Path(path).expanduser(), {"activity": activity.Fitted, "clicks": clicks.Fitted})
    return ActivityModel(fitted) if isinstance(fitted, activity.Fitted) else ClickModel(fitted)
