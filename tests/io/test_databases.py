import datetime as dt
import os
import sqlite3
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import polars as pl
import psycopg
import pytest
from polars.testing import assert_frame_equal

import propense
from propense import InputError
from propense.io.sources import open_table
from propense.io.values.ids import id_text
from propense.io.writers.output import Destination

DAY = dt.date(2026, 9, 5)


@pytest.fixture
def postgres():
    if not (server := os.environ.get("PROPENSE_TEST_POSTGRES")):
        pytest.skip("there is no PostgreSQL; run the tests through .ci/with-postgres")
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{server.rpartition('/')[0]}/{name}"


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    return f"sqlite:///{tmp_path}/a shop?.db" if request.param == "sqlite" else request.getfixturevalue("postgres")


def execute(database, statement):
    is_sqlite = database.startswith("sqlite")
    with closing(
        sqlite3.connect(database.removeprefix("sqlite:///")) if is_sqlite else psycopg.connect(database)
    ) as connection:
        cursor = connection.execute(statement)
        rows = cursor.fetchall() if cursor.description else None
        connection.commit()
    return rows


def read(address):
    table = open_table(address)
    return pl.concat(batch.frame for batch in table.batches(table.columns))


def test_a_query_gives_the_scores_of_the_file(database, log, model, run):
    Destination(f"{database}#events").write([log])
    model.save("model")
    query = f"{database}#SELECT * FROM events WHERE action LIKE '%' -- all of them\n;"
    assert_frame_equal(model.score(query), model.score(log))
    for day in "2026-09-04", "2026-09-05", "2026-09-05":
        assert run("score", "model", f"{database}#events", "--as-of", day, "--out", f"{database}#scores").code == 0
    rows = execute(database, "SELECT user_id, probability FROM scores WHERE as_of = '2026-09-05'")
    assert sorted(rows) == sorted(model.score(log).select("user_id", "probability").rows())
    assert execute(database, "SELECT count(DISTINCT as_of) FROM scores") == [(2,)]


def test_impressions_are_read_like_a_frame(database, impressions, click_model):
    Destination(f"{database}#ads").write([impressions.late])
    assert_frame_equal(
        click_model.score(f"{database}#ads").select("probability"),
        click_model.score(impressions.late).select("probability"),
    )


def test_values_stay_as_they_are(database):
    text = ["007", "NA", "", None, "'); DROP TABLE x; --", 'a,"b"\n\\.\n', "=1+1", "用户"]
    frame = pl.DataFrame({'a "name" %s?': text, "id": [9007199254740993 + index for index in range(8)]})
    Destination(f'{database}#a "table"; --').write([frame, frame.clear()])
    assert_frame_equal(read(f'{database}#a "table"; --'), frame)


def test_postgres_types(postgres):
    query = "SELECT true AS f, ARRAY['a,', NULL, 'b'] AS l, 1.500 AS n, '2026-03-02 07:30+08'::timestamptz AS t"
    row = read(f"{postgres}#{query}").row(0)
    assert row[:3] == (True, "a,|b|", 1.5)
    assert dt.datetime.fromisoformat(row[3]) == dt.datetime(2026, 3, 1, 23, 30, tzinfo=dt.UTC)


def test_sqlite_values_of_mixed_types(tmp_path):
    query = "VALUES (7), ('007'), (7.0), (9007199254740993), (1.5), (NULL)"
    execute(f"sqlite:///{tmp_path}/a.db", "CREATE TABLE t (a)")
    assert read(f"sqlite:///{tmp_path}/a.db#{query}").to_series().to_list() == [
        "7",
        "007",
        "7",
        "9007199254740993",
        "1.5",
        None,
    ]


def test_a_day_is_replaced_whole_or_not_at_all(database):
    def scores(value):
        return pl.DataFrame({"user": range(2000), "as_of": DAY, "score": value})

    def failing():
        yield scores(-1)
        raise InputError("a bad row")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda value: Destination(f"{database}#scores").write([scores(value)]), range(8)))
    with pytest.raises(InputError, match="a bad row"):
        Destination(f"{database}#scores").write(failing())
    assert execute(database, "SELECT count(*), count(DISTINCT score), min(score) >= 0 FROM scores") == [(2000, 1, True)]


