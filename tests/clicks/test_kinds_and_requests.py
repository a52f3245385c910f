"""Kinds of column, positions, bare dates and long lists in click models."""

import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from dask.distributed import Client

import propense
from propense import InputError
from propense.clicks import state
from propense.clicks.data import reading
from propense.clicks.fitting import infer_schema
from propense.clicks.model import ClickModel
from propense.core.errors import with_keywords
from propense.encoding.fields import guess_fields
from propense.io.sources import open_table
from propense.io.values.numbers import NumberColumn

QUICK = {"model": "lr", "set": {"crosses": 0, "l2": 1}}
ONLINE = {"model": "lr", "set": {"solver": "online", "hash_bits": 12}}
FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"
ROWS = 3000
ROW = pl.int_range(pl.len())


def clicks(log_odds=0.0, **columns):
    rng = np.random.default_rng(1)
    return pl.DataFrame(
        {"click": rng.logistic(log_odds, size=ROWS) > 0, "site": rng.choice(["a", "b"], ROWS)} | columns
    )


def kinds(model, column):
    return [field.kind for field in model.fitted.schema.fields if field.column == column]


def probabilities(model, table, **options):
    return model.score(table, **options)["probability"].to_numpy()


def guessed(cells, name="x"):
    values = pl.Series(name, cells)
    fields = guess_fields(values, NumberColumn(open_table(values.to_frame()), name, None, "."), np.zeros(len(values)))
    return [field.kind for field in fields]


@pytest.fixture
def only_the_start_is_sampled(monkeypatch):
    """As in a large compressed file."""
    monkeypatch.setattr(reading, "CHUNK_ROWS", 500)
    monkeypatch.setattr(infer_schema, "CHUNK_ROWS", 10**9)


@pytest.fixture
def the_table_is_long(monkeypatch):
    monkeypatch.setattr(reading, "CHUNK_ROWS", 500)
    monkeypatch.setattr(infer_schema, "CHUNK_ROWS", 500)
    monkeypatch.setattr(infer_schema, "KIND_SAMPLE_ROWS", 300)


@pytest.mark.parametrize(
    ("separator", "options"),
    [(",", {}), (", ", {}), (";", {}), ("^", {}), ("^", {"lists": "x"}), (" ", {"lists": "x"})],
)
@pytest.mark.parametrize("item", ["{}", "1{:02}", "genre{}:2"])
def test_a_list_with_any_separator_gives_the_model_of_one_with_bars(separator, options, item):
    items = np.random.default_rng(0).integers(1, 40, (ROWS, 3))
    bars = clicks((items < 8).sum(axis=1) - 1, x=["|".join(map(item.format, row)) for row in items])
    table = bars.with_columns(pl.col("x").str.replace_all("|", separator, literal=True))
    model = propense.train_clicks(table, **QUICK, **options)
    expected = probabilities(propense.train_clicks(bars, **QUICK), bars)
    assert np.array_equal(probabilities(model, table), expected)
    assert [row["probability"] for row in model.live().score(table[:5].to_dicts())] == pytest.approx(expected[:5])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["39"] * 90 + ["12"] * 9 + ["12,65,60"], ["list"]),
        (["39", "9", "12", "39,68", "12,62", "62,4", "12,65,60"], ["list"]),
        (["Drama", "Drama, Film Noir", "Comedy, Drama", "Film Noir, Comedy"], ["list"]),
        ([f"{n % 37},{n % 100:02}" for n in range(900)] + ["1,2,3"], ["number"]),
        (["3,5", "4", "4,5", "5", "1,5"], ["number"]),
        ([f"{n * 7919:,}" for n in range(900)], ["number"]),
        ([f"{n:,}" for n in range(100_999, 900_000, 1000)], ["number"]),
        ([f"{n * 79.19:,.2f}" for n in range(900)], ["number"]),
        ([f"{n * 79.19:,.2f}".translate({44: 46, 46: 44}) for n in range(900)], ["number"]),
        (["Portland, OR", "Austin, TX", "Dallas, TX"], ["id"]),
        (["40.7,-74.0", "51.5,-0.1", "48.8,2.3"], ["id"]),
        (["(10,50]", "(50,100]", "[1,10)", "0", "500+"], ["id"]),
        (["It came late, and the box was torn open", "Good value, would buy it again", "Fine"], ["id"]),
        (["Jan 5, 2026", "Feb 17, 2026"], ["hour", "weekday"]),
        (["unknown"] * 700 + [f"{n / 7:.2f}" for n in range(300)], ["number"]),
        (["small", "large", "1.5"] * 9, ["id"]),
    ],
)
def test_lists_are_told_from_numbers_and_text(cells, expected):
    assert guessed(cells) == expected


