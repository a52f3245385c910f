"""A database's address. Its password is kept apart from the start, so that no message or file can show it."""

import errno
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from propense.core.errors import InputError
from propense.io.databases.sessions import Postgres, Session, Sqlite, sqlite_column
from propense.io.readers.typed import TypedTable
from propense.io.results import can_be_added
from propense.io.table import Table, quote_names

_POSTGRES = re.compile(
    r"postgres(?:ql)?(?:\+\w+)?://(?:(?P<user>[^:@/#\s]*)(?::(?P<password>[^@/#]*))?@)?"
    r"(?P<location>(?:[\w.%-]*|\[[\da-fA-F:]+\])(?::\d+)?/[^?#@/]*)"
    r"(?:\?(?P<settings>[^#]*))?#(?P<table_or_query>.+)",
    re.DOTALL,
)
_SQLITE = re.compile(r"sqlite:///(?P<path>[^#]+)#(?P<table_or_query>.+)", re.DOTALL)
_QUERY = re.compile(r"\s*(--|/\*|\(|(select|with|values|table)\s)", re.IGNORECASE)
_SECRETS = "password", "sslpassword"
_SECRETS_BY_DATABASE: dict[str, dict[str, str]] = {}
"""The passwords that `Address.without_secrets` has taken out of addresses in this process."""
_DAY = "as_of"
"""In a result with this column, writing replaces only the rows of the same days."""


def is_address(source: Any) -> bool:
    """Return whether `source` is the URL of any kind of server, since a mistyped one may hold a password too."""
    return isinstance(source, str) and re.match(r"\s*[A-Za-z][\w+:]+://|.*:/[^/]+:[^/]+@", source) is not None


