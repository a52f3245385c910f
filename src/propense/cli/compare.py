"""``propense compare``."""

from typing import Any

import typer

import propense
from propense.cli import options as o
from propense.cli.results import tell

app = typer.Typer(help="Set learners and simple rules side by side, on the same splits.", no_args_is_help=True)

_PANEL = "The comparison"
_COMPARING = {
    "models": o.option(str, "NAMES", "The learners, such as lr,gbdt,stack. By default, six of them.", _PANEL),
    "split": o.option(str, "NAME", "holdout, kfold, bootstrap or rolling.", _PANEL, "holdout"),
    "folds": o.option(int, "K", "How many folds, draws or rolling periods.", _PANEL, 5),
    "seeds": o.option(int, "N", "Fit each learner so many times, for the spread of its loss.", _PANEL, 1),
    "bias_variance": o.flag("--bias-variance", "Part the Brier score into variance and the rest.", _PANEL),
    "threshold": o.option(float, "P", "For accuracy, precision, recall and F-beta.", _PANEL, 0.5),
    "beta": o.option(float, "B", "The weight of recall in F-beta.", _PANEL, 1.0),
    **o.PARAMETERS,
    **o.CHECKED,
}


@app.command()
@o.taking(_COMPARING, o.LOG)
def activity(events: o.Events, as_json: o.Json = False, **options: Any) -> None:
    """Compare on an event log."""
    tell(propense.compare_activity(events, **_given(options)), as_json=as_json)


@app.command()
@o.taking(_COMPARING, o.IMPRESSIONS)
def clicks(table: o.Table, as_json: o.Json = False, **options: Any) -> None:
    """Compare on a table of impressions."""
    tell(propense.compare_clicks(table, **_given(options)), as_json=as_json)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in o.with_parameters(options).items() if value is not None}
