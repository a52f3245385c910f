"""The value to expect of a user over a long window: their lifetime value, up to a year.

    value = w1 learned + w2 backbone + w3 recent + w4 latest

The first two are a number of returns, learned or the backbone's, times the size of a return. The last two carry on
the user's own pace of the last 90 and the last 14 days. Large customers decide the squared error, and no model of
everyone knows them as well as their own record does. All four grow with the user's size, and no weight is negative, so
the sum stays sound for customers larger than those of training.

A log teaches only windows that are much shorter than itself. The rest of a longer one gets the backbone's returns,
each at the geometric mean of the user's size and of the value that the formula gave to a return of the backbone's.
"""

from dataclasses import dataclass

import numpy as np

from propense.activity.features.past import LATEST_DAYS, RECENT_DAYS, Past
from propense.activity.future.windows import WindowInputs
from propense.core.arrays import Floats, Ints
from propense.learners.linear import LinearModel
from propense.metrics.losses import sigmoid

SIZE_PRIOR = (1.0, 0.0, 0.0, 1.0)
"""The weights of `size_terms` that give the user's mean, with everyone's counted as one more return."""
VALUE_PRIOR = (0.32, 0.32, 0.32, 0.04)
"""The weights of `value_terms` that the fit is pulled towards."""
_RETURNS_FOR_OWN_PACE = 5
"""With so many recent returns, a user's own pace counts half. The rest of its term is the learned value."""
_MIN_PACE_DAYS = 15
"""A newcomer's pace is taken over so many days before their first visit too, which does not show a rate."""


@dataclass(frozen=True)
class ValueModel:
    """The total of one measure over one window."""

    measure: str
    """``amount``, ``events`` or ``days``."""
    n_days: int
    learned_days: int
    """The part of the window that the log was long enough to teach."""
    mean_size: float
    """The mean value of a return, over all users."""
    size_weights: Floats
    active_share: LinearModel
    """The log-odds of a return on any one day of the window, from `WindowInputs.for_active_share`."""
    weights: Floats

    def __post_init__(self) -> None:
        if self.size_weights.shape != (len(SIZE_PRIOR),) or self.weights.shape != (len(VALUE_PRIOR),):
            raise ValueError("the value's weights do not fit its terms")
        if not 1 <= self.learned_days <= self.n_days or self.mean_size < 0:
            raise ValueError("the value's window or size is out of range")

    def __call__(self, inputs: WindowInputs, past: Past) -> Floats:
        """Return each row's expected total."""
        near = self.learned_value(inputs, past, self.learned_days)
        if self.n_days == self.learned_days:
            return near
        near_returns = inputs.posterior.expected_returns(inputs.length(self.learned_days))
        far_returns = inputs.posterior.expected_returns(inputs.length(self.n_days)) - near_returns
        return near + far_returns.clip(0) * np.sqrt(near / near_returns * self.size(past))  # type: ignore[no-any-return]

    def learned_value(self, inputs: WindowInputs, past: Past, n_days: Ints | int) -> Floats:
        """Return the module's formula, for windows of up to `learned_days`."""
        return weighted_sum(self.weights, self.value_terms(inputs, past, n_days))

    def size(self, past: Past) -> Floats:
        """Return the expected value of one return."""
        return weighted_sum(self.size_weights, size_terms(past, self.mean_size))

    def value_terms(self, inputs: WindowInputs, past: Past, n_days: Ints | int) -> Floats:
        """Return the four terms of the module's formula, ``(4, n_rows)``."""
        size = self.size(past)
        length = inputs.length(n_days)
        learned = n_days * sigmoid(self.active_share.log_odds(inputs.for_active_share(n_days))) * size
        trust = past.n_recent / (past.n_recent + _RETURNS_FOR_OWN_PACE)

        def own_pace(total: Floats, days_back: int) -> Floats:
            start = inputs.days - np.minimum(days_back, past.age + _MIN_PACE_DAYS)
            pace = total / (inputs.seasons.clock(inputs.days) - inputs.seasons.clock(start))
            return trust * pace * length + (1 - trust) * learned

        return np.array(
            [
                learned,
                inputs.posterior.expected_returns(length) * size,
                own_pace(past.recent_total, RECENT_DAYS),
                own_pace(past.latest_total, LATEST_DAYS),
            ]
        )

    def of_backbone(self, inputs: WindowInputs, past: Past) -> Floats:
        """Return the usual baseline: the backbone's returns, times a mean size that is shrunk towards everyone's."""
        size = weighted_sum(np.array(SIZE_PRIOR), size_terms(past, self.mean_size))
        return inputs.posterior.expected_returns(inputs.length(self.n_days)) * size


def size_terms(past: Past, mean_size: float) -> Floats:
    """Return what the size of a return is made of, ``(4, n_rows)``.

    With n returns they are the user's mean times ``n / (n + 1)`` and ``n / (n + 5)``, their recent mean times
    ``n / (n + 2)``, and everyone's mean over ``n + 1``.
    """
    n = past.n_returns
    recent_mean = (past.recent_total + past.total / np.maximum(n, 1)) / (past.n_recent + 1)
    return np.array([past.total / (n + 1), past.total / (n + 5), recent_mean * n / (n + 2), mean_size / (n + 1)])


def weighted_sum(weights: Floats, terms: Floats) -> Floats:
    """Return ``weights @ terms``, added in one order for any number of rows."""
    return sum(weight * term for weight, term in zip(weights, terms, strict=True))  # type: ignore[return-value]
