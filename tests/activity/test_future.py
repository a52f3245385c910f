"""The curve of return, the value, the backtest and their leaks, on logs whose true future is known."""

import datetime as dt
import json
import zipfile
from dataclasses import replace
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from logs import START, day, random_log, steady_log
from polars.testing import assert_frame_equal

import propense
from propense import InputError
from propense.activity.fitting import outlook
from propense.activity.future.backbone import Backbone, Lives, fit_backbone
from propense.activity.future.windows import Week

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"
date = pl.col("timestamp")


def shop_log(seed, users, days):
    """Customers who join at any time, buy at their own rate and size, and leave for good after a while."""
    rng = np.random.default_rng(seed)
    joined = rng.integers(-days // 2, days, users).clip(0)
    left = joined + rng.exponential(400, users)
    offsets = np.arange(days)
    came = rng.random((users, days)) < rng.gamma(1.2, 0.03, (users, 1))
    came = came & (offsets > joined[:, None]) & (offsets < left[:, None]) | (offsets == joined[:, None])
    user, offset = came.nonzero()
    amount = rng.lognormal(3, 0.7, users)[user] * rng.lognormal(0, 0.4, len(user))
    return pl.DataFrame({"user_id": user, "timestamp": np.datetime64(START) + offset, "amount": amount.round(2)})


def with_outcomes(scores, log, today, n_days):
    window = log.filter(date.is_between(day(today + 1), day(today + n_days)))
    table = scores.join(window.group_by("user_id").agg(spend=pl.sum("amount")), "user_id", "left")
    return table.with_columns(back=pl.col("spend").is_not_null(), spend=pl.col("spend").fill_null(0))


@pytest.fixture(scope="module")
def shop():
    log = shop_log(0, 5000, 620)
    return log, propense.train_activity(log, as_of=day(249), max_rows=40_000)


def simulated_lives(backbone, rng, n_users, age, window):
    """Run the model's own story. Return what it reads at `age`, and each user's returns in the `window` after."""
    rates = rng.gamma(backbone.r, 1 / backbone.alpha, n_users)
    n_ever = rng.geometric(rng.beta(backbone.a, backbone.b, n_users).clip(1e-9)) - 1
    times = rng.exponential(1, (n_users, 150)).cumsum(axis=1) / rates[:, None]
    times[np.arange(150) >= n_ever[:, None]] = np.inf
    is_past = times <= age
    lives = Lives(is_past.sum(axis=1).astype(float), np.where(is_past, times, 0).max(axis=1), np.full(n_users, age))
    return lives, (~is_past & (times <= age + window)).sum(axis=1)


def test_the_backbone_agrees_with_a_simulation_of_its_story():
    truth = Backbone(r=1.5, alpha=30.0, a=0.8, b=5.0)
    lives, later = simulated_lives(truth, np.random.default_rng(0), 30_000, age=200.0, window=90)
    assert list(vars(fit_backbone(lives)).values()) == pytest.approx(list(vars(truth).values()), rel=0.15)
    posterior = truth.posterior(lives)
    chance = posterior.probability(np.array(90.0))
    expected = posterior.expected_returns(np.array(90.0))
    for band in np.array_split(np.argsort(chance), 4):
        assert chance[band].mean() == pytest.approx((later[band] > 0).mean(), abs=0.015)
        # The chance of dropping out is taken at its mean, which costs a few percent.
        assert expected[band].mean() == pytest.approx(later[band].mean(), rel=0.05, abs=0.02)


def test_the_week_gives_the_mean_level_of_any_window():
    week = Week(np.array([2.0, 1, 1, 0.5, 0.5, 1, 1]))
    for today in range(20_000, 20_007):
        lengths = np.arange(1, 20)
        expected = [week.levels[(today + 1 + np.arange(length)) % 7].mean() for length in lengths]
        assert week.ahead(np.array([today]), lengths) == pytest.approx(expected)


@pytest.mark.parametrize("horizon", [1, 3, 14, 30, 50, 90, 200])
def test_the_curve_is_calibrated_at_every_horizon(shop, horizon):
    log, model = shop
    table = with_outcomes(model.score(log, as_of=day(249), horizons=horizon, reasons=0), log, 249, horizon)
    table = table.sort(f"probability_{horizon}")
    for half in table.head(table.height // 2), table.tail(table.height // 2):
        observed = half["back"].mean()
        noise = 3 * np.sqrt(observed * (1 - observed) / half.height)
        bias = 0.05 if horizon <= 90 else 0.15  # The log is too short to teach longer windows.
        assert half[f"probability_{horizon}"].mean() == pytest.approx(observed, abs=noise + bias * observed)


def test_the_columns_are_one_curve(shop):
    log, model = shop
    scores = model.score(log, as_of=day(249), horizons=range(1, 121), reasons=0)
    curve = scores.select(r"^probability_\d+$").to_numpy()
    assert (np.diff(curve) >= -1e-12).all()
    assert curve[:, 6] == pytest.approx(scores["probability"].to_numpy(), abs=1e-6)
    assert 1 - curve[:, 89] == pytest.approx(scores["lapse_probability"].to_numpy(), abs=1e-6)
    medians = [day(249 + np.argmax(row >= 0.5) + 1) if row[89] >= 0.5 else None for row in curve]
    assert scores["next_visit"].to_list() == medians
    assert 0 < scores["next_visit"].null_count() < scores.height


def test_a_day_on_which_the_shop_is_closed_has_next_to_no_chance():
    log = steady_log(0, 800, 90, 0.2)[0].filter(date.dt.weekday() != 7)
    model = propense.train_activity(log, max_rows=20_000)
    saturday, monday = day(84), day(86)
    assert saturday.weekday() == 5
    chances = [model.score(log, as_of=today, horizons=1)["probability_1"].mean() for today in (saturday, monday)]
    assert chances[0] < 0.01
    assert chances[1] == pytest.approx(0.17, abs=0.03)


def test_the_gone_stay_away_and_the_expected_value_comes(shop):
    log, model = shop
    table = with_outcomes(model.score(log, as_of=day(249)), log, 249, 90)
    assert table.filter(status="gone").height > 30
    assert table.filter(status="gone")["back"].mean() < 0.15
    assert table["expected_value"].sum() == pytest.approx(table["spend"].sum(), rel=0.1)
    last_period = log.filter(date.is_between(day(160), day(249))).group_by("user_id").agg(before=pl.sum("amount"))
    table = table.join(last_period, "user_id", "left").fill_null(0)
    assert ((table["expected_value"] - table["spend"]) ** 2).mean() < 0.9 * (
        (table["before"] - table["spend"]) ** 2
    ).mean()


@pytest.mark.parametrize("horizon", [7, 60, 365])
def test_a_total_and_its_interval_hold_up_to_a_year(shop, horizon):
    log = shop[0]
    model = propense.train_activity(log, as_of=day(249), target="amount", horizon=horizon, max_rows=40_000)
    table = with_outcomes(model.score(log, as_of=day(249)), log, 249, horizon)
    assert table["expected"].sum() == pytest.approx(table["spend"].sum(), rel=0.2)
    assert table["probability"].mean() == pytest.approx(table["back"].mean(), rel=0.15)
    assert table.select(pl.col("expected").is_between("expected_low", "expected_high").all()).item()
    spenders = table.filter("back")
    assert 0.73 < spenders.select(pl.col("spend").is_between("expected_low", "expected_high").mean()).item() < 0.9

    summary = model.summary()
    assert all(words in summary for words in ("the last period", "BG/NBD", "Its totals"))
    assert ("too short to test 365 days" in summary) == (horizon == 365)
    assert model.test.question == f"back within {62 if horizon == 365 else horizon} days"
    explanation = model.explain(log, 7, as_of=day(249))
    total = explanation.base + explanation.contributions["contribution"].sum()
    assert total == pytest.approx(explanation.score["expected"], rel=1e-4)
    graded = model.evaluate(log, as_of=day(249 + horizon)).totals
    assert graded.mse.value == pytest.approx(((table["expected"] - table["spend"]) ** 2).mean(), rel=1e-4)


def test_a_daily_run_renews_a_model_whose_horizon_is_too_long_to_test(tmp_path):
    log = shop_log(1, 600, 110)
    options = {"target": "amount", "horizon": 40, "model": "lr", "retrain_every": 40, "max_rows": 5000}
    for today in 60, 100:
        propense.daily(log, tmp_path / "daily", as_of=day(today), **options)
    assert "A candidate" in (tmp_path / "daily" / "daily.json").read_text()


@pytest.mark.parametrize(("n_days", "window"), [(20, 7), (30, 14), (119, 30), (120, 60), (180, 90)])
def test_the_lapse_window_is_one_that_the_log_holds_twice(n_days, window):
    assert propense.train_activity(steady_log(0, 100, n_days, 0.1)[0], model="lr").lapse == window


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "amount", "horizon": 365}, "70 complete days, which cannot back a forecast of 365.*183"),
        ({"lapse": 200}, "cannot back a lapse window of 200"),
        ({"lapse": 0}, "`lapse` takes a whole number"),
    ],
)
def test_what_nothing_can_back_is_refused(log, options, message):
    with pytest.raises(InputError, match=message):
        propense.train_activity(log, **options)


