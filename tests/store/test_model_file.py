import contextlib
import dataclasses
import json
import typing
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import propense
from propense import InputError
from propense.activity.state import ActivityState
from propense.clicks.state import ClickState
from propense.core.sparse import CsrMatrix
from propense.match.state import MatchState
from propense.store import codec, migrations, modelfile
from propense.store.names import STORED_NAMES

FIXTURES = Path(__file__).parents[1] / "fixtures"
STATES = {"activity": ActivityState, "clicks": ClickState, "match": MatchState}
RELEASED_MODELS = sorted(FIXTURES.glob("format-1/*.propense"))


def load_state(path, kinds):
    state, _ = modelfile.load_versioned(path, kinds)
    return state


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
    if folder.name == "format-1":  # What follows from rules, and not from the stored model, has changed since.
        expected = expected.drop("status", "at_risk", r"^reason_\d$")
    scores, expected = (frame.select(expected.columns).sort("user_id") for frame in (scores, expected))
    # Float32 logarithms differ in the last bit between processors.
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


def corruptions(content, offsets):
    for offset in offsets:
        yield content[:offset]
        yield content[:offset] + content[offset + 1 :]
        yield content[:offset] + bytes([content[offset] ^ 0x11]) + content[offset + 1 :]
    yield content + b"\0"


def test_every_corruption_of_a_small_file_is_refused(tmp_path):
    path, kinds = tmp_path / "small", {"rows": CsrMatrix}
    modelfile.save(path, "rows", CsrMatrix.from_dense(np.eye(2, dtype=np.float32)))
    assert load_state(path, kinds).n_rows == 2
    content = path.read_bytes()
    for corrupted in corruptions(content, range(len(content))):
        path.write_bytes(corrupted)
        with pytest.raises(InputError, match=r"damaged|not a Propense model|newer"):
            load_state(path, kinds)
        path.unlink()  # Overwriting a file is far slower than making a new one.


@pytest.mark.parametrize("original", RELEASED_MODELS, ids=lambda path: path.stem)
def test_corruptions_of_whole_models_are_refused(original, tmp_path):
    content = original.read_bytes()
    for corrupted in corruptions(content, np.random.default_rng(0).integers(len(content), size=20)):
        (tmp_path / "corrupted").write_bytes(corrupted)
        with pytest.raises(InputError, match=r"damaged|not a Propense model|newer"):
            propense.load(tmp_path / "corrupted")


def test_a_newer_format_is_refused_as_such(tmp_path):
    path = tmp_path / "newer"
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
def test_contents_are_checked_even_under_a_valid_checksum(tmp_path, part, name, change):
    path = tmp_path / "edited"
    plain = stored_form(load_state(FIXTURES / "format-1" / "activity.propense", STATES))
    modelfile.save(path, "activity", plain)
    propense.load(path)

    member = plain["forecaster"]["predictor"]["members"][0]
    member[part][name] = change(member[part][name])
    modelfile.save(path, "activity", plain)
    with pytest.raises(InputError, match="damaged"):
        propense.load(path)


def stored_form(state):
    """Return a state as dictionaries under the stored names, which can be edited and saved."""
    arrays = {}

    def with_arrays(value):
        if isinstance(value, dict):
            return {name: with_arrays(item) for name, item in value.items()}
        return tuple(map(with_arrays, value)) if isinstance(value, list) else arrays.get(value, value)

    return with_arrays(codec.encode(state, arrays, "model"))


def malformed_versions(array):
    is_float = array.dtype.kind == "f"
    yield "wrong type", np.zeros(array.shape, int if is_float else float)
    yield "extra axis", array[None]
    if array.size:
        yield "short", array[:-1]
        yield ("not finite", array * np.nan) if is_float else ("out of range", array + 10**6)
    if array.ndim > 1:
        yield "flat", array.ravel()


# Any number is a hash or a time, and a selection of features may have any length.
WELL_FORMED = {
    ("fingerprints", "out of range"),
    ("clock", "out of range"),
    ("in_units", "short"),
    ("dense_items", "short"),
    ("first_sources", "short"),  # As after --resume has added IDs.
    ("leaves.columns", "short"),
}


@pytest.mark.parametrize("original", RELEASED_MODELS, ids=lambda path: path.stem)
def test_every_malformed_array_is_refused_without_the_checksum(original):
    state, arrays = load_state(original, STATES), {}
    plain = codec.encode(state, arrays, "model")
    codec.decode(type(state), plain, arrays)
    accepted = []
    for name, array in arrays.items():
        for fault, malformed in malformed_versions(array):
            if any(name.endswith(ending) and fault == known for ending, known in WELL_FORMED):
                continue
            with contextlib.suppress(ValueError, IndexError, TypeError):
                codec.decode(type(state), plain, arrays | {name: malformed})
                accepted.append((name, fault))
    assert not accepted


def stored_records(annotation):
    """Yield every record type that a value of this annotation can hold."""
    if dataclasses.is_dataclass(annotation) or hasattr(annotation, "_fields"):
        yield annotation
        hints = typing.get_type_hints(annotation).values()
        inner = [hint for hint in hints if typing.ClassVar not in (hint, typing.get_origin(hint))]
    elif typing.Protocol in getattr(annotation, "__bases__", ()):
        inner = [record for record in codec.implementations(annotation) if record.__module__.startswith("propense.")]
    else:
        inner = typing.get_args(annotation)
    for hint in inner:
        yield from stored_records(hint)


def test_the_stored_names_are_those_of_every_stored_record():
    records = {record for state in STATES.values() for record in stored_records(state)}
    assert sorted(record.__name__ for record in records) == sorted(STORED_NAMES)


def test_renaming_fields_does_not_change_the_file(tmp_path):
    state = load_state(FIXTURES / "format-1" / "match.propense", STATES)
    renamed_type = dataclasses.make_dataclass(
        "MatchState", [(f"new_{field.name}", field.type) for field in dataclasses.fields(state)]
    )
    renamed = renamed_type(*(getattr(state, field.name) for field in dataclasses.fields(state)))
    modelfile.save(tmp_path / "before", "match", state)
    modelfile.save(tmp_path / "after", "match", renamed)
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()
    assert load_state(tmp_path / "before", {"match": renamed_type}).new_items == state.items


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("format-*")), ids=lambda folder: folder.name)
def test_the_version_of_a_file_is_told(folder):
    _, version = modelfile.load_versioned(folder / "match.propense", STATES)
    assert folder.name == f"format-{version}"


def test_a_list_with_commas_of_format_1_gets_its_separators():
    archive = np.load(FIXTURES / "format-1" / "match.propense")
    with archive:
        arrays = dict(archive)
    model = json.loads(arrays.pop("manifest.json"))["model"]
    model["item_attributes"]["encoder"]["fields"][0]["kind"] = "commas"
    field = migrations.migrated(model, arrays, "match", 1)["item_attributes"]["encoder"]["fields"][0]
    assert (field["kind"], field["separators"]) == ("commas", ",;")
