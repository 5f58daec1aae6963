"""Commits what workers have read, and tells new photos from edited, moved, copied and overwritten ones."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from urbanloc.errors import InputError
from urbanloc.ingest import images, pixels
from urbanloc.ingest.listing import list_location
from urbanloc.ingest.photo_files import PhotoFile, find_photo_files
from urbanloc.ingest.photo_reading import Entry, Outcome, Reading
from urbanloc.ingest.run import Ingestion
from urbanloc.ingest.stored import BucketError, Stored
from urbanloc.storage.database import Row


class PhotoRows:
    def __init__(self, run: Ingestion, files: Mapping[str, PhotoFile]) -> None:
        self._run, self._db = run, run.stores.db
        self._files = {run.source_id: files}
        self._waiting: dict[str, dict[str, Any]] = {}

    def commit(self, entries: list[Entry], outcomes: list[Outcome]) -> None:
        """The result is that of storing them one by one. Those that bear on no other photo share a statement."""
        run, pairs = self._run, list(zip(entries, outcomes, strict=True))
        readings = [(entry, outcome) for entry, outcome in pairs if isinstance(outcome, Reading)]
        with self._db.transaction():
            uids = [reading.uid for _, reading in readings]
            taken = {row.uid for row in self._db.rows("photos.with_uids", region=run.region.id, uids=uids)}
            for entry, reading in readings:
                if reading.record and not (entry.old or reading.uid in taken):
                    self._waiting[reading.uid] = reading.record
                else:
                    self._store(entry, reading)
                taken.add(reading.uid)
            self._flush()
        for entry, outcome in pairs:
            if isinstance(outcome, Exception):
                run.report.skip(str(entry.file), outcome)
            elif outcome is None:
                run.report.counts["deleted earlier"] += 1

    def _flush(self) -> None:
        self._run.report.counts.update(outcome for _, outcome in images.store(self._run, list(self._waiting.values())))
        self._waiting.clear()

    def _store(self, entry: Entry, reading: Reading) -> None:
        run, name, old, (uid, record, is_edit) = self._run, entry.name, entry.old, reading
        if uid in self._waiting:
            self._flush()
        twin = self._db.row("photos.with_uids", region=run.region.id, uids=[uid])
        is_itself = twin and (twin.source_id, twin.name) == (run.source_id, name)
        if not (is_itself and old and old.uid == uid):
            self._flush()
            if old and is_edit and not twin:
                if record:
                    self._db.execute("photos.change_uid", image=old.id, name=name, uid=uid)
            elif old and old.uid != uid:
                self._db.execute("photos.supersede", source=run.source_id, name=name, uid=uid)
        if record is None:
            run.report.counts["outside"] += 1
        elif twin and not is_itself and self._is_still_there(twin):
            run.report.warn(f"{name} is a copy of {twin.location}/{twin.name}, which is already in the region")
            run.uses.add("images")
            run.report.counts["duplicate"] += 1
        else:
            self._waiting[uid] = record
            if twin and not is_itself:  # It has moved, and what is stored under its old name next must know.
                self._flush()

    def _is_still_there(self, photo: Row) -> bool:
        """Tells a copy of a stored photo from the photo itself, moved or renamed."""
        with suppress(InputError, BucketError):
            file = self._file(photo)
            return file is not None and hashlib.sha256(file.read(pixels.MAX_BYTES)).hexdigest() == photo.uid
        return False

    def _file(self, photo: Row) -> PhotoFile | None:
        if photo.source_id not in self._files:
            if (file := Stored.at(f"{photo.location}/{photo.name}")).stamp:
                return file
            # It may be in a zip, or spelled otherwise on its disk. A listing that fails is not tried again.
            self._files[photo.source_id] = {}
            self._files[photo.source_id] = find_photo_files(list_location(photo.location, not photo.only)).photos
        return self._files[photo.source_id].get(photo.name)
