"""The part of training that looks past the headline's horizon: which models of the future to fit, and as of when."""

from dataclasses import replace

import numpy as np

from propense.activity.evaluation.backtest import backtest_list
from propense.activity.events.history import Histories
from propense.activity.features.lifecycle import LapseSpec
from propense.activity.features.target import TargetSpec
from propense.activity.fitting.future import FutureFit
from propense.activity.fitting.future_sample import sample_future
from propense.activity.fitting.horizons import Horizons
from propense.activity.fitting.level import with_seasonal_level
from propense.activity.fitting.prepare import LabelledLog
from propense.activity.fitting.sampling import SnapshotSample
from propense.activity.fitting.splits import Split
from propense.activity.forecaster import Forecast, Forecaster
from propense.activity.future.interval import TotalInterval
from propense.core.executor import Executor
from propense.metrics.losses import probabilities
from propense.training.insights import Tables

_SAMPLED_USERS = 30_000
"""The future is learned from, and the list is backtested on, at most so many users."""


class Outlook:
    """Samples a log's future once, and fits from that sample for the test, the backtest and the final model.

    Args:
        labelled: The log.
        target: What was asked for.
        lapse_window: The user's choice of the lapse window, if any.
        cycle: The days that cover a cycle of renewals, if the log has one.
        seed: Fixes the sample.
        executor: Where to run.
    """

    def __init__(
        self,
        labelled: LabelledLog,
        target: TargetSpec,
        lapse_window: int | None,
        cycle: int | None,
        seed: int,
        executor: Executor,
    ) -> None:
        self._snapshots = labelled.snapshots
        self._counts = labelled.label_counts
        self._log = log = labelled.snapshots.log
        self._target = target
        self._executor = executor
        self._users = log.sample_users(_SAMPLED_USERS, executor)
        horizons = Horizons.choose(target, log.last_day + 1 - log.first_day, lapse_window, cycle)
        self._knots = horizons.knots
        self.lapse = LapseSpec(window=horizons.lapse, measure="amount" if self._returns_have_amounts() else "days")
        measures = [self.lapse.measure, target.target] if target.is_numeric else [self.lapse.measure]
        windows = {min(window, horizons.longest_learned) for window in (*horizons.knots, self._counts.horizon)}
        self._sample = sample_future(labelled, self._users, windows, measures, cycle, seed, executor)

    def before_test(self, forecaster: Forecaster, split: Split) -> Forecaster:
        """Add to the first fit its level and any value model, from what was known before the test."""
        day = split.test.first_day
        if self._target.is_numeric:
            if split.n_periods == 1:
                fit = self._fit(self._log.last_day, forecaster, user_share=split.test.low)
            else:
                fit = self._fit(day, forecaster)
            future = fit.future(knots=(), totals=[(self._target.target, forecaster.horizon)])
            forecaster = replace(forecaster, future=future)
        return self._with_level(forecaster, day)

    def for_trial(self, tested: Forecaster, split: Split) -> tuple[Forecaster, int]:
        """Return a forecaster that can be graded on the asked horizon, and the last day that it has learned from."""
        horizon = self._target.horizon
        as_of = self._log.last_day - horizon
        if horizon == tested.horizon or not self._has_days_before(as_of):
            return tested, split.valid.last_day + tested.horizon
        earlier = replace(tested, seasons=self._counts.seasons(as_of))
        future = self._fit(as_of, earlier).future(knots=[horizon], totals=[(self._target.target, horizon)])
        return self._with_level(replace(earlier, future=future), as_of), as_of

    def complete(self, forecaster: Forecaster, labelled_rows: SnapshotSample) -> Forecaster:
        """Add the curve, the value models and any interval to the refitted headline."""
        target = self._target
        fit = self._fit(self._log.last_day, forecaster)
        totals = [(self.lapse.measure, self.lapse.window)]
        if target.is_numeric:
            totals.append((target.target, target.horizon))
        future = fit.future(knots=set(self._knots) - {forecaster.horizon}, totals=totals)
        forecaster = self._with_level(replace(forecaster, future=future), self._log.last_day)
        if not target.is_numeric:
            return forecaster
        if not forecaster.conditional_mean:
            return replace(forecaster, interval=fit.interval(future.value_model(target.target, target.horizon)))
        returned = labelled_rows.take(np.flatnonzero(labelled_rows.dataset.y))
        forecast = Forecast(forecaster, returned.observed, self._executor)
        expected = forecast.expected_total(target.target, target.horizon)
        interval = TotalInterval.fit(
            returned.totals, expected, probabilities(forecast.headline), returned.dataset.weights
        )
        return replace(forecaster, interval=interval)

    def backtest(self) -> Tables:
        """Return the backtest of the list of one lapse window ago, unless the days before it are too few."""
        window = self.lapse.window
        day = self._log.last_day - window
        if 2 * (day + 1 - self._log.first_day) < window or not self._has_days_before(day):
            return {}
        seasons = self._counts.seasons(day)
        future = FutureFit(self._sample, self._counts, day, seasons, self._executor).future([window], totals=())
        table = backtest_list(self._snapshots, self._users, day, self.lapse, future, seasons, self._executor)
        return {"backtest": table} if table.height else {}

    def _fit(self, as_of: int, forecaster: Forecaster, user_share: float = 1.0) -> FutureFit:
        return FutureFit(self._sample, self._counts, as_of, forecaster.seasons, self._executor, user_share)

    def _with_level(self, forecaster: Forecaster, day: int) -> Forecaster:
        return with_seasonal_level(
            forecaster, self._snapshots, self._users, self._counts, day, self.lapse, self._executor
        )

    def _has_days_before(self, day: int) -> bool:
        return bool((self._sample.observed.days < day).any())

    def _returns_have_amounts(self) -> bool:
        """Tell whether money is at stake. A target action may have none, although other actions do."""
        snapshots = self._snapshots
        last_day = self._log.last_day

        def of_partition(histories: Histories) -> bool:
            returns = snapshots.for_partition(histories).returns
            return bool((returns.amounts[returns.days <= last_day] > 0).any())

        return self._log.has_amounts and any(self._executor.map(of_partition, self._users))
