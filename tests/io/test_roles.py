"""A name proposes a column's role and the values confirm it; and every row is used or accounted for."""

import logging

import numpy as np
import polars as pl
import pytest

import propense
from propense import InputError
from propense.activity.events.columns import EventColumns
from propense.activity.events.reading import read_log
from propense.core.executor import Executor
from propense.match.data.interactions import InteractionColumns, read_interactions

USER, TIME, AMOUNT = pl.col("user_id"), pl.col("timestamp"), pl.col("amount")


@pytest.fixture(scope="module")
def orders():
    """80 customers over ten weeks, in time order, with one order a row."""
    rng = np.random.default_rng(0)
    seconds = np.sort(rng.choice(70 * 86_400, 900, replace=False))
    return pl.DataFrame(
        {
            "user_id": [f"c{user}" for user in rng.integers(80, size=900)],
            "timestamp": np.datetime64("2026-03-02", "us") + seconds * 10**6,
            "amount": rng.integers(20, 400, 900) / 4,
        }
    )


def read(source, **layout):
    return read_log(source, EventColumns().with_overrides(layout), None, Executor(1))


def snapshots(source, **options):
    table = propense.snapshots(source, as_of="2026-05-09", **options)
    return table.rename({table.columns[0]: "user_id"})


def row_number():
    return pl.int_range(pl.len())


@pytest.mark.parametrize(
    ("names", "extra"),
    [
        (("household_id", "trans_date", "tran_amount"), {"store_id": row_number() % 40, "basket_id": row_number()}),
        (("Patient No", "Created date (UTC)", "sales_value"), {"tax_amount": AMOUNT / 5, "Ticket ID": row_number()}),
        (("domain_userId", "collector_tstamp", "Order Total"), {"birthday": TIME.min().over(USER).dt.date()}),
        (("Email", "Created at", "Total"), {"Device ID": pl.when(row_number() % 3 == 0).then(row_number() % 7)}),
        (("Email", "Created at", "Total"), {"Device ID": row_number() % 40, "Cancelled at": pl.lit(None, pl.String)}),
        (("customer_unique_id", "timestamp", "amount"), {"customer_id": row_number()}),
        (("user_id", "paid_on", "amount"), {"time": row_number() % 50, "client_id": row_number() % 3}),
        (("user_id", "timestamp", "amount"), {"date": (TIME + pl.duration(hours=8)).dt.to_string("%d.%m.%Y")}),
        (("user_id", "timestamp", "event_value_in_usd"), {"user_ltv.revenue": AMOUNT.cum_sum().over(USER)}),
        (("user_id", "timestamp", "paid_amount"), {"revenue": AMOUNT.cum_sum().over(USER)}),
        (("user_id", "timestamp", "paid_amount"), {"total": AMOUNT.sum().over(USER)}),
    ],
)
def test_the_values_decide_between_names(orders, names, extra, tmp_path):
    table = orders.with_columns(**extra).rename(dict(zip(orders.columns, names, strict=True)))
    table.write_csv(tmp_path / "log.csv")
    for source in table, tmp_path / "log.csv":
        assert read(source).columns.required_columns == dict(zip(("user", "time", "amount"), names, strict=True))


def test_a_running_total_is_no_amount_and_the_account_says_so(orders):
    log = read(orders.with_columns(AMOUNT.cum_sum().over(USER)).reverse())
    assert not log.has_amounts
    assert log.account.columns["amount"] == "not used: is a running total of each user"
    assert read(orders.with_columns(AMOUNT.cum_sum().over(USER)), amount="amount").has_amounts


@pytest.mark.parametrize(
    "amount",
    [pl.lit(20), 10 + TIME.dt.month(), 10 + 20 * (TIME.dt.month() > 3), USER.rank("dense") * 1.5, row_number() + 1],
    ids=["one price", "rising prices", "an upgrade", "a price a user", "inflation"],
)
def test_prices_that_never_fall_are_amounts(orders, amount):
    assert read(orders.with_columns(amount=amount)).columns.amount == "amount"


