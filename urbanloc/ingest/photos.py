"""Reads a folder of photos and videos into a region."""

import hashlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import shapely

from urbanloc.errors import InputError, NotFoundError
from urbanloc.ingest import images, pixels
from urbanloc.ingest.coordinates import FromCrs
from urbanloc.ingest.folder import PhotoFolder
from urbanloc.ingest.listing import as_text, list_location
from urbanloc.ingest.options import HeightOptions, PhotoOptions, named_tracks
from urbanloc.ingest.photo_files import VIDEO_SUFFIXES, PhotoFile, find_photo_files
from urbanloc.ingest.run import Ingestion
from urbanloc.ingest.same_shot import is_same_shot
from urbanloc.ingest.stored import BucketError, Stored
from urbanloc.ingest.tags import PhotoTags, read_tags, revision
from urbanloc.ingest.unread import unread_warnings
from urbanloc.storage.database import Row

BATCH = 200


def ingest(run: Ingestion, options: PhotoOptions) -> None:
    to_lonlat = FromCrs(run, HeightOptions(**options.values_of(HeightOptions)))
    folder, db = PhotoFolder(run.listing, options.only, to_lonlat), run.stores.db
    given = named_tracks(options.model_dump())
    unread = unread_warnings((path for path in folder.others if path not in given), "photos")
    if not folder.files and not folder.videos:
        causes = "".join(f"\n{cause}" for cause in (*(f"{path}: {fault}" for path, fault in folder.faults), *unread))
        suffixes = ", ".join((*sorted(pixels.SUFFIXES), *VIDEO_SUFFIXES))
        raise InputError(as_text(f"{run.location} holds no photos or videos ({suffixes}).{causes}"))
    for path, fault in folder.faults:
        run.report.skip(path, fault)
    for warning in (*folder.warnings, *unread):
        run.report.warn(warning)
    revision.read_outdated(run, folder.rows)
    names, originals = list(folder.files), _Originals(run.source_id, folder)
    deleted = _Deleted(db.rows("deleted_photos.list", region=run.region.id))
    unchanged: set[str] = set()
    with ThreadPoolExecutor() as threads:
        for start in range(0, len(names), BATCH):
            batch = names[start : start + BATCH]
            known = {row.name: row for row in db.rows("photos.named", source=run.source_id, names=batch)}
            changed = [name for name in batch if name not in known or known[name].stamp != _stamp(folder, name)]
            readings = list(threads.map(partial(_read, run, folder, known, deleted), changed))
            run.report.counts.update(["unchanged"] * (len(batch) - len(changed)))
            unchanged |= {*batch} - {*changed}
            with db.transaction():
                for name, reading in zip(changed, readings, strict=True):
                    if isinstance(reading, InputError):
                        run.report.skip(str(folder.files[name]), reading)
                    elif reading is None:
                        run.report.counts["deleted earlier"] += 1
                    else:
                        run.report.counts[_store(run, name, reading, originals)] += 1
            run.progress("photos", start + len(batch), len(names))
    if folder.videos or folder.tracks or given:
        _read_with_tracks(run, folder, options, to_lonlat, unchanged)
    if run.report.problems and run.report.counts.total() == run.report.counts["skipped"]:
        raise InputError(f"No photo in {run.location} can be used. {run.report.problems[-1]}")
    revision.revise(run)
    images.place(run)
    own_arms = {name: each.lever_arm for name, each in options.files.items()}
    db.execute("images.set_lever_arms", source=run.source_id, shared=list(options.lever_arm or ()), own=own_arms)


def _read_with_tracks(
    run: Ingestion, folder: PhotoFolder, options: PhotoOptions, to_lonlat: FromCrs, unchanged: set[str]
) -> None:
    """Its imports are slow, and a folder of plain photos needs none of them."""
    from urbanloc.ingest.tracks.geotag import geotag
    from urbanloc.ingest.tracks.sources import TrackSources

    tracks = TrackSources(folder, options, run.report.warn, to_lonlat)
    if folder.videos:
        from urbanloc.ingest.video.source import ingest_videos

        ingest_videos(run, folder, options, tracks)
    if moved := len(geotag(run, options, tracks) & unchanged):
        run.report.counts += Counter(updated=moved, unchanged=-moved)


class _Reading(NamedTuple):
    uid: str
    record: dict[str, Any] | None
    """The photo's row, or None if it lies outside the region's area."""
    edit_of: Row | None
    """The stored photo of this name, if the file still shows the same shot."""


class _Deleted:
    def __init__(self, rows: list[Row]) -> None:
        self._uids = {row.uid for row in rows}
        self._shots = {(row.name, row.captured_at) for row in rows if row.captured_at}

    def holds(self, uid: str, name: str, photo: PhotoTags) -> bool:
        return uid in self._uids or (name, photo.captured_at) in self._shots


