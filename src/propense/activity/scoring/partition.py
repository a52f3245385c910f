"""The scores and reasons of one partition's users."""

from functools import cached_property

import numpy as np
import polars as pl

from propense.activity.features import groups
from propense.activity.features.reasons import FactFinder, Facts, Norms, stake_facts
from propense.activity.features.snapshots import PartitionSnapshots
from propense.activity.forecaster import Forecast
from propense.activity.scoring.risk import DaySnapshots, risk_columns
from propense.activity.state import ActivityState
from propense.core.arrays import Floats, Ints
from propense.core.executor import Executor
from propense.learners.attributions import Attributions
from propense.metrics.losses import probabilities
from propense.task.reasons import top_reasons

_DIRECTIONS = ("more at risk", "less at risk")
"""Of what lowers the chance of a return, and of what raises it."""
_LAST_RESORT = 1e-9
"""The contribution of a reason that is given only for want of any other."""


class ScoredPartition:
    """The features, scores and reasons of one partition's users on the log's last complete day."""

    def __init__(self, model: ActivityState, partition: PartitionSnapshots) -> None:
        target = model.target_spec
        self._model = model
        self._partition = partition
        self._day = partition.snapshots.log.last_day
        measures = [target.target] if target.is_numeric else []
        self.rows, self._columns, self._observed, self._usual_value = DaySnapshots.of(
            partition, self._day, model.lapse, measures
        )
        self.forecast = Forecast(model.forecaster, self._observed, Executor(1))
        self.grouping = groups.feature_groups_of(model.features, model.feature_spec.attributes, target.target)

    @cached_property
    def attributions(self) -> Attributions:
        """What each group of features adds to the target, against the average active user of training."""
        model = self._model
        return self.forecast.target_attributions(model.target_spec, self.grouping).centred(model.mean_attributions)

    def describe(self, group: int, rows: Ints, raises: bool) -> tuple[pl.Series, Ints]:
        """Put one group's facts into words for some rows. The group after the last is the value at stake."""
        return self._facts[group].texts(rows, raises)

    def table(self, n_reasons: int, horizons: tuple[int, ...] = ()) -> pl.DataFrame:
        """Return one row a user, with statuses and segments still as numbers. `format_scores` finishes it."""
        model = self._model
        lapse = model.lapse
        probability = probabilities(self.forecast.log_odds(model.target_spec.horizon))
        past = self._observed.pasts[lapse.measure]
        risk = risk_columns(
            lapse, self.forecast.log_odds(lapse.window), past, self._usual_value, model.training.typical_gap
        )
        table = risk.with_columns(
            user=self._partition.histories.users.gather(self.rows.users),
            probability=probability,
            last_seen=pl.Series(self.rows.days - self._columns["recency"].values).cast(pl.Date),
            segment=model.segments.assign(self._observed.x, model.features).astype(np.uint8),
            **self._future_columns(horizons),
            **self._total_columns(probability),
        )
        if not n_reasons:
            return table
        return table.hstack(top_reasons(self._reason_strengths(), n_reasons, self.describe, _DIRECTIONS))

    def _future_columns(self, horizons: tuple[int, ...]) -> dict[str, pl.Series | pl.Expr]:
        lapse = self._model.lapse
        if self._model.forecaster.future is None:
            return {"expected_value": pl.lit(None, pl.Float64), "next_visit": pl.lit(None, pl.Date)}
        curves = self.forecast.curves(until=max((lapse.window, *horizons)))
        median_days = pl.Series(curves.median_days())
        return {
            "expected_value": pl.Series(self.forecast.value(lapse.measure, lapse.window).round(4)),
            "next_visit": pl.when(median_days <= lapse.window).then(self._day + median_days).cast(pl.Date),
            **{f"probability_{horizon}": pl.Series(curves.probability(horizon)) for horizon in horizons},
        }

    def _total_columns(self, probability: Floats) -> dict[str, pl.Series | pl.Expr]:
        target = self._model.target_spec
        if not target.is_numeric:
            return {}
        expected = self.forecast.expected_total(target.target, target.horizon)
        interval = self._model.forecaster.interval
        ends = map(pl.Series, interval(expected, probability)) if interval else [pl.lit(None, pl.Float64)] * 2
        return {"expected": pl.Series(expected), **dict(zip(("expected_low", "expected_high"), ends, strict=True))}

    @cached_property
    def _facts(self) -> list[Facts]:
        model = self._model
        window = model.lapse.window
        norms = Norms(
            gap=max(min(model.training.typical_gap or window, window / 2), 1),
            means=dict(zip(model.segments.features, model.segments.means.tolist(), strict=True)),
        )
        finder = FactFinder(partition=self._partition, rows=self.rows, columns=self._columns, norms=norms)
        return [*map(finder.of, self.grouping.names), stake_facts(self._usual_value, model.lapse.measure)]

    def _reason_strengths(self) -> Floats:
        """Return what each group adds to the log-odds of not lapsing, and then what a high value takes from them.

        Features stand in for each other, so a group may point against its own facts. That makes no reason, and is 0.
        """
        model = self._model
        values = (
            self.forecast.attributions(model.lapse.window, self.grouping).centred(model.usual_risk.attributions).values
        )
        strengths = np.zeros((len(self._facts), len(values)))
        for strength, contribution, facts in zip(strengths, values.T, self._facts, strict=False):
            strength[:] = contribution * np.where(contribution > 0, facts.may_raise, facts.may_lower)
        if model.usual_risk.value:
            strengths[-1] = -np.log(np.maximum(self._usual_value / model.usual_risk.value, 1))
        recency = self.grouping.names.index(groups.RECENCY)
        strengths[recency] += np.where(self._facts[recency].may_raise, _LAST_RESORT, -_LAST_RESORT)
        return np.ascontiguousarray(strengths.T)
