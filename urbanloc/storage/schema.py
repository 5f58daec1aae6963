"""Brings a database up to date with the numbered files in `migrations`."""

from importlib.resources import files

import psycopg

from urbanloc.errors import SetupError
from urbanloc.storage import queue_schema, reader_role
from urbanloc.storage.database import Database


def migrate(db: Database) -> None:
    found = [file for file in (files(__package__) / "migrations").iterdir() if _is_script(file.name)]
    if len(scripts := {int(file.name[:4]): file for file in found}) < len(found):
        raise SetupError("Two files in urbanloc/storage/migrations have the same number. Give the later a new one.")
    if db.connection.info.parameter_status("server_encoding") != "UTF8":
        raise SetupError("The database's encoding is not UTF-8. Create it with ENCODING 'UTF8'.")
    try:
        applied = _applied(db)
        if applied - scripts.keys():
            raise SetupError("This database was written by a newer urbanloc. Upgrade urbanloc to open it.")
        if applied == scripts.keys():
            return
        with db.transaction():
            db.execute("schema.take_turn")
            db.execute("schema.prepare")
            queue_schema.migrate(db)
            for number in sorted(scripts.keys() - _applied(db)):
                db.connection.execute(scripts[number].read_bytes())
                db.execute("schema.record", number=number)
            reader_role.set_up(db)
    except (psycopg.ProgrammingError, psycopg.NotSupportedError, psycopg.errors.ReadOnlySqlTransaction) as error:
        raise SetupError(
            f"Cannot set up the database: {error.diag.message_primary}. urbanloc needs a database of its own, in "
            "which an administrator has run CREATE EXTENSION postgis and CREATE EXTENSION vector."
        ) from error


def _is_script(name: str) -> bool:
    return name[:4].isdigit() and name.endswith(".sql")


def _applied(db: Database) -> set[int]:
    return {row.number for row in db.rows("schema.applied")} if db.value("schema.exists") else set()
