"""Localizes one uploaded photo, by the same steps as a photo in a folder."""

from contextlib import suppress

import psycopg

from urbanloc.errors import InputError
from urbanloc.jobs.localize.methods import Query
from urbanloc.jobs.localize.queries import QueryReader
from urbanloc.jobs.localize.run import failed, new_batch, result_row
from urbanloc.jobs.localize.worker import Batch, Outcome, RegionLocalizers
from urbanloc.platform.http.localizers import Localized, Upload
from urbanloc.storage.stores import Stores


class WarmRegion:
    """One region's models and maps. Each photo is answered from the versions that are published when it starts."""

    def __init__(self) -> None:
        self._address = ("", "")

    def localize(self, upload: Upload) -> Localized:
        stores, region = self._connect(upload), upload.region
        reader = QueryReader(stores.db, region, upload.options)
        try:
            query, tags = reader.query(upload.name, upload.data.tobytes(), upload.camera)
        except InputError as error:
            raise InputError(f"The photo cannot be used: {error}.") from None
        with stores.reading(region):
            outcome = self._attempt(new_batch(stores, region, upload.options, upload.overlay), query)
        row = result_row(region.frame, upload.name, outcome, tags)
        stores.db.copy("localization", [{"region_id": region.id, **row}])
        return Localized(row, outcome.overlay)

    def _attempt(self, batch: Batch, query: Query) -> Outcome:
        try:
            return self._localizers(batch, query)
        except Exception as error:
            return failed(error)

    def _connect(self, upload: Upload) -> Stores:
        """A restart of PostgreSQL drops the connection, and one of the embedded server changes its address too."""
        if self._address != upload.stores:
            self._address, self._stores = upload.stores, Stores(*upload.stores)
            self._localizers = RegionLocalizers(self._stores)
        with suppress(psycopg.OperationalError):  # The next statement connects anew.
            self._stores.db.connection.execute("")
        return self._stores
