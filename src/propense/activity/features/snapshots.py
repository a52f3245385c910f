"""Puts the features together: which ones a log gives, and their values for chosen rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from propense.activity.events.history import EventLog, Histories
from propense.activity.features import labels
from propense.activity.features.actions import action_features
from propense.activity.features.attributes import Attribute, UserTable, attribute_features
from propense.activity.features.core import core_features
from propense.activity.features.decay import frequency_features, level_features, value_features
from propense.activity.features.rhythm import history_of, rhythm_features
from propense.activity.features.scales import Column, Columns, Scale
from propense.activity.features.target import TargetSpec, among
from propense.activity.features.visits import SnapshotRows, Visits, visits_of
from propense.core.arrays import Floats, Ints

WEEKDAYS = ("thursday", "friday", "saturday", "sunday", "monday", "tuesday", "wednesday")  # From day 0.
_ARRIVAL_DAYS = 28


@dataclass(frozen=True)
class FeatureSpec:
    """What the features take from the log as a whole. Given this, they depend on the user's past alone."""

    first_day: int
    actions: tuple[str, ...]
    has_amounts: bool
    has_clock: bool
    attributes: tuple[Attribute, ...] = ()
    left_out: Mapping[str, str] = field(default_factory=dict)
    """The columns of the user table that give no feature, each with the reason, as a clause."""
    leaks: tuple[str, ...] = ()
    """Those of them that were left out because they follow the log's future."""


class Snapshots:
    """Takes snapshots of a log's users, one partition at a time. Without a vocabulary: the core ten."""

    def __init__(
        self, log: EventLog, question: TargetSpec, vocabulary: FeatureSpec | None = None, users: UserTable | None = None
    ) -> None:
        self.log, self.target_spec, self.feature_spec, self.users = log, question, vocabulary, users
        self.is_target = among(log, question.target_actions)
        self.is_passive = among(log, (*question.passive_actions, *log.passive_actions)) & ~self.is_target
        names = vocabulary.actions if vocabulary else ()
        codes = log.action_codes(names)
        self.action_slots = np.full(len(log.actions), len(names))
        self.action_slots[codes[codes >= 0]] = np.flatnonzero(codes >= 0)

    def of(self, histories: Histories, *, detailed: bool = True) -> "PartitionSnapshots":
        """Prepare one partition. Without `detailed` it serves only to choose and label rows."""
        detailed = detailed and (self.feature_spec is not None or self.target_spec.target == "amount")
        visits = visits_of(histories, ~self.is_passive, detailed=detailed)
        returns = visits_of(histories, self.is_target, detailed=detailed) if self.target_spec.target_actions else visits
        return PartitionSnapshots(self, histories, visits, returns)


