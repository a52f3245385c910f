"""One transaction on SQLite or PostgreSQL: rows out as frames, and frames in."""

import io
import re
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import polars as pl

from propense.core.errors import InputError, needing_extra
from propense.io.readers.records import to_series
from propense.io.table import quote_names

_BATCH_ROWS = 100_000
_SQLITE_QUOTED = re.compile(r"""'[^']*'|`[^`]*`|\[[^]]*]|--[^\n]*|/\*.*?\*/|"(?P<name>(?:[^"]|"")*)\"""", re.DOTALL)
"""Text, comments and quoted names. Only a name in double quotes is captured."""
_FIRST_USER_OID = 16_384
"""PostgreSQL's own catalogues have lower numbers."""


class Sqlite:
    """A transaction on an SQLite file, through Python's built-in driver."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.execute = connection.execute

    @staticmethod
    def errors() -> type[Exception]:
        """Return the base class of the driver's errors."""
        return sqlite3.Error

    @staticmethod
    def is_disk_failure(error: Exception) -> bool:
        """Return whether the machine is at fault, and not the input."""
        return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR"))

    @classmethod
    @contextmanager
    def open(cls, path: Path, *, writing: bool) -> Iterator["Sqlite"]:
        """Connect and begin a transaction, which is committed at the end of the block unless there was an error."""
        uri = f"{path.as_uri()}?mode={'rwc' if writing else 'ro'}"
        with closing(sqlite3.connect(uri, timeout=60, uri=True, isolation_level=None)) as connection, connection:
            connection.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
            yield cls(connection)

    def has_table(self, table: str) -> bool:
        """Return whether a table or a view has this quoted name."""
        try:
            self.execute(f"SELECT * FROM {table} LIMIT 0")
        except sqlite3.OperationalError as error:
            if "no such table" in str(error):
                return False
            raise
        return True

    def tables_read(self, query: str) -> set[tuple[Any, ...]]:
        """Return what identifies each table that a query reads, also through views. The query does not run."""
        file = Path(self.execute("PRAGMA database_list").fetchone()[2]).stat()
        tables: set[tuple[Any, ...]] = set()

        def record(action: int, table: str | None, *_: str | None) -> int:
            if action == sqlite3.SQLITE_READ and table:
                tables.add((file.st_dev, file.st_ino, table.lower()))
            return sqlite3.SQLITE_OK

        self._connection.set_authorizer(record)
        self.execute(f"EXPLAIN {query}")
        self._connection.set_authorizer(None)
        return tables

    def check_names(self, _table: Sequence[str], columns: Sequence[str]) -> list[str]:
        """Return the names under which the columns are stored. SQLite takes names of any length."""
        return list(columns)

    def create_and_lock(self, table: str, columns: str) -> None:
        """Create the table if it is missing. The transaction already holds the whole file."""
        self.execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")

    def frames(self, query: str) -> Iterator[pl.DataFrame]:
        """Yield the result of a query in batches. Even an empty result gives one frame."""
        cursor = self.execute(query)
        self._check_quoted_names(query)
        names = _column_names(cursor.description or ())
        yield _frame(names, cursor.fetchmany(_BATCH_ROWS))
        while rows := cursor.fetchmany(_BATCH_ROWS):
            yield _frame(names, rows)

    def _check_quoted_names(self, query: str) -> None:
        """Refuse a name in double quotes that no column has, which SQLite would take for text.

        Python 3.11 cannot turn that off, so the query is compiled again with backticks, which only ever quote names.
        """

        def in_backticks(token: re.Match[str]) -> str:
            if token["name"] is None:
                return token[0]
            return "`" + token["name"].replace('""', '"').replace("`", "``") + "`"

        try:
            self.execute(f"EXPLAIN {_SQLITE_QUOTED.sub(in_backticks, query)}")
        except sqlite3.OperationalError as error:
            raise sqlite3.OperationalError(f"{error}. Double quotes are for names; text takes single quotes.") from None

    def insert(self, into: str, frame: pl.DataFrame) -> None:
        """Insert rows into ``table (columns)``. Times, and numbers that SQLite cannot hold, go in as text."""
        plain = frame.with_columns(
            (pl.selectors.temporal() | pl.selectors.by_dtype(pl.UInt64, pl.Int128, pl.Decimal)).cast(pl.String)
        )
        self._connection.executemany(f"INSERT INTO {into} VALUES ({', '.join('?' * frame.width)})", plain.iter_rows())