def test_repeated_whole_numbers_are_quantities_by_their_name_or_their_trend():
    values = np.repeat(np.arange(1500) * 37, 4)
    assert guessed(values, "duration_ms") == guessed(values, "viewCount") == ["number"]
    assert guessed(values, "account") == ["id"]
    y = (np.random.default_rng(0).logistic(values / 70_000) > 0).astype(float)
    column = pl.Series("x", values)
    assert [
        field.kind for field in guess_fields(column, NumberColumn(open_table(column.to_frame()), "x", None), y)
    ] == ["id", "number"]


@pytest.fixture(scope="module")
def years():
    year = np.random.default_rng(0).integers(1950, 2020, ROWS)
    return clicks((year - 1985) / 15, year=year.astype(str))


def with_cell(table, column, value, where=ROW == 2001):
    return table.with_columns(pl.when(where).then(pl.lit(value)).otherwise(column).alias(column))


@pytest.mark.parametrize("settings", [QUICK, ONLINE], ids=["in memory", "streamed"])
def test_a_word_among_numbers_is_a_missing_value(years, settings, tmp_path, caplog):
    table = with_cell(years, "year", "unknown")
    propense.train_clicks(table, **settings).save(tmp_path / "model")
    model = propense.load(tmp_path / "model")
    assert "count as missing: 1 in 'year'" in caplog.text
    assert kinds(model, "year") == ["id", "number"]
    assert model.live().score([table.row(2001, named=True)])[0]["probability"] == pytest.approx(
        probabilities(model, table)[2001]
    )
    with pytest.raises(InputError, match="row 2002, column 'year': 'unknown'"):
        propense.train_clicks(table, numbers="year", **settings)


def test_a_model_of_clean_numbers_accepts_strays_and_refuses_another_kind_of_column(years):
    model = propense.train_clicks(years, **QUICK)
    stray = with_cell(years, "year", "unknown")
    assert probabilities(model, stray)[2001] == probabilities(model, with_cell(years, "year", None))[2001]
    assert propense.train_clicks(stray, resume=model).fitted.schema.tolerance.unreadable == {"year": 1}
    for broken in years.with_columns(pl.col("year") + " AD"), years.with_columns(year="site"):
        with pytest.raises(InputError, match="row 1, column 'year'"):
            model.score(broken)
    with pytest.raises(InputError, match="'unknown'"):
        propense.train_clicks(years, numbers="year", **QUICK).score(stray)


@pytest.mark.parametrize("odd", ["never", "0000-00-00", "2026-02-31"])
def test_a_bad_cell_in_a_second_column_of_dates_is_missing(odd):
    days = [f"2026-03-{day:02}" for day in np.random.default_rng(0).integers(1, 29, ROWS)]
    table, where = clicks(timestamp=sorted(days), joined=days), ROW.is_in([0, 2001])
    dirty, blank = (with_cell(table, "joined", value, where) for value in (odd, None))
    expected = probabilities(propense.train_clicks(blank, **QUICK), blank)
    assert np.array_equal(probabilities(propense.train_clicks(dirty, **QUICK), dirty), expected)
    with pytest.raises(InputError, match="cannot be read as a date"):
        propense.train_clicks(with_cell(table, "timestamp", odd), time="timestamp", **QUICK)


@pytest.mark.parametrize("start", [None, "0"])
@pytest.mark.parametrize("settings", [QUICK, ONLINE], ids=["in memory", "streamed"])
@pytest.mark.parametrize("sampling", ["only_the_start_is_sampled", "the_table_is_long"])
def test_a_number_that_starts_late_is_learned(request, sampling, settings, start):
    request.getfixturevalue(sampling)
    z = np.random.default_rng(0).normal(0, 2, ROWS)
    table = with_cell(clicks(z, x=(50_000 + 5000 * z).round(1).astype(str)), "x", start, ROW < 1000)
    model = propense.train_clicks(table, **settings)
    assert kinds(model, "x") == ["number"]
    assert np.corrcoef(probabilities(model, table)[1000:], z[1000:])[0, 1] > 0.8


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [("{}", "{}^7^9", ["list"]), ("{}.5", "v{}", ["id"]), ("{}", "{}.25", ["number"]), ("", "a{}|b", ["list"])],
)
@pytest.mark.usefixtures("only_the_start_is_sampled")
def test_later_rows_revise_a_kind(early, late, expected):
    table = clicks(x=[(early if row < 1000 else late).format(row % 30) for row in range(ROWS)])
    model = propense.train_clicks(table, **QUICK)
    assert (kinds(model, "x"), model.fitted.training.rows) == (expected, ROWS)


