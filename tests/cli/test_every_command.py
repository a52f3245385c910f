"""Ordinary files and awkward cases, through every command that reads them."""

import io
import json
import re
import shutil
from pathlib import Path

import forms
import polars as pl
import pytest

import propense

IDS = ["007", "7", "16777216", "16777217", "9007199254740993", "NA"]
COMMANDS = {
    "train activity": "train activity {data} --out new.propense --model lr --segments 2 --json",
    "score activity": "score {model} {data}",
    "evaluate activity": "evaluate {model} {data} --json",
    "explain activity": "explain {model} {data} --id 007 --json",
    "snapshots activity": "snapshots {data}",
    "check activity": "check activity {data} --json",
    "compare activity": "compare activity {data} --models lr --json",
    "daily activity": "daily {data} --dir daily --model lr --segments 2 --json",
    "train clicks": "train clicks {data} --out new.propense --set max_trees=5 --set max_iter=4 --json",
    "resume clicks": "train clicks {data} --out new.propense --resume {model} --json",
    "score clicks": "score {model} {data}",
    "evaluate clicks": "evaluate {model} {data} --json",
    "explain clicks": "explain {model} {data} --id 1500 --json",
    "check clicks": "check clicks {data} --json",
    "compare clicks": "compare clicks {data} --models lr --json",
    "daily clicks": "daily {data} --dir daily --label click --time timestamp --model lr --json",
    "train match": "train match {data} --out new.propense --model neighbours --json",
    "score match": "score {model} {data} --top 3",
    "evaluate match": "evaluate {model} {data} --json",
}
AS_OF = {"activity": "2026-08-25", "match": "2026-08-10"}


def prepared(table):
    """To the minute, which every form can hold, and with IDs that only text keeps apart."""
    busiest = table["user_id"].value_counts().sort("count", "user_id")["user_id"].tail(len(IDS))
    return table.with_columns(pl.col("timestamp").dt.truncate("1m"), pl.col("user_id").replace(busiest, IDS))


TABLES = {
    "activity": prepared(propense.simulate_events(users=150, days=45, seed=2)),
    "clicks": prepared(propense.simulate_clicks(2000, seed=2)),
    "match": prepared(propense.simulate_interactions(users=120, items=60, seed=2)),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    propense.train_activity(TABLES["activity"], as_of=AS_OF["activity"]).save(folder / "activity")
    propense.train_clicks(TABLES["clicks"][:1400]).save(folder / "clicks")
    propense.train_match(TABLES["match"], as_of=AS_OF["match"]).save(folder / "match")
    return folder


@pytest.fixture(params=COMMANDS)
def command(request, run, models):
    """Runs one command on a table in some form, or on a file, in a folder without earlier output."""

    def command(data=None, form=forms.clean, model=None, also=()):
        shutil.rmtree("daily", ignore_errors=True)
        if not isinstance(data, Path):
            shutil.rmtree("in", ignore_errors=True)
            Path("in").mkdir()
            data = form(command.table if data is None else data, Path("in"))
        words = (
            word.format(data=data, model=model or models / command.task) for word in COMMANDS[request.param].split()
        )
        return run(*words, *also)

    command.name, command.task = request.param.split()
    command.table = TABLES[command.task]
    return command


def only(*names):
    """The commands whose name has one of these words."""
    return pytest.mark.parametrize("command", [own for own in COMMANDS if {*own.split()} & {*names}], indirect=True)


def findings(command, result):
    """What a command found, whatever the columns are called and however long it took."""
    assert result.code == 0, result.err
    if command.name in ("score", "snapshots"):
        table = pl.read_csv(io.StringIO(result.out), infer_schema=False)
        return table["probability"].to_list() if command.task == "clicks" else table.rows()
    found = json.loads(re.sub(r'"(seconds|bytes|reason)": .*?(,?)\n', r'"\1": 0\2\n', result.out))
    return re.sub(r"[ _]", "", json.dumps(found).lower())


def test_every_form_gives_what_the_clean_file_does(command):
    expected = findings(command, command())
    for form in forms.FORMS:
        assert findings(command, command(form=form)) == expected, form.__name__


@only("activity", "match")
def test_unsorted_rows_extra_columns_and_rows_that_are_no_events_change_nothing(command):
    table = command.table.with_columns(count=1)
    idle = table.head(7).with_columns(user_id=pl.lit(None, pl.String)), table.head(5).with_columns(count=0)
    result = command(pl.concat([table, *idle]).sample(fraction=1, shuffle=True, seed=0).with_row_index("note"))
    assert "Left out 7 rows with no user" in result.err
    if command.name == "check":  # It tells of the file too.
        assert json.loads(result.out)["features"] == json.loads(command().out)["features"]
    elif "{model}" not in COMMANDS[f"{command.name} {command.task}"]:
        assert "Left out 5 rows with a count of 0" in result.err
        assert findings(command, result) == findings(command, command())


@only("score", "snapshots")
def test_six_ids_stay_six(command):
    assert {*pl.read_csv(io.StringIO(command().out), infer_schema=False)["user_id"]} >= {*IDS}


@pytest.mark.parametrize("year", [1970, 2099])
def test_a_stray_date_is_named_and_does_not_set_the_end(command, year):
    stray = command.table.tail(1).with_columns(timestamp=pl.datetime(year, 1, 1, 12))
    result = command(pl.concat([command.table, stray]))
    assert result.code == 0, result.err
    if command.task == "activity" and command.name != "check":
        assert findings(command, result) == findings(command, command())
    # An impression's score, or a user's list, does not depend on where the data ends.
    if command.task == "activity" or command.name not in ("score", "explain", "evaluate"):
        assert result.err.count(f"{year}-01-01") == 1


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda line: re.sub(r"2026-\S+ [\d:]+", "soon", line), r"data.csv, line 1501, column 'timestamp': 'soon'"),
        (lambda line: line + ",more", r"data.csv, line 1501: .*'more' stands after the last column"),
        (lambda line: line.rpartition(",")[0], r"data.csv, line 1501: .*nothing for column"),
    ],
    ids=["date", "long", "short"],
)
def test_a_bad_row_is_named(command, spoil, message):
    lines = forms.clean(command.table, Path()).read_text().splitlines()
    lines[1500] = spoil(lines[1500])
    Path("data.csv").write_text("\n".join(lines))
    result = command(Path("data.csv"))
    assert (result.code, result.out) == (2, "")
    assert re.search(message, result.err), result.err


