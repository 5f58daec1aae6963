"""Localizes one uploaded photo, by the same steps as a photo in a folder."""

import csv
import tempfile
from contextlib import suppress
from pathlib import Path

import psycopg

from urbanloc.errors import InputError
from urbanloc.ingest import cameras_csv
from urbanloc.ingest.folder import PhotoFolder
from urbanloc.ingest.tags import PhotoTags
from urbanloc.jobs.localize.methods import Query
from urbanloc.jobs.localize.queries import Photo, QueryReader
from urbanloc.jobs.localize.run import choose_methods, failed, result_row
from urbanloc.jobs.localize.worker import Batch, Outcome, RegionLocalizers
from urbanloc.platform.http.localizers import Localized, Upload
from urbanloc.storage.stores import Stores

_PHOTO = "photo.jpg"


class WarmRegion:
    """One region's models and maps. Each photo is answered from the versions that are published when it starts."""

    def __init__(self) -> None:
        self._address = ("", "")

    def localize(self, upload: Upload) -> Localized:
        stores, region = self._connect(upload), upload.region
        query, tags = _read(QueryReader(stores.db, region, upload.ignore_gps, upload.near, upload.within), upload)
        with stores.reading(region):
            methods = choose_methods(stores, region, upload.method, upload.masks)
            outcome = self._attempt(Batch(region, methods, upload.masks, upload.overlay), query)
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


def _read(reader: QueryReader, upload: Upload) -> tuple[Query, PhotoTags]:
    with tempfile.TemporaryDirectory(prefix="urbanloc-upload-") as name:
        folder = Path(name)
        upload.data.tofile(folder / _PHOTO)
        with (table := folder / cameras_csv.FILE_NAME).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([["name", *upload.camera], [_PHOTO, *upload.camera.values()]])
        try:
            photos = PhotoFolder(folder)
        except InputError as error:
            raise InputError(f"Check the parameters: {str(error).removeprefix(f'{table}, line 2: ')}") from None
        try:
            return reader.read(Photo(upload.name, photos, _PHOTO))
        except InputError as error:
            raise InputError(f"The photo cannot be used: {error}.") from None
