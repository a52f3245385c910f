"""``propense daily``."""

from pathlib import Path
from typing import Annotated, Any

import typer

import propense
from propense.cli import options as o
from propense.cli.results import tell
from propense.cli.train import OF_ACTIVITY, OF_CLICKS, TRAINING

_PANEL = "The daily run"
_OWN = {
    "retrain_every": o.option(int, "DAYS", "Try a new model at this age. By default 28, or 7 for clicks.", _PANEL),
    "window": o.option(int, "DAYS", "How far back a click model is refitted. By default, 28.", _PANEL),
    "holdout": o.option(float, "SHARE", "Mark this share of the users as a control group.", _PANEL),
    "out": o.option(str, "FILE", "Write each day's scores here too: a file or ADDRESS#TABLE.", _PANEL),
    "restore": o.option(str, "DAY", "Put the model of this day back in use.", _PANEL),
    "redo": o.option(str, "DAY", "Do the days from this one on again, as after a repair of the data.", _PANEL),
    "force": o.flag("--force", "Go on although the log looks like a broken export.", _PANEL),
}
# Without their defaults, so that one which is not given leaves what the folder remembers.
_OF_TRAIN = {
    name: (annotation, None)
    for name, (annotation, _) in {**o.IMPRESSIONS, **o.LOG, **TRAINING, **OF_ACTIVITY, **OF_CLICKS}.items()
    if name not in ("previous", "resume")
} | {
    "tune": (Annotated[bool | None, typer.Option(help="Search a grid of parameters.", rich_help_panel=o.LEARNER)], None)
}


@o.taking(_OWN, _OF_TRAIN)
def daily(
    folder: Annotated[Path, typer.Option("--dir", metavar="DIR", help="Holds the models, scores and report.")],
    data: Annotated[str | None, typer.Argument(metavar="DATA", help="The whole log, or impressions.")] = None,
    as_json: o.Json = False,
    **options: Any,
) -> None:
    """One line for cron: score the latest day, grade earlier ones and keep the model fresh. DIR remembers options."""
    if options["set"]:
        options = o.with_parameters(options | {"set": list(filter(None, options["set"]))})
    tell(propense.daily(data, folder, **options), as_json=as_json)