class Postgres:
    """A transaction on a PostgreSQL server, through psycopg. Rows travel by COPY in both directions."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self.execute = connection.execute

    @staticmethod
    def errors() -> Any:
        """Return the base class of the driver's errors."""
        return _psycopg().Error

    @staticmethod
    def is_disk_failure(error: Exception) -> bool:
        """Return whether the server's disk is full or failing."""
        return isinstance(error, _psycopg().errors.DiskFull | _psycopg().errors.IoError)

    @classmethod
    @contextmanager
    def open(cls, url: str, secrets: Mapping[str, str], *, writing: bool) -> Iterator["Postgres"]:
        """Connect and begin a transaction, which is committed at the end of the block unless there was an error."""
        timeout = {} if "connect_timeout" in url else {"connect_timeout": 20}
        with _psycopg().connect(url, client_encoding="UTF8", **timeout, **secrets) as connection:
            connection.read_only = not writing
            # Under a stricter default, a writer who has waited for the lock would not see the other's rows.
            connection.isolation_level = _psycopg().IsolationLevel.READ_COMMITTED
            connection.execute(
                "SET LOCAL DateStyle = ISO; SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex"
            )
            yield cls(connection)

    def has_table(self, table: str) -> bool:
        """Return whether a table or a view has this quoted name."""
        return self.execute("SELECT to_regclass(%s)", [table]).fetchone()[0] is not None

    def tables_read(self, query: str) -> set[tuple[Any, ...]]:
        """Return what identifies each table that a query reads, also through views. It needs a new transaction.

        Planning a query locks all that it reads. A server is known by when it started, since it may have many names.
        """
        self._describe(query)
        locks = self.execute(
            "SELECT pg_postmaster_start_time(), database, relation FROM pg_locks "
            f"WHERE pid = pg_backend_pid() AND relation >= {_FIRST_USER_OID}"
        )
        return set(locks)

    def check_names(self, table: Sequence[str], columns: Sequence[str]) -> list[str]:
        """Return the names under which the columns are stored. PostgreSQL cuts a long name, and in queries too."""
        names = [*table, *columns]
        stored = dict(zip(names, self.execute("SELECT %s::text[]::name[]", [names]).fetchone()[0], strict=True))
        for name in table:
            if stored[name] != name:  # The shorter name may be another table's.
                raise InputError(f"The name {name!r} is over PostgreSQL's limit of 63 bytes. Give --out a shorter one.")
        first_of: dict[str, str] = {}
        for name in columns:
            other = first_of.setdefault(stored[name], name)
            if other != name:
                raise InputError(
                    f"PostgreSQL keeps only 63 bytes of a name, which makes the columns {other!r} and {name!r} one. "
                    "Shorten the names in the input, or write to a file."
                )
        return list(first_of)

    def create_and_lock(self, table: str, columns: str) -> None:
        """Create the table if it is missing, and lock it: two writers of one day would each miss the other's rows."""
        self.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [table])
        if not self.has_table(table):  # Even IF NOT EXISTS needs the right.
            self.execute(f"CREATE TABLE {table} ({columns})")

    def frames(self, query: str) -> Iterator[pl.DataFrame]:
        """Yield the result as one frame. What is not converted is text, as in a CSV file."""
        described = self._describe(query)
        names = _column_names(described)
        types = self._connection.adapters.types
        type_names = [_type_name(types.get(column.type_code), column.type_code) for column in described]
        schema = dict.fromkeys(names, pl.String)
        batches = []
        with self._connection.cursor().copy(f"COPY ({query}\n) TO STDOUT (FORMAT csv, FORCE_QUOTE *)") as copy:
            lines = iter(copy)
            while text := b"".join(islice(lines, _BATCH_ROWS)):
                cells = pl.read_csv(text, has_header=False, schema=schema)
                batches.append(pl.DataFrame(map(_from_copy_text, cells, type_names)))
        frame = pl.concat(batches, how="vertical_relaxed", rechunk=False) if batches else pl.DataFrame(schema=schema)
        yield frame.with_columns(
            _from_numeric(column) for column, type_name in zip(frame, type_names, strict=True) if type_name == "numeric"
        )

    def _describe(self, query: str) -> Any:
        # In the binary protocol the server takes only one statement, so none can end the read-only transaction.
        return self.execute(f"SELECT * FROM ({query}\n) AS result LIMIT 0", binary=True).description

    def insert(self, into: str, frame: pl.DataFrame) -> None:
        """Insert rows into ``table (columns)``. Text is quoted, since a bare backslash and point would end the data."""
        with self._connection.cursor().copy(f"COPY {into} FROM STDIN (FORMAT csv)") as copy:
            for rows in frame.iter_slices(_BATCH_ROWS):
                buffer = io.BytesIO()
                rows.write_csv(buffer, include_header=False, quote_style="non_numeric")
                copy.write(buffer.getbuffer())


