"""Click models, from a table to scores."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import propense
from propense import InputError
from propense.clicks.data import reading
from propense.clicks.fitting import stream
from propense.clicks.simulation import EXAMINATION_PROBABILITIES
from propense.store.modelfile import size_of

ONLINE = {"solver": "online", "hash_bits": 14}
SETTINGS = [
    *({"model": name} for name in ("auto", "gbdt", "lr", "fm", "gbdt-lr", "mlr")),
    *({"model": name, "set": ONLINE} for name in ("auto", "lr", "fm", "mlr")),
    {"model": "mlr", "user_features": "user_id,age,device,interests"},
    {"model": "mlr", "user_features": ["age", "interests"], "set": {"pretrain": True, "n_starts": 2}},
    {"model": "mlr", "user_features": ["age", "interests"], "set": ONLINE | {"l21": 0.1}},
    {"model": "mlr", "set": {"cascade": True, "shared": False, "l1": 1, "l21": 1}},
    {"model": "lr", "set": {"hash_bits": 12, "l1": 1}},
    {"model": "lr", "keep_negatives": 0.3},
    {"model": "mlr", "keep_negatives": 0.3, "set": ONLINE},
    {"model": "lr", "max_rows": 5000},
    {"model": "gbdt", "max_rows": 10_000},
]


def saved(model, path):
    """The file without the accounts, which name the input."""
    type(model)(replace(model.fitted, accounts=())).save(path)
    return path.read_bytes()


def chances(model, table, **options):
    return model.score(table, **options)["probability"].to_numpy()


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_every_learner_is_calibrated_reproducible_and_saved_whole(impressions, tmp_path, settings):
    model = propense.train_clicks(impressions.early, threads=1, **settings)
    evaluation, p = model.evaluate(impressions.late), chances(model, impressions.late)
    assert evaluation.auc.value > 0.68
    assert evaluation.predicted.value == pytest.approx(evaluation.observed.value, rel=0.15)
    assert evaluation.predicted.value == pytest.approx(p.mean())
    assert saved(propense.train_clicks(impressions.early, threads=3, **settings), tmp_path / "a") == saved(
        model, tmp_path / "b"
    )
    assert np.array_equal(chances(propense.load(tmp_path / "b"), impressions.late), p)
    assert np.array_equal(chances(model.without_state(), impressions.late), p)
    assert chances(model, impressions.late[7:8]) == pytest.approx(p[7])
    blank = impressions.late.head(3).with_columns(user_id=pl.lit("new"), price=None, interests=None, category=None)
    assert 0 < chances(model, blank).min() <= chances(model, blank).max() < 1


def test_scores_follow_the_input(impressions, click_model, caplog):
    table = impressions.late.drop("click", "request_id").reverse().with_columns(note=pl.lit("kept"))
    assert_frame_equal(click_model.score(table).drop("probability"), table)
    assert np.array_equal(chances(click_model, table)[::-1], chances(click_model, impressions.late))
    click_model.score(table.with_columns(device=pl.lit("watch")))
    assert "unseen in training: 'device' 100.0%" in caplog.text
    with pytest.raises(InputError, match="no column 'price'"):
        click_model.score(table.drop("price"))


def test_csv_and_parquet_give_one_model(impressions, click_model, tmp_path, monkeypatch):
    impressions.early.write_csv(tmp_path / "t.csv", separator=";", decimal_comma=True, line_terminator="\r\n")
    lists = impressions.late.with_columns(pl.col("interests").str.split("|"), pl.col("position").cast(pl.Float64))
    assert np.array_equal(
        chances(propense.train_clicks(tmp_path / "t.csv"), lists), chances(click_model, impressions.late)
    )


def test_a_stream_does_not_depend_on_how_its_files_are_cut(impressions, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "CHUNK_ROWS", 3000)
    monkeypatch.setattr(stream, "_MAX_HOLDOUT_ROWS", 1500)
    for at, part in enumerate(impressions.early.iter_slices(7001)):
        part.write_parquet(tmp_path / f"{at}.parquet")
    whole, cut = (propense.train_clicks(source, model="mlr", set=ONLINE) for source in (impressions.early, tmp_path))
    assert np.array_equal(chances(whole, impressions.late), chances(cut, impressions.late))
    assert "over all rows" in whole.summary()
    assert whole.test.rows == pytest.approx(600, abs=10)


def test_position_bias_is_recovered_and_can_be_held_fixed():
    table = propense.simulate_clicks(150_000, seed=2)
    model = propense.train_clicks(table, model="mlr", ignore="user_id,timestamp", set={"n_regions": 4})
    rows = table.tail(2000)
    by_position = np.array([chances(model, rows.drop("position"), at_position=at + 1).mean() for at in range(5)])
    raw = table.group_by("position").agg(pl.col("click").mean()).sort("position")["click"].to_numpy()
    assert by_position / by_position[0] == pytest.approx(
        np.divide(EXAMINATION_PROBABILITIES, EXAMINATION_PROBABILITIES[0]), abs=0.075
    )  # Rare ads are shrunk.
    assert raw[4] / raw[0] < EXAMINATION_PROBABILITIES[4] / EXAMINATION_PROBABILITIES[0] - 0.08
    assert np.array_equal(chances(model, rows, at_position=2), chances(model, rows.with_columns(position=2)))


def pages(name):
    """Whether a page's user is in the mood decides its clicks, and no feature says so."""
    rng = np.random.default_rng(0)
    mood = np.repeat(rng.choice([0.02, 0.6], 2000), 5)
    table = {name: np.repeat(rng.permutation(2000), 5), "position": np.tile(range(5), 2000)}
    return pl.DataFrame(table | {"colour": rng.choice(["a", "b"], 10_000), "label": rng.random(10_000) < mood})


