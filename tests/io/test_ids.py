import numpy as np
import polars as pl
import pytest

import propense
from propense import InputError
from propense.core.hashing import hash_uniform, stable_hash
from propense.io.values.ids import IdEncoder

SIX = ["007", "7", "16777216", "16777217", "9007199254740993", "NA"]


def users_of(ids):
    return propense.snapshots(pl.DataFrame({"user": ids, "date": "2026-08-01"}), features="core")["user"].sort()


def test_six_ids_stay_six_and_are_written_back_as_given(tmp_path, run):
    (tmp_path / "e.csv").write_text("user,date\n" + "".join(f"{user},2026-08-01\n" for user in SIX))
    assert sorted(line.split(",")[0] for line in run("snapshots", "e.csv").out.splitlines()[1:]) == sorted(SIX)


def test_long_numbers_in_json_keep_their_digits(tmp_path):
    ids = [9007199254740992, 9007199254740993]
    (tmp_path / "e.jsonl").write_text("".join(f'{{"user": {user}, "date": "2026-08-01"}}\n' for user in ids))
    assert sorted(propense.snapshots(tmp_path / "e.jsonl")["user"]) == list(map(str, ids))


def test_spellings_of_one_id_are_one_user():
    assert users_of(["17850", "17850.0", " 17850 ", "1.10", "1.1", "é", "e\u0301"]).to_list() == [
        "1.1",
        "1.10",
        "17850",
        "é",
    ]


def test_whole_numbers_come_back_as_integers():
    assert users_of(pl.Series([2**64 - 1, 3], dtype=pl.UInt64)).to_list() == [3, 2**64 - 1]
    assert users_of([17850.0, None, float("nan")]).to_list() == [17850]
    assert users_of([17850.0]).dtype == pl.Int64


@pytest.mark.parametrize("ids", [[2.0**53], pl.Series([16777217], dtype=pl.Float32), ["1.23457E+15"]])
def test_ids_that_were_rounded_are_refused(ids):
    with pytest.raises(InputError, match="rounded"):
        users_of(ids)


@pytest.mark.parametrize("seed", range(3))
def test_codes_equal_a_dictionarys(seed):
    rng = np.random.default_rng(seed)
    pool = ["".join(rng.choice(list("ab"), length)) for length in rng.integers(0, 40, 9000)]
    codes, known = IdEncoder(), {"": -1}
    for size in 1, 5000, 20_000:
        numbers = rng.integers(-50, 3000, size)
        for values in pl.Series(rng.choice(pool, size + 3))[3:], pl.Series(numbers), pl.Series(numbers).cast(pl.String):
            expected = [known.setdefault(str(value), len(known) - 1) for value in values]
            assert codes.encode(values)[0].tolist() == expected
    assert codes.ids.to_list() == list(known)[1:]


def test_the_hash_never_changes():
    # It decides which rows are sampled, and so what a seed means.
    assert stable_hash(pl.Series(["17850", "a-rather-long-identifier"])).tolist() == [
        16592496563798582808,
        9094206115940321676,
    ]


def test_lots_are_uniform_and_unrelated_between_seeds():
    hashes = stable_hash(pl.Series(range(100_000)).cast(pl.String))
    one, other = hash_uniform(hashes, 0), hash_uniform(hashes, 1)
    cells = np.histogram2d(one, other, 5, [(0, 1), (0, 1)])[0]
    assert np.abs(cells - 4000).max() < 4 * np.sqrt(4000)


def test_a_decimal_id_is_the_whole_number():
    log = pl.DataFrame({"user": pl.Series([17850]).cast(pl.Decimal(38, 9)), "date": "2026-08-01"})
    assert propense.snapshots(log)["user"].to_list() == [17850]
