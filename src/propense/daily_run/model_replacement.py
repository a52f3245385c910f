"""Decides when a model is retrained, and whether the new one replaces it.

The model in use is the champion. A challenger (a "candidate" in messages) is trained when the options have changed,
the champion is old, or it has degraded. Both are then scored on labelled days that neither has learned from, and the
challenger takes over if its loss is no higher. Which days and which loss depends on the task: see ``_run_trial`` in
its ``daily_step`` module.

Old means fitted at least ``retrain_every`` days ago, and `_has_degraded` defines degraded ("slipped" in messages).
Unless the options have changed, a trial waits `_DAYS_BETWEEN_TRIALS` days after the last, or ``retrain_every`` days if
that is fewer.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from propense.core.arrays import Floats
from propense.core.errors import InputError
from propense.core.progress import counted
from propense.daily_run.journal import DayRecord, day_name, day_number
from propense.daily_run.step import DailyStep
from propense.metrics.evaluation import Metrics

_DAYS_BETWEEN_TRIALS = 7
"""A challenger that has lost or failed would most likely do so again the next day."""
_MIN_MONITORED_DAYS = 3
_MAX_MONITORED_DAYS = 7
"""Degradation is measured on the latest week of evaluated days, and never on only one or two."""
_MAX_LOSS_RATIO = 1.05
"""A champion has degraded if its normalised log loss is more than this many times that of its test."""
_MAX_LEVEL_ERROR = 0.2
"""It has also degraded if its mean prediction is off the observed rate by more than this share."""


@dataclass(frozen=True)
class Trial:
    """The losses of a challenger and of the champion, on the same rows, which neither has learned from."""

    challenger_loss: float
    champion_loss: float
    days: str
    """The days of those rows, in words."""
    final_model: Callable[[], Any]
    """Returns the model to use if the challenger wins, which may have learned from those rows too."""


def find_replacement(step: DailyStep, day: int, run_trial: Callable[[], Trial | None]) -> Any | None:
    """Try a challenger if one is due, and record the decision in the journal.

    Args:
        step: The run, whose model is the champion.
        day: The day that is being done.
        run_trial: Trains a challenger and scores both models. It returns None if no labelled day is new to both.

    Returns:
        The model that is to take over, or None if the champion stays.
    """
    reason = _reason_to_retrain(step, day)
    if reason is None:
        return None

    def conclude(outcome: str) -> None:
        step.journal.last_trial = day_name(day)
        step.journal.has_new_options = False
        step.record_decision(day, f"{reason}. {outcome}")

    try:
        trial = run_trial()
        if trial is None:
            conclude("It stays for now: the log has no labelled day that a candidate has not seen.")
            return None
        losses = f"a loss of {trial.challenger_loss:.5g} against {trial.champion_loss:.5g} on {trial.days}"
        if trial.challenger_loss <= trial.champion_loss:
            replacement = trial.final_model()
            conclude(f"A candidate replaced it: {losses}.")
            return replacement
        conclude(f"A candidate was worse, so it stays: {losses}.")
    except InputError as error:
        # The day must be scored even so.
        conclude(f"It stays, since no candidate could be trained: {error}")
    return None


def _reason_to_retrain(step: DailyStep, day: int) -> str | None:
    """Return why a challenger is due on `day`, in words for the user, or None if none is."""
    journal = step.journal
    if journal.has_new_options:
        return "The options have changed"
    if day - day_number(journal.last_trial) < min(_DAYS_BETWEEN_TRIALS, step.retrain_every):
        return None
    fitted_on = journal.fitted_on
    age = day - day_number(fitted_on)
    if age >= step.retrain_every:
        return f"The model was {counted(age, 'day')} old"
    champion_days = [record for record in journal.days if record.model >= fitted_on]
    ordinary_days = [record for record in champion_days if step.is_ordinary(day_number(record.day))]
    if _has_degraded(ordinary_days, step.model.test):
        return "The model had slipped"
    return None


def _has_degraded(records: Sequence[DayRecord], test: Metrics | None) -> bool:
    """Tell whether the latest evaluated days have a clearly higher loss than the model's `test`, or are off level.

    Off level means that the mean prediction misses the observed rate by more than `_MAX_LEVEL_ERROR` of that rate.
    Log loss moves with the rate of positives, so each is first divided by the entropy of its rate.
    """
    with_both_classes = [record for record in records if 0 < (record.metrics.get("observed") or 0) < 1]
    latest = with_both_classes[-_MAX_MONITORED_DAYS:]
    if len(latest) < _MIN_MONITORED_DAYS or test is None or not 0 < test.observed.value < 1:
        return False
    losses = np.array([record.metrics["log_loss"] for record in latest])
    rates = np.array([record.metrics["observed"] for record in latest])
    recent_loss = losses.sum() / _entropy(rates).sum()
    test_loss = test.log_loss.value / _entropy(np.array(test.observed.value))
    predicted_over_observed = np.mean([record.predicted or 0 for record in latest]) / rates.mean()
    return bool(recent_loss > _MAX_LOSS_RATIO * test_loss or abs(predicted_over_observed - 1) > _MAX_LEVEL_ERROR)


def _entropy(rates: Floats) -> Floats:
    return -rates * np.log(rates) - (1 - rates) * np.log1p(-rates)
