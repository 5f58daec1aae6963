"""The database as it was at one moment, for a read that is spread over connections, workers and time."""

import weakref
from typing import Any

import psycopg

from urbanloc.errors import SetupError
from urbanloc.storage.database import Database, query


class Snapshot:
    """It lasts until it is closed or garbage-collected. A copy that is sent to a worker does not keep it open."""

    def __init__(self, url: str, blob_prefix: str | None = None) -> None:
        """The blobs under `blob_prefix` are spared for as long."""
        db = Database(url)
        self.close = weakref.finalize(self, db.close)
        if blob_prefix:
            db.execute("blobs.hold", prefix=blob_prefix)
        db.execute("layers.begin")
        self._id = db.value("layers.share_snapshot")

    def __getstate__(self) -> dict[str, Any]:
        return {"_id": self._id}

    def begin_in(self, db: Database) -> None:
        """Begin a read-only transaction that sees this snapshot."""
        db.execute("layers.begin")
        try:
            db.execute(query("layers.use_snapshot").format(snapshot=self._id))
        except (psycopg.errors.UndefinedObject, psycopg.errors.InvalidParameterValue):
            raise SetupError(
                "The state of the map that this read began with is gone, because its workspace was closed or its "
                "connection to PostgreSQL was lost. Begin the read again."
            ) from None