@pytest.mark.usefixtures("only_the_start_is_sampled")
def test_check_sees_a_leak_in_a_column_that_starts_empty():
    table = clicks().with_columns(dwell=pl.when(ROW >= 500).then(pl.col("click") * 9 + ROW / ROWS).cast(pl.String))
    findings = propense.check_clicks(table)
    assert findings.summary() == propense.check_clicks(table, numbers="dwell").summary()
    assert findings.summary() != propense.check_clicks(table, ids="dwell").summary()


def test_each_file_keeps_its_decimal_mark_beside_a_word(tmp_path):
    prices = np.random.default_rng(0).integers(100, 9000, ROWS) / 100
    table = with_cell(clicks(prices / 30 - 1, price=[f"{price:.2f}" for price in prices]), "price", "unknown")
    table[:1500].write_csv(tmp_path / "a.csv")
    table[1500:].with_columns(pl.col("price").str.replace(".", ",", literal=True)).write_csv(tmp_path / "b.csv")
    expected = probabilities(propense.train_clicks(table, **QUICK), table)
    assert np.array_equal(probabilities(propense.train_clicks(tmp_path, **QUICK), tmp_path), expected)


def test_each_file_keeps_its_date_order_beside_a_word(tmp_path):
    table = clicks().with_columns(
        joined=pl.datetime(2026, 3, 1) + pl.duration(hours=ROW % 701), timestamp=pl.date(2026, 4, 1)
    )
    table = with_cell(table, "joined", None)
    for index, order in enumerate(["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M"]):
        part = table[1500 * index : 1500 * (index + 1)]
        part.with_columns(pl.col("joined").dt.strftime(order).fill_null("never")).write_csv(tmp_path / f"{index}.csv")
    model = propense.train_clicks(tmp_path, time="timestamp", **QUICK)
    assert model.fitted.schema.tolerance.with_hours == ("joined",)
    assert np.array_equal(
        probabilities(model, tmp_path), probabilities(propense.train_clicks(table, time="timestamp", **QUICK), table)
    )


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.usefixtures("only_the_start_is_sampled")
def test_kinds_are_revised_on_the_cluster(years, tmp_path):
    table = with_cell(years, "year", "unknown").with_columns(late=pl.when(ROW >= 1000).then(ROW / 7))
    table.write_csv(tmp_path / "table.csv")
    options = {"n_workers": 1, "threads_per_worker": 1, "processes": False, "dashboard_address": "127.0.0.1:0"}
    with Client(host="127.0.0.1", protocol="tcp", set_as_default=False, **options) as client:
        model = propense.train_clicks(tmp_path / "table.csv", cluster=client, **QUICK)
    assert (kinds(model, "late"), model.fitted.schema.tolerance.unreadable) == (["number"], {"year": 1})


