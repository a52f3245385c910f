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
_MIN_REGULAR_DAYS = 3
"""With fewer visits a user has no habit to speak of."""
_CENTS_BELOW = 10
"""Larger amounts are shown without decimals."""


@dataclass(frozen=True)
class Norms:
    """What is usual among all users."""

    gap: float
    """The days between returns. Nobody who has been away for longer was seen lately."""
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

    def of(self, group: str) -> Facts:
        """Return the facts of one group of features."""
        if group.startswith(groups.USER):
            return self._attribute(group.removeprefix(groups.USER))
        if group.startswith(groups.ACTION):
            action = group.removeprefix(groups.ACTION)
            share = self._feature(f"share:{action}")
            return Facts(partial(_share, action), (100 * share).round().clip(min=np.where(share > 0, 1, 0)))
        if group in (groups.TARGET, groups.PASSIVE):
            return self._history(group)
        finders = {
            groups.RECENCY: self._recency,
            groups.FREQUENCY: self._frequency,
            groups.TREND: self._trend,
            groups.VOLUME: self._volume,
            groups.SPEND: self._spend,
        }
        # The other groups help the model, but give nobody a reason to be contacted.
        return finders[group]() if group in finders else self._habit(group)._replace(may_raise=False, may_lower=False)

    def _feature(self, name: str) -> Floats:
        return self.columns[name].values.astype(np.float64)

    def _recency(self) -> Facts:
        recency = self._feature("recency")
        own_gap = np.where(self._feature("active_days") >= _MIN_REGULAR_DAYS, self._feature("gap_mean"), np.inf)
        is_late = recency > np.minimum(own_gap, self.norms.gap)
        missed_gap = np.where(recency > own_gap.round(), own_gap.round(), 0)
        return Facts(_recency, recency, missed_gap, may_raise=~is_late, may_lower=is_late)

    def _frequency(self) -> Facts:
        visits = self.partition.visits
        recent = totals_between(visits, np.ones(len(visits.days)), self.rows, -_RECENT_DAYS, 0)
        ever = self._feature("active_days")
        is_rare = (ever == 1) | (recent * self.norms.gap < np.minimum(self._feature("age") + 1, _RECENT_DAYS))
        return Facts(_frequency, recent, ever, may_raise=(ever >= _MIN_REGULAR_DAYS) | ~is_rare, may_lower=is_rare)

    def _trend(self) -> Facts:
        visits = self.partition.visits
        this_week = totals_between(visits, visits.events, self.rows, -7, 0).round()
        week_before = totals_between(visits, visits.events, self.rows, -14, -7).round()
        return Facts(_trend, this_week, week_before, this_week > week_before, this_week < week_before)

    def _volume(self) -> Facts:
        events_a_visit = (self._feature("total_events") / self._feature("active_days")).round()
        usual = np.expm1(self.norms.means["log_events_mean"]).round()
        return Facts(_volume, events_a_visit, may_raise=events_a_visit > usual, may_lower=events_a_visit < usual)

    def _spend(self) -> Facts:
        log_largest = self._feature("log_amount_max").clip(0)
        is_large = log_largest > self.norms.means["log_amount_max"]
        return Facts(_spend, round_amounts(np.expm1(log_largest)), may_raise=is_large, may_lower=~is_large)

    def _habit(self, group: str) -> Facts:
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
            return facts
        is_late = (days == 0) | (recency > self.norms.gap) | (self._feature("target_recency_over_mean_gap") > 1)
        return facts._replace(may_raise=~is_late, may_lower=is_late)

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
    return Facts(lambda days, *_: f"{counted(days, 'usual visit')} at stake", usual_value.round().clip(1))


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


def _frequency(recent: float, ever: float, raises: bool) -> str:
    if ever == 1:
        return "came only once"
    if raises or recent == ever:
        return f"came on {ever:,.0f} days in all"
    return f"came on {f'{recent:.0f}' if recent else 'none'} of the last {_RECENT_DAYS} days"


def _trend(this_week: float, week_before: float, _: bool) -> str:
    return f"{counted(this_week, 'event')} this week, {week_before:,.0f} the week before"


def _volume(events_a_visit: float, *_: object) -> str:
    return f"usually {counted(events_a_visit, 'event')} a visit"


def _spend(largest: float, _: float, raises: bool) -> str:
    if not largest:
        return "has spent nothing"
    return f"has spent up to {_money(largest)} in a day" if raises else f"never spent over {_money(largest)} in a day"


def _history(actions: str, days: float, recency: float, _: bool) -> str:
    return f"last {actions} {_ago(recency)}, on {counted(days, 'day')} in all" if days else f"no {actions} yet"


def _share(action: str, percent: float, *_: object) -> str:
    return f"{percent:.0f}% of events are {action!r}" if percent else f"no {action!r} yet"