@pytest.mark.parametrize(("name", "options"), [("session_id", {}), ("x", {}), ("x", {"group": "x", "position": ""})])
def test_a_page_id_is_no_feature_and_its_rows_stay_together(name, options):
    model = propense.train_clicks(pages(name), **options)
    assert model.test.auc.high < 0.6
    assert model.test.rows == 5 * model.test.users
    assert model.score(pages(name).drop(name)).height == 10_000


def test_with_times_the_test_rows_are_the_latest(impressions):
    row = pl.int_range(pl.len())
    table = impressions.early.with_columns(click=pl.when(row < 18_000).then("click").otherwise(row >= 19_900))
    test = propense.train_clicks(table.sample(fraction=1, shuffle=True, seed=0), model="lr", label_delay=0).test
    assert test.positives == pytest.approx(100, abs=3)


def test_evaluate_leaves_out_the_time_of_training(impressions, click_model):
    assert click_model.evaluate(pl.concat([impressions.early, impressions.late])).rows == pytest.approx(5000, abs=10)
    with pytest.raises(InputError, match="none after"):
        click_model.evaluate(impressions.early)


@pytest.mark.parametrize(
    "settings",
    [{"model": name} for name in ("auto", "lr", "fm", "gbdt-lr", "mlr")] + [{"model": "mlr", "set": ONLINE}],
    ids=str,
)
def test_resuming_learns_new_ids_and_does_not_depend_on_a_save(impressions, tmp_path, settings):
    is_new = pl.int_range(pl.len()) % 4 == 0
    today = impressions.late.with_columns(
        ad_id=pl.when(is_new).then(pl.lit("hit")).otherwise("ad_id"), click=pl.when(is_new).then(1).otherwise("click")
    )
    yesterday = propense.train_clicks(impressions.early, **settings)
    before = saved(yesterday, tmp_path / "yesterday")
    direct, reloaded = (propense.train_clicks(today, resume=model) for model in (yesterday, tmp_path / "yesterday"))
    assert saved(direct, tmp_path / "a") == saved(reloaded, tmp_path / "b")
    assert saved(yesterday, tmp_path / "c") == before
    gain = chances(direct, today) - chances(yesterday, today)
    assert gain[::4].mean() > gain[1::4].mean() + 0.15