def test_days_that_came_from_a_database_replace_only_their_own(database):
    Destination(f"{database}#source").write([pl.DataFrame({"as_of": [DAY, DAY - dt.timedelta(1)], "n": [1, 2]})])
    for number in 1, 2, 2:
        Destination(f"{database}#copy").write([read(f"{database}#SELECT * FROM source WHERE n = {number}")])
    assert execute(database, "SELECT n FROM copy ORDER BY n") == [(1,), (2,)]


def test_a_table_of_scores_gains_the_forecasts_that_it_lacks(database, log, model):
    table = f"{database}#scores"
    earlier = model.score(log, as_of="2026-09-01").drop("lapse_probability", "expected_value", "next_visit")
    propense.write([earlier], table)
    later = model.score(log, horizons=30)
    propense.write([later], table)
    stored = read(table)
    assert stored.height == earlier.height + later.height
    assert stored["lapse_probability"].null_count() == stored["probability_30"].null_count() == earlier.height
    with pytest.raises(InputError, match="left as it is"):
        propense.write([later.with_columns(expected=1.0, expected_low=0.0)], table)
    assert read(table).columns == stored.columns


def test_other_tables_are_safe(database, log):
    Destination(f"{database}#events").write([log.head(5)])
    with pytest.raises(InputError, match="left as it is"):
        Destination(f"{database}#events").write([log.head(2).with_columns(probability=0.5)])
    for query in (
        "WITH x AS (SELECT 1) DELETE FROM events",
        "SELECT 1) AS a; COMMIT; DELETE FROM events; SELECT * FROM (SELECT 1",
    ):
        with pytest.raises(InputError):
            open_table(f"{database}#{query}")
    assert execute(database, "SELECT count(*) FROM events") == [(5,)]


def test_the_password_reaches_no_message_or_file(postgres, log, run, monkeypatch):
    password = urlsplit(postgres).password
    Destination(f"{postgres}#events").write([log])
    Destination(f"{postgres}#users").write([log.select("user_id", plan=pl.col("user_id").str.tail(1)).unique()])
    daily = "daily", f"{postgres}#events", "--dir", "d"
    results = [
        run(
            *daily,
            "--as-of",
            "2026-09-04",
            "--users",
            f"{postgres}#users",
            "--out",
            f"{postgres}#scores",
            "--model",
            "lr",
        )
    ]
    assert results[0].code == 0
    for source in (
        f"{postgres}#missing",
        postgres,
        f"{postgres}x#events",
        postgres.replace("postgresql", "mysql") + "#events",
        postgres.replace(password, f"{password}@/#x") + "#events",
        postgres.replace(password, f"{password}%") + "#events",
        postgres.replace(f":{password}", "") + f"?password={password}&nonsense=1#events",
        postgres.replace("://", ":/"),
    ):
        results += [
            run("check", "activity", source),
            run("simulate", "events", "--users", 5, "--out", f"{source}.a.b"),
        ]
        assert results[-2].code == 2
    results += [run("score", "m", "e.csv", f"{postgres}#scores"), run("score", f"{postgres}#events", "m")]
    results += [
        run("train", "activity", "e.csv", f"--out={postgres}#m"),
        run("check", "activity", f"user=a password={password}"),
    ]
    assert not [result for result in results if password in result.out + result.err]
    assert not [path for path in Path("d").rglob("*") if path.is_file() and password.encode() in path.read_bytes()]

    monkeypatch.undo()
    monkeypatch.setenv("PGPASSWORD", password)
    assert propense.daily(f"{postgres}#events", run.folder / "d").scored == ["2026-09-05"]
    assert execute(postgres, "SELECT count(DISTINCT as_of) FROM scores") == [(2,)]