def test_daily_goes_on_over_a_word_that_is_new(years, tmp_path):
    table = years.with_columns(timestamp=pl.datetime(2026, 3, 1) + pl.duration(minutes=ROW * 6 * 1440 // ROWS))
    options = {"label": "click", "time": "timestamp", **QUICK}
    propense.daily(table, tmp_path, as_of="2026-03-04", **options)
    run = propense.daily(with_cell(table, "year", "unknown", ROW.is_between(2001, 2050)), tmp_path, as_of="2026-03-05")
    assert len(run.scored) == 1
    assert propense.load(tmp_path / "models" / "2026-03-05.propense").fitted.schema.tolerance.unreadable == {"year": 50}


def test_a_side_table_has_its_kinds_guessed_alike():
    items = pl.DataFrame(
        {
            "item_id": range(200),
            "tags": [f"{index % 7},{index % 5},{index % 3}" for index in range(200)],
            "rating": ["unknown", *(f"{index / 41:.2f}" for index in range(199))],
        }
    )
    table = clicks(item_id=np.arange(ROWS) % 200)
    model = propense.train_clicks(table, items=items, **QUICK)
    assert (kinds(model, "tags"), kinds(model, "rating")) == (["list"], ["number"])
    blank = with_cell(items, "rating", None, ROW == 0)
    assert np.array_equal(probabilities(model, table, items=items), probabilities(model, table, items=blank))
    with pytest.raises(InputError, match="'unknown'"):
        propense.train_clicks(table, items=items, numbers="rating", **QUICK)


@pytest.mark.parametrize(
    "bare",
    [pl.col("timestamp").dt.date(), *(pl.col("timestamp").dt.strftime(form) for form in ("%Y-%m-%d", "%Y%m%d"))],
    ids=["typed", "text", "digits"],
)
def test_a_model_that_learned_hours_refuses_bare_dates(impressions, click_model, bare):
    table = impressions.late[:50].with_columns(bare)
    for score in click_model.score, lambda rows: click_model.live().score(rows.to_dicts()):
        with pytest.raises(InputError, match=r"column 'timestamp': .* has no time of day"):
            score(table)
    by_day = propense.train_clicks(impressions.early[::7].with_columns(bare), **QUICK)
    assert by_day.score(table).height == len(by_day.live().score(table.to_dicts())) == 50


def test_midnight_is_a_time_of_day(impressions, click_model):
    row = impressions.late.row(0, named=True) | {"timestamp": "2026-09-06T00:00"}
    assert click_model.live().score([row])[0]["probability"] == pytest.approx(
        probabilities(click_model, pl.DataFrame([row]))[0]
    )


def as_of_format_1(model):
    schema = model.fitted.schema
    bare = type(schema)(*list(vars(schema).values())[:10])
    return ClickModel.from_stored(replace(model.fitted, schema=bare), format_version=1)


@pytest.mark.parametrize("name", ["clicks-auto", "clicks-online"])
def test_a_model_of_format_1_knows_its_hours_and_its_position(name):
    model = propense.load(FORMAT_1 / f"{name}.propense")
    table = pl.read_csv(FORMAT_1 / "impressions.csv", n_rows=9)
    assert model.fitted.schema.first_position == "1"
    with pytest.raises(InputError, match="no time of day"):
        model.score(table.with_columns(pl.col("timestamp").str.head(10)))


@pytest.mark.parametrize("settings", [QUICK, ONLINE], ids=["in memory", "streamed"])
@pytest.mark.parametrize("positions", [["top", "side"], [0, 2], [3, 4], ["upper, left", "lower"]], ids=str)
def test_candidates_are_ranked_at_a_position_that_training_had(positions, settings):
    is_first = np.arange(ROWS) % 3 > 0
    table = clicks(is_first * 2 - 2, position=np.where(is_first, *positions))
    model = propense.train_clicks(table, **settings)
    candidates = [{"site": "a"}]
    live = model.live()
    old = as_of_format_1(model).live()
    first, second = (probabilities(model, pl.DataFrame(candidates), at_position=position)[0] for position in positions)
    assert model.fitted.schema.first_position == str(positions[0])
    assert live.rank({}, candidates)[0]["probability"] == pytest.approx(first)
    assert old.rank({"position": positions[1]}, candidates)[0]["probability"] == pytest.approx(second)
    if positions[1] == "lower":
        with pytest.raises(InputError, match="Give one of them in 'user'"):
            old.rank({}, candidates)
    else:
        assert old.rank({}, candidates)[0]["probability"] == pytest.approx(first)
    for call in lambda: live.rank({"position": 1}, candidates), lambda: live.score([{"site": "a", "position": 1}]):
        with pytest.raises(InputError, match="'1' is a value that 'position' never had"):
            call()


def test_live_activity_scores_need_the_scoring_day(model, log):
    with pytest.raises(InputError, match="needs as_of"):
        model.live().score(log[:5].to_dicts())


def peak_megabytes(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["lr", "gbdt", "fm", "gbdt-lr", "mlr"])
@pytest.mark.parametrize("in_side_table", [False, True])
def test_a_users_long_list_is_not_copied_for_each_candidate(name, in_side_table, monkeypatch):
    monkeypatch.setattr(state, "_MAX_JOINED_ENTRIES", 400_000)
    users = pl.DataFrame({"user_id": range(300), "seen": [f"i{index % 9}|i{index % 31}" for index in range(300)]})
    table = clicks((np.arange(ROWS) % 300 % 9 < 3) * 2 - 1, user_id=np.arange(ROWS) % 300)
    user = {"user_id": 0, "seen": "|".join(f"i{index % 40}" for index in range(2000))}
    sides = {"users": pl.DataFrame([user])} if in_side_table else {}
    settings = {"model": name, "set": {"crosses": 0}}
    if in_side_table:
        model = propense.train_clicks(table, users=users, **settings)
    else:
        model = propense.train_clicks(table.join(users, "user_id", maintain_order="left"), **settings)
    live = model.live(**sides)
    candidates = [{"site": "a"}] * 4000
    ranked, peak = peak_megabytes(lambda: live.rank(user, candidates))
    assert peak < 30  # Eight million entries would take twice as much, for their fingerprints alone.
    assert ranked[0]["probability"] == pytest.approx(live.score([user | candidates[0]])[0]["probability"], abs=1e-5)
    if in_side_table:
        rows = pl.DataFrame(candidates).with_columns(user_id=0)
        few = model.score(rows[:2], reasons=1, **sides)
        scores, peak = peak_megabytes(lambda: model.score(rows, reasons=1, **sides))
        assert peak < 30
        assert scores["reason_1"].unique().to_list() == [few["reason_1"][0]]


def timed():
    """Impressions of twelve days in order, which are clicked in the evening."""
    rng = np.random.default_rng(2)
    seconds = 1_780_012_800 + np.sort(rng.integers(0, 12 * 86_400, ROWS))
    times = pl.from_epoch(pl.Series(seconds), "s").dt.to_string("%Y-%m-%d %H:%M:%S")
    return clicks(np.where(seconds % 86_400 > 60_000, 1, -2), date=times, ad_id=rng.integers(0, 50, ROWS))


def in_two_columns(table, column="date"):
    return table.drop(column).with_columns(date=table[column].str.head(10), time=table[column].str.slice(11))


def written(folder, **tables):
    folder.mkdir()
    for name, table in tables.items():
        table.write_csv(folder / f"{name}.csv")
    return folder


@pytest.mark.parametrize("options", [QUICK, ONLINE])
def test_the_account_is_kept_and_each_line_is_printed_once(options, caplog):
    table = clicks(time=np.arange(ROWS) / 7, user_id=np.arange(ROWS) % 90, id=np.arange(ROWS), note=["x"] * ROWS)
    table = table.with_columns(click=pl.when(ROW >= 5).then("click"))
    users = pl.DataFrame({"user_id": range(90), "plan": ["a", "b"] * 45})
    caplog.set_level("INFO", "propense")
    model = propense.train_clicks(table, users=users, ignore="note", **options)
    main, side = model.accounts
    assert (main.rows_used, main.left_out) == (ROWS - 5, {"with no label": 5})
    assert main.columns == {
        "click": "label",
        "site": "IDs",
        "time": "numbers (passed over, as it holds no dates)",
        "user_id": "user",
        "id": "not used: row numbers",
        "note": "not used: --ignore",
    }
    assert (side.rows_used, side.columns) == (90, {"user_id": "user", "plan": "IDs"})
    assert [caplog.messages.count(with_keywords(line)) for line in main.summary().splitlines()] == [1] * 4
    model.score(table.head(7), users=users)
    assert "Read the table: all 7 rows used." in caplog.messages


@pytest.mark.parametrize(("offset", "zone"), [("", "UTC"), ("+02:00", "Asia/Shanghai")])
def test_a_date_and_a_clock_give_the_model_of_one_time(offset, zone):
    one = timed().with_columns(pl.col("date") + offset)
    two = in_two_columns(one)
    reference, model = (propense.train_clicks(table, timezone=zone, **QUICK) for table in (one, two))
    expected = probabilities(reference, one)
    assert model.test.auc.value > 0.7
    assert model.score(two).drop("probability").equals(two)
    for trained, table in (model, two), (model, one), (model, one.rename({"date": "timestamp"})), (reference, two):
        np.testing.assert_array_equal(probabilities(trained, table), expected)
        live, rows = trained.live(), table.head(3).to_dicts()
        assert [row["probability"] for row in live.score(rows)] == pytest.approx(expected[:3], abs=1e-6)
        ranked = live.rank(
            {name: value for name, value in rows[0].items() if name != "site"}, [{"site": one["site"][0]}]
        )
        assert ranked[0]["probability"] == pytest.approx(expected[0], abs=1e-6)
    with pytest.raises(InputError, match="no time of day"):
        model.score(two.drop("time"))


@pytest.mark.parametrize("options", [QUICK, ONLINE, QUICK | {"max_rows": 1500, "model": "tree", "set": {}}])
def test_overlapping_files_give_the_model_of_one_copy(options, tmp_path):
    table = timed().with_row_index("id")
    folder = written(tmp_path / "both", a=table[:2000], b=table[1200:], c=table[1200:])
    model, reference = (
        propense.train_clicks(source, **options) for source in (folder, written(tmp_path / "one", a=table))
    )
    np.testing.assert_array_equal(probabilities(model, table), probabilities(reference, table))
    assert model.accounts[0].left_out["that another file has too"] == 800 + 1800
    assert model.score(folder).height == 2000 + 2 * 1800


def test_resuming_and_evaluating_read_one_copy_of_either_form_of_time(tmp_path):
    table = timed()
    model = propense.train_clicks(table[:1500], **ONLINE)
    later = in_two_columns(table[1500:])
    folder = written(tmp_path / "later", a=later[:1000], b=later[500:])
    assert model.evaluate(folder) == model.evaluate(table[1500:])
    resumed, reference = (propense.train_clicks(source, resume=model) for source in (folder, table[1500:]))
    np.testing.assert_array_equal(probabilities(resumed, table), probabilities(reference, table))
    assert resumed.accounts[0].rows_used == 1500


def test_a_copy_is_known_without_times_and_on_a_cluster(tmp_path):
    table = clicks(ad_id=np.arange(ROWS) % 37)
    folder = written(tmp_path / "ads", a=table[:1000], b=table[1000:], c=table[1000:])
    options = {"n_workers": 1, "threads_per_worker": 1, "processes": False, "dashboard_address": "127.0.0.1:0"}
    with Client(host="127.0.0.1", protocol="tcp", set_as_default=False, **options) as client:
        assert propense.train_clicks(folder, cluster=client, **QUICK).fitted.training.rows == ROWS


def test_parts_whose_few_columns_make_rows_equal_keep_them_all(tmp_path):
    table = timed().select("click", "site", pl.col("date").str.head(10))
    folder = written(tmp_path / "parts", a=table.filter(ROW % 10 > 0), b=table.filter(ROW % 10 == 0))
    assert propense.train_clicks(folder, **QUICK).accounts[0].rows_used == ROWS


def test_daily_reads_one_copy_with_its_clock(tmp_path):
    table = timed()
    two = in_two_columns(table)
    sources = written(tmp_path / "both", a=two[:2000], b=two[1200:]), written(tmp_path / "one", a=table)
    for source in sources:
        propense.daily(source, dir=tmp_path / f"{source.name}-daily", label="click", time="date", **QUICK)
    model, reference = (propense.load(tmp_path / f"{source.name}-daily" / "model.propense") for source in sources)
    np.testing.assert_array_equal(probabilities(model, table), probabilities(reference, table))


@pytest.mark.parametrize(
    ("name", "values", "is_time"),
    [
        ("time", 1_100_000_000 + 600 * np.arange(ROWS), True),
        ("time", np.arange(ROWS) % 700, False),
        ("time", np.arange(ROWS) * 28, False),
        ("shown", (np.datetime64("2026-01-01") + np.arange(ROWS) // 100).astype(str), True),
        ("joined", (np.datetime64("2026-01-01") + np.arange(ROWS) % 90).astype(str), False),
        ("released", (np.datetime64("2026-01-01") + np.arange(ROWS) % 47).astype(str), False),
    ],
)
def test_the_time_is_known_by_its_values(name, values, is_time):
    table = clicks(user_id=np.arange(ROWS) % 90, item_id=np.arange(ROWS) % 47, **{name: values}).rename(
        {"click": "clk"}
    )
    schema = propense.train_clicks(table, **QUICK).fitted.schema
    assert (schema.label, schema.time) == ("clk", name if is_time else "")


def test_libsvm_files_in_key_value_folders_are_libsvm(tmp_path):
    for site, rows in clicks(x=np.arange(ROWS) % 9).group_by("site"):
        (folder := tmp_path / f"site={site[0]}").mkdir()
        (folder / "part.svm").write_text("".join(f"{click:d} {x}:1 20:0.5\n" for click, _, x in rows.rows()))
    model = propense.train_clicks(tmp_path, **QUICK)
    assert (kinds(model, "features"), kinds(model, "site")) == (["sparse"], ["id"])
