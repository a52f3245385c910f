"""Puts the features together: which ones a log gives, and their values for chosen rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from propense.activity.events.history import EventLog, Histories
from propense.activity.features import labels
from propense.activity.features.actions import action_features
from propense.activity.features.attributes import Attribute, UserTable, attribute_features
from propense.activity.features.core import core_features
from propense.activity.features.decay import frequency_features, size_features, value_features
from propense.activity.features.rhythm import rhythm_features
from propense.activity.features.scales import Column, Columns, Scale
from propense.activity.features.target import TargetSpec, action_mask
from propense.activity.features.visits import SnapshotRows, Visits, age_recency_count, visits_of
from propense.core.arrays import Floats, Ints

WEEKDAYS = ("thursday", "friday", "saturday", "sunday", "monday", "tuesday", "wednesday")  # From day 0.
_ARRIVAL_DAYS = 28
"""Users who first came this long after the log's start, or longer, are all alike to ``arrival``."""


@dataclass(frozen=True)
class FeatureSpec:
    """What the features take from the log as a whole. Given this, they depend on the user's past alone."""

    first_day: int
    horizon: int
    """The length of the window that features such as ``coverage`` speak of, which is the headline's."""
    actions: tuple[str, ...]
    """The actions that have features."""
    has_amounts: bool
    has_clock: bool
    attributes: tuple[Attribute, ...] = ()
    left_out: Mapping[str, str] = field(default_factory=dict)
    """The columns of the user table that give no feature, each with the reason, as a clause."""
    leaks: tuple[str, ...] = ()
    """Those of them that were left out because they follow the log's future."""


class Snapshots:
    """Takes snapshots of a log's users, one partition at a time.

    Args:
        log: The events.
        target_spec: What the labels are, and which actions are no visit.
        feature_spec: What the default features need. Without it, only the core ten are computed.
        users: The table that the attributes of `feature_spec` are read from.
    """

    def __init__(
        self,
        log: EventLog,
        target_spec: TargetSpec,
        feature_spec: FeatureSpec | None = None,
        users: UserTable | None = None,
    ) -> None:
        self.log = log
        self.target_spec = target_spec
        self.feature_spec = feature_spec
        self.user_table = users
        # These three have an entry for each action code of the log.
        self.is_target = action_mask(log, target_spec.target_actions)
        self.is_passive = action_mask(log, (*target_spec.passive_actions, *log.passive_actions)) & ~self.is_target
        self.action_slots = _action_slots(log, feature_spec.actions if feature_spec else ())

    def for_partition(self, histories: Histories, *, detailed: bool = True) -> "PartitionSnapshots":
        """Prepare one partition. Without `detailed` it serves only to choose and label rows."""
        detailed = detailed and (self.feature_spec is not None or self.target_spec.target == "amount")
        visits = visits_of(histories, ~self.is_passive, detailed=detailed)
        returns = visits_of(histories, self.is_target, detailed=detailed) if self.target_spec.target_actions else visits
        return PartitionSnapshots(snapshots=self, histories=histories, visits=visits, returns=returns)


def _action_slots(log: EventLog, actions: tuple[str, ...]) -> Ints:
    """Return the index in `actions` of each action code of the log, or ``len(actions)`` if it is not there."""
    codes = log.action_codes(actions)
    slots = np.full(len(log.actions), len(actions))
    slots[codes[codes >= 0]] = np.flatnonzero(codes >= 0)
    return slots


