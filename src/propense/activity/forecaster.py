"""From a user's features to their chance of a return within any horizon, and the total to expect of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from propense.activity.features.groups import Grouping
from propense.activity.features.lifecycle import LapseSpec
from propense.activity.features.past import Past
from propense.activity.features.scales import Scale
from propense.activity.features.target import TargetSpec
from propense.activity.future.backbone import Backbone
from propense.activity.future.curve import DailyCurves, ReturnCurve
from propense.activity.future.interval import TotalInterval
from propense.activity.future.seasons import Seasons
from propense.activity.future.value import ValueModel
from propense.activity.future.windows import WINDOW_FEATURES, Week, WindowInputs
from propense.core.arrays import Floats, Ints
from propense.core.executor import Executor
from propense.learners.attributions import Attributions, linear_contributions
from propense.learners.linear import LinearModel
from propense.metrics.losses import probabilities, sigmoid
from propense.training.conditional_mean import ConditionalMeanModel
from propense.training.dense import DenseModel


@dataclass(frozen=True)
class Future:
    """The models of windows other than the headline's."""

    week: Week
    backbone: Backbone
    curve: ReturnCurve
    values: tuple[ValueModel, ...]

    def value_model(self, measure: str, n_days: int) -> ValueModel:
        """Return the model of one measure's total over `n_days`."""
        return {(model.measure, model.n_days): model for model in self.values}[measure, n_days]


@dataclass(frozen=True)
class Forecaster(DenseModel):
    """The headline, which is an ensemble for the log-odds of a return within `horizon` days, and what surrounds it."""

    conditional_mean: ConditionalMeanModel | None
    """The second part of ``E[total] = P(return) * E[total | return]``, unless a value model gives the total."""
    horizon: int
    seasons: Seasons
    future: Future | None
    """A model of format 1 has none."""
    interval: TotalInterval | None

    def check(self, no_rows: Floats) -> None:
        """Raise an error unless every part reads the features of `no_rows`, which is ``(n_features, 0)``."""
        self.ensemble.decision_function(self.inputs(no_rows), Executor(1))
        if self.conditional_mean:
            self.conditional_mean(no_rows, Executor(1))
        if self.future:
            models = [*self.future.curve.models, *(value.active_share for value in self.future.values)]
            if any(len(model.coef) != len(WINDOW_FEATURES) + len(no_rows) for model in models):
                raise ValueError("the models of the future read other features")

    def check_windows(self, target: TargetSpec, lapse: LapseSpec) -> None:
        """Raise an error unless it has a model for everything that scoring asks of it."""
        knots = learned_knots = {self.horizon}
        totals = {(target.target, self.horizon)} if self.conditional_mean else set()
        needed_totals = {(target.target, target.horizon)} if target.is_numeric else set()
        if self.future:
            knots = {self.horizon, *self.future.curve.knots}
            learned_knots = {self.horizon, *self.future.curve.learned_knots}
            totals |= {(value.measure, value.n_days) for value in self.future.values}
            needed_totals.add((lapse.measure, lapse.window))
            if min(knots) != 1:
                raise ValueError("the curve does not start on the first day")
        if target.horizon not in knots or lapse.window not in learned_knots or not needed_totals <= totals:
            raise ValueError("the model has no forecast for its own horizon or lapse window")


class Observed(NamedTuple):
    """What is known of some users on their scoring days."""

    x: Floats
    """The features, ``(n_features, n_rows)``."""
    scales: Mapping[str, Scale]
    days: Ints
    """Each row's scoring day, or one day for all."""
    pasts: Mapping[str, Past]
    """By measure. The headline needs none."""

    @classmethod
    def concatenate(cls, parts: Sequence["Observed"]) -> "Observed":
        """Return the rows of all `parts`, in order."""
        return cls(
            x=np.hstack([part.x for part in parts]),
            scales=parts[0].scales,
            days=np.concatenate([part.days for part in parts]),
            pasts={name: Past.concatenate([part.pasts[name] for part in parts]) for name in parts[0].pasts},
        )