def test_values_that_copy_or_a_servers_settings_could_spoil(postgres):
    execute(postgres, f"ALTER DATABASE {postgres.rpartition('/')[2]} SET extra_float_digits = 0")
    words = pl.DataFrame({"word": ["w", "\\.", None, "", "x"]})
    Destination(f"{postgres}#words").write([words])
    assert execute(postgres, "SELECT word FROM words") == words.rows()
    assert next(open_table(f"{postgres}#SELECT 1234567::float4 AS x").batches(["x"])).frame.item() == 1234567


@pytest.mark.parametrize(
    "source",
    [
        "imp",
        "recent",
        "SELECT a.* FROM IMP AS a WHERE n > 1",
        "WITH x AS (SELECT * FROM recent) SELECT * FROM x",
        "SELECT * FROM other WHERE n < (SELECT count(*) FROM imp)",
    ],
)
def test_a_table_that_an_input_reads_is_not_written(database, source):
    for table in "imp", "other":
        Destination(f"{database}#{table}").write([pl.DataFrame({"n": [1, 2]})])
    execute(database, "CREATE VIEW recent AS SELECT * FROM imp WHERE n > 1")
    is_sqlite = database.startswith("sqlite")
    alias = (
        database.replace("/a shop", "/./a shop") + "#main.imp" if is_sqlite else f"{database}?sslmode=prefer#public.imp"
    )
    for out in f"{database}#imp", f"{database}#recent", alias:
        with pytest.raises(InputError, match="also an input"):
            Destination(out, f"{database}#{source}")
    Destination(f"{database}#imp", f"{database}#SELECT n AS imp FROM other -- imp")


def test_scores_do_not_replace_the_impressions_they_came_from(database, impressions, click_model, run):
    Destination(f"{database}#imp").write([impressions.late[:100].with_columns(probability=0.5)])
    click_model.save("model")
    query = f"SELECT {', '.join(impressions.late.columns)} FROM imp LIMIT 7"
    assert run("score", "model", f"{database}#{query}", "--out", f"{database}#imp").code == 2
    assert execute(database, "SELECT count(*) FROM imp") == [(100,)]


def test_a_simulation_replaces_a_real_table_only_when_forced(postgres, run):
    execute(postgres, "CREATE TABLE events AS SELECT 7 AS user_id, now() AS timestamp, 'buy' AS action, 1 AS amount")
    simulate = "simulate", "events", "--users", 20, "--out", f"{postgres}#events"
    assert run(*simulate).code == 2
    assert execute(postgres, "SELECT user_id FROM events") == [(7,)]
    assert [run(*simulate, "--force").code, run(*simulate, "--seed", 1).code] == [0, 0]


def test_postgres_ids_come_as_their_usual_text(postgres):
    key = "123e4567-e89b-12d3-a456-426614174000"
    query = f"SELECT 1000::numeric(38,9) a, 12345678901234567891::numeric(38,3) b, '{key}'::uuid c, 'u0'::bytea d"
    assert [id_text(column).item() for column in read(f"{postgres}#{query}")] == [
        "1000",
        "12345678901234567891",
        key,
        "u0",
    ]


def test_a_misspelt_name_in_double_quotes_is_an_error(tmp_path):
    database = f"sqlite:///{tmp_path}/a.db"
    Destination(f"{database}#t").write([pl.DataFrame({'user "`id': ['"a"', "b"]})])
    with pytest.raises(InputError, match="no such column: userid"):
        open_table(f'{database}#SELECT "userid" FROM t')
    query = """SELECT "user ""`id" /* it's "x" */ FROM "t" WHERE [user "`id] = '"a"' -- "y\""""
    assert read(f"{database}#{query}").rows() == [('"a"',)]


def test_names_over_the_limit_of_postgres(postgres):
    long = "购买" * 11
    for _ in range(2):
        Destination(f"{postgres}#t").write([pl.DataFrame({long: [1]})])
    assert execute(postgres, f'SELECT "{long}" FROM t') == [(1,)]
    with pytest.raises(InputError, match="63 bytes"):
        Destination(f"{postgres}#u").write([pl.DataFrame({f"{long}_7": [1], f"{long}_28": [2]})])
    with pytest.raises(InputError, match="63 bytes"):
        Destination(f"{postgres}#{long}")
