"""``propense score``."""

from typing import Any

import propense
from propense.cli import options as o
from propense.cli.results import deliver

_SCORING = {
    "top": o.option(int, "K", "Keep only the first K users."),
    "holdout": o.option(float, "SHARE", "Mark this share of the users as a control group, to be left alone."),
    "seed": o.option(int, "N", "Draws another control group."),
    "reasons": o.option(int, "N", "How many reasons a row. By default, 3 for users and none for impressions."),
}


@o.taking(_SCORING, o.AT_POSITION, o.FOR_MODEL)
def score(model: o.Model, data: o.Data, out: o.TableOut = None, **options: Any) -> None:
    """Give every user's chance of coming back, or every impression's chance of a click."""

    def frames() -> Any:
        loaded = propense.load(model)
        given = o.for_model(options, loaded)
        is_clicks = isinstance(loaded, propense.ClickModel)
        return loaded.score_in_batches(data, **given) if is_clicks else [loaded.score(data, **given)]

    deliver(frames, out, model, data, options["users"], options["items"])