@pytest.mark.parametrize(("horizons", "message"), [(141, "ends at 140"), ("1,soon", "not 'soon'"), ([0], "from 1")])
def test_bad_horizons_are_refused(log, model, horizons, message):
    with pytest.raises(InputError, match=message):
        model.score(log, horizons=horizons)


def test_the_backtest_counts_what_lapsed(shop):
    log, model = shop
    table = model.tables["backtest"]
    usual = log.filter(date <= day(159)).group_by("user_id").agg(usual=pl.sum("amount") * 90 / 160, last=date.max())
    users = with_outcomes(usual, log, 159, 90).with_columns(lost=pl.col("usual") * ~pl.col("back"))
    recency = (day(159) - users["last"]).dt.total_days()
    by_rule = users.filter(recency >= recency.quantile(0.6, "linear")).sort("usual", descending=True)
    assert (table["of_users"][0], table["lost"][0]) == (users.height, pytest.approx(users["lost"].sum()))
    assert table["found_by_rfm"].to_list() == pytest.approx([by_rule["lost"].head(n).sum() for n in table["users"]])
    assert table["found"][-1] > table["found_by_rfm"][-1]
    assert f"held {table['found'][2]:,.0f} in spend that then lapsed" in model.summary()


@pytest.mark.parametrize("seed", range(2))
def test_no_fit_reads_past_its_day(monkeypatch, seed):
    """Everything that follows a fit's day is spoilt, for the test's, the backtest's and the final one alike."""
    log = random_log(seed, users=150, days=100, rows=3000)
    options = {"target": "amount", "horizon": 30, "model": "lr"}
    honest = propense.train_activity(log, **options)
    real_fit = outlook.FutureFit
    days_fitted = []

    def spoilt_fit(sample, counts, as_of, *arguments):
        days_fitted.append(as_of)
        is_open = sample.observed.days + sample.windows[:, None] > as_of
        totals = {measure: np.where(is_open, 1e6, values) for measure, values in sample.totals.items()}
        observed = sample.observed._replace(x=np.where(sample.observed.days > as_of, 9, sample.observed.x))
        later = np.arange(len(counts.returns_by_day)) > as_of - counts.first_day
        counts = replace(counts, returns_by_day=np.where(later, 10**6, counts.returns_by_day))
        return real_fit(replace(sample, totals=totals, observed=observed), counts, as_of, *arguments)

    monkeypatch.setattr(outlook, "FutureFit", spoilt_fit)
    spoilt = propense.train_activity(log, **options)
    training = honest.fitted.training
    assert sorted(days_fitted) == sorted([training.split.test.first_day, training.last_day - 30, training.last_day])
    assert spoilt.test == honest.test
    assert_frame_equal(spoilt.tables["backtest"], honest.tables["backtest"], check_exact=True)
    assert_frame_equal(spoilt.score(log), honest.score(log), check_exact=True)