def test_what_cannot_be_resumed_says_so(impressions, model, tmp_path):
    online = propense.train_clicks(impressions.early, model="mlr", set=ONLINE)
    assert len(saved(online.without_state(), tmp_path / "a")) < len(saved(online, tmp_path / "b"))
    for earlier, options, message in (
        (online.without_state(), {}, "exported"),
        (propense.train_clicks(impressions.early, model="gbdt"), {}, "trees alone"),
        (model, {}, "takes a click model"),
        (online, {"model": "fm"}, "`model` differs"),
        (online, {"ignore": "price"}, "`ignore` differs"),
    ):
        with pytest.raises(InputError, match=message):
            propense.train_clicks(impressions.late, resume=earlier, **options)


def test_zeros_are_pruned_from_the_file(impressions):
    dense, sparse = (propense.train_clicks(impressions.early, model="mlr", set=ONLINE | {"l21": l21}) for l21 in (0, 3))
    assert size_of(sparse.without_state().fitted.ensemble) < size_of(dense.without_state().fitted.ensemble) / 2


@pytest.mark.parametrize("settings", [{"model": "auto"}, {"model": "mlr"}, {"model": "mlr", "set": ONLINE}], ids=str)
def test_side_tables_do_as_well_as_joined_columns(impressions, settings):
    everything = pl.concat([impressions.early, impressions.late])
    sides = {
        "users": everything.select("user_id", "age", "device", "interests").unique(),
        "items": everything.select("ad_id", "category", "price").unique(),
    }
    early, late = (
        part.drop("age", "device", "interests", "category", "price") for part in (impressions.early, impressions.late)
    )
    model = propense.train_clicks(early, **sides, **settings)
    joined = propense.train_clicks(impressions.early, **settings)
    assert model.evaluate(late, **sides).log_loss.value == pytest.approx(
        joined.evaluate(impressions.late).log_loss.value, rel=0.01
    )
    assert np.isfinite(chances(model, late, users=sides["users"].head(10), items=sides["items"])).all()
    with pytest.raises(InputError, match="`items`"):
        model.score(late, users=sides["users"])


@pytest.mark.parametrize("as_text", [False, True])
def test_a_dated_side_table_gives_no_row_its_future(impressions, as_text):
    """The entry that gives a row's label away is dated a second after the row, and another a second before it."""
    rows = impressions.early.select("timestamp", "click", user_id=pl.int_range(pl.len()), category="category")
    users = rows.select("user_id", answer="click", date=pl.col("timestamp") + pl.duration(seconds=1))
    users = pl.concat(
        [users, users.with_columns(answer=pl.lit(0, pl.Int8), date=pl.col("date") - pl.duration(seconds=2))]
    )
    users = users.with_columns(pl.col("date").dt.strftime("%d %b %Y %H:%M:%S")) if as_text else users
    assert propense.train_clicks(rows, users=users, model="lr").test.auc.value < 0.7
    with pytest.raises(InputError, match="'answer' gives the label away"):
        propense.train_clicks(rows, users=users[:20_000].drop("date"), model="lr")


@pytest.mark.parametrize("name", ["lr", "gbdt"])
def test_the_length_of_a_session_does_not_leak_through_its_users_count(name):
    """A session ends at its first click, and most users have one session."""
    rng = np.random.default_rng(0)
    clicks = rng.random((6000, 8)) < 0.12
    table = pl.DataFrame(
        {
            "session_id": np.repeat(np.arange(6000), 8),
            "user_id": np.repeat(rng.integers(20_000, size=6000), 8),
            "ad_id": rng.integers(300, size=48_000),
            "click": clicks.ravel(),
        }
    ).filter((clicks.cumsum(axis=1) == clicks).ravel())
    early, late = table.filter(pl.col("session_id") < 4500), table.filter(pl.col("session_id") >= 4500)
    assert chances(propense.train_clicks(early, model=name), late).mean() == pytest.approx(0.12, rel=0.1)


