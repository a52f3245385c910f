"""Matching: the search, the sources, the measures and what users get."""

import datetime as dt
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import ndcg_score

import propense
from propense import InputError
from propense.core.design_matrix import DesignMatrix
from propense.core.executor import Executor
from propense.core.sparse import CsrMatrix, concatenate_entries
from propense.learners.dataset import ModelInputs
from propense.learners.mlr.kernels import Head
from propense.learners.mlr.model import log_odds
from propense.learners.params import Params
from propense.match.data.histories import UserHistories
from propense.match.sources.inputs import AttributeMatrix, Items, UserBatch, Users
from propense.match.sources.mlr import MLRSource, expert_rows, gate_rows
from propense.match.sources.neighbours import NeighbourSource
from propense.match.sources.registry import SOURCES
from propense.match.sources.top_k import TopKIndex
from propense.metrics.top_k import recalls_and_ndcgs

CUT = dt.date(2026, 8, 15)
KEYS = ["user_id", "item_id"]
CATEGORY = pl.col("item_id").str.split("-").list.first().alias("category")


@pytest.fixture(scope="module")
def shop(interactions):
    """Items 3, 13, 23 and so on of each category are unknown to training. A user's segment is their favourite."""
    early = interactions.filter(pl.col("timestamp").dt.date() <= CUT)
    items = interactions.select("item_id", CATEGORY).unique().sort("item_id")
    people = interactions.group_by("user_id").agg(segment=CATEGORY.mode().min())
    is_cold = pl.col("item_id").str.ends_with("3")
    model = propense.train_match(early.filter(~is_cold), items=items.filter(~is_cold), users=people)
    return SimpleNamespace(early=early, items=items, cold=items.filter(is_cold), people=people, model=model)


def recall(lists, later):
    hits = later.select(KEYS).unique().join(lists, KEYS, "left")
    return hits.group_by("user_id").agg(pl.col("rank").is_not_null().mean())["rank"].mean()


