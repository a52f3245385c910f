"""A column of order in place of the time."""

import numpy as np
import polars as pl
import pytest

import propense
from propense import InputError
from propense.match.data.interactions import InteractionColumns, read_interactions

USER = np.repeat(np.arange(100), 8)
STEP = np.tile(np.arange(8), 100)
LOG = pl.DataFrame({"user_id": USER, "item_id": (USER * 7 + STEP) % 60, "pos": STEP})
SHUFFLED = LOG.sample(fraction=1, shuffle=True, seed=0)


def read(log, **options):
    return read_interactions(log, InteractionColumns().with_overrides(options), None)


@pytest.mark.parametrize("name", ["pos", "Position", "order", "seq", "step"])
def test_histories_follow_the_order(name):
    log = read(SHUFFLED.rename({"pos": name}))
    assert (log.columns.time, log.columns.order) == ("", name)
    assert (log.times == STEP * 86_400_000).all()


@pytest.mark.parametrize(
    "columns",
    [
        {"order_id": STEP},
        {"order": np.arange(800)},
        {"position": STEP % 3},
        {"position": STEP, "click": STEP % 2},
        {"step": STEP / 2},
        {"pos": STEP, "timestamp": 1_780_000_000 + 3600 * np.arange(800)},
    ],
)
def test_other_numbers_are_no_order(columns):
    assert read(LOG.drop("pos").with_columns(**columns)).columns.order == ""


def test_time_names_it_or_turns_it_off():
    with_gaps = LOG.with_columns(pl.col("pos") // 2 * 5)
    assert read(with_gaps).columns.order == ""
    assert read(with_gaps, time="pos").columns.order == "pos"
    assert not read(LOG, time="").times.any()


def test_a_model_keeps_the_order_and_has_no_time(tmp_path):
    propense.train_match(SHUFFLED, model="neighbours").save(tmp_path / "m.propense")
    model = propense.load(tmp_path / "m.propense")
    assert (model.fitted.training.last_time, model.fitted.training.split) == (None, "each-user")
    assert model.evaluate(SHUFFLED, top=2).recall.value > 0.9
    past = SHUFFLED.filter(user_id=0)
    assert model.score(past, top=1)["item_id"].to_list() == [8]
    assert model.live().score(past.to_dicts(), top=1)[0]["item_id"] == 8
    assert len(model.live().score([{"user_id": 5}], top=2)) == 2
    with pytest.raises(InputError, match="only the order"):
        model.score(LOG, as_of="2026-01-01")
    with pytest.raises(InputError, match="no whole number"):
        model.score(LOG.with_columns(pos=pl.lit("first")))
