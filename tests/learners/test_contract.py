"""What every learner owes its users, for both tasks."""

import numpy as np
import polars as pl
import pytest
from learners.quick import quick
from polars.testing import assert_frame_equal

import propense
from propense.activity.fitting.learning import task_learners
from propense.clicks.fitting.encoded import CLICK_LEARNERS
from propense.metrics.losses import logit
from propense.training.config import MODELS

EVERY_KIND = {"model": "stack", "members": "gbdt,lr,fm,gbdt-lr,mlr,tree,forest,mlp"}
SETTINGS = [*({"model": name} for name in MODELS), EVERY_KIND, {"calibration": "isotonic"}]


def named(options):
    return "-".join(str(value)[:8] for value in options.values())


@pytest.fixture(scope="module")
def people(log):
    ids = log["user_id"].unique().sort()
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {"user_id": ids, "plan": rng.choice(["free", "plus"], len(ids)), "age": rng.integers(18, 80, len(ids))}
    )


@pytest.mark.parametrize(
    "options",
    [*SETTINGS, {"target": "events"}, {"target": "amount", "model": "gbdt", "target_action": "buy"}],
    ids=named,
)
def test_an_activity_learner(log, people, options, tmp_path):
    parameters = quick(task_learners(options.get("target", "return")), options)

    def trained(rows, threads):
        return propense.train_activity(
            rows, users=people, set=parameters, max_rows=6000, segments=3, threads=threads, **options
        )

    model = trained(log, 1)
    scores, value = model.score(log, users=people), "expected" if "target" in options else "probability"
    assert model.test.auc.value > 0.75

    model.save(tmp_path / "model")
    trained(log.sample(fraction=1, shuffle=True, seed=0), 2).save(tmp_path / "again")
    assert (tmp_path / "model").read_bytes() == (tmp_path / "again").read_bytes()
    assert_frame_equal(propense.load(tmp_path / "model").score(log, users=people), scores, check_exact=True)

    for row in scores.gather_every(200).iter_rows(named=True):
        alone = model.explain(log, row["user_id"], users=people)
        assert alone.score[value] == row[value]
        total = alone.base + alone.contributions["contribution"].sum()
        assert total == pytest.approx(row[value] if "target" in options else logit(row[value]), abs=1e-4)
        assert alone.score["reason_1"] == row["reason_1"]

    odd_people = people.with_columns(plan=pl.lit("gold"), age=None)[5:]
    odd_log = log.with_columns(pl.col("action").replace("search", "dance"), amount=pl.col("amount") * 1e9)
    assert model.score(odd_log, users=odd_people)[value].is_finite().all(ignore_nulls=False)


@pytest.mark.parametrize(
    "options",
    [
        *({"set": quick(CLICK_LEARNERS, options)} | options for options in SETTINGS),
        {"set": {"solver": "online", "hash_bits": 20}},
        {"model": "mlr", "set": {"max_iter": 20, "n_regions": 3, "crosses": 2, "cascade": True}, "keep_negatives": 0.5},
    ],
    ids=named,
)
def test_a_click_learner(impressions, options, tmp_path):
    model, late = propense.train_clicks(impressions.early[:8000], threads=1, **options), impressions.late[:500]
    scores = model.score(late, reasons=2)
    assert model.evaluate(impressions.late).auc.value > 0.6

    model.save(tmp_path / "model")
    propense.train_clicks(impressions.early[:8000], threads=2, **options).save(tmp_path / "again")
    assert (tmp_path / "model").read_bytes() == (tmp_path / "again").read_bytes()
    assert_frame_equal(propense.load(tmp_path / "model").score(late, reasons=2), scores, check_exact=True)

    for at in 0, 250, 499:
        assert_frame_equal(model.score(late[at], reasons=2), scores[at], abs_tol=1e-7, rel_tol=0)
        alone = model.explain(late, at + 1)
        total = alone.base + alone.contributions["contribution"].sum()
        assert total == pytest.approx(logit(scores["probability"][at]), abs=1e-4)

    odd = late[:3].with_columns(
        user_id=pl.Series(["new", None, ""]), price=pl.Series([None, 1e9, -1.0]), interests=None
    )
    mixed = model.score(pl.concat([late, odd], how="vertical_relaxed"), reasons=2)
    assert mixed["probability"].is_between(0, 1, "none").all(ignore_nulls=False)
    assert_frame_equal(mixed[:500], scores)
