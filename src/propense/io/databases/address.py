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
from propense.io.table import Table, listed

_POSTGRES = re.compile(
    r"postgres(?:ql)?(?:\+\w+)?://(?:(?P<user>[^:@/#\s]*)(?::(?P<password>[^@/#]*))?@)?"
    r"(?P<place>(?:[\w.%-]*|\[[\da-fA-F:]+\])(?::\d+)?/[^?#@/]*)(?:\?(?P<settings>[^#]*))?#(?P<what>.+)",
    re.DOTALL,
)
_SQLITE = re.compile(r"sqlite:///(?P<path>[^#]+)#(?P<what>.+)", re.DOTALL)
_QUERY = re.compile(r"\s*(--|/\*|\(|(select|with|values|table)\s)", re.IGNORECASE)
_SECRETS = "password", "sslpassword"
_SET_ASIDE: dict[str, dict[str, str]] = {}
_DAY = "as_of"


def is_address(source: Any) -> bool:
    """Of any kind of server, since a mistyped one may hold a password too."""
    return isinstance(source, str) and re.match(r"\s*[A-Za-z][\w+:]+://|.*:/[^/]+:[^/]+@", source) is not None


@dataclass(frozen=True)
class Address:
    """As text, it is the address without its passwords."""

    database: str
    what: str
    """A table, or a query."""
    secrets: dict[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def parse(cls, text: str) -> "Address":
        """An error does not repeat the text."""
        if match := _SQLITE.fullmatch(text):
            return cls(f"sqlite:///{Path(match['path']).expanduser().absolute()}", match["what"].strip())
        if not (match := _POSTGRES.fullmatch(text)):
            raise InputError(
                "A database is given as postgresql://USER@HOST/DATABASE#TABLE or sqlite:///FILE#TABLE, or with a "
                "SELECT after the #. In a password, write @ as %40, / as %2F and # as %23; or set PGPASSWORD."
            )
        settings = [pair.partition("=") for pair in (match["settings"] or "").split("&") if pair]
        secrets = {name: unquote(value) for name, _, value in settings if name in _SECRETS}
        secrets |= {"password": unquote(match["password"])} if match["password"] else {}
        others = "&".join("".join(pair) for pair in settings if pair[0] not in _SECRETS)
        user = f"{match['user']}@" if match["user"] else ""
        database = f"postgresql://{user}{match['place']}{'?' * bool(others)}{others}"
        return cls(database, match["what"].strip(), secrets or _SET_ASIDE.get(database, {}))

    @classmethod
    def without_secrets(cls, text: str) -> str:
        """An address that works in this process as `text` does, and that any message may show."""
        address = cls.parse(text)
        _SET_ASIDE[address.database] = address.secrets
        return str(address)

    def __str__(self) -> str:
        return f"{self.database}#{self.what}"

    @property
    def name(self) -> str:
        """For messages."""
        return f"the query on {self.database}" if _QUERY.match(self.what) else str(self)

    @property
    def files(self) -> list[Path]:
        """That of an SQLite database."""
        return [Path(self.database.removeprefix("sqlite:///"))] if self.database.startswith("sqlite") else []

    def read(self) -> Table:
        """The query runs once, in a transaction that cannot write, and its result is held in memory."""
        with self._session(writing=False) as session:
            frame = _joined(list(session.frames(self._query)))
        return Table(self.name, [TypedTable(self.name, frame.lazy())])

    def read_back(self, n_rows: int | None) -> pl.DataFrame:
        """Return `n_rows` rows of the table, or all of them. A table that does not exist has none."""
        with self._session(writing=False) as session:
            if not session.has_table(self._table):
                return pl.DataFrame()
            return _joined(list(session.frames(self._query if n_rows is None else f"{self._query} LIMIT {n_rows}")))

    def check_writable(self, inputs: Sequence["Address"] = ()) -> None:
        """Refuse, before any long work, a table that cannot be written or that one of `inputs` reads."""
        if _QUERY.match(self.what):
            raise InputError("--out takes a table's name after the #, and not a query.")
        with self._session(writing=True) as session:
            session.check_names(self.what.split("."), [])
            if not inputs or not session.has_table(self._table):
                return
            written = session.tables_read(self._query)
        for source in inputs:
            with source._session(writing=False) as session:
                if written & session.tables_read(source._query):
                    raise InputError(f"--out {self} is also an input: {source.name} reads it. Name another table.")

    def write(self, frames: Iterable[pl.DataFrame], *, recreate: bool = False) -> int:
        """In one transaction, replace the rows of the frames' ``as_of`` days, or all rows if they have no days.

        With `recreate`, the table is dropped first, so its columns need not be those of the frames.
        """
        first, written, days = next(frames := iter(frames)), 0, set[Any]()
        is_dated = _DAY in first
        with self._session(writing=True) as session:
            execute, names = session.execute, list(map(_quoted, first.columns))
            columns = ", ".join(f"{name} {_sql_type(dtype)}" for name, dtype in zip(names, first.dtypes, strict=True))
            stored = set(session.check_names(self.what.split("."), first.columns))
            if recreate:
                execute(f"DROP TABLE IF EXISTS {self._table}")
            session.claim(self._table, columns)
            present = [column[0] for column in execute(f"SELECT * FROM {self._table} LIMIT 0").description]
            if not (stored <= set(present) if is_dated else stored == set(present)):
                raise InputError(
                    f"{self} has the columns {listed(present)}, and the result has {listed(first.columns)}. "
                    "It was left as it is. Name another table."
                )
            if not is_dated:
                execute(f"DELETE FROM {self._table}")
            for frame in chain([first], frames):
                for day in sorted({*frame[_DAY].unique().drop_nulls()} - days) if is_dated else ():
                    if not re.fullmatch(r"[\w :./+-]*", str(day)):
                        raise InputError(f"The column {_DAY!r} must hold days, and has {day!r}.")
                    execute(f"DELETE FROM {self._table} WHERE {_DAY} = '{day}'")
                    days.add(day)
                session.insert(f"{self._table} ({', '.join(names)})", frame)
                written += frame.height
        return written

    @property
    def _query(self) -> str:
        return self.what.rstrip("; \n") if _QUERY.match(self.what) else f"SELECT * FROM {self._table}"

    @property
    def _table(self) -> str:
        return ".".join(map(_quoted, self.what.split(".")))

    @contextmanager
    def _session(self, *, writing: bool) -> Iterator[Session]:
        kind = Sqlite if self.files else Postgres
        connect = (
            partial(Sqlite.open, *self.files) if self.files else partial(Postgres.open, self.database, self.secrets)
        )
        try:
            with connect(writing=writing) as session:
                yield session
        except kind.errors() as error:
            reason = " ".join(str(error).split())
            for secret in filter(None, self.secrets.values()):
                reason = reason.replace(secret, "***")
            if kind.is_disk_failure(error):
                raise OSError(errno.EIO, reason.rstrip("."), self.name) from None
            raise InputError(f"{self.name}: {reason}") from None


def _joined(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate batches in which a column's type may differ: SQLite's values have types, and its columns none."""
    schemas = {tuple(frame.dtypes) for frame in frames}
    if len(schemas) == 1:
        return pl.concat(frames, rechunk=False)
    mixed = [name for name, *types in zip(frames[0].columns, *schemas, strict=True) if len(set(types)) > 1]
    whole = {name: sqlite_column([value for frame in frames for value in frame[name]]) for name in mixed}
    return pl.concat(frames, how="vertical_relaxed").with_columns(**whole)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _sql_type(dtype: pl.DataType) -> str:
    if isinstance(dtype, pl.Datetime):
        return "TIMESTAMP WITH TIME ZONE" if dtype.time_zone else "TIMESTAMP"
    if dtype.is_numeric() and dtype not in (pl.UInt64, pl.Int128):
        return "BIGINT" if dtype.is_integer() else "DOUBLE PRECISION"
    return "DATE" if dtype == pl.Date else "BOOLEAN" if dtype == pl.Boolean else "TEXT"
