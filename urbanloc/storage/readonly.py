"""Users' own SQL, run by a role that can read the views and nothing else."""

import re
import secrets
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any, cast

import psycopg
from psycopg import sql
from psycopg.conninfo import make_conninfo
from psycopg.rows import tuple_row

from urbanloc.errors import QueryError, SetupError
from urbanloc.storage.database import Database, connect, query

Params = Sequence[Any] | Mapping[str, Any] | None


@dataclass
class Answer:
    columns: list[str]
    types: list[str]
    """PostgreSQL's name for each column's type. Geometries come as hexadecimal EWKB."""
    rows: Iterator[tuple[Any, ...]]


def grant_views(db: Database) -> None:
    """Let the reader see every view, creating that role first if the owner is allowed to."""
    if not db.row("schema.reader") and db.value("schema.may_create_roles"):
        # Roles belong to the whole server, so each database gets a name of its own.
        name, password = f"urbanloc_reader_{secrets.token_hex(3)}", secrets.token_hex(24)
        database = sql.Identifier(db.connection.info.dbname)
        db.execute(
            query("schema.create_reader").format(role=sql.Identifier(name), password=password, database=database)
        )
        db.execute("schema.forget_reader")
        db.execute("schema.remember_reader", name=name, password=password)
    if reader := db.row("schema.reader"):
        role = sql.Identifier(reader.name)
        for view in db.rows("schema.views"):
            db.execute(query("schema.grant_view").format(view=sql.Identifier(view.name), role=role))


def reader_conninfo(db: Database) -> str | None:
    if not db.row("schema.reader"):  # The owner was given the right since, or a dump was restored on another server.
        with db.transaction():
            db.execute("schema.take_turn")
            grant_views(db)
    if (reader := db.row("schema.reader")) is None:
        return None
    return make_conninfo(db.url, user=reader.name, password=reader.password, dbname=db.connection.info.dbname)


@contextmanager
def ask(
    db: Database,
    statement: str | sql.Composed,
    params: Params = None,
    timeout_s: float = 0,
    first_rows: int | None = None,
) -> Iterator[Answer]:
    """Stream the answer to one statement, from a read-only transaction that is never committed.

    The timeout is for each batch of rows. With `first_rows` there is just one, so it is for the whole answer.
    """
    leaving = ExitStack()
    connection = leaving.enter_context(closing(_connect(db)))
    try:
        connection.execute("begin read only; set local search_path = public; set local timezone = 'UTC'")
        connection.execute("select set_config('statement_timeout', %s, true)", [str(round(timeout_s * 1000))])
        types = dict(connection.execute("select oid, typname from pg_type").fetchall())
        cursor = _open(connection, statement, params)
        described = cursor.description or []
        rows = iter(cursor if described else ())
        if first_rows and isinstance(cursor, psycopg.ServerCursor):
            fetch = sql.SQL("fetch {} from answer").format(first_rows)
            streamed = cast(Generator[Any], connection.cursor(row_factory=tuple_row).stream(fetch))
            rows = leaving.enter_context(closing(streamed))
        yield Answer([column.name for column in described], [types[column.type_code] for column in described], rows)
    except psycopg.errors.UndefinedTable as error:
        views = ", ".join(view.name for view in db.rows("schema.views"))
        raise QueryError(f"{_explain(error)}\nThe views are: {views}.") from None
    except psycopg.Error as error:
        raise QueryError(_explain(error)) from None
    finally:
        leaving.close()


def _connect(db: Database) -> psycopg.Connection[Any]:
    """As the owner, where the server has no reader or does not admit it. Never as a superuser, who can write files."""
    try:
        if conninfo := reader_conninfo(db):
            return connect(conninfo)
    except SetupError as error:
        if db.connection.info.parameter_status("is_superuser") == "on":
            raise SetupError(
                f"{error}. Queries run as that read-only role: admit it by password in pg_hba.conf, or put a role "
                "that is not a superuser in URBANLOC_DATABASE_URL."
            ) from None
    return connect(db.url)


def _open(connection: psycopg.Connection[Any], statement: str | sql.Composed, params: Params) -> psycopg.Cursor[Any]:
    """Both ways take a single statement, so that none can end the transaction and then write."""
    try:
        with connection.transaction():
            streaming = connection.cursor(name="answer", row_factory=tuple_row)
            streaming.itersize = 5000
            return streaming.execute(statement, params)
    except UnicodeEncodeError:
        raise QueryError("The query is not valid text. Set the terminal to UTF-8.") from None
    except TypeError as error:
        raise QueryError(f"The parameters do not suit the query: {error}.") from None
    except (psycopg.ProgrammingError, psycopg.NotSupportedError, psycopg.DataError):
        if re.match(r"(?is)(?!\s*explain\b).*\bdo\b", str(statement)):  # A DO block can catch its own timeout.
            raise
        # A cursor cannot hold EXPLAIN or SHOW, and its errors quote more than the user typed.
        with connection.pipeline():
            return connection.cursor(row_factory=tuple_row).execute(statement, params)


def _explain(error: psycopg.Error) -> str:
    if isinstance(error, psycopg.errors.ReadOnlySqlTransaction | psycopg.errors.InsufficientPrivilege):
        return f"{error.diag.message_primary}. Queries can only read, and only the views."
    return str(error).strip()
