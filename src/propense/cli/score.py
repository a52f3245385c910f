"""``propense score``."""

from typing import Any

import propense
from propense.cli import options as o
from propense.cli.results import deliver

_MATCH = "For a match model"
_SCORING = {
    "top": o.option(int, "K", "Keep only the first K users; for a match model, K items a user (50)."),
    "holdout": o.option(float, "SHARE", "Mark this share of the users as a control group, to be left alone."),
    "seed": o.option(int, "N", "Draws another control group."),
    "reasons": o.option(int, "N", "How many reasons a row. By default, 3 for users and none for impressions."),
    "allow": o.option(str, "FILE", "The only items to list.", _MATCH),
    "keep_seen": o.flag("--keep-seen", "List items that the user has touched too.", _MATCH),
    "source": o.option(str, "NAME", "List by mlr, als, neighbours or popular alone.", _MATCH),
    "rank_with": o.option(str, "MODEL", "Reorder each list by this click model's probability.", _MATCH),
}


@o.taking(_SCORING, o.AT_POSITION, o.FOR_MODEL, o.FORCE, o.CLUSTER)
def score(model: o.Model, data: o.Data, out: o.TableOut = None, **options: Any) -> None:
    """Give every user's chance of coming back, every impression's chance of a click, or every user's best items."""

    def frames() -> Any:
        loaded = propense.load(model)
        return loaded.score_in_batches(data, **o.for_model(options, loaded))

    deliver(frames, out, model, data, *(options[name] for name in ("users", "items", "allow", "rank_with")))
