"""One transaction on SQLite or PostgreSQL: rows out as frames, and frames in."""

import io
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import polars as pl

from propense.errors import InputError, needing_extra
from propense.io.records import column_of
from propense.io.table import listed

_ROWS = 100_000


class Sqlite:
    """Through Python's own driver."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection, self.execute = connection, connection.execute

    @staticmethod
    def errors() -> type[Exception]:
        """What the driver raises."""
        return sqlite3.Error

    @classmethod
    @contextmanager
    def open(cls, path: Path, *, writing: bool) -> Iterator["Sqlite"]:
        """It commits at the end, unless there was an error."""
        uri = f"{path.as_uri()}?mode={'rwc' if writing else 'ro'}"
        with closing(sqlite3.connect(uri, timeout=60, uri=True, isolation_level=None)) as connection, connection:
            connection.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
            yield cls(connection)

    def claim(self, table: str, columns: str) -> None:
        """Create the table if it is missing. The transaction already holds the whole file."""
        self.execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")

    def frames(self, query: str) -> Iterator[pl.DataFrame]:
        """At least one."""
        cursor = self.execute(query)
        names, rows = _names(cursor.description or ()), cursor.fetchmany(_ROWS)
        yield _frame(names, rows)
        while rows := cursor.fetchmany(_ROWS):
            yield _frame(names, rows)

    def insert(self, into: str, frame: pl.DataFrame) -> None:
        """Times go in as ISO text."""
        plain = frame.with_columns(
            (pl.selectors.temporal() | pl.selectors.by_dtype(pl.UInt64, pl.Int128, pl.Decimal)).cast(pl.String)
        )
        self._connection.executemany(f"INSERT INTO {into} VALUES ({', '.join('?' * frame.width)})", plain.iter_rows())


class Postgres:
    """Through psycopg, with COPY in both directions."""

    def __init__(self, connection: Any) -> None:
        self._connection, self.execute = connection, connection.execute

    @staticmethod
    def errors() -> Any:
        """What the driver raises."""
        return _psycopg().Error

    @classmethod
    @contextmanager
    def open(cls, url: str, secrets: Mapping[str, str], *, writing: bool) -> Iterator["Postgres"]:
        """It commits at the end, unless there was an error."""
        waiting = {} if "connect_timeout" in url else {"connect_timeout": 20}
        with _psycopg().connect(url, client_encoding="UTF8", **waiting, **secrets) as connection:
            connection.read_only = not writing
            # Under a stricter default, a writer who has waited for the lock would not see the other's rows.
            connection.isolation_level = _psycopg().IsolationLevel.READ_COMMITTED
            connection.execute("SET LOCAL DateStyle = ISO; SET LOCAL extra_float_digits = 3")
            yield cls(connection)

    def claim(self, table: str, columns: str) -> None:
        """Create the table if it is missing, and lock it: two writers of one day would each miss the other's rows."""
        self.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [table])
        if self.execute("SELECT to_regclass(%s)", [table]).fetchone()[0] is None:  # Even IF NOT EXISTS needs the right.
            self.execute(f"CREATE TABLE {table} ({columns})")

    def frames(self, query: str) -> Iterator[pl.DataFrame]:
        """At least one. What `_typed` does not convert is text, as in a CSV file."""
        # In the binary protocol the server takes only one statement, so none can end the read-only transaction.
        described = self.execute(f"SELECT * FROM ({query}\n) AS own LIMIT 0", binary=True).description
        names, types = _names(described), self._connection.adapters.types
        kinds = [_kind(types.get(own.type_code), own.type_code) for own in described]
        schema = dict.fromkeys(names, pl.String)
        is_empty = True
        with self._connection.cursor().copy(f"COPY ({query}\n) TO STDOUT (FORMAT csv, FORCE_QUOTE *)") as copy:
            lines = iter(copy)
            while text := b"".join(islice(lines, _ROWS)):
                yield pl.DataFrame(map(_typed, pl.read_csv(text, has_header=False, schema=schema), kinds))
                is_empty = False
        if is_empty:
            yield pl.DataFrame(schema=schema)

    def insert(self, into: str, frame: pl.DataFrame) -> None:
        """An empty cell is NULL. Text is quoted, since a bare backslash and point would end the data."""
        with self._connection.cursor().copy(f"COPY {into} FROM STDIN (FORMAT csv)") as copy:
            for part in frame.iter_slices(_ROWS):
                part.write_csv(buffer := io.BytesIO(), include_header=False, quote_style="non_numeric")
                copy.write(buffer.getbuffer())


Session: TypeAlias = Sqlite | Postgres


def _psycopg() -> Any:
    with needing_extra("db"):
        import psycopg
    return psycopg


def _kind(known: Any, code: int) -> str:
    return "" if known is None else "array" if known.array_oid == code else str(known.name)


def _typed(text: pl.Series, kind: str) -> pl.Series:
    """A number with a point must not stay text, where that could be taken for a mark between thousands."""
    if kind == "array":
        items = text.str.replace_all(r"([{,])NULL\b", "${1}").str.extract_all(r'"(?:[^"\\]|\\.)*"|[^{},]+')
        return items.list.eval(pl.element().str.strip_chars('"')).list.join("|") + "|"
    if kind in ("int2", "int4", "int8"):
        return text.cast(pl.Int64)
    if kind in ("float4", "float8") or (kind == "numeric" and text.str.contains(r"\.\d*[1-9]|\.000$").any()):
        return text.cast(pl.Float64)
    if kind == "date" and (days := text.str.to_date("%Y-%m-%d", strict=False)).null_count() == text.null_count():
        return days
    return text == "t" if kind == "bool" else text


def _names(description: Sequence[Sequence[Any]]) -> list[str]:
    names = [column[0] for column in description]
    if not names:
        raise InputError("The query gives no columns. It needs a SELECT.")
    if len(set(names)) < len(names):
        raise InputError(f"The query gives two columns of one name: {listed(names)}. Rename one with AS.")
    return names


def _frame(names: list[str], rows: list[Any]) -> pl.DataFrame:
    columns = zip(*rows, strict=True) if rows else [()] * len(names)
    return pl.DataFrame(dict(zip(names, map(column_of, columns), strict=True)))
