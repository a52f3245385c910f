"""Weights, totals, sampled misses and the user's validation rows."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import propense
from propense.clicks.data.totals import N_PIECES, deal
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.metrics.evaluation import evaluate_probabilities
from propense.metrics.scorecard import Outcomes
from propense.training.insights import evaluation_tables

ONLINE = {"solver": "online"}


def totals(seed=0, days=4):
    rng = np.random.default_rng(seed)
    day, ad, device = (grid.ravel() for grid in np.meshgrid(range(days), range(20), range(3), indexing="ij"))
    shown = rng.integers(20, 200, len(ad))
    return pl.DataFrame(
        {
            "date": [date(2026, 3, 1) + timedelta(int(offset)) for offset in day],
            "ad": [f"a{index}" for index in ad],
            "device": [f"d{index}" for index in device],
            "impressions": shown,
            "clicks": rng.binomial(shown, 0.02 + 0.006 * ad + 0.02 * device),
        }
    )


def counts(table, name="count"):
    by_label = {1: pl.col("clicks"), 0: pl.col("impressions") - pl.col("clicks")}
    parts = [table.with_columns(count.alias(name), click=label) for label, count in by_label.items()]
    return pl.concat(parts).drop("impressions", "clicks").filter(pl.col(name) > 0)


def written_out(table):
    rows = counts(table)
    return rows[np.repeat(np.arange(rows.height), rows["count"])].drop("count").sample(fraction=1, shuffle=True, seed=0)


def train(table, **options):
    return propense.train_clicks(table, model="lr", **options)


def chances(model):
    return model.score(TOTALS.select("ad", "device"))["probability"].to_numpy()


TOTALS = totals().drop("date").group_by("ad", "device", maintain_order=True).sum()
ROWS = written_out(TOTALS)
SAMPLED = ROWS.filter((pl.col("click") == 1) | (pl.int_range(pl.len()) % 4 == 0))
RATE = ROWS["click"].mean()


@pytest.fixture(scope="module")
def twin():
    return chances(train(ROWS))


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (TOTALS, {}),
        (TOTALS.with_columns(ctr=pl.col("clicks") / pl.col("impressions")), {}),
        (TOTALS.rename({"impressions": "sent", "clicks": "opened"}), {"impressions": "sent", "label": "opened"}),
        (counts(TOTALS), {}),
        (counts(totals()).drop("date"), {}),
        (counts(TOTALS, "size"), {"weight": "size"}),
        (SAMPLED, {"negatives_kept": 0.25}),
        (SAMPLED.with_columns(sample_weight=(4 - 3 * pl.col("click")) / 1000), {}),
        (SAMPLED.with_columns(weight=4 - 3 * pl.col("click")), {}),
    ],
)
def test_a_weighted_table_gives_the_probabilities_of_its_twin(table, options, twin):
    model = train(table, **options)
    assert np.abs(chances(model) - twin).mean() < 0.2 * twin.std()
    training = model.fitted.training
    assert training.clicks / training.rows == pytest.approx(RATE, rel=0.03)
    assert model.test.observed.value == pytest.approx(RATE, rel=0.25)


def test_totals_are_streamed_resumed_evaluated_checked_and_compared(twin):
    streamed = train(TOTALS, set=ONLINE)
    assert np.abs(chances(streamed) - twin).mean() < 0.4 * twin.std()
    later = totals(seed=1).drop("date")
    assert chances(propense.train_clicks(later, resume=streamed)).mean() == pytest.approx(twin.mean(), rel=0.06)
    of_totals, of_rows = streamed.evaluate(later), streamed.evaluate(written_out(later))
    assert (of_totals.rows, of_totals.positives) == (later["impressions"].sum(), later["clicks"].sum())
    assert of_totals.log_loss.value == pytest.approx(of_rows.log_loss.value)
    assert f"{RATE:.1%} are clicks." in [finding.text for finding in propense.check_clicks(TOTALS).findings]
    assert propense.compare_clicks(TOTALS, models="lr").table["observed"][0] == pytest.approx(RATE, rel=0.25)


def test_a_later_table_is_known_to_be_sampled_or_whole():
    model = train(SAMPLED, negatives_kept=0.25)
    for later in SAMPLED[:5000], ROWS[:15000]:
        assert model.evaluate(later).observed.value == pytest.approx(RATE, rel=0.1)
        assert chances(propense.train_clicks(later, resume=model)).mean() == pytest.approx(RATE, rel=0.15)


def test_daily_grades_totals_by_weight(tmp_path):
    table = totals(days=10)
    run = propense.daily(table, tmp_path / "ads", label="clicks", time="date", model="lr", as_of="2026-03-10")
    last = table.filter(pl.col("date") == date(2026, 3, 10))
    assert run.history["observed"][-1] == pytest.approx(last["clicks"].sum() / last["impressions"].sum())
    assert run.history["predicted"][-1] == pytest.approx(RATE, rel=0.1)


def test_weighted_metrics_and_tables_are_those_of_repeated_rows():
    rng = np.random.default_rng(0)
    z = rng.normal(size=300)
    y = (z + rng.normal(size=300) > 0).astype(float)
    weights = rng.integers(1, 9, 300).astype(float)
    results = []
    for rows, row_weights in (np.arange(300), weights), (np.repeat(np.arange(300), weights.astype(int)), None):
        outcomes = Outcomes(y[rows], rows, rows % 10, 0.5, row_weights)
        metrics = vars(evaluate_probabilities(outcomes, z[rows], 0 * z[rows], 0, Executor(1)))
        tables = evaluation_tables(y[rows], z[rows], row_weights)
        figures = [getattr(figure, "high", figure) for figure in metrics.values() if figure is not None]
        results.append([*figures, *tables["calibration"].to_numpy().ravel(), *tables["costs"]["normalised_cost"]])
    assert results[0] == pytest.approx(results[1])


@pytest.mark.parametrize("count", [1, 20, 5000])
def test_pieces_are_multinomial_and_do_not_depend_on_the_order(count):
    keys = np.arange(4000) * 4
    pieces = deal(np.full(len(keys), float(count)), keys)
    assert (pieces.sum(axis=1) == count).all()
    assert pieces.var(axis=0) == pytest.approx(count / N_PIECES * (1 - 1 / N_PIECES), rel=0.15)
    assert (deal(np.full(len(keys), float(count)), keys[::-1].copy()) == pieces[::-1]).all()


def test_kilograms_are_a_feature_and_an_unclear_weight_is_asked_about():
    rng = np.random.default_rng(0)
    rows = ROWS[:2000]
    model = train(rows.with_columns(weight=rng.normal(75, 10, 2000), count=rng.integers(1, 9, 2000)))
    assert {"weight", "count"} <= {field.column for field in model.fitted.schema.fields}
    unclear = rows.with_columns(weight=rng.uniform(0.5, 1.5, 2000))
    with pytest.raises(InputError, match="'weight' may say how much each row counts"):
        train(unclear)
    assert "weight" in {field.column for field in train(unclear, weight="").fitted.schema.fields}


@pytest.mark.parametrize(
    ("cell", "message"),
    [("-3", "no weight or count"), ("many", "no weight or count"), ("", "does not say"), ("1", "more than")],
)
def test_a_bad_count_is_refused(cell, message):
    table = TOTALS.with_columns(TOTALS["impressions"].cast(pl.String).scatter(50, cell))
    with pytest.raises(InputError, match=message):
        train(table)


def test_rows_without_impressions_are_accounted_for():
    model = train(pl.concat([TOTALS, TOTALS[:3].with_columns(pl.col("impressions", "clicks") * 0)]))
    account = model.fitted.accounts[0]
    assert (account.rows_used, account.left_out) == (TOTALS.height, {"with no impressions": 3})


@pytest.mark.parametrize("parameters", [{}, ONLINE])
def test_the_users_validation_rows_calibrate_and_are_learned(parameters):
    valid = SAMPLED[-2000:]  # Their click rate is three times as high.
    model = train(ROWS[:6000], valid=valid, set=parameters)
    assert model.test.rows == pytest.approx(600, abs=5)
    assert model.test.predicted.value > 2 * RATE > model.test.observed.value
    assert (model.fitted.training.rows_used, model.fitted.training.validation_rows) == (8000, 2000)


def test_validation_rows_are_refused_where_they_cannot_work(tmp_path):
    ROWS[:2000].write_csv(path := tmp_path / "rows.csv")
    with pytest.raises(InputError, match="in both tables"):
        train(path, valid=path)
    with pytest.raises(InputError, match="same label"):
        train(path, valid=ROWS.filter(click=0)[:100])
    with pytest.raises(InputError, match="new model on one machine"):
        train(path, valid=ROWS, resume="earlier.propense")