def random_histories(rng, n_users=40, n_items=30):
    user = np.sort(rng.integers(n_users, size=400)).astype(np.int32)
    item = rng.integers(n_items, size=400).astype(np.int32)
    return UserHistories.of(user, item, np.arange(400) // 3, n_users, np.arange(134))


@pytest.mark.parametrize("seed", range(12))
def test_top_k_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    n_users, n_items, width, k = rng.integers(1, 600), rng.integers(1, 3000), rng.integers(1, 70), rng.integers(1, 120)
    users = rng.normal(size=(n_users, width)).astype("f")
    items = (rng.normal(size=(n_items, width)) * rng.lognormal(0, seed % 3, (n_items, 1))).astype("f")
    allowed, seen = rng.random(n_items) < 0.9, rng.integers(n_items, size=(n_users, 7))
    found = TopKIndex.of(items, allowed).top(users, k, CsrMatrix.from_fields(seen))

    scores = np.where(allowed, users.astype(float) @ items.T, -np.inf)
    np.put_along_axis(scores, seen, -np.inf, axis=1)
    scores = np.pad(scores, ((0, 0), (0, k)), constant_values=-np.inf)
    assert all(len({*row[row >= 0]}) == np.sum(row >= 0) for row in found)
    # Float32 may swap two items whose scores differ in the last bit.
    np.testing.assert_allclose(np.sort(np.take_along_axis(scores, found, 1)), np.sort(scores)[:, -k:], 1e-4, 1e-4)


def test_the_mlr_source_is_mlr_under_the_structure_prior():
    rng = np.random.default_rng(0)
    histories = random_histories(rng)
    gates, experts = rng.normal(size=(2, 36, 4)).astype("f")
    source = MLRSource(gates=gates, experts=experts, n_item_ids=30)
    users, items = (CsrMatrix.from_dense(rng.integers(2, size=(size, 5)).astype("f")) for size in (40, 30))
    is_known = np.arange(30) > 3
    catalog = Items(AttributeMatrix(items, 5), popularity=is_known / 26)
    batch = UserBatch(Users(histories, AttributeMatrix(users, 5)), catalog, at_last_interaction=False)
    probabilities = source.user_vectors(batch) @ source.item_vectors(catalog).T

    user, item = np.divmod(np.arange(1200), 30)
    user_rows = gate_rows(batch.histories, users, 30).take(user)
    rows = concatenate_entries([user_rows, expert_rows(items, is_known, 30).take(item).shift_columns(36)])
    table = np.block([[gates, np.zeros((36, 4), "f")], [np.zeros((36, 4), "f"), experts]])
    z = log_odds(
        ModelInputs(sparse=DesignMatrix(rows, 72)), table, np.zeros((2, 8), "f"), Head(4, False, False), Executor(1)
    )
    np.testing.assert_allclose(probabilities.ravel(), 1 / (1 + np.exp(-z)), rtol=1e-5)


def test_neighbours_equal_their_formula():
    histories = random_histories(np.random.default_rng(1))
    pairs, sizes = np.zeros((30, 30)), np.bincount(histories.items) + 5.0
    for one, other in np.argwhere(
        (histories.users[:, None] == histories.users) & (histories.items[:, None] != histories.items)
    ):
        steps = histories.steps_back[one] - histories.steps_back[other]
        pairs[histories.items[one], histories.items[other]] += (0.5 if steps < 0 else 1) / (10 + abs(steps))
    rows = histories.weighted(4.0)
    expected = histories.to_scipy(rows.values, 30) @ (pairs * sizes[:, None] ** -0.8 * sizes**-0.5)

    users = Users(histories, AttributeMatrix(CsrMatrix.empty(40), 0))
    items = AttributeMatrix(CsrMatrix.empty(30), 0)
    source = NeighbourSource.fit(users, items, Params(), seed=0, executor=Executor(2))
    batch = UserBatch(users, Items(items, popularity=np.full(30, 1 / 30)), at_last_interaction=False)
    everything = CsrMatrix.from_fields(np.tile(np.arange(30), (40, 1)))
    np.testing.assert_allclose(source.score(batch, everything).reshape(40, 30), expected, rtol=1e-5)
    expected[histories.users, histories.items] = 0
    found = source.top_k(batch, 5, exclude=rows)
    np.testing.assert_allclose(np.sort(np.take_along_axis(expected, found, 1)), np.sort(expected)[:, -5:], rtol=1e-5)


def test_a_positive_is_never_in_the_history_before_it():
    histories = random_histories(np.random.default_rng(2))
    before = histories.before(np.arange(len(histories.items)), 5)
    for entry, user in enumerate(histories.users):
        history = before.items[before.starts[entry] : before.starts[entry + 1]].tolist()
        assert history == histories.items[histories.starts[user] : entry].tolist()[-5:]
        assert not {*history} & {*histories.items[entry : histories.starts[user + 1]]}


@pytest.mark.parametrize("k", [1, 4, 20])
def test_ndcg_equals_scikit_learns(k):
    rng = np.random.default_rng(k)
    is_hit = rng.random((30, 20)) < 0.2
    is_hit[np.arange(30), rng.integers(20, size=30)] = True
    recalls, ndcgs = recalls_and_ndcgs(*np.nonzero(is_hit), is_hit.sum(axis=1), k)
    assert ndcgs.mean() == pytest.approx(ndcg_score(is_hit, np.tile(-np.arange(20.0), (30, 1)), k=k))
    np.testing.assert_allclose(recalls, is_hit[:, :k].sum(axis=1) / is_hit.sum(axis=1))


def test_evaluate_equals_a_count_over_the_lists(interactions, shop):
    later = interactions.join(shop.early, KEYS, "anti")
    later = later.join(shop.early, "user_id", "semi")
    evaluation = shop.model.evaluate(interactions, users=shop.people, top=20)
    assert (evaluation.users, evaluation.k) == (later["user_id"].n_unique(), 20)
    recalls = dict(evaluation.table.filter(k=20).select("source", "recall").rows())
    for source, reported in recalls.items():
        assert reported == pytest.approx(
            recall(shop.model.score(shop.early, users=shop.people, top=20, source=source), later), abs=1e-3
        )
    assert recalls["fused"] == max(recalls.values())
    assert all(recalls[name] > 1.15 * recalls["popular"] for name in recalls.keys() - {"popular"})


@pytest.mark.parametrize("name", ["auto", *SOURCES])
def test_every_model_keeps_the_contract(interactions, name, tmp_path):
    log = interactions[:6000]
    model = propense.train_match(log, model=name, threads=1)
    lists = model.score(log, top=7)
    assert lists.columns == [*KEYS, "rank", "score"]
    assert lists["rank"].to_list() == [*range(1, 8)] * log["user_id"].n_unique()
    assert lists.select((pl.col("score").diff().over("user_id") <= 0).all()).item()
    assert lists.join(log, KEYS).is_empty()

    model.save(tmp_path / "model")
    shuffled = log.sample(fraction=1, shuffle=True, seed=0)
    propense.train_match(shuffled, model=name, threads=2).save(tmp_path / "again")
    assert (tmp_path / "model").read_bytes() == (tmp_path / "again").read_bytes()
    assert b"u0" + log["user_id"][0][2:].encode() not in (tmp_path / "model").read_bytes()
    assert_frame_equal(propense.load(tmp_path / "model").score(shuffled, top=7), lists, check_exact=True)
    for user in log["user_id"][::2000]:
        newcomer = model.score(log.filter(user_id=user).with_columns(user_id=pl.lit("new")), top=7)
        assert_frame_equal(newcomer.drop("user_id"), lists.filter(user_id=user).drop("user_id"))


@pytest.mark.parametrize("source", ["mlr", "fused"])
def test_items_with_only_attributes_are_matched_through_them(shop, source):
    options = {"users": shop.people, "items": shop.items, "allow": shop.cold, "source": source}
    lists = shop.model.score(shop.early.join(shop.cold, "item_id", "anti"), top=5, **options)
    assert lists["item_id"].str.ends_with("3").all()
    assert recall(lists, shop.early.join(shop.cold, "item_id")) > 2.5 * 5 / shop.cold.height


def test_users_with_only_attributes_or_nothing(shop):
    people = pl.DataFrame({"user_id": ["a", "b"], "segment": ["c2", "c5"]})
    log = pl.DataFrame({"user_id": ["c"], "item_id": ["unheard of"], "timestamp": [CUT]})
    lists = shop.model.score(log, users=people, top=5).with_columns(CATEGORY)
    assert lists.group_by("user_id", maintain_order=True).agg(pl.col("category").mode().first())["category"][
        :2
    ].to_list() == ["c2", "c5"]
    popular = shop.model.score(log, users=people, top=5, source="popular")
    assert_frame_equal(lists.filter(user_id="c").drop("category"), popular.filter(user_id="c"))
    with pytest.raises(InputError, match="`users`"):
        shop.model.score(log)


@pytest.mark.parametrize("name", ["auto", *SOURCES])
def test_three_items_of_which_two_are_seen_give_one(name):
    log = pl.DataFrame({"user": [7, 7, 8, 8, 9, 9, 9], "item": ["007", "7", "7", "NA", "007", "7", "NA"]})
    model = propense.train_match(log, model=name)
    assert model.score(log, top=5).select("user", "item", "rank").rows() == [(7, "NA", 1), (8, "007", 1)]
    assert model.score(log, top=5, keep_seen=True).height == 9
    assert model.score(log, keep_seen=True, allow=["7", "other"])["item"].to_list() == ["7"] * 3
    assert "too few" in model.summary()


def test_rows_that_are_no_interaction_and_later_days_change_nothing(interactions, tmp_path):
    log, day = interactions[:3000].with_columns(count=1, click=1), interactions["timestamp"][2500].date()
    others = log.with_columns(pl.col("item_id").reverse())
    noisy = pl.concat([log, others.with_columns(count=0), others.with_columns(click=0)])
    for name, rows, as_of in ("one", noisy, day), ("other", log.filter(pl.col("timestamp").dt.date() <= day), None):
        model = propense.train_match(rows, as_of=as_of, model="als")
        model.score(log.head(500)).write_csv(tmp_path / name)
    assert (tmp_path / "one").read_text() == (tmp_path / "other").read_text()


def test_a_log_of_short_lived_users_is_split_by_user(interactions):
    one_sitting = pl.col("timestamp").min().over("user_id") + pl.duration(
        seconds=pl.int_range(pl.len()).over("user_id")
    )
    assert (
        "last interactions of each user"
        in propense.train_match(interactions.with_columns(one_sitting), model="popular").summary()
    )
    assert "the latest interactions" in propense.train_match(interactions, model="popular").summary()


def test_a_click_model_reorders_the_candidates(run, impressions):
    table = impressions.early.select("user_id", "ad_id", "timestamp", "position", "age", "click")
    table.write_csv("ads.csv")
    people = table.group_by("user_id").agg(pl.col("age").first())
    people.write_csv("people.csv")
    clicks = propense.train_clicks(table, model="fm")
    clicks.save("ctr.propense")
    assert run("train", "match", "ads.csv", "--out", "match.propense").code == 0
    score = "score", "match.propense", "ads.csv", "--top", 6
    assert "this takes one for 'clicks'" in run(*score, "--rank-with", "match.propense").err

    plain = pl.read_csv(run(*score).out.encode())
    ranked = pl.read_csv(run(*score, "--rank-with", "ctr.propense", "--users", "people.csv").out.encode())
    assert_frame_equal(ranked.select("user_id", "ad_id"), plain.select("user_id", "ad_id"), check_row_order=False)
    assert ranked.select((pl.col("score").diff().over("user_id") <= 0).all()).item()
    now = table.filter(click=1)["timestamp"].max()
    pairs = ranked.join(people, "user_id", maintain_order="left").with_columns(timestamp=now, position=1)
    assert ranked["score"].to_list() == pytest.approx(clicks.score(pairs)["probability"].to_list())


def test_commands(run, interactions):
    interactions.write_csv("log.csv")
    trained = run(
        "train", "match", "log.csv", "--as-of", CUT, "--ranker", "mlr", "--set", "ranker.n_regions=4", "--out", "m"
    )
    assert "MLR with 4 regions" in trained.out
    assert '"recall"' in run("evaluate", "m", "log.csv", "--json").out
    assert "ended on 2026-08-15" in run("evaluate", "m", "log.csv", "--as-of", CUT).err
    pl.DataFrame({"c0-1": ["c0-2"]}).write_csv("bare.csv")
    listed = pl.read_csv(run("score", "m", "log.csv", "--allow", "bare.csv").out.encode())
    assert {*listed["item_id"]} == {"c0-1", "c0-2"}
    assert "does not apply" in run("score", "m", "log.csv", "--holdout", 0.1).err


def test_a_log_whose_times_are_all_empty_is_refused(interactions):
    with pytest.raises(InputError, match="no time in 'timestamp'"):
        propense.train_match(interactions.with_columns(timestamp=pl.lit("")), time="timestamp")
