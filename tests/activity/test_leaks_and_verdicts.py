"""Answers must mean what they say: no leak from a user table, no claim on noise, and advice that works."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from logs import START, day, steady_log
from polars.testing import assert_frame_equal
from scipy.stats import mannwhitneyu

import propense
from propense import InputError
from propense.activity.evaluation.contacts import imbalance
from propense.metrics.differences import rank_sum_p_value
from propense.metrics.intervals import Estimate

LAST = 199
QUICK = {"model": "lr", "max_rows": 4000, "segments": 2}
HONEST = {"plan", "rate", "tenure", "country"}


@pytest.fixture(scope="module")
def shop():
    """A log that runs 60 days past `LAST`, and attributes that were fixed beforehand. The plan sets the rate."""
    rng, n_users = np.random.default_rng(0), 2000
    plan, joined = rng.integers(3, size=n_users), rng.integers(-60, LAST, n_users).clip(0)
    rate = np.array([0.008, 0.025, 0.1])[plan] * rng.gamma(4, 0.25, n_users)
    age = np.arange(LAST + 61) - joined[:, None]
    is_customer = (age >= 0) & (age <= rng.exponential(200, n_users)[:, None])
    user, offset = np.nonzero(is_customer & ((age == 0) | (rng.random(age.shape) < rate[:, None])))
    amount = rng.lognormal(3, 0.7, len(user)).round(2)
    log = pl.DataFrame({"user_id": user, "date": np.datetime64(START) + offset, "amount": amount})
    users = {
        "user_id": range(n_users),
        "plan": np.array(["free", "plus", "pro"])[plan],
        "rate": rate,
        "tenure": LAST - joined,
        "country": rng.choice(list("abcdef"), n_users),
    }
    return log, pl.DataFrame(users)


def exported(log, on):
    """Return the columns that a shop's export of that day would have."""
    table = (
        log.filter(pl.col("date") <= day(on))
        .group_by("user_id")
        .agg(orders=pl.len(), spend=pl.sum("amount"), silence=(day(on) - pl.max("date")).dt.total_days())
    )
    tier = pl.when(pl.col("spend") > 200).then(pl.lit("gold")).when(pl.col("spend") > 80).then(pl.lit("silver"))
    return table.with_columns(tier=tier.otherwise(pl.lit("bronze")), churned=pl.col("silence") > 90)


def columns_used(log, users, **options):
    table = propense.snapshots(log, users=users, **{"as_of": day(LAST), "days": day(LAST)} | options)
    return {name[5:-11] for name in table.columns if name.endswith(" is missing")}


@pytest.mark.parametrize("days_later", [0, 20, 60])
@pytest.mark.parametrize("column", ["orders", "spend", "silence", "tier"])
def test_a_column_as_of_the_export_is_left_out_under_any_name(shop, column, days_later):
    log, users = shop
    leak = exported(log, LAST + days_later).select("user_id", x=column)
    assert columns_used(log, users.join(leak, "user_id")) == HONEST


def test_a_churn_flag_is_left_out_by_itself_or_by_its_source(shop):
    log, users = shop
    assert columns_used(log, exported(log, LAST).select("user_id", "churned")) == set()
    late = exported(log, LAST + 60).select("user_id", "silence", lapsed=pl.col("silence") > 30)
    assert columns_used(log, users.join(late, "user_id")) == HONEST


def test_a_total_that_is_dated_by_the_signup_is_a_leak_and_a_running_one_is_none(shop):
    log, _ = shop
    signups = log.group_by("user_id").agg(pl.min("date"))
    assert columns_used(log, exported(log, LAST).select("user_id", "orders").join(signups, "user_id")) == set()
    running = log.select("user_id", "date", orders=pl.col("date").rank().over("user_id"))
    assert columns_used(log, running) == {"orders"}