@pytest.mark.parametrize("times", [True, False])
def test_the_level_holds_over_days_of_resuming(impressions, times):
    early = (
        impressions.early.with_columns(pl.col("timestamp").dt.date()) if times else impressions.early.drop("timestamp")
    )
    model = propense.train_clicks(early[:8000], model="mlr")
    for today in early[8000:].iter_slices(2000):
        model = propense.train_clicks(today, resume=model)
        assert chances(model, today).mean() == pytest.approx(today["click"].mean(), rel=0.02)
        assert chances(model, impressions.late).mean() == pytest.approx(impressions.late["click"].mean(), rel=0.25)


def test_a_stream_is_tested_on_its_latest_rows_however_coarse_its_times(impressions):
    by_day = impressions.early.with_columns(pl.col("timestamp").dt.truncate("4d"))
    assert "the latest rows" in propense.train_clicks(by_day, model="lr", set=ONLINE).summary()


@pytest.mark.parametrize(("yes", "no"), [("1", "-1"), ("True", "false"), ("YES", "no"), ("1.0", "0.0"), (True, False)])
def test_labels(impressions, yes, no):
    table = impressions.early.head(2000)
    spelled = table.with_columns(click=pl.when(pl.col("click") == 1).then(pl.lit(yes)).otherwise(pl.lit(no)))
    assert propense.train_clicks(spelled, model="lr").test == propense.train_clicks(table, model="lr").test


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (pl.col("click").shift(-1, fill_value=2), {}, "row 2000, column 'click': '2' is a third label"),
        (pl.col("click").shift(-1, fill_value=-1), {}, "'-1' is a third label"),
        (pl.col("click") * 0, {}, "0 positive labels in 2,000 rows.*about 20"),
        (pl.col("click") * 0, {"set": ONLINE}, "same label"),
        (
            pl.col("price").cast(pl.String).shift(-1, fill_value="cheap"),
            {"numbers": "price"},
            "row 2000, column 'price': 'cheap'",
        ),
        (pl.col("click").alias("label"), {}, "could each be the label"),
        (pl.col("click"), {"ignore": "colour"}, "no column 'colour'"),
        (pl.col("click"), {"model": "gbdt", "set": ONLINE}, "online solver trains"),
        (pl.col("click"), {"set": {"pretrain": True}}, "structure prior"),
        (pl.col("click"), {"keep_negatives": 0}, "`keep_negatives`"),
    ],
)
def test_what_cannot_give_a_model_is_explained(impressions, change, options, message):
    with pytest.raises(InputError, match=message):
        propense.train_clicks(impressions.early.head(2000).with_columns(change), **options)


def test_a_stream_sorted_by_its_label_is_refused(impressions, monkeypatch):
    monkeypatch.setattr(reading, "CHUNK_ROWS", 3000)
    with pytest.raises(InputError, match="sorted by its label"):
        propense.train_clicks(impressions.early.sort("click"), model="lr", set=ONLINE)


@pytest.mark.parametrize("settings", [{}, {"model": "mlr", "set": ONLINE}], ids=str)
def test_a_huge_number_among_small_ones(impressions, settings):
    odd = impressions.early.with_columns(
        pl.col("price").shift(fill_value=1e9).shift(-1, fill_value=-1e9).fill_null(1e9)
    )
    odd = odd.with_columns(price=pl.when(pl.int_range(pl.len()) == 5).then(1e9).otherwise("price"))
    clean, dirty = (propense.train_clicks(t, **settings).evaluate(impressions.late) for t in (impressions.early, odd))
    assert dirty.log_loss.value < 1.01 * clean.log_loss.value


def test_whole_numbers_are_told_apart_and_can_be_overridden():
    rng = np.random.default_rng(0)
    age, shop = rng.integers(18, 80, 8000), rng.integers(100, 300, 8000)
    z = (age - 50) / 15 + rng.normal(0, 1, 300)[shop]
    table = pl.DataFrame({"age": age, "shop": shop, "income": rng.integers(10**6, size=8000), "y": rng.logistic(z) > 0})
    columns = propense.train_clicks(table, model="lr").accounts[0].columns
    assert columns == {"age": "both IDs and numbers", "shop": "IDs", "income": "numbers", "y": "label"}
    columns = propense.train_clicks(table, model="lr", ids="age", numbers="shop").accounts[0].columns
    assert columns == {"age": "IDs", "shop": "numbers", "income": "numbers", "y": "label"}