def test_the_lines_of_an_order_are_no_running_total(orders):
    lines = pl.concat([orders.with_columns(AMOUNT * share) for share in range(1, 12)]).sort("timestamp", "amount")
    assert read(lines).columns.amount == "amount"


@pytest.mark.parametrize(
    ("change", "message", "advice"),
    [
        (
            lambda t: t.rename({"timestamp": "sent"}).with_columns(paid=pl.col("sent")),
            "could each be the time",
            {"time": "sent"},
        ),
        (lambda t: t.rename({"user_id": "store_id"}), "Name it with `user`", {"user": "store_id"}),
        (
            lambda t: t.with_columns(Email=pl.when(row_number() % 3 == 0).then(USER), device_id=row_number() % 6).drop(
                USER
            ),
            "'Email' is empty in 67%.*`user`",
            {"user": "Email"},
        ),
        (
            lambda t: t.with_columns(
                currency=pl.when(row_number() % 4 == 0).then(pl.lit("MXN")).otherwise(pl.lit("usd"))
            ),
            "several currencies.*`amount=''`",
            {"amount": ""},
        ),
    ],
)
def test_conflicting_evidence_asks_and_the_advice_works(orders, change, message, advice):
    with pytest.raises(InputError, match=message):
        read(change(orders))
    assert read(change(orders), **advice).n_events >= 300


def test_of_amounts_in_several_currencies_the_converted_one_is_taken(orders):
    is_foreign = row_number() % 3 == 0
    table = orders.with_columns(
        (AMOUNT * pl.when(is_foreign).then(18).otherwise(1)).alias("amount"),
        pl.when(is_foreign).then(pl.lit("mxn")).otherwise(pl.lit("usd")).alias("Currency"),
        AMOUNT.alias("Converted Amount"),
        pl.lit("usd").alias("Converted Currency"),
    )
    assert snapshots(table, target="amount").equals(snapshots(orders, target="amount"))


def test_a_currency_that_the_sample_lacks_is_still_refused(orders):
    table = pl.concat([orders] * 60).with_columns(currency=pl.lit("usd"))
    table[33_334, "currency"] = "jpy"
    with pytest.raises(InputError, match=r"'jpy'.*`amount`"):
        read(table)


@pytest.mark.parametrize("clock", ["%H:%M:%S", "%-I:%M %p", "%H:%M:%S+00:00"])
def test_a_date_and_a_clock_column_are_one_time(orders, clock):
    parted = orders.with_columns(date=TIME.dt.date(), time=TIME.dt.to_string(clock)).drop(TIME)
    whole = orders.with_columns(TIME.dt.replace_time_zone("UTC" if "+" in clock else None))
    assert snapshots(parted, timezone="Asia/Tokyo").equals(snapshots(whole, timezone="Asia/Tokyo"))


def days_later(orders, **columns):
    """A row three days after every fifth order, on days when its user has no order."""
    rows = orders.gather_every(5).with_columns(TIME + pl.duration(days=3), **columns)
    return rows.join(orders, on=[USER, TIME.dt.date()], how="anti")


def test_a_refund_is_no_visit_but_lessens_the_spend(orders, caplog):
    refunds = days_later(orders, amount=-AMOUNT)
    table = pl.concat([orders, refunds])
    with caplog.at_level(logging.WARNING, "propense"):
        assert snapshots(table).equals(snapshots(orders))
    counted = refunds.filter(TIME.dt.date() <= pl.date(2026, 5, 9))
    assert f"{counted.height} rows of refunds" in caplog.text
    assert snapshots(table, all_visits=True)["label"].sum() > snapshots(orders)["label"].sum()

    net, gross = (snapshots(log, target="amount", days="2026-04-01")["label"].sum() for log in (table, orders))
    in_horizon = refunds.filter(TIME.dt.date().is_between(pl.date(2026, 4, 2), pl.date(2026, 4, 8)))
    assert net == pytest.approx(gross + in_horizon["amount"].sum())
    assert net < gross


