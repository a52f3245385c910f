from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import log_loss

import propense
from propense import InputError

SMALL_MEMORY = 2000


@pytest.fixture(scope="module")
def log():
    return propense.simulate_clicks(30_000, seed=1)


@pytest.fixture(scope="module")
def pairs():
    """A table without times, whose label depends on one combination of IDs."""
    rng = np.random.default_rng(0)
    a, b, c = rng.integers(25, size=(3, 24_000))
    y = rng.logistic(rng.normal(-1, 1, (25, 25))[a, b]) > 0
    return pl.DataFrame({"a_id": a, "b_id": b, "c_id": c, "click": y})


def loss(model, rows, **options):
    return log_loss(rows["click"], model.score(rows, **options)["probability"])


@pytest.mark.parametrize("name", ["log", "pairs"])
def test_a_table_on_disk_is_learned_as_well_as_in_memory(name, request):
    table = request.getfixturevalue(name)
    train, later = table[:-5000], table[-5000:]
    on_disk = propense.train_clicks(train, max_rows=SMALL_MEMORY)
    assert on_disk.fitted.training.rows_used == len(train)
    assert on_disk.fitted.encoder.crosses
    assert loss(on_disk, later) < 1.01 * loss(propense.train_clicks(train), later)


def test_a_table_on_disk_gives_the_same_model_on_any_number_of_threads(log):
    one, two = (propense.train_clicks(log, max_rows=SMALL_MEMORY, threads=n).score(log[:500]) for n in (1, 2))
    assert one.equals(two)


def test_a_table_on_disk_may_be_sorted_by_its_label(pairs):
    train, later = pairs[:-5000], pairs[-5000:]
    shuffled, by_label = (
        propense.train_clicks(rows, model="lr", max_rows=SMALL_MEMORY) for rows in (train, train.sort("click"))
    )
    assert loss(by_label, later) == pytest.approx(loss(shuffled, later), rel=0.01)


def test_a_table_on_disk_takes_validation_rows(pairs):
    train, valid = pairs[:20_000], pairs[20_000:]
    training = propense.train_clicks(train, valid=valid, max_rows=SMALL_MEMORY).fitted.training
    assert (training.rows, training.rows_used, training.validation_rows) == (24_000, 24_000, 4000)
    assert training.test.rows == pytest.approx(2000, abs=2)
    with pytest.raises(InputError, match="same label"):
        propense.train_clicks(train, valid=valid.filter("click"), max_rows=SMALL_MEMORY)


def test_totals_on_disk_give_the_probabilities_of_their_twin(pairs):
    totals = pairs.group_by("a_id", "b_id").agg(impressions=pl.len(), clicks=pl.col("click").sum()).sort("a_id", "b_id")
    summed = propense.train_clicks(totals, max_rows=SMALL_MEMORY)
    written_out = propense.train_clicks(pairs.drop("c_id"))
    ours, twins = (model.score(pairs)["probability"].to_numpy() for model in (summed, written_out))
    assert summed.fitted.training.rows == len(pairs)
    assert np.abs(ours - twins).mean() < 0.025
    assert ours.mean() == pytest.approx(twins.mean(), rel=0.02)


def test_a_table_on_disk_takes_a_side_table(log):
    users = log.select("user_id", "age", "device").unique("user_id", maintain_order=True)
    train, later = log[:-5000].drop("age", "device"), log[-5000:].drop("age", "device")
    joined = propense.train_clicks(log[:-5000], max_rows=SMALL_MEMORY)
    linked = propense.train_clicks(train, users=users, max_rows=SMALL_MEMORY)
    assert loss(linked, later, users=users) == pytest.approx(loss(joined, log[-5000:]), rel=0.015)


def test_a_wide_table_loses_its_noise_and_keeps_its_signal(pairs):
    rng = np.random.default_rng(1)
    noise = {f"x{index}": rng.normal(size=8000) for index in range(80)}
    table = pairs[:8000].with_columns(**noise, weak=pl.col("click") * 0.3 + rng.normal(size=8000))
    model = propense.train_clicks(table, model="lr")
    kept = {field.column for field in model.fitted.schema.fields}
    assert {"a_id", "b_id", "weak"} <= kept
    assert len(kept) < 45
    assert model.score(table.select(sorted(kept)))["probability"].equals(model.score(table)["probability"])
    resumed = propense.train_clicks(table[:2000], resume=model, numbers=list(noise))
    assert resumed.fitted.schema.fields == model.fitted.schema.fields


def test_only_a_log_of_two_weeks_has_weekdays(log):
    def has_weekdays(rows):
        return any(field.kind == "weekday" for field in propense.train_clicks(rows, model="lr").fitted.schema.fields)

    assert has_weekdays(log)
    assert not has_weekdays(log[:12_000])


def test_resuming_counts_new_days_and_only_once(log):
    train, today = log[:25_000], log[25_000:].with_columns(ad_id=pl.lit("new"), click=pl.int_range(5000) % 4 > 0)
    model = propense.train_clicks(train)
    once = propense.train_clicks(today, resume=model, label_delay=0)
    twice = propense.train_clicks(today[:4000], resume=once, label_delay=0)

    def mean_probability(members_of, counters_of):
        encoder = replace(members_of.fitted.encoder, counters=counters_of.fitted.encoder.counters)
        return propense.ClickModel(replace(members_of.fitted, encoder=encoder)).score(today)["probability"].mean()

    assert mean_probability(model, once) > 1.2 * mean_probability(model, model)
    assert np.array_equal(twice.fitted.encoder.counters.sums, once.fitted.encoder.counters.sums)