Session: TypeAlias = Sqlite | Postgres


def _psycopg() -> Any:
    with needing_extra("db"):
        import psycopg
    return psycopg


def _type_name(type_info: Any, oid: int) -> str:
    """Return PostgreSQL's name for a type: ``array`` for any array, and ``""`` if psycopg does not know it."""
    if type_info is None:
        return ""
    return "array" if type_info.array_oid == oid else str(type_info.name)


def _from_copy_text(text: pl.Series, type_name: str) -> pl.Series:
    """Convert a column from the text that COPY writes for its PostgreSQL type."""
    if type_name == "bytea":
        return text.str.strip_prefix("\\x").str.decode("hex")
    if type_name == "array":
        items = text.str.replace_all(r"([{,])NULL\b", "${1}").str.extract_all(r'"(?:[^"\\]|\\.)*"|[^{},]+')
        return items.list.eval(pl.element().str.strip_chars('"')).list.join("|") + "|"
    if type_name in ("int2", "int4", "int8"):
        return text.cast(pl.Int64)
    if type_name in ("float4", "float8"):
        return text.cast(pl.Float64)
    if type_name == "date":
        days = text.str.to_date("%Y-%m-%d", strict=False)
        return days if days.null_count() == text.null_count() else text
    return text == "t" if type_name == "bool" else text


def _from_numeric(text: pl.Series) -> pl.Series:
    """Keep whole numbers as text, with every digit and no zeros after the point, since they may be IDs.

    Fractions become floats: in text, the point could be taken for a mark between thousands.
    """
    if text.str.contains(r"\.\d*[1-9]").any():
        return text.cast(pl.Float64)
    return text.str.replace(r"\.0+$", "")


def _column_names(description: Sequence[Sequence[Any]]) -> list[str]:
    names = [column[0] for column in description]
    if not names:
        raise InputError("The query gives no columns. It needs a SELECT.")
    if len(set(names)) < len(names):
        raise InputError(f"The query gives two columns of one name: {quote_names(names)}. Rename one with AS.")
    return names


def sqlite_column(values: Sequence[Any]) -> pl.Series:
    """Return SQLite's values as a column. BLOBs stay binary, and so are read like Parquet's and PostgreSQL's."""
    first = next((value for value in values if value is not None), None)
    if isinstance(first, bytes) and all(isinstance(value, bytes | None) for value in values):
        return pl.Series(values, dtype=pl.Binary)
    return to_series(values)


def _frame(names: list[str], rows: list[Any]) -> pl.DataFrame:
    columns = zip(*rows, strict=True) if rows else [()] * len(names)
    return pl.DataFrame(dict(zip(names, map(sqlite_column, columns), strict=True)))
