"""The scores and reasons of one partition's users."""

from functools import cached_property

import numpy as np
import polars as pl

from propense.activity.features import groups
from propense.activity.features.lifecycle import GONE
from propense.activity.features.reasons import FactFinder, Facts, Norms, stake_facts
from propense.activity.features.snapshots import PartitionSnapshots
from propense.activity.forecaster import Forecast
from propense.activity.scoring.risk import DaySnapshots, risk_columns
from propense.activity.state import ActivityState
from propense.core.arrays import Bools, Floats, Ints
from propense.core.executor import Executor
from propense.learners.attributions import Attributions
from propense.metrics.losses import probabilities
from propense.task.reasons import top_reasons

_DIRECTIONS = ("more at risk", "less at risk")
"""Of what lowers the chance of a return, and of what raises it."""
_LAST_RESORT = 1e-9
"""The contribution of a reason that is given only for want of any other."""
_PLAIN_FACT = 0.1
"""The least that a plainly long or short absence counts for, in log-odds."""
_PRECEDENCE = 100.0
"""More than any contribution, so adding it moves a reason ahead of all that lack it."""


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
        strengths = self._reason_strengths(is_gone=risk["status"].to_numpy() == GONE)
        return table.hstack(top_reasons(strengths, n_reasons, self.describe, _DIRECTIONS))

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
    def _is_lapsing(self) -> Bools:
        return self.forecast.log_odds(self._model.lapse.window) <= 0

    @cached_property
    def _facts(self) -> list[Facts]:
        model = self._model
        window = model.lapse.window
        norms = Norms(
            gap=max(min(model.training.typical_gap or window, window / 2), 1),
            window=window,
            means=dict(zip(model.segments.features, model.segments.means.tolist(), strict=True)),
        )
        finder = FactFinder(
            partition=self._partition, rows=self.rows, columns=self._columns, norms=norms, is_lapsing=self._is_lapsing
        )
        return [*map(finder.of, self.grouping.names), stake_facts(self._usual_value, model.lapse.measure)]

    def _reason_strengths(self, is_gone: Bools) -> Floats:
        """Return how strongly each group, and then the value at stake, speaks against a lapse: (rows, groups + 1)."""
        names = self.grouping.names
        strengths = self._group_strengths()
        stake = np.zeros(len(is_gone))
        if usual_value := self._model.usual_risk.value:
            stake = -np.log(np.maximum(self._usual_value / usual_value, 1))
        if groups.SPEND in names:
            # A high spend is told once, as what is at stake.
            strengths[names.index(groups.SPEND), stake < 0] = 0
        strengths[:, is_gone] = strengths[:, is_gone].clip(max=0)

        # Whoever is likely to lapse gets the main cause first, and then all else that adds to the risk.
        lapsing = np.flatnonzero(self._is_lapsing)
        absence = names.index(groups.TARGET if groups.TARGET in names else groups.RECENCY)
        lapse = self._model.lapse
        is_long_away = self._observed.pasts[lapse.measure].recency[lapsing] >= lapse.window
        main_causes = np.where(is_long_away, absence, strengths[:, lapsing].argmin(axis=0))
        strengths = np.vstack([strengths, stake])
        strengths[self._is_lapsing & (strengths < -_PLAIN_FACT / 2)] -= _PRECEDENCE
        has_cause = strengths[main_causes, lapsing] < 0
        strengths[main_causes[has_cause], lapsing[has_cause]] -= 2 * _PRECEDENCE
        return np.ascontiguousarray(strengths.T)

    def _group_strengths(self) -> Floats:
        """Return what each group adds to the log-odds of not lapsing: (groups, rows).

        Features stand in for each other, so a group may point against its own facts. That makes no reason, and is 0.
        """
        model = self._model
        names = self.grouping.names
        window = model.lapse.window
        attributions = self.forecast.attributions(window, self.grouping).centred(model.usual_risk.attributions)
        strengths = np.array(list(map(_if_plausible, attributions.values.T, self._facts)))
        # In many logs the average user lapses, so being above that average does not explain a status. The groups that
        # count returns therefore also share the log-odds against even chances.
        of_returns = [groups.TARGET] if groups.TARGET in names else [groups.RECENCY, groups.FREQUENCY]
        share = self.forecast.log_odds(window) / len(of_returns)
        for name in of_returns:
            group = names.index(name)
            facts = self._facts[group]
            strengths[group] += _if_plausible(share + np.where(self._is_lapsing, -_PLAIN_FACT, _PLAIN_FACT), facts)
            least = _LAST_RESORT if name == groups.FREQUENCY else _PLAIN_FACT
            strengths[group] += np.select([facts.may_lower, facts.may_raise], [-least, least])
        return strengths


def _if_plausible(contributions: Floats, facts: Facts) -> Floats:
    """Return the contributions that point the same way as their facts, and 0 for the others."""
    return np.where(np.where(contributions > 0, facts.may_raise, facts.may_lower), contributions, 0)