def test_a_model_of_format_1_lapses_within_its_own_horizon():
    model = propense.load(FORMAT_1 / "activity.propense")
    log = pl.read_csv(FORMAT_1 / "events.csv", try_parse_dates=True)
    scores = model.score(log, users=FORMAT_1 / "users.csv")
    n_days = (scores["as_of"][0] - log["timestamp"].min().date()).days + 1
    usual = log.filter(date < scores["as_of"][0] + dt.timedelta(1)).group_by("user_id").agg(pl.sum("amount"))
    table = scores.join(usual, "user_id")
    assert model.lapse == model.horizon
    assert table["lapse_probability"].to_list() == pytest.approx(1 - table["probability"])
    at_risk = table["amount"] * model.horizon / n_days * table["lapse_probability"]
    assert table["at_risk"].to_list() == pytest.approx(at_risk, rel=1e-5, abs=1e-4)
    assert table["expected_value"].null_count() == table.height
    with pytest.raises(InputError, match="Train it again"):
        model.score(log, users=FORMAT_1 / "users.csv", horizons=30)


def subscription_log(seed, users, days, cycle):
    """Subscribers who join at any time, pay their plan's price every `cycle` days, and renew nine times in ten."""
    rng = np.random.default_rng(seed)
    n_payments = rng.geometric(0.1, users)
    user = np.repeat(np.arange(users), n_payments)
    offset = rng.integers(0, days, users)[user] + cycle * np.concatenate([np.arange(n) for n in n_payments])
    price = rng.choice([10.0, 20.0, 50.0], users)[user]
    return pl.DataFrame({"user_id": user, "timestamp": np.datetime64(START) + offset, "amount": price})


