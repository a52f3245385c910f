"""What each group of features says of a user, in words with their real values, and which way that plainly points."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from propense.activity.features import groups
from propense.activity.features.scales import Columns
from propense.activity.features.snapshots import WEEKDAYS, PartitionSnapshots
from propense.activity.features.visits import SnapshotRows, totals_between
from propense.core.arrays import Bools, Floats, Ints
from propense.core.progress import counted

_RECENT_DAYS = 90
_MONTH_DAYS = 365.25 / 12
_MIN_REGULAR_DAYS = 3
"""With fewer visits a user has no habit to speak of."""
_FEW_DAYS = 4
"""So many days with a visit are few in any log."""
_MANY_DAYS = 10
"""A user with so many is no rare visitor, however long they took."""
_CLEAR_RATIO = 2
"""A value is plainly high or low at this many times, or this fraction of, what it is compared with."""
_CENTS_BELOW = 10
"""Larger amounts are shown without decimals."""


@dataclass(frozen=True)
class Norms:
    """What is usual among all users."""

    gap: float
    """The days between returns. Nobody who has been away for longer was seen lately."""
    window: int
    """The days without a return that make a lapse."""
    means: Mapping[str, float]
    """The means of ``log_events_mean`` and, with amounts, of ``log_amount_max``."""


class Facts(NamedTuple):
    """One or two rounded numbers for every row, the function that words them, and the ways in which they may point."""

    describe: Callable[[float, float, bool], str]
    """Takes a row's two numbers, and whether the group raises the chance of a return."""
    first: Floats
    second: Floats | float = 0
    may_raise: Bools | bool = True
    may_lower: Bools | bool = True
    """Whether a reader would accept that these facts make a return more likely, and less likely."""

    def texts(self, selected: Ints, raises: bool) -> tuple[pl.Series, Ints]:
        """Return the distinct texts of some rows, and for each of those rows the index of its text."""
        second = np.broadcast_to(self.second, self.first.shape)
        pairs = self.first[selected] + 1j * second[selected]  # One number, for `np.unique`.
        distinct, text_of_row = np.unique(pairs, return_inverse=True)
        texts = [self.describe(pair.real, pair.imag, raises) for pair in distinct.tolist()]
        return pl.Series(texts, dtype=pl.String), text_of_row


