"""The curve of return: each user's chance of being back within any number of days."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from propense.activity.future.windows import WindowInputs
from propense.core.arrays import Floats, Ints
from propense.learners.linear import LinearModel

_MIN_HAZARD = 1e-12


@dataclass(frozen=True)
class ReturnCurve:
    """A logistic model on `WindowInputs.for_return` for each of a few rising horizons, which are the knots.

    The last knots may be too long for the log to teach, and have no model. There the backbone carries the curve on.
    """

    knots: tuple[int, ...]
    models: tuple[LinearModel, ...]

    def __post_init__(self) -> None:
        if len(self.knots) < len(self.models) or list(self.knots) != sorted(set(self.knots)):
            raise ValueError("the curve's knots do not fit together")

    @property
    def learned_knots(self) -> tuple[int, ...]:
        """The knots that have a model."""
        return self.knots[: len(self.models)]

    def model_at(self, knot: int) -> LinearModel:
        """Return the model of one knot."""
        return self.models[self.knots.index(knot)]

    def log_odds(self, inputs: WindowInputs, anchor: int, anchor_log_odds: Floats, until: int) -> dict[int, Floats]:
        """Return the log-odds at the rising knots up to the first that reaches `until`, with the `anchor` among them.

        The curve passes through the anchor, which is the headline, and never falls: going outwards from there, each
        knot is held to its neighbour.
        """
        by_knot = {anchor: anchor_log_odds}
        neighbour = anchor_log_odds
        for knot in reversed([knot for knot in self.learned_knots if knot < anchor]):
            neighbour = by_knot[knot] = np.minimum(self.model_at(knot).log_odds(inputs.for_return(knot)), neighbour)
        for knot in self.knots:
            previous = max(by_knot)
            if knot <= previous or previous >= until:
                continue
            if knot in self.learned_knots:
                by_knot[knot] = np.maximum(self.model_at(knot).log_odds(inputs.for_return(knot)), by_knot[previous])
            else:
                rise = inputs.backbone_log_odds(knot) - inputs.backbone_log_odds(previous)
                by_knot[knot] = by_knot[previous] + rise.clip(0)
        return dict(sorted(by_knot.items()))


class DailyCurves:
    """The curves of the users of one scoring day, on every day from the first knot to the last.

    Between two knots the logarithm of the cumulative hazard ``-log(1 - p)`` is linear in that of the window's length,
    as in a Weibull distribution.

    Args:
        log_odds: The log-odds at the rising knots, the first of which is 1.
        lengths: How many average days the first 1, 2, 3, ... days are worth, up to the last knot.
    """

    def __init__(self, log_odds: Mapping[int, Floats], lengths: Floats) -> None:
        self._knots = np.array(list(log_odds))
        self._log_hazards = np.log(np.maximum(np.logaddexp(0, list(log_odds.values())), _MIN_HAZARD))
        self._log_lengths = np.log(lengths)
        self._at_knots = self._log_lengths[self._knots - 1]

    def probability(self, horizon: int) -> Floats:
        """Return each user's chance of a return within `horizon` days."""
        position = np.interp(self._log_lengths[horizon - 1], self._at_knots, np.arange(len(self._knots)))
        lower = self._log_hazards[int(position)]
        upper = self._log_hazards[int(np.ceil(position))]
        return -np.expm1(-np.exp(lower + position % 1 * (upper - lower)))  # type: ignore[no-any-return]

    def median_days(self) -> Ints:
        """Return the first day by which a return is as likely as not, or the last knot plus 1 if there is none."""
        half = np.log(np.log(2))
        n_below = (self._log_hazards < half).sum(axis=0)
        users = np.arange(len(n_below))
        lower = (n_below - 1).clip(0)
        upper = n_below.clip(max=len(self._knots) - 1)
        rise = self._log_hazards[upper, users] - self._log_hazards[lower, users]
        share = ((half - self._log_hazards[lower, users]) / np.maximum(rise, 1e-300)).clip(0, 1)
        log_length = self._at_knots[lower] + share * (self._at_knots[upper] - self._at_knots[lower])
        days = np.minimum(np.searchsorted(self._log_lengths, log_length) + 1, self._knots[upper])
        return np.where(n_below == len(self._knots), self._knots[-1] + 1, days)  # type: ignore[no-any-return]
