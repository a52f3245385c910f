"""Backtests the contact list: how much of the value that then lapsed did its top hold, beside an RFM rule's?"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from propense.activity.events.history import Histories
from propense.activity.features.labels import label_rows
from propense.activity.features.lifecycle import LapseSpec
from propense.activity.features.snapshots import Snapshots
from propense.activity.forecaster import Future, Observed
from propense.activity.future.seasons import Seasons
from propense.activity.future.windows import WindowInputs
from propense.activity.scoring.risk import DaySnapshots, observed_together
from propense.core.arrays import Bools, Floats
from propense.core.executor import Executor
from propense.metrics.losses import probabilities

_TOP_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2)
"""The lengths of a contact list that are compared, as shares of the users."""
_RFM_QUANTILE = 0.6
"""The rule takes the users in the two worst fifths of recency, and lists them by value."""


def backtest_list(
    snapshots: Snapshots,
    users: Sequence[Histories],
    day: int,
    lapse: LapseSpec,
    future: Future,
    seasons: Seasons,
    executor: Executor,
) -> pl.DataFrame:
    """Make the list of a past day, and see what its top went on to do.

    Args:
        snapshots: The log, with its features chosen.
        users: Partitions with all of its users, or a random sample.
        day: The list's day, whose lapse window has closed.
        lapse: What a lapse is.
        future: Models that know nothing after `day`, with a knot at the lapse window.
        seasons: The yearly pattern, as known on `day`.
        executor: Where to run.

    Returns:
        A row for each length of the list: its share ``top`` of all ``of_users``, its ``users``, the share of those who
        ``lapsed``, and the usual value that lapsed among them (``found``), among the rule's first as many
        (``found_by_rfm``) and among all (``lost``). It has no rows if no value lapsed.
    """

    def of_partition(histories: Histories) -> tuple[Observed, Floats, Bools]:
        partition = snapshots.for_partition(histories)
        taken = DaySnapshots.of(partition, day, lapse)
        return taken.observed, taken.usual_value, label_rows(partition.returns, taken.rows, lapse.window) == 0

    observed_parts, usual_parts, lapsed_parts = zip(*executor.map(of_partition, users), strict=True)
    observed = observed_together(observed_parts)
    usual = np.concatenate(usual_parts)
    has_lapsed = np.concatenate(lapsed_parts)
    lost = usual * has_lapsed
    if not lost.any():
        return pl.DataFrame()

    past = observed.pasts[lapse.measure]
    x = seasons.removed_from(observed.x, observed.scales, observed.days)
    inputs = WindowInputs(x, observed.days, past, seasons, future.week, future.backbone)
    lapse_probability = probabilities(-future.curve.model_at(lapse.window).log_odds(inputs.for_return(lapse.window)))
    order = np.argsort(-usual * lapse_probability, kind="stable")
    is_overdue = past.recency >= np.quantile(past.recency[usual > 0], _RFM_QUANTILE)
    rfm_order = np.lexsort([-usual, ~(is_overdue & (usual > 0))])

    lengths = [max(round(share * len(usual)), 1) for share in _TOP_SHARES]
    return pl.DataFrame(
        {
            "top": _TOP_SHARES,
            "users": lengths,
            "lapsed": [has_lapsed[order[:length]].mean() for length in lengths],
            "found": [lost[order[:length]].sum() for length in lengths],
            "found_by_rfm": [lost[rfm_order[:length]].sum() for length in lengths],
        }
    ).with_columns(of_users=pl.lit(len(usual), pl.Int64), lost=lost.sum())