def test_a_month_of_renewals_is_expected_of_those_who_are_due():
    log = subscription_log(0, 900, 450, cycle=91)
    model = propense.train_activity(log, as_of=day(399), target="amount", horizon=31, max_rows=8000)
    table = with_outcomes(model.score(log, as_of=day(399), reasons=0), log, 399, 31)
    assert table.filter(pl.col("last_seen") > day(399 - 50))["expected"].mean() < 0.3
    payers = table.filter("back")
    assert (payers["expected"] / payers["spend"]).median() == pytest.approx(0.9, abs=0.1)


def test_a_lapse_covers_a_cycle_that_the_log_holds_only_once():
    log = subscription_log(0, 600, 600, cycle=365)
    model = propense.train_activity(log, as_of=day(599), model="lr", max_rows=8000)
    paid_up = model.score(log, as_of=day(599), reasons=0).filter(pl.col("last_seen") > day(599 - 365))
    assert model.lapse == 366
    assert paid_up["lapse_probability"].mean() == pytest.approx(0.1, abs=0.06)


@pytest.mark.parametrize("today", [20, 100, 145])
def test_one_absurd_amount_leaves_the_value_of_other_users_alone(today):
    log = shop_log(0, 500, 150)
    slip = log.filter(date == day(today)).head(1).with_columns(amount=4.0e12)

    def value_of_others(events):
        scores = propense.train_activity(events, model="lr").score(events, reasons=0)
        return scores.filter(pl.col("user_id") != slip["user_id"][0])["expected_value"].sum()

    assert value_of_others(pl.concat([log, slip])) == pytest.approx(value_of_others(log), rel=0.05)


def test_amounts_that_begin_late_in_the_log_are_not_multiplied():
    whole = shop_log(0, 500, 180)
    log = whole.with_columns(amount=pl.col("amount") * (date > day(140)))
    model = propense.train_activity(log, as_of=day(149), target="amount", horizon=30, model="lr")
    table = with_outcomes(model.score(log, as_of=day(149), reasons=0), log, 149, 30)
    assert 0 < table["expected"].sum() < 1.3 * table["spend"].sum()


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("lapse.window", 11),
        ("lapse.measure", "days"),
        ("forecaster.horizon", 11),
        ("forecaster.future", None),
        ("forecaster.future.values", []),
        ("forecaster.future.values.0.learned_days", 0),
        ("forecaster.future.curve.knots.0", 0),
        ("usual_risk.attributions", [0.0]),
    ],
)
def test_a_file_whose_parts_do_not_fit_is_refused(shop, tmp_path, path, value):
    shop[1].save(tmp_path / "whole")
    with zipfile.ZipFile(tmp_path / "whole") as whole, zipfile.ZipFile(tmp_path / "edited", "w") as edited:
        for name in whole.namelist():
            content = whole.read(name)
            if name.endswith(".json"):
                manifest = json.loads(content)
                *parents, last = [int(key) if key.isdigit() else key for key in path.split(".")]
                reduce(getitem, parents, manifest["model"])[last] = value
                content = json.dumps(manifest)
            edited.writestr(name, content)
    with pytest.raises(InputError, match="damaged or has been edited"):
        propense.load(tmp_path / "edited")
