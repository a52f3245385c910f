"""What the words in a column of actions or statuses mean."""

from collections.abc import Callable, Sequence

import polars as pl

from propense.io.roles.names import words_of
from propense.io.values.date_formats import is_text

_CHANNELS = frozenset(["email", "mail", "sms", "push", "notification", "newsletter", "campaign", "reminder"])
_DELIVERIES = frozenset(
    ["sent", "send", "delivered", "delivery", "received", "receive", "bounced", "bounce", "dropped", "deferred"]
)
_OPENS = frozenset(["open", "opened"])
_CLICKS = frozenset(["click", "clicked"])
_DONE_BY_USER = _OPENS | _CLICKS | {"request", "requested", "view", "viewed", "change", "changed"}
_PAYMENTS = frozenset(["payment", "charge", "invoice", "billing", "renewal"])
_PURCHASES = _PAYMENTS | {"pay", "purchase", "order", "buy", "checkout", "sale", "transaction", "subscription"}
_COMMITMENTS = frozenset(
    ["cart", "addtocart", "basket", "wishlist", "fav", "favorite", "favourite", "like", "save", "share"]
)
_FAILURES = frozenset(["failed", "failure", "fail", "declined", "denied", "rejected", "unpaid", "voided"])
_CHINESE_FAILURES = frozenset(["支付失败", "失败"])
_SUCCESSES = frozenset(
    ["paid", "succeeded", "success", "successful", "complete", "completed", "captured", "approved", "settled"]
)
_REFUNDS = frozenset(["refund", "refunded", "chargeback", "退款"])
_CANCELLATIONS = frozenset(["cancel", "canceled", "cancelled", "cancellation", "return", "returned", "退货", "取消"])
_DISLIKES = ("dislike", "disliked", "unlike", "hide", "hidden", "downvote", "thumbs down", "not interested", "不喜欢")


def passive_actions(actions: Sequence[str]) -> tuple[str, ...]:
    """Return those of a log's actions whose names say that they were done to the user, as ``email_sent`` does.

    Opening or clicking a message is the user's doing, and so are ``message_sent`` and ``refund_requested``. A mailing
    service names no channel, so beside a bare ``open`` and ``click``, a bare ``sent`` is a message too.
    """
    bare_words = {words[0] for words in map(words_of, actions) if len(words) == 1}
    is_mailing = bool(bare_words & _OPENS and bare_words & _CLICKS)

    def is_passive(name: str) -> bool:
        words = set(words_of(name))
        if words & _DONE_BY_USER:
            return False
        names_channel = bool(words & _CHANNELS) or (is_mailing and len(words) == 1)
        is_message = names_channel and bool(words & (_DELIVERIES | {"processed"}))
        return is_message or bool(words & _PAYMENTS and words & _FAILURES) or bool(words & _REFUNDS)

    return tuple(filter(is_passive, actions))


def is_reversal(action: str) -> bool:
    """Return whether an action's name says that it undoes a purchase."""
    return not (_REFUNDS | _CANCELLATIONS).isdisjoint(words_of(action))


def is_negative_feedback(action: str) -> bool:
    """Return whether an action turns its item down, as ``cancel`` and ``thumbs_down`` do."""
    spaced = f" {' '.join(words_of(action))} "
    return is_reversal(action) or any(f" {phrase} " in spaced for phrase in _DISLIKES)


def is_purchase(action: str) -> bool:
    """Return whether an action's name speaks of buying or paying."""
    return not _PURCHASES.isdisjoint(words_of(action))


def is_commitment(action: str) -> bool:
    """Return whether an action shows more interest than a look does, as ``add_to_cart`` and ``like`` do."""
    return not _COMMITMENTS.isdisjoint(words_of(action))


def is_failure(status: str) -> bool:
    """Return whether a status says that a payment did not go through, as ``wc-failed`` and ``Card Declined`` do."""
    return not (_FAILURES | _CHINESE_FAILURES).isdisjoint(words_of(status))


def is_outcome(status: str) -> bool:
    """Return whether a status says that something failed or succeeded."""
    return is_failure(status) or not _SUCCESSES.isdisjoint(words_of(status))


def rows_matching(values: pl.Series, test: Callable[[str], bool]) -> pl.Series:
    """Return whether each row holds text that passes `test`, which is called once for each distinct value."""
    if not is_text(values):
        return pl.repeat(False, len(values), eager=True)
    passing = list(filter(test, values.unique().drop_nulls().cast(pl.String)))
    return values.cast(pl.String).is_in(passing).fill_null(False)
