"""A connection to PostgreSQL that runs the named queries of `queries/*.sql`."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import cache
from importlib.resources import files
from itertools import chain
from typing import Any

import psycopg
from psycopg import sql
from psycopg.rows import namedtuple_row
from psycopg.types.json import JsonbDumper

from urbanloc.errors import SetupError

Row = Any
"""A named tuple with a field for each column."""


@cache
def query(name: str) -> sql.SQL:
    """The query `file.name`: what follows the line `-- name --` in `queries/file.sql`."""
    file, _, title = name.partition(".")
    parts = re.split(r"^-- (\w+) --$", (files(__package__) / f"queries/{file}.sql").read_text(), flags=re.MULTILINE)
    return sql.SQL(dict(zip(parts[1::2], parts[2::2], strict=True))[title])


def connect(url: str) -> psycopg.Connection[Row]:
    try:
        connection = psycopg.connect(url, autocommit=True, row_factory=namedtuple_row, connect_timeout=10)
    except psycopg.ProgrammingError:
        # The driver's message quotes the URL, password and all.
        raise SetupError("URBANLOC_DATABASE_URL is not of the form postgresql://USER:PASSWORD@HOST/DATABASE.") from None
    except psycopg.OperationalError as error:
        raise SetupError(f"Cannot connect to PostgreSQL: {str(error).strip()}") from None
    connection.adapters.register_dumper(dict, JsonbDumper)
    return connection


class Database:
    """Each statement commits by itself, unless it runs inside `transaction`. Dicts are sent as jsonb."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._connection: psycopg.Connection[Row] | None = None

    @property
    def connection(self) -> psycopg.Connection[Row]:
        if self._connection is None or self._connection.closed:
            self._connection = connect(self.url)
            self._connection.execute("set search_path = urbanloc, public; set jit = off; set timezone = 'UTC'")
        return self._connection

    def execute(self, statement: str | sql.Composed, /, **params: Any) -> psycopg.Cursor[Row]:
        """Run a named query, or one composed from named queries."""
        text = query(statement) if isinstance(statement, str) else statement
        return self.connection.execute(text, params or None, prepare=False)

    def rows(self, statement: str | sql.Composed, /, **params: Any) -> list[Row]:
        return self.execute(statement, **params).fetchall()

    def row(self, statement: str | sql.Composed, /, **params: Any) -> Row:
        """The first row, or None."""
        return self.execute(statement, **params).fetchone()

    def value(self, statement: str | sql.Composed, /, **params: Any) -> Any:
        """The first column of the first row, or None."""
        row = self.row(statement, **params)
        return row[0] if row else None

    def stream(self, statement: str | sql.Composed, /, **params: Any) -> Iterator[Row]:
        """Rows in constant memory. The connection is free for other queries meanwhile."""
        text = query(statement) if isinstance(statement, str) else statement
        with self.connection.cursor(name=f"stream_{id(params)}", withhold=True) as cursor:
            cursor.itersize = 2000
            yield from cursor.execute(text, params or None)

    def copy(self, table: str, rows: Iterable[Mapping[str, Any]]) -> None:
        """Insert rows that all have the same keys."""
        rest = iter(rows)
        if (first := next(rest, None)) is None:
            return
        columns = sql.SQL(", ").join(map(sql.Identifier, first))
        statement = sql.SQL("copy {} ({}) from stdin").format(sql.Identifier(table), columns)
        with self.connection.cursor().copy(statement) as copy:
            for row in chain([first], rest):
                copy.write_row([row[column] for column in first])

    def transaction(self) -> AbstractContextManager[psycopg.Transaction]:
        return self.connection.transaction()

    def close(self) -> None:
        if self._connection:
            self._connection.close()


def point(lon: float, lat: float, alt: float) -> str:
    """A value for a `geometry(PointZ, 4326)` column."""
    return f"SRID=4326;POINT Z ({lon} {lat} {alt})"
