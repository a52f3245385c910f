import dataclasses
import json
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import propense
from propense import InputError
from propense.store import codec, modelfile

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "model.propense")
    return tmp_path / "model.propense"


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("format-*")), ids=lambda folder: folder.name)
@pytest.mark.parametrize(("name", "scored"), [("activity", "scores.csv"), ("amount", "amount-scores.csv")])
def test_models_of_every_format_load_and_score_alike(folder, name, scored, tmp_path):
    model = propense.load(folder / f"{name}.propense")
    model.report(tmp_path / "report.html")
    scores = model.score(folder / "events.csv", users=folder / "users.csv")
    expected = pl.read_csv(folder / scored, try_parse_dates=True)
    # Float32 logarithms differ in the last bit between processors.
    scores, expected = (own.drop("at_risk").sort("user_id") for own in (scores, expected))  # A rule, and not stored.
    assert_frame_equal(scores, expected, abs_tol=1e-4, rel_tol=1e-4)
    assert "Tested on" in model.summary()


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("format-*/clicks-*.propense")), ids=lambda path: path.stem)
def test_click_models_of_every_format_score_alike_and_resume(path):
    model, table = propense.load(path), path.with_name("impressions.csv")
    expected = pl.read_csv(path.with_name("click-scores.csv"))[path.stem]
    assert model.score(table)["probability"].to_list() == pytest.approx(expected.to_list(), abs=1e-5)
    assert not propense.train_clicks(table, resume=model).score(table).equals(model.score(table))


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("format-*/match.propense")), ids=lambda path: path.parent.name)
def test_match_models_of_every_format_list_alike(path):
    lists = propense.load(path).score(path.with_name("interactions.csv"), top=3)
    assert_frame_equal(lists, pl.read_csv(path.with_name("candidates.csv")), abs_tol=1e-4)


def test_the_current_format_has_a_fixture():
    assert (FIXTURES / f"format-{modelfile.FORMAT_VERSION}" / "activity.propense").is_file()


def test_a_loaded_model_is_the_saved_one(log, model, path):
    loaded = propense.load(path)
    assert_frame_equal(loaded.score(log), model.score(log), check_exact=True)
    assert (loaded.summary(), loaded.test) == (model.summary(), model.test)


def test_it_holds_no_user(log, path):
    manifest = zipfile.ZipFile(path).read("manifest.json").decode()
    assert not [user for user in log["user_id"].unique() if user in manifest]


def test_any_cut_or_changed_byte_is_refused(path):
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    for at in [0, 40, len(whole) - 1, *rng.integers(len(whole), size=150), *(len(whole) - rng.integers(1, 1200, 150))]:
        for damaged in whole[:at], whole[:at] + bytes([whole[at] ^ 0x11]) + whole[at + 1 :]:
            path.write_bytes(damaged)
            with pytest.raises(InputError, match=r"damaged|not a Propense model|newer"):
                propense.load(path)


def test_a_newer_format_is_refused_as_such(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("manifest.json", json.dumps({"format": "propense", "format_version": 99}))
    with pytest.raises(InputError, match=r"version 99.*Upgrade"):
        propense.load(path)


@pytest.mark.parametrize(
    ("part", "name", "change"),
    [
        ("trees", "children", lambda array: array + 10_000),
        ("trees", "features", lambda array: array + 10_000),
        ("trees", "thresholds", lambda array: array[:-1]),
        ("trees", "values", lambda array: array * np.nan),
        ("linear", "coef", lambda array: array.astype("U9")),
        ("linear", "low", lambda array: array[1:]),
        ("linear", "intercept", str),
    ],
)
def test_contents_are_checked_even_under_a_valid_checksum(model, path, part, name, change):
    plain = dataclasses.asdict(model.fitted)
    member = plain["forecaster"]["predictor"]["members"][0]
    member["kind"], member[part][name] = "boosted", change(member[part][name])
    modelfile.save(path, "activity", plain)
    with pytest.raises(InputError, match="damaged"):
        propense.load(path)


def with_arrays(plain, arrays):
    if isinstance(plain, dict):
        return {key: with_arrays(own, arrays) for key, own in plain.items()}
    return tuple(with_arrays(own, arrays) for own in plain) if isinstance(plain, list) else arrays.get(plain, plain)


@pytest.mark.parametrize("name", ["activity", "amount", "clicks-auto", "clicks-gbdt-lr", "clicks-online", "match"])
def test_a_resealed_edit_is_refused_or_leaves_a_model_that_scores(name, tmp_path):
    folder, rng, path, refused = FIXTURES / "format-1", np.random.default_rng(0), tmp_path / "edited.propense", 0
    model = propense.load(folder / f"{name}.propense")
    data = {"activity": "events.csv", "clicks": "impressions.csv", "match": "interactions.csv"}[model.task]
    sides = {"users": folder / "users.csv"} if model.task == "activity" else {}
    for _ in range(40):
        arrays = {}
        plain = codec.encode(model.fitted, arrays, "model")
        key = rng.choice(list(arrays))
        array = arrays[key]
        arrays[key] = [
            array[:-1],
            array[..., 1:],
            array + 10**6 * (array.dtype.kind != "f"),
            -array,
            array.ravel(),
            array[:0],
        ][rng.integers(6)]
        modelfile.save(path, model.task, with_arrays(plain, arrays))
        try:
            edited = propense.load(path)
        except InputError as error:
            refused += "damaged" in str(error)
        else:
            with np.errstate(all="ignore"):
                assert edited.score(folder / data, **sides).height, key
    assert refused