class _Originals:
    """Tells a copy of a stored photo from the photo itself, moved or renamed."""

    def __init__(self, source_id: int, folder: PhotoFolder) -> None:
        self._files = {source_id: folder.files}

    def is_in_place(self, photo: Row, uid: str) -> bool:
        with suppress(InputError, BucketError):
            file = self._file(photo)
            return file is not None and hashlib.sha256(file.read(pixels.MAX_BYTES)).hexdigest() == uid
        return False

    def _file(self, photo: Row) -> PhotoFile | None:
        if photo.source_id not in self._files:
            if (file := Stored.at(f"{photo.location}/{photo.name}")).stamp:
                return file
            # It may be in a zip, or spelled otherwise on its disk. A listing that fails is not tried again.
            self._files[photo.source_id] = {}
            self._files[photo.source_id] = find_photo_files(list_location(photo.location, not photo.only)).photos
        return self._files[photo.source_id].get(photo.name)


def _stamp(folder: PhotoFolder, name: str) -> str:
    """Of the file, and after a space, of its row in `cameras.csv`."""
    file = folder.files[name]
    return f"{file.stamp}:{file.touched} {hashlib.sha256(folder.row_text(name).encode()).hexdigest()[:16]}"


def _read(
    run: Ingestion, folder: PhotoFolder, known: dict[str, Row], deleted: _Deleted, name: str
) -> _Reading | InputError | None:
    """None for a photo that was deleted for good, whose bytes must not be stored again."""
    stamp, data = _stamp(folder, name), None
    try:
        if (old := known.get(name)) and old.stamp.rpartition(" ")[0] == stamp.rpartition(" ")[0]:
            uid, tags = old.uid, PhotoTags(**old.tags)
        else:
            data = folder.read(name)
            uid, tags = hashlib.sha256(data).hexdigest(), read_tags(data)
        photo = folder.describe(name, tags)
    except InputError as error:
        return error
    if deleted.holds(uid, name, photo):
        return None
    is_same = old and (data is None or old.uid == uid or _shows_same_shot(run, old, data, tags, photo))
    area, edit_of = run.region.area, old if is_same else None
    if area and photo.lon is not None and not shapely.intersects_xy(area, photo.lon, photo.lat):
        return _Reading(uid, None, edit_of)
    record = photo.columns() | {
        "uid": uid,
        "name": name,
        "stamp": stamp,
        "is_superseded": False,
        "tags": tags.model_dump(mode="json") | {"overridden": photo.overridden},
        "blob": known[name].blob if data is None else run.stores.blobs.put(run.region.prefix, data),
        # Without a clock, only their folder says which photos were taken in a row.
        "sequence": photo.sequence or (photo.device if photo.captured_at else _folder_of(run, name)),
    }
    return _Reading(uid, record, edit_of)


def _folder_of(run: Ingestion, name: str) -> str:
    return str(PurePosixPath(PurePosixPath(run.location).name, name).parent)


def _store(run: Ingestion, name: str, reading: _Reading, originals: _Originals) -> str:
    db, (uid, record, edit_of) = run.stores.db, reading
    twin = db.row("photos.with_uid", region=run.region.id, uid=uid)
    if edit_of and not twin:
        if record:
            db.execute("photos.change_uid", image=edit_of.id, name=name, uid=uid)
    elif edit_of is None or edit_of.uid != uid:
        db.execute("photos.supersede", source=run.source_id, name=name, uid=uid)
    if record is None:
        return "outside"
    if twin and (twin.source_id, twin.name) != (run.source_id, name) and originals.is_in_place(twin, uid):
        run.report.warn(f"{name} is a copy of {twin.location}/{twin.name}, which is already in the region")
        run.uses.add("images")
        return "duplicate"
    return images.store(run, [record])[0][1]


def _shows_same_shot(run: Ingestion, old: Row, data: bytes, tags: PhotoTags, photo: PhotoTags) -> bool:
    """`photo` is `tags` with its row of `cameras.csv`. An edit may lose the time and the position."""
    tagged = old.tags["captured_at"], tags.model_dump(mode="json")["captured_at"]
    times = tagged if all(tagged) else (old.captured_at, photo.captured_at)
    places = (old.lon, old.lat), (photo.lon, photo.lat)
    times_differ = all(times) and times[0] != times[1]
    places_differ = None not in (old.lon, photo.lon) and places[0] != places[1]
    with suppress(InputError, NotFoundError):
        return is_same_shot(run.stores.blobs.get(old.blob), data, times_differ, places_differ)
    return False
