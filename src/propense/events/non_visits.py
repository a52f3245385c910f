"""Events that do not show that the user was there: what is done to them, and the refunds that follow a purchase."""

from dataclasses import replace

import numpy as np

from propense.arrays import Bools, Ints
from propense.compiled import kernel
from propense.events.history import Events, Histories
from propense.io.days import MINUTES_A_DAY
from propense.io.roles.names import words_of

_CHANNELS = frozenset(["email", "mail", "sms", "push", "notification", "newsletter", "campaign", "reminder"])
_DELIVERIES = frozenset(["sent", "send", "delivered", "delivery", "received", "receive", "bounced", "bounce"])
_PAYMENTS = frozenset(["payment", "charge", "invoice", "billing", "renewal"])
_FAILURES = frozenset(["failed", "failure", "declined"])
_REFUNDS = frozenset(["refund", "refunded", "chargeback", "退款"])
_CANCELLATIONS = frozenset(["cancel", "canceled", "cancelled", "cancellation", "return", "returned", "退货", "取消"])


def is_passive_action(name: str) -> bool:
    """Return whether an action's name says that it was done to the user, as ``email_sent`` does.

    Opening or clicking a message is the user's doing, and so are ``message_sent`` and ``refund_requested``.
    """
    words = set(words_of(name))
    is_message = bool(words & _CHANNELS and words & _DELIVERIES)
    is_failure = bool(words & _PAYMENTS and words & _FAILURES)
    is_refund = bool(words & _REFUNDS) and not words & {"request", "requested", "view", "viewed", "click", "clicked"}
    return is_message or is_failure or is_refund


def is_reversal(name: str) -> bool:
    """Return whether an action's name says that it undoes a purchase."""
    return not (_REFUNDS | _CANCELLATIONS).isdisjoint(words_of(name))


def set_refunds_apart(histories: Histories, is_passive: Bools) -> Histories:
    """Move to `Histories.refunds` the negative amounts on days when their user did nothing else.

    `is_passive` has an entry for each action code. A refund on the day of a visit stays, and lessens its amount.
    """
    is_negative = histories.events.amounts < 0
    if not is_negative.any():
        return histories
    is_refund = _on_days_without_visit(histories.starts, histories.events, is_passive, is_negative)
    refund_starts = np.searchsorted(np.flatnonzero(is_refund), histories.starts)

    def only(rows: Bools, starts: Ints) -> Histories:
        events = Events._make(column[rows] if len(column) else column for column in histories.events)
        return replace(histories, starts=starts, events=events)

    return replace(only(~is_refund, histories.starts - refund_starts), refunds=only(is_refund, refund_starts))


@kernel
def _on_days_without_visit(starts: Ints, events: Events, is_passive: Bools, is_negative: Bools) -> Bools:
    """Return a copy of `is_negative`, cleared on each user's days that have an active event that is not negative."""
    is_refund = is_negative.copy()
    for user in range(len(starts) - 1):
        first = starts[user]
        while first < starts[user + 1]:
            midnight = (events.minutes[first] // MINUTES_A_DAY + 1) * MINUTES_A_DAY
            end, has_visit = first, False
            while end < starts[user + 1] and events.minutes[end] < midnight:
                has_visit |= not (is_negative[end] or is_passive[events.actions[end]])
                end += 1
            if has_visit:
                for event in range(first, end):
                    is_refund[event] = False
            first = end
    return is_refund
