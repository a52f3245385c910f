"""A trial ends in one decision."""

from types import SimpleNamespace

from propense import InputError
from propense.daily_run.model_replacement import Trial, find_replacement


def test_a_winner_whose_last_fit_fails_is_not_recorded_as_the_new_model():
    def fail():
        raise InputError("No rows.")

    decisions = []
    step = SimpleNamespace(
        journal=SimpleNamespace(has_new_options=True), record_decision=lambda _, text: decisions.append(text)
    )
    trial = Trial(challenger_loss=0.1, champion_loss=0.2, days="one day", final_model=fail)
    assert find_replacement(step, 20_000, lambda: trial) is None
    assert decisions == ["The options have changed. It stays, since no candidate could be trained: No rows."]
