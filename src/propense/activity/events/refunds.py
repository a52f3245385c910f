"""Sets apart the refunds that follow a purchase, since they do not show that the user was there."""

from dataclasses import replace

import numpy as np

from propense.activity.events.history import Events, Histories
from propense.core.arrays import Bools, Ints
from propense.core.compilation import kernel
from propense.io.values.days import MINUTES_PER_DAY


def set_refunds_apart(histories: Histories, is_passive: Bools) -> Histories:
    """Move to `Histories.refunds` the negative amounts on days when their user did nothing else.

    `is_passive` has an entry for each action code. A refund on the day of a visit stays, and lessens its amount.
    """
    is_negative = histories.events.amounts < 0
    if not is_negative.any():
        return histories
    is_refund = _on_days_without_visit(histories.starts, histories.events, is_passive, is_negative)
    refund_starts = np.searchsorted(np.flatnonzero(is_refund), histories.starts)

    def select(rows: Bools, starts: Ints) -> Histories:
        events = Events._make(column[rows] if len(column) else column for column in histories.events)
        return replace(histories, starts=starts, events=events)

    visits = select(~is_refund, histories.starts - refund_starts)
    return replace(visits, refunds=select(is_refund, refund_starts))


@kernel
def _on_days_without_visit(starts: Ints, events: Events, is_passive: Bools, is_negative: Bools) -> Bools:
    """Return a copy of `is_negative`, cleared on each user's days that have an active event that is not negative."""
    is_refund = is_negative.copy()
    for user in range(len(starts) - 1):
        first = starts[user]
        while first < starts[user + 1]:
            midnight = (events.minutes[first] // MINUTES_PER_DAY + 1) * MINUTES_PER_DAY
            end = first
            has_visit = False
            while end < starts[user + 1] and events.minutes[end] < midnight:
                has_visit |= not (is_negative[end] or is_passive[events.actions[end]])
                end += 1
            if has_visit:
                for event in range(first, end):
                    is_refund[event] = False
            first = end
    return is_refund