def test_the_model_is_that_without_the_leak_unless_it_is_trusted(shop, caplog, tmp_path):
    log, _ = shop
    users, options = exported(log, LAST).select("user_id", "orders"), {"as_of": day(LAST), "horizon": 30}
    model = propense.train_activity(log, users=users, **options, **QUICK)
    assert "Left out 'orders'" in caplog.text
    plain = propense.train_activity(log, **options, **QUICK)
    assert_frame_equal(model.score(log, users=users, as_of=day(LAST)), plain.score(log, as_of=day(LAST)))
    model.save(tmp_path / "model")
    assert "total visits" in propense.load(tmp_path / "model").fitted.feature_spec.left_out["orders"]

    assert "user:orders" in propense.train_activity(log, users=users, trust="Orders", **options, **QUICK).features
    assert columns_used(log, users, trust="orders") == {"orders"}
    (found,) = propense.check_activity(log, users=users, **options).table().filter(check="leaks")["text"]
    assert "'orders' is left out" in found

    def compared(**table):
        comparison = propense.compare_activity(log, models="lr", max_rows=4000, **options, **table)
        return comparison.table["log_loss"].to_list()

    assert compared(users=users) == compared() != compared(users=users, trust="orders")


def renewals(every, cycles, n_users=200, late_by=0):
    """Return a log of users who renew `every` so often, and stop with a chance of a tenth each time."""
    rng = np.random.default_rng(0)
    dates = pl.date_range(START, dt.date(2040, 1, 1), every, eager=True).to_numpy()[:cycles]
    first = rng.integers(cycles, size=n_users)
    turn = np.arange(cycles) - first[:, None]
    user, cycle = np.nonzero((turn >= 0) & (turn < rng.geometric(0.1, n_users)[:, None]))
    return pl.DataFrame({"user_id": user, "date": dates[cycle] + rng.integers(late_by + 1, size=len(user))})


def test_the_cohort_of_a_subscriber_is_no_leak():
    log = renewals("1mo", 24, n_users=2000)
    users = log.group_by("user_id").agg(cohort=pl.min("date").dt.year(), payments=pl.len())
    last = log["date"].max()
    assert columns_used(log, users, as_of=last, days=last) == {"cohort"}


@pytest.mark.parametrize(
    ("every", "cycles", "late_by", "tried", "advised"),
    [
        ("1w", 40, 0, 3, 7),
        ("1w", 40, 1, 7, 8),
        ("1mo", 24, 0, 7, 31),
        ("1mo", 24, 0, 30, 31),
        ("3mo", 12, 0, 7, 92),
        ("1y", 7, 0, 30, 366),
    ],
)
def test_the_advised_horizon_covers_the_cycle(every, cycles, late_by, tried, advised):
    log = renewals(every, cycles, late_by=late_by)
    options = {"as_of": log["date"].max(), "max_rows": 8000, "segments": 2}
    assert f"--horizon {advised}," in propense.train_activity(log, horizon=tried, model="lr", **options).summary()
    model = propense.train_activity(log, horizon=advised, **options)
    assert "--horizon" not in model.summary()
    scores = model.score(log, as_of=options["as_of"], reasons=0)
    assert scores.filter(last_seen=options["as_of"])["probability"].mean() > 0.7


def test_no_horizon_is_advised_under_which_everybody_is_always_back():
    log = pl.DataFrame(
        [(user, day(offset)) for user in range(60) for offset in range(user % 28, 200, 28)],
        ["user", "date"],
        orient="row",
    )
    assert "--horizon" not in propense.train_activity(log, **QUICK).summary()


@pytest.mark.parametrize("seed", range(3))
def test_random_visits_with_a_season_give_no_claim(seed, tmp_path):
    chance = np.where(np.arange(600) % 200 < 130, 0.005, 0.04)
    user, offset = np.nonzero(np.random.default_rng(seed).random((400, 600)) < chance)
    log = pl.DataFrame({"user_id": user, "date": np.datetime64(START) + offset})
    model = propense.train_activity(log, as_of=day(399), **QUICK)
    model.report(tmp_path / "report.html")
    for text in model.summary(), model.evaluate(log).summary(), (tmp_path / "report.html").read_text():
        assert "cannot tell users apart" in text
        assert "beats going by" not in text