@dataclass(frozen=True)
class PartitionSnapshots:
    """One partition's users, ready for any scoring days."""

    snapshots: Snapshots
    histories: Histories
    visits: Visits
    returns: Visits
    """The days that count as being back."""

    def rows_on(self, days: Ints) -> SnapshotRows:
        """Every user that the question is asked about, on each of `days`."""
        return labels.rows_on(self.visits, days, self.snapshots.target_spec.active_within)

    def draw_rows(self, days: Ints, rates: Floats, phases: Floats) -> tuple[SnapshotRows, Ints]:
        """A sample of the rows on `days`, and the number of all rows by day and label."""
        question = self.snapshots.target_spec
        return labels.draw_rows(
            self.visits, self.returns, days, rates, phases, question.horizon, question.active_within
        )

    def labels(self, rows: SnapshotRows) -> Ints:
        """Meaningful only for days whose horizon ends within the log."""
        return labels.label_rows(self.returns, rows, self.snapshots.target_spec.horizon)

    def totals(self, rows: SnapshotRows) -> Floats:
        """The numeric target, for the same days as `labels`."""
        question = self.snapshots.target_spec
        totals = labels.totals_ahead(self.returns, self._values, rows, question.horizon)
        if question.target == "amount" and self.histories.refunds:
            is_counted = self.snapshots.is_target if question.target_actions else np.ones_like(self.snapshots.is_target)
            refunds = visits_of(self.histories.refunds, is_counted, detailed=True)
            totals += labels.totals_ahead(refunds, refunds.amounts, rows, question.horizon)
        return totals

    @property
    def _values(self) -> Floats:
        return self.returns.amounts if self.snapshots.target_spec.target == "amount" else self.returns.events

    def features(self, rows: SnapshotRows) -> Columns:
        """The features of `rows`, from events up to each row's day."""
        whole = self.snapshots
        columns = core_features(self.histories, self.visits, rows, ~whole.is_passive)
        if whole.feature_spec is None:
            return columns
        age, recency = columns["age"].values, columns["recency"].values
        columns |= self._habits(rows, age, recency, whole.feature_spec)
        if whole.target_spec.target_actions:
            columns |= self._of_some_actions("target_", self.returns, rows, age)
        if whole.target_spec.is_numeric:
            since = history_of(self.returns, rows)[1]
            columns |= value_features(self.returns, self._values, rows, age, since, whole.target_spec.horizon)
        if whole.target_spec.passive_actions:
            columns |= self._of_some_actions("passive_", visits_of(self.histories, whole.is_passive), rows, age)
        if whole.feature_spec.actions:
            columns |= action_features(self.histories, rows, whole.feature_spec.actions, whole.action_slots)
        if whole.users is not None:
            entries = whole.users.entries(self.histories.users, rows.users, rows.days)
            columns |= attribute_features(whole.users, whole.feature_spec.attributes, entries)
        return columns

    def _habits(self, rows: SnapshotRows, age: Floats, recency: Floats, vocabulary: FeatureSpec) -> Columns:
        visits, horizon = self.visits, self.snapshots.target_spec.horizon
        # Whoever shows up in a log's first days is mostly a regular; whoever first shows up later is not.
        arrival = (rows.days - age - vocabulary.first_day).clip(0, _ARRIVAL_DAYS)
        columns = {"arrival": Column(arrival, Scale.LOG)}
        columns |= frequency_features(visits, rows, age, recency, horizon)
        columns |= rhythm_features(visits, rows, horizon)
        columns |= level_features("events", visits.events, visits, rows, age, recency)
        if vocabulary.has_amounts:
            columns |= level_features("amount", visits.amounts, visits, rows, age, recency)
        if vocabulary.has_clock:
            minutes = level_features("minutes", visits.closed - visits.opened, visits, rows, age, recency)
            columns |= {name: minutes[name] for name in ("log_minutes_h7", "log_minutes_last", "log_minutes_mean")}
            last = visits.starts[rows.users] + history_of(visits, rows)[2].astype(np.int64) - 1
            columns["last_hour"] = Column(visits.closed[last] / 60, Scale.PLAIN)
        if horizon % 7:
            for weekday, name in enumerate(WEEKDAYS):
                columns[f"on_{name}"] = Column((rows.days % 7 == weekday).astype(np.float64), Scale.PLAIN)
        else:
            del columns["weekday_fit"]
        return columns

    def _of_some_actions(self, prefix: str, days: Visits, rows: SnapshotRows, user_age: Floats) -> Columns:
        """Recency and frequency of the days with certain actions, which a user may never have had."""
        age, recency, count = history_of(days, rows)
        never = count == 0
        columns = {
            "never": Column(never.astype(np.float64), Scale.PLAIN),
            "recency": Column(np.where(never, user_age + 1, recency), Scale.LOG),
            "days": Column(count, Scale.LOG),
            "rate": Column((count + 0.1) / (np.maximum(age, user_age) + 2), Scale.RATE),
            "recency_over_mean_gap": Column(recency * (count - 1).clip(0) / (age - recency).clip(1), Scale.LOG),
        }
        columns |= frequency_features(days, rows, age, recency, self.snapshots.target_spec.horizon)
        return {prefix + name: column for name, column in columns.items()}