@dataclass(frozen=True)
class FactFinder:
    """Finds the facts of the snapshots `rows`, whose features are `columns`."""

    partition: PartitionSnapshots
    rows: SnapshotRows
    columns: Columns
    norms: Norms
    is_lapsing: Bools
    """Whether a lapse is at least as likely as not. Of facts that point both ways, those that agree are told."""

    def of(self, group: str) -> Facts:
        """Return the facts of one group of features."""
        if group.startswith(groups.USER):
            return self._attribute(group.removeprefix(groups.USER))
        if group in (groups.TARGET, groups.PASSIVE):
            return self._history(group)
        finders = {
            groups.RECENCY: self._recency,
            groups.FREQUENCY: self._frequency,
            groups.TREND: self._trend,
            groups.VOLUME: self._volume,
            groups.SPEND: self._spend,
        }
        # The other groups help the model, but no reader could tell which way they point.
        return finders[group]() if group in finders else self._habit(group)._replace(may_raise=False, may_lower=False)

    def _feature(self, name: str) -> Floats:
        return self.columns[name].values.astype(np.float64)

    def _recency(self) -> Facts:
        recency = self._feature("recency")
        user_gap = np.where(self._feature("active_days") >= _MIN_REGULAR_DAYS, self._feature("gap_mean"), np.inf)
        is_overdue = recency >= _CLEAR_RATIO * user_gap
        is_on_schedule = np.isfinite(user_gap) & (recency <= user_gap) & (recency < self.norms.window)
        is_late = is_overdue | ((recency > max(self.norms.gap, self.norms.window / 4)) & ~is_on_schedule)
        is_recent = recency <= np.minimum(user_gap, max(self.norms.gap / _CLEAR_RATIO, 1))
        if self.partition.snapshots.target_spec.target_actions:
            # Where the last visit was the last target action, that action's history tells of it.
            is_news = (self._feature("target_days") == 0) | (self._feature("target_recency") != recency)
            is_late &= is_news
            is_recent &= is_news
        missed_gap = np.where(recency > user_gap.round(), user_gap.round(), 0)
        return Facts(_recency, recency, missed_gap, may_raise=is_recent, may_lower=is_late)

    def _frequency(self) -> Facts:
        """Count the visits of the recent days or of the whole past. Under two visits a window are rare."""
        visits = self.partition.visits
        recent_days = max(_RECENT_DAYS, self.norms.window)
        rare_gap = max(self.norms.window / 2, 2)
        n_recent = totals_between(visits, np.ones(len(visits.days)), self.rows, -recent_days, 0)
        n_ever = self._feature("active_days")
        tenure = self._feature("age") + 1
        recent_span = np.minimum(tenure, recent_days)
        is_frequent_now = (n_recent >= _MIN_REGULAR_DAYS) & (n_recent * rare_gap >= recent_span)
        was_rare = (n_ever <= _FEW_DAYS) | ((n_ever < _MANY_DAYS) & (n_ever * rare_gap < tenure))
        tells_recent = np.where(self.is_lapsing, ~was_rare & (n_recent > 0), is_frequent_now)
        is_rare = np.where(tells_recent, ~is_frequent_now, was_rare)
        whole_span = np.where(tenure > recent_days, np.ceil(tenure / _MONTH_DAYS) * _MONTH_DAYS, tenure)
        span = np.where(tells_recent, recent_span, whole_span)
        # Without a span, the count is of all days.
        span[(n_ever < _MIN_REGULAR_DAYS) | (is_rare & (n_ever <= _FEW_DAYS) & (tenure <= recent_days))] = 0
        return Facts(
            partial(_frequency, recent_days),
            np.where(tells_recent, n_recent, n_ever),
            span,
            may_raise=~is_rare & (n_recent > 0),
            may_lower=is_rare,
        )

    def _trend(self) -> Facts:
        visits = self.partition.visits
        this_week = totals_between(visits, visits.events, self.rows, -7, 0).round()
        week_before = totals_between(visits, visits.events, self.rows, -14, -7).round()
        # An empty week would only repeat when the user was last seen.
        has_both = (this_week > 0) & (week_before > 0)
        return Facts(
            _trend,
            this_week,
            week_before,
            may_raise=has_both & (this_week >= _CLEAR_RATIO * week_before),
            may_lower=has_both & (week_before >= _CLEAR_RATIO * this_week),
        )

    def _volume(self) -> Facts:
        events_a_visit = (self._feature("total_events") / self._feature("active_days")).round()
        return self._against_usual(Facts(_volume, events_a_visit), "log_events_mean")

    def _spend(self) -> Facts:
        largest = round_amounts(np.expm1(self._feature("log_amount_max").clip(0)))
        return self._against_usual(Facts(_spend, largest), "log_amount_max")

    def _against_usual(self, facts: Facts, log_feature: str) -> Facts:
        """Let a plainly high value speak for a return, and a plainly low one against it."""
        usual = np.expm1(self.norms.means[log_feature])
        is_low = _CLEAR_RATIO * facts.first < usual
        return facts._replace(
            second=is_low.astype(np.float64), may_raise=facts.first > _CLEAR_RATIO * usual, may_lower=is_low
        )

    def _habit(self, group: str) -> Facts:
        if group.startswith(groups.ACTION):
            action = group.removeprefix(groups.ACTION)
            share = self._feature(f"share:{action}")
            return Facts(partial(_share, action), (100 * share).round().clip(min=np.where(share > 0, 1, 0)))
        if group == groups.WEEKDAYS:
            weekday = (self.rows.days - self._feature("recency")) % 7
            return Facts(lambda day, *_: f"last came on a {WEEKDAYS[int(day)].title()}", weekday)
        if group == groups.CLOCK:
            hours = np.floor(self._feature("last_hour"))
            return Facts(lambda hour, *_: f"last came between {hour:.0f}:00 and {hour + 1:.0f}:00", hours)
        commonest = (100 * self._feature("top_share")).round()
        return Facts(lambda percent, *_: f"{percent:.0f}% of events are their commonest action", commonest)

    def _history(self, group: str) -> Facts:
        actions = groups.quoted_actions(group, self.partition.snapshots.target_spec)
        days = self._feature(f"{group}_days")
        recency = self._feature(f"{group}_recency")
        facts = Facts(partial(_history, actions), days, recency * (days > 0))
        if group == groups.PASSIVE:
            return facts._replace(may_raise=False, may_lower=False)
        is_overdue = (days >= _MIN_REGULAR_DAYS) & (self._feature("target_recency_over_mean_gap") >= _CLEAR_RATIO)
        is_late = (days == 0) | (recency > self.norms.gap) | is_overdue
        is_weak = is_late | (self.is_lapsing & (days <= _FEW_DAYS))
        return facts._replace(may_raise=~is_weak, may_lower=is_weak)

    def _attribute(self, column: str) -> Facts:
        table = self.partition.snapshots.user_table
        assert table is not None
        values = table.text[column].gather(
            table.entries(self.partition.histories.users, self.rows.users, self.rows.days)
        )
        distinct = values.drop_nulls().unique().sort().to_list()
        ranks = values.rank("dense").fill_null(0).to_numpy().astype(np.float64)
        return Facts(lambda rank, *_: f"{column} is {distinct[int(rank) - 1] if rank else 'not known'}", ranks)