def test_a_model_that_has_learned_says_so(model):
    assert "It beats going by recency alone" in model.summary()


def test_a_claim_needs_more_than_the_edge_of_the_interval():
    assert not Estimate(value=0.53, low=0.505, high=0.555).is_clearly_above(0.5)
    assert Estimate(value=0.55, low=0.525, high=0.575).is_clearly_above(0.5)


def test_three_users_are_refused_and_the_number_that_is_named_trains():
    with pytest.raises(InputError, match=r"3 users, too few.*at least 20"):
        propense.train_activity(steady_log(0, 3, 90, 0.15)[0])
    assert propense.train_activity(steady_log(0, 20, 90, 0.15)[0], **QUICK).fitted.training.users == 20


@pytest.fixture(scope="module")
def uncontacted():
    log = steady_log(0, 2000, 60, 0.05)[0]
    model = propense.train_activity(log, as_of=day(50), **QUICK)
    return log, model, model.score(log, as_of=day(50), holdout=0.2, reasons=0)


def test_a_control_group_that_was_chosen_gets_no_verdict(uncontacted):
    log, model, scores = uncontacted
    chosen = scores.with_columns(holdout=pl.col("probability") < pl.col("probability").quantile(0.3))
    thinned = scores.filter(pl.col("holdout") | (pl.col("probability") > pl.col("probability").median()))
    bare, later = chosen.select("user_id", "as_of", "holdout"), log.filter(pl.col("timestamp") > day(50))
    for events, contacts in (log, bare), (later, chosen), (log, thinned):
        effect = model.evaluate_list(events, contacts)
        assert effect.returns.difference.low > 0
        assert "No verdict" in effect.summary()
        assert "helped" not in effect.summary()
    assert "only if the control group was drawn at random" in model.evaluate_list(later, bare).summary()


def test_a_drawn_control_group_keeps_its_verdict_after_earlier_campaigns(uncontacted):
    log, model, scores = uncontacted
    moved = scores.filter(~pl.col("holdout")).sample(fraction=0.4, seed=0).select("user_id")
    log = pl.concat([log, *(moved.with_columns(timestamp=day(offset)) for offset in (46, 53))])
    assert "Contacting helped" in model.evaluate_list(log, scores).summary()


def test_the_message_itself_is_no_return_and_a_refund_lowers_the_spend():
    log = steady_log(0, 300, 60, 0.05)[0].with_columns(action=pl.lit("buy"), amount=10.0)
    model = propense.train_activity(log, as_of=day(50), **QUICK)
    scores = model.score(log, as_of=day(50), holdout=0.2, reasons=0)
    contacted = scores.filter(~pl.col("holdout")).select("user_id")
    sent = contacted.with_columns(timestamp=day(51), action=pl.lit("email_sent"), amount=0.0)
    refunded = contacted.with_columns(timestamp=day(52), action=pl.lit("buy"), amount=-1.0)
    plain, effect = (model.evaluate_list(events, scores) for events in (log, pl.concat([log, sent, refunded])))
    assert effect.returns == plain.returns
    assert effect.spend.contacted == pytest.approx(plain.spend.contacted - 1)


