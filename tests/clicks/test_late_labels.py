"""The unripe end of a log, whose clicks have not all come in."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import propense
from propense.clicks.data.ripeness import HourTally, find_ripe_until
from propense.clicks.schema import HourlyCounts

START = datetime(2026, 3, 1)
RATE = 0.25


def log(days, late_hours=0):
    """Return 100 rows an hour. Half of the clicks of the last `late_hours` of the tenth day have not come in."""
    rng = np.random.default_rng(0)
    minutes = np.arange(12 * 2400) * 0.6
    is_missing = (minutes >= (240 - late_hours) * 60) & (rng.random(len(minutes)) < 0.5) & (late_hours > 0)
    table = pl.DataFrame(
        {
            "timestamp": [START + timedelta(minutes=minute) for minute in minutes],
            "ad": rng.choice(list("abcde"), len(minutes)),
            "click": (rng.random(len(minutes)) < RATE) & ~is_missing,
        }
    )
    return table[: days * 2400]


def n_left_out(model):
    return sum(model.fitted.accounts[0].left_out.values())


@pytest.mark.parametrize("parameters", [{}, {"solver": "online"}])
def test_an_unripe_end_is_left_out_and_can_be_learned_later(parameters):
    model = propense.train_clicks(log(10, late_hours=12), model="lr", set=parameters)
    assert 1200 <= n_left_out(model) <= 1600
    ripened = log(10)[-1100:]
    assert model.score(ripened)["probability"].mean() == pytest.approx(RATE, rel=0.1)
    assert model.evaluate(ripened).rows == 1100
    assert propense.train_clicks(ripened, resume=model).fitted.training.rows == 1100


@pytest.mark.parametrize(("delay", "expected"), [(0, 0), (3, 300)])
def test_a_stated_delay_decides(delay, expected):
    assert n_left_out(propense.train_clicks(log(10, late_hours=12), model="lr", label_delay=delay)) == expected


def test_one_new_day_is_judged_by_the_days_that_the_model_remembers():
    model = propense.train_clicks(log(9), model="lr")
    assert n_left_out(model) == 0
    day = log(10, late_hours=12)[-2400:]
    assert 1200 <= n_left_out(propense.train_clicks(day, resume=model)) <= 1600
    assert model.evaluate(day).observed.value == pytest.approx(RATE, rel=0.1)
    assert n_left_out(propense.train_clicks(log(10, late_hours=24)[-2400:], resume=model)) == 0


def test_daily_lets_an_unripe_day_wait(tmp_path):
    options = {"label": "click", "time": "timestamp", "model": "lr"}
    assert propense.daily(log(10, late_hours=12), tmp_path, as_of="2026-03-10", **options).scored == ["2026-03-09"]
    run = propense.daily(log(11), tmp_path, as_of="2026-03-11")
    assert run.scored == ["2026-03-10", "2026-03-11"]
    assert run.history["observed"].min() == pytest.approx(RATE, rel=0.1)


@pytest.mark.parametrize("impressions", [100, 100_000])
def test_nights_weekends_and_swings_are_no_unripe_end(impressions):
    rng = np.random.default_rng(0)
    for _ in range(20):
        hours = np.arange(rng.integers(10 * 24, 21 * 24))
        rates = 0.05 * (1 + 0.5 * np.sin(hours / 24 * 2 * np.pi)) * np.where(hours // 24 % 7 < 2, 0.7, 1)
        clicks = rng.binomial(impressions, rates * rng.lognormal(0, 0.07, 21)[hours // 24]).astype(float)
        assert find_ripe_until(HourTally.of(hours * 60, clicks, impressions - clicks), None, HourlyCounts()) is None
