"""Checkpoints of a region, and the journal of what has changed since each. `jobs.build.rollback` undoes it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from psycopg import errors

from urbanloc.errors import UnavailableError
from urbanloc.storage.database import Database

KEPT_DAYS = 14
"""How long a refresh can be rolled back. A bad night may go unnoticed for a week's holiday."""


def latest_checkpoint(db: Database, region_id: int) -> int | None:
    db.execute("history.expire", region=region_id, days=KEPT_DAYS)
    checkpoint: int | None = db.value("history.latest", region=region_id)
    return checkpoint


@contextmanager
def new_checkpoint(db: Database, region_id: int) -> Iterator[int]:
    """For as long as a refresh runs."""
    db.execute("history.expire", region=region_id, days=KEPT_DAYS)
    try:
        yield db.value("history.begin", region=region_id)
    finally:
        with suppress(UnavailableError):
            db.execute("history.end", region=region_id)


@contextmanager
def recording(db: Database, checkpoint: int | None, source: int | None = None) -> Iterator[None]:
    """Journal this connection's changes under `checkpoint`, or with None, make them for good."""
    with db.turn:
        before = db.row("history.recording")
        db.execute("history.record", checkpoint=checkpoint, source=source)
        try:
            yield
        finally:
            with suppress(UnavailableError, errors.InFailedSqlTransaction):
                db.execute("history.record", **before._asdict())