def test_a_log_of_negative_payments_has_no_refunds(orders):
    assert snapshots(orders.with_columns(-AMOUNT))["label"].equals(snapshots(orders)["label"])


def test_a_failed_payment_is_no_visit(orders):
    table = pl.concat([orders.with_columns(Status=pl.lit("Paid")), days_later(orders, Status=pl.lit("Failed"))])
    assert snapshots(table).equals(snapshots(orders))
    assert snapshots(table, status="").equals(snapshots(table.drop("Status")))
    assert snapshots(table, all_visits=True).equals(snapshots(table.drop("Status")))


def test_a_failed_login_is_a_visit(orders):
    logins = orders.drop(AMOUNT).with_columns(status=pl.when(row_number() % 2 == 0).then(pl.lit("failed")))
    assert read(logins).n_events == orders.height


@pytest.mark.parametrize(
    ("action", "is_visit"),
    [
        ("email_sent", False),
        ("Received Email", False),
        ("pushDelivered", False),
        ("invoice.payment_failed", False),
        ("refund", False),
        ("email_opened", True),
        ("message_sent", True),
    ],
)
def test_what_is_done_to_a_user_is_no_visit(orders, action, is_visit):
    table = pl.concat([orders.with_columns(action=pl.lit("buy")), days_later(orders, action=pl.lit(action))])
    labels, overruled = (
        snapshots(table, features="core", **options)["label"] for options in ({}, {"all_visits": True})
    )
    assert labels.equals(overruled if is_visit else snapshots(orders)["label"])
    assert overruled.sum() > snapshots(orders)["label"].sum()


def test_a_misread_encoding_is_named_when_an_action_is_not_found(orders, tmp_path):
    text = orders.with_columns(action=pl.Series(["浏览", "购买"] * 450)).write_csv()
    (tmp_path / "log.csv").write_bytes(text.encode("gbk"))
    with pytest.raises(InputError, match=r"not in the log.*read as big5.*`encoding`"):
        snapshots(tmp_path / "log.csv", target_action="购买", encoding="big5")


@pytest.mark.parametrize("dates_only", [False, True])
@pytest.mark.parametrize("cuts", [[(0, 63), (56, 70)], [(0, 70), (0, 70)], [(0, 41), (40, 70)], [(0, 70), (20, 30)]])
def test_overlapping_exports_give_the_result_of_one_copy(orders, cuts, dates_only, tmp_path):
    log = pl.concat([orders, orders.head(300).gather_every(10)])  # Rows that are truly there twice.
    log = log.with_columns(TIME.dt.date()) if dates_only else log
    day = TIME.dt.ordinal_day() - 61
    first, second = (log.filter(day.is_between(*cut, closed="left")) for cut in cuts)
    first.write_csv(tmp_path / "all.csv")
    second.sort(USER).write_parquet(tmp_path / "latest.parquet")
    assert snapshots(tmp_path, target="amount").equals(snapshots(log, target="amount"))
    assert read(tmp_path).account.left_out["that another file has too"] == first.height + second.height - log.height


def test_equal_rows_in_the_parts_of_one_export_all_count(orders, tmp_path):
    log = pl.concat([orders.select(USER, TIME.dt.date())] * 3).sample(fraction=1, shuffle=True, seed=0)
    for number, part in enumerate(log.iter_slices(1000)):
        part.write_csv(tmp_path / f"part-{number}.csv")
    assert read(tmp_path).n_events == log.height


def test_the_account_covers_every_file_row_and_column(orders, tmp_path):
    table = orders.with_columns(note=pl.lit("x"), user_id=pl.when(row_number() >= 7).then(USER))
    table[10, "timestamp"] = None
    table.head(500).write_csv(tmp_path / "a.csv")
    table.tail(400).write_parquet(tmp_path / "b.parquet")
    account = read_log(
        tmp_path, EventColumns(), (np.datetime64("2026-05-01") - np.datetime64(0, "D")).item().days, Executor(1)
    ).account
    late = orders.filter(TIME.dt.date() > pl.date(2026, 5, 1)).height
    assert account.files == ("a.csv", "b.parquet")
    assert account.left_out == {"with no time": 1, "with no user": 7, "after 2026-05-01": late}
    assert account.rows_read == orders.height
    assert account.columns == {"user_id": "user", "timestamp": "time", "amount": "amount", "note": "not used"}
    assert len(account.summary().splitlines()) == 6


