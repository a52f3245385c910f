import numpy as np
import polars as pl
import pytest
from logs import day, random_log
from polars.testing import assert_frame_equal

import propense
from propense import InputError

IDS = [f"u{n}" for n in range(25)]


def test_an_attribute_that_matters_is_learned_and_then_needed(tmp_path):
    rng = np.random.default_rng(0)
    member, joined = rng.random(3000) < 0.5, rng.integers(0, 50, 3000)
    user, offset = np.nonzero(rng.random((3000, 50)) < np.where(member, 0.2, 0.02)[:, None])
    user, offset = np.append(user, range(3000)), np.append(offset, joined)
    log = pl.DataFrame({"user_id": user, "date": np.datetime64(day(0)) + offset}).filter(offset >= joined[user])
    users = pl.DataFrame(
        {"User ID": range(3000), "plan": np.where(member, "gold", "free"), "age": rng.integers(18, 80, 3000)}
    )
    users.with_columns(pl.col("User ID").cast(pl.Float64)).write_csv(tmp_path / "users.csv")

    model = propense.train_activity(log, users=users)
    scores = model.score(log, users=users)
    newcomers = scores.filter(joined[scores["user_id"]] == 49)
    by_plan = (
        newcomers.group_by(member=pl.Series(member[newcomers["user_id"]]))
        .agg(pl.col("probability").mean())
        .sort("member")
    )
    assert by_plan["probability"].to_list() == pytest.approx([1 - 0.98**7, 1 - 0.8**7], abs=0.08)
    assert_frame_equal(model.score(log, users=tmp_path / "users.csv"), scores)
    assert model.score(log, users=users.head(100))["probability"].is_finite().all()
    with pytest.raises(InputError, match=r"'age', 'plan'.*`users`"):
        model.score(log)
    with pytest.raises(InputError, match="no column 'plan'"):
        model.score(log, users=users.drop("plan"))
    with pytest.raises(InputError, match="row 1, column 'age': 'old'"):
        model.score(log, users=users.with_columns(age=pl.lit("old")))


def test_a_row_takes_the_latest_entry_up_to_its_day():
    users = pl.DataFrame({"user_id": "u0", "date": [day(30), day(10), day(20)], "points": [300.5, 100.5, 200.5]})
    table = propense.snapshots(random_log(0), days=[day(n) for n in (9, 10, 19, 25, 40)], users=users)
    rows = table.filter(user_id="u0")
    assert rows["user:points is missing"].to_list() == [1, 0, 0, 0, 0]
    assert rows["user:points"].to_list()[1:] == [100.5, 100.5, 200.5, 300.5]
    assert table.filter(pl.col("user_id") != "u0")["user:points is missing"].min() == 1


def test_dates_and_personal_values_are_left_out(caplog):
    users = pl.DataFrame(
        {
            "user_id": IDS,
            "email": IDS,
            "last_login": [20260801 + n % 2 for n in range(25)],
            "tier": ["a", "B", "b"] * 8 + ["a"],
        }
    )
    table = propense.snapshots(random_log(0), users=users)
    assert [name for name in table.columns if name.startswith("user:")] == ["user:tier=b", "user:tier is missing"]
    assert "'email', 'last_login'" in caplog.text


@pytest.mark.parametrize(
    ("users", "message"),
    [
        ({"user_id": ["u1", "u1"], "plan": ["a", "b"]}, "differing rows for user 'u1'"),
        ({"user_id": ["1", "2"], "plan": ["a", "b"]}, "shares no user"),
    ],
)
def test_tables_that_cannot_be_joined_are_refused(users, message):
    with pytest.raises(InputError, match=message):
        propense.snapshots(random_log(0), users=pl.DataFrame(users))


def test_when_a_record_was_last_touched_is_no_feature():
    log = random_log(0)
    touched = log.group_by(id="user_id").agg(
        updated_at=pl.col("timestamp").max(), size=pl.col("user_id").str.len_chars().first()
    )
    users = touched.with_columns(seen=pl.col("updated_at").dt.epoch("s"))
    assert_frame_equal(propense.snapshots(log, users=users), propense.snapshots(log, users=users.select("id", "size")))


def test_unseen_values_are_reported(log, caplog):
    users = log.select(pl.col("user_id").unique().sort()).with_columns(
        plan=pl.Series(["a", "b"] * 300).head(log["user_id"].n_unique())
    )
    propense.train_activity(log, users=users, model="lr").score(log, users=users.with_columns(plan=pl.lit("c")))
    assert "100% of the values of 'plan'" in caplog.text
