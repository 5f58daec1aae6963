"""Users' own SQL, run by a role that can read the views and nothing else."""

import math
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg import sql
from psycopg.rows import tuple_row

from urbanloc.errors import QueryError, SetupError, UnavailableError
from urbanloc.storage import reader_role
from urbanloc.storage.database import Database
from urbanloc.storage.meter import Meter

Params = Sequence[Any] | Mapping[str, Any] | None


@dataclass
class Answer:
    columns: list[str]
    types: list[str]
    """PostgreSQL's name for each column's type. Geometries come as hexadecimal EWKB."""
    rows: Iterator[tuple[Any, ...]]


@dataclass(frozen=True)
class Limits:
    timeout_s: float = 0
    """For each batch of rows. 0 is no limit."""
    is_timeout_for_all: bool = False
    """The timeout is for the whole answer instead."""
    batch_bytes: int = 2**27
    """The most that one batch, and so one row or one error message, may have."""
    is_kept: bool = False
    """The caller keeps every row, so the answer may take only a share of the machine's memory."""


KEPT_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 8
"""A table or a data frame is made from a few copies of the rows."""
_CELL_BYTES = 64
"""About what Python needs for a value, beside its text."""
_BATCH_ROWS, _BATCH_BYTES = 5000, 2**21
_MESSAGE_CHARACTERS = 2000
_BEGIN = (
    "begin read only; set local search_path = public; set local timezone = 'UTC';"
    "set local idle_in_transaction_session_timeout = 0"
)


@contextmanager
def ask(db: Database, statement: str | sql.Composed, params: Params, limits: Limits) -> Iterator[Answer]:
    """Stream the answer to one statement, from a read-only transaction that is never committed."""
    with closing(_connect(db)) as reader:
        connection, deadline = reader.connection, time.monotonic() + limits.timeout_s
        text = statement if isinstance(statement, str) else statement.as_string(connection)
        reader_role.check_calls(reader, text)
        meter = Meter(connection.fileno(), 2**30)
        try:
            connection.execute(_BEGIN)
            types = dict(connection.execute("select oid, typname from pg_type").fetchall())
            _allow_batch(connection, meter, limits, deadline)
            cursor = _open(connection, text, params)
            columns = cursor.description or []
            rows = _rows(cursor, meter, limits, deadline) if columns else iter(())
            yield Answer([column.name for column in columns], [types[column.type_code] for column in columns], rows)
        except psycopg.errors.UndefinedTable as error:
            views = ", ".join(view.name for view in db.rows("schema.views"))
            raise QueryError(f"{_explain(error)}\nThe views are: {views}.") from None
        except psycopg.Error as error:
            if meter.is_exceeded:
                raise QueryError(
                    f"The answer has a row, or a run of rows, that is larger than the limit of {limits.batch_bytes:,} "
                    "bytes. Select smaller values."
                ) from None
            raise QueryError(_explain(error)) from None


def _allow_batch(connection: psycopg.Connection[Any], meter: Meter, limits: Limits, deadline: float) -> None:
    """The timeout is set anew each time, because a query can change it."""
    meter.allowed_bytes = meter.received_bytes + limits.batch_bytes
    seconds = max(deadline - time.monotonic(), 0.001) if limits.is_timeout_for_all else limits.timeout_s
    connection.execute(sql.SQL("set local statement_timeout = {}").format(math.ceil(seconds * 1000)))


def _rows(cursor: psycopg.Cursor[Any], meter: Meter, limits: Limits, deadline: float) -> Iterator[tuple[Any, ...]]:
    """Batches begin with one row, and grow for as long as they stay small in bytes."""
    size, count, width = 1, 0, len(cursor.description or ())
    while True:
        _allow_batch(cursor.connection, meter, limits, deadline)
        before = meter.received_bytes
        batch = cursor.fetchmany(size)
        count += len(batch)
        if limits.is_kept and meter.received_bytes + count * (width + 1) * _CELL_BYTES > KEPT_BYTES:
            raise QueryError(
                f"The answer needs more than {KEPT_BYTES / 1e9:.1f} GB of memory, which is the limit on this machine. "
                "Read it row by row, with `urbanloc sql --csv` or `Workspace.stream`."
            )
        yield from batch
        if len(batch) < size:
            return
        size = max(1, min(16 * size, _BATCH_ROWS, size * _BATCH_BYTES // (meter.received_bytes - before + 1)))


def _connect(db: Database) -> Database:
    """As the owner, where the server has no reader or does not admit it. Never as a superuser, who can write files."""
    try:
        if conninfo := reader_role.conninfo(db):
            return _connected(conninfo)
    except SetupError as error:
        if "too many connections for role" in str(error):
            raise UnavailableError("The read-only role has too many sessions. Close some, and try again.") from None
        if db.connection.info.parameter_status("is_superuser") == "on":
            raise SetupError(
                f"{error}. Queries run as that read-only role: admit it by password in pg_hba.conf, or put a role "
                "that is not a superuser in URBANLOC_DATABASE_URL."
            ) from None
    return _connected(db.url)


def _connected(url: str) -> Database:
    db = Database(url)
    _ = db.connection
    return db


def _open(connection: psycopg.Connection[Any], statement: str, params: Params) -> psycopg.Cursor[Any]:
    """Both ways take a single statement, so that none can end the transaction and then write."""
    try:
        with connection.transaction():
            return connection.cursor(name="answer", row_factory=tuple_row).execute(statement, params)
    except UnicodeEncodeError:
        raise QueryError("The query is not valid text. Set the terminal to UTF-8.") from None
    except TypeError as error:
        raise QueryError(f"The parameters do not suit the query: {error}.") from None
    except (psycopg.ProgrammingError, psycopg.NotSupportedError, psycopg.DataError):
        if re.match(r"(?is)(?!\s*explain\b).*\bdo\b", statement):  # A DO block can catch its own timeout.
            raise
        # A cursor cannot hold EXPLAIN or SHOW, and its errors quote more than the user typed.
        with connection.pipeline():
            return connection.cursor(row_factory=tuple_row).execute(statement, params)


def _explain(error: psycopg.Error) -> str:
    if isinstance(error, psycopg.errors.ReadOnlySqlTransaction | psycopg.errors.InsufficientPrivilege):
        return f"{error.diag.message_primary}. Queries can only read, and only the views."
    if isinstance(error, psycopg.errors.OutOfMemory | psycopg.errors.ConfigurationLimitExceeded):
        return f"The query is too large for the server: {error.diag.message_primary}. Ask for less at once."
    return str(error)[:_MESSAGE_CHARACTERS].strip()