@only("clicks")
def test_a_third_label_is_named_wherever_labels_are_read(command):
    table = command.table.with_columns(command.table["click"].clone().scatter(1499, 2))
    result = command(table)
    if command.name in ("score", "explain"):
        assert findings(command, result) == findings(command, command())
    else:
        assert result.code == 2
        assert "data.csv, line 1501, column 'click': '2' is a third label" in result.err


def test_dates_that_fit_both_orders_name_the_option(command):
    table = command.table.with_columns(pl.col("timestamp").dt.strftime("0%u/0%u/%Y %H:%M"))
    result = command(table)
    assert result.code == 2
    assert "--date-order" in result.err


@pytest.mark.parametrize("rows", [False, True], ids=["nothing", "a header"])
def test_an_empty_file_says_what_would_be_enough(command, rows):
    Path("data.csv").write_text(command.table.clear().write_csv() * rows)
    result = command(Path("data.csv"))
    assert result.code == 2
    assert re.search(r"Error: data.csv .*\. It needs", result.err), result.err


@only("score", "evaluate", "explain", "resume")
def test_a_missing_column_is_named(command):
    result = command(command.table.drop("timestamp"))
    assert result.code == 2
    assert "no column 'timestamp'" in result.err


@only("score", "evaluate", "explain", "resume")
def test_a_damaged_model_is_refused(command, models):
    Path("cut.propense").write_bytes((models / command.task).read_bytes()[:-100])
    result = command(model="cut.propense")
    assert result.code == 2
    assert "cut.propense is damaged" in result.err


@only("train", "resume", "score", "snapshots", "daily")
def test_the_input_is_never_written_over(command):
    before = (data := forms.clean(command.table, Path())).read_bytes()
    result = command(data, also=["--out", data])
    assert (result.code, data.read_bytes()) == (2, before)
    assert "also an input" in result.err


@only("score", "evaluate", "explain")
def test_unseen_values_are_scored_and_counted(command):
    column = {"activity": "action", "clicks": "ad_id", "match": "item_id"}[command.task]
    table = command.table.with_columns(command.table[column].clone().scatter([3, 1499], ["=1+1", "[bold]<script>"]))
    result = command(table)
    assert "nan" not in str(findings(command, result)).lower().split('"')
    if command.name == "score":
        assert "unseen" in result.err
        assert ",=1+1" not in result.out
