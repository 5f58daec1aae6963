"""The database and the blob store together: all the state that a process needs to reach."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from psycopg import sql

from urbanloc.storage.database import Database, query
from urbanloc.storage.regions import RegionRecord

if TYPE_CHECKING:
    from urbanloc.storage.blobs import BlobStore


class Stores:
    def __init__(self, database_url: str, store_location: str) -> None:
        self.db = Database(database_url)
        self.store_location = store_location

    @cached_property
    def blobs(self) -> "BlobStore":
        from urbanloc.storage.blobs import BlobStore

        return BlobStore(self.store_location)

    @contextmanager
    def writing(self, region: RegionRecord) -> Iterator[None]:
        """Spare the region's blobs from `collect`, since some are not yet named by a row."""
        self.db.execute("blobs.begin_writing", region=region.id)
        try:
            yield
        finally:
            self.db.execute("blobs.end_writing", region=region.id)

    def collect(self, region: RegionRecord) -> int:
        """Delete the region's blobs that no column of type `blob_key` names. Does nothing while a job writes."""
        with self.db.transaction():
            if not self.db.value("blobs.try_lock_out_writers", region=region.id):
                return 0
            named = sql.SQL(" union all ").join(
                query("blobs.named_in").format(table=sql.Identifier(table), column=sql.Identifier(column))
                for table, column in self.db.rows("blobs.columns")
            )
            deleted = 0
            for keys in self.blobs.keys(region.prefix):
                unnamed = [row.key for row in self.db.rows(query("blobs.unnamed").format(named=named), keys=keys)]
                self.blobs.delete(unnamed)
                deleted += len(unnamed)
            return deleted
