"""Inputs of awkward shapes, by task and name. Each function writes one to the path that it is given."""

import datetime as dt
import gzip
import shutil

import numpy as np
import polars as pl

import propense


def events(users=60_000, days=120):
    return propense.simulate_events(users, days, seed=3)


def clicks(rows=200_000):
    return propense.simulate_clicks(rows, seed=3)


def interactions(users=20_000, items=5000):
    return propense.simulate_interactions(users, items, seed=3)


def long(name):
    """As long as a SHA-256 in a URL."""
    return pl.format("https://example.org/{}/{}", pl.col(name).hash().cast(pl.String).repeat_by(4).list.join(""), name)


def with_noise(table, columns):
    rng = np.random.default_rng(0)
    numbers = {f"x{at}": rng.normal(size=len(table)).round(3) for at in range(columns // 2)}
    texts = {
        f"c{at}": "v" + pl.Series(rng.integers(5 * at + 2, size=len(table))).cast(pl.String)
        for at in range(columns // 2)
    }
    return table.with_columns(**numbers, **texts)


def with_a_robot(table, rows, **columns):
    """One user more, who has so many rows."""
    robot = table.sample(rows, with_replacement=True, seed=0).with_columns(user_id=pl.lit("robot"), **columns)
    return pl.concat([table, robot]).sort("timestamp")


def write_as_excel_would(table, path):
    plain = path.with_suffix("")
    table.write_csv(plain, separator=";", decimal_comma=True, datetime_format="%d.%m.%Y %H:%M", line_terminator="\r\n")
    with plain.open() as source, gzip.open(path, "wt", 1, encoding="utf-16", newline="") as target:
        shutil.copyfileobj(source, target)


def write_by_day(table, folder):
    folder.mkdir()
    for (day,), part in table.group_by(pl.col("timestamp").dt.date().alias("day")):
        part.write_csv(folder / f"{day}.csv")


def write_nested(table, path):
    time = (pl.col("timestamp") - dt.datetime(1970, 1, 1)).dt.total_milliseconds()
    table.select(event="action", properties=pl.struct("amount", distinct_id="user_id", time=time)).write_ndjson(path)


def many_actions(table):
    return table.with_columns(
        action="page-" + pl.Series(np.random.default_rng(0).zipf(1.2, len(table)) % 5000).cast(pl.String)
    )


SHAPES = {
    "activity": {
        "small.csv": lambda path: events(1000).write_csv(path),
        "plain.parquet": lambda path: events().write_parquet(path),
        "plain.csv": lambda path: events().write_csv(path),
        "ten-times.csv": lambda path: events(600_000).write_csv(path),
        "long-ids.csv": lambda path: events().with_columns(user_id=long("user_id")).write_csv(path),
        "5000-actions.csv": lambda path: many_actions(events()).write_csv(path),
        "one-user-5M.parquet": lambda path: with_a_robot(events(), 5_000_000).write_parquet(path),
        "ten-years.csv": lambda path: events(20_000, 3650).write_csv(path),
        "300-columns.csv": lambda path: with_noise(events(10_000), 300).write_csv(path),
        "utf-16.csv.gz": lambda path: write_as_excel_would(events(), path),
        "nested.jsonl": lambda path: write_nested(events(), path),
        "1000-files": lambda path: write_by_day(events(10_000, 1000), path),
        "workbook.xlsx": lambda path: events(10_000).write_excel(path),
    },
    "clicks": {
        "small.csv": lambda path: clicks(5000).write_csv(path),
        "plain.csv": lambda path: clicks().write_csv(path),
        "a-million.parquet": lambda path: clicks(1_000_000).write_parquet(path),
        "ten-times.csv": lambda path: clicks(2_000_000).write_csv(path),
        "long-ids.csv": lambda path: (
            clicks().with_columns(user_id=long("user_id"), ad_id=long("ad_id")).write_csv(path)
        ),
        "300-columns.csv": lambda path: with_noise(clicks(50_000), 300).write_csv(path),
        "workbook.xlsx": lambda path: clicks(100_000).write_excel(path),
    },
    "match": {
        "small.csv": lambda path: interactions(1000, 300).write_csv(path),
        "plain.csv": lambda path: interactions().write_csv(path),
        "ten-times.csv": lambda path: interactions(200_000, 50_000).write_csv(path),
        "long-ids.csv": lambda path: (
            interactions().with_columns(user_id=long("user_id"), item_id=long("item_id")).write_csv(path)
        ),
        "one-user-2M.parquet": lambda path: with_a_robot(interactions(), 2_000_000).write_parquet(path),
    },
}