def test_columns_that_start_empty_or_are_spelled_otherwise(impressions, caplog):
    table = (
        impressions.early.head(6000)
        .with_columns(
            price=pl.when(pl.int_range(pl.len()) > 3000).then("price"),
            on_phone=pl.col("device") == "phone",
            interests='["' + pl.col("interests").str.replace("|", '", "', literal=True) + '"]',
            hour=pl.col("timestamp").dt.strftime("%y%m%d%H"),
        )
        .drop("timestamp")
    )
    model = propense.train_clicks(table, model="lr")
    assert [model.accounts[0].columns[name] for name in ("price", "interests", "hour")] == ["numbers", "lists", "time"]
    assert "the latest rows" in model.summary()
    respelled = table.with_columns(pl.col("on_phone").cast(pl.String).str.to_titlecase())
    assert np.array_equal(chances(model, respelled), chances(model, table))
    assert "Rows with an empty number: 'price' 50.0%." in caplog.messages


def test_a_stray_date_does_not_block_later_grading(impressions, caplog):
    table = impressions.early.with_columns(pl.col("timestamp").shift(fill_value=pl.datetime(2099, 1, 1)))
    assert propense.train_clicks(table, model="lr").evaluate(impressions.late).rows > 4900
    assert "2099-01-01" in caplog.text


def test_the_commands(run, impressions):
    assert run("simulate", "clicks", "--rows", "3000", "--out", "a.csv").code == 0
    impressions.late.write_parquet("b.parquet")
    options = ["--model", "mlr", "--set", "solver=online", "--set", "hash_bits=12", "--ignore", "timestamp"]
    assert "in one pass" in run("train", "clicks", "a.csv", "--out", "m", *options).out
    assert run("train", "clicks", "b.parquet", "--resume", "m", "--out", "m").code == 0
    assert run("export", "m", "--out", "slim").code == 0
    for name in "s.parquet", "s.csv", "s.xlsx":
        assert run("score", "slim", "b.parquet", "--out", name).code == 0
    assert_frame_equal(pl.read_parquet("s.parquet"), propense.load("m").score("b.parquet"))
    assert "normalised_entropy" in run("evaluate", "m", "a.csv", "--json").out
    assert "does not apply" in run("score", "m", "a.csv", "--top", "3").err


def test_a_table_that_was_exported_twice_is_not_learned_by_heart(impressions):
    table = impressions.early[:6000].drop("request_id", "timestamp")
    once, twice = (propense.train_clicks(own, model="gbdt") for own in (table, pl.concat([table, table])))
    assert twice.test.auc.value < once.test.auc.high + 0.03
    assert twice.evaluate(impressions.late).log_loss.value < 1.03 * once.evaluate(impressions.late).log_loss.value
    with pytest.raises(InputError, match="as many rows of each label as the table of training"):
        once.evaluate(table)


def test_rows_that_a_resumed_model_has_seen_are_not_tested_on(impressions, click_model):
    assert propense.train_clicks(impressions.early, resume=click_model).test is None
    assert propense.train_clicks(impressions.late, resume=click_model).test is not None


def test_an_unknown_position_is_refused(impressions, click_model):
    with pytest.raises(InputError, match="'position' never had"):
        click_model.score(impressions.late, at_position=0)


def test_columns_that_differ_only_in_case_are_refused(impressions):
    with pytest.raises(InputError, match=r"another column called like '(age|AGE)'"):
        propense.train_clicks(impressions.late.with_columns(AGE="device"))


def test_mlr_finds_the_planted_groups_among_rare_ids():
    table = propense.simulate_clicks(70_000, seed=3)
    lr, mlr = (
        propense.train_clicks(table, model=name, set={"crosses": 0}).test.log_loss.value for name in ("lr", "mlr")
    )
    assert mlr < 0.98 * lr
