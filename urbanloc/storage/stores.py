"""The database and the blob store together: all the state that a process needs to reach."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from psycopg import errors, sql

from urbanloc.errors import UnavailableError
from urbanloc.storage.database import Database, query
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.snapshots import Snapshot

if TYPE_CHECKING:
    from urbanloc.storage.blobs import BlobStore
    from urbanloc.storage.originals import Original


class Stores:
    def __init__(self, database_url: str, store_location: str, revive: Callable[[], str] | None = None) -> None:
        self.db = Database(database_url, revive)
        self.store_location = store_location
        self._aside = Database(database_url, revive)
        self._thread, self._aside_lock = threading.get_ident(), threading.Lock()
        self._snapshots: WeakValueDictionary[tuple[str, str | None], Snapshot] = WeakValueDictionary()

    @cached_property
    def blobs(self) -> "BlobStore":
        from urbanloc.storage.blobs import BlobStore

        return BlobStore(self.store_location, self.announce, self._locate)

    def announce(self, *keys: str) -> None:
        """Call before writing under a region's prefix. A key is collected in time, unless a row names it by then."""
        # It must commit at once. Most workers can do that on their one connection.
        if threading.get_ident() == self._thread and not self.db.is_in_transaction:
            self.db.execute("blobs.announce", keys=list(keys))
        else:
            with self._aside_lock:
                self._aside.execute("blobs.announce", keys=list(keys))

    def _locate(self, key: str) -> "Original | None":
        from urbanloc.storage.originals import Original

        if threading.get_ident() == self._thread:
            row = self.db.row("blobs.original", key=key)
        else:
            with self._aside_lock:
                row = self._aside.row("blobs.original", key=key)
        return Original(*row) if row else None

    @contextmanager
    def reading(self, region: RegionRecord | None) -> Iterator[None]:
        """Spare the blobs and versions that the region, or every region, has now or gets meanwhile."""
        prefix = str(region.prefix) if region else ""
        minute = self.db.value("blobs.hold", prefix=prefix)
        try:
            yield
        finally:
            with suppress(UnavailableError, errors.InFailedSqlTransaction):
                self.db.execute("blobs.release", prefix=prefix, minute=minute)

    def writing(self, region: RegionRecord) -> AbstractContextManager[None]:
        """Spare the blobs that are written meanwhile, however long it takes until rows name them."""
        return self.reading(region)

    def snapshot(self, blobs_of: RegionRecord | None = None) -> Snapshot:
        """For a lazy read. It lasts until nothing refers to it, or until `close`. Reads of one moment share it."""
        prefix = str(blobs_of.prefix) if blobs_of else None
        key = self.db.value("layers.moment"), prefix
        if (snapshot := self._snapshots.get(key)) is None:
            snapshot = self._snapshots[key] = Snapshot(self.db.url, prefix)
        return snapshot

    def named(self) -> sql.Composed:
        """A query for every key that a row names, as the column `blob`."""
        tables = (sql.Identifier(table) for (table,) in self.db.rows("blobs.tables"))
        return sql.SQL(" union all ").join(query("blobs.named_in").format(table=table) for table in tables)

    def collect(self, removed_from: RegionRecord | None = None) -> int:
        """Delete the blobs that nothing has needed for some hours, and those just removed from a region."""
        deleted = 0
        for due in self.db.rows("blobs.due", removed_from=removed_from and str(removed_from.prefix)):
            unneeded = query("blobs.unneeded").format(named=self.named())
            while True:
                with self.db.transaction():
                    if not (taken := {row.key for row in self.db.rows("blobs.take", **due._asdict())}):
                        break
                    if keys := [row.key for row in self.db.rows(unneeded, keys=list(taken), **due._asdict())]:
                        self.blobs.delete(keys)
                deleted += len(keys)
        return deleted

    def close(self) -> None:
        for snapshot in list(self._snapshots.values()):
            snapshot.close()
        self._snapshots.clear()
        self.disconnect()

    def take_turns(self, turn: AbstractContextManager[None]) -> None:
        """From now on, enter `turn` for each use of the database. It is re-entrant, and disconnects after its end."""
        self.disconnect()
        self.db.turn = self._aside.turn = turn

    def disconnect(self) -> None:
        """The next statement connects again."""
        self.db.close()
        self._aside.close()
