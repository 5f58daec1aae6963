"""A worker's task: read some photos, store their bytes, and return their rows for the driver to commit."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import shapely

from urbanloc.errors import InputError, NotFoundError
from urbanloc.ingest import pixels
from urbanloc.ingest.folder import with_row
from urbanloc.ingest.photo_files import PhotoFile, Zipped
from urbanloc.ingest.same_shot import is_same_shot
from urbanloc.ingest.stored import Stored
from urbanloc.ingest.tags import PhotoTags, read_tags
from urbanloc.storage.blobs import key_of_digest
from urbanloc.storage.database import Row
from urbanloc.storage.regions import RegionRecord
from urbanloc.storage.stores import Stores

THREADS = 8
"""They overlap the waits for a bucket or a network share."""


class Known(NamedTuple):
    """The stored photo of a name."""

    id: int
    uid: str
    stamp: str
    tags: dict[str, Any]
    blob: str | None
    object_url: str | None
    object_version: str | None
    captured_at: datetime | None
    lon: float | None
    lat: float | None


class Entry(NamedTuple):
    name: str
    file: PhotoFile
    stamp: str
    row: dict[str, Any]
    """Of `cameras.csv`."""
    old: Known | None
    is_opened: bool
    """It need not be if only its row has changed."""


class Deleted:
    """The photos that were deleted for good, whose bytes must not be stored again."""

    def __init__(self, rows: list[Row]) -> None:
        self._uids = {row.uid for row in rows}
        self._shots = {(row.name, row.captured_at) for row in rows if row.captured_at}

    def holds(self, uid: str, name: str, photo: PhotoTags) -> bool:
        return uid in self._uids or (name, photo.captured_at) in self._shots


class ReadTask(NamedTuple):
    region: RegionRecord
    location: str
    in_place: bool
    deleted: Deleted
    entries: list[Entry]


class Reading(NamedTuple):
    uid: str
    record: dict[str, Any] | None
    """The photo's row, or None if it lies outside the region's area."""
    is_edit: bool
    """Whether the file still shows the same shot as the stored photo of its name."""


Outcome = Reading | Exception | None
"""None stands for a photo that was deleted for good."""


def files_of(task: ReadTask) -> Iterator[Stored]:
    files = (entry.file for entry in task.entries if entry.is_opened)
    return (file.archive if isinstance(file, Zipped) else file for file in files)


def read_photos(stores: Stores, task: ReadTask) -> list[Outcome]:
    blobs: dict[str, bytes] = {}
    with ThreadPoolExecutor(THREADS) as threads:
        outcomes = list(threads.map(partial(_read, stores, task, blobs), task.entries))
        if blobs:
            stores.announce(*blobs)
            list(threads.map(stores.blobs.write, blobs, blobs.values()))
    return outcomes


def _read(stores: Stores, task: ReadTask, blobs: dict[str, bytes], entry: Entry) -> Outcome:
    """Adds the bytes that are to be stored to `blobs`."""
    name, file, old, data = entry.name, entry.file, entry.old, None
    try:
        if old and not entry.is_opened:
            uid, tags, url, version = old.uid, PhotoTags(**old.tags), old.object_url, old.object_version
        else:
            if task.in_place and isinstance(file, Stored):
                (data, version), url = file.read_with_version(pixels.MAX_BYTES), file.url
            else:
                data, version, url = file.read(pixels.MAX_BYTES), None, None
            uid, tags = hashlib.sha256(data).hexdigest(), read_tags(data)
        photo = with_row(tags, entry.row)
    except InputError as error:
        return error.with_traceback(None)
    if task.deleted.holds(uid, name, photo):
        return None
    is_edit = old is not None and (data is None or old.uid == uid or _shows_same_shot(stores, old, data, tags, photo))
    if task.region.area and photo.lon is not None and not shapely.intersects_xy(task.region.area, photo.lon, photo.lat):
        return Reading(uid, None, is_edit)
    key = key_of_digest(task.region.prefix, uid)
    if data is not None and url is None:
        blobs[key] = data
    # Without a clock, only their folder says which photos were taken in a row.
    folder = str(PurePosixPath(PurePosixPath(task.location).name, name).parent)
    record = photo.columns() | {
        "uid": uid,
        "name": name,
        "stamp": entry.stamp,
        "is_superseded": False,
        "tags": tags.model_dump(mode="json") | {"overridden": photo.overridden},
        "blob": key,
        "object_url": url,
        "object_version": version,
        "sequence": photo.sequence or (photo.device if photo.captured_at else folder),
    }
    return Reading(uid, record, is_edit)


def _shows_same_shot(stores: Stores, old: Known, data: bytes, tags: PhotoTags, photo: PhotoTags) -> bool:
    """`photo` is `tags` with its row of `cameras.csv`. An edit may lose the time and the position."""
    new_tags = tags.model_dump(mode="json")
    tagged = old.tags["captured_at"], new_tags["captured_at"]
    times = tagged if all(tagged) else (old.captured_at, photo.captured_at)
    times_differ = all(times) and times[0] != times[1]
    places_differ = None not in (old.lon, photo.lon) and (old.lon, old.lat) != (photo.lon, photo.lat)
    with suppress(InputError, NotFoundError):
        if old.blob:
            return is_same_shot(stores.blobs.get(old.blob), data, times_differ, places_differ)
    # The old pixels of a photo that is used in place are overwritten. A camera takes one photo of a name at one time.
    telling = "captured_at", "device", "width", "height", "orientation"
    return bool(old.object_url) and all(tagged) and all(old.tags[tag] == new_tags[tag] for tag in telling)