@dataclass(frozen=True)
class Address:
    """A table or a query in a database. Converting it to text gives the address without its passwords."""

    database: str
    table_or_query: str
    secrets: dict[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Parse an address. An error does not repeat the text, which may hold a password."""
        if match := _SQLITE.fullmatch(text):
            path = Path(match["path"]).expanduser().absolute()
            return cls(database=f"sqlite:///{path}", table_or_query=match["table_or_query"].strip())
        match = _POSTGRES.fullmatch(text)
        if not match:
            raise InputError(
                "A database is given as postgresql://USER@HOST/DATABASE#TABLE or sqlite:///FILE#TABLE, or with a "
                "SELECT after the #. In a password, write @ as %40, / as %2F and # as %23; or set PGPASSWORD."
            )
        secrets = {}
        public_settings = []
        for setting in filter(None, (match["settings"] or "").split("&")):
            name, _, value = setting.partition("=")
            if name in _SECRETS:
                secrets[name] = unquote(value)
            else:
                public_settings.append(setting)
        if match["password"]:
            secrets["password"] = unquote(match["password"])
        user = f"{match['user']}@" if match["user"] else ""
        database = f"postgresql://{user}{match['location']}"
        if public_settings:
            database += "?" + "&".join(public_settings)
        return cls(
            database=database,
            table_or_query=match["table_or_query"].strip(),
            secrets=secrets or _SECRETS_BY_DATABASE.get(database, {}),
        )

    @classmethod
    def without_secrets(cls, text: str) -> str:
        """Return an address that any message may show, and that works in this process as `text` does."""
        address = cls.parse(text)
        _SECRETS_BY_DATABASE[address.database] = address.secrets
        return str(address)

    def __str__(self) -> str:
        return f"{self.database}#{self.table_or_query}"

    @property
    def name(self) -> str:
        """Its name for messages, which leaves out the text of a query."""
        return f"the query on {self.database}" if _QUERY.match(self.table_or_query) else str(self)

    @property
    def files(self) -> list[Path]:
        """The file of an SQLite database, or no file for a server."""
        return [Path(self.database.removeprefix("sqlite:///"))] if self.database.startswith("sqlite") else []

    def read(self) -> Table:
        """Run the query once, in a transaction that cannot write, and return its result as a table in memory."""
        with self._session(writing=False) as session:
            frame = _concat(list(session.frames(self._query)))
        return Table(self.name, [TypedTable(self.name, frame.lazy())])

    def read_back(self, n_rows: int | None) -> pl.DataFrame:
        """Return `n_rows` rows of the table, or all of them. A table that does not exist has none."""
        with self._session(writing=False) as session:
            if not session.has_table(self._table):
                return pl.DataFrame()
            return _concat(list(session.frames(self._query if n_rows is None else f"{self._query} LIMIT {n_rows}")))

    def check_writable(self, inputs: Sequence["Address"] = ()) -> None:
        """Refuse, before any long work, a table that cannot be written or that one of `inputs` reads."""
        if _QUERY.match(self.table_or_query):
            raise InputError("--out takes a table's name after the #, and not a query.")
        with self._session(writing=True) as session:
            session.check_names(self.table_or_query.split("."), [])
            if not inputs or not session.has_table(self._table):
                return
            written = session.tables_read(self._query)
        for source in inputs:
            with source._session(writing=False) as session:
                if written & session.tables_read(source._query):
                    raise InputError(f"--out {self} is also an input: {source.name} reads it. Name another table.")

    def write(self, frames: Iterable[pl.DataFrame], *, recreate: bool = False) -> int:
        """Replace the rows of the frames' ``as_of`` days, or all rows if they have no days, in one transaction.

        With `recreate`, the table is dropped first, so its columns need not be those of the frames.

        Returns:
            The number of rows written.
        """
        frames = iter(frames)
        first = next(frames)
        is_dated = _DAY in first
        table_and_columns = f"{self._table} ({', '.join(map(_quoted, first.columns))})"
        cleared_days: set[Any] = set()
        n_rows = 0
        with self._session(writing=True) as session:
            self._prepare_table(session, first, recreate=recreate)
            if not is_dated:
                session.execute(f"DELETE FROM {self._table}")
            for frame in chain([first], frames):
                if is_dated:
                    new_days = set(frame[_DAY].unique().drop_nulls()) - cleared_days
                    self._delete_days(session, sorted(new_days))
                    cleared_days |= new_days
                session.insert(table_and_columns, frame)
                n_rows += frame.height
        return n_rows

    def _prepare_table(self, session: Session, frame: pl.DataFrame, *, recreate: bool) -> None:
        """Create and lock the table, and refuse it if its columns are not those of the frame or cannot be added."""
        definitions = ", ".join(f"{_quoted(name)} {_sql_type(dtype)}" for name, dtype in frame.schema.items())
        needed = set(session.check_names(self.table_or_query.split("."), frame.columns))
        if recreate:
            session.execute(f"DROP TABLE IF EXISTS {self._table}")
        session.create_and_lock(self._table, definitions)
        present = [column[0] for column in session.execute(f"SELECT * FROM {self._table} LIMIT 0").description]
        for name, dtype in frame.schema.items():
            if name not in present and can_be_added(present, name):
                session.execute(f"ALTER TABLE {self._table} ADD COLUMN {_quoted(name)} {_sql_type(dtype)}")
                needed.remove(name)
        fits = needed <= set(present) if _DAY in frame else needed == set(present)
        if not fits:
            raise InputError(
                f"{self} has the columns {quote_names(present)}, and the result has {quote_names(frame.columns)}. "
                "It was left as it is. Name another table."
            )

    def _delete_days(self, session: Session, days: Iterable[Any]) -> None:
        for day in days:
            if not re.fullmatch(r"[\w :./+-]*", str(day)):  # The value goes into the statement as text.
                raise InputError(f"The column {_DAY!r} must hold days, and has {day!r}.")
            session.execute(f"DELETE FROM {self._table} WHERE {_DAY} = '{day}'")

    @property
    def _query(self) -> str:
        if _QUERY.match(self.table_or_query):
            return self.table_or_query.rstrip("; \n")
        return f"SELECT * FROM {self._table}"

    @property
    def _table(self) -> str:
        return ".".join(map(_quoted, self.table_or_query.split(".")))

    @contextmanager
    def _session(self, *, writing: bool) -> Iterator[Session]:
        """Open a transaction, and turn the driver's errors into ours, with any password masked."""
        backend = Sqlite if self.files else Postgres
        connect = (
            partial(Sqlite.open, *self.files) if self.files else partial(Postgres.open, self.database, self.secrets)
        )
        try:
            with connect(writing=writing) as session:
                yield session
        except backend.errors() as error:
            reason = " ".join(str(error).split())
            for secret in filter(None, self.secrets.values()):
                reason = reason.replace(secret, "***")
            if backend.is_disk_failure(error):
                raise OSError(errno.EIO, reason.rstrip("."), self.name) from None
            raise InputError(f"{self.name}: {reason}") from None


def _concat(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate batches in which a column's type may differ: SQLite's values have types, and its columns none."""
    schemas = {tuple(frame.dtypes) for frame in frames}
    if len(schemas) == 1:
        return pl.concat(frames, rechunk=False)
    mixed = [name for name, *types in zip(frames[0].columns, *schemas, strict=True) if len(set(types)) > 1]
    retyped = {name: sqlite_column([value for frame in frames for value in frame[name]]) for name in mixed}
    return pl.concat(frames, how="vertical_relaxed").with_columns(**retyped)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _sql_type(dtype: pl.DataType) -> str:
    if isinstance(dtype, pl.Datetime):
        return "TIMESTAMP WITH TIME ZONE" if dtype.time_zone else "TIMESTAMP"
    if dtype.is_numeric() and dtype not in (pl.UInt64, pl.Int128):
        return "BIGINT" if dtype.is_integer() else "DOUBLE PRECISION"
    if dtype == pl.Date:
        return "DATE"
    return "BOOLEAN" if dtype == pl.Boolean else "TEXT"
