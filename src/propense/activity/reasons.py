"""What to say of a user under each topic, with their real values."""

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

from propense.activity import feature_groups as t
from propense.activity.features.lifecycle import total_so_far
from propense.activity.features.scales import Columns
from propense.activity.features.snapshots import WEEKDAYS, PartitionSnapshots
from propense.activity.features.visits import SnapshotRows, totals_between
from propense.core.arrays import Floats, Ints
from propense.core.progress import counted

_RECENT_DAYS = 28
_LATELY = f"the last {_RECENT_DAYS} days"


def describe_reasons(
    partition: PartitionSnapshots, rows: SnapshotRows, columns: Columns, topic: str, at: Ints, raises: bool
) -> tuple[pl.Series, Ints]:
    """The distinct things to say of the rows `at`, and which of them each has."""
    if topic.startswith(t.USER):
        users, column = partition.snapshots.users, topic.removeprefix(t.USER)
        assert users is not None
        values = users.text[column].gather(users.entries(partition.histories.users, rows.users[at], rows.days[at]))
        return (f"{column} is " + values).fill_null(f"{column} is not known"), np.arange(len(at))
    first, second, say = _facts(partition, rows, columns, topic, raises)
    distinct, which = np.unique(first[at] + 1j * np.broadcast_to(second, first.shape)[at], return_inverse=True)
    return pl.Series([say(pair.real, pair.imag) for pair in distinct.tolist()], dtype=pl.String), which


def _facts(
    partition: PartitionSnapshots, rows: SnapshotRows, columns: Columns, topic: str, raises: bool
) -> tuple[Floats, Floats | float, Callable[[float, float], str]]:
    """One or two rounded numbers for every row, and how to put them."""
    visits, question = partition.visits, partition.snapshots.target_spec

    def of(feature: str) -> Floats:
        return columns[feature].values.astype(np.float64)

    def lately(values: Floats) -> Floats:
        return totals_between(visits, values, rows, -_RECENT_DAYS, 0)

    if topic == t.RECENCY:
        return of("recency"), 0, lambda days, _: f"last seen {_ago(days)}"
    if topic == t.FREQUENCY:
        return lately(np.ones(len(visits.days))), of("active_days"), partial(_frequency, raises)
    if topic == t.WEEKDAYS:
        return (rows.days - of("recency")) % 7, 0, lambda day, _: f"last came on a {WEEKDAYS[int(day)].title()}"
    if topic == t.VOLUME:
        return lately(visits.events).round(), (of("total_events") / of("active_days")).round(), partial(_volume, raises)
    if topic == t.TREND:
        week, before = (totals_between(visits, visits.events, rows, end - 7, end).round() for end in (0, -7))
        return week, before, lambda now, then: f"{counted(now, 'event')} this week, {then:,.0f} the week before"
    if topic == t.SPEND:
        return (
            _money(lately(visits.amounts)),
            _money(total_so_far(visits, visits.amounts, rows)),
            partial(_spend, raises),
        )
    if topic == t.VARIETY:
        return of("action_types"), 0, lambda n, _: f"{counted(n, 'kind')} of action"
    if topic == t.CLOCK:
        return np.floor(of("last_hour")), 0, lambda hour, _: f"last came between {hour:.0f}:00 and {hour + 1:.0f}:00"
    if topic in (t.TARGET, t.PASSIVE):
        actions = " or ".join(map(repr, question.target_actions if topic == t.TARGET else question.passive_actions))
        return of(f"{topic}_days"), of(f"{topic}_recency"), partial(_history, actions)
    action = topic.removeprefix(t.ACTION)
    share = of(f"share:{action}")
    return (100 * share).round().clip(share > 0), 0, partial(_share, action)


def _ago(days: float) -> str:
    return f"{counted(days, 'day')} ago" if days else "on the scoring day"


# Where a topic raises a score although nothing happened lately, it is the longer past that does so.


def _frequency(raises: bool, recent: float, ever: float) -> str:
    if recent == ever or ever == 1 or (raises and not recent):
        return "came only once" if ever == 1 else f"came on {ever:,.0f} days in all"
    return f"came on {f'{recent:.0f}' if recent else 'none'} of {_LATELY}, and on {ever:,.0f} in all"


def _volume(raises: bool, recent: float, usual: float) -> str:
    if raises and not recent:
        return f"usually {counted(usual, 'event')} a visit"
    return f"{counted(recent, 'event')} in {_LATELY}, usually {usual:,.0f} a visit"


def _spend(raises: bool, recent: float, ever: float) -> str:
    lately, in_all = (f"{amount:,.{2 * (abs(amount) < 10)}f}" if amount else "nothing" for amount in (recent, ever))
    if recent == ever or (raises and not recent):
        return f"spent {in_all} in all" if ever else "has spent nothing"
    return f"spent {lately} in {_LATELY}, and {in_all} in all"


def _money(amounts: Floats) -> Floats:
    return np.where(np.abs(amounts) < 10, amounts.round(2), amounts.round())


def _history(actions: str, days: float, recency: float) -> str:
    return f"last {actions} {_ago(recency)}, on {counted(days, 'day')} in all" if days else f"no {actions} yet"


def _share(action: str, percent: float, _: float) -> str:
    return f"{percent:.0f}% of events are {action!r}" if percent else f"no {action!r} yet"