@pytest.mark.parametrize("n_users", [60, 600])
def test_random_groups_are_seldom_called_unlike(n_users):
    rng = np.random.default_rng(0)
    visits = rng.poisson(rng.gamma(0.5, 4, n_users)).astype(float)
    covariates = {"visits": visits, "spend": visits * rng.lognormal(0, 2, n_users), "rare": (visits > 8) * 1.0}
    alarms = [imbalance(covariates, rng.permutation(n_users) < n_users // 5) for _ in range(1000)]
    assert alarms.count(None) >= 990


def test_the_rank_sum_test_is_scipys():
    rng = np.random.default_rng(0)
    one, other = rng.normal(size=80), rng.normal(0.4, size=30)
    assert rank_sum_p_value(one, other) == pytest.approx(mannwhitneyu(one, other, method="asymptotic").pvalue)


@pytest.fixture(scope="module")
def impressions():
    """Rows to learn from, later rows, and a table of users with honest columns and with those of an export."""
    rng, n_users, n_rows = np.random.default_rng(0), 1500, 30_000
    propensity = rng.beta(2, 10, n_users)
    user, banner = rng.integers(n_users, size=n_rows), rng.integers(3, size=n_rows)
    clicked = rng.random(n_rows) < propensity[user] * np.array([0.5, 1, 1.4])[banner]
    rows = pl.DataFrame({"user_id": user, "banner": np.array(list("abc"))[banner], "label": clicked.astype(int)})
    past, later = rows.head(n_rows // 2), rows.tail(n_rows // 2)
    views, clicks = (np.bincount(past["user_id"], weights, n_users) for weights in (None, past["label"]))
    users = {
        "user_id": range(n_users),
        "propensity": propensity,
        "earlier_rate": rng.binomial(20, propensity) / 20,
        "views": views,
        "points": clicks,
        "engaged": clicks > 0,
        "score": (clicks + 1) / (views + 8),
        "tier": np.array(["low", "mid", "high"])[np.searchsorted([0.1, 0.25], clicks / views.clip(1))],
    }
    return past, later, pl.DataFrame(users)


EXPORTED = {"points", "engaged", "score", "tier"}


def click_leaks(health):
    return {finding.text.split("'")[1] for finding in health.findings if "left out as a leak" in finding.text}


@pytest.mark.parametrize("settings", [{}, {"max_rows": 5000}], ids=["in memory", "streamed"])
def test_a_click_model_is_the_same_with_totals_of_its_own_rows_as_without(impressions, settings):
    past, later, users = impressions
    honest = users.drop(EXPORTED)
    model, expected = (propense.train_clicks(past, users=table, model="lr", **settings) for table in (users, honest))
    assert click_leaks(model.health) == EXPORTED
    assert "computed from the clicks" in model.fitted.accounts[1].summary()
    assert {field.column for field in model.fitted.schema.fields} == {"banner", *honest.columns}
    assert_frame_equal(model.score(later, users=honest), expected.score(later, users=honest))


def test_totals_of_items_are_left_out_unless_trusted(impressions):
    past, _, items = (table.rename({"user_id": "item_id"}) for table in impressions)
    assert click_leaks(propense.check_clicks(past, items=items)) == EXPORTED
    assert click_leaks(propense.check_clicks(past, items=items, trust="Score")) == EXPORTED - {"score"}


def test_totals_of_an_earlier_period_are_no_leak(impressions):
    _, later, users = impressions
    assert not click_leaks(propense.check_clicks(later, users=users))


@pytest.mark.parametrize(
    "kept",
    [pl.col("label").sum().over("user_id") > 0, pl.col("label").cum_sum().over("user_id") == pl.col("label")],
    ids=["only users who clicked", "no rows after a click"],
)
def test_rows_that_were_chosen_by_their_labels_accuse_no_honest_column(impressions, kept):
    _, later, users = impressions
    assert not click_leaks(propense.check_clicks(later.filter(kept), users=users))


def test_a_table_of_nothing_but_leaks_is_not_needed_for_scoring(impressions):
    past, later, users = impressions
    model = propense.train_clicks(past, users=users.select("user_id", "points"), model="lr")
    assert_frame_equal(model.score(later), propense.train_clicks(past, model="lr").score(later))


def test_a_flag_that_was_cut_from_a_leak_is_left_out_with_it(impressions):
    past, later, users = impressions
    totals = pl.concat([past, later.head(3000)]).group_by("user_id").agg(points=pl.sum("label"))
    users = users.select("user_id", "propensity").join(totals, "user_id").with_columns(vip=pl.col("points") > 4)
    assert not click_leaks(propense.check_clicks(past, users=users.drop("points")))
    assert click_leaks(propense.check_clicks(past, users=users)) == {"points", "vip"}


def test_users_with_one_row_each_leave_no_totals_to_test(impressions):
    past, _, users = impressions
    rows = past.unique("user_id", keep="first", maintain_order=True)
    assert not click_leaks(propense.check_clicks(rows, users=users.drop(EXPORTED)))
