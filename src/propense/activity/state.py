"""What training leaves behind, and so what a model file holds."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from propense.activity.evaluation.baselines import RecencyRule
from propense.activity.events.columns import EventColumns
from propense.activity.features.groups import feature_groups_of
from propense.activity.features.lifecycle import LapseSpec
from propense.activity.features.snapshots import FeatureSpec
from propense.activity.features.target import TargetSpec
from propense.activity.fitting.splits import Split
from propense.activity.forecaster import Forecaster
from propense.activity.segments import Segments
from propense.health.findings import Health
from propense.io.account import InputAccount
from propense.metrics.evaluation import Metrics, RegressionMetrics
from propense.training.config import LearnerConfig


@dataclass(frozen=True)
class ActivityTrainingInfo:
    """What was read, and how the model did on the test rows before its refit."""

    events: int
    users: int
    first_day: int
    last_day: int
    typical_gap: float | None
    """The median, over users who came more than once, of their mean days between visits."""
    split: Split
    snapshots: int
    """The number of labelled snapshots in the log."""
    snapshots_used: int
    return_rate: float
    """The share of all labelled snapshots that end in a return."""
    test: Metrics
    test_totals: RegressionMetrics | None
    cycle: int | None = None
    """Where returns keep to a cycle, as renewals do, the days that cover one."""
    longest_absence: int | None = None
    """The most days in a row on which any user was not back."""


@dataclass(frozen=True)
class UsualRisk:
    """The user whom reasons compare with: the average of those who are not gone."""

    attributions: tuple[float, ...]
    """Each feature group's mean attribution to the log-odds of not lapsing."""
    value: float | None
    """The mean usual value of those who have any. A model of format 1 does not know it."""


@dataclass(frozen=True)
class ActivityState:
    """An activity model. It holds no events and no user IDs."""

    columns: EventColumns
    target_spec: TargetSpec
    feature_spec: FeatureSpec
    features: tuple[str, ...]
    known_actions: tuple[str, ...] | None
    """The actions that training saw, or None where there were too many to keep."""
    days_needed: int
    """The length of the shortest log whose features are like those of training."""
    learner: LearnerConfig
    forecaster: Forecaster
    recency_rule: RecencyRule
    segments: Segments
    mean_attributions: tuple[float, ...]
    """Each feature group's mean attribution among active users, which an explanation is measured from."""
    training: ActivityTrainingInfo
    health: Health
    tables: Mapping[str, pl.DataFrame]
    """What the report shows, by name."""
    accounts: tuple[InputAccount, ...]
    """The account of the log, and then of any table of users."""
    lapse: LapseSpec
    usual_risk: UsualRisk

    @property
    def tested_target(self) -> TargetSpec:
        """What the test figures are of. Its horizon is shorter than the asked one where the log could not test that."""
        return replace(self.target_spec, horizon=self.forecaster.horizon)

    def __post_init__(self) -> None:
        # Scoring no rows raises an error if the fields do not fit together, as in a damaged file.
        no_rows = np.zeros((len(self.features), 0), np.float32)
        self.forecaster.check(no_rows)
        self.forecaster.check_windows(self.target_spec, self.lapse)
        self.segments.assign(no_rows, self.features)
        groups = feature_groups_of(self.features, self.feature_spec.attributes, self.target_spec.target)
        if not len(groups.names) == len(self.mean_attributions) == len(self.usual_risk.attributions):
            raise ValueError("the mean attributions are of other features")


class StateBeforeRefit(ActivityState):
    """A model as it was tested, which can be evaluated but cannot score."""

    def __post_init__(self) -> None:
        """Check nothing, since it lacks the models of the lapse and never comes from a file."""
