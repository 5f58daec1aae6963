"""The role that runs users' SQL. It can read the views, and is limited so that it cannot harm the server or a build."""

import re
import secrets

from psycopg import sql
from psycopg.conninfo import make_conninfo

from urbanloc.errors import QueryError
from urbanloc.storage.database import Database, query

_INDIRECT_CALLS = ("query_to_xml", "ts_stat", "ts_rewrite", 'u&"')
"""These run SQL that is given as text, or spell a function's name in another way."""


def set_up(db: Database) -> None:
    """Let the reader see every view, and limit it. The role is created first, if the owner is allowed to."""
    with db.transaction():
        db.execute("schema.take_turn")
        if not db.row("reader.login") and db.value("reader.may_create_roles"):
            # Roles belong to the whole server, so each database gets a name of its own.
            name, password = f"urbanloc_reader_{secrets.token_hex(3)}", secrets.token_hex(24)
            database = sql.Identifier(db.connection.info.dbname)
            db.execute(query("reader.create").format(role=sql.Identifier(name), password=password, database=database))
            db.execute("reader.forget")
            db.execute("reader.remember", name=name, password=password)
        if reader := db.row("reader.login"):
            role = sql.Identifier(reader.name)
            for view in db.rows("schema.views"):
                db.execute(query("reader.grant_view").format(view=sql.Identifier(view.name), role=role))
            db.execute(query("reader.limit").format(functions=query("reader.harmful_functions")))


def conninfo(db: Database) -> str | None:
    # The owner may have been given the right since, or a restore may have been cut off after it had committed.
    if not (reader := db.row("reader.login")) or not reader.is_set_up:
        set_up(db)
        if (reader := db.row("reader.login")) is None:
            return None
    return make_conninfo(db.url, user=reader.name, password=reader.password, dbname=db.connection.info.dbname)


def check_calls(db: Database, statement: str) -> None:
    """Refuse a statement that names a harmful function, where the server has not been told to. That takes a superuser.

    `db` is connected as the role that will run the statement.
    """
    callable_ones = query("reader.callable").format(functions=query("reader.harmful_functions"))
    if names := [row.name for row in db.rows(callable_ones)]:
        pattern = "|".join(map(re.escape, [*names, *_INDIRECT_CALLS]))
        if found := re.search(rf"\b({pattern})", statement, re.IGNORECASE):
            raise QueryError(f"A query may not use {found[0]}. Queries can only read, and only the views.")


def end_lock_holders(db: Database) -> None:
    """End the readers' sessions that hold advisory locks, which they can take only on a server that allows it."""
    db.execute("reader.end_lock_holders")