class Forecast:
    """What a forecaster says of some rows. Each part is computed when it is first asked for."""

    def __init__(self, forecaster: Forecaster, observed: Observed, executor: Executor) -> None:
        self._forecaster = forecaster
        self._observed = observed
        self._executor = executor
        self._x = forecaster.seasons.removed_from(observed.x, observed.scales, observed.days)
        self._season = forecaster.seasons.log_odds_shift(observed.days, forecaster.horizon)
        self._by_knot: dict[int, Floats] = {}

    @cached_property
    def headline(self) -> Floats:
        """The log-odds of a return within the forecaster's horizon."""
        inputs = self._forecaster.inputs(self._x)
        return self._forecaster.ensemble.decision_function(inputs, self._executor) + self._season

    def log_odds(self, knot: int) -> Floats:
        """Return the log-odds of a return within the forecaster's horizon, or within a knot of its curve."""
        return self.headline if knot == self._forecaster.horizon else self._knots_until(knot)[knot]

    def curves(self, until: int) -> DailyCurves:
        """Return the curves of rows that share their scoring day, for at least `until` days."""
        by_knot = self._knots_until(until)
        return DailyCurves(by_knot, self.windows.length(np.arange(1, max(by_knot) + 1)))

    def value(self, measure: str, n_days: int) -> Floats:
        """Return each row's expected total by one of the value models."""
        return self._future.value_model(measure, n_days)(self.windows, self._observed.pasts[measure])

    def backbone_value(self, measure: str, n_days: int) -> Floats:
        """Return the baseline of `value`."""
        return self._future.value_model(measure, n_days).of_backbone(self.windows, self._observed.pasts[measure])

    def expected_total(self, measure: str, horizon: int) -> Floats:
        """Return each row's expected numeric target."""
        conditional_mean = self._forecaster.conditional_mean
        if conditional_mean is None:
            return self.value(measure, horizon)
        return probabilities(self.headline) * conditional_mean(self._x, self._executor)

    def attributions(self, knot: int, grouping: Grouping) -> Attributions:
        """Split the `log_odds` of rows that share their scoring day among groups of features."""
        forecaster = self._forecaster
        if knot == forecaster.horizon:
            of_ensemble = forecaster.ensemble.attributions(forecaster.inputs(self._x), grouping.features)
            return Attributions(of_ensemble.base + self._season.item(), of_ensemble.values)
        model = self._future.curve.model_at(knot)
        return _window_attributions(model, self.windows.for_return(knot), grouping)

    def target_attributions(self, target: TargetSpec, grouping: Grouping) -> Attributions:
        """Split the log-odds of a return or, for a numeric target, the `expected_total`."""
        measure = target.target
        horizon = target.horizon
        if not target.is_numeric:
            return self.attributions(horizon, grouping)
        conditional_mean = self._forecaster.conditional_mean
        if conditional_mean:
            of_log_odds = self.attributions(horizon, grouping)
            of_size = conditional_mean.attributions(self._x, grouping.features)
            return _product(_of_probability(of_log_odds), of_size)
        model = self._future.value_model(measure, horizon)
        features = self.windows.for_active_share(model.learned_days)
        of_share = _of_probability(_window_attributions(model.active_share, features, grouping))
        # Whatever the share of days with a return leaves unexplained comes from the user's own size and pace.
        usual_size = horizon * model.mean_size
        sizes = np.zeros_like(of_share.values)
        sizes[:, grouping.size] = self.value(measure, horizon) / of_share.results - usual_size
        return _product(of_share, Attributions(usual_size, sizes))

    def staged(self) -> Floats:
        """Return the headline as trees are added. See `CalibratedEnsemble.staged`."""
        return self._forecaster.ensemble.staged(self._forecaster.inputs(self._x)) + self._season[:, None]

    @property
    def _future(self) -> Future:
        assert self._forecaster.future
        return self._forecaster.future

    @cached_property
    def windows(self) -> WindowInputs:
        """What the curve and the value models read."""
        past = next(iter(self._observed.pasts.values()))
        future = self._future
        return WindowInputs(self._x, self._observed.days, past, self._forecaster.seasons, future.week, future.backbone)

    def _knots_until(self, until: int) -> dict[int, Floats]:
        if max(self._by_knot, default=0) < until:
            self._by_knot = self._future.curve.log_odds(self.windows, self._forecaster.horizon, self.headline, until)
        return self._by_knot


def _window_attributions(model: LinearModel, features: Floats, grouping: Grouping) -> Attributions:
    """Return a window model's attributions. All `WINDOW_FEATURES` count for the backbone's group."""
    groups = grouping.features
    group_of_feature = np.append(np.full(len(WINDOW_FEATURES), grouping.backbone), groups.dense)
    return Attributions(model.intercept, linear_contributions(model, features, groups._replace(dense=group_of_feature)))


def _of_probability(of_log_odds: Attributions) -> Attributions:
    return of_log_odds.rescaled(float(sigmoid(np.array(of_log_odds.base))), probabilities(of_log_odds.results))


def _product(first: Attributions, second: Attributions) -> Attributions:
    """Return the attributions of a product: each factor's, times the other's midpoint between base and result."""
    first_midpoint = first.base + first.values.sum(axis=1) / 2
    second_midpoint = second.base + second.values.sum(axis=1) / 2
    return Attributions(
        base=first.base * second.base,
        values=first.values * second_midpoint[:, None] + second.values * first_midpoint[:, None],
    )
