import datetime as dt

import polars as pl
import pytest
from logs import START, log_of_kinds
from sklearn.metrics import adjusted_rand_score

import propense

EVEN, VIEWS, SEARCHES, BUYS = (0.34, 0.33, 0.33), (0.8, 0.1, 0.1), (0.1, 0.8, 0.1), (0.1, 0.1, 0.8)
PLANTED = {
    "two": [(0.4, 3, EVEN, 99), (0.1, 2, EVEN, 99)],
    "by frequency": [(0.8, 2, EVEN, 99), (0.2, 2, EVEN, 99), (0.03, 2, EVEN, 99)],
    "by taste": [(0.2, 3, taste, 99) for taste in (VIEWS, SEARCHES, BUYS)],
    "by size": [(chance, size, EVEN, 99) for chance in (0.6, 0.08) for size in (8, 1.2)],
    "lapsed": [(0.7, 6, EVEN, 99), (0.15, 2, VIEWS, 99), (0.15, 3, BUYS, 99), (0.4, 3, SEARCHES, 15)],
}


def trained(log, **options):
    return propense.train_activity(log, model="lr", max_rows=2000, **options)


def segments(model, log):
    return model.score(log, reasons=0).sort("user_id")["segment"]


@pytest.mark.parametrize("name", PLANTED)
def test_planted_segments_are_recovered(name):
    log, kinds = log_of_kinds(PLANTED[name], seed=7)
    assert adjusted_rand_score(kinds, segments(trained(log), log)) >= 0.8


def test_names_come_from_the_profile():
    log, kinds = log_of_kinds(PLANTED["lapsed"], seed=7)
    found = segments(trained(log), log)
    names = [found.filter(kinds == kind).mode()[0] for kind in range(4)]
    assert ["many actions" in names[0], "'view'" in names[1], "'buy'" in names[2], "long away" in names[3]] == [
        True
    ] * 4


@pytest.mark.parametrize("number", [1, 2, 12])
def test_a_given_number_has_as_many_names(log, number):
    assert len(set(trained(log, segments=number).segments)) == number


def test_segments_never_see_the_label(log):
    assert segments(trained(log), log).equals(segments(trained(log, horizon=3, target_action="buy"), log))


def test_names_outlive_retraining(tmp_path):
    log, _ = log_of_kinds(PLANTED["by size"], seed=7)
    earlier = trained(log, as_of=START + dt.timedelta(45))
    earlier.save(tmp_path / "model")
    # So many more searchers that a fresh start would name the segments otherwise.
    later = pl.concat(
        [log, log_of_kinds([(0.6, 8, SEARCHES, 99)], users=200)[0].with_columns(pl.col("user_id") + 9000)]
    )
    heir = trained(later, previous=tmp_path / "model")
    assert set(heir.segments) == set(earlier.segments) != set(trained(later).segments)
    assert (segments(heir, log) == segments(earlier, log)).mean() > 0.9
    assert set(trained(later, previous=earlier, segments=5).segments) > set(earlier.segments)


def test_the_tables_agree_with_the_scores(log, model):
    scores, tables = model.score(log), model.tables
    for name, key in ("segments", "segment"), ("statuses", "status"):
        expected = scores.group_by(key).agg(pl.len(), pl.mean("probability"), pl.sum("at_risk")).sort(key)
        found = tables[name].select(key, "users", "probability", "at_risk").sort(key)
        assert found[key].equals(expected[key])
        assert found.drop(key).to_numpy() == pytest.approx(expected.drop(key).to_numpy(), abs=0.01)
    moved = tables["movement"].group_by("segment").agg(pl.sum("users"))
    assert dict(moved.rows()) == dict(tables["segments"].select("segment", "users").rows())