@dataclass(frozen=True)
class PartitionSnapshots:
    """One partition's users, ready for any scoring days."""

    snapshots: Snapshots
    histories: Histories
    visits: Visits
    returns: Visits
    """The days that count as being back."""

    def rows_on(self, days: Ints) -> SnapshotRows:
        """Return a row for every eligible user on each of the rising `days`."""
        return labels.rows_on(self.visits, days, self.snapshots.target_spec.active_within)

    def sample_rows(self, days: Ints, rates: Floats, phases: Floats) -> tuple[SnapshotRows, Ints]:
        """Return a sample of the rows on `days`, and the number of all rows. See `labels.sample_rows`."""
        spec = self.snapshots.target_spec
        return labels.sample_rows(self.visits, self.returns, days, rates, phases, spec.horizon, spec.active_within)

    def labels(self, rows: SnapshotRows) -> Ints:
        """Return each row's label, which means something only if its window ends within the log."""
        return labels.label_rows(self.returns, rows, self.snapshots.target_spec.horizon)

    def totals(self, rows: SnapshotRows) -> Floats:
        """Return each row's numeric target, over the same window as its label. Amounts are net of refunds."""
        spec = self.snapshots.target_spec
        totals = [labels.window_totals(days, values, rows, spec.horizon) for days, values in self.series(spec.target)]
        return np.sum(totals, axis=0)  # type: ignore[no-any-return]

    def series(self, measure: str) -> list[tuple[Visits, Floats]]:
        """Return the days and the values that a total of ``amount``, ``events`` or ``days`` with a return adds up.

        The returns come first. Amounts also have the refunds of other days.
        """
        returns = self.returns
        if measure == "amount":
            return [(returns, returns.amounts), *((refunds, refunds.amounts) for refunds in self._refunds)]
        return [(returns, returns.events if measure == "events" else np.ones(len(returns.days)))]

    @cached_property
    def _refunds(self) -> list[Visits]:
        if not self.histories.refunds:
            return []
        snapshots = self.snapshots
        is_counted = snapshots.is_target if snapshots.target_spec.target_actions else np.ones_like(snapshots.is_target)
        return [visits_of(self.histories.refunds, is_counted, detailed=True)]

    def features(self, rows: SnapshotRows) -> Columns:
        """Return the features of `rows`, from the events up to and including each row's day."""
        snapshots = self.snapshots
        target_spec = snapshots.target_spec
        feature_spec = snapshots.feature_spec
        columns = core_features(self.histories, self.visits, rows, ~snapshots.is_passive)
        if feature_spec is None:
            return columns
        age = columns["age"].values
        columns |= self._visit_features(rows, age, columns["recency"].values, feature_spec)
        if target_spec.target_actions:
            columns |= self._action_set_features("target_", self.returns, rows, age, feature_spec.horizon)
        if target_spec.is_numeric:
            _, return_recency, _ = age_recency_count(self.returns, rows)
            returns, values = self.series(target_spec.target)[0]
            columns |= value_features(returns, values, rows, age, return_recency, feature_spec.horizon)
        if target_spec.passive_actions:
            passive_days = visits_of(self.histories, snapshots.is_passive)
            columns |= self._action_set_features("passive_", passive_days, rows, age, feature_spec.horizon)
        if feature_spec.actions:
            columns |= action_features(self.histories, rows, feature_spec.actions, snapshots.action_slots)
        if snapshots.user_table is not None:
            entries = snapshots.user_table.entries(self.histories.users, rows.users, rows.days)
            columns |= attribute_features(snapshots.user_table, feature_spec.attributes, entries)
        return columns

    def _visit_features(self, rows: SnapshotRows, age: Floats, recency: Floats, feature_spec: FeatureSpec) -> Columns:
        """Return the features of how often, how regularly and for how much the user comes."""
        visits = self.visits
        horizon = feature_spec.horizon
        # Whoever shows up in a log's first days is mostly a regular; whoever first shows up later is not.
        arrival = (rows.days - age - feature_spec.first_day).clip(0, _ARRIVAL_DAYS)
        columns = {"arrival": Column(arrival, Scale.LOG)}
        columns |= frequency_features(visits, rows, age, recency, horizon)
        columns |= rhythm_features(visits, rows, horizon)
        columns |= size_features("events", visits.events, visits, rows, age, recency)
        if feature_spec.has_amounts:
            columns |= size_features("amount", visits.amounts, visits, rows, age, recency)
        if feature_spec.has_clock:
            minutes = size_features("minutes", visits.last_minutes - visits.first_minutes, visits, rows, age, recency)
            columns |= {name: minutes[name] for name in ("log_minutes_h7", "log_minutes_last", "log_minutes_mean")}
            _, _, n_visits = age_recency_count(visits, rows)
            last_visit = visits.starts[rows.users] + n_visits.astype(np.int64) - 1
            columns["last_hour"] = Column(visits.last_minutes[last_visit] / 60, Scale.PLAIN)
        if horizon % 7:
            for weekday, name in enumerate(WEEKDAYS):
                columns[f"on_{name}"] = Column((rows.days % 7 == weekday).astype(np.float64), Scale.PLAIN)
        else:  # A window of whole weeks has every weekday equally often.
            del columns["weekday_fit"]
        return columns

    def _action_set_features(
        self, prefix: str, days: Visits, rows: SnapshotRows, user_age: Floats, horizon: int
    ) -> Columns:
        """Return the recency and frequency of the `days` with certain actions, of which a user may have none.

        With t_1 ... t_n those days up to the scoring day D, these come before the `frequency_features`::

            never                  1 if n = 0
            recency                D - t_n, or user_age + 1 if n = 0
            days                   n
            rate                   (n + 0.1) / (max(D - t_1, user_age) + 2)
            recency_over_mean_gap  (D - t_n) (n - 1) / (t_n - t_1), or 0 if n < 2
        """
        age, recency, count = age_recency_count(days, rows)
        never = count == 0
        columns = {
            "never": Column(never.astype(np.float64), Scale.PLAIN),
            "recency": Column(np.where(never, user_age + 1, recency), Scale.LOG),
            "days": Column(count, Scale.LOG),
            "rate": Column((count + 0.1) / (np.maximum(age, user_age) + 2), Scale.RATE),
            "recency_over_mean_gap": Column(recency * (count - 1).clip(0) / (age - recency).clip(1), Scale.LOG),
        }
        columns |= frequency_features(days, rows, age, recency, horizon)
        return {prefix + name: column for name, column in columns.items()}
