"""Seasons are found where they repeat, and nowhere else."""

import numpy as np
import polars as pl
import pytest
from logs import START, day
from polars.testing import assert_frame_equal

import propense
from propense.activity.future.seasons import Seasons, fit_seasons

FIRST_DAY = np.datetime64(START).astype(int)


def true_level(days):
    """A peak before Christmas at three times the rest, and a quiet January."""
    day_of_year = days % 365.25
    return 1 + 2 * np.exp(-(((day_of_year - 335) / 20) ** 2)) - 0.5 * np.exp(-(((day_of_year - 15) / 15) ** 2))


def seasonal_log(seed, users, days):
    rng = np.random.default_rng(seed)
    came = rng.random((users, days)) < rng.gamma(1, 0.015, (users, 1)) * true_level(FIRST_DAY + np.arange(days))
    user, offset = came.nonzero()
    amount = rng.lognormal(3, 0.5, len(user)).round(2)
    return pl.DataFrame({"user_id": user, "timestamp": np.datetime64(START) + offset, "amount": amount})


@pytest.mark.parametrize(("n_days", "growth"), [(420, 0), (800, 0), (800, 0.7)])
def test_planted_seasons_are_found(n_days, growth):
    days = FIRST_DAY + np.arange(n_days)
    returns = np.random.default_rng(0).poisson(60 * true_level(days) * np.exp(growth * np.arange(n_days) / 365))
    ahead = days[-1] + np.arange(0, 365, 10)
    truth = np.array([true_level(start + 1 + np.arange(30)).mean() for start in ahead])
    assert fit_seasons(returns, days[-1]).ahead(ahead, 30) == pytest.approx(truth / truth.mean(), rel=0.17)


@pytest.mark.parametrize("n_days", [370, 500, 800])
@pytest.mark.parametrize("shape", ["steady", "growth", "launch"])
def test_what_does_not_repeat_is_no_season(shape, n_days):
    offsets = np.arange(n_days)
    level = {"steady": 1, "growth": np.exp(offsets / 200), "launch": 1 + 6 * np.exp(-offsets / 60) * (offsets < 90)}
    returns = np.random.default_rng(n_days).poisson(40 * level[shape] * np.ones(n_days))
    assert not fit_seasons(returns, FIRST_DAY + n_days - 1)


def test_the_clock_adds_up_the_levels():
    levels = np.random.default_rng(0).gamma(5, 0.2, 365)
    seasons = Seasons(tuple(levels / levels.mean()))
    days = np.arange(20_000, 20_400)
    daily = seasons.ahead(np.arange(19_000, 21_000) - 1, 1)
    assert seasons.ahead(days, 45) == pytest.approx([daily[d - 18_999 : d - 18_954].mean() for d in days])
    assert seasons.ahead(days, 1461) == pytest.approx(1)
    weights = 0.5 ** (np.arange(365) / 14)
    assert seasons.behind(days, 14) == pytest.approx(
        [np.average(daily[d - 19_000 :: -1][:365], 0, weights) for d in days]
    )


@pytest.fixture(scope="module")
def shop():
    return seasonal_log(0, 3000, 620)


@pytest.mark.parametrize("today", [470, 515])  # In mid-November, and at the end of December.
def test_forecasts_follow_the_seasons(shop, today):
    log = shop
    model = propense.train_activity(log, as_of=day(today), horizon=30, max_rows=40_000)
    scores = model.score(log, as_of=day(today), reasons=0)
    known = log.filter(pl.col("user_id").is_in(scores["user_id"].implode()))
    month, quarter = (known.filter(pl.col("timestamp").is_between(day(today + 1), day(today + n))) for n in (30, 90))
    assert scores["probability"].sum() == pytest.approx(month["user_id"].n_unique(), rel=0.12)
    assert (1 - scores["lapse_probability"]).sum() == pytest.approx(quarter["user_id"].n_unique(), rel=0.1)
    assert scores["expected_value"].sum() == pytest.approx(quarter["amount"].sum(), rel=0.15)
    assert model.summary().count("season") == 1
    explanation = model.explain(log, scores["user_id"][0], as_of=day(today))
    log_odds = explanation.base + explanation.contributions["contribution"].sum()
    assert 1 / (1 + np.exp(-log_odds)) == pytest.approx(scores["probability"][0], rel=1e-4)


def test_a_seasonal_model_ignores_later_days_threads_and_row_order(shop, tmp_path):
    log = shop
    options = {"target": "amount", "horizon": 200, "max_rows": 15_000}
    whole = propense.train_activity(log, as_of=day(450), threads=1, **options)
    shuffled = log.filter(pl.col("timestamp") <= day(450)).sample(fraction=1, shuffle=True, seed=0)
    cut = propense.train_activity(shuffled, threads=3, **options)
    assert whole.fitted.forecaster.seasons
    whole.save(tmp_path / "whole")
    cut.save(tmp_path / "cut")
    assert (tmp_path / "whole").read_bytes() == (tmp_path / "cut").read_bytes()
    loaded = propense.load(tmp_path / "cut").score(shuffled, horizons="1,45", threads=4)
    assert_frame_equal(whole.score(log, as_of=day(450), horizons="1,45", threads=1), loaded, check_exact=True)


def test_a_short_log_says_once_that_it_cannot_know_them(model):
    assert model.summary().count("season") == 1
    assert "Under a year of history" in model.summary()
