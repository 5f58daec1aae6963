"""Reads a folder of photos into a region."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import shapely

from urbanloc.errors import InputError
from urbanloc.ingest import images, pixels
from urbanloc.ingest.folder import PhotoFolder
from urbanloc.ingest.run import Ingestion, ReaderOptions
from urbanloc.ingest.tags import PhotoTags, read_tags
from urbanloc.storage.database import Row

BATCH = 200


class Options(ReaderOptions):
    only: list[str] | None = None
    """File names, where the user named files and not their folder."""


def ingest(run: Ingestion, options: Options) -> None:
    folder, db = PhotoFolder(Path(run.location), options.only), run.stores.db
    if not folder.paths:
        raise InputError(f"{run.location} holds no photos ({', '.join(sorted(pixels.SUFFIXES))}).")
    for error in folder.unreadable:
        run.report.skip(error.filename, error.strerror)
    for warning in folder.warnings:
        run.report.warn(warning)
    names, skipped_before = list(folder.paths), run.report.counts["skipped"]
    with ThreadPoolExecutor() as threads:
        for start in range(0, len(names), BATCH):
            batch = names[start : start + BATCH]
            known = {row.name: row for row in db.rows("photos.named", source=run.source_id, names=batch)}
            readings = list(threads.map(partial(_read, run, folder, known), batch))
            with db.transaction():
                for name, reading in zip(batch, readings, strict=True):
                    if isinstance(reading, InputError):
                        run.report.skip(str(folder.paths[name]), reading)
                    else:
                        run.report.counts[_store(run, reading, known.get(name)) if reading else "outside"] += 1
            run.progress("photos", start + len(batch), len(names))
    if run.report.counts["skipped"] - skipped_before == len(names):
        raise InputError(f"No photo in {run.location} can be used. {run.report.problems[-1]}")
    images.place(run)


def _read(run: Ingestion, folder: PhotoFolder, known: dict[str, Row], name: str) -> dict[str, Any] | InputError | None:
    """The photo's row, its fault, or None if it lies outside the region's area."""
    try:
        status = folder.paths[name].stat()
        stamp, data = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}", None
        if (old := known.get(name)) and old.stamp == stamp:
            uid, tags = old.uid, PhotoTags(**old.tags)
        else:
            data = folder.read(name)
            uid, tags = hashlib.sha256(data).hexdigest(), read_tags(data)
        photo = folder.describe(name, tags)
        name.encode()
    except InputError as error:
        return error
    except OSError as error:
        return InputError(f"it cannot be read ({error.strerror})")
    except UnicodeEncodeError:
        return InputError("its name is not valid text; rename it")
    area = run.region.area
    if area and photo.lon is not None and not shapely.intersects_xy(area, photo.lon, photo.lat):
        return None
    return photo.model_dump() | {
        "uid": uid,
        "name": name,
        "stamp": stamp,
        "tags": tags.model_dump(mode="json"),
        "blob": known[name].blob if data is None else run.stores.blobs.put(run.region.prefix, data),
        # Without a clock, only their folder says which photos were taken in a row.
        "sequence": photo.sequence or (photo.device if photo.captured_at else _folder_of(run, name)),
    }


def _folder_of(run: Ingestion, name: str) -> str:
    return str(PurePosixPath(Path(run.location).name, name).parent)


def _store(run: Ingestion, record: dict[str, Any], same_name: Row | None) -> str:
    db = run.stores.db
    twin = db.row("photos.with_uid", region=run.region.id, uid=record["uid"])
    if twin and (twin.source_id, twin.name) != (run.source_id, record["name"]):
        original = Path(twin.location, PurePosixPath(twin.name))
        if _holds(original, record["uid"]):
            run.report.warn(f"{record['name']} is a copy of {original}, which is already in the region")
            return "duplicate"
    elif not twin and same_name and _is_same_shot(same_name, record):
        db.execute("photos.change_uid", image=same_name.id, uid=record["uid"])
    return images.store(run, record)[1]


def _holds(path: Path, uid: str) -> bool:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == uid
    except OSError:
        return False


def _is_same_shot(old: Row, new: dict[str, Any]) -> bool:
    """An edit keeps the time or loses it. With another time, this is a new photo under a reused name."""
    tagged = old.tags["captured_at"], new["tags"]["captured_at"]
    before, after = tagged if all(tagged) else (old.captured_at, new["captured_at"])
    return before is None or after is None or bool(before == after)
