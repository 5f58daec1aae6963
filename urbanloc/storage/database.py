"""A connection to PostgreSQL that runs the named queries of `queries/*.sql`."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from importlib.resources import files
from itertools import chain
from typing import Any

import psycopg
import pydantic_core
from psycopg import pq, sql
from psycopg.rows import namedtuple_row
from psycopg.types.json import JsonbDumper

from urbanloc.errors import SetupError, UnavailableError

Row = Any
"""A named tuple with a field for each column."""

# Both ends notice within a minute that the other's machine is gone, which frees its locks.
_KEEPALIVES: dict[str, Any] = {"keepalives_idle": 20, "keepalives_interval": 10, "keepalives_count": 3}
_SESSION = (
    "set search_path = urbanloc, public; set jit = off; set timezone = 'UTC'; set tcp_user_timeout = '60s';"
    + "".join(f"set tcp_{name} = {value};" for name, value in _KEEPALIVES.items())
)


@cache
def query(name: str) -> sql.SQL:
    """The query `file.name`: what follows the line `-- name --` in `queries/file.sql`."""
    file, _, title = name.partition(".")
    parts = re.split(r"^-- (\w+) --$", (files(__package__) / f"queries/{file}.sql").read_text(), flags=re.MULTILINE)
    return sql.SQL(dict(zip(parts[1::2], parts[2::2], strict=True))[title])


def connect(url: str) -> psycopg.Connection[Row]:
    try:
        connection = psycopg.connect(
            url,
            autocommit=True,
            row_factory=namedtuple_row,
            connect_timeout=10,
            tcp_user_timeout=300_000,
            **_KEEPALIVES,
        )
    except psycopg.ProgrammingError:
        # The driver's message quotes the URL, password and all.
        raise SetupError("URBANLOC_DATABASE_URL is not of the form postgresql://USER:PASSWORD@HOST/DATABASE.") from None
    except psycopg.OperationalError as error:
        raise UnavailableError(f"Cannot connect to PostgreSQL: {str(error).strip()}") from None
    connection.adapters.register_dumper(dict, JsonbDumper)
    return connection


class Database:
    """Each statement commits by itself, unless it runs inside `transaction`. Dicts are sent as jsonb."""

    def __init__(self, url: str, revive: Callable[[], str] | None = None) -> None:
        """`revive` starts the server again if it has died, and returns its URL."""
        self.url, self._revive = url, revive
        self._connection: psycopg.Connection[Row] | None = None
        self.turn: AbstractContextManager[None] = nullcontext()
        """Workers that take turns disconnect soon after each statement or transaction, unless they are within this."""

    @property
    def is_in_transaction(self) -> bool:
        status = self._connection.info.transaction_status if self._connection else None
        return status not in (None, pq.TransactionStatus.IDLE, pq.TransactionStatus.UNKNOWN)

    @property
    def connection(self) -> psycopg.Connection[Row]:
        if self._connection is None or self._connection.closed:
            self.revive()
            self._connection = connect(self.url)
            self._connection.execute(_SESSION)
        return self._connection

    def revive(self) -> None:
        """Start the embedded server again if it has died. Any other server is its administrator's to start."""
        if self._revive:
            self.url = self._revive()

    @contextmanager
    def _connected(self) -> Iterator[psycopg.Connection[Row]]:
        connection = None
        with self.turn:
            try:
                yield (connection := self.connection)
            except psycopg.OperationalError as error:
                if connection and not connection.closed:
                    raise
                raise UnavailableError(f"Lost the connection to PostgreSQL ({str(error).splitlines()[0]}).") from None

    def execute(self, statement: str | sql.Composed, /, **params: Any) -> psycopg.Cursor[Row]:
        """Run a named query, or one composed from named queries."""
        text = query(statement) if isinstance(statement, str) else statement
        with self._connected() as connection:
            return connection.execute(text, params or None, prepare=False)

    def rows(self, statement: str | sql.Composed, /, **params: Any) -> list[Row]:
        with self.turn:
            return self.execute(statement, **params).fetchall()

    def row(self, statement: str | sql.Composed, /, **params: Any) -> Row:
        """The first row, or None."""
        with self.turn:
            return self.execute(statement, **params).fetchone()

    def value(self, statement: str | sql.Composed, /, **params: Any) -> Any:
        """The first column of the first row, or None."""
        row = self.row(statement, **params)
        return row[0] if row else None

    def stream(self, statement: str | sql.Composed, /, **params: Any) -> Iterator[Row]:
        """Rows in constant memory. The connection is free for other queries meanwhile."""
        text = query(statement) if isinstance(statement, str) else statement
        with self._connected() as connection, connection.cursor(f"stream_{id(params)}", withhold=True) as cursor:
            cursor.itersize = 2000
            yield from cursor.execute(text, params or None)

    def copy(self, table: str, rows: Iterable[Mapping[str, Any]]) -> None:
        """Insert rows that all have the same keys."""
        rest = iter(rows)
        if (first := next(rest, None)) is None:
            return
        columns = sql.SQL(", ").join(map(sql.Identifier, first))
        statement = sql.SQL("copy {} ({}) from stdin").format(sql.Identifier(table), columns)
        with self._connected() as connection, connection.cursor().copy(statement) as copy:
            for row in chain([first], rest):
                copy.write_row([row[column] for column in first])

    @contextmanager
    def transaction(self) -> Iterator[psycopg.Transaction]:
        with self._connected() as connection, connection.transaction() as transaction:
            yield transaction

    def close(self) -> None:
        if self._connection:
            self._connection.close()


def point(lon: float, lat: float, alt: float) -> str:
    """A value for a `geometry(PointZ, 4326)` column."""
    return f"SRID=4326;POINT Z ({lon} {lat} {alt})"


def as_recordset(rows: Iterable[Mapping[str, Any]]) -> str:
    """A value for `jsonb_populate_recordset`, which writes many rows in one statement."""
    return pydantic_core.to_json(list(rows), inf_nan_mode="null").decode()


def as_bits(codes: Iterable[Any]) -> list[str]:
    """Values for a `bit` column, from arrays of bytes."""
    return [f"x{code.tobytes().hex()}" for code in codes]


def storable(value: Any) -> Any:
    """The value without what PostgreSQL's text and jsonb cannot hold: NUL, lone surrogates, NaN and infinity."""
    if isinstance(value, dict):
        return {storable(key): storable(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(storable, value))
    if isinstance(value, str):
        return value.replace("\0", "").encode(errors="replace").decode()
    return None if isinstance(value, float) and not math.isfinite(value) else value