def stake_facts(usual_value: Floats, measure: str) -> Facts:
    """Return the facts of how much a lapse would cost."""
    if measure == "amount":
        return Facts(lambda amount, *_: f"{_money(amount)} of usual spend at stake", round_amounts(usual_value))
    return Facts(lambda days, *_: f"about {counted(days, 'active day')} at stake", usual_value.round().clip(1))


def round_amounts(amounts: Floats) -> Floats:
    """Round as amounts are shown, so that equal texts are made once."""
    return np.where(np.abs(amounts) < _CENTS_BELOW, amounts.round(2), amounts.round())


def _money(amount: float) -> str:
    return f"{amount:,.2f}" if abs(amount) < _CENTS_BELOW else f"{amount:,.0f}"


def _ago(days: float) -> str:
    return f"{counted(days, 'day')} ago" if days else "on the scoring day"


def _recency(days: float, missed_gap: float, _: bool) -> str:
    if not missed_gap:
        return f"last seen {_ago(days)}"
    return f"last seen {_ago(days)}, usually every {'day' if missed_gap == 1 else counted(missed_gap, 'day')}"


def _frequency(recent_days: int, n_days: float, span: float, raises: bool) -> str:
    if not span:
        return {1: "came only once", 2: "came only twice"}.get(int(n_days), f"came on only {n_days:.0f} days in all")
    count = f"only {n_days:.0f}" if n_days <= _FEW_DAYS and not raises else f"{n_days:,.0f}"
    if span > recent_days:
        return f"came on {count} days in {span / _MONTH_DAYS:.0f} months"
    return f"came on {count} of the last {span:.0f} days"


def _trend(this_week: float, week_before: float, _: bool) -> str:
    return f"{counted(this_week, 'event')} this week, {week_before:,.0f} the week before"


def _volume(events_a_visit: float, is_low: float, _: bool) -> str:
    return f"{'only ' if is_low else ''}{counted(events_a_visit, 'event')} a visit"


def _spend(largest: float, is_low: float, _: bool) -> str:
    if not largest:
        return "has spent nothing"
    return f"never spent over {_money(largest)} in a day" if is_low else f"has spent up to {_money(largest)} in a day"


def _history(actions: str, days: float, recency: float, raises: bool) -> str:
    if not days:
        return f"no {actions} yet"
    last = f"last {actions} {_ago(recency)}"
    if raises:
        return f"{actions} on {counted(days, 'day')}, most recently {_ago(recency)}"
    return f"{last}, and on only {counted(days, 'day')} in all" if days <= _FEW_DAYS else last


def _share(action: str, percent: float, *_: object) -> str:
    return f"{percent:.0f}% of events are {action!r}" if percent else f"no {action!r} yet"