def test_an_unknown_keyword_is_named(orders):
    with pytest.raises(InputError, match=r"no argument 'timezon'.*'timezone'"):
        propense.train_activity(orders, timezon="UTC")


def test_a_match_log_finds_its_columns_by_words_and_values():
    log = propense.simulate_interactions(users=100, items=50).rename(
        {"user_id": "userID", "item_id": "artistID", "timestamp": "played"}
    )
    columns = read_interactions(log, InteractionColumns(), None).columns
    assert columns.required_columns == {"user": "userID", "item": "artistID", "time": "played"}


@pytest.fixture(scope="module")
def tastes():
    """Each user likes eight of 30 items, and dislikes three of ten others and one of the 30."""
    rng = np.random.default_rng(0)
    rows = []
    for user in range(120):
        *liked, disliked = rng.choice(30, 9, replace=False)
        rows += [(user, int(item), True) for item in liked]
        rows += [(user, int(item), False) for item in (disliked, *(100 + rng.choice(10, 3, replace=False)))]
    return pl.DataFrame(rows, ["user_id", "item_id", "is_liked"], orient="row")


@pytest.mark.parametrize(
    ("column", "like", "dislike"),
    [
        ("rating", 1, -1),
        ("rating", 5, 1),
        ("stars", 1, 0),
        ("action", "buy", "cancel"),
        ("event", "play", "thumbsDown"),
        ("Quantity", 2, -2),
    ],
)
def test_a_dislike_is_no_interest_and_is_never_offered(tastes, column, like, dislike):
    log = tastes.with_columns(pl.when("is_liked").then(pl.lit(like)).otherwise(pl.lit(dislike)).alias(column))
    log = log.drop("is_liked")
    model = propense.train_match(log, model="popular")
    for keep_seen in False, True:
        lists = model.score(log, top=50, keep_seen=keep_seen)
        assert lists["item_id"].max() < 100
        assert lists.join(tastes.filter(~pl.col("is_liked")), ["user_id", "item_id"]).is_empty()
        assert lists.height == 120 * (29 if keep_seen else 21)
    overruled = {"stars": "rating", "event": "action"}.get(column, column.lower())
    assert propense.train_match(log, model="popular", **{overruled: ""}).score(log)["item_id"].max() >= 100


def test_counts_of_plays_under_the_name_rating_are_no_dislikes(tastes):
    plays = np.random.default_rng(0).geometric(0.5, tastes.height)
    assert len(read_interactions(tastes.with_columns(rating=plays), InteractionColumns(), None)) == tastes.height


@pytest.mark.parametrize(
    ("extra", "amount"),
    [
        ({"total_votes": row_number() % 7, "sales_rep": row_number() % 9, "time_spent": row_number()}, ""),
        ({"Insurance Amount": pl.lit(0)}, ""),
        ({"Insurance Amount": row_number() % 2, "Gross": AMOUNT}, "Gross"),
        ({"order_subtotal": AMOUNT, "order_total": AMOUNT + row_number() % 3}, "order_total"),
        ({"amount_local": AMOUNT * 18, "amount_usd": AMOUNT}, "amount_usd"),
    ],
)
def test_a_word_of_money_does_not_make_an_amount(orders, extra, amount):
    assert read(orders.with_columns(**extra).drop(AMOUNT)).columns.amount == amount


def test_an_orders_total_on_each_line_is_counted_once(orders):
    lines = pl.concat([orders.with_columns(sku=pl.lit(sku), price=AMOUNT * sku / 4) for sku in (1, 3)])
    spend = snapshots(orders, target="amount")["label"]
    assert snapshots(lines, target="amount")["label"].equals(spend)
    with pytest.raises(InputError, match=r"each of its lines.*`amount=''`"):
        read(lines.drop("price"))
    assert read(lines.drop("price"), amount="").n_events == lines.height
    assert read(pl.concat([orders.with_columns(sku=row_number())] * 2)).columns.amount == "amount"


def test_one_id_for_all_guests_asks(orders):
    table = orders.with_columns(billing_email=USER, user_id=pl.when(row_number() % 3 > 0).then(USER).otherwise(0))
    with pytest.raises(InputError, match=r"'user_id' is '0' in 33%.*'billing_email'.*`user`"):
        read(table)
    assert snapshots(table.drop(AMOUNT), user="billing_email").equals(snapshots(orders.drop(AMOUNT)))


def test_an_id_in_one_word_replaces_an_empty_user_column(orders):
    table = orders.with_columns(domain_userid=USER, user_id=pl.lit(None, pl.String))
    assert read(table).columns.user == "domain_userid"


def test_the_day_of_signing_up_is_not_the_time(orders):
    table = orders.with_columns(created_at=TIME.min().over(USER)).rename({"timestamp": "ordered_at"})
    assert snapshots(table).equals(snapshots(orders))


@pytest.mark.parametrize("failure", ["voided", "wc-failed", "Card Declined"])
def test_every_line_of_a_failed_order_is_left_out(orders, failure):
    def with_second_lines(first_lines):
        return pl.concat([first_lines, first_lines.select(USER, TIME)], how="diagonal").sort(TIME, maintain_order=True)

    paid = orders.with_columns(status=pl.lit("paid"))
    table = with_second_lines(pl.concat([paid, days_later(orders, status=pl.lit(failure))]))
    assert snapshots(table).equals(snapshots(with_second_lines(orders)))


def test_a_failed_login_beside_payments_is_a_visit(orders):
    paid = orders.with_columns(action=pl.lit("buy"), result=pl.lit("success"))
    logins, payments = (
        days_later(orders, amount=pl.lit(0.0), action=pl.lit(action), result=pl.lit("failed"))
        for action in ("login", "buy")
    )
    assert read(pl.concat([paid, logins, payments])).n_events == paid.height + logins.height


@pytest.mark.parametrize(
    ("column", "active", "passive"),
    [
        ("Metric", ["Placed Order", "Opened Email"], ["Dropped Email", "Received Email"]),
        ("transaction_type", ["sale"], ["refund"]),
        ("event", ["open", "click"], ["delivered", "sent"]),
        ("event", ["open", "sent", "refund_policy_opened"], []),
        ("ticket_type", ["single", "refund"], []),
    ],
)
def test_passive_actions_are_found_by_their_values(orders, column, active, passive):
    actions = pl.Series(column, np.resize([*active, *passive], orders.height))
    assert list(read(orders.with_columns(actions)).passive_actions) == passive


def test_the_users_rating_is_told_from_the_items_and_from_none(tastes):
    rating = pl.when("is_liked").then(6 + row_number() % 5).when(pl.col("item_id") < 100).then(-1).otherwise(1)
    log = tastes.with_columns(rating.alias("Book-Rating"), stars=1 + pl.col("item_id") % 5)
    assert len(read_interactions(log, InteractionColumns(), None)) == 120 * 9


def test_a_table_without_a_header_asks_for_all_its_columns_at_once(tastes, tmp_path):
    path = tmp_path / "ratings.csv"
    tastes.with_columns(is_liked=1 + 4 * pl.col("is_liked")).write_csv(path, include_header=False)
    with pytest.raises(InputError, match=r"no header.*'3: 5'.*`user`.*`item`.*`rating`"):
        read_interactions(path, InteractionColumns(), None)
    assert len(read_interactions(path, InteractionColumns(user="1", item="2", rating="3"), None)) == 120 * 8
